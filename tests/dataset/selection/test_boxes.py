"""The options that choose fields, classes and samples, on boxes and their labels."""

from dataclasses import replace

import numpy as np
import pytest

import converter
from converter import Field
from tests.dataset.selection.tools import column
from tests.detection import CLASSES, SCHEMA, sample, samples
from tests.support import picture


def opened(rows=None, schema=SCHEMA, **options):
    return converter.open(rows or samples(), schema=schema, **options)


def names(data, name="labels"):
    return [[data.classes[label] for label in labels] for labels in column(data, name)]


def with_classes(classes):
    return [replace(each, classes=classes) if each.name == "labels" else each for each in SCHEMA]


@pytest.mark.parametrize("form", [list, iter])
def test_keep_class_drops_other_boxes_with_all_their_values(form):
    data = list(converter.open(form(samples()), schema=SCHEMA, keep_class=["red", "blue"]))
    assert column(data, "image_id") == [0, 2]
    for name in ("boxes", "labels", "iscrowd", "keypoints"):
        np.testing.assert_equal(data[0][name], samples()[0][name][[0, 2]])


def test_keep_class_with_a_class_list_numbers_from_0_and_verifies(tmp_path):
    options = {"schema": SCHEMA, "keep_class": "blue", "classes": ["blue"], "max_side": 60}
    converter.convert(samples(), tmp_path / "a.rec", **options)
    data = converter.open(tmp_path / "a.rec")
    assert (data.classes, column(data, "labels"), column(data, "iscrowd")) == (
        ["blue"],
        [[0], [0]],
        [[2], [0]],
    )
    assert converter.verify(tmp_path / "a.rec", source=samples(), schema=SCHEMA).ok


@pytest.mark.parametrize("name", ["boxes", "labels", "keypoints"])
def test_verify_sees_a_changed_value(name, tmp_path):
    rows = samples()
    converter.convert(rows, tmp_path / "a.beton", schema=SCHEMA, max_side=60, classes=CLASSES[::-1])
    assert converter.verify(tmp_path / "a.beton", source=rows, schema=SCHEMA).ok
    rows[3][name] = rows[3][name] + 1
    result = converter.verify(tmp_path / "a.beton", source=rows, schema=SCHEMA)
    assert not result.ok and f"field '{name}'" in str(result)


def test_keep_class_works_on_mxnet_rows():
    schema = [Field("label", "ragged", "float32", (-1, 5), boxes="mxnet")]
    rows = [{"label": [[n, 0, 0, 1, 1], [2, 0, 0, 0.5, 1]]} for n in range(2)]
    assert column(opened(rows, schema, keep_class="1"), "label") == [[[1, 0, 0, 1, 1]]]


def test_a_mask_is_said_to_keep_its_ids():
    rows = [each | {"mask": np.zeros((80, 120), np.uint8)} for each in samples()]
    for options in ({"keep_class": "red"}, {"classes": CLASSES[::-1]}):
        assert "ids in 'mask' stay" in opened(rows, [*SCHEMA, Field("mask", "mask")], **options).warnings[0]


def test_classes_renumbers_by_name_and_names_bare_numbers():
    data = opened(classes=["blue", "green", "red"])
    assert names(data) == names(opened()) and column(data, "labels")[0] == [2, 1, 0]
    assert names(opened(schema=with_classes(None), classes=["x", "y", "z"]))[2] == ["z", "x"]
    with pytest.raises(converter.DataError, match="lacks 'blue'"):
        opened(classes=["red", "green"])


def test_sources_merge_their_classes_by_name_and_a_constant_fills_each_box():
    other = opened(samples([0, 1]), with_classes(("pink", "red")), fields=["image", "boxes", "labels"])
    first = opened(samples([2]), fields=["image", "boxes", "labels", "iscrowd"])
    data = converter.open([first, other], constants="iscrowd=5")
    assert data.classes == [*CLASSES, "pink"] and names(data) == [["blue"], ["pink", "red"]]
    assert column(data, "iscrowd") == [[0], [5, 5]]


def test_named_and_bare_labels_are_not_joined_and_the_remedy_works():
    sources = [opened(), opened(schema=with_classes(None))]
    with pytest.raises(converter.UsageError, match="labels:int"):
        converter.open(sources)
    assert len(converter.open(sources, fields=["*", "labels:int"])) == 8


def test_val_share_goes_by_each_image_s_rarest_class():
    rows = samples(*[[0]] * 40, *[[0, 1]] * 8, *[[0, 1, 2]] * 4, *[[]] * 4)
    for seed in range(5):
        counts = [
            len(each) for each in column(opened(rows, val_share=0.25, split="val", seed=seed), "labels")
        ]
        assert np.bincount(counts).tolist() == [1, 10, 2, 1]


def test_renaming_keeps_what_each_field_follows(tmp_path):
    data = opened(fields=["k=keypoints", "y=labels", "b=boxes:xywh", "photo=image"])
    assert [each.follows for each in data.schema] == ["b", "b", None, None]
    assert data.schema.box_labels.name == "y" and data.schema.image_of(data.schema["k"]).name == "photo"
    assert "labels" not in opened(no_labels=True).schema

    converter.convert(
        samples(), tmp_path / "a.rec", schema=SCHEMA, fields=["image", "keypoints"], max_side=60
    )
    assert converter.open(tmp_path / "a.rec")[3]["keypoints"][0, 0].tolist() == [4, 12.5, 2]


@pytest.mark.parametrize("as_list_of_objects", [False, True])
def test_hugging_face_objects_give_labels_with_their_names(as_list_of_objects, tmp_path):
    datasets = pytest.importorskip("datasets")
    one = {
        "bbox": datasets.List(datasets.Value("float32"), length=4),
        "category": datasets.ClassLabel(names=["coat", "mask"]),
        "area": datasets.Value("int64"),
    }
    lists = [[([1, 2, 3, 4], 1, 12), ([0, 0, 2, 2], 0, 4)], [], [([2, 2, 4, 4], 0, 16)]]
    if as_list_of_objects:
        feature = datasets.List(one)
        objects = [[dict(zip(one, each, strict=True)) for each in found] for found in lists]
    else:
        feature = {name: datasets.List(each) for name, each in one.items()}
        objects = [{name: [each[at] for each in found] for at, name in enumerate(one)} for found in lists]
    features = datasets.Features({"image": datasets.Image(), "objects": feature})
    images = [picture(n, 8, 8) for n in range(3)]
    datasets.Dataset.from_dict({"image": images, "objects": objects}, features).to_parquet(
        tmp_path / "a.parquet"
    )

    fields = ["image", "boxes=objects.bbox:xywh", "labels=objects.category", "area=objects.area"]
    assert names(converter.open(tmp_path / "a.parquet", fields=fields)) == [["mask", "coat"], [], ["coat"]]
    data = converter.open(tmp_path / "a.parquet", fields=fields, keep_class="coat")
    assert (column(data, "boxes"), column(data, "area")) == ([[[0, 0, 2, 2]], [[2, 2, 4, 4]]], [[4], [16]])


@pytest.mark.parametrize("spell", [list, str])
def test_lists_of_names_become_labels(spell):
    rows = [{"b": sample(0, [0] * len(each))["boxes"], "n": spell(each)} for each in (["z", "a"], [], ["z"])]
    data = converter.open(rows, fields=["boxes=b:xyxy", "labels=n"])
    assert (data.classes, column(data, "labels")) == (["a", "z"], [[1, 0], [], [1]])


def test_labels_of_the_whole_image_are_left_alone():
    rows = [{"boxes": each["boxes"], "labels": np.array([0, 1])} for each in samples([0], [0, 1], [1, 2])]
    data = converter.open(rows, fields=["boxes:xyxy", "labels"])
    assert data.schema["labels"].type == "array" and data.schema.box_labels is None
