"""Lists of class names, and matching them by name."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from converter.errors import SampleError


def composed(name: str) -> str:
    """macOS and Linux spell the same accented name differently."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def distinct(names: Iterable[str]) -> list[str]:
    """Each name once, in its first spelling."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(composed(name), name)
    return list(spellings.values())


def extended(first: Sequence[str], *others: Iterable[str]) -> list[str]:
    """`first` with its labels unchanged, followed by the names that the others add."""
    known = set(map(composed, first))
    return [*first, *distinct(name for names in others for name in names if composed(name) not in known)]


def merged(lists: Iterable[Sequence[str] | None]) -> list[str]:
    """The list that holds all the others' names, or else the first, extended."""
    present = list(dict.fromkeys(tuple(names) for names in lists if names)) or [()]
    longest = max(present, key=len)
    return list(longest) if len(extended(longest, *present)) == len(longest) else extended(*present)


def places(names: Iterable[str], final: Sequence[str]) -> list[int]:
    """The label of each name in `final`. One that it lacks gets -1."""
    exact = {name: label for label, name in reversed(list(enumerate(final)))}
    alike = {composed(name): label for name, label in exact.items()}
    return [exact.get(name, alike.get(composed(name), -1)) for name in names]


def renumbering(names: Sequence[str] | None, final: Sequence[str]) -> list[int] | None:
    """As `places`, but None if that changes nothing."""
    return None if not names or list(names) == list(final[: len(names)]) else places(names, final)


def renumber(cell: Any, table: Sequence[int]) -> Any:
    """A label, or lists of them however nested, through `table`."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, (list, tuple)):
        items = [renumber(item, table) for item in cell]
        return next((item for item in items if isinstance(item, SampleError)), items)
    if cell is None or cell == -1 or isinstance(cell, SampleError):
        return cell
    if not isinstance(cell, int) or not 0 <= cell < len(table):
        return SampleError(
            f"its class is {cell!r:.60}, and there are {len(table):,} classes", "Fix the label."
        )
    return table[cell]
