"""The workers of `torch.loader`, and the sources that only it reads in batches."""

import os
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from converter import ConverterError, SampleError, UsageError
from converter.loaders import torch
from tests.loaders.data import convert, plain
from tests.support import ROOT, encode, picture, write_files

pytestmark = pytest.mark.needs("torch")
DATA = ROOT / "samples/data"


def values(loader):
    return [list(map(plain, batch)) for batch in loader]


@pytest.mark.parametrize("source", ["shapes", "shapes.rec"])
def test_any_source_gives_the_datasets_samples(source):
    options = {"size": 8, "fit": "random", "flip": True, "normalize": "imagenet", "limit": 10}
    ((images, labels),) = torch.loader(DATA / source, 10, num_workers=2, **options)
    samples = list(torch.dataset(DATA / source, **options))
    assert [images.tolist(), labels.tolist()] == [
        list(map(plain, each)) for each in zip(*samples, strict=True)
    ]
    ((images, _),) = torch.loader(DATA / source, 24, buckets=[(4, 4)], num_workers=0)
    assert images.shape == (24, 3, 4, 4)


@pytest.mark.parametrize("size", [8, 200])
def test_workers_change_nothing_and_batches_may_be_kept(every_beton, size):
    import torch as pytorch

    options = {
        "fields": ["image", "mask", "half"],
        "dtype": "bfloat16",
        "channels_last": True,
        "fit": "random",
    }
    loaders = [torch.loader(every_beton, 5, size, num_workers=count, **options) for count in (0, 2)]
    alone, together = ([batch for _ in range(3) for batch in loader] for loader in loaders)
    for one, other in zip(alone, together, strict=True):
        assert all(map(pytorch.equal, one, other))
        assert other[0].is_contiguous(memory_format=pytorch.channels_last)
    assert values(pickle.loads(pickle.dumps(loaders[1]))) == values(loaders[0])
    images, masks, _ = next(iter(torch.loader(every_beton, 5, size, device="meta", **options)))
    assert (images.is_meta, masks.is_meta, images.shape) == (True, True, (5, 3, size, size))


def test_without_forking_the_workers_are_threads(monkeypatch):
    options = {"size": 8, "fit": "random", "shuffle": True}
    monkeypatch.setattr("converter.loaders._torch_loader.start_method", lambda: None)
    threaded = torch.loader(DATA / "shapes.beton", 2, num_workers=3, **options)
    assert values(threaded) == values(torch.loader(DATA / "shapes.beton", 2, num_workers=0, **options))
    assert threaded._workers is None


def test_operations_are_functions_of_the_finished_item():
    operations = {"image": [lambda images: images.mean((1, 2, 3))], "label": lambda labels: labels + 1}
    ((means, labels),) = torch.loader(DATA / "shapes", 24, 8, operations=operations, num_workers=1)
    assert (means.shape, labels.tolist()) == ((24,), [1] * 8 + [2] * 8 + [3] * 8)
    with pytest.raises(UsageError, match="takes operations="):
        torch.loader(DATA / "shapes", 2, image_transform=abs)


def test_a_workers_error_names_the_sample(tmp_path):
    folder = write_files(tmp_path, {"a/0.jpg": encode(picture(0)), "a/1.jpg": encode(picture(1))[:300]})
    with pytest.raises(SampleError) as caught:
        list(torch.loader(folder, 1, 8, num_workers=1))
    assert caught.value.key == "a/1.jpg"


def test_a_dead_worker_is_an_error_and_the_epoch_can_go_on(tmp_path):
    loader = torch.loader(convert([{"n": n} for n in range(40)], tmp_path / "a.beton"), 1, num_workers=1)
    seen = []
    with pytest.raises(ConverterError, match="worker of the loader has died"):
        for (batch,) in loader:
            seen += batch.tolist()
            if len(seen) == 3:
                os.kill(next(iter(loader._workers._pool._processes)), signal.SIGKILL)
    loader.load_state_dict(loader.state_dict())
    assert np.concatenate([seen, *(batch for (batch,) in loader)]).tolist() == list(range(40))


_PROGRAM = """
import multiprocessing, os, signal, sys
from converter.loaders import torch
if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[2])
    batches = iter(torch.loader(sys.argv[1], 2, 300, num_workers=1))
    print(len(next(batches)[0]), multiprocessing.active_children()[0].pid, flush=True)
    if sys.argv[2] == "fork":
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_end_with_a_program_that_is_killed_or_leaves_a_pass(start_method):
    import psutil

    command = [sys.executable, "-c", _PROGRAM, DATA / "shapes.beton", start_method]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    count, worker = map(int, done.stdout.split())
    assert count == 2
    # A kill may cut off the handing over of a batch, which multiprocessing then reports in the worker.
    assert done.stderr == "" or (start_method == "fork" and "resource_sharer" in done.stderr), done.stderr
    deadline = time.monotonic() + 30
    while psutil.pid_exists(worker) and psutil.Process(worker).status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)
