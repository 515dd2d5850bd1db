"""The order and the state that both loaders share, without any data."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from converter.loaders._buckets import Buckets
from converter.loaders._order import Deal, Order
from converter.loaders._progress import Progress

deals = st.builds(Deal, st.integers(1, 9), st.integers(1, 12), st.just(False), st.integers(1, 6))


@st.composite
def orders(draw):
    count, shard = draw(st.integers(0, 200)), draw(st.none() | st.integers(1, 40))
    images = np.random.default_rng(count).integers(1, 60, (count, 2))
    buckets = draw(st.sampled_from([None, Buckets([(8, 8), (4, 16), (16, 4), (1, 40)], images)]))
    return Order(np.arange(count), draw(st.booleans()), shard and np.arange(count) // shard, buckets)


def start(order, epoch=0):
    return Progress(epoch, 0, len(order.indices), order.makings)


def take(order, progress, deal, most=None):
    """For each step the batch of each rank, and the progress after a trip through JSON."""
    steps, first = progress.remaining(order, deal)
    taken = []
    for step in range(first, len(steps))[:most]:
        taken.append([steps.batch(step, rank).tolist() for rank in range(deal.ranks)])
        progress = progress.after_step(deal, step + 1 == len(steps))
    return taken, Progress.from_state(json.loads(json.dumps(progress.to_state())))


def flat(steps):
    return [place for step in steps for batch in step for place in batch]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(orders(), st.lists(st.tuples(deals, st.integers(0, 12)), max_size=3), deals)
def test_each_sample_comes_once_wherever_the_run_stops(order, stops, last):
    progress, seen = start(order), []
    for deal, most in [*stops, (last, None)]:
        steps, progress = take(order, progress, deal, most)
        assert all(len(batch) <= deal.batch_size for step in steps for batch in step)
        seen += flat(steps)
    assert sorted(seen) == list(range(len(order.indices)))
    assert take(order, progress, last)[0] == []


@settings(max_examples=200, deadline=None, derandomize=True)
@given(orders(), deals, st.booleans(), st.integers(0, 12))
def test_a_resumed_epoch_has_the_same_batches(order, deal, drop_last, stop):
    deal = deal._replace(drop_last=drop_last)
    whole, _ = take(order, start(order), deal)
    before, progress = take(order, start(order), deal, stop)
    assert before + take(order, progress, deal)[0] == whole
    assert len(whole) == order.length(deal)
    sizes, count = {len(batch) for step in whole for batch in step}, len(order.indices)
    if drop_last:
        assert sizes <= {deal.batch_size} and len(set(flat(whole))) == len(flat(whole))
    elif count >= deal.ranks and deal.batch_size > 1:
        assert 0 not in sizes


@pytest.mark.parametrize("ranks", [1, 2, 8])
def test_a_rank_needs_its_own_shards_and_few_at_a_time(ranks):
    shards = np.arange(10_000) // 50
    order = Order(np.arange(10_000), True, shards)
    steps, _ = take(order, start(order), Deal(ranks, 16, False, 6))
    for rank in range(ranks):
        own = shards[[place for step in steps for place in step[rank]]]
        assert len(set(own)) <= 200 / ranks + 1
        spans = [np.flatnonzero(own == shard)[[0, -1]] for shard in set(own)]
        assert max(sum(first <= at <= last for first, last in spans) for at, _ in spans) == 6
    assert flat(take(order, start(order, 1), Deal(ranks, 16, False, 6))[0]) != flat(steps)
