"""Whatever form masks have, they become class ids through one mapping."""

import io
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image

import converter
from converter.dataset import part
from converter.dataset.detect.mask_tables import parse_mask_classes
from converter.dataset.masks import survey
from converter.dataset.masks.ids import ids_of
from converter.process.images.png import PngPicture
from tests.dataset.masks.tools import (
    BLACK,
    BLUE,
    GREEN,
    PHOTO,
    RED,
    TABLE,
    WHITE,
    classes,
    ids,
    indexed,
    pairs,
    png,
    rows,
    stripes,
)
from tests.support import SHARED, encode, missing, picture, write_files

MIXED = [
    png(BLACK, BLUE, GREEN),
    indexed([BLACK, BLUE, GREEN], 0, 1, 2),
    indexed([GREEN, BLACK, BLUE], 1, 2, 0),
]


def in_container(kind, root, masks):
    if kind == "folder":
        return pairs(root / "data", *masks)
    if kind in ("list", "generator"):
        samples = rows(mask=[Image.open(io.BytesIO(mask)) for mask in masks])
        return samples if kind == "list" else iter(samples)
    if kind == "webdataset":
        with tarfile.open(root / "data.tar", "w") as tar:
            for number, mask in enumerate(masks):
                for name, data in ((f"{number}.jpg", PHOTO), (f"{number}.mask.png", mask)):
                    member = tarfile.TarInfo(name)
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
        return root / "data.tar"
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"image": datasets.Image(), "mask": datasets.Image()})
    data = datasets.Dataset.from_dict({"image": [PHOTO] * len(masks), "mask": masks}, features)
    if kind == "parquet":
        data.to_parquet(root / "data.parquet")
    return data if kind == "huggingface" else root / "data.parquet"


@pytest.mark.parametrize("kind", ["folder", "list", "generator", "webdataset", "parquet", "huggingface"])
def test_a_colour_has_one_id_in_every_container(tmp_path, kind):
    source = in_container(kind, tmp_path, MIXED)
    report = converter.convert(source, tmp_path / "o.beton", fields=["image", "mask:mask"])
    assert ids(tmp_path / "o.beton") == [[0, 1, 2]] * 3
    assert classes(tmp_path / "o.beton") == ("0", "#0000be", "#5ad200")
    assert "mask has the ids 0, 1 (#0000be), 2 (#5ad200)" in str(report)
    assert set(report.counts) <= {"kept", "raw_masks"}


def test_all_splits_share_the_mapping(tmp_path):
    pairs(tmp_path / "data", png(BLACK, BLUE, WHITE), split="train")
    source = pairs(tmp_path / "data", png(BLACK, WHITE, WHITE), split="val")
    converter.convert(source, tmp_path / "{split}.rec")
    assert (ids(tmp_path / "train.rec"), ids(tmp_path / "val.rec")) == ([[0, 1, 2]], [[0, 2, 2]])
    assert converter.verify(tmp_path / "val.rec", source=source).ok
    assert ids(pickle.loads(pickle.dumps(converter.open(source, split="val")))) == [[0, 2, 2]]


def test_one_odd_palette_among_many_is_found(tmp_path):
    masks = [indexed([BLACK, BLUE, GREEN], 0, 2, 1)] * 70
    assert ids(pairs(tmp_path / "same", *masks)) == [[0, 2, 1]] * 70
    masks[1] = indexed([BLACK, GREEN, BLUE], 0, 1, 2)
    assert ids(pairs(tmp_path / "odd", *masks)) == [[0, 2, 1]] * 70


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        ([png(0, 7, 255), png((0, 0, 0), (7, 7, 7), WHITE)], [0, 7, 255]),
        ([png(0, 300, 65535, dtype=np.uint16)], [0, 300, 65535]),
        # As an optimiser of PNG files leaves them.
        ([png(0, 255, 0), indexed([WHITE, BLACK], 1, 0, 1)], [0, 255, 0]),
        ([indexed([BLACK, RED, BLUE], 0, 2, 2), indexed([BLACK, GREEN, BLUE, RED], 0, 2, 2)], [0, 2, 2]),
        ([indexed([BLACK, RED, BLUE], 0, 2, 1), png(0, 2, 1)], [0, 2, 1]),
    ],
)
def test_ids_stay_as_they_are(masks, expected):
    data = converter.open(rows(mask=masks), fields=["image", "mask:mask"])
    assert ids(data) == [expected] * len(masks) and data.schema["mask"].classes is None
    assert data[0]["mask"].itemsize == (2 if max(expected) > 255 else 1)


def test_grey_masks_are_not_decoded_beforehand(tmp_path, monkeypatch):
    source, decoded = pairs(tmp_path, *[png(0, 1, 2)] * 3), []
    decode = PngPicture._decode
    monkeypatch.setattr(PngPicture, "_decode", lambda self: decoded.append(1) or decode(self))
    data = converter.open(source)
    assert not decoded
    assert len(list(data)) == len(decoded) == 3


def test_the_workers_of_a_job_do_not_look_again(tmp_path, monkeypatch):
    source = pairs(tmp_path / "data", *MIXED)
    converter.plan(source, tmp_path / "o.beton", job=tmp_path / "job", parts=2)
    monkeypatch.setattr(survey.FieldMasks, "__init__", None)
    for number in range(2):
        converter.work(tmp_path / "job", number)
    converter.assemble(tmp_path / "job")
    assert converter.assemble(tmp_path / "job").mask_ids["mask"].ids == (0, 1, 2)
    assert ids(tmp_path / "o.beton") == [[0, 1, 2]] * 3


@pytest.mark.parametrize(
    ("table", "mask", "expected"),
    [
        (TABLE, png(GREEN, BLUE, BLACK), [2, 0, 1]),
        (TABLE, indexed([BLACK, GREEN, BLUE], 1, 2, 0), [2, 0, 1]),
        (TABLE, png(2, 0, 255), [2, 0, 255]),
        (TABLE, png(2, 0, 1, dtype=np.uint16), [2, 0, 1]),
        (TABLE, indexed([BLUE, BLACK, GREEN, *[RED] * 253], 2, 255, 1), [2, 255, 1]),
        (TABLE, encode(stripes(GREEN, BLUE, BLACK), quality=60), [2, 0, 1]),
        ("sky,#000000\nroad,#808080\ngrass,#ffffff\n", png(255, 0, 128), [2, 0, 1]),
        ("10 sky\n20 road\n30 grass\n", png(30, 10, 20), [2, 0, 1]),
        ("sky\nroad\ngrass\n", indexed([RED, BLUE, WHITE], 2, 0, 1), [2, 0, 1]),
    ],
    ids=range(9),
)
def test_a_table_names_colours_and_values(tmp_path, table, mask, expected):
    path = write_files(tmp_path, {"table.txt": table}) / "table.txt"
    data = converter.open(rows(mask=[mask]), fields=["mask:mask"], mask_classes=path)
    assert ids(data) == [expected] and data.schema["mask"].classes == ("sky", "road", "grass")
    assert set(np.unique(data[0]["mask"])) == set(expected)
    assert data[0]["mask"].itemsize == (2 if mask[24] == 16 else 1)


def test_the_table_that_a_reader_brings_counts_unless_another_is_given(tmp_path, monkeypatch):
    def with_table(*arguments, open_source=part.open_source):
        reader = open_source(*arguments)
        reader.mask_classes = parse_mask_classes(TABLE, "table.csv")
        return reader

    monkeypatch.setattr(part, "open_source", with_table)
    source = pairs(tmp_path / "data", png(GREEN, BLUE, BLACK))
    assert (ids(source), classes(source)) == ([[2, 0, 1]], ("sky", "road", "grass"))
    assert ids(source, mask_classes="auto") == [[2, 1, 0]]
    write_files(tmp_path, {"other.csv": "a,90,210,0\nb,0,0,190\nc,0,0,0\n"})
    assert ids(source, mask_classes=tmp_path / "other.csv") == [[0, 1, 2]]


def test_a_foreground_of_255_is_never_taken_for_ignored(tmp_path):
    source = pairs(tmp_path / "data", png(0, 255, 0))
    write_files(tmp_path, {"two.txt": "sky\nroad\n", "three.txt": "sky\nroad\ncar\n"})
    assert ids(source, mask_classes="auto") == ids(source, mask_classes=tmp_path / "two.txt") == [[0, 1, 0]]
    assert classes(source, mask_classes="auto") == ("0", "255")
    with pytest.raises(converter.DataError, match="has the value 255"):
        converter.open(source, mask_classes=tmp_path / "three.txt")


@pytest.mark.parametrize(
    ("folder", "table", "expected"),
    [
        ("colour-masks", "dataset_meta.json", ["Bicyclist", "Bicyclist", "Road"]),
        ("kaggle-masks", "labelmap.csv", ["cat", "dog", "background"]),
    ],
)
def test_published_layouts(folder, table, expected):
    if not (root := SHARED / "layouts" / folder).exists():
        missing("../shared/data is absent")
    data = converter.open(root, mask_classes=root / table)
    assert [data.schema["mask"].classes[id] for id in data[0]["mask"][0, :3]] == expected


def test_instances_and_depths_are_no_classes(tmp_path):
    wide = png(1, 256, 257, dtype=np.uint16)
    masks = rows(label=[png(BLUE, BLACK, GREEN)], instances=[png(0, 1, 2)], depth=[wide], other=[wide])
    masks[0]["panoptic"] = png((1, 0, 0), (7, 7, 7), (0, 1, 0))
    fields = [f"{name}:mask" for name in list(masks[0])[1:]]
    table = write_files(tmp_path, {"table.csv": TABLE}) / "table.csv"
    data = converter.open(masks, fields=fields, mask_classes=table)
    assert [field.name for field in data.schema if field.classes] == ["label"]
    assert [ids(data, name)[0] for name in data.schema.names] == [
        [0, 1, 2],
        [0, 1, 2],
        [1, 256, 257],
        [1, 256, 257],
        [1, 460551, 256],
    ]
    assert ids(masks, "depth", fields=fields, mask_classes="auto") == [[1, 256, 257]]


@pytest.mark.parametrize("quality", [30, 75, 95])
@pytest.mark.parametrize(("mark", "id"), [(255, 255), (WHITE, 255), (RED, 1), (128, 128)])
def test_a_jpeg_of_two_levels_loses_its_noise(quality, mark, id):
    y, x = np.mgrid[:48, :72]
    disc = (y - 24) ** 2 + (x - 33) ** 2 < 21**2
    pixels = np.multiply.outer(disc, mark).astype(np.uint8)
    masks = [encode(pixels, quality=quality), encode(pixels * 0)]
    first, second = converter.open(rows(mask=masks), fields=["mask:mask"])
    assert np.unique(first["mask"]).tolist() == [0, id] and not second["mask"].any()
    assert ((first["mask"] > 0) != disc).sum() <= (40 if mark == RED else 2)


def smoothed(*colours):
    image = Image.fromarray(stripes(*colours)[:, ::4]).resize((72, 48), Image.Resampling.BILINEAR)
    return encode(np.array(image), "PNG")


@pytest.mark.parametrize(
    ("masks", "table", "cause"),
    [
        ([encode(stripes(0, 128, 255))], None, "more than two levels"),
        ([encode(stripes(0, 1, 2))], None, "cannot be told from the noise"),
        ([smoothed(BLACK, BLUE, GREEN)], None, "smooth resizing"),
        ([encode(picture(1, 48, 72), "PNG")], None, "smooth resizing"),
        ([png(BLACK, BLUE), png(0, 1)], None, "grey value 1, and other masks hold colours"),
        ([png(BLUE, RED)], TABLE, "colour #c80000, which .*table.csv does not give"),
        ([png(0, 3)], TABLE, "value 3"),
        ([png(BLUE, GREEN)], TABLE + "water,0,0,190\n", "colour #0000be"),
        ([png(BLUE, GREEN)], TABLE + "water,0,0\n", "the row 'water 0 0' lacks"),
    ],
    ids=range(9),
)
def test_what_cannot_be_mapped_stops_the_run(tmp_path, masks, table, cause):
    path = table and write_files(tmp_path, {"table.csv": table}) / "table.csv"
    with pytest.raises(converter.DataError, match=cause) as stop:
        converter.open(rows(mask=masks), fields=["mask:mask"], mask_classes=path, on_error="skip")
    assert not isinstance(stop.value, converter.SampleError)


@pytest.mark.parametrize("map", [None, lambda sample: {"mask": sample["mask"] + 0}])
def test_a_mask_that_was_not_looked_at_stops_the_run_too(tmp_path, map):
    masks = [png(BLACK, WHITE, WHITE)] * 70
    masks[1] = png(BLACK, BLUE, WHITE)
    source = pairs(tmp_path / "data", *masks)
    with pytest.raises(converter.DataError, match=r"001\.jpg' has the colour #0000be.*--mask-classes auto"):
        converter.convert(source, tmp_path / "o.beton", on_error="skip", map=map)
    converter.convert(source, tmp_path / "o.beton", mask_classes="auto", map=map, overwrite=True)
    assert ids(tmp_path / "o.beton")[:2] == [[0, 2, 2], [0, 1, 2]]


def test_a_damaged_mask_is_one_bad_sample(tmp_path):
    source = pairs(tmp_path / "data", *MIXED, MIXED[0][:-30])
    report = converter.convert(source, tmp_path / "o.beton", on_error="skip", map=lambda sample: sample)
    assert report.skipped == 1 and ids(tmp_path / "o.beton") == [[0, 1, 2]] * 3
    assert len(converter.open(source, where="mask.width == 72", drop_duplicates=True, limit=3)) == 3


@pytest.mark.parametrize("shards", [None, 1])
def test_the_ids_are_recorded_and_shown(tmp_path, shards):
    dest = tmp_path / "o.beton"
    converter.convert(pairs(tmp_path / "a", png(0, 255, 0), png(0, 0, 0)), dest, shard_size=shards)
    assert ids_of(converter.open(dest).source, "mask").only_foreground == 255
    converter.convert(pairs(tmp_path / "b", png(0, 1, 0)), dest, append=True)
    assert ids_of(converter.open(dest).source, "mask").only_foreground is None
    inspection = converter.inspect(dest)
    assert "mask has the ids 0, 1, 255\n" in str(inspection)
    record = {"mask": {"ids": [0, 1, 255], "has_others": False}}
    assert inspection.to_json()["mask_ids"] == record
    assert inspection.about["mask_ids"] == ({} if shards else record)


def smoothed(*colours):
    """Stripes as smooth resizing leaves them, and the ids that they had."""
    wide = np.arange(90)[None].repeat(60, 0) * len(colours) // 90
    picture = Image.fromarray(np.array(colours, np.uint8)[wide]).rotate(9, Image.Resampling.BILINEAR)
    return np.array(picture), np.array(Image.fromarray(wide.astype(np.uint8)).rotate(9))


def test_smooth_edges_go_to_the_nearest_class_that_is_listed(tmp_path):
    pixels, expected = smoothed(BLACK, RED, BLUE)
    samples = [{"image": picture(0, 60, 90), "mask": Image.fromarray(pixels)}] * 2
    with pytest.raises(converter.DataError, match="each shade goes to the nearest"):
        converter.open(samples)
    lines = (f"{name},{','.join(map(str, rgb))}" for name, rgb in zip("abc", (BLACK, RED, BLUE), strict=True))
    table = write_files(tmp_path, {"table.csv": "\n".join(lines)}) / "table.csv"
    data = converter.open(samples, mask_classes=table)
    assert list(data.schema["mask"].classes) == ["a", "b", "c"]
    assert (data[0]["mask"] == expected).mean() > 0.99


def test_a_transparent_frame_counts_as_black_on_request(tmp_path):
    pixels, expected = smoothed(BLACK, WHITE)
    pixels = np.dstack([pixels, np.full((60, 90), 255, np.uint8)])
    pixels[:3], expected[:3] = (255, 255, 255, 0), 0
    samples = [{"image": picture(0, 60, 90), "mask": Image.fromarray(pixels)}] * 2
    with pytest.raises(converter.SampleError, match="--mask-classes auto"):
        converter.convert(samples, tmp_path / "a.beton")
    converter.convert(samples, tmp_path / "a.beton", mask_classes="auto")
    assert (converter.open(tmp_path / "a.beton")[0]["mask"] == expected).mean() > 0.99
