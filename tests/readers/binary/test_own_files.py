"""Reading what converter wrote."""

import os
import pickle
import shutil

import numpy as np
import pytest

import converter
from converter import DataError, Field, SampleError
from tests.readers.binary.files import (
    JPEGS,
    RICH_SCHEMA,
    column,
    convert,
    flip,
    keys,
    opened,
    rich_samples,
    write_photos,
)
from tests.support import write_files

both = pytest.mark.parametrize("suffix", [".beton", ".rec"])


def rich(folder, suffix, name="data", **options):
    return convert(rich_samples(), folder / f"{name}{suffix}", schema=RICH_SCHEMA, **options)


def assert_rich(source):
    assert list(source.schema) == RICH_SCHEMA
    order = [3, 0, 3, 1, 2]
    for names in (source.schema.names, *([name] for name in source.schema.names)):
        batch = source.read(np.array(order), names)
        assert batch.keys == list(map(str, order))
        for name in names:
            np.testing.assert_equal(list(batch.columns[name]), [rich_samples()[n][name] for n in order])
    assert column(source, "half")[1].dtype == np.float16
    assert np.asarray(column(source, "flag")).dtype == bool


@both
def test_every_type_comes_back_in_any_order_and_after_pickling(tmp_path, suffix):
    source = opened(rich(tmp_path, suffix))
    assert not source.warnings
    assert_rich(pickle.loads(pickle.dumps(source)))
    assert source.read(np.zeros(0, np.int64), source.schema.names).keys == []


def test_stored_names_are_those_that_ffcv_knows(tmp_path):
    names = opened(rich(tmp_path, ".beton")).stored_names
    assert names["a caption with a long name"] == "a caption with a" and names["image"] == "image"


@both
def test_odd_keys_survive(tmp_path, suffix):
    names = ["a\tb.jpg", "c\nd.jpg", "e\\u0041.jpg", os.fsdecode(b"\xff.jpg"), "é .jpg"]
    folder = write_files(tmp_path / "in", dict(zip(names, JPEGS, strict=False)))
    source = opened(convert(folder, tmp_path / f"data{suffix}"))
    assert dict(zip(keys(source), column(source, "image"), strict=True)) == dict(
        zip(names, JPEGS, strict=False)
    )
    assert source.schema.names == ("image",)


@both
def test_damage_is_never_converted_onward(tmp_path, suffix):
    path = rich(tmp_path, suffix)
    flip(path, path.read_bytes().index(JPEGS[2]) + len(JPEGS[2]) - 20)
    with pytest.raises(SampleError, match=r"sample '2'.*checksum"):
        convert(path, tmp_path / "stopped.beton")
    assert keys(opened(convert(path, tmp_path / "rest.beton", on_error="skip"))) == ["0", "1", "3"]


@both
def test_numbers_alone_are_checked_too(tmp_path, suffix):
    path = convert([{"x": 0x1122334455 + n} for n in range(3)], tmp_path / f"data{suffix}")
    flip(path, path.read_bytes().index((0x1122334456).to_bytes(8, "little")))
    first, second, third = column(opened(path), "x")
    assert (first, third) == (0x1122334455, 0x1122334457) and isinstance(second, SampleError)


@both
def test_the_fingerprint_follows_the_content_and_not_the_place(tmp_path, suffix):
    (tmp_path / "a").mkdir()
    path = rich(tmp_path / "a", suffix)
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    assert opened(path).fingerprint == opened(tmp_path / "b" / path.name).fingerprint
    assert opened(path).fingerprint != opened(rich(tmp_path, suffix, shuffle=1)).fingerprint


def test_boxes_and_their_absence_come_back(tmp_path):
    boxes = [np.array(rows, "f4").reshape(-1, 6) for rows in ([], [[1, 0, 0, 0.5, 0.5, 1]] * 2)]
    schema = [Field("image", "image"), Field("label", "ragged", "float32", (-1, 6), boxes="mxnet")]
    source = opened(convert([(JPEGS[0], rows) for rows in boxes], tmp_path / "data.rec", schema=schema))
    for alone in (False, True):
        np.testing.assert_equal(column(source, "label", alone=alone), boxes)


def test_a_manifest_from_another_run_is_refused_even_if_every_size_matches(tmp_path):
    for name, label in (("old", 0), ("new", 1)):
        convert([{"image": JPEGS[0], "label": label}], tmp_path / f"{name}.rec")
    shutil.copy(tmp_path / "new.rec", tmp_path / "old.rec")
    with pytest.raises(DataError, match=r"old.manifest.json does not match.*different runs"):
        opened(tmp_path / "old.rec")


def test_side_files_left_beside_another_writers_rec_are_ignored(tmp_path):
    path = rich(tmp_path, ".rec")
    write_photos(path)
    source = opened(path)
    assert column(source, "label") == [0, 0, 1, 1, 2, 2] and source.schema.classes is None
    assert "left from an earlier .rec" in source.warnings[0]


@pytest.mark.parametrize("suffix", [".idx", ".lst"])
def test_a_side_file_from_another_run_is_noticed(tmp_path, suffix):
    path, other = rich(tmp_path, ".rec"), rich(tmp_path, ".rec", "other", shuffle=1)
    shutil.copy(other.with_suffix(suffix), path.with_suffix(suffix))
    source = opened(path)
    assert_rich(source)
    assert len(source.warnings) == 1 and f"data{suffix}" in source.warnings[0]


def test_side_files_that_windows_saved_still_serve(tmp_path):
    folder = write_files(tmp_path / "in", {"é.jpg": JPEGS[0], "b.jpg": JPEGS[1]})
    path = convert(folder, tmp_path / "data.rec")
    for side in (path.with_suffix(".idx"), path.with_suffix(".lst")):
        side.write_bytes(side.read_text("utf-8").replace("\n", "\r\n").encode("utf-16"))
    assert keys(opened(path)) == ["b.jpg", "é.jpg"] and not opened(path).warnings


def test_without_its_manifest_a_rec_says_what_is_missing_and_drops_nothing(tmp_path):
    path = convert([{"image": JPEGS[0], "caption": "a cat"}], tmp_path / "data.rec")
    path.with_suffix(".manifest.json").unlink()
    source = opened(path)
    assert "manifest.json is missing" in source.warnings[0] and "dummy" in source.warnings[0]
    assert column(source, "image") == JPEGS[:1] and column(source, "value_1") == [b"a cat\0"]


def test_what_is_left_of_a_cut_rec_can_be_saved(tmp_path):
    path = rich(tmp_path, ".rec")
    os.truncate(path, path.read_bytes().index(JPEGS[2]) + 9)
    assert "cut short: 2 of its records" in opened(path).warnings[0]
    saved = converter.open(convert(path, tmp_path / "saved.rec", on_error="skip"))
    assert [sample["notes"] for sample in saved] == [{"n": [0]}, {"n": [1]}]


def test_a_beton_cut_anywhere_is_refused(tmp_path):
    path = rich(tmp_path, ".beton")
    for size in [
        path.stat().st_size - 1,
        path.stat().st_size - 24,
        *range(path.stat().st_size - 25, 1, -397),
    ]:
        os.truncate(path, size)
        with pytest.raises(DataError, match="cut short"):
            opened(path)


@pytest.mark.needs("moto", "s3fs")
def test_s3(tmp_path, monkeypatch):
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint, "key": "k", "secret": "s"})
        rich(tmp_path, ".beton"), rich(tmp_path, ".rec")
        system = fsspec.filesystem("s3")
        system.mkdir("binary")
        system.pipe({f"binary/{path.name}": path.read_bytes() for path in tmp_path.glob("data.*")})
        for url in ("s3://binary/data.beton", "s3://binary/data.rec"):
            batch = opened(url).read(np.array([2, 0]), ["image", "notes"])
            assert batch.columns == {"image": [JPEGS[2], JPEGS[0]], "notes": [{"n": [2]}, {"n": [0]}]}
            assert converter.verify(url, quiet=True).ok
    finally:
        server.stop()
