"""What `torch.loader` and `ffcv.loader` share: epochs, ranks, the state, and what they refuse."""

import json
import shutil

import numpy as np
import pytest

import converter
from converter import UsageError
from tests.loaders.data import NAMES, assert_every_type, convert, plain, unbatched
from tests.loaders.each import LOADERS, on_each_rank
from tests.support import picture

pytestmark = pytest.mark.parametrize("make", LOADERS)
RANDOM = {"size": 6, "fit": "random", "shuffle": True, "num_workers": 0}


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    rows = [{"image": picture(n, 20 + n % 3 * 10, 30), "label": n} for n in range(95)]
    return convert(rows, tmp_path_factory.mktemp("numbered") / "a.beton", shard_size=10)


def values(batches):
    return [list(map(plain, batch)) for batch in batches]


def labels(batches):
    return [label for batch in batches for label in plain(batch[1])]


def test_every_type(make, every_beton):
    batches = list(make(every_beton, 4, 60, "pad", num_workers=2))
    assert_every_type(unbatched(batches, NAMES), 60)
    named = next(iter(make(every_beton, 4, 60, "pad", as_dict=True, num_workers=0)))
    assert repr(named) == repr(dict(zip(NAMES, batches[0], strict=True)))


@pytest.mark.parametrize("options", [{}, {"order": "quasi_random"}, {"mixup": 1.0}])
def test_a_resumed_run_equals_an_unbroken_one(make, numbered, options):
    def loader():
        return make(numbered, 16, **RANDOM | options)

    running, whole, states = loader(), [], []
    for epoch in range(2):
        for batch in running:
            whole += values([batch])
            states.append(json.dumps(running.state_dict()))
        assert (running.state_dict()["epoch"], running.state_dict()["batches"]) == (epoch + 1, 0)
    assert whole[:6] != whole[6:]
    for taken in (1, 5, 6, 8):
        resumed = loader()
        resumed.load_state_dict(state := json.loads(states[taken - 1]))
        assert resumed.state_dict() == state
        assert values(batch for _ in range(state["epoch"], 2) for batch in resumed) == whole[taken:]


def test_ranks_serve_each_sample_once_and_may_change_within_an_epoch(make, numbered):
    def run(state, most, **options):
        loader = make(numbered, 4, **RANDOM | options)
        if state:
            loader.load_state_dict(state)
        batches = [batch for _, batch in zip(range(most), loader, strict=False)]
        return batches, loader.state_dict(), len(loader)

    before = list(on_each_rank(2, lambda: run(None, 3)))
    assert before[0][1:] == before[1][1:] == (before[0][1], 12)
    after = list(on_each_rank(5, lambda: run(before[0][1], 99)))
    assert {len(batches) for batches, *_ in after} == {4}
    assert sorted(label for batches, *_ in before + after for label in labels(batches)) == list(range(95))
    assert {len(labels(each[0])) for each in on_each_rank(2, lambda: run(None, 99, distributed=False))} == {
        95
    }


def test_ranks_that_shuffle_with_different_seeds_are_stopped(make, numbered):
    def run(*seeds):
        return [labels(make(numbered, 48, **RANDOM, seed=seed)) for seed in seeds]

    for one, other in zip(*on_each_rank(2, lambda: run(3, 4)), strict=True):
        assert sorted(one + other) == list(range(95))
    seeds = iter([3, 4])
    with pytest.raises(UsageError, match="Rank 1 shuffles with seed=4 and rank 0 with seed=3"):
        list(on_each_rank(2, lambda: run(next(seeds))))


def test_a_rank_without_a_sample_gets_an_empty_batch(make, every_beton):
    options = {"fields": ["image", "label", "boxes", "text"], "indices": [3], "tokenizer": str.encode}
    (_,), (batch,) = on_each_rank(2, lambda: list(make(every_beton, 4, 8, max_tokens=2, **options)))
    assert (batch[0].shape, batch[1].shape, batch[2], batch[3][0].shape) == ((0, 3, 8, 8), (0,), [], (0, 2))


def test_indices_may_change_between_epochs_and_repeat(make, numbered):
    loader = make(numbered, 4, 6, "random", num_workers=0)
    assert len(labels(loader)) == 95
    loader.indices = np.array([7, 7, 3, 7, 7], np.uint64)
    batches = list(loader)
    assert (len(loader), labels(batches)) == (2, [7, 7, 3, 7, 7])
    assert len({image.numpy().tobytes() for images, _ in batches for image in images}) == 5


def test_buckets(make, numbered):
    loader = make(numbered, 8, buckets=[(4, 6), (6, 6), (8, 6)], shuffle=True, num_workers=0)
    batches = list(loader)
    assert all({4 + 2 * (n % 3) for n in ns.tolist()} == {images.shape[2]} for images, ns in batches)
    assert (len(batches), sorted(labels(batches))) == (len(loader), list(range(95)))


def test_a_state_of_another_order_is_refused(make, numbered):
    loader = make(numbered, 4, **RANDOM)
    next(iter(loader))
    for other, cause in [
        ({"seed": 1}, "seed=0, where this loader has seed=1"),
        ({"indices": range(90)}, "other indices .95 samples; this loader has 90"),
        ({"order": "quasi_random"}, "another order"),
        ({"shuffle": False}, "another order"),
    ]:
        with pytest.raises(UsageError, match=rf"epoch with {cause}.*set_epoch\(1\)"):
            make(numbered, 4, **RANDOM | other).load_state_dict(loader.state_dict())
    for state in (None, {}, loader.state_dict() | {"epoch": -1}, loader.state_dict() | {"version": 9}):
        with pytest.raises(UsageError, match="not a loader's state"):
            loader.load_state_dict(state)


@pytest.mark.parametrize("shards", [{}, {"shard_size": 5}])
def test_a_state_fits_a_copy_of_its_dataset_and_no_other(make, numbered, tmp_path, shards):
    def stored(name, shuffle):
        converter.convert(
            numbered, tmp_path / name / "a.beton", limit=10, shuffle=shuffle, workers=1, **shards
        )
        return make(tmp_path / name / "a.beton", 4, **RANDOM)

    loader = stored("one", 0)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    shutil.copytree(tmp_path / "one", tmp_path / "copy", copy_function=shutil.copy)
    copy = make(tmp_path / "copy" / "a.beton", 4, **RANDOM)
    copy.load_state_dict(state)
    assert values(copy) == values(batches)
    with pytest.raises(UsageError, match="another dataset"):
        stored("other", 1).load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 96, "drop_last": True}, "drop all 95 samples"),
        ({"buckets": [(8, 8)], "size": 8}, "Leave out size"),
        ({"scale": (0.5, 1)}, 'give fit="random"'),
        ({"size": None}, "differ in size"),
        ({"shuffle": 3}, "seed="),
        ({"operations": [3]}, "cannot hold 3"),
    ],
)
def test_what_would_be_ignored_is_refused(make, numbered, options, message):
    with pytest.raises(UsageError, match=message):
        list(make(numbered, **{"batch_size": 4, "num_workers": 0} | options))
