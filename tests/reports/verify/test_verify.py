import json
import struct

import numpy as np
import pytest
from PIL import Image

import converter
from tests.judges import ffcv_rows
from tests.readers.binary.files import (
    JPEGS,
    RICH_SCHEMA,
    array_arguments,
    convert,
    flip,
    record,
    rich_samples,
    write_beton,
    write_beton_images,
    write_idx,
    write_photos,
    write_rec,
)
from tests.support import ROOT, encode, picture, run_cli, write_files

both = pytest.mark.parametrize("suffix", [".beton", ".rec"])


def verify(path, **options):
    return converter.verify(path, **{"workers": 1, "quiet": True} | options)


def reasons(result):
    return {problem.key: problem.reason for problem in result.problems}


def tiny(folder, suffix):
    pixels = np.arange(12, dtype="u1").reshape(2, 2, 3)
    samples = [{"image": pixels + n, "label": n, "text": "ab" * n} for n in range(2)]
    return convert(samples, folder / f"data{suffix}")


@pytest.mark.parametrize("suffix", [".beton", ".rec", ".idx", ".lst", ".manifest.json"])
def test_any_flipped_byte_fails(tmp_path, suffix):
    path = tiny(tmp_path, suffix if suffix == ".beton" else ".rec")
    assert verify(path).ok
    changed = path.with_suffix(suffix)
    data = changed.read_bytes()
    for position in range(len(data)):
        # One in fifty stands for the descriptors' kilobytes of zeros.
        if position % 50 and not any(data[max(position - 30, 0) : position + 30]):
            continue
        # 0x2A turns a space into a newline, which JSON does not mind.
        bits = 0x2A if data[position] in b" \n" else 1 << position % 8
        flip(changed, position, bits)
        assert not verify(path).ok, position
        flip(changed, position, bits)


@both
def test_damaged_samples_are_named_whichever_value_is_hit(tmp_path, suffix):
    path = convert(rich_samples(), tmp_path / f"data{suffix}", schema=RICH_SCHEMA)
    data = path.read_bytes()
    for value in (JPEGS[1][-30:], "é\0xé\0xé".encode(), struct.pack("<d", 2 / 3)):
        flip(path, data.index(value) + 1)
    result = verify(path, workers=2)
    assert [(each.key, each.index) for each in result.problems if each.key] == [("1", 1), ("2", 2), ("3", 3)]
    assert (result.damaged, result.samples, bool(result)) == (3, 4, False)


def test_a_changed_checksum_in_a_record_names_its_sample(tmp_path):
    path = tiny(tmp_path, ".rec")
    flip(path, 8 + 16)
    assert "checksum" in reasons(verify(path))["0"]


@pytest.mark.parametrize(("suffix", "is_ok"), [(".idx", False), (".manifest.json", False), (".lst", True)])
def test_a_missing_side_file_of_ours(tmp_path, suffix, is_ok):
    path = tiny(tmp_path, ".rec")
    path.with_suffix(suffix).unlink()
    assert verify(path).ok == is_ok and f"{suffix} is missing" in str(verify(path))


def test_only_deep_sees_inside_a_jpeg(tmp_path):
    image = encode(picture(0, 128, 128))
    hollow = image[: len(image) // 2] + b"\xff\xd9"
    path = convert([{"image": image}, {"image": hollow}], tmp_path / "data.beton")
    assert verify(path).ok and list(reasons(verify(path, deep=True))) == ["1"]


def test_a_wrong_idx_of_another_writer(tmp_path):
    path = tmp_path / "data.rec"
    offsets = write_photos(path)
    assert verify(path).ok and verify(path).checked == ("structure",)
    write_idx(path, enumerate([0, *(offset + 4 for offset in offsets[1:])]))
    assert "data.idx is wrong or stale" in reasons(verify(path))[None]
    write_idx(path, enumerate(offsets))
    path.with_suffix(".idx").write_text(path.with_suffix(".idx").read_text(), "utf-8-sig")
    assert "MXNet cannot read" in reasons(verify(path))[None]
    path.with_suffix(".idx").unlink()
    assert verify(path).ok and "Gluon needs it" in verify(path).warnings[0]


def test_records_that_mxnet_would_get_wrong(tmp_path):
    images = [JPEGS[0], JPEGS[1][:-40], encode(picture(2), "WEBP"), b"", encode(picture(4), "PNG")]
    write_rec(tmp_path / "data.rec", [record(n, n, image) for n, image in enumerate(images)])
    found = reasons(verify(tmp_path / "data.rec"))
    assert list(found) == ["1", "2", "3"] and "truncated" in found["1"] and "WEBP" in found["2"]


def test_images_that_ffcv_would_get_wrong(tmp_path):
    Image.fromarray(picture(0, 16, 24)).convert("CMYK").save(tmp_path / "cmyk.jpg")
    images = [
        JPEGS[0],
        (tmp_path / "cmyk.jpg").read_bytes(),
        encode(picture(2, 16, 24), "PNG"),
        encode(picture(3)),
    ]
    path = write_beton_images(tmp_path / "data.beton", images)
    found = reasons(verify(path))
    assert list(found) == ["1", "2", "3"]
    assert "CMYK" in found["1"] and "PNG" in found["2"] and "is 40x56, and FFCV is told 16x24" in found["3"]
    assert verify(convert(path, tmp_path / "mended.beton"), deep=True, source=path).ok


def test_values_and_samples_that_cross_pages(tmp_path):
    images = [image.ljust(3000, b"\0") for image in JPEGS[:2]]
    found = reasons(verify(write_beton_images(tmp_path / "data.beton", images, page=4096)))
    assert list(found) == ["1"] and "crosses a page" in found["1"]

    fields, row = [(3, b"a", b""), (3, b"b", b"")], struct.pack("<4Q", 4096, 1, 8192, 1)
    path = write_beton(
        tmp_path / "data.beton", fields, [row], [(0, 4096, 1), (0, 8192, 1)], bytes(4097), 4096
    )
    assert "QUASI_RANDOM" in reasons(verify(path))["0"]


def test_an_array_that_hangs_ffcv(tmp_path):
    fields = [(4, b"x", array_arguments("<f2", 2))]
    path = write_beton(tmp_path / "data.beton", fields, [struct.pack("<Q", 4096)], [(0, 4096, 4)], bytes(4))
    assert "float16" in reasons(verify(path))[None]


@pytest.mark.ffcv
def test_the_empty_value_fault_names_the_samples_that_ffcv_misreads(tmp_path):
    from ffcv.fields import BytesField
    from ffcv.writer import DatasetWriter

    values, path = [b"aa", b"", b"bb", b"cc", b"", b"dd"], tmp_path / "data.beton"
    rows = [(np.frombuffer(value, "u1"),) for value in values]
    DatasetWriter(str(path), {"x": BytesField()}, page_size=1 << 21, num_workers=1).from_indexed_dataset(rows)
    misread = [
        str(row["#"]) for row in ffcv_rows(path) if not row["x"].tobytes().startswith(values[row["#"]])
    ]
    assert list(reasons(verify(path))) == misread == ["2", "5"]

    mended = convert(path, tmp_path / "mended.beton")
    assert verify(mended, source=path).ok
    assert all(row["x"].tobytes().startswith(values[row["#"]]) for row in ffcv_rows(mended))


def test_every_split_of_a_folder(tmp_path):
    files = {"train/a/0.jpg": JPEGS[0], "val/a/1.jpg": JPEGS[1], "val/a/2.jpg": JPEGS[2][:300]}
    result = verify(write_files(tmp_path, files))
    assert result.samples == 3 and [(each.key, each.split) for each in result.problems] == [
        ("val/a/2.jpg", "val")
    ]


@pytest.mark.parametrize("name", ["captions", "captions.parquet", "shapes.rec", "unlabelled.rec", "xrays"])
def test_the_samples_are_sound(name):
    result = verify(ROOT / "samples/data" / name, deep=True)
    assert result.ok and result.samples == len(converter.open(ROOT / "samples/data" / name))


def test_a_one_pass_iterable():
    result = verify(iter([{"image": JPEGS[0]}, {"image": JPEGS[1][:300]}]))
    assert result.samples == 2 and [each.index for each in result.problems] == [1]


def test_a_missing_path_is_an_error_and_no_verdict(tmp_path):
    with pytest.raises(converter.DataError, match="does not exist"):
        verify(tmp_path / "nothing.beton")


def test_the_command(tmp_path):
    folder = write_files(tmp_path / "in", {"\x1b[2J.jpg": JPEGS[0], "b.jpg": JPEGS[1]})
    path = convert(folder, tmp_path / "data.beton")
    answer = json.loads(run_cli("verify", path, "--deep", "--source", folder, "--json").stdout)
    assert answer["ok"] and answer["checked"] == ["structure", "checksums", "decoding", "source"]
    flip(path, path.read_bytes().index(JPEGS[0]) + 700)
    shown = run_cli("verify", path, expect=1).stdout
    assert "FAILED" in shown and "\\x1b[2J.jpg" in shown and "\x1b" not in shown and "b.jpg" not in shown
