"""COCO, VOC and YOLO from the download to the real ffcv and mxnet, with their boxes on their objects."""

import json

import numpy as np
import pytest

import converter
from tests.detection import CLASSES, SIZINGS, assert_on_objects, samples
from tests.judges import ffcv_rows
from tests.support import encode, write_files
from tests.writers.test_detection_label import detections

SAMPLES = samples([0, 1, 2], [2, 0])
HEIGHT, WIDTH = SAMPLES[0]["image"].shape[:2]
OBJECTS = [list(zip(each["labels"].tolist(), each["boxes"].tolist(), strict=True)) for each in SAMPLES]


def images(place):
    return {f"{place}/{number}.png": encode(each["image"], "PNG") for number, each in enumerate(SAMPLES)}


def coco():
    content = {
        "images": [{"id": n, "file_name": f"{n}.png", "height": HEIGHT, "width": WIDTH} for n in (0, 1)],
        "categories": [{"id": 90 - 7 * label, "name": name} for label, name in enumerate(CLASSES)],
        "annotations": [
            {"image_id": number, "category_id": 90 - 7 * label, "bbox": [x, y, right - x, bottom - y]}
            for number, found in enumerate(OBJECTS)
            for label, (x, y, right, bottom) in found
        ],
    }
    return images("train2017") | {"annotations/instances_train2017.json": json.dumps(content)}


def voc():
    files = images("JPEGImages")
    for number, found in enumerate(OBJECTS):
        elements = (
            f"<object><name>{CLASSES[label]}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
            f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for label, (x, y, right, bottom) in found
        )
        files[f"Annotations/{number}.xml"] = f"<annotation>{''.join(elements)}</annotation>"
    return files


def yolo():
    files = images("images") | {"classes.txt": "\n".join(CLASSES)}
    for number, found in enumerate(OBJECTS):
        files[f"labels/{number}.txt"] = "".join(
            f"{label} {(x + right) / 2 / WIDTH} {(y + bottom) / 2 / HEIGHT} "
            f"{(right - x) / WIDTH} {(bottom - y) / HEIGHT}\n"
            for label, (x, y, right, bottom) in found
        )
    return files


def colours(labels, path):
    classes = converter.open(path).classes
    return [CLASSES.index(classes[int(label)]) for label in labels]


@pytest.mark.gluon
@pytest.mark.parametrize("layout", [coco, voc, yolo])
@pytest.mark.parametrize("sizing", SIZINGS[1:], ids=str)
def test_imagedetiter(layout, sizing, tmp_path):
    path = tmp_path / "out.rec"
    converter.convert(write_files(tmp_path / "in", layout()), path, **sizing)
    size = converter.open(path)[0]["image"].shape[:2]
    found = detections(path, size)
    assert len(found) == len(SAMPLES)
    for pixels, rows in found:
        assert_on_objects(pixels, rows[:, 1:5] * (size[::-1] * 2), colours(rows[:, 0], path))


@pytest.mark.ffcv
@pytest.mark.parametrize("layout", [coco, voc, yolo])
@pytest.mark.parametrize("sizing", SIZINGS[1:], ids=str)
def test_ffcv(layout, sizing, tmp_path):
    from converter.loaders import ffcv

    path = tmp_path / "out.beton"
    converter.convert(write_files(tmp_path / "in", layout()), path, **sizing)
    stock = ffcv_rows(path)
    [(boxes, labels)] = ffcv.loader(path, batch_size=2, size=None, fields=["boxes", "labels"])
    assert len(stock) == len(SAMPLES)
    for row, corners, classes in zip(stock, boxes, labels, strict=True):
        assert_on_objects(row["image"], np.asarray(corners), colours(classes, path))
