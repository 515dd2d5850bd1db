"""A user's sequence that the workers read, with `parallel=True`."""

import os
import random
import signal
import sys
import time

import numpy as np
import pytest

import converter
from converter.readers.python.sources import ParallelSource
from tests.jobs.cluster.support import converted
from tests.support import write_files


class Lines:
    """Opens its file on first use, as datasets written for a DataLoader do."""

    def __init__(self, path, seconds=0):
        self.path, self.file, self.seconds = path, None, seconds

    def __len__(self):
        return 400

    def __getitem__(self, index):
        self.file = self.file or open(self.path, "rb", buffering=0)  # noqa: SIM115
        self.file.seek(4 * index)
        time.sleep(self.seconds)
        if (text := self.file.read(4)) == b"kill":
            os.kill(os.getpid(), signal.SIGKILL)
        return {"number": int(text), "draw": np.random.random()}


@pytest.fixture
def lines(tmp_path):
    return write_files(tmp_path, {"lines": "".join(f"{n:4}" for n in range(400))}) / "lines"


def test_parallel_gives_each_worker_its_own_copy_and_each_sample_its_own_seed(lines, tmp_path):
    dataset = Lines(lines)
    one = converted(dataset, tmp_path / "one", "d.beton", parallel=True, workers=1)
    assert converted(dataset, tmp_path / "three", "d.beton", parallel=True, workers=3) == one
    samples = list(converter.open(tmp_path / "one/d.beton"))
    assert dataset.file is None and [sample["number"] for sample in samples] == list(range(400))
    assert len({sample["draw"] for sample in samples}) == 400


class Drawing:
    def __init__(self, make, is_lazy=False):
        self.make, self.transforms = make, None if is_lazy else [{"generator": make()}]

    def __len__(self):
        return 300

    def __getitem__(self, index):
        self.transforms = self.transforms or [{"generator": self.make()}]
        generator = self.transforms[0]["generator"]
        if hasattr(generator, "manual_seed"):
            return {"draw": sys.modules["torch"].rand((), generator=generator, dtype=float).item()}
        return {"draw": generator.random()}


def torch_generator(seed):
    import torch

    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(
    "kind",
    [
        np.random.default_rng,
        np.random.RandomState,
        random.Random,
        pytest.param(torch_generator, marks=pytest.mark.needs("torch")),
    ],
)
def test_a_generator_that_the_dataset_holds_repeats_no_sample(tmp_path, kind, is_lazy):
    def draws(seed, workers):
        dataset, dest = Drawing(lambda: kind(seed), is_lazy), tmp_path / f"{seed}-{workers}.rec"
        converter.convert(dataset, dest, parallel=True, workers=workers)
        return [sample["draw"] for sample in converter.open(dest)]

    found = draws(0, 3)
    assert len(set(found)) == 300 and found == draws(0, 1)
    assert is_lazy or not set(found) & set(draws(1, 3))


def test_workers_do_not_share_the_position_of_a_file_that_was_open_before(lines, tmp_path):
    dataset = Lines(lines, seconds=0.0005)
    dataset[0]
    converter.convert(dataset, tmp_path / "a.rec", parallel=True, workers=3)
    converter.convert(range(400), tmp_path / "b.rec", map=dataset.__getitem__, workers=3)
    dataset.file.close()
    for name in ("a.rec", "b.rec"):
        assert [sample["number"] for sample in converter.open(tmp_path / name)] == list(range(400))


@pytest.mark.parametrize("number", [0, 399, 201, 202, 203])
def test_a_crash_of_a_parallel_dataset_names_the_sample(lines, tmp_path, number):
    lines.write_text(lines.read_text().replace(f"{number:4}", "kill", 1))
    with pytest.raises(converter.ConverterError, match=f"SIGKILL at sample '{number}'"):
        converter.convert(Lines(lines), tmp_path / "d.beton", parallel=True)


class Logged:
    """Notes each read with its process. Early items are so large that the first look stops at its budget."""

    def __init__(self, log):
        self.log = log

    def __len__(self):
        return 40

    def __getitem__(self, index):
        with self.log.open("a") as file:
            print(index, os.getpid(), file=file)
        return {"number": index, "data": bytes([index]) * (3 << 20 if index < 10 else 1)}


def test_the_first_look_at_a_parallel_dataset_is_shared_out_and_not_repeated(tmp_path):
    converter.convert(Logged(tmp_path / "log"), tmp_path / "d.beton", parallel=True, workers=2)
    reads = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    first, last = ([process for index, process in reads if index == end] for end in ("0", "39"))
    assert len(first) == len(last) == 1 and first != last
    samples = converter.open(tmp_path / "d.beton")
    assert [(each["number"], each["data"][-1]) for each in samples] == [(n, n) for n in range(40)]


@pytest.mark.parametrize("forks", [True, False])
def test_the_first_look_sees_the_same_samples_with_any_workers(tmp_path, monkeypatch, forks):
    monkeypatch.setattr("converter.readers.python.user_code.can_fork", lambda beside_threads: forks)
    looks = [ParallelSource(Logged(tmp_path / "log"), 0, workers).peek() for workers in (1, 3, 64)]
    assert 6 <= len(looks[0]) < 32 and looks[0] == looks[1] == looks[2]


class Caching:
    """The first two items of the first look fill its budget, while another process is still at the third."""

    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index in (0, 7):
            while not any(self.folder.iterdir()):
                time.sleep(0.01)
        else:
            with (self.folder / str(index)).open("w") as cache:
                time.sleep(0.5)
                cache.write("whole")
        return bytes(9 << 20)


def test_the_first_look_never_ends_a_process_within_the_datasets_code(tmp_path):
    assert len(ParallelSource(Caching(tmp_path), 0, 3).peek()) == 2
    assert {file.read_text() for file in tmp_path.iterdir()} == {"whole"}


def test_the_summary_names_parallel_when_the_dataset_held_the_workers_up(lines, tmp_path, monkeypatch):
    monkeypatch.setattr("converter.readers.python.sources._PEEKED_SAMPLES", 2)
    dataset = Lines(lines, seconds=0.004)
    assert "parallel=True" not in str(
        converter.convert(dataset, tmp_path / "a.rec", workers=2, parallel=True)
    )
    assert "parallel=True" in str(converter.convert(dataset, tmp_path / "b.rec", workers=2))
    dataset.file.close()
