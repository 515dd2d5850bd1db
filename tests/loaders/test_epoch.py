"""The count by which a dataset tells that its epoch is over, which all its workers add to at once."""

import multiprocessing

import numpy as np
import pytest

from converter.loaders._epoch import Epoch

WORKERS, SHARE = 3, 20_000
ONE = np.zeros(1, np.int64)


def serve_a_share(epoch, barrier):
    barrier.wait()
    for _ in range(SHARE):
        epoch.draw(ONE, ONE)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_new_size_waits_for_exactly_the_last_sample(start_method):
    context = multiprocessing.get_context(start_method)
    epoch, barrier = Epoch((8, 8), WORKERS * SHARE + 1, is_random=False), context.Barrier(WORKERS)
    epoch.start(0)
    workers = [context.Process(target=serve_a_share, args=(epoch, barrier)) for _ in range(WORKERS)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * WORKERS
    epoch.resize((12, 12))
    assert epoch.size == (8, 8)
    epoch.draw(ONE, ONE)
    epoch.resize((16, 16))
    assert epoch.size == (16, 16)
