"""Small datasets that other tools wrote give their known values, with options alone."""

import numpy as np
import pytest

import converter

KITTI = {
    "files": ["image=training/image_2/{id}.png"],
    "labels": "training/label_2/{id}.txt",
    "group": True,
    "fields": ["image", "boxes=column_5..column_8:xyxy", "labels=column_1"],
}
OPEN_IMAGES = {
    "files": ["image=images/train/*"],
    "labels": "annotations/oidv6-train-annotations-bbox.csv",
    "group": True,
}


@pytest.fixture
def sample(shared_data):
    def find(layout, name, **options):
        data = converter.open(shared_data / "layouts" / layout, **options)
        return data, next(data[at] for at in range(len(data)) if name in data.key(at))

    return find


@pytest.mark.parametrize(
    ("layout", "options", "name", "expected"),
    [
        ("createml", {"split": "train"}, "train_001", [("label_0", 0.5, 0.5, 3.5, 1.5)]),
        ("cvat", {"split": "Train"}, "img0", [("label1", 0, 2, 4, 4)]),
        ("dota", {"split": "train"}, "train_001", [("label_0", 0, 0, 2, 2)]),
        ("yolo-obb", {"split": "train"}, "train_001", [("label_0", 0, 0, 2, 2)]),
        ("kaggle-boxes", {}, "1.jpg", [("dog", 0, 1, 1, 2), ("cat", 1, 2, 3, 3)]),
        ("kitti", KITTI, "000030_10", [("Truck", 0, 1, 2, 3), ("Van", 0, 5, 1, 8)]),
        ("open-images", OPEN_IMAGES, "b.jpg", [("/m/0", 1.6, 0.6, 8, 1)]),
        ("vott-csv", {"split": "train"}, "img0004", [("helmet", 1, 2, 2, 4)]),
    ],
)
def test_boxes(sample, layout, options, name, expected):
    data, found = sample(layout, name, **options)
    boxes = found["boxes"].astype(float).round(3).tolist()
    objects = [(data.classes[label], *box) for label, box in zip(found["labels"], boxes, strict=True)]
    assert [each for each in expected if each not in objects] == []


def test_other_values(sample):
    assert sample("icdar-words", "word_1")[1]["text"] == "PROPER"
    assert sample("kaggle-tables", "2.jpg")[1]["label_name"] == "cat"
    found = sample("multiclass", "train_001", split="train")[1]
    assert (found["label_0"], found["label_1"]) == (1, 0)
    found = sample("market1501", "0002", files=["image=*/{person}_c{camera}s*"])[1]
    assert (int(found["person"]), found["camera"]) == (2, 1)
    pairs = ["image=train/images/{id}.jpg", "instances=train/v2.0/instances/{id}.png"]
    found = sample("mapillary", "2.jpg", files=pairs, fields=["image", "instances:mask"])[1]
    assert np.unique(found["instances"]).tolist() == [0, 1, 2, 256, 257]
