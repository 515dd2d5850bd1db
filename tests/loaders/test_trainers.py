"""The real Lightning, Accelerate and Trainer, on one rank and on two over gloo."""

import json
import os
import subprocess
import sys

import pytest

from tests.loaders.data import convert
from tests.support import ROOT, picture

pytestmark = [
    pytest.mark.ffcv,
    pytest.mark.needs("lightning", "accelerate", "transformers"),
    pytest.mark.parametrize("ranks", [1, 2]),
]
SAMPLES = {
    "lightning": 23,
    "lightning, ffcv": 23,
    "accelerate": 23,
    "trainer": 16,
    "lightning, dataset": 22,
    "lightning, mixed": 23,
}
STEPS_BEFORE = {"lightning": [7, 6], "lightning, ffcv": [7, 6], "accelerate": [7], "trainer": [3, 4]}


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    """By the number of ranks: for each rank and trainer, the unbroken run and then the resumed ones."""
    folder = tmp_path_factory.mktemp("trainers")
    convert([{"image": picture(n, 90, 120), "label": n} for n in range(23)], folder / "a.beton", shard_size=5)
    quiet = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.loaders.trainers", folder]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | quiet, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    return {
        n: [json.loads(file.read_text()) for file in sorted(folder.glob(f"* of {n}.json"))] for n in (1, 2)
    }


@pytest.mark.parametrize("trainer", SAMPLES)
def test_each_epoch_has_each_sample_once_with_a_new_crop(notes, ranks, trainer):
    runs = [rank[trainer][0]["steps"] for rank in notes[ranks]]
    (length,) = {len(steps) // 3 for steps in runs}
    epochs = [
        [pair for run in runs for step in run[at : at + length] for pair in step]
        for at in (0, length, 2 * length)
    ]
    assert len(runs) == ranks
    for epoch in epochs:
        assert sorted(label for label, _ in epoch) == list(range(SAMPLES[trainer]))
    assert len({crop for epoch in epochs for _, crop in epoch}) == 3 * SAMPLES[trainer]


@pytest.mark.parametrize("trainer", STEPS_BEFORE)
def test_a_resumed_run_equals_the_unbroken_one(notes, ranks, trainer):
    for whole, *resumed in (rank[trainer] for rank in notes[ranks]):
        at_the_end_of_an_epoch = [len(whole["steps"]) // 3] * trainer.startswith("lightning")
        for run, before in zip(resumed, STEPS_BEFORE[trainer] + at_the_end_of_an_epoch, strict=True):
            assert (run["steps"], run["weights"]) == (whole["steps"][before:], whole["weights"])


def test_a_resumed_epoch_that_lightning_would_cut_short_is_refused(notes, ranks):
    for rank in notes[ranks]:
        assert f"Finish this epoch with batch_size=4 on {ranks} rank" in rank["larger batch"]


@pytest.mark.parametrize("trainer", ["lightning", "lightning, ffcv"])
def test_validation_counts_each_sample_once(notes, ranks, trainer):
    seen = [label for rank in notes[ranks] for label in rank[trainer][0]["validated"]]
    assert sorted(seen) == sorted(list(range(23)) * 3)
