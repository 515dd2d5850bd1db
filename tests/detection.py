"""A small detection dataset in which each object is a rectangle in its class's colour."""

import numpy as np

from converter import Field

CLASSES = ("red", "green", "blue")
COLOURS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)
SCHEMA = [
    Field("image", "image"),
    Field("boxes", "ragged", "float32", (-1, 4), boxes="xyxy"),
    Field("labels", "ragged", "int64", (-1,), classes=CLASSES, follows="boxes"),
    Field("iscrowd", "ragged", "int64", (-1,), follows="boxes"),
    Field("keypoints", "ragged", "float32", (-1, 2, 3), follows="boxes", points=True, mirrored=(1, 0)),
    Field("image_id", "int"),
]
SIZINGS = [
    {},
    {"max_side": 60},
    {"size": 64},
    {"size": (64, 48), "fit": "pad"},
    {"size": (48, 96), "fit": "stretch"},
]
# The first lies at the left edge, where a square crop cuts it away.
PLACES = [(0, 10, 16, 40), (40, 8, 72, 32), (60, 44, 90, 72)]


def sample(number, labels, places=PLACES):
    """The first keypoint of each object is its centre, and the second is not labelled."""
    image = np.full((80, 120, 3), 96, np.uint8)
    image[-1, -8:] = np.unpackbits(np.uint8(number))[:, None] + 96
    boxes = np.array(places[: len(labels)], np.float32).reshape(-1, 4)
    keypoints = np.zeros((len(labels), 2, 3), np.float32)
    for row, (left, top, right, bottom) in enumerate(boxes.astype(int)):
        image[top:bottom, left:right] = COLOURS[labels[row] % 3]
        keypoints[row, 0] = (left + right) / 2, (top + bottom) / 2, 2
    return {
        "image": image,
        "boxes": boxes,
        "labels": np.array(labels, np.int64),
        "iscrowd": np.arange(len(labels)),
        "keypoints": keypoints,
        "image_id": number,
    }


def samples(*labels):
    return [sample(number, each) for number, each in enumerate(labels or ([0, 1, 2], [], [2, 0], [1]))]


def assert_on_objects(pixels, corners, labels):
    """The boxes, in pixels, are the outlines of the coloured rectangles, and no rectangle lacks its box."""
    found = {}
    for label, colour in enumerate(COLOURS):
        rows, columns = np.nonzero(np.abs(pixels.astype(int) - colour).max(axis=2) < 70)
        if len(rows):
            found[label] = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    boxes = {int(label): box for label, box in zip(labels, corners, strict=True) if (box[2:] > box[:2]).all()}
    assert boxes.keys() == found.keys()
    for label, box in boxes.items():
        np.testing.assert_allclose(box, found[label], atol=1.01)
