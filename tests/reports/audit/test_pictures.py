"""The traits that are computed for many pictures at once are those that the libraries give for each."""

import imagehash
import numpy as np
from PIL import Image

from converter.reports.audit.pictures import Pictures
from tests.support import picture

SIDES = [1, 2, 28, 32, 64, 96, 191, 192]
SIZES = [*((side, side) for side in SIDES), (40, 56), (190, 33), (1, 70), (375, 500)]


def test_each_picture_gets_the_hash_of_imagehash_and_the_miniature_of_pillow():
    random = np.random.default_rng(0)
    # Flat and mirrored pictures have coefficients that tie with the median.
    kinds = [
        lambda size: picture(int(random.integers(1000)), *size),
        lambda size: random.integers(0, 256, (*size, 3), np.uint8),
        lambda size: np.full((*size, 3), 77, np.uint8),
        lambda size: np.maximum(picture(1, *size), picture(1, *size)[:, ::-1]),
    ]
    images, pictures = [make(size) for make in kinds * 2 for size in SIZES], Pictures()
    for pixels in images:
        pictures.add(pixels)
    traits, histogram = pictures.finish()

    for pixels, found in zip(images, traits, strict=True):
        small = Image.fromarray(pixels).resize((32, 32), Image.Resampling.LANCZOS, reducing_gap=3)
        assert (found["height"], found["width"]) == pixels.shape[:2]
        assert found["hash"].tobytes().hex() == str(imagehash.phash(small))
        assert found["miniature"].tobytes() == small.reduce(4).tobytes()
    channels = np.concatenate([pixels.reshape(-1, 3) for pixels in images]).T
    assert histogram.reshape(3, 256).tolist() == [np.bincount(c, minlength=256).tolist() for c in channels]
