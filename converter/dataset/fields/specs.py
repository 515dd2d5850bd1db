"""Reading `--field NAME=COLUMN[:TYPE]` against the columns that a source has."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from converter.errors import UsageError, quote_names
from converter.schema.fields import Field, kinds, without_types


class Spec(NamedTuple):
    """One parsed `--field`."""

    name: str | None
    """None for a bare pattern, each of whose columns becomes a field of its own."""
    columns: tuple[str, ...]
    gathered: bool = False
    path: tuple[str, ...] = ()
    """The keys below a json column."""
    paths: tuple[tuple[str, ...], ...] = ()
    """The same for each of the columns that are gathered."""
    kind: str | None = None
    dtype: str | None = None


def parse_spec(text: str, fields: Mapping[str, Field], source: str) -> Spec:
    """Names may hold any character, so the reading that names an existing column wins."""
    finder = _Finder(text, fields, source)
    readings: list[tuple[str | None, str]] = [(None, text)]
    readings += [(text[: at.start()].strip(), text[at.end() :]) for at in re.finditer("=", text)]
    for find in (finder.one, finder.several):
        for name, rest in readings:
            for columns, kind, dtype in without_types(rest):
                if name != "" and (spec := find(columns)):
                    own = None if spec.gathered else spec.columns[0] if columns in fields else columns.strip()
                    return spec._replace(name=name or own, kind=kind, dtype=dtype)
    raise finder.failure(readings[min(1, len(readings) - 1)])


def _loose(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


class _Finder:
    def __init__(self, text: str, fields: Mapping[str, Field], source: str) -> None:
        self._text, self._fields, self._source = text, fields, source
        self._names = list(fields)

    def one(self, text: str) -> Spec | None:
        if (column := self._column(text)) is not None:
            return Spec(None, (column,))
        for dot in reversed(list(re.finditer(r"\.", text))):
            column, path = self._column(text[: dot.start()]), text[dot.end() :]
            if (
                column is not None
                and self._fields[column].type == "json"
                and not re.search(r"^\.|^$|[:=]|," + re.escape(column) + r"\.", path)
            ):
                return Spec(None, (column,), path=tuple(path.strip().split(".")))
        return None

    def several(self, text: str) -> Spec | None:
        pieces = text.split(",")
        if len(pieces) > 1 and len(
            parts := [each for each in map(self.one, pieces) if each and each.path]
        ) == len(pieces):
            return Spec(
                None, tuple(each.columns[0] for each in parts), True, paths=tuple(each.path for each in parts)
            )
        columns: list[str] = []
        while pieces:
            # A column's own name may hold commas.
            for count in range(min(len(pieces), 8), 0, -1):
                if found := self._run(",".join(pieces[:count]), patterns=count == 1):
                    break
            else:
                return None
            columns, pieces = columns + found, pieces[count:]
        if len(set(columns)) < len(columns):
            raise self._wrong("names a column twice. Name each once")
        return Spec(None, tuple(columns), gathered=True)

    def _run(self, text: str, patterns: bool) -> list[str]:
        """The columns of one name, of a range `first..last`, or of a pattern."""
        if (column := self._column(text)) is not None:
            return [column]
        for dots in re.finditer(r"(?=\.\.)", text):
            first, last = self._column(text[: dots.start()]), self._column(text[dots.start() + 2 :])
            if first is not None and last is not None:
                if found := self._names[self._names.index(first) : self._names.index(last) + 1]:
                    return found
                raise self._wrong(
                    f"runs backwards: {quote_names([last])} comes before {quote_names([first])}. Swap them"
                )
        if not patterns or not re.search(r"[*?]", text):
            return []
        exact = [name for name in self._names if fnmatchcase(name, text.strip())]
        return exact or [name for name in self._names if fnmatchcase(_loose(name), _loose(text))]

    def _column(self, text: str) -> str | None:
        if text in self._fields:
            return text
        alike = [name for name in self._names if _loose(name) == _loose(text)]
        if len(alike) > 1:
            raise self._wrong(f"could mean any of {quote_names(alike)}. Spell the column exactly")
        return alike[0] if alike else None

    def failure(self, reading: tuple[str | None, str]) -> UsageError:
        name, rest = reading
        if name == "":
            return self._wrong("gives the field no name. Write NAME=COLUMN")
        head, _, word = rest.rpartition(":")
        if head and (self.one(head) or self.several(head)):
            return self._wrong(
                f"has the unknown type {quote_names([word])}. Choose from {', '.join(kinds())}, "
                "or a dtype such as float32"
            )
        pieces = re.split(r",|\.\.", without_types(rest)[-1][0])
        unknown = next((piece for piece in pieces if not self._run(piece, patterns=True)), rest)
        close = difflib.get_close_matches(unknown, self._names, n=1)
        hint = f" Did you mean {quote_names(close)}?" if close else ""
        return self._wrong(
            f"names {quote_names([unknown])}, and {self._source} has no such column.{hint} Its columns are "
            f"{quote_names(self._names, most=50)}"
        )

    def _wrong(self, complaint: str) -> UsageError:
        return UsageError(f"--field {quote_names([self._text])} {complaint}.")
