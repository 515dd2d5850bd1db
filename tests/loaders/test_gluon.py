"""`gluon.dataset` under the real Gluon DataLoader."""

import struct
import subprocess
import sys

import numpy as np
import pytest

import converter
from converter import UsageError
from converter.loaders import gluon
from tests.judges import import_mxnet
from tests.loaders import data
from tests.loaders.data import EVERY_TYPE, as_pixels
from tests.support import decode, encode, mean_error, picture

pytestmark = pytest.mark.gluon
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 4, "thread_pool": True}]


def batches(dataset, batch_size, **options):
    return import_mxnet().gluon.data.DataLoader(dataset, batch_size, **options)


def write_records(path, records):
    writer = import_mxnet().recordio.MXRecordIO(str(path), "w")
    for record in records:
        writer.write(record)
    writer.close()
    return path


def test_importing_it_makes_mxnet_work():
    code = (
        "import sys; from converter.loaders import gluon; assert 'mxnet' not in sys.modules; "
        "import mxnet; print(mxnet.nd.ones(3).sum().asscalar())"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "3.0\n"


@pytest.mark.parametrize("workers", WORKERS)
def test_every_type_is_batched(every_rec, workers):
    names = [field.name for field in EVERY_TYPE]
    loader = batches(
        gluon.dataset(every_rec, size=60, fit="pad").transform_first(lambda image: image), 4, **workers
    )
    for _ in range(2):
        found = list(loader)
        columns = [
            [data.plain(item) if item.__class__.__name__ == "NDArray" else item for item in batch]
            for batch in found
        ]
        data.assert_every_type(data.unbatched(columns, names), 60)
    kinds = {name: item.dtype for name, item in zip(names, found[0], strict=True) if hasattr(item, "dtype")}
    assert kinds == {
        "image": np.float32,
        "label": np.int32,
        "number": np.int64,
        "weight": np.float64,
        "flag": np.bool_,
        "half": np.float16,
        "bits": np.bool_,
        data.LONG_NAME: np.int32,
        "mask": np.int32,
    }


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("headers", [False, True])
def test_a_rec_with_no_side_files_opens_as_it_is(tmp_path, headers, workers):
    files = [encode(picture(n, 90 + n % 7, 120 - n % 5)) for n in range(61)]
    records = [struct.pack("<IfQQ", 0, n + 0.5, n, 0) * headers + file for n, file in enumerate(files)]
    dataset = gluon.dataset(write_records(tmp_path / "a.rec", records), size=24)
    assert isinstance(dataset, import_mxnet().gluon.data.Dataset)
    found = list(batches(dataset, 4, **workers))
    if headers:
        assert {(labels.dtype, labels.ndim) for _, labels in found} == {(np.float32, 1)}
        assert [label for _, labels in found for label in data.plain(labels)] == [n + 0.5 for n in range(61)]
    images = np.concatenate([(batch[0] if headers else batch).asnumpy() for batch in found])
    for image, file in zip(images, files, strict=True):
        assert mean_error(as_pixels(image), data.cropped(decode(file), 24)) < 3
    assert [path.name for path in tmp_path.iterdir()] == ["a.rec"]


@pytest.mark.parametrize("workers", WORKERS)
def test_mixed_sizes_are_never_batched_silently(tmp_path, workers):
    path = write_records(tmp_path / "a.rec", [encode(picture(0, 48, 32)), encode(picture(1, 32, 48))])
    dataset = gluon.dataset(path, size=None)
    assert [batch.shape for batch in batches(dataset, 1, **workers)] == [(1, 3, 48, 32), (1, 3, 32, 48)]
    with pytest.raises(UsageError, match="Give the dataset a size"):
        list(batches(dataset, 2, **workers))


@pytest.mark.parametrize("name", ["text", "blob", "extra", "steps"])
def test_a_single_field_comes_bare(every_rec, name):
    found = [
        data.plain(value) for batch in batches(gluon.dataset(every_rec, fields=[name]), 4) for value in batch
    ]
    assert found == [data.plain(row[name]) for row in data.every_type_rows()]


def test_targets_subsets_and_task_labels(every_rec):
    dataset = gluon.dataset(every_rec, fields=["label"], task_label=5).balanced(6)
    ((labels, tasks),) = batches(dataset, 6)
    assert data.plain(labels) == dataset.targets
    assert (sorted(dataset.targets), data.plain(tasks)) == ([0, 0, 1, 1, 2, 2], [5] * 6)
    assert dataset.classes == ["a", "b", "c"]


def test_values_that_mxnet_cannot_hold_are_refused():
    with pytest.raises(converter.SampleError, match="do not fit into MXNet's int64"):
        gluon.dataset([{"ids": np.array([2**63], np.uint64)}])[0]
    with pytest.raises(UsageError, match="no complex numbers"):
        gluon.dataset([{"wave": np.array([1j])}])


def test_mxnets_numpy_mode(every_rec):
    mx = import_mxnet()
    mx.npx.set_np()
    try:
        images, labels = next(iter(batches(gluon.dataset(every_rec, size=8, fields=["image", "label"]), 2)))
    finally:
        mx.npx.reset_np()
    assert isinstance(images, mx.np.ndarray)
    assert (images.shape, labels.tolist()) == ((2, 3, 8, 8), [0, 1])
