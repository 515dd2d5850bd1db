"""Finding the files that a table's rows name."""

from __future__ import annotations

import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from converter import storage
from converter.dataset.detect.splits import is_split
from converter.dataset.layouts.listing import Listing
from converter.dataset.layouts.walk import stem
from converter.errors import DataError, SampleError, quote_names
from converter.storage.trees.base import Tree

_SAMPLED = 500
_SEVERAL = -1
_MOST_ZEROS = 16
_DRIVE = re.compile(r"[A-Za-z]:/|//")


class Unlisted(NamedTuple):
    """A file that a row names and the walk did not take."""

    path: str
    size: int
    version: int | str
    place: int | None
    """None for a file outside the folder; `path` is then its whole location."""


Found = int | Unlisted | SampleError | None
"""A place in the listing, another file, the reason why there is none, or None for a blank."""


class Matcher:
    """Tables name files by path, by a path from elsewhere, by bare name or by name without its suffix.

    One of these readings is chosen for a whole column. Trying each in turn on every row would give a row
    whose file is missing some other file of that name.
    """

    def __init__(self, tree: Tree, files: Listing, allow_outside: bool) -> None:
        self.tree, self.allow_outside = tree, allow_outside
        self.warnings: list[str] = []
        self._exact = {path: index for index, path in enumerate(files.paths(np.arange(len(files))))}
        self._tails: dict[tuple[str, int, bool], dict[str, int]] = {}

    def share_found(self, values: Sequence[Any], base: str) -> float:
        sample = self._sample(values)
        return self._best_reading(sample, base)[0] / max(len(sample), 1)

    def find(self, values: Sequence[Any], base: str) -> list[Found]:
        """The file of each value, for a table in the folder `base`."""
        exact = self._exact
        found: list[Any] = [exact.get(base + value) if isinstance(value, str) else None for value in values]
        rest = [
            place for place, value in enumerate(values) if found[place] is None and value not in (None, "")
        ]
        if rest:
            _, reading, note = self._best_reading(self._sample(values), base)
            if note:
                self.warnings.append(note)
            others = storage.gather(lambda place: self._find(values[place], base, reading), rest)
            for place, each in zip(rest, others, strict=True):
                found[place] = each
        return found

    def _sample(self, values: Sequence[Any]) -> list[str]:
        picked = values[:: len(values) // _SAMPLED + 1]
        return [self._cleaned(str(value)) for value in picked if type(value) in (str, int) and value != ""]

    def _cleaned(self, value: str) -> str:
        path = value.strip().removeprefix("file://").replace("\\", "/")
        return path if storage.is_url(path) else posixpath.normpath(path)

    def _best_reading(self, sample: list[str], base: str) -> tuple[int, Callable[[str], int | None], str]:
        def as_given(path: str) -> int | None:
            whole = self._within(path, base)
            return None if whole is None else self._look_up(whole)

        def hits(reading: Callable[[str], int | None]) -> int:
            return sum(reading(path) is not None for path in sample)

        if (count := hits(as_given)) == len(sample):
            return count, as_given, ""
        readings: list[tuple[Callable[[str], int | None], str]] = [(as_given, "")]
        prefix, note = self._foreign_prefix(sample, base) if not count else ("", "")
        if prefix:
            readings.append(
                (lambda path: as_given(path[len(prefix) :]) if path.startswith(prefix) else None, note)
            )
        if not count:
            readings.append((lambda path: self._by_tail(path, base, bare=False), ""))
            readings.append((lambda path: self._by_tail(path, base, bare=True), ""))
            readings.append((lambda path: self._by_number(path, base), ""))
        best, note = max(readings, key=lambda each: hits(each[0]))
        return hits(best), best, note

    def _within(self, path: str, base: str) -> str | None:
        """The path from the top of the tree; None if it leads outside."""
        if path.startswith("/") or storage.is_url(path) or _DRIVE.match(path):
            top = storage.join(self.tree.location, "")
            return path[len(top) :] if path.startswith(top) else None
        whole = posixpath.normpath(base + path)
        return None if whole.partition("/")[0] == ".." else whole

    def _look_up(self, path: str) -> int | None:
        index = self._exact.get(path)
        return self._index("", 0, False).get(_folded(path)) if index is None else index

    def _by_tail(self, path: str, base: str, *, bare: bool) -> int | None:
        return self._index(base, path.count("/") + 1, bare).get(_folded(path))

    def _by_number(self, path: str, base: str) -> int | None:
        """Spreadsheets drop the zeros of 00001."""
        if not path.isdecimal():
            return None
        stems = self._index(base, 1, True)
        found = [stems[name] for zeros in range(_MOST_ZEROS) if (name := "0" * zeros + path) in stems]
        return _SEVERAL if len(found) > 1 else next(iter(found), None)

    def _index(self, base: str, parts: int, bare: bool) -> dict[str, int]:
        """The files below `base` by their last `parts` names (0: all), as Windows and macOS compare them."""
        if (base, parts, bare) not in self._tails:
            index: dict[str, int] = {}
            for path, place in self._exact.items():
                if path.startswith(base) and path.count("/") + 1 >= parts:
                    tail = _folded("/".join((stem(path) if bare else path).split("/")[-parts:]))
                    index[tail] = _SEVERAL if tail in index else place
            self._tails[base, parts, bare] = index
        return self._tails[base, parts, bare]

    def _foreign_prefix(self, sample: list[str], base: str) -> tuple[str, str]:
        """What the paths begin with if they were written from a folder above, or on another machine."""
        own = posixpath.basename(storage.join(self.tree.location, base).rstrip("/"))
        counts = Counter(
            path[: cut.end()]
            for path in sample
            for cut in re.finditer("/", path)
            if base + path[cut.end() :] in self._exact
        )
        possible = [prefix for prefix, _ in counts.most_common() if self._may_stand_for(prefix, base)]
        named = [prefix for prefix in possible if prefix.split("/")[-2] == own]
        # The paths of another split name other files, however alike.
        prefixes = named or [
            each for each in possible if not (is_split(each.split("/")[-2]) and is_split(own))
        ]
        if not prefixes:
            return "", ""
        if len(prefixes) > 1 and prefixes[0].count("/") == prefixes[1].count("/"):
            raise DataError(
                f"The table's paths begin with several folders ({quote_names(prefixes)}) that are not in "
                f"{self.tree.name(base)}. Give the folder that holds them as SOURCE."
            )
        if named and not prefixes[0].startswith("/"):
            return prefixes[0], ""
        place = self.tree.name(base)
        return prefixes[
            0
        ], f"The table's paths begin with {quote_names(prefixes[:1])}, which was taken for {place}."

    def _may_stand_for(self, prefix: str, base: str) -> bool:
        """A folder that exists stands for itself alone."""
        if storage.is_url(prefix):
            return False
        if not prefix.startswith("/") and ".." not in prefix.split("/"):
            return True
        folder = storage.join(self.tree.location, base)
        meant = os.path.join(folder, prefix)
        return not os.path.isdir(meant) or (os.path.isdir(folder) and os.path.samefile(meant, folder))

    def _find(self, value: Any, base: str, reading: Callable[[str], int | None]) -> Found:
        if isinstance(value, SampleError):
            return value
        if type(value) not in (str, int):
            return SampleError(f"{str(value)[:60]} is no file name", "Mend the row.")
        path = self._cleaned(str(value))
        index = reading(path)
        if index == _SEVERAL:
            return SampleError(
                f"several files match '{value}'",
                "Write whole paths in the table, or give their folder as SOURCE.",
            )
        if index is not None:
            return index
        if (whole := self._within(path, base)) is None:
            return self._outside(path, base)
        if not self.tree.holds(whole):
            return SampleError(
                f"the table names '{value}', and there is no such file", "Restore it, or remove the row."
            )
        return Unlisted(whole, *self.tree.look_up([whole])[0])

    def _outside(self, path: str, base: str) -> Found:
        if storage.is_url(path):
            return SampleError(f"'{path}' is a URL, and tables name files", "Download the images first.")
        if not self.allow_outside:
            return SampleError(
                f"the path '{path}' leads outside the dataset's folder",
                "If you trust the table, give --allow-outside-paths.",
            )
        location = os.path.normpath(os.path.join(self.tree.location, base, path))
        if storage.is_url(self.tree.location) or not os.path.isfile(location):
            return SampleError(
                f"the table names '{path}', and there is no such file", "Restore it, or remove the row."
            )
        return Unlisted(location, *storage.stamp(location), None)


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\u00a0", " ")
