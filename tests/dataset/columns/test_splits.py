"""Splits are told by the same names in every container, and are never merged in silence."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import converter
from tests.dataset.columns.containers import write_tar
from tests.dataset.reading.helpers import folder, jpeg
from tests.support import run_cli


def as_parquet(top, paths):
    for path in paths:
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"image": [jpeg(0)]}), top / f"{path}.parquet")
    return top


def as_tars(top, paths):
    for path in paths:
        write_tar(top / f"{path}.tar", {"0.jpg": jpeg(0), "0.cls": b"1"})
    return top


def as_images(top, paths):
    return folder(top, *(f"{path}.jpg" for path in paths))


@pytest.mark.parametrize("saved", [as_parquet, as_tars, as_images])
@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["train2031", "val2031"], ["train2031", "val2031"]),
        (["seg_test", "seg_train"], ["seg_train", "seg_test"]),
        (["extra", "test", "train"], ["train", "test", "extra"]),
        (["bullet_train", "test_tube"], []),
    ],
)
def test_folders(tmp_path, saved, folders, splits):
    assert list(converter.inspect(saved(tmp_path, [f"{name}/0" for name in folders])).splits) == splits


@pytest.mark.parametrize("saved", [as_parquet, as_tars])
@pytest.mark.parametrize(
    ("files", "splits"),
    [
        (["train-0", "train-1", "test-0", "extra-0"], {"train": 2, "test": 1, "extra": 1}),
        (["svhn-train-00", "svhn-extra-00", "svhn-extra-01"], {"train": 1, "extra": 2}),
        (["dev_set-train-0", "dev_set-val-0"], {"train": 1, "val": 1}),
        (["a-0", "b-0"], {}),
    ],
)
def test_files(tmp_path, saved, files, splits):
    assert converter.inspect(saved(tmp_path, files)).splits == splits


def test_split_finds_the_one_that_it_can_mean(tmp_path):
    root = as_images(tmp_path, ["train2031/a/0", "train2031/b/0", "val2031/b/1"])
    assert [len(converter.open(root, split=name)) for name in ("train", "validation", "VAL2031")] == [2, 1, 1]
    assert converter.open(root, split="val")[0]["label"] == 1
    with pytest.raises(converter.UsageError, match="train2031, val2031"):
        converter.open(root)
    assert converter.open(root, from_="imagefolder").classes == ["train2031", "val2031"]


def test_train_and_test_among_many_classes_are_classes(tmp_path):
    words = ["book", "drink", "go", "test", "train", "walk"]
    assert converter.open(as_images(tmp_path, [f"{word}/0" for word in words])).classes == words


def test_a_column_of_splits(tmp_path):
    table = "file_name,label,split\n0.jpg,oak,train\n1.jpg,elm,test\n2.jpg,oak,train\n"
    root = folder(tmp_path / "in", "0.jpg", "1.jpg", "2.jpg", **{"metadata.csv": table})
    assert converter.inspect(root).splits == {"train": 2, "test": 1}
    run_cli("convert", root, tmp_path / "{split}.beton", "--parts", 2)
    train, test = (converter.open(tmp_path / f"{split}.beton") for split in ("train", "test"))
    assert [train.key(0), train.key(1), test.key(0)] == ["0.jpg", "2.jpg", "1.jpg"]
    assert train.classes == test.classes == ["elm", "oak"]


def test_partition_columns(tmp_path):
    paths = ["train.parquet/label=oak%20tree/year=2020/0", "train.parquet/label=elm/year=2021/0"]
    as_parquet(tmp_path, [*paths, "train.parquet/_temporary/0/9", "test.parquet/label=yew/year=2021/0"])
    data = converter.open(tmp_path, split="train")
    assert data.classes == ["elm", "oak tree", "yew"]
    assert [(sample["label"], sample["year"]) for sample in data] == [(0, 2021), (1, 2020)]
