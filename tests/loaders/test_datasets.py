"""What the PyTorch and Gluon datasets share: `image_transform`, epochs and pickling."""

import copy
import pickle

import numpy as np
import pytest
from PIL import Image, ImageOps

from converter import UsageError
from tests.loaders.data import as_pixels, assert_marks_agree
from tests.loaders.each import DATASETS, Loading, as_numpy
from tests.support import ROOT, decode, mean_error

pytestmark = pytest.mark.parametrize("kind", DATASETS)
SHAPES = ROOT / "samples/data/shapes"
FILES = sorted(SHAPES.glob("*/*.jpg"))


def test_image_transform_gets_the_whole_image_and_its_result_is_the_item(kind):
    def transform(image):
        assert (isinstance(image, Image.Image), image.mode) == (True, "RGB")
        return np.array(image.resize((5, 4)), np.float32)

    found = Loading(kind, SHAPES, image_transform=transform).samples()
    for (image, _), file in zip(found, FILES, strict=True):
        assert np.array_equal(image, transform(Image.fromarray(decode(file.read_bytes()))))


def test_image_transform_after_a_framing(kind, every_rec, caplog):
    options = {
        "size": 40,
        "fit": "random",
        "scale": (0.5, 1),
        "flip": True,
        "fields": ["image", "mask", "boxes"],
    }
    views = [{"image_transform": ImageOps.invert, "normalize": (1, 1)}, {"seed": 1}]
    plain = Loading(kind, every_rec, **options).samples()
    for (image, *_), (images, masks, boxes) in zip(
        plain, Loading(kind, every_rec, views=views, **options).samples(), strict=True
    ):
        assert mean_error(as_pixels(-images[0]), as_pixels(image)) < 0.01
        assert_marks_agree(images[1], masks[1], boxes[1])
    assert "'mask', 'boxes' will not follow image_transform" in caplog.text
    with pytest.raises(UsageError, match="changes the size, and 'mask', 'boxes' cannot follow"):
        Loading(kind, every_rec, image_transform=lambda image: image.reduce(2), **options).batches()
    with pytest.raises(UsageError, match="Normalise in the transform"):
        Loading(kind, SHAPES, image_transform=np.array, normalize="imagenet").batches()


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"mixup": 0.2}, "mixup is an argument of torch.loader and ffcv.loader"),
        ({"buckets": [(8, 8)]}, "buckets is an argument of torch.loader and ffcv.loader"),
        ({"shuffle": True}, "Give shuffle=True to the DataLoader"),
        ({"num_workers": 2}, "Give num_workers=2 to the DataLoader"),
        ({"mask_fil": 255}, "Did you mean 'mask_fill'"),
        ({"no_label": True}, "Did you mean 'no_labels'"),
        ({"zzz": 1}, r"no argument 'zzz'. help\(\)"),
        ({"fields": ["pixel_values=image"]}, r"converter.open\(path, fields=\['pixel_values=image'\]"),
        ({"image_transform": lambda image: None}, "image_transform returned None"),
    ],
)
def test_a_misplaced_argument_gets_advice(kind, arguments, advice):
    with pytest.raises(UsageError, match=advice):
        Loading(kind, SHAPES, **arguments).batches()


def test_copies_and_subsets_keep_the_epoch_and_then_go_their_own_way(kind):
    data = Loading(kind, SHAPES, size=8, fit="random").data
    data.set_epoch(3)
    subset = data.balanced(6)
    index = [data.key(n) for n in range(len(data))].index(subset.key(0))
    expected = as_numpy(data[index][0])
    copies = [pickle.loads(pickle.dumps(data)), copy.deepcopy(data)]
    data.set_epoch(4)
    assert not np.array_equal(as_numpy(data[index][0]), expected)
    for image, _ in (subset[0], copies[0][index], copies[1][index]):
        assert np.array_equal(as_numpy(image), expected)


def crops(loader):
    return [image.tobytes() for images, _ in loader for image in as_numpy(images)]


@pytest.mark.parametrize("workers", [0, 2])
def test_every_pass_gets_new_crops_and_a_run_repeats(kind, workers):
    def run(**options):
        loading = Loading(kind, SHAPES, 5, workers, size=8, fit="random", **options)
        return loading, [crops(loading.loader) for _ in range(3)]

    loading, passes = run()
    assert len({crop for each in passes for crop in each}) > 0.95 * 3 * len(FILES)
    assert run()[1] == passes != run(seed=1)[1]
    loading.data.set_epoch(7)
    seventh, later = crops(loading.loader), crops(loading.loader)
    loading.data.set_epoch(7)
    assert crops(loading.loader) == seventh != later
    loading.data.set_epoch(8)
    assert crops(loading.loader) not in (seventh, later)


def test_an_index_that_is_drawn_twice_gets_two_crops(kind):
    data = Loading(kind, SHAPES, size=8, fit="random").data
    for _ in range(2):
        assert len({as_numpy(data[3][0]).tobytes() for _ in range(4)}) == 4
        data.set_epoch(2)


def test_items_by_name(kind, every_rec):
    options = {"size": 8, "fields": ["image", "extra", "boxes"], "views": [{}, {}], "task_label": 3}
    (expected,) = Loading(kind, every_rec, 11, **options).loader
    (found,) = Loading(kind, every_rec, 11, 1, as_dict=True, **options).loader
    assert list(found) == ["image", "extra", "boxes", "task_label"]
    assert repr(as_numpy(list(found.values()))) == repr(as_numpy(list(expected)))


def test_the_seed_chooses_a_subset_and_never_the_split(kind):
    def keys(seed, **options):
        data = Loading(kind, SHAPES, val_share=0.25, split="train", seed=seed, **options).data
        return [data.key(n) for n in range(len(data))]

    assert keys(0) == keys(1) == keys(2)
    assert keys(1, per_class=2) != keys(2, per_class=2) and set(keys(1, per_class=2)) < set(keys(0))
