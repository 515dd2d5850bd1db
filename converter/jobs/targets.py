"""Which files a conversion writes, and whether it may."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from converter import storage
from converter.dataset.format_table import writer_class
from converter.errors import OutputError, UsageError
from converter.jobs.ownership import check_ours, files_below
from converter.options import Options
from converter.storage.formats.shards import SHARD_INDEX

_SPLIT = "{split}"
_NEVER_READ_FROM_A_FOLDER = (
    ".beton",
    ".rec",
    ".idx",
    ".lst",
    ".manifest.json",
    ".rejects.jsonl",
    ".npy",
    ".keys.txt",
    ".fields.jsonl",
)


def names_splits(dest: str) -> bool:
    return _SPLIT in dest


def dest_of_split(dest: str, split: str) -> str:
    if "/" in split or split in ("", ".", ".."):
        raise UsageError(
            f"The split {split!r} cannot be part of a file name. Convert it alone, with --split."
        )
    return dest.replace(_SPLIT, split)


@dataclass(frozen=True)
class Targets:
    """The locations that one output takes."""

    dest: str
    sides: list[str]
    """The files beside it. The list of rejected samples is the last."""
    former_sides: list[str]
    """If DEST is a set of shards: the side files of the single file that it may replace."""
    is_folder: bool

    def __iter__(self) -> Iterator[str]:
        return iter([self.dest, *self.sides])


def targets_of(dest: str, options: Options) -> Targets:
    kind = writer_class(dest, options.to)
    dest = dest.rstrip("/")
    if os.path.basename(dest) in ("", ".", ".."):
        raise UsageError(f"DEST must end in the name of the output, and {dest or '/'!r} does not.")
    if kind.is_folder and options.shard_size:
        raise UsageError("A folder of images has no shards. Leave out --shard-size, or write a .tar.")
    if kind.is_folder and storage.is_url(dest):
        raise UsageError("A folder of images cannot appear in object storage all at once. Write a .tar.")
    sides, rejects = kind.side_files(dest), dest + ".rejects.jsonl"
    if dest in sides:
        raise UsageError(f"{dest} is the name of one of its own side files. Give DEST another suffix.")
    real = _followed(dest)
    if options.shard_size:
        return Targets(real, [_followed(rejects)], kind.side_files(real), is_folder=True)
    sides = list(map(_side_file, sides, kind.side_files(real)))
    return Targets(real, [*sides, _followed(rejects)], [], kind.is_folder)


def _followed(target: str) -> str:
    """A link stays as it is, and what it leads to is replaced."""
    if not os.path.islink(target):
        return target
    real = os.path.realpath(target)
    if os.path.islink(real) or not os.path.isdir(os.path.dirname(real)):
        raise OutputError(f"{target} is a link to {real}, which cannot be reached. Fix or remove the link.")
    return real


def _side_file(beside_link: str, beside_real: str) -> str:
    """No side file of the old output may be left, under either of DEST's names."""
    if beside_link == beside_real or not os.path.lexists(beside_real):
        return _followed(beside_link)
    if os.path.lexists(beside_link) and os.path.realpath(beside_link) != os.path.realpath(beside_real):
        raise OutputError(
            f"DEST is a link, and both {beside_link} and {beside_real} belong to it. "
            "Make the first a link too, or remove one."
        )
    return _followed(beside_real)


def check_replaceable(targets: Targets, overwrite: bool, also_ours: Collection[str] = ()) -> None:
    """`also_ours` are files within DEST that an interrupted publication left without an index."""
    is_remote = storage.is_url(targets.dest)
    for target in filter(storage.exists if is_remote else os.path.lexists, targets):
        if storage.is_folder(target):
            is_empty = next(files_below(target), None) is None
            if target != targets.dest or (is_empty and not targets.is_folder):
                raise OutputError(f"{target} is a folder that converter did not write. Choose another DEST.")
            if is_empty:
                continue
            check_ours(target, also_ours)
        elif not is_remote and not os.path.isfile(target) and not os.path.islink(target):
            raise OutputError(f"{target} is not an ordinary file. Choose another DEST.")
        if not overwrite:
            raise OutputError(f"{target} exists. Give --overwrite to replace it, or choose another DEST.")


def last_file_of(dest: str) -> str:
    """The file that changes last, with each append and each replacement."""
    return storage.join(dest, SHARD_INDEX) if storage.is_folder(dest) else dest


def stamp_of(dest: str) -> list[Any] | None:
    try:
        return list(storage.stamp(last_file_of(dest)))
    except FileNotFoundError:
        return None


def size_of(dest: str) -> int:
    """Of a file, or of all the files below a folder."""
    if not storage.is_folder(dest):
        return storage.stamp(dest)[0]
    entries = storage.scan(dest)
    return sum(size_of(storage.join(dest, each.name)) if each.is_folder else each.size for each in entries)


def check_apart(targets: Collection[str] | Targets, sources: Iterable[str]) -> None:
    """Refuse to write over a source, or over a folder that holds one."""
    sources = list(sources)
    for name in filter(storage.is_url, targets):
        for url in sources:
            if f"{url}/".startswith(f"{name}/"):
                raise UsageError(f"Writing {name} would overwrite the source {url}. Choose another DEST.")
    existing = [Path(source).resolve() for source in sources if os.path.exists(source)]
    for name in filter(os.path.exists, targets):
        target = Path(name).resolve()
        for source in existing:
            is_inside = source in target.parents and not name.endswith(_NEVER_READ_FROM_A_FOLDER)
            if is_inside or target in source.parents or target.samefile(source):
                raise UsageError(f"Writing {name} would overwrite the source {source}. Choose another DEST.")
