"""`--rename-class`, and joining sources that spell their splits differently."""

import pytest

import converter
from tests.dataset.masks.tools import outlined
from tests.dataset.selection.tools import column, folder, names, rows
from tests.support import write_files


def test_classes_are_renamed_at_once_and_merged(tmp_path):
    root = folder(tmp_path / "in", "ant/0.jpg", "bee/0.jpg", "cat/0.jpg")
    assert names(converter.open(root, rename_class={"ant": "bee", "bee": "ant"})) == ["bee", "ant", "cat"]
    dest = converter.convert(root, tmp_path / "o.rec", rename_class="bee=ant").dest
    assert (converter.open(dest).classes, column(converter.open(dest), "label")) == (
        ["ant", "cat"],
        [0, 0, 1],
    )
    assert converter.verify(dest, source=root).ok
    assert len(converter.open(root, rename_class="bee=ant", keep_class="ant")) == 2
    assert column(converter.open(root, rename_class="bee=ant", classes=["cat", "ant"]), "label") == [1, 1, 0]


def test_names_in_cells_and_multi_hot_vectors(tmp_path):
    data = converter.open(iter(rows(label=list("abc"))), fields=["label:class"], rename_class="c=a")
    assert names(data) == ["a", "b", "a"]
    tags = rows(label=[["a"], ["c"], ["a", "b"], []])
    converter.convert(tags, tmp_path / "o.beton", fields=["label:class"])
    merged = [[1, 0], [1, 0], [1, 1], [0, 0]]
    assert column(converter.open(tags, fields=["label:class"], rename_class="c=a"), "label") == merged
    assert column(converter.open(tmp_path / "o.beton", rename_class="c=a"), "label") == merged


def test_two_detection_datasets_become_one(tmp_path):
    for split in ("train", "val"):
        outlined(tmp_path / "a" / split, ["car", "person"], 1, 0)
    for split in ("train", "valid"):
        outlined(tmp_path / "b" / split, ["auto", "bike"], 0, 1)
    sources = [tmp_path / "a", tmp_path / "b"]
    converter.convert(sources, tmp_path / "{split}.beton", rename_class="auto=car")
    for split in ("train", "val"):
        data = converter.open(tmp_path / f"{split}.beton")
        assert (data.classes, column(data, "labels")) == (["car", "person", "bike"], [[1, 0], [0, 2]])
    assert converter.verify(tmp_path / "val.beton", source=sources).ok


def test_coco_and_yolo_become_one_by_the_fields_that_the_message_names(tmp_path):
    for split in ("train", "valid"):
        outlined(tmp_path / "a" / split, ["auto", "bike"], 0, 1)
    labels = {f"labels/{split}/0.txt": "1 0.5 0.5 0.5 0.5" for split in ("train", "val")}
    settings = {"data.yaml": "train: images/train\nval: images/val\nnames: [bus, car]"}
    write_files(folder(tmp_path / "b", "images/train/0.jpg", "images/val/0.jpg"), labels | settings)
    sources, dest = [tmp_path / "b", tmp_path / "a"], tmp_path / "{split}.beton"
    with pytest.raises(converter.UsageError, match="--field image --field boxes --field labels,"):
        converter.convert(sources, dest, rename_class="auto=car")
    converter.convert(sources, dest, rename_class="auto=car", fields=["image", "boxes", "labels"])
    data = converter.open(tmp_path / "val.beton")
    assert (data.classes, column(data, "labels")) == (["bus", "car", "bike"], [[1], [1, 2]])


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (["cow=ant"], "'cow', which no SOURCE has.*'ant'"),
        (["ant=a", "ant=b"], "two names"),
        (["ant="], "OLD=NEW"),
    ],
)
def test_a_renaming_that_cannot_act_is_refused(tmp_path, items, words):
    with pytest.raises(converter.UsageError, match=words):
        converter.open(folder(tmp_path, "ant/0.jpg", "bee/0.jpg"), rename_class=items)
