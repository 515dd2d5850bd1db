"""The files that a PATH stands for, and the checks of each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from converter import storage
from converter.dataset.format_table import writer_class
from converter.dataset.opening import format_of
from converter.dataset.selection.splits import splits_to_choose_from
from converter.dataset.view import open_view, view_splits
from converter.errors import DataError, UsageError
from converter.options import Options
from converter.reports.verify.beton import BetonChecks
from converter.reports.verify.checks import Checks
from converter.reports.verify.recordio import RecordIOChecks
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.storage.formats.shards import SHARD_INDEX, Shard, parse_index
from converter.storage.patterns import expand, is_pattern

_CHECKS: dict[str, Callable[[File, bool], Checks]] = {
    "beton": lambda file, deep: BetonChecks(file.origin, deep),
    "recordio": lambda file, deep: RecordIOChecks(file.origin, deep, file.options.encoding),
}
"""The formats with checks of their own. Any other is read as a conversion reads it."""


@dataclass(frozen=True, eq=False)
class File:
    """What is open at one time: a file, or one split of any other source."""

    origin: Any
    options: Options
    split: str | None = None
    """Set only if the source has several."""
    is_whole: bool = False
    """Whether all of it is checked, whatever fields and samples the options choose."""
    set_folder: str | None = None
    listed: Shard | None = None
    """What the index of its set says of it."""
    start: int = 0
    """The position of its first sample in its set."""

    @property
    def location(self) -> str | None:
        return self.origin if isinstance(self.origin, str) else None

    def open(self, deep: bool) -> Checks:
        if is_missing(self.origin):
            remedy = "Copy or convert the whole set again" if self.listed else "Check the path"
            raise DataError(f"{self.origin} is missing. {remedy}.")
        if own_checks := _own_checks(self.origin, self.options):
            return own_checks(self, deep)
        return Checks(open_view([self.origin], self.options), deep)


def expanded(origins: list[Any]) -> list[Any]:
    """With each brace pattern replaced by the locations that it names."""
    found: list[Any] = []
    for origin in origins:
        found += expand(origin) if _is_stored(origin) and is_pattern(origin) else [origin]
    return found


def is_missing(origin: Any) -> bool:
    return _is_stored(origin) and not storage.exists(origin)


def files_of(origin: Any, options: Options) -> list[File]:
    if _is_set(origin):
        return list(_shards(origin, Options(allow_outside_paths=options.allow_outside_paths)))
    if _own_checks(origin, options):
        return [File(origin, options, is_whole=True)]
    splits = [options.split] if options.split else view_splits([origin], options)
    if len(splits) <= 1 and not options.split:
        splits = splits_to_choose_from(origin, options)
    if len(splits) <= 1:
        return [File(origin, options)]
    return [File(origin, options.replace(split=split), split) for split in splits]


def _is_stored(origin: Any) -> bool:
    return isinstance(origin, str) and not origin.startswith("hf://")


def _is_set(origin: Any) -> bool:
    return (
        _is_stored(origin) and storage.is_folder(origin) and storage.exists(storage.join(origin, SHARD_INDEX))
    )


def _shards(folder: str, options: Options) -> Iterator[File]:
    index, start = storage.join(folder, SHARD_INDEX), 0
    for shard in parse_index(storage.read_file(index, MAX_MANIFEST_BYTES), index):
        location = storage.join(folder, shard.name)
        yield File(location, options, is_whole=True, set_folder=folder, listed=shard, start=start)
        start += shard.samples


def _own_checks(origin: Any, options: Options) -> Callable[[File, bool], Checks] | None:
    if not _is_stored(origin) or storage.is_folder(origin):
        return None
    if not options.from_:
        with suppress(DataError):
            return _CHECKS.get(format_of(origin).name)
    # By any of its names, or by the suffix: damage to its first bytes hides a file's format.
    with suppress(UsageError):
        return _CHECKS.get(writer_class(origin, options.from_).format)
    return None
