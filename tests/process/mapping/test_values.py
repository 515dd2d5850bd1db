"""What a function gets, and what is stored of what it returns."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import converter
from converter import Field
from converter.process import images
from tests import detection
from tests.judges import ffcv_rows, gluon_rows
from tests.support import decode, encode, mean_error, picture, write_files


def stored_images(path, name="image"):
    source = converter.open(path).source
    return source.read(np.arange(source.length), [name]).columns[name]


def keys_of(path):
    data = converter.open(path)
    return [data.key(index) for index in range(len(data))]


def set_in_place(sample):
    sample["twice"] = 2 * sample["label"]
    return sample


def look_and_copy(sample):
    return {"image": sample["image"].copy(), "label": sample["label"], "twice": 2 * sample["label"]}


@pytest.mark.parametrize(
    "function",
    [
        set_in_place,
        look_and_copy,
        lambda sample: {**sample, "twice": 2 * sample["label"]},
        lambda sample: dict(sample, twice=2 * sample["label"]),
        lambda sample: sample | {"twice": 2 * sample["label"]},
        lambda sample: dict(sample.items(), twice=2 * sample["label"]),
        lambda sample: {**sample, "image": Image.fromarray(sample["image"]), "twice": 2 * sample["label"]},
    ],
)
def test_what_is_passed_on_keeps_its_bytes_keys_and_classes(photos, tmp_path, function):
    report = converter.convert(photos, tmp_path / "d.beton", map=function)
    data, files = converter.open(tmp_path / "d.beton"), sorted(photos.rglob("*.jpg"))
    assert str(data.schema) == "image: image, label: class, twice: int" and data.classes == ["a", "b", "c"]
    assert stored_images(tmp_path / "d.beton") == [file.read_bytes() for file in files]
    assert keys_of(tmp_path / "d.beton") == [str(file.relative_to(photos)) for file in files]
    assert [sample["twice"] for sample in data] == [0] * 80 + [2] * 80 + [4] * 80
    assert report.counts["kept"] == 240 and not report.warnings


@pytest.mark.parametrize("function", [set_in_place, lambda sample: {**sample, "x": 1}])
def test_an_image_that_is_not_looked_at_is_not_decoded(photos, tmp_path, monkeypatch, function):
    log, decode_rgb = tmp_path / "log", images.decode_rgb

    def logged(cell, **options):
        with log.open("a") as file:
            file.write(".")
        return decode_rgb(cell, **options)

    log.touch()
    monkeypatch.setattr(images, "decode_rgb", logged)
    converter.convert(photos, tmp_path / "d.beton", map=function, workers=2)
    # Only the few on which the function is first tried may be.
    assert len(log.read_text()) < 40


def blacken(sample):
    sample["image"][:16] = 0
    return sample


def blacken_a_copy(sample):
    copy = {**sample}
    copy["image"][:16] = 0
    return copy


def blacken_after_copying(sample):
    copy = dict(sample)
    sample["image"][:16] *= 0
    return copy


def blacken_one_of_many(sample):
    """The first samples that are tried never show this."""
    copy = {**sample}
    if sample["number"] == 100:
        np.asarray(copy["image"])[:16] = 0
    return copy


@pytest.mark.parametrize("function", [blacken, blacken_a_copy, blacken_after_copying, blacken_one_of_many])
def test_an_edit_in_place_is_stored_as_jpeg(tmp_path, function):
    source = [{"image": encode(picture(number)), "number": number} for number in range(120)]
    converter.convert(source, tmp_path / "d.rec", map=function)
    stored, expected = stored_images(tmp_path / "d.rec")[100], decode(source[100]["image"])
    expected[:16] = 0
    assert stored.startswith(b"\xff\xd8") and mean_error(decode(stored), expected) < 3


@pytest.mark.needs("torch")
@pytest.mark.parametrize(("rare", "catches"), [(False, False), (False, True), (True, False), (True, True)])
def test_a_library_that_insists_on_an_array_gets_one_from_a_copy(tmp_path, rare, catches):
    import torch

    def function(sample):
        copy = {**sample}
        looks = not rare or sample["number"] == 100
        return copy | {"height": len(torch.from_numpy(copy["image"])) if looks else 40}

    def catching(sample):
        try:
            return function(sample)
        except TypeError:
            return None

    source = [{"image": encode(picture(number)), "number": number} for number in range(120)]
    assert converter.convert(source, tmp_path / "d.beton", map=catching if catches else function).counts == {
        "kept": 120
    }
    assert {sample["height"] for sample in converter.open(tmp_path / "d.beton")} == {40}


def test_what_was_lossless_or_is_a_new_grey_field_stays_exact(tmp_path):
    write_files(tmp_path, {"s/a/0.png": encode(picture(0), "PNG"), "s/a/1.jpg": encode(picture(1))})

    def function(sample):
        pixels = sample["image"]
        return {"image": pixels[:, ::-1], "edge_image": pixels[:, :, 0], "mask": pixels[:, :, 0] // 64}

    converter.convert(tmp_path / "s", tmp_path / "d.rec", map=function)
    data = converter.open(tmp_path / "d.rec")
    assert str(data.schema) == "image: image, edge_image: image, mask: mask"
    assert [Image.open(io.BytesIO(each)).format for each in stored_images(tmp_path / "d.rec")] == [
        "PNG",
        "JPEG",
    ]
    assert np.array_equal(data[0]["image"], picture(0)[:, ::-1])
    red = converter.open(tmp_path / "s")[1]["image"][:, :, 0]
    assert np.array_equal(data[1]["edge_image"][:, :, 0], red) and np.array_equal(data[1]["mask"], red // 64)


def test_a_renamed_mask_keeps_its_ids(tmp_path):
    ids = picture(0)[:, :, 0] // 64
    mask = Image.fromarray(ids)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    source = [{"image": encode(picture(0)), "mask": mask}]
    converter.convert(source, tmp_path / "d.beton", map=lambda s: {"x": s["image"], "y": s["mask"]})
    data = converter.open(tmp_path / "d.beton")
    assert str(data.schema) == "x: image, y: mask" and np.array_equal(data[0]["y"], ids)


def tiles(sample):
    """None, one or three, by the class."""
    count = (0, 1, 3)[sample["label"]]
    return [{**sample, "image": sample["image"][8 * n : 8 * n + 16, :16], "tile": n} for n in range(count)]


def expected_tiles(photos):
    source = converter.open(photos)
    return [(f"{source.key(n)}#{each['tile']}", each) for n in range(240) for each in tiles(source[n])]


@pytest.mark.parametrize("shard_size", [None, 100])
@pytest.mark.parametrize("name", ["d.beton", "d.rec", "d.tar", "d.parquet"])
def test_samples_are_dropped_or_multiplied_in_every_format(photos, tmp_path, name, shard_size):
    report = converter.convert(photos, tmp_path / name, map=tiles, shard_size=shard_size, image_format="raw")
    assert (report.samples, report.counts["dropped"]) == (320, 80) and "dropped  80 samples" in str(report)
    assert converter.verify(tmp_path / name, deep=True).ok
    expected = expected_tiles(photos)
    assert keys_of(tmp_path / name) == [key for key, _ in expected]
    for found, (_, sample) in zip(converter.open(tmp_path / name), expected, strict=True):
        assert np.array_equal(found.pop("image"), sample.pop("image")) and found == sample


@pytest.mark.needs("ffcv")
@pytest.mark.parametrize("os_cache", [True, False])
def test_ffcv_reads_more_samples_than_the_source_had(photos, tmp_path, os_cache):
    converter.convert(photos, tmp_path / "d.beton", map=tiles, image_format="raw")
    rows = ffcv_rows(tmp_path / "d.beton", os_cache=os_cache)
    for row, (_, sample) in zip(rows, expected_tiles(photos), strict=True):
        assert np.array_equal(row["image"], sample["image"]) and row["tile"] == sample["tile"]


@pytest.mark.gluon
def test_gluon_reads_more_samples_than_the_source_had(photos, tmp_path):
    converter.convert(photos, tmp_path / "d.rec", map=tiles, image_format="png")
    for (pixels, label), (_, sample) in zip(
        gluon_rows(tmp_path / "d.rec"), expected_tiles(photos), strict=True
    ):
        assert np.array_equal(pixels, sample["image"]) and label == sample["label"]


def test_a_generator_may_reuse_its_dict_and_the_table_may_outgrow_the_data(tmp_path):
    def function(number):
        sample = {}
        for part in range(50):
            sample["value"] = 100 * number + part
            yield sample

    converter.convert(range(3), tmp_path / "d.beton", map=function)
    assert converter.verify(tmp_path / "d.beton").ok
    values = [sample["value"] for sample in converter.open(tmp_path / "d.beton")]
    assert values == [100 * number + part for number in range(3) for part in range(50)]


def test_a_generator_may_paint_one_image_again_and_again(photos, tmp_path):
    def function(sample):
        canvas, shades = Image.new("RGB", (8, 8)), []
        for shade in (0, 255):
            sample["image"][:16, :16] = shade
            canvas.paste((shade,) * 3, (0, 0, 8, 8))
            shades[:] = [shade]
            yield {**sample, "canvas": canvas, "shades": shades}

    converter.convert(photos, tmp_path / "d.beton", map=function, limit=2, image_format="raw")
    samples = converter.open(tmp_path / "d.beton")
    found = [{each["image"][0, 0, 0], each["canvas"][0, 0, 0], each["shades"][0]} for each in samples]
    assert found == [{0}, {255}] * 2


def test_a_new_mask_holds_ids(photos, tmp_path):
    def convert(mask):
        return converter.convert(photos, tmp_path / "d.rec", map=lambda s: {**s, "mask": mask(s)}, limit=3)

    with pytest.raises(converter.ConverterError, match="--map must return ids"):
        convert(lambda s: s["image"] // 128 * 255)
    report = convert(lambda s: s["image"][..., 0] // 128 * 255)
    assert set(np.unique(converter.open(tmp_path / "d.rec")[1]["mask"])) == {0, 255}
    assert "--field" not in f"{report} {report.warnings}"


def test_chunks_that_end_early_lose_and_repeat_nothing(photos, tmp_path, monkeypatch):
    def function(sample):
        return [] if sample["label"] == 1 else [{**sample, "copy": number} for number in range(3)]

    options = {"map": function, "image_format": "raw"}
    converter.convert(photos, tmp_path / "whole.beton", **options)
    monkeypatch.setattr("converter.jobs.chunks.OUTPUT_BUDGET", 26_000)
    assert converter.convert(photos, tmp_path / "cut.beton", **options).counts["dropped"] == 80
    assert (tmp_path / "cut.beton").read_bytes() == (tmp_path / "whole.beton").read_bytes()


def test_types_follow_the_values_and_the_schema(tmp_path):
    source = [{"n": 2 * n, "vector": np.ones(2, "float32"), "label": n % 2, "note": "x"} for n in range(4)]

    def function(sample):
        return {
            "n": sample["n"] / 2,
            "vector": sample["vector"].astype("float16"),
            "kind": "ab"[sample["label"]],
        }

    converter.convert(
        source, tmp_path / "d.beton", map=function, schema=[Field("kind", "class", classes="ba")]
    )
    data = converter.open(tmp_path / "d.beton")
    assert str(data.schema) == "n: float, vector: array float16[2], kind: class"
    assert data.classes == ["b", "a"] and [sample["kind"] for sample in data] == [1, 0, 1, 0]


def test_boxes_stay_boxes_and_follow_a_later_resize(tmp_path):
    converter.convert(detection.samples(), tmp_path / "s.beton", schema=detection.SCHEMA)

    def mirrored(sample):
        boxes = sample["boxes"][:, [2, 1, 0, 3]] * np.array([-1, 1, -1, 1]) + np.array([120.0, 0, 120, 0])
        return {"image": sample["image"][:, ::-1], "boxes": boxes, "labels": sample["labels"]}

    report = converter.convert(tmp_path / "s.beton", tmp_path / "d.beton", map=mirrored, max_side=60)
    data = converter.open(tmp_path / "d.beton")
    assert list(data.schema) == detection.SCHEMA[:3] and not report.warnings
    for sample in data:
        detection.assert_on_objects(sample["image"], sample["boxes"], sample["labels"])


def test_renumbered_labels_lose_their_names_and_corrected_ones_keep_them(photos, tmp_path):
    report = converter.convert(photos, tmp_path / "d.beton", map=lambda s: {**s, "label": s["label"] % 2})
    assert report.schema.classes is None and "gives 'label' other numbers" in report.warnings[0]
    source = [{"label": n % 2, "n": n} for n in range(20)]
    schema = [Field("label", "class", classes="ab")]
    converter.convert(source, tmp_path / "s.beton", schema=schema)
    fixed = {"map": lambda s: {"label": s["label"] if s["n"] else 1}}
    assert converter.convert(tmp_path / "s.beton", tmp_path / "f.beton", **fixed).schema.classes == ["a", "b"]
    report = converter.convert(photos, tmp_path / "e.beton", map=lambda s: {"y": s["label"]})
    assert "'y' holds the labels as bare numbers" in report.warnings[0]


def test_a_null_is_none_and_a_fill_is_taken(tmp_path):
    source = [{"text": "a", "n": 1}, {"text": None, "n": 2}, {"text": "c", "n": None}]

    def function(sample):
        return sample["text"] and {"text": sample["text"] * sample["n"]}

    converter.convert(source, tmp_path / "d.beton", map=function, fill="n=3")
    assert list(converter.open(tmp_path / "d.beton")) == [{"text": "a"}, {"text": "ccc"}]


@pytest.mark.parametrize("given_as", [list, iter, lambda paths: list(map(str, paths))])
def test_a_list_of_paths_goes_to_the_function(tmp_path, given_as):
    paths = [tmp_path / "scans" / f"{number}.npy" for number in range(5)]
    paths[0].parent.mkdir()
    for number, path in enumerate(paths):
        np.save(path, picture(number))
    converter.convert(given_as(paths), tmp_path / "d.beton", map=lambda path: {"image": np.load(path)})
    assert keys_of(tmp_path / "d.beton") == [path.name for path in paths]
    assert np.array_equal(converter.open(tmp_path / "d.beton")[3]["image"], picture(3))


def test_photographs_from_a_list_are_stored_as_jpeg_and_datasets_stay_sources(photos, tmp_path):
    files = sorted(photos.rglob("*.jpg"))[:5]
    converter.convert(
        files, tmp_path / "d.beton", map=lambda path: {"image": ImageOps.flip(Image.open(path))}
    )
    assert all(each.startswith(b"\xff\xd8") for each in stored_images(tmp_path / "d.beton"))
    assert converter.convert([photos, photos], tmp_path / "e.beton", map=set_in_place).samples == 480


def test_a_one_pass_source_a_dry_run_and_a_filter_that_keeps_few(tmp_path):
    def function(sample):
        return {"square": sample["n"] ** 2} if sample["n"] in (333, 334) else None

    for name, source in {"a": ({"n": n} for n in range(500)), "b": [{"n": n} for n in range(500)]}.items():
        converter.convert(source, tmp_path / f"{name}.rec", map=function)
        assert [sample["square"] for sample in converter.open(tmp_path / f"{name}.rec")] == [333**2, 334**2]
    report = converter.convert(range(50), tmp_path / "c.rec", map=lambda n: [{"n": n}] * 3, dry_run=True)
    assert report.samples == 150 and not (tmp_path / "c.rec").exists()


def test_samples_of_open_that_pass_through_the_users_code_name_map(photos, tmp_path):
    data = converter.open(photos, limit=9)
    for name, source in {"a": (sample for sample in data), "b": [{**sample} for sample in data]}.items():
        assert "map=" in converter.convert(source, tmp_path / f"{name}.beton").warnings[0]
    assert not converter.convert([{"image": picture(0)}], tmp_path / "c.beton").warnings


def test_features_of_tiles_keep_the_batch_size(photos, tmp_path):
    def model(images):
        assert len(images) <= 4
        return images.mean((2, 3))

    settings = {"input_size": 16, "crop_share": 1, "mean": 0, "std": 1, "batch_size": 4}
    converter.extract_features(photos, tmp_path / "f.npy", model, map=tiles, **settings)
    expected = [sample["image"].mean((0, 1)) / 255 for _, sample in expected_tiles(photos)]
    np.testing.assert_allclose(np.load(tmp_path / "f.npy"), expected, atol=1e-4)
