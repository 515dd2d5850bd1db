"""What an audit computes with NumPy alone is what ImageHash, Pillow and SciPy give."""

import numpy as np
import pytest
from PIL import Image

from converter.reports.audit.detail import detail_of
from converter.reports.audit.duplicates import join_groups
from converter.reports.audit.pictures import Pictures
from tests.support import picture

SIDES = [1, 2, 28, 32, 64, 96, 191, 192]
SIZES = [*((side, side) for side in SIDES), (40, 56), (190, 33), (1, 70), (375, 500)]


@pytest.mark.needs("imagehash")
def test_each_picture_gets_the_hash_of_imagehash_and_the_miniature_of_pillow():
    import imagehash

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


@pytest.mark.needs("scipy")
def test_detail_is_a_cell_less_the_mean_of_scipys_uniform_filter():
    from scipy.ndimage import uniform_filter

    grey = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    expected = np.rint(grey - uniform_filter(grey.astype("f4"), 3)).clip(-127, 127)
    assert detail_of(np.dstack([grey] * 3))["coarse"][0].tolist() == expected.ravel().tolist()


@pytest.mark.needs("scipy")
@pytest.mark.parametrize("count", [0, 100, 1000, 3000])
def test_groups_are_scipys_connected_components(count):
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    pairs, group = np.random.default_rng(count).integers(0, 2000, (2, count)), np.arange(2000)
    for some in np.array_split(pairs, 3, axis=1):
        group = join_groups(group, *some)
    _, expected = connected_components(coo_matrix((np.ones(count), pairs), (2000, 2000)), directed=False)
    assert np.unique(group, return_inverse=True)[1].tolist() == expected.tolist()
