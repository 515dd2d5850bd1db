"""Common slips get a warning or an error, and its remedy works when it is followed."""

import re
import shlex

import numpy as np
import pytest

import converter
from converter import DataError, SampleError, UsageError
from tests.dataset.selection.tools import column, folder, keys, shaped
from tests.support import picture, write_files


def advised(message):
    """The values of --field in a message."""
    found = re.findall(r"--field ('[^']*'|\S+)", str(message))
    return [shlex.split(each.rstrip(".,"))[0] for each in found]


@pytest.fixture
def photos(tmp_path):
    return folder(tmp_path / "photos", "1.jpg", "2.jpg", "3.jpg", "4.jpg")


@pytest.fixture
def labelled(photos, tmp_path):
    def open_with(table, **options):
        write_files(tmp_path, {"table.csv": table})
        return converter.open(photos, labels=str(tmp_path / "table.csv"), **options)

    return open_with


def table(name, *values, delimiter=","):
    rows = [f"{number}.jpg{delimiter}{value}" for number, value in enumerate(values, 1)]
    return "\n".join([f"file{delimiter}{name}", *rows])


def test_a_pattern_leaves_out_what_is_renamed_or_replaced():
    columns = {"a": [1], "label": [2], "objects": [{"id": 3}]}
    assert shaped(columns, "*", "value=label").schema.names == ("a", "objects", "value")
    assert column(shaped(columns, "*", "label=a"), "label") == [1]
    assert shaped(columns, "*", "id=objects.id").schema.names == ("a", "label", "objects", "id")


def test_leaving_out_the_images_is_told(labelled):
    text = table("label", 1, 2, 3, 4)
    assert "images of" in labelled(text, fields=["label:int"]).warnings[0]
    assert not labelled(text, fields=["*", "label:int"]).warnings


def test_numbers_join_classes_as_advised(tmp_path):
    sources = [[{"image": picture(0), "label": 1}], folder(tmp_path, "a/1.jpg", "b/2.jpg")]
    with pytest.raises(UsageError, match="--classes FILE") as caught:
        converter.open(sources)
    data = converter.open(sources, fields=advised(caught.value))
    assert data.schema.names == ("image", "label") and column(data, "label") == [1, 0, 1]
    assert column(converter.open(sources, classes=["a", "b"]), "label") == [1, 0, 1]


def test_labels_from_one(labelled):
    text = table("label", 1, 2)
    with pytest.raises(SampleError, match="spare name"):
        list(labelled(text, classes=["cat", "dog"]))
    assert column(labelled(text, classes=["none", "cat", "dog"]), "label") == [1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_rows_of_one_file_stay_in_one_split(labelled, seed):
    text = "file,caption\n" + "".join(f"{n}.jpg,words {m}\n" for m in range(5) for n in range(1, 5))
    train, val = (keys(labelled(text, val_share=0.25, split=split, seed=seed)) for split in ("train", "val"))
    assert (len(train), len(val)) == (15, 5) and not set(train) & set(val)


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        (["16 0", "7 0", "5"], ["0", "5", "7", "16"]),
        (["haze water", "water"], ["haze", "water"]),
        (["No Finding", "Mass"], ["Mass", "No Finding"]),
        (["a b|c", "a d"], ["a b", "a d", "c"]),
    ],
)
def test_labels_parted_by_spaces(values, classes):
    assert shaped({"tags": values}, "label=tags:multihot").classes == classes


@pytest.mark.parametrize("values", [("a|b", "b"), ("1 2", "3"), ("a;b", "a", "b")])
def test_several_labels_are_not_one_class_in_silence(labelled, values):
    assert ":multihot" in "".join(labelled(table("label", *values)).warnings)
    assert ":multihot" in shaped({"tags": values}, "label=tags:class").warnings[0]
    assert not shaped({"tags": ["hot dog", "dog", "tench, Tinca tinca"]}, "label=tags:class").warnings


def test_lists_of_classes_are_not_decimals(labelled):
    text = table("label", "1,2", 3, "1,10", 2, delimiter=";")
    with pytest.raises(DataError, match="list of classes") as caught:
        labelled(text)
    assert labelled(text, fields=advised(caught.value)[2:]).classes == ["1", "2", "3", "10"]
    assert ":multihot" in labelled(table("label", "1,2", 3, 1, 2, delimiter=";")).warnings[0]
    assert not labelled(table("label", "1,20", "3,00", "0,55", "2,10", delimiter=";")).warnings


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (("seg_train", "seg_test"), ["seg_train", "seg_test"]),
        (("train2017", "val2017"), ["train2017", "val2017"]),
        (("with_mask", "without_mask"), []),
        (("bullet_train", "test_tube"), []),
    ],
)
def test_folders_are_splits_or_classes(tmp_path, names, splits):
    root = folder(tmp_path, *(f"{name}/{at}.jpg" for at, name in enumerate(names)))
    assert list(converter.inspect(root).splits) == splits


def test_whole_arrays_are_not_two_samples():
    images, labels = np.zeros((5, 8, 8, 3), np.uint8), np.arange(5)
    for pair in (images, labels), [images, labels], (images, labels.tolist()):
        with pytest.raises(UsageError, match=r"list\(zip"):
            converter.open(pair)
    assert len(converter.open(list(zip(images, labels, strict=True)))) == 5
    assert len(converter.open([picture(0, 8, 8), picture(1, 8, 12)])) == 2


def test_paths_in_parquet(photos, tmp_path):
    import pyarrow as pa
    from pyarrow import parquet

    path = str(tmp_path / "paths.parquet")
    parquet.write_table(pa.table({"image": [f"{n}.jpg" for n in range(1, 5)]}), path)
    assert "--labels" in converter.open(path).warnings[0]
    data = converter.open(photos, labels=path)
    assert data.schema.image and not data.warnings


def test_mac_roman_stops_and_reads_with_its_name(labelled):
    saved = table("label", "café").replace("\n", "\r").encode("mac_roman")
    with pytest.raises(converter.DataError, match=r"--encoding mac_roman reads '.*café"):
        labelled(saved)
    assert labelled(saved, encoding="mac_roman").classes == ["café"]
    assert labelled(table("label", "Škoda’s café").encode("cp1252"), encoding="cp1252").classes == [
        "Škoda’s café"
    ]


def test_ids_that_lost_their_zeros(tmp_path):
    root = write_files(folder(tmp_path, "009.jpg", "100.jpg"), {"metadata.csv": "id,label\n100,a\n9,b"})
    assert keys(converter.open(root)) == ["100.jpg", "009.jpg"]


def test_a_split_that_the_table_leaves_out_has_no_labels(tmp_path):
    root = write_files(folder(tmp_path, "train/1.jpg", "test/2.jpg"), {"train.csv": "id,label\n1,a"})
    data = converter.open(root, labels=str(root / "train.csv"), split="test")
    assert (keys(data), list(data.schema.names)) == (["test/2.jpg"], ["image"])


def test_verify_explains_a_limit_that_now_takes_other_samples(tmp_path):
    root = folder(tmp_path / "photos", "b/0.jpg", "b/1.jpg")
    converter.convert(root, tmp_path / "b.beton", limit=2)
    with pytest.raises(UsageError, match=r"has 'b/0.jpg'.*--limit 2.*has not changed"):
        converter.verify(tmp_path / "b.beton", source=folder(root, "a/0.jpg", "a/1.jpg"))


def test_verify_asks_for_the_options_that_made_another_writers_fields():
    samples = [{"objects": {"ids": n, "name": "x"}} for n in range(3)]
    made = [{"ids": n} for n in range(3)]
    with pytest.raises(UsageError, match="--field"):
        converter.verify(made, source=samples)
    assert converter.verify(made, source=samples, fields=["ids=objects.ids:int"])
