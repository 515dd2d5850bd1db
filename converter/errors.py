"""The errors, and the pieces of their messages. Each message gives the cause and the remedy."""

import re
import shlex
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType
from typing import Any

# Control characters, line separators, bidirectional overrides, and a file name's undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """`text` on one line, with whatever could steer a terminal written as an escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def counted(number: int, one: str, many: str | None = None) -> str:
    """`1 sample` or `2 samples`. Give `many` where an s at the end does not make it."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def quote_names(names: Iterable[str], count: int | None = None, most: int = 5) -> str:
    """The first few of `count` names, quoted and harmless to a terminal."""
    names = list(names)
    shown = ", ".join(f"'{printable(name[:200].rstrip('/'))}'" for name in names[:most])
    more = (len(names) if count is None else count) - min(most, len(names))
    return f"{shown} and {more:,} more" if more else shown


def field_option(spec: str, kind: str | None = None) -> str:
    """The flags that change one field, perhaps to the type `kind`, and keep the others."""
    spec = f"{spec}:{kind}" if kind else spec
    return f"--field '*' --field {printable(shlex.quote(spec))}"


class ConverterError(Exception):
    """Base of every error that converter raises."""


class UsageError(ConverterError, ValueError):
    """The request cannot be met as it stands: a wrong option, or a missing extra."""


class DataError(ConverterError):
    """A source cannot be read: it is missing, damaged, ambiguous or past a limit."""


class OutputError(ConverterError):
    """The output cannot be written."""


AS_ARRAY = field_option("COLUMN", "array")
"""In a remedy, until the field is known."""

WHOLE_SAMPLE = ""
"""As the field of a SampleError, it keeps any from being named."""
NOT_FETCHED, FILTERED = "not_fetched", "filtered"
"""Kinds of SampleError that are no faults: a link, which is its cause; and a row that `--where` drops."""


class SampleError(DataError):
    """One sample is bad. Code that knows only the cause leaves `key` and `field` to its callers."""

    def __init__(
        self,
        cause: str,
        remedy: str = "",
        key: str | None = None,
        field: str | None = None,
        kind: str = "",
        *,
        skippable: bool = True,
    ):
        """It is not `skippable` if it shows that the other samples need the remedy too."""
        super().__init__(cause)
        self.skippable = skippable
        self.cause, self.remedy, self.key, self.field = cause, remedy, key, field
        self.kind = kind
        """What a report counts it as, if anything."""

    def at(self, key: str | None = None, field: str | None = None) -> "SampleError":
        """This error, with the place filled in where it was unknown."""
        field = field if self.field is None else self.field
        remedy = self.remedy.replace(AS_ARRAY, field_option(field, "array")) if field else self.remedy
        return SampleError(self.cause, remedy, self.key or key, field, self.kind, skippable=self.skippable)

    @property
    def reason(self) -> str:
        return f"field '{self.field}': {self.cause}" if self.field else self.cause

    def __str__(self) -> str:
        place = f"sample '{self.key}': " if self.key is not None else ""
        return printable(f"{place}{self.reason.rstrip('.')}. {self.remedy}".rstrip())

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.cause, self.remedy, self.key, self.field, self.kind
        return SampleError, arguments, {"skippable": self.skippable}


def install_command(extra: str) -> str:
    # The name `converter` on PyPI is not this project, so the command names the checkout.
    return f'pip install ".[{extra}]"'


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional module, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported ({error}). "
            f"In converter's source folder, run: {install_command(extra)}"
        ) from error
