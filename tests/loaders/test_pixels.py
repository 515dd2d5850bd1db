import numpy as np
import pytest

from converter.loaders._arguments import channel_scaling
from converter.loaders._pixels import to_planes

PIXELS = np.random.default_rng(0).integers(0, 256, (19, 23, 3), np.uint8)
VIEWS = {
    "whole": PIXELS,
    "flipped": PIXELS[:, ::-1],
    "cropped": PIXELS[3:9, 2:20],
    "turned": np.rot90(PIXELS),
    "one pixel": PIXELS[:1, :1],
    "grey": PIXELS[..., 0],
}


@pytest.mark.parametrize("normalize", [None, "imagenet"])
@pytest.mark.parametrize("view", VIEWS)
def test_planes_have_exactly_the_values_of_the_formula(view, normalize):
    pixels, (shift, divisor) = VIEWS[view], channel_scaling(normalize)
    planes = np.empty((3, *pixels.shape[:2]), np.float32)
    to_planes(pixels, planes, shift, divisor)
    np.testing.assert_array_equal(planes, (np.atleast_3d(pixels).transpose(2, 0, 1) - shift) / divisor)
