"""Boxes without a type stop a resize, and each way out that the message names works."""

import re
import shlex

import numpy as np
import pytest

import converter
from tests.loaders.each import KINDS, Loading
from tests.support import picture

CORNERS = {"xmin": 20, "ymin": 14, "xmax": 60, "ymax": 44}
FORMS = {
    "a struct of lists": {"objects": {"bbox": [[20, 14, 40, 30]], "category": [0]}},
    "a list of structs": {"objects": [{"bbox": [20, 14, 40, 30], "name": "kite"}]},
    "torchvision's": {"target": {"boxes": np.array([[20.0, 14, 60, 44]]), "labels": [1]}},
    "named sides": {"objects": [{"name": "kite", "bndbox": CORNERS}]},
    "lists of sides": {"faces": {"x": [20], "y": [14], "w": [40], "h": [30], "label": [0]}},
    "centres": {"found": [{"cx": 40, "cy": 29, "w": 40, "h": 30}]},
    "any name beside classes": {"objects": {"coords": [[20, 14, 60, 44]], "category": [0]}},
    "columns": CORNERS,
    "a vector": {"bbox": [20, 14, 40, 30]},
    "text": {"bbox": "[20, 14, 40, 30]"},
}


def samples(values):
    return [{"image": picture(n, 60, 80), **values} for n in range(4)]


def ways(error):
    """The fields that move the boxes, and those that keep them."""
    return [
        [shlex.split(each.rstrip(".,"))[0] for each in re.findall(r"--field ('[^']*'|\S+)", half)]
        for half in str(error.value).split("To keep")
    ]


@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.parametrize("form", FORMS)
def test_a_conversion_stops_and_both_remedies_work(tmp_path, form, kind):
    source, dest = samples(FORMS[form]), tmp_path / "o.beton"
    with pytest.raises(converter.UsageError, match="would keep their coordinates") as error:
        converter.convert(kind(source), dest, max_side=40)
    move, keep = ways(error)
    assert not converter.convert(kind(source), dest, max_side=40, fields=move).warnings
    data = converter.open(dest, fields=["*", "boxes:xyxy"])
    assert data[0]["boxes"].tolist() == [[10, 7, 30, 22]]
    assert (data.schema.box_labels is not None) == any(each.startswith("labels=") for each in move)
    report = converter.convert(kind(source), dest, max_side=40, fields=keep, overwrite=True)
    assert report.samples == 4 and "keep their coordinates" in report.warnings[0]


def test_boxes_after_samples_without_any(tmp_path):
    source = samples({"objects": []}) * 30 + samples(FORMS["a list of structs"])
    with pytest.raises(converter.UsageError, match=r"objects\.bbox"):
        converter.convert(source, tmp_path / "o.beton", max_side=40)


def test_shares_of_the_image_need_to_move_only_in_a_crop(tmp_path):
    source = samples({"objects": {"bbox": [[0.25, 0.25, 0.5, 0.5]]}, "tags": {"boxes": ["red"]}})
    assert not converter.convert(source, tmp_path / "a.beton", max_side=40).warnings
    with pytest.raises(converter.UsageError, match="--map"):
        converter.convert(source, tmp_path / "b.beton", size=40)


def test_what_counts_is_what_the_function_returns(tmp_path):
    source, dest = samples(FORMS["a struct of lists"]), tmp_path / "o.beton"
    with pytest.raises(converter.UsageError, match=r"schema=\{'objects': 'json'\}"):
        converter.convert(source, dest, max_side=40, map=dict)
    assert converter.convert(source, dest, max_side=40, map=dict, schema={"objects": "json"}).samples == 4

    def with_boxes(sample):
        return {"image": sample["image"], "boxes": sample["objects"]["bbox"]}

    schema = [converter.Field("boxes", "ragged", "float32", (-1, 4), boxes="xywh")]
    converter.convert(source, dest, max_side=40, map=with_boxes, schema=schema, overwrite=True)
    assert converter.open(dest)[0]["boxes"].tolist() == [[10, 7, 20, 15]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_loader_stops_too(tmp_path, kind):
    source, dest = samples(FORMS["a struct of lists"] | {"n": 1}), tmp_path / "o.beton"
    converter.convert(source, dest)
    with pytest.raises(converter.UsageError, match="Leave 'objects' out of fields=") as error:
        Loading(kind, dest, size=(30, 40))
    assert Loading(kind, dest, size=(30, 40), fields=["image", "n"]).data is not None
    converter.convert(source, dest, fields=ways(error)[0], overwrite=True)
    assert Loading(kind, dest, size=(30, 40)).data is not None
    boxes = Loading(kind, dest, size=(30, 40), fields=["image", "boxes"], pad_boxes=True).samples()[0][1]
    assert boxes.tolist() == [[10, 7, 20, 15]]


POINTS = {
    "columns": {"nose_x": 20.0, "nose_y": 14.0, "chin_x": 22, "chin_y": 30},
    "rows": {"keypoints": [[20.0, 14.0, 2], [22, 30, 2]]},
    "a vector": {"face_landmarks": [20.0, 14, 22, 30]},
    "a struct": {"people": [{"keypoints": [20.0, 14.0, 2]}]},
}


@pytest.mark.needs("torch")
@pytest.mark.parametrize("form", POINTS)
def test_points_stop_a_conversion_and_a_loader(tmp_path, form):
    source, dest = samples(POINTS[form]), tmp_path / "o.beton"
    with pytest.raises(converter.UsageError, match=r"The points in .* would keep their coordinates") as error:
        converter.convert(source, dest, max_side=40)
    converter.convert(source, dest)
    with pytest.raises(converter.UsageError, match="while the loader resizes"):
        Loading("torch", dest, size=(30, 40))

    report = converter.convert(source, dest, max_side=40, fields=ways(error)[1], overwrite=True)
    assert "keep their coordinates" in report.warnings[0]
    assert len(Loading("torch", dest, size=(15, 20)).samples()) == 4


def test_points_move_as_the_message_says(tmp_path):
    def with_points(sample):
        return {"image": sample["image"], "points": [[sample["nose_x"], sample["nose_y"]]]}

    schema = [converter.Field("points", "ragged", "float32", (-1, 2), points=True)]
    dest = tmp_path / "o.beton"
    converter.convert(samples(POINTS["columns"]), dest, max_side=40, map=with_points, schema=schema)
    assert converter.open(dest)[0]["points"].tolist() == [[10, 7]]


def test_directions_and_shares_are_not_points_to_move(tmp_path):
    source = samples({"speed_x": -9.5, "speed_y": 3.0, "landmarks": [0.25, 0.5]})
    assert not converter.convert(source, tmp_path / "o.beton", max_side=40).warnings
