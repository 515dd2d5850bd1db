"""Hiding the latency of slow storage without taxing fast storage."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from time import perf_counter, thread_time
from typing import TypeVar

from converter.storage.cores import open_file_share

Item = TypeVar("Item")
Result = TypeVar("Result")

READS_IN_FLIGHT = 64
"""For each worker, however many cores there are, as far as the process may open files."""

_SLOW_SECONDS = 0.0005
_MOST_CALLS_BETWEEN_TESTS = 15


class _Timings(threading.local):
    """The more often in a row storage has proved slow, the longer that is believed without a new test."""

    calls_between_tests = 0
    calls_until_test = 0
    has_a_slot = False


_timings = _Timings()


@lru_cache(maxsize=1)
def _slots(process: int, count: int) -> threading.Semaphore:
    """Each read in flight may hold a file open. A forked process has files, and so slots, of its own."""
    return threading.Semaphore(count)


def gather(fetch: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`fetch` for each item, in order: one by one while storage is quick, then many at once.

    Threads cost more than a read from the page cache, so they start only after two
    fetches in a row that were spent waiting.
    """
    if _timings.calls_until_test and len(items) > 1:
        _timings.calls_until_test -= 1
        return _at_once(fetch, items)
    results: list[Result] = []
    was_slow = False
    for item in items:
        cpu_before = thread_time() if was_slow else 0.0
        started = perf_counter()
        results.append(fetch(item))
        elapsed = perf_counter() - started
        if was_slow and elapsed - (thread_time() - cpu_before) > _SLOW_SECONDS:
            _timings.calls_until_test = _timings.calls_between_tests
            _timings.calls_between_tests = min(
                2 * _timings.calls_between_tests + 1, _MOST_CALLS_BETWEEN_TESTS
            )
            return results + _at_once(fetch, items[len(results) :])
        was_slow = elapsed > _SLOW_SECONDS
    if len(items) > 1:
        _timings.calls_between_tests = 0
    return results


def _at_once(fetch: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    results: dict[int, Result] = {}
    failures: list[BaseException] = []
    turns = iter(range(len(items)))

    # A fetch that gathers in its turn would wait for the slots that it and its like hold.
    slot = nullcontext() if _timings.has_a_slot else _slots(os.getpid(), open_file_share())

    def fetch_in_turn() -> None:
        _timings.has_a_slot = True
        try:
            for turn in turns:
                with slot:
                    if failures:
                        return
                    results[turn] = fetch(items[turn])
        except BaseException as error:
            failures.append(error)

    count = min(READS_IN_FLIGHT, len(items))
    threads = [threading.Thread(target=fetch_in_turn, daemon=True) for _ in range(count)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except BaseException as error:
        # After Ctrl-C the threads must not go on with the rest.
        failures.append(error)
        raise
    if failures:
        raise failures[0]
    return [results[turn] for turn in range(len(items))]
