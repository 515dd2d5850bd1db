"""Splits that are converted by a command each number their classes alike."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import converter
from tests.dataset.selection.tools import column, folder, rows
from tests.support import encode, picture, write_files

NAMES = {"train": ["ash", "elm", "oak"], "val": ["ash", "oak"], "test": ["unknown"]}


def write_parquet(root, name):
    image = {"bytes": encode(picture(0)), "path": None}
    for split, names in NAMES.items():
        table = rows(image=[image] * 3 * len(names), **{name: names * 3})
        pq.write_table(pa.Table.from_pylist(table), root / f"{split}.parquet")


@pytest.mark.parametrize("name", ["label", "species"])
def test_parquet_files(tmp_path, name):
    write_parquet(tmp_path, name)
    options = {} if name == "label" else {"fields": ["image", "label=species:class"]}
    for split, labels in (("train", [0, 1, 2]), ("val", [0, 2])):
        converter.convert(tmp_path / f"{split}.parquet", tmp_path / f"{split}.beton", **options)
        data = converter.open(tmp_path / f"{split}.beton")
        assert (data.classes, column(data, "label")) == (NAMES["train"], labels * 3)
    assert converter.open(tmp_path / "val.parquet", classes=["oak", "ash"], **options).classes == [
        "oak",
        "ash",
    ]


def test_a_sibling_that_cannot_be_read_stops_nothing(tmp_path):
    write_parquet(tmp_path, "label")
    write_files(tmp_path, {"train.parquet": b"PAR1"})
    assert converter.open(tmp_path / "val.parquet").classes == NAMES["val"]


@pytest.mark.parametrize("has_one_folder", [True, False])
def test_a_column_of_a_table_that_is_made_the_label(tmp_path, has_one_folder):
    for split, names in NAMES.items():
        folder(tmp_path / ("images" if has_one_folder else split), *(f"{split}-{name}.jpg" for name in names))
        lines = "".join(f"{split}-{name}.jpg,{name},x\n" for name in names)
        write_files(tmp_path, {f"{split}.csv": f"file_name,species,note\n{lines}"})
    source = tmp_path / ("images" if has_one_folder else "val")
    data = converter.open(source, labels=tmp_path / "val.csv", fields=["image", "label=species:class"])
    assert (data.classes, column(data, "label")) == (NAMES["train"], [0, 2])


@pytest.mark.parametrize(("train", "val"), [("zip", "zip"), ("tar", "gztar"), (None, "zip"), ("zip", None)])
@pytest.mark.parametrize("is_wrapped", [True, False])
def test_archives(tmp_path, train, val, is_wrapped):
    for split, kind in (("train", train), ("val", val)):
        source = folder(tmp_path / split, *(f"{name}/{split}-{name}.jpg" for name in NAMES[split]))
        if kind:
            top = (tmp_path, split) if is_wrapped else (source,)
            source = shutil.make_archive(str(tmp_path / split), kind, *top)
            shutil.rmtree(tmp_path / split)
    data = converter.open(source)
    assert (data.classes, column(data, "label")) == (NAMES["train"], [0, 2])
