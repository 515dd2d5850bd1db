"""Which samples `ffcv.loader` gives, in what order: indices, shuffling, ranks and shards."""

import gc
import resource
import shutil

import numpy as np
import pytest

import converter
from converter import UsageError
from converter.loaders import ffcv
from tests.loaders import data
from tests.loaders.data import EVERY_TYPE, NAMES, convert, numbers, unbatched
from tests.loaders.each import on_each_rank
from tests.support import ROOT

pytestmark = pytest.mark.ffcv


def test_order(every_beton):
    def loader(**options):
        return ffcv.loader(every_beton, 4, fields=["number"], **options)

    assert numbers(loader(drop_last=True)) == list(range(8))
    assert numbers(loader(indices=[9, 2, 2])) == [9, 2, 2]
    assert numbers(loader(indices=[])) == []
    assert sorted(numbers(loader(indices=[9, 2, 2], shuffle=True, os_cache=False))) == [2, 2, 9]
    for os_cache in (True, False):
        shuffled = loader(shuffle=True, os_cache=os_cache)
        first, second = numbers(shuffled), numbers(shuffled)
        assert first != second
        assert sorted(first) == sorted(second) == list(range(11))
        assert numbers(loader(shuffle=True, os_cache=os_cache)) == first


def test_ranks_share_an_epoch(every_beton):
    options = {"fields": ["number"], "indices": range(10), "shuffle": True, "distributed": True}
    loaders = list(on_each_rank(2, lambda: ffcv.loader(every_beton, 4, **options)))
    assert list(map(len, loaders)) == [2, 2]
    assert sorted(numbers(loaders[0]) + numbers(loaders[1])) == list(range(10))


def test_numbers_alone_load_without_the_os_cache(tmp_path):
    path = convert([{"number": 2**40 + n} for n in range(5)], tmp_path / "a.beton")
    assert sorted(numbers(ffcv.loader(path, 2, os_cache=False, shuffle=True))) == list(range(5))


def test_shards_load_as_one_file(tmp_path):
    rows = data.every_type_rows()
    parts = [rows[:3], rows[3:4], rows[4:]]
    paths = [convert(part, tmp_path / f"{n}.beton", schema=EVERY_TYPE) for n, part in enumerate(parts)]
    loader = ffcv.loader(paths, 4, size=60, fit="pad")
    gc.collect()
    assert len(loader) == 3
    data.assert_every_type(unbatched(loader, NAMES), 60)
    assert numbers(ffcv.loader(paths, 2, fields=["number"], indices=[10, 3, 0])) == [10, 3, 0]

    opened = converter.open(convert(rows, tmp_path / "set.beton", schema=EVERY_TYPE, shard_size=4))
    assert len(opened.source.shards) == 3
    shuffled = numbers(ffcv.loader(opened, 4, fields=["number"], shuffle=True))
    assert sorted(shuffled) == list(range(11))
    assert shuffled != sorted(shuffled)
    with pytest.raises(UsageError, match="differs from"):
        ffcv.loader([paths[0], ROOT / "samples/data/shapes.beton"], 2)


def test_quasi_random_order(every_beton):
    def loader(**options):
        return ffcv.loader(every_beton, 4, fields=["number"], order="quasi_random", **options)

    for os_cache in (True, False):
        running, resumed = loader(os_cache=os_cache), loader(os_cache=os_cache)
        first, second = numbers(running), numbers(running)
        resumed.set_epoch(1)
        assert sorted(first) == list(range(11))
        assert numbers(resumed) == second != first
    shares = list(map(numbers, on_each_rank(3, lambda: loader(distributed=True))))
    assert list(map(len, shares)) == [4, 4, 3]
    assert {number for share in shares for number in share} == set(range(11))


BUCKETS = [(16, 32), (24, 24), (32, 16)]
BUCKET_OF = [0] * 9 + [1] * 2 + [2] * 7


@pytest.fixture(scope="module")
def proportions(tmp_path_factory):
    shapes = [(10 + n, 2 * (10 + n) - 3) for n in range(9)] + [(12, 14), (50, 41)] + [(70, 30)] * 7
    rows = [{"image": np.full((*shape, 3), 9, np.uint8), "n": n} for n, shape in enumerate(shapes)]
    return convert(rows, tmp_path_factory.mktemp("buckets") / "a.beton")


def bucket_steps(loader):
    steps = []
    for images, ns in loader:
        assert {BUCKETS[BUCKET_OF[n]] for n in ns} == {images.shape[2:]}
        assert images.min() > 0, "nothing is padded"
        steps.append(ns.tolist())
    assert len(steps) == len(loader)
    return steps


@pytest.mark.parametrize("options", [{}, {"fit": "random"}, {"os_cache": False}])
def test_buckets(proportions, options):
    loader = ffcv.loader(proportions, 4, buckets=BUCKETS, shuffle=True, **options)
    order = loader.next_traversal_order().tolist()
    first, second = bucket_steps(loader), bucket_steps(loader)
    assert [n for step in first for n in step] == order
    assert (sorted(order), sorted(map(len, first))) == (list(range(18)), [1, 2, 3, 4, 4, 4])
    assert first != second
    assert (
        list(map(len, bucket_steps(ffcv.loader(proportions, 4, buckets=BUCKETS, drop_last=True)))) == [4] * 3
    )
    with pytest.raises(UsageError, match="other buckets"):
        loader.size = 64


@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_take_the_same_bucket_at_each_step(proportions, drop_last):
    options = {"buckets": BUCKETS, "shuffle": True, "distributed": True, "drop_last": drop_last}
    one, other = map(bucket_steps, on_each_rank(2, lambda: ffcv.loader(proportions, 2, **options)))
    assert [BUCKET_OF[step[0]] for step in one] == [BUCKET_OF[step[0]] for step in other]
    seen = [n for step in one + other for n in step]
    assert (len(seen), len(set(seen))) == ((12, 12) if drop_last else (18, 18))


def test_filter_sees_every_shard_and_only_the_chosen_samples(tmp_path):
    path = convert(data.every_type_rows(), tmp_path / "set.beton", schema=EVERY_TYPE, shard_size=4)
    loader = ffcv.loader(path, 2, fields=["number"], indices=range(1, 11))
    zeros = loader.filter("label", lambda label: label == 0)
    assert numbers(zeros) == [3, 6, 9]
    assert numbers(zeros.filter("flag", bool)) == [6]
    assert numbers(loader.filter("text", lambda text: text == "none")) == []


def test_more_shards_than_open_files(tmp_path):
    one = convert([{"number": 2**40, "text": "a"}], tmp_path / "a.beton")
    paths = [shutil.copy(one, tmp_path / f"{n}.beton") for n in range(300)]
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        texts = [text for _, texts in ffcv.loader(paths, 64, shuffle=True) for text in texts]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert texts == ["a"] * 300
