"""Which files a conversion writes, and whether it may."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from converter import storage
from converter.errors import OutputError, UsageError
from converter.format_table import writer_class
from converter.formats.shards import SHARD_INDEX
from converter.options import Options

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


def targets_of(dest: str, options: Options) -> list[str]:
    """DEST, its side files, and last the list of rejected samples."""
    kind = writer_class(dest, options.to)
    dest = dest.rstrip("/")
    if os.path.basename(dest) in ("", ".", ".."):
        raise UsageError(f"DEST must end in the name of the output, and {dest or '/'!r} does not.")
    if kind.folder_marks and options.shard_size:
        raise UsageError("A folder of images has no shards. Leave out --shard-size, or write a .tar.")
    if kind.folder_marks and storage.is_url(dest):
        raise UsageError("A folder of images cannot appear in object storage all at once. Write a .tar.")
    targets = [dest, *kind.side_files(dest), dest + ".rejects.jsonl"]
    if dest in targets[1:]:
        raise UsageError(f"{dest} is the name of one of its own side files. Give DEST another suffix.")
    return targets


def check_replaceable(targets: Sequence[str], options: Options) -> None:
    marks = writer_class(targets[0], options.to).folder_marks
    is_remote = storage.is_url(targets[0])
    for target in filter(storage.exists if is_remote else os.path.lexists, targets):
        if storage.is_folder(target):
            names = [entry.name for entry in storage.scan(target)] if is_remote else os.listdir(target)
            if not names and (marks or options.shard_size):
                continue
            if target != targets[0] or not _is_ours(target, names, marks):
                raise OutputError(f"{target} is a folder that converter did not write. Choose another DEST.")
        elif not is_remote and not os.path.isfile(target) and not os.path.islink(target):
            raise OutputError(f"{target} is not an ordinary file. Choose another DEST.")
        if not options.overwrite:
            raise OutputError(f"{target} exists. Give --overwrite to replace it, or choose another DEST.")


def _is_ours(folder: str, names: list[str], marks: Sequence[str]) -> bool:
    if marks:
        return all(mark in names for mark in marks)
    shard = re.compile(re.escape(Path(folder).stem) + r"-\d{5}-of-\d{5}(\.|$)")
    # Replacing it deletes all that it holds.
    return bool(names) and all(name == SHARD_INDEX or name[0] == "." or shard.match(name) for name in names)


def check_apart(targets: Sequence[str], sources: Iterable[str]) -> None:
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
