"""Hiding the latency of slow storage without taxing fast storage."""

import threading
from collections.abc import Callable, Sequence
from time import perf_counter, thread_time
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

READS_IN_FLIGHT = 64
"""For each worker, however many cores there are."""

_SLOW_SECONDS = 0.0005
_MOST_CALLS_ON_TRUST = 15


class _Experience(threading.local):
    """The more often in a row storage has proved slow, the longer that is believed without a new test."""

    trust = 0
    calls_left = 0


_experience = _Experience()


def gather(fetch: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`fetch` for each item, in order: one by one while storage is quick, then many at once.

    Threads cost more than a read from the page cache, so they start only after two
    fetches in a row that were spent waiting.
    """
    if _experience.calls_left and len(items) > 1:
        _experience.calls_left -= 1
        return _at_once(fetch, items)
    results: list[Result] = []
    was_slow = False
    for item in items:
        cpu_before = thread_time() if was_slow else 0.0
        started = perf_counter()
        results.append(fetch(item))
        elapsed = perf_counter() - started
        if was_slow and elapsed - (thread_time() - cpu_before) > _SLOW_SECONDS:
            _experience.calls_left = _experience.trust
            _experience.trust = min(2 * _experience.trust + 1, _MOST_CALLS_ON_TRUST)
            return results + _at_once(fetch, items[len(results) :])
        was_slow = elapsed > _SLOW_SECONDS
    if len(items) > 1:
        _experience.trust = 0
    return results


def _at_once(fetch: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    results: dict[int, Result] = {}
    failures: list[BaseException] = []
    turns = iter(range(len(items)))

    def fetch_in_turn() -> None:
        try:
            for turn in turns:
                if failures:
                    return
                results[turn] = fetch(items[turn])
        except BaseException as error:
            failures.append(error)

    count = min(READS_IN_FLIGHT, len(items))
    threads = [threading.Thread(target=fetch_in_turn, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
    return [results[turn] for turn in range(len(items))]
