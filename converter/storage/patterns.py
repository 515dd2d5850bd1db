"""Brace patterns, such as `train-{000..123}.tar` and `{a,b}.rec`."""

import re

from converter.errors import UsageError, printable
from converter.storage.locations import exists

MAX_FILES = 1 << 19
_BRACES = re.compile(r"\{(?:([0-9]{1,9})\.\.([0-9]{1,9})|([^{},]*(?:,[^{},]*)+))\}")


def is_pattern(origin: str) -> bool:
    return _BRACES.search(origin) is not None and not exists(origin)


def expand(pattern: str) -> list[str]:
    if (match := _BRACES.search(pattern)) is None:
        return [pattern]
    rest = expand(pattern[match.end() :])
    first, last, listed = match.groups()
    numbers = range(0) if listed else range(int(first), int(last) + 1)
    if not 0 < len(rest) * (listed.count(",") + 1 if listed else len(numbers)) <= MAX_FILES:
        raise UsageError(f"{printable(pattern)} must name from 1 to {MAX_FILES:,} files. Check its braces.")
    choices = listed.split(",") if listed else [str(number).zfill(len(first)) for number in numbers]
    return [pattern[: match.start()] + choice + end for choice in choices for end in rest]
