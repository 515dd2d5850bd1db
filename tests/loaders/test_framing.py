"""Random crops, views, epochs and sizes, which all three loaders share."""

import numpy as np
import pytest
from PIL import Image

from converter import UsageError
from tests.loaders.data import as_pixels, convert
from tests.loaders.each import KINDS, Loading
from tests.support import decode, encode, mean_error, picture

pytestmark = pytest.mark.parametrize("kind", KINDS)
RANDOM = {"size": 32, "fit": "random", "flip": True, "seed": 7}
CORNERS = [[3, 118, 83, 19], [1, 39, 95, 114], [13, 22, 59, 84], [4, 13, 98, 93]]
"""The first and last source pixel of each crop, as the first release's ffcv.loader gave them."""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    rows = [{"image": encode(picture(n, 90 + 40 * (n % 3), 200 - 13 * n)), "label": n} for n in range(9)]
    return convert(rows, tmp_path_factory.mktemp("photos") / "a.beton", schema={"image": "image"})


def images(loading, epoch=0):
    return np.array([sample[0] for sample in loading.samples(epoch)])


def test_a_seed_gives_the_crops_that_it_gave_in_the_first_release(kind, tmp_path):
    rows, columns = np.mgrid[:100, :120]
    row = {"image": np.dstack([rows, columns, rows]).astype(np.uint8), "label": 0}
    loading = Loading(kind, convert([row] * 4, tmp_path / "a.beton"), **RANDOM)
    corners = [as_pixels(image)[[0, -1], [0, -1], :2].ravel() for image in images(loading, epoch=2)]
    assert np.abs(np.array(corners) - CORNERS).max() <= 1.5


def test_an_epoch_is_the_same_for_any_workers_and_batch_size(kind, photos):
    alone, together = Loading(kind, photos, 4, 0, **RANDOM), Loading(kind, photos, 2, 2, **RANDOM)
    epochs = [images(alone, epoch) for epoch in (0, 1, 0)]
    for epoch, expected in zip((0, 1, 0), epochs, strict=True):
        assert np.array_equal(images(together, epoch), expected)
    assert np.abs(epochs[0] - epochs[1]).mean(axis=(1, 2, 3)).min() > 0.005
    assert not np.array_equal(images(Loading(kind, photos, **RANDOM | {"seed": 8})), epochs[0])


def test_views_differ_and_take_their_own_arguments(kind, photos):
    views = [
        {},
        {},
        {"size": (8, 12), "scale": (0.1, 0.2)},
        {"fit": "stretch", "flip": 0, "normalize": (0.5, 0.5)},
    ]
    loading = Loading(kind, photos, 9, views=views, **RANDOM)
    (((first, second, small, whole), labels),) = loading.batches()
    assert isinstance(loading.batches()[0][0], tuple)
    assert (first.shape, small.shape, labels.tolist()) == ((9, 3, 32, 32), (9, 3, 8, 12), list(range(9)))
    assert np.abs(first - second).mean(axis=(1, 2, 3)).min() > 0.005
    assert np.abs(first - images(Loading(kind, photos, **RANDOM))).mean() < 0.005
    assert np.abs((whole + 1) / 2 - images(Loading(kind, photos, size=32, fit="stretch"))).mean() < 0.005


def test_a_view_with_a_scale_is_a_random_crop(kind, photos):
    views = [{"size": 32, "scale": (0.4, 1)}] * 2
    (((first, second), _),) = Loading(kind, photos, 9, views=views).batches()
    assert np.abs(first - second).mean() > 0.02


@pytest.mark.parametrize("workers", [0, 2])
def test_a_new_size_holds_from_the_next_epoch(kind, photos, workers):
    loading = Loading(kind, photos, 1, workers, size=16, views=[{}, {"size": 8}])
    loading.data.set_epoch(0)
    shapes = set()
    for (free, fixed), _ in loading.loader:
        shapes.add((free.shape[2:], fixed.shape[2:]))
        loading.data.size = (24, 20)
    assert shapes == {((16, 16), (8, 8))}
    assert loading.data.size == (24, 20)
    assert {(free.shape[1:], fixed.shape[1:]) for (free, fixed), _ in loading.samples(1)} == {
        ((24, 20), (8, 8))
    }
    loading.data.size = 12
    assert {free.shape[2:] for (free, _), _ in loading.loader} == {(12, 12)}
    assert "12x12" in repr(loading.data)


@pytest.mark.parametrize(
    "coding", [{}, {"subsampling": 0}, {"progressive": True}, {"restart_marker_rows": 1}]
)
def test_ending_the_decode_at_the_crop_changes_no_pixel(kind, tmp_path, coding):
    noise = np.random.default_rng(0).integers(0, 256, (333, 150, 3), np.uint8)
    rows = [
        {"image": encode(each, **coding), "label": 0} for each in (noise, noise[..., 0], noise[:301, :149])
    ]
    path = convert(rows, tmp_path / "a.beton", schema={"image": "image"})
    for width in (149, 100, 60, 30, 16):
        # The second view is of the whole image, at the scale of the first or less.
        crop, whole = {"size": (width // 2, width), "fit": "crop"}, {"size": 4, "fit": "stretch"}
        expected = [views[0] for views, _ in Loading(kind, path, views=[crop, whole]).samples()]
        assert np.array_equal(images(Loading(kind, path, **crop)), expected)


def test_shrinking_is_antialiased_and_enlarging_is_smooth(kind, tmp_path):
    stripes = np.tile(np.array([0, 255], np.uint8)[None, :, None], (120, 60, 3))
    files = [encode(stripes, "PNG"), encode(stripes.transpose(1, 0, 2), "PNG"), encode(picture(1, 9, 9))]
    rows = [{"image": file, "label": 0} for file in files]
    path = convert(rows, tmp_path / "a.beton", schema={"image": "image"})
    across, down, enlarged = map(as_pixels, images(Loading(kind, path, size=29, fit="stretch")))
    assert max(np.abs(across - 127.5).max(), np.abs(down - 127.5).max()) < 14
    smooth = Image.fromarray(decode(rows[2]["image"])).resize((29, 29), Image.Resampling.BICUBIC)
    assert mean_error(enlarged, np.array(smooth)) < 2.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": []}, "a dict for each view"),
        ({"views": {"size": 8}}, "a dict for each view"),
        ({"views": [{"sise": 8}]}, "no key 'sise'"),
        ({"views": [{"flip": 2}]}, "flip cannot be"),
        ({"mask_fill": 0.5}, "mask_fill cannot be"),
    ],
)
def test_wrong_arguments(kind, photos, options, message):
    with pytest.raises(UsageError, match=message):
        Loading(kind, photos, **options)


def test_a_size_that_would_change_nothing_is_refused(kind, photos):
    with pytest.raises(UsageError, match="Every view has a size"):
        Loading(kind, photos, views=[{"size": 8}]).data.size = 16
