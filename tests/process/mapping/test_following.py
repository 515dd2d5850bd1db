"""A function that changes an image's size must move what lies on it."""

import copy

import numpy as np
import pytest

import converter
from converter import Field
from tests.support import picture

ON_THE_IMAGE = {
    "boxes": (Field("boxes", "ragged", "float32", (-1, 4), boxes="xyxy"), np.float32([[4, 4, 12, 16]])),
    "shares": (Field("shares", "ragged", "float32", (-1, 5), boxes="mxnet"), np.float32([[0, 0, 0, 1, 1]])),
    "points": (Field("points", "ragged", "float32", (-1, 2), points=True), np.float32([[4, 9]])),
    "mask": (Field("mask", "mask"), np.eye(40, dtype=np.uint8)),
}


def mapped(tmp_path, name, function, **options):
    field, value = ON_THE_IMAGE[name]
    samples = [{"image": picture(n, 40, 40), name: value, "n": n} for n in range(100)]
    converter.convert(samples, tmp_path / "s.beton", schema=[field], overwrite=True)
    converter.convert(tmp_path / "s.beton", tmp_path / "d.beton", map=function, overwrite=True, **options)
    return converter.open(tmp_path / "d.beton")


def cropped(sample):
    return {**sample, "image": sample["image"][10:, 10:]}


@pytest.mark.parametrize("name", ON_THE_IMAGE)
@pytest.mark.parametrize(
    "function",
    [
        cropped,
        lambda sample: cropped(sample) if sample["n"] == 97 else sample,
        lambda sample: {**sample, "image": sample["image"][::2, ::2].transpose(2, 0, 1)},
        lambda sample: {f"my_{name}": value for name, value in cropped(sample).items()},
    ],
    ids=["crop", "one sample that the trial misses", "scale", "other names"],
)
def test_what_is_left_behind_stops_the_run(tmp_path, name, function):
    schema = (
        [Field(**vars(ON_THE_IMAGE[name][0]) | {"name": f"my_{name}"})]
        if "my_n" in function({"image": picture(0), "n": 0})
        else None
    )
    with pytest.raises(converter.UsageError, match=rf"size from 40x40 to \d+x\d+, and returns '\w*{name}'"):
        mapped(tmp_path, name, function, on_error="skip", schema=schema)
    assert not (tmp_path / "d.beton").exists()


def test_a_copy_of_the_boxes_is_no_better(tmp_path):
    with pytest.raises(converter.UsageError, match="returns 'boxes' as it was"):
        mapped(tmp_path, "boxes", lambda sample: cropped(copy.deepcopy(sample)))


def test_what_was_moved_or_still_fits_is_stored(tmp_path):
    def in_place(sample):
        sample["boxes"] /= 2
        return {**sample, "image": sample["image"][::2, ::2]}

    def padded(sample):
        return {**sample, "image": np.pad(sample["image"], ((0, 9), (0, 5), (0, 0)))}

    def tiles(sample):
        return [
            {"image": ~sample["image"][:, x : x + 20], "boxes": sample["boxes"] - [x, 0, x, 0]}
            for x in (0, 2)
        ]

    def scaled(sample):
        return {"image": sample["image"][::2, ::2], "shares": sample["shares"].copy()}

    assert mapped(tmp_path, "boxes", in_place)[0]["boxes"].tolist() == [[2, 2, 6, 8]]
    assert mapped(tmp_path, "boxes", padded)[0]["boxes"].tolist() == [[4, 4, 12, 16]]
    assert mapped(tmp_path, "boxes", tiles)[1]["boxes"].tolist() == [[2, 4, 10, 16]]
    assert mapped(tmp_path, "shares", scaled)[0]["shares"].tolist() == [[0, 0, 0, 1, 1]]
