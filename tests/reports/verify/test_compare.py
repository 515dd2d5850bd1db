"""`verify --source`."""

import numpy as np
import pytest

import converter
from converter import Field
from tests.readers.binary.files import JPEGS, RICH_SCHEMA, convert, rich_samples, write_beton_images
from tests.reports.verify.test_verify import both, reasons, verify
from tests.support import ROOT, encode, picture, write_files

SAMPLES = ROOT / "samples/data"


@pytest.fixture
def photos(tmp_path):
    files = {f"{'ab'[n % 2]}/{n}.jpg": encode(picture(n, 64, 80)) for n in range(6)}
    return write_files(tmp_path / "photos", files | {"a/flat.png": encode(picture(9), "PNG")})


@both
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": 3, "limit": 6, "max_side": 32},
        {"size": "48x32", "fit": "pad", "quality": 20},
        {"reencode": True, "jpeg_share": 0.5, "shuffle": 1},
        {"image_format": "raw", "fields": ["y=label", "x=image"]},
    ],
)
def test_recorded_options_are_allowed_for_and_a_changed_image_is_not(tmp_path, photos, suffix, options):
    path = convert(photos, tmp_path / f"data{suffix}", **options)
    result = verify(path, source=photos)
    assert result.ok and not result.warnings

    key = next(key for key in map(converter.open(path).key, range(6)) if key.endswith("jpg"))
    patched = np.array(converter.open(photos, keys=[key])[0]["image"])
    patched[16:40, 16:40] ^= 0x80
    (photos / key).write_bytes(encode(patched))
    assert list(reasons(verify(path, source=photos))) == [key]


@both
def test_one_changed_pixel_of_a_lossless_image(tmp_path, photos, suffix):
    path, pixels = convert(photos, tmp_path / f"data{suffix}"), picture(9)
    pixels[3, 3, 0] ^= 1
    (photos / "a/flat.png").write_bytes(encode(pixels, "PNG"))
    assert list(reasons(verify(path, source=photos))) == ["a/flat.png"]


def test_samples_that_only_one_side_has(tmp_path, photos):
    path = convert(photos, tmp_path / "data.beton")
    (photos / "a/0.jpg").rename(photos / "b/0.jpg")
    found = reasons(verify(path, source=photos))
    assert "no such sample" in found["a/0.jpg"] and "missing here" in found["b/0.jpg"]


@both
def test_skipped_samples_are_excused_with_or_without_their_list(tmp_path, photos, suffix):
    write_files(photos, {"a/cut.jpg": JPEGS[0][:300]})
    path = convert(photos, tmp_path / f"data{suffix}", on_error="skip", shuffle=0)
    for _ in range(2):
        result = verify(path, source=photos)
        assert result.ok and result.warnings == ("1 bad sample of the source was skipped.",)
        path.with_name(path.name + ".rejects.jsonl").unlink(missing_ok=True)


@both
def test_each_type_of_value(tmp_path, suffix):
    path = convert(rich_samples(), tmp_path / f"data{suffix}", schema=RICH_SCHEMA)
    assert verify(path, source=rich_samples(), schema=RICH_SCHEMA).ok
    for field in RICH_SCHEMA:
        samples = rich_samples()
        samples[2][field.name] = samples[1][field.name]
        found = reasons(verify(path, source=samples, schema=RICH_SCHEMA))
        assert list(found) == ["2"] and found["2"].startswith(f"field '{field.name}'")


def test_classes_go_by_name(tmp_path, photos):
    path = convert(photos, tmp_path / "data.beton", classes=["z", "b", "a"])
    assert verify(path, source=photos).ok


def test_a_renamed_field_that_is_wrong_throughout_is_not_passed_over(tmp_path):
    path = convert([{"id": n, "y": n / 2} for n in range(4)], tmp_path / "data.beton")
    assert verify(path, source=[{"id": n, "x": n + 9.5} for n in range(4)]).damaged == 4


def test_a_field_that_was_renamed_beforehand_is_found_by_its_values(tmp_path):
    rows = [{"id": n, "x": n / 2, "z": n + 0.25} for n in range(4)]
    path = convert(converter.open(rows, fields=["id", "y=x"], constants={"task": 7}), tmp_path / "data.beton")
    rows[1]["x"] = 9.5
    result = verify(path, source=rows)
    assert list(reasons(result)) == ["1"]
    assert result.warnings[1:] == ("Not compared, as the source has no such field: task.",)


@both
def test_masks_and_boxes_are_compared_as_their_image_moved_them(tmp_path, suffix):
    schema = [
        Field("image", "image"),
        Field("mask", "mask"),
        Field("label", "ragged", "float32", (-1, 5), boxes="mxnet"),
    ]
    samples = [(JPEGS[n], np.tri(16, 24, n, dtype="u1"), [[n, 0.25, 0.25, 0.5, 0.5]] * n) for n in range(3)]
    path = convert(samples, tmp_path / f"data{suffix}", schema=schema, size=12)
    assert verify(path, source=samples, schema=schema).ok
    samples[1] = (JPEGS[1], 1 - samples[1][1], samples[1][2])
    assert "field 'mask'" in reasons(verify(path, source=samples, schema=schema))["1"]


@pytest.mark.parametrize(
    ("name", "recorded", "given"),
    [
        ("splits", {"split": "val"}, {}),
        ("captions.parquet", {"shuffle": 2, "fields": ["caption=text", "image"]}, {}),
        ("shapes.rec", {"shuffle": 2, "no_labels": True}, {}),
        ("xrays", {"max_side": 20}, {"labels": SAMPLES / "xrays.csv"}),
        ("shapes", {"split": "val", "seed": 4, "val_share": 0.25}, {}),
    ],
)
def test_each_kind_of_source(tmp_path, name, recorded, given):
    path = convert(SAMPLES / name, tmp_path / "data.beton", **recorded, **given)
    result = verify(path, source=SAMPLES / name, **given)
    assert result.ok and not result.warnings


def test_joined_sources(tmp_path):
    sources = [SAMPLES / "splits/train", SAMPLES / "splits/val"]
    assert verify(convert(sources, tmp_path / "data.rec", shuffle=0), source=sources).ok


def test_a_file_without_keys_is_compared_in_order(tmp_path):
    folder = write_files(tmp_path / "in", {f"{n}.jpg": encode(picture(n, 32, 48)) for n in range(6)})
    assert verify(write_beton_images(tmp_path / "data.beton", JPEGS), source=folder).ok
    swapped = write_beton_images(tmp_path / "data.beton", [JPEGS[1], JPEGS[0], *JPEGS[2:5]])
    assert list(reasons(verify(swapped, source=folder))) == [None, "0", "1", "5.jpg"]


@pytest.mark.parametrize("suffix", [".parquet", ".tar"])
def test_other_targets(tmp_path, photos, suffix):
    path = convert(photos, tmp_path / f"data{suffix}", max_side=48, shuffle=1)
    assert verify(path, source=photos, deep=True).ok
    (photos / "a/2.jpg").write_bytes(encode(picture(50, 64, 80)))
    assert verify(path, source=photos).damaged == 1
