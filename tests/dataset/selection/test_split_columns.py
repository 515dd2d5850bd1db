"""A column of splits, `--split all`, and splits that overlap."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import converter
from tests.dataset.selection.tools import column, folder, keys, rows
from tests.support import encode, picture, write_files


def with_column(root, name, values):
    table = f"file_name,label,{name}\n" + "".join(
        f"{n}.jpg,{n % 2},{each}\n" for n, each in enumerate(values)
    )
    return write_files(folder(root, *(f"{n}.jpg" for n in range(len(values)))), {"metadata.csv": table})


def parquet(path, start=0, **columns):
    count = len(next(iter(columns.values())))
    images = [{"bytes": encode(picture(start + n, 8, 8)), "path": None} for n in range(count)]
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": images, **columns}), path)
    return path


@pytest.mark.parametrize(
    ("name", "values", "splits"),
    [
        ("phase", ["train", "test", "train"], {"train": 2, "test": 1}),
        (
            "Usage",
            ["Training", "PublicTest", "PrivateTest"],
            {"Training": 1, "PrivateTest": 1, "PublicTest": 1},
        ),
        ("part", ["Train", "train ", "holdout", ""], {"Train": 2, "holdout": 1, "none": 1}),
        ("from", ["train2014", "val2014", "val2014"], {"train2014": 1, "val2014": 2}),
        ("vehicle", ["train", "bus", "train"], {}),
        ("sign", ["train", "test", "book", "walk", "go"], {}),
        ("id", ["train_1", "test_1", "train_2"], {}),
        ("origin", ["train/a.png", "test/a.png", "test/a.png"], {}),
        ("caption", ["a train in the rain", "a test of the brakes"] * 2, {}),
        ("set", ["test tube", "beaker"], {}),
    ],
)
def test_a_column_is_told_by_its_values(tmp_path, name, values, splits):
    assert converter.inspect(with_column(tmp_path, name, values)).splits == splits


@pytest.mark.parametrize("form", ["folder", "parquet", "the only split", "list"])
def test_it_is_treated_as_split_folders_are(tmp_path, form):
    phases, dest = ["train"] * 8 + ["test"] * 2, tmp_path / "{split}.beton"
    source = {
        "folder": lambda: with_column(tmp_path / "in", "phase", phases),
        "parquet": lambda: parquet(tmp_path / "in.parquet", phase=phases),
        "the only split": lambda: parquet(tmp_path / "in/train-0.parquet", phase=phases).parent,
        "list": lambda: rows(image=[picture(n, 8, 8) for n in range(10)], phase=phases),
    }[form]()

    def stored(split):
        assert converter.verify(tmp_path / f"{split}.beton", source=source).ok
        return column(converter.open(tmp_path / f"{split}.beton"), "phase")

    with pytest.raises(converter.UsageError, match=r"splits train, test.*--split all.*'phase'"):
        converter.convert(source, tmp_path / "train.beton", fields=["image"])
    converter.convert(source, dest)
    assert (stored("train"), stored("test")) == (phases[:8], phases[8:])
    converter.convert(source, dest, val_share=0.25, overwrite=True)
    assert (stored("train"), stored("val"), stored("test")) == (phases[:6], phases[:2], phases[8:])
    converter.convert(source, tmp_path / "all.beton", split="all")
    assert stored("all") == phases
    assert len(converter.open(tmp_path / "all.beton", val_share=0.5, split="val")) == 5
    assert len(converter.open(tmp_path / "all.beton", split="test")) == 2


def test_every_command_takes_it(tmp_path):
    root = with_column(tmp_path / "in", "phase", ["train"] * 4 + ["test"])
    assert converter.verify(root).samples == 5
    assert "[test]" in str(converter.audit(root))
    assert "[train]" in converter.preview(root)._repr_html_()
    report = converter.convert(root, tmp_path / "{split}.rec", val_share=0.5, parts=2)
    assert [output.samples for output in report.outputs] == [2, 2, 1]


def test_an_iterable_stops_when_a_second_split_comes(tmp_path):
    table, dest = rows(n=range(5001), phase=["train"] * 5000 + ["test"]), tmp_path / "o.beton"
    with pytest.raises(converter.UsageError, match=r"'phase' holds the splits.*--split all"):
        converter.convert(iter(table), dest, fields=["n"])
    assert not dest.exists()
    assert converter.convert(iter(table), dest, split="all", where="phase == 'train'").samples == 5000


def test_a_column_of_classes_may_hold_splits():
    table = rows(n=range(3), fold=[0, 1, 0])
    schema = converter.Schema([converter.Field("fold", "class", classes=("train", "test"))])
    assert column(converter.open(table, schema=schema, split="train"), "n") == [0, 2]


@pytest.mark.parametrize("options", [{}, {"parts": 2}, {"shuffle": 0, "parts": 2}])
def test_all_joins_split_folders(tmp_path, options):
    paths = ["train/elm/0.jpg", "train/oak/0.jpg", "val/oak/0.jpg"]
    root = folder(tmp_path / "in", *paths)
    converter.convert(root, tmp_path / "o.beton", split="all", **options)
    data = converter.open(tmp_path / "o.beton")
    assert sorted(zip(keys(data), column(data, "label"), strict=True)) == list(
        zip(paths, [0, 1, 1], strict=True)
    )
    assert converter.verify(tmp_path / "o.beton", source=root).ok
    with pytest.raises(converter.UsageError, match="first convert them with --split all"):
        converter.convert(root, tmp_path / "{split}.beton", split="all", val_share=0.5)


def test_all_still_names_the_files_that_are_not_read(tmp_path):
    write_files(folder(tmp_path, "train/elm/0.jpg", "val/elm/0.jpg"), {"train/elm/thumbs.bin": "x"})
    unread = converter.inspect(tmp_path, split="all").to_json()["not_read"]
    assert unread == converter.inspect(tmp_path, split="train").to_json()["not_read"] != []


def test_all_keeps_rows_of_one_number_and_fills_what_a_split_lacks(tmp_path):
    parquet(tmp_path / "train.parquet", n=[0, 1], score=[0.5, 1.5])
    parquet(tmp_path / "test.parquet", start=1, n=[0, 1])
    data = converter.open(tmp_path, split="all", fill="score=-1")
    assert keys(data) == ["train/0", "train/1", "test/0", "test/1"]
    assert column(data, "score") == [0.5, 1.5, -1, -1]
    assert converter.inspect(tmp_path).samples == 4


def voc(root, **splits):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>4</ymax></bndbox>"
    text = f"<annotation><object><name>kite</name>{box}</object></annotation>"
    names = sorted(set("".join(splits.values())))
    files = {f"Annotations/{name}.xml": text for name in names}
    files |= {f"ImageSets/Main/{split}.txt": "\n".join(own) for split, own in splits.items()}
    return write_files(folder(root, *(f"JPEGImages/{name}.jpg" for name in names)), files)


def test_a_sample_in_overlapping_splits_counts_once(tmp_path):
    root = voc(tmp_path, train="abc", val="de", trainval="abcde", test="f")
    found = converter.inspect(root)
    assert (found.samples, found.class_counts, found.splits["trainval"]) == (6, {0: 6}, 5)
    assert not any("very same" in each for each in found.warnings)
    assert sorted(keys(converter.open(root, split="all"))) == [f"JPEGImages/{name}.jpg" for name in "abcdef"]


def test_splits_that_are_the_very_same_files_are_said_to_be(tmp_path):
    root = voc(tmp_path / "in", train="ab", val="ab", test="cd")
    for result in (converter.inspect(root), converter.convert(root, tmp_path / "{split}.beton")):
        [warning] = [each for each in result.warnings if "very same files" in each]
        assert "'train' and 'val'" in warning
