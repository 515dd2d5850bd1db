"""Masks, boxes, their labels and keypoints lie on their objects, in all three loaders."""

import numpy as np
import pytest

from converter import Field, UsageError
from tests.loaders.data import as_pixels, convert
from tests.loaders.each import KINDS, Loading
from tests.support import encode

pytestmark = pytest.mark.parametrize("kind", KINDS)

SCHEMA = [
    Field("image", "image"),
    Field("mask", "mask"),
    Field("boxes", "ragged", "float32", (-1, 4), boxes="xyxy"),
    Field("labels", "ragged", "int64", (-1,), classes=("red", "green", "blue"), follows="boxes"),
    Field("area", "ragged", "float32", (-1,), follows="boxes"),
    Field("keypoints", "ragged", "float32", (-1, 3, 3), follows="boxes", points=True, mirrored=(1, 0, 2)),
]
SIZES = [(96, 128), (128, 96), (60, 60), (200, 310), (45, 150), (101, 77), (64, 90)]
FRAMINGS = [
    {"fit": fit, "flip": flip}
    for fit in ("crop", "pad", "letterbox", "stretch", "random")
    for flip in (0, 1.0)
] + [{"fit": "crop", "crop_ratio": 0.6, "flip": True}, {"fit": "random", "size": (70, 40), "flip": True}]


def scene(number, height, width):
    """Up to three rectangles on grey. Each has its label's colour, and two keypoints and a missing one."""
    pixels, mask = np.full((height, width, 3), 60, np.uint8), np.zeros((height, width), np.uint8)
    labels = np.roll(np.arange(3), number)[: (number + 3) % 4]
    boxes, points = [], []
    for place, label in enumerate(labels):
        left, right = width * (8 * place + 1) // 24, width * (8 * place + 7) // 24
        top, bottom = height * (place + 1) // 7, height * (place + 4) // 7
        pixels[top:bottom, left:right, label], mask[top:bottom, left:right] = 255, label + 1
        boxes.append([left, top, right, bottom])
        middle = (top + bottom) / 2
        points.append(
            [[0.7 * left + 0.3 * right, middle, 2], [0.3 * left + 0.7 * right, middle, 1], [0, 0, 0]]
        )
    return {
        "image": encode(pixels, quality=100, subsampling=0) if number % 2 else pixels,
        "mask": mask,
        "boxes": np.reshape(boxes, (-1, 4)),
        "labels": labels,
        "area": labels + 0.5,
        "keypoints": np.array(points, np.float32).reshape(-1, 3, 3),
    }


SCENES = [scene(number, *size) for number, size in enumerate(SIZES)]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return convert(SCENES, tmp_path_factory.mktemp("scenes") / "a.beton", schema=SCHEMA)


def assert_on_their_objects(image, mask, boxes, labels, area, keypoints):
    pixels = as_pixels(image)
    assert mask.shape == pixels.shape[:2]
    assert len(boxes) == len(labels) == len(keypoints)
    assert area.tolist() == (labels + 0.5).tolist()
    rows, columns = np.mgrid[: mask.shape[0], : mask.shape[1]] + 0.5
    for (left, top, right, bottom), label, points in zip(boxes, labels, keypoints, strict=True):
        depth = np.min([rows - top, bottom - rows, columns - left, right - columns], axis=0)
        assert (mask[depth > 0.01] == label + 1).all()
        assert (mask[depth < -0.01] != label + 1).all()
        assert (pixels[depth > 1, label] > 150).all()
        assert (pixels[depth < -1, label] < 165).all()
        seen = points[points[:, 2] > 0]
        assert (points[points[:, 2] == 0] == 0).all()
        assert ((seen[:, :2] >= [left, top]) & (seen[:, :2] <= [right, bottom])).all()
        assert points[2, 2] == 0
        if len(seen) == 2:
            assert points[0, 0] < points[1, 0], "the left keypoint stays the left one"


def test_every_fit_and_flip(kind, scenes):
    for framing in FRAMINGS:
        found = Loading(kind, scenes, **{"size": (56, 72)} | framing).samples()
        for sample, stored in zip(found, SCENES, strict=True):
            assert_on_their_objects(*sample)
            assert sample[3].tolist() == stored["labels"].tolist()
            if framing["fit"] in ("pad", "letterbox", "stretch"):
                visibilities = [1, 2, 0] if framing["flip"] else [2, 1, 0]
                assert sample[5][..., 2].tolist() == [visibilities] * len(sample[3])


def test_every_view(kind, scenes):
    loading = Loading(kind, scenes, size=48, views=FRAMINGS, min_visibility=0)
    for epoch in range(2):
        for sample in loading.samples(epoch):
            assert [len(item) for item in sample] == [len(FRAMINGS)] * len(SCHEMA)
            for view in zip(*sample, strict=True):
                assert_on_their_objects(*view)


def test_letterbox_enlarges_and_pads_masks_with_the_ignored_id(kind, scenes):
    for fill in (255, -100):
        image, mask, *_ = Loading(kind, scenes, size=200, fit="letterbox", mask_fill=fill).samples()[0]
        is_padding = np.ones((200, 200), bool)
        is_padding[25:175] = False
        assert ((mask == fill) == is_padding).all()
        assert ((image == 0).all(axis=0) == is_padding).all()


def test_boxes_that_are_cropped_away_go_with_their_values(kind, scenes):
    # The crop keeps the columns 32 to 96 of the first image: 5 of 32, all, and 6 of 32 of its three boxes.
    options = {"size": (96, 64), "fit": "crop"}
    for least, kept in [(None, [0, 1, 2]), (0, [0, 1, 2]), (0.17, [1, 2]), (1, [1])]:
        sample = Loading(kind, scenes, min_visibility=least, **options).samples()[0]
        assert_on_their_objects(*sample)
        assert sample[3].tolist() == kept
    options["size"] = (96, 40)
    assert Loading(kind, scenes, **options).samples()[0][2][:, [0, 2]].tolist() == [[0, 0], [4, 36], [40, 40]]
    labels, _ = Loading(kind, scenes, min_visibility=0, fields=["labels", "area"], **options).samples()[0]
    assert labels.tolist() == [1]


@pytest.mark.parametrize("workers", [0, 2])
def test_padding_to_the_longest_in_a_batch(kind, scenes, workers):
    options = {"size": 32, "fit": "random", "min_visibility": 0.3, "views": [{}, {"flip": 1.0}]}
    listed = Loading(kind, scenes, 3, **options).samples()
    padded = Loading(kind, scenes, 3, workers, pad_boxes=True, **options).samples()
    for own, filled in zip(listed, padded, strict=True):
        for view in (0, 1):
            for place, fill in [(2, 0), (3, -1), (4, 0), (5, 0)]:
                count = len(own[place][view])
                assert np.array_equal(filled[place][view][:count], own[place][view])
                assert (filled[place][view][count:] == fill).all()
    assert {-1, 0, 1, 2} == {label for sample in padded for view in sample[3] for label in view.tolist()}
    alone = Loading(kind, scenes, 1, fields=["boxes", "labels"], pad_boxes=True).batches()[1]
    assert [item.tolist() for item in alone] == [[[[0, 0, 0, 0]]], [[-1]]]


def test_values_follow_the_rows_that_the_mxnet_layout_drops(kind, tmp_path):
    schema = [
        Field("image", "image"),
        Field("label", "ragged", "float32", (-1, 5), boxes="mxnet"),
        Field("hard", "ragged", "uint8", (-1,), follows="label"),
        Field("centres", "ragged", "int32", (-1, 2), points=True),
        Field("names", "json", follows="label"),
    ]
    row = {
        "image": np.zeros((20, 40, 3), np.uint8),
        "label": np.array([[4, 0, 0, 0.125, 1], [5, 0.25, 0, 0.5, 1]]),
        "hard": [7, 8],
        "centres": [[4, 10], [15, 10]],
        "names": ["gone", "kept"],
    }
    path = convert([row], tmp_path / "a.beton", schema=schema)
    ((_, *found, names),) = Loading(kind, path, size=20, fit="crop", flip=1.0).samples()
    assert [item.tolist() for item in found] == [[[5, 0.5, 0, 1, 1]], [8], [[26, 10], [15, 10]]]
    assert names == ["kept"]


def test_options_for_boxes_need_boxes(kind, scenes):
    with pytest.raises(UsageError, match="need boxes"):
        Loading(kind, scenes, fields=["image", "mask"], pad_boxes=True)
