"""Windows of an image are resized as Pillow resizes them."""

import numpy as np
import pytest
from PIL import Image

from converter.process.images.geometry import Window
from converter.process.images.picture import DecodedPixels
from converter.process.images.resize import resize


@pytest.mark.parametrize("trim", [False, True])
@pytest.mark.parametrize("scaled", [10, 15, 30, 50, 70, 90])
def test_every_window_of_whole_new_pixels(scaled, trim):
    # Among them are those whose first or last pixel lies exactly on an old one.
    pixels = np.random.default_rng(0).integers(64, 192, (30, 30, 3), np.uint8)
    for left in range(scaled):
        for right in range(left + 1, scaled + 1):
            window = Window(top=0.1, left=left / scaled, bottom=0.8, right=right / scaled)
            found = resize(DecodedPixels(pixels, (30, 30)), window, (9, right - left), sharp=False, trim=trim)
            box = (window.left * 30, 3, window.right * 30, 24)
            wanted = Image.fromarray(pixels).resize((right - left, 9), Image.Resampling.BICUBIC, box)
            assert np.abs(found.astype(int) - np.asarray(wanted)).max() <= 2, (left, right)


@pytest.mark.parametrize("sharp", [False, True])
@pytest.mark.parametrize("shape", [(37, 53), (37, 53, 3)])
def test_a_machine_without_the_resizer_gets_nearly_the_same_pixels(shape, sharp, monkeypatch):
    decoded = DecodedPixels(np.random.default_rng(0).integers(64, 192, shape, np.uint8), shape[:2])
    windows = [Window(top=0, left=0, bottom=1, right=1), Window(top=0.3, left=0.1, bottom=1, right=0.7)]
    calls = [(decoded, window, size) for window in windows for size in [(9, 20), (50, 61)]]
    wanted = [resize(*call, sharp=sharp) for call in calls]
    monkeypatch.setattr("converter.process.images.resize.simd", None)
    for call, pixels in zip(calls, wanted, strict=True):
        for trim in (False, True):
            assert np.abs(resize(*call, sharp=sharp, trim=trim).astype(int) - pixels).max() <= 2
