"""Numbers, names and options in sentences."""

import shlex
from collections.abc import Iterable

from converter.errors import printable


def counted(number: int, one: str, many: str | None = None) -> str:
    """`1 sample` or `2 samples`. Give `many` where an s at the end does not make it."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def some(names: Iterable[str], count: int | None = None, most: int = 3) -> str:
    """The first few of `count` names, quoted and harmless to a terminal."""
    names = list(names)
    shown = ", ".join(f"'{printable(name[:200].rstrip('/'))}'" for name in names[:most])
    more = (len(names) if count is None else count) - min(most, len(names))
    return f"{shown} and {more:,} more" if more else shown


def few(names: Iterable[str], most: int = 5) -> str:
    return some(names, most=most)


def field_option(spec: str, kind: str | None = None) -> str:
    """The flags that change one field, perhaps to the type `kind`, and keep the others."""
    spec = f"{spec}:{kind}" if kind else spec
    return f"--field '*' --field {printable(shlex.quote(spec))}"
