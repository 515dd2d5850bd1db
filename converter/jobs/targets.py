"""Which files a conversion writes, and whether it may."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from converter.errors import OutputError, UsageError
from converter.options import Options
from converter.writers import writer_class

_SPLIT = "{split}"
_NEVER_READ_FROM_A_FOLDER = (".beton", ".rec", ".idx", ".lst", ".manifest.json", ".rejects.jsonl", ".npy")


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
    targets = [dest, *kind.side_files(dest), dest + ".rejects.jsonl"]
    if dest in targets[1:]:
        raise UsageError(f"{dest} is the name of one of its own side files. Give DEST another suffix.")
    return targets


def check_replaceable(targets: Sequence[str], options: Options) -> None:
    is_folder = writer_class(targets[0], options.to).format == "imagefolder"
    for target in filter(os.path.lexists, targets):
        if os.path.isdir(target) and is_folder and not os.listdir(target):
            continue
        if os.path.isdir(target) and not (is_folder and os.path.exists(f"{target}/metadata.jsonl")):
            raise OutputError(f"{target} is a folder that converter did not write. Choose another DEST.")
        if not os.path.isdir(target) and not os.path.isfile(target) and not os.path.islink(target):
            raise OutputError(f"{target} is not an ordinary file. Choose another DEST.")
        if not options.overwrite:
            raise OutputError(f"{target} exists. Give --overwrite to replace it, or choose another DEST.")


def check_apart(targets: Sequence[str], sources: Iterable[str]) -> None:
    """Refuse to write over a source, or over a folder that holds one."""
    existing = [Path(source).resolve() for source in sources if os.path.exists(source)]
    for name in filter(os.path.exists, targets):
        target = Path(name).resolve()
        for source in existing:
            is_inside = source in target.parents and not name.endswith(_NEVER_READ_FROM_A_FOLDER)
            if is_inside or target in source.parents or target.samefile(source):
                raise UsageError(f"Writing {name} would overwrite the source {source}. Choose another DEST.")
