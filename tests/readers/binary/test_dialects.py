"""What the records of other people's files hold."""

import os
import struct

import numpy as np
import pytest

from converter import DataError, SampleError
from tests.readers.binary.files import (
    JPEGS,
    MAGIC,
    column,
    convert,
    flip,
    opened,
    record,
    write_photos,
    write_rec,
)


@pytest.fixture
def rec(tmp_path):
    return tmp_path / "data.rec"


def with_labels(rec, labels):
    write_rec(rec, [record(label, n, JPEGS[n % 6]) for n, label in enumerate(labels)])
    return opened(rec)


@pytest.mark.parametrize(
    ("labels", "described"),
    [
        ([3, 0, -1], "class"),
        ([[3], [1]], "class"),
        ([3, -2], "int"),
        ([1] * 500 + [1.5] + [1] * 500, "float"),
        ([1, float("nan")], "float"),
        ([1, 2.0**70], "float"),
        ([[1, 2, 0.5], [3, 4, 5]], "array float32[3]"),
        ([[2, 5, 0, 0, 0, 1, 1], [0, 1, 0, 0, 0, 0, 1]], "array float32[7]"),
        ([[1, 2], [3, 4, 5], 6], "ragged float32[*]"),
    ],
)
def test_the_type_of_the_label_fits_every_record(rec, labels, described):
    source = with_labels(rec, labels)
    assert str(source.schema) == f"image: image, label: {described}"
    for alone in (False, True):
        found = column(source, "label", alone=alone)
        np.testing.assert_equal(list(map(np.ravel, found)), list(map(np.ravel, labels)))


@pytest.mark.parametrize(("labels", "words"), [([0, 0], "--no-labels"), ([1, 2**24], "rounded")])
def test_suspect_labels_are_warned_of(rec, labels, words):
    assert words in with_labels(rec, labels).warnings[0]


def test_records_in_several_parts_are_joined(rec):
    as_float = struct.unpack("<f", MAGIC)[0]
    images = [JPEGS[0].ljust(2000, b"\0") + tail for tail in (MAGIC, MAGIC * 3 + b"x", b"x" + MAGIC, b"")]
    write_rec(rec, [record([as_float, n], 0xCED7230A, image) for n, image in enumerate(images)])
    source = opened(rec)
    assert column(source, "image") == images
    np.testing.assert_equal(column(source, "label", alone=True), [[as_float, n] for n in range(4)])


def test_detection_labels_become_boxes_and_keep_their_header(rec):
    rows = [[1, 0.25, 0.25, 0.5, 1.25, 0], [0, 0, 0, 1, 1, 1]]
    source = with_labels(rec, [[4, 6, 24, 16, *rows[0], *rows[1]], [4, 6, 48, 32, *rows[1]], [4, 6, 1, 2]])
    assert str(source.schema) == "image: image, label: ragged float32[*, 6], label_extras: array float32[2]"
    for each in (source, opened(convert(rec, rec.with_name("again.rec")))):
        assert each.schema["label"].boxes == "mxnet"
        assert [boxes.tolist() for boxes in column(each, "label")] == [rows, rows[1:], []]
        np.testing.assert_equal(column(each, "label_extras"), [[24, 16], [48, 32], [1, 2]])


@pytest.mark.parametrize("with_idx", [True, False])
@pytest.mark.parametrize("flagged", [True, False])
def test_insightface_gives_its_images_alone(rec, with_idx, flagged):
    images = [record([n // 2, 1] if flagged else n // 2, n + 1, JPEGS[n]) for n in range(4)]
    ranges = [record([5, 7], 0, b""), record([1, 3], 5, b""), record([3, 5], 6, b"")]
    write_rec(rec, images + ranges, [1, 2, 3, 4, 0, 5, 6])
    if not with_idx:
        rec.with_suffix(".idx").unlink()
    source = opened(rec)
    assert column(source, "image") == JPEGS[:4] and column(source, "label") == [0, 0, 1, 1]
    assert source.schema["label"].type == "class" and ("label_extras" in source.schema) == flagged


def test_an_empty_image_does_not_make_a_file_insightface(rec):
    write_rec(rec, [record([0.5, 1], 0, b""), record([3, 4], 1, JPEGS[0])])
    assert opened(rec).length == 2 and opened(rec).schema["label"].shape == (2,)
    with pytest.raises(SampleError, match=r"sample '0'.*empty"):
        convert(rec, rec.with_suffix(".beton"))


@pytest.mark.parametrize(
    ("records", "name", "cells"),
    [
        (JPEGS, "image", JPEGS),
        ([b"record_0", "é and thirty more letters, or so".encode(), b""], "text", None),
        ([bytes(4) + bytes(range(1, 40))] * 2, "data", [bytes(4) + bytes(range(1, 40))] * 2),
    ],
)
def test_records_without_a_header_have_no_label(rec, records, name, cells):
    write_rec(rec, records)
    assert opened(rec).schema.names == (name,)
    assert column(opened(rec), name) == (cells or [each.decode() for each in records])


def test_labelled_text(rec):
    write_rec(rec, [record(4, 0, b"good"), record(1, 1, b"bad")])
    assert column(opened(rec), "text") == ["good", "bad"] and column(opened(rec), "label") == [4, 1]


def test_sagemaker_protobuf_is_refused_by_name(rec):
    tensor = b"\x12\x0a\x0a\x08" + struct.pack("<2f", 1, 2)
    entry = b"\x0a\x06values\x12" + bytes([len(tensor)]) + tensor
    write_rec(rec, [b"\x0a" + bytes([len(entry)]) + entry] * 3)
    with pytest.raises(DataError, match="SageMaker protobuf"):
        opened(rec)


def test_an_empty_file_is_refused(rec):
    rec.touch()
    with pytest.raises(DataError, match="is empty"):
        opened(rec)


@pytest.mark.parametrize("with_idx", [True, False])
@pytest.mark.parametrize("into", [2, 8, 20, 100])
def test_a_truncated_tail_stops_a_conversion_unless_it_is_skipped(rec, with_idx, into):
    os.truncate(rec, write_photos(rec)[4] + into)
    if not with_idx:
        rec.with_suffix(".idx").unlink()
    with pytest.raises(SampleError, match=r"sample '4'.*cut short"):
        convert(rec, rec.with_suffix(".beton"))
    assert opened(rec).length == (6 if with_idx else 5)
    assert column(opened(convert(rec, rec.with_suffix(".beton"), on_error="skip")), "image") == JPEGS[:4]


def test_only_the_index_shows_a_cut_between_records(rec):
    os.truncate(rec, write_photos(rec)[4])
    assert "cut short: 2 of its records" in opened(rec).warnings[0]


@pytest.mark.parametrize("with_idx", [True, False])
def test_a_damaged_frame_costs_one_record(rec, with_idx):
    start = write_photos(rec)[2]
    if not with_idx:
        rec.with_suffix(".idx").unlink()
    for position, bits in [
        (0, 1),
        (4, 4),
        (4, 0x40),
        (5, 2),
        (5, 8),
        (6, 1),
        (7, 1),
        (7, 0x20),
        (7, 0x40),
        (7, 0x80),
    ]:
        flip(rec, start + position, bits)
        images = column(opened(rec), "image")
        assert isinstance(images.pop(2), SampleError) and images == JPEGS[:2] + JPEGS[3:], (position, bits)
        flip(rec, start + position, bits)


def test_a_count_of_labels_is_not_trusted(rec):
    flip(rec, write_photos(rec)[1] + 11, 0x7F)
    for alone in (False, True):
        labels = column(opened(rec), "label", alone=alone)
        assert "no room" in str(labels.pop(1)) and labels == [0, 1, 1, 2, 2]


def test_a_listing_spares_the_scan_until_the_file_changes(rec, monkeypatch):
    os.truncate(rec, write_photos(rec)[4])
    listing = opened(rec).listing()
    with monkeypatch.context() as patch:
        patch.delattr("converter.readers.recordio.source.scan")
        assert opened(rec, listing).length == 6 and column(opened(rec, listing), "image")[:4] == JPEGS[:4]
    write_photos(rec, [5, 4, 3])
    assert column(opened(rec, listing), "label", alone=True) == [5, 4, 3]


@pytest.mark.parametrize("with_idx", [True, False])
def test_remote_files_are_scanned_ahead(rec, with_idx):
    import fsspec

    images = [image.ljust(50_000, b"\0") for image in JPEGS]
    write_rec(rec, [record(n, n, image) for n, image in enumerate(images)])
    system = fsspec.filesystem("memory")
    for path in (rec, rec.with_suffix(".idx"))[: 1 + with_idx]:
        system.pipe(f"/ahead/{path.name}", path.read_bytes())
    try:
        source = opened("memory://ahead/data.rec")
        assert column(source, "image") == images and column(source, "label", alone=True) == list(range(6))
    finally:
        system.rm("/ahead", recursive=True)


def test_insightface_identities_may_have_one_label(rec):
    images = [record(n // 2, n + 1, JPEGS[n]) for n in range(3)]
    write_rec(rec, [record([4, 6], 0, b""), *images, record(1, 4, b""), record(3, 5, b"")])
    assert column(opened(rec), "image") == JPEGS[:3] and column(opened(rec), "label") == [0, 0, 1]
