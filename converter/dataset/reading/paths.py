"""Finding the files that a table's rows name."""

from __future__ import annotations

import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from converter import storage
from converter.dataset.detect.files import bare_name, base_name, stem
from converter.dataset.detect.splits import is_split, kind_of
from converter.dataset.reading.folder import Folder
from converter.errors import DataError, SampleError, quote_names
from converter.storage.formats.signatures import has_image_suffix

_SAMPLED = 500
_SEVERAL = -1
SEVERAL_MATCH = "several files match"
_MOST_ZEROS = 16
_DRIVE = re.compile(r"[A-Za-z]:/|//")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
"""What Label Studio puts before the name of an uploaded file."""


class Unlisted(NamedTuple):
    """A file that a row names and the walk did not take."""

    path: str
    size: int
    version: int | str
    offset: int | None
    """None for a file outside the folder; `path` is then its whole location."""


Found = int | Unlisted | SampleError | None
"""A file of the listing, another file, the reason why there is none, or None for a blank."""

_Lookup = Callable[[str], int | None]


class Matcher:
    """Tables name files by path, by a path from elsewhere, by bare name or by name without its suffix.

    One of these ways is chosen for a whole column. Trying each in turn on every row would give a row
    whose file is missing some other file of that name.
    """

    def __init__(self, folder: Folder, files: NDArray[Any]) -> None:
        self._folder, self.tree = folder, folder.tree
        self._exact = dict(zip(folder.listing.paths(files), files.tolist(), strict=True))
        self._namesakes: dict[str, list[tuple[str, int]]] = {}
        self._tails: dict[tuple[str, int, bool], dict[str, int]] = {}

    def names_image(self, value: Any) -> bool:
        """Whether this may be the name of an image, with or without its folder and its suffix."""
        if not isinstance(value, str) or len(value) > 4096:
            return False
        name = base_name(value.strip().replace("\\", "/"))
        return has_image_suffix(name) or _folded(name) in self._index("", 1, True)

    def share_found(self, values: Sequence[Any], base: str) -> float:
        sample = self._sample(values)
        return self._best_way(sample, base)[0] / max(len(sample), 1)

    def find(self, values: Sequence[Any], base: str, warnings: list[str]) -> list[Found]:
        """The file of each value, for a table in the folder `base`."""
        exact = self._exact
        found: list[Any] = [exact.get(base + value) if isinstance(value, str) else None for value in values]
        rest = [at for at, value in enumerate(values) if found[at] is None and value not in (None, "")]
        if rest:
            _, way, note = self._best_way(self._sample(values), base)
            warnings += filter(None, [note])
            claimed: dict[int, str] = {}
            for at in rest:
                found[at] = self._find(values[at], base, way)
                path = _folded(self._cleaned(str(values[at])))
                if isinstance(found[at], int) and (other := claimed.setdefault(found[at], path)) != path:
                    self._check_same(other, path, found[at])
        return found

    def folder_names(self) -> set[str]:
        return {name for path in self._folder.listing.folders for name in path.split("/")[:-1]}

    def find_within(self, values: Sequence[Any], folders: Sequence[Any]) -> list[int | None]:
        """By the file's name, and the name of any folder around it."""
        if not self._namesakes:
            for path, file in self._exact.items():
                self._namesakes.setdefault(_folded(bare_name(path)).lstrip("0"), []).append((path, file))

        def one(value: Any, folder: Any) -> int | None:
            name, folder = _folded(self._cleaned(str(value))), _folded(str(folder))
            alike = self._namesakes.get(
                (bare_name(name) if has_image_suffix(name) else base_name(name)).lstrip("0"), []
            )
            found = [
                file
                for path, file in alike
                if any(_is_same_folder(each, folder) for each in path.split("/")[:-1])
            ]
            return found[0] if len(found) == 1 else None

        return list(map(one, values, folders))

    def _check_same(self, one: str, other: str, file: int) -> None:
        if "/" in one and "/" in other and not (one.endswith(other) or other.endswith(one)):
            raise DataError(
                f"The paths {quote_names([one, other])} both lead to {self._folder.listing.path(file)!r} by "
                "their last names. Write them from the top of SOURCE."
            )

    def _sample(self, values: Sequence[Any]) -> list[str]:
        picked = values[:: len(values) // _SAMPLED + 1]
        return [self._cleaned(str(value)) for value in picked if type(value) in (str, int) and value != ""]

    def _cleaned(self, value: str) -> str:
        path = value.strip().removeprefix("file://").replace("\\", "/")
        return path if storage.is_url(path) else posixpath.normpath(path)

    def _best_way(self, sample: list[str], base: str) -> tuple[int, _Lookup, str]:
        best: tuple[int, int, _Lookup, str] = (0, 0, lambda path: self._as_given(path, base), "")
        for ways in self._ways(sample, base):
            for way, note in ways:
                found = [file for file in map(way, sample) if file is not None]
                counts = len(found), len(found) - found.count(_SEVERAL)
                best = (*counts, way, note) if counts > best[:2] else best
                if best[1] == len(sample):
                    break
            if best[0]:
                break
        return best[0], best[2], best[3]

    def _ways(self, sample: list[str], base: str) -> Iterator[list[tuple[_Lookup, str]]]:
        """In groups, each looser than the last. One is tried only if those before it find nothing."""
        yield [(lambda path: self._as_given(path, base), ""), (lambda path: self._as_given(path, ""), "")]
        below = base if any(path.startswith(base) for path in self._exact) else ""
        prefix, note = self._foreign_prefix(sample, below)

        def without_prefix(path: str) -> int | None:
            return self._as_given(path[len(prefix) :], below) if path.startswith(prefix) else None

        yield [
            *([(without_prefix, note)] if prefix else []),
            (lambda path: self._by_tail(path, below, bare=False), ""),
            (lambda path: self._by_tail(path, below, bare=True), ""),
            (lambda path: self._by_number(path, below), ""),
        ]
        note = "The table's paths are not those of the files, which were found by their names."
        yield [(lambda path, n=parts: self._by_end(path, n, base), note) for parts in (3, 2, 1)]  # type: ignore[misc]
        yield [(lambda path: self._by_end(path, 1, base, loosely=True), note)]

    def _within(self, path: str, base: str) -> str | None:
        """The path from the top of the tree; None if it leads outside."""
        if path.startswith("/") or storage.is_url(path) or _DRIVE.match(path):
            top = storage.join(self.tree.location, "")
            return path[len(top) :] if path.startswith(top) else None
        whole = posixpath.normpath(base + path)
        return None if whole.partition("/")[0] == ".." else whole

    def _as_given(self, path: str, base: str) -> int | None:
        if (whole := self._within(path, base)) is None:
            return None
        file = self._exact.get(whole)
        if file is None and has_image_suffix(whole):
            # As a mask's, which is no sample.
            file = self._folder.listing.find(whole)
        return self._index("", 0, False).get(_folded(whole)) if file is None else file

    def _by_tail(self, path: str, base: str, *, bare: bool) -> int | None:
        return self._index(base, path.count("/") + 1, bare).get(_folded(path))

    def _by_number(self, path: str, base: str) -> int | None:
        """Spreadsheets drop the zeros of 00001."""
        if not path.isdecimal():
            return None
        stems = self._index(base, 1, True)
        found = [stems[name] for zeros in range(_MOST_ZEROS) if (name := "0" * zeros + path) in stems]
        return _SEVERAL if len(found) > 1 else next(iter(found), None)

    def _by_end(self, path: str, parts: int, base: str, loosely: bool = False) -> int | None:
        """By the last names of a path from another machine. `loosely` also lets the suffix differ."""
        names = path.split("/")
        head, tail = "".join(f"{name}/" for name in names[:-parts]), "/".join(names[-parts:])
        if len(names) < parts or not has_image_suffix(tail):
            return None
        index, tail = self._index("", parts, loosely), _folded(stem(tail) if loosely else tail)
        file = index.get(tail, index.get(_UPLOAD_PREFIX.sub("", tail)))
        if file is None or not (storage.is_url(head) or self._may_stand_for(head, base)):
            return None
        if file != _SEVERAL and (theirs := set(filter(None, map(kind_of, names[-3:-1])))):
            # The paths of another split name other files, however alike.
            own = [base_name(self.tree.location), *self._folder.listing.path(file).split("/")[:-1]]
            if (ours := set(filter(None, map(kind_of, own)))) and not ours & theirs:
                return None
        return file

    def _index(self, base: str, parts: int, bare: bool) -> dict[str, int]:
        """The files below `base` by their last `parts` names (0: all), as Windows and macOS compare them."""
        if (base, parts, bare) not in self._tails:
            index: dict[str, int] = {}
            for path, file in self._exact.items():
                if path.startswith(base) and path.count("/") + 1 >= parts:
                    tail = _folded("/".join((stem(path) if bare else path).split("/")[-parts:]))
                    index[tail] = _SEVERAL if tail in index else file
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
        prefixes = named or [
            each for each in possible if not (is_split(each.split("/")[-2]) and is_split(own))
        ]
        if not prefixes or (len(prefixes) > 1 and prefixes[0].count("/") == prefixes[1].count("/")):
            return "", ""
        if named and not prefixes[0].startswith("/"):
            return prefixes[0], ""
        shown = quote_names(prefixes[:1])
        return prefixes[
            0
        ], f"The table's paths begin with {shown}, which was taken for {self.tree.name(base)}."

    def _may_stand_for(self, prefix: str, base: str) -> bool:
        """A folder that exists stands for itself alone."""
        if storage.is_url(prefix):
            return False
        if not prefix.startswith("/") and ".." not in prefix.split("/"):
            return True
        folder = storage.join(self.tree.location, base)
        meant = os.path.join(folder, prefix)
        return not os.path.isdir(meant) or (os.path.isdir(folder) and os.path.samefile(meant, folder))

    def _find(self, value: Any, base: str, way: _Lookup) -> Found:
        if isinstance(value, SampleError):
            return value
        if type(value) not in (str, int):
            return SampleError(f"{str(value)[:60]} is not a file name", "Fix the row.")
        path = self._cleaned(str(value))
        file = way(path)
        if file == _SEVERAL:
            return SampleError(
                f"{SEVERAL_MATCH} '{value}'",
                "Write whole paths in the table, or choose the images with --files.",
            )
        if file is not None:
            return file
        if (whole := self._within(path, base)) is None:
            return self._outside(path, base)
        if (file := self._folder.listing.find(whole)) is not None:
            return file
        if not self.tree.holds(whole):
            return _missing(value)
        return Unlisted(whole, *self.tree.look_up([whole])[0])

    def _outside(self, path: str, base: str) -> Found:
        if storage.is_url(path):
            return SampleError(
                f"'{path}' is a URL, and no file has its name", "Give the table alone, and --download."
            )
        if not self._folder.options.allow_outside_paths:
            return SampleError(
                f"the path '{path}' leads outside the dataset's folder",
                "If you trust the table, give --allow-outside-paths.",
            )
        location = os.path.normpath(os.path.join(self.tree.location, base, path))
        if storage.is_url(self.tree.location) or not os.path.isfile(location):
            return _missing(path)
        return Unlisted(location, *storage.stamp(location), None)


def _is_same_folder(name: str, value: str) -> bool:
    return _folded(name) == value or (is_split(value) and kind_of(name) == kind_of(value))


def _missing(value: Any) -> SampleError:
    return SampleError(
        f"the table names '{value}', and there is no such file", "Restore it, or remove the row."
    )


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\u00a0", " ")
