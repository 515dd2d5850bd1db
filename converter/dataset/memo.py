"""Keeping what was found out about a SOURCE for the length of one command, which opens it several times."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Found = TypeVar("Found")
_MEMO: ContextVar[dict[Hashable, Any] | None] = ContextVar("memo", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """Turns the cache on for a block or a function. Nested uses share the outer cache."""
    token = _MEMO.set({}) if _MEMO.get() is None else None
    try:
        yield
    finally:
        if token:
            _MEMO.reset(token)


def once(key: Hashable, find: Callable[[], Found]) -> Found:
    """What `find` returns. Within `remembering`, it is computed only once for each key."""
    memo = _MEMO.get()
    if memo is None:
        return find()
    if key not in memo:
        memo[key] = find()
    found: Found = memo[key]
    return found
