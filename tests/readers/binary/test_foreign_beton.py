"""Reading what FFCV's writer wrote."""

import struct
import tracemalloc

import numpy as np
import pytest

import converter
from converter import DataError, SampleError
from tests.readers.binary.files import (
    JPEGS,
    array_arguments,
    column,
    flip,
    opened,
    write_beton,
    write_beton_images,
)
from tests.support import decode, mean_error, picture


@pytest.mark.ffcv
def test_every_built_in_field_from_two_of_ffcvs_workers(tmp_path):
    import torch
    from ffcv import fields
    from ffcv.writer import DatasetWriter

    kinds = {
        "raw": fields.RGBImageField("raw"),
        "jpeg": fields.RGBImageField("jpg", jpeg_quality=98),
        "label": fields.IntField(),
        "weight": fields.FloatField(),
        "exactly_16_bytes_and_more": fields.NDArrayField(np.dtype(">i4"), (2, 3)),
        "tensor": fields.TorchTensorField(torch.float16, (2,)),
        "blob": fields.BytesField(),
        "notes": fields.JSONField(),
    }
    rows = [
        (picture(n, 200 + n, 300), picture(n), n - 3, n / 7, np.full((2, 3), n, ">i4"),
         torch.full((2,), n / 2, dtype=torch.float16), np.frombuffer(b"a\0" * (n % 3), "u1"), {"é": [n]})
        for n in range(30)
    ]  # fmt: skip
    path = tmp_path / "data.beton"
    DatasetWriter(str(path), kinds, page_size=1 << 21, num_workers=2).from_indexed_dataset(rows, chunksize=2)

    data = converter.open(path)
    assert str(data.schema) == (
        "raw: image, jpeg: image, label: int, weight: float, exactly_16_bytes: array int32[2, 3], "
        "tensor: array float16[2], blob: bytes, notes: json"
    )
    for sample, (raw, jpeg, label, weight, array, tensor, blob, notes) in zip(data, rows, strict=True):
        assert mean_error(sample.pop("jpeg"), jpeg) < 3
        expected = [raw, label, weight, array, tensor.numpy(), blob.tobytes(), notes]
        np.testing.assert_equal(list(sample.values()), expected)


@pytest.mark.ffcv
def test_ffcvs_half_written_file_and_custom_field_are_refused(tmp_path):
    from ffcv.fields import IntField
    from ffcv.writer import DatasetWriter

    class Mine(IntField):
        pass

    path = tmp_path / "data.beton"
    DatasetWriter(str(path), {"x": IntField(), "mine": Mine()}, num_workers=1).from_indexed_dataset([(1, 2)])
    with pytest.raises(DataError, match=r"Field 'mine' .* custom"):
        opened(path)

    writer = DatasetWriter(str(path), {"x": IntField()})
    writer.num_samples = 1000
    writer.prepare()
    writer.metadata_sm.close()
    writer.metadata_sm.unlink()
    with pytest.raises(DataError, match=r"half-written.*1,000 samples"):
        opened(path)
    assert "half-written" in converter.verify(path).problems[0].reason


def test_allocations_may_come_in_any_order_of_samples(tmp_path):
    path = write_beton_images(tmp_path / "data.beton", JPEGS)
    data = path.read_bytes()
    table = np.frombuffer(data[-24 * 6 :], "V24")[[1, 3, 5, 0, 2, 4]]
    path.write_bytes(data[: -24 * 6] + table.tobytes())
    assert column(opened(path), "image") == JPEGS


def test_a_pointer_that_the_tables_disagree_on_spoils_only_its_sample(tmp_path):
    path = write_beton_images(tmp_path / "data.beton", JPEGS)
    flip(path, 24 + 1041 + 13 * 2 + 5)
    images = column(opened(path), "image")
    assert isinstance(images.pop(2), SampleError) and images == JPEGS[:2] + JPEGS[3:]


def test_names_that_collide_are_told_apart(tmp_path):
    fields = [(1, b"0123456789abcdef", b"")] * 2
    source = opened(write_beton(tmp_path / "data.beton", fields, [struct.pack("<qq", 7, 8)], [], b""))
    assert [column(source, name) for name in source.schema.names] == [[7], [8]]
    assert "same 16 bytes" in source.warnings[0]


@pytest.mark.parametrize(
    ("field", "complaint"),
    [
        ((4, b"x", array_arguments("<U3", 2)), "not an array of numbers"),
        ((4, b"x", array_arguments("<f4", 1 << 40, 1 << 40)), "past the limit"),
        ((9, b"x", b""), "unknown type 9"),
    ],
)
def test_fields_that_cannot_be_read_are_named(tmp_path, field, complaint):
    with pytest.raises(DataError, match=f"'x'.*{complaint}"):
        opened(write_beton(tmp_path / "data.beton", [field], [], [], b""))


def test_a_count_that_the_file_has_no_room_for_is_refused(tmp_path):
    path = write_beton_images(tmp_path / "data.beton", JPEGS)
    flip(path, 14)
    with pytest.raises(DataError, match="no room"):
        opened(path)


def test_a_huge_file_is_opened_without_reading_its_tables(tmp_path):
    count, table = 50_000_000, 100 << 30
    path, pointer = tmp_path / "sparse.beton", table - len(JPEGS[0])
    with path.open("wb") as file:
        file.write(struct.pack("<HHIQQB16s1024s", 2, 1, 1 << 23, count, table, 2, b"image", b""))
        file.seek(24 + 1041 + 13 * (count - 1))
        file.write(struct.pack("<BHHQ", 0, 24, 16, pointer))
        file.seek(pointer)
        file.write(JPEGS[0])
        file.seek(table + 24 * (count - 1))
        file.write(struct.pack("<QQQ", count - 1, pointer, len(JPEGS[0])))
    converter.open(write_beton_images(tmp_path / "warm.beton", JPEGS))[0]
    tracemalloc.start()
    try:
        image = converter.open(path)[-1]["image"]
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
        path.unlink()
    assert mean_error(image, decode(JPEGS[0])) < 1
