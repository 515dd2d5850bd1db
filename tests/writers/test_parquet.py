"""Parquet that converter writes, read by the real `datasets` and by converter."""

import os

import numpy as np
import pyarrow.parquet as pq
import pytest

import converter
from converter.errors import DataError
from converter.schema.fields import Field, Schema
from tests.readers.huggingface.helpers import cells, jpeg, opened, types
from tests.support import write_files

SCHEMA = Schema(
    [
        Field("image", "image"),
        Field("label", "class", classes=("a", "b")),
        Field("mask", "mask"),
        Field("count", "int"),
        Field("score.x", "float"),
        Field("flag", "bool"),
        Field("__key__", "text"),
        Field("blob", "bytes"),
        Field("meta", "json"),
        Field("grid", "array", "float16", (2, 3)),
        Field("hot", "array", "bool", (2,), classes=("x", "y")),
        Field("waves", "array", "complex64", (2,)),
        Field("boxes", "ragged", "float32", (-1, 4), boxes="xyxy"),
        Field("jagged", "ragged", "complex128", (2, -1)),
    ]
)


def sample(number):
    return {
        "image": jpeg(number),
        "label": number - 1,
        "mask": np.full((16, 24), [3, 300, -7][number]),
        "count": 2**62 + number,
        "score.x": number / 3,
        "flag": number == 1,
        "__key__": "图\0" * number,
        "blob": b"\0" * number,
        "meta": [None, {"a": [1, "b"]}, "text"][number],
        "grid": np.arange(6, dtype="f2").reshape(2, 3) + number,
        "hot": np.array([True, number == 1]),
        "waves": np.array([1j, number], "c8"),
        "boxes": np.ones((number, 4), "f4"),
        "jagged": np.full((2, number), 1 + 2j),
    }


@pytest.fixture
def written(tmp_path):
    converter.convert(
        [sample(number) for number in range(3)], tmp_path / "out.parquet", schema=SCHEMA, workers=1
    )
    return tmp_path / "out.parquet"


def load(path):
    import datasets

    return datasets.load_dataset(
        "parquet", data_files=str(path), split="train", cache_dir=path.parent / "cache"
    )


def test_every_type_comes_back(written):
    data = converter.open(written)
    assert (data.schema, data.format, data.source.manifest.samples) == (SCHEMA, "parquet", 3)
    assert cells(data.source)["image"] == [jpeg(number) for number in range(3)]
    for number, row in enumerate(data):
        for name in SCHEMA.names[1:]:
            np.testing.assert_equal(row[name], sample(number)[name], err_msg=name)
            assert np.shape(row[name]) == np.shape(sample(number)[name])


def test_datasets_opens_it(written):
    import datasets

    dataset = load(written)
    assert dataset.features["image"] == dataset.features["mask"] == datasets.Image()
    assert dataset.features["label"] == datasets.ClassLabel(names=["a", "b"])
    undecoded = dataset.cast_column("image", datasets.Image(decode=False))
    for number, row in enumerate(undecoded):
        assert row["image"]["bytes"] == jpeg(number)
        for name in ("label", "mask", "count", "score.x", "flag", "__key__", "blob", "grid", "hot"):
            np.testing.assert_equal(np.array(row[name]), np.array(sample(number)[name]), err_msg=name)
        assert row["boxes"] == sample(number)["boxes"].tolist()
    assert dataset[1]["meta"] == '{"a":[1,"b"]}'


def test_keys_come_back(tmp_path):
    names = ["a/one.jpg", "a/two\tcells.jpg", os.fsdecode(b"b/\xff.jpg")]
    converter.convert(write_files(tmp_path / "in", dict.fromkeys(names, jpeg(0))), tmp_path / "out.parquet")
    data = converter.open(tmp_path / "out.parquet")
    assert [data.key(index) for index in range(3)] == names
    assert load(tmp_path / "out.parquet")["__key__"][0] == names[0]


def test_repeated_class_names(tmp_path):
    schema = [Field("label", "class", classes=("crane", "crane (2)", "crane"))]
    report = converter.convert([2, 0], tmp_path / "out.parquet", schema=schema)
    assert "repeated class names" in report.warnings[0]
    assert load(tmp_path / "out.parquet").features["label"].names == ["crane", "crane (2)", "crane (2) (2)"]
    assert converter.open(tmp_path / "out.parquet").classes == ["crane", "crane (2)", "crane"]


def test_bytes_do_not_depend_on_workers_or_run_borders(tmp_path):
    samples = [{"blob": bytes([number]) * (number * 997), "n": number} for number in range(200)]
    converter.convert(samples, tmp_path / "one.parquet", workers=1)
    converter.convert(iter(samples), tmp_path / "other.parquet", workers=3)
    assert (tmp_path / "one.parquet").read_bytes() == (tmp_path / "other.parquet").read_bytes()
    assert pq.read_metadata(tmp_path / "one.parquet").num_row_groups == 3
    assert pq.read_table(tmp_path / "one.parquet", columns=["blob", "n"]).to_pylist() == samples


def test_a_flipped_byte_in_a_value_is_caught(written):
    data = bytearray(written.read_bytes())
    data[data.index(jpeg(1)) + 700] ^= 1
    written.write_bytes(data)
    with pytest.raises(DataError, match="checksum"):
        cells(opened(written))


def test_a_manifest_that_another_tool_carried_along_is_not_trusted(written):
    table = pq.read_table(written)
    pq.write_table(table.select(["label", "meta"]), written)
    assert types(opened(written)) == {"label": "class", "meta": "text"}
    pq.write_table(table.slice(1), written)
    source = opened(written)
    assert (source.schema, source.length, source.manifest) == (SCHEMA, 2, None)
