"""Mixed pixels come with labels that are mixed in the same proportions."""

import numpy as np
import pytest

from converter import Field, SampleError, UsageError
from converter.loaders import ffcv
from tests.loaders.data import convert

pytestmark = pytest.mark.ffcv
LABELS = [0, 1, 1, 2, 0, 2, 1]
SCHEMA = [Field("image", "image"), Field("label", "class", classes=("red", "green", "blue"))]


def write(folder, labels, schema=SCHEMA):
    """Each image has the colour of its class, so a blended image's colour is its blended label."""
    colours = 255 * np.eye(3, dtype=np.uint8)
    rows = [{"image": np.tile(colours[label], (8, 8, 1)), "label": label} for label in labels]
    return convert(rows, folder / "a.beton", schema=schema)


def assert_alike(loader):
    found = []
    for images, labels in loader:
        assert np.allclose(labels.sum(1), 1)
        for view in images if isinstance(images, tuple) else [images]:
            assert np.allclose(view.float().mean((2, 3)), labels, atol=0.005)
        found += labels.tolist()
    assert 0.5 <= min(map(max, found)) < 0.95
    return found


@pytest.mark.parametrize("schema", [SCHEMA, {"label": "int"}])
def test_mixup(tmp_path, schema):
    path = write(tmp_path, LABELS, schema)
    loader = ffcv.loader(
        path, 4, 8, mixup=2, views=[{}, {"size": 4, "dtype": "float16", "channels_last": True}]
    )
    first, second = assert_alike(loader), assert_alike(loader)
    assert second != first == assert_alike(ffcv.loader(path, 4, 8, mixup=2, num_workers=1))


@pytest.mark.parametrize("same_lambda", [True, False])
def test_ffcvs_own_pair(tmp_path, same_lambda, monkeypatch):
    from ffcv.pipeline.compiler import Compiler
    from ffcv.transforms import ImageMixup, LabelMixup, MixupToOneHot, ToTensor

    # Compiling takes seconds, so one case does without.
    monkeypatch.setattr(Compiler, "is_enabled", not same_lambda)
    path, image, label = write(tmp_path, LABELS), ImageMixup(2.0, same_lambda), LabelMixup(2.0, same_lambda)
    operations = {"image": [image], "label": [label, ToTensor(), MixupToOneHot(3)]}
    assert_alike(ffcv.loader(path, 4, 8, operations=operations, num_workers=1))
    ((_, rows),) = ffcv.loader(path, 7, 8, operations=[image, label], num_workers=1)
    assert rows[:, :2].T.tolist() == [LABELS, np.roll(LABELS, 1).tolist()]


def test_half_a_mixup_is_refused(tmp_path, every_beton):
    from ffcv.transforms import ImageMixup, LabelMixup

    path, image, label = write(tmp_path, [0, -1]), ImageMixup(0.2, True), LabelMixup(0.2, True)
    for options, message in [
        ({"operations": [image]}, "only as a pair"),
        ({"operations": {"label": [label]}}, "only as a pair"),
        ({"operations": [image, LabelMixup(0.3, True)]}, "only as a pair"),
        ({"operations": [image, label], "views": [{}, {"operations": []}]}, "only as a pair"),
        ({"operations": [image, label], "mixup": 0.2}, "takes the place"),
        ({"mixup": 0.2, "fields": ["image"]}, "needs an image and a label"),
        ({"mixup": -1}, "mixup cannot be"),
        ({"mixup": 0.2, "dtype": "uint8"}, "floating-point"),
        ({"mixup": 0.2, "path": every_beton}, "cannot blend 'mask'"),
    ]:
        with pytest.raises(UsageError, match=message):
            ffcv.loader(**{"path": path, "batch_size": 2, "size": 8} | options)
    with pytest.raises(SampleError, match="'1': field 'label': its label is -1"):
        list(ffcv.loader(path, 2, 8, mixup=0.2))
    assert len(ffcv.loader(path, 2, 8, fields=["image"], operations=[image])) == 1
