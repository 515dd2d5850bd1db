"""What the writers of folders share: safe file names, and turning stored samples into files."""

import re
import shutil
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path

from converter import storage
from converter.errors import printable
from converter.storage.formats.signatures import IMAGE_SUFFIXES
from converter.writers.base import PlacedSamples

MAX_DEPTH = 5
SOURCE_NUMBERS = re.compile("^([0-9]+:)+")
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"\\|?*\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]')
# Windows' devices, and names that mean something to those who read the folder.
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?|metadata\.(csv|tsv|jsonl|parquet)|readme\.md|(state|dataset_dict)\.json"
    r"|@eadir|\$recycle\.bin|lost\+found|system volume information",
    re.IGNORECASE,
)
_MAX_NAME_BYTES = 160
_BLOCK_BYTES = 4096
_FILES_AT_ONCE = 256

Files = list[tuple[str, bytes | memoryview]]
"""Paths below the folder, each with its content."""


def room_of_files(payloads: Sequence[bytes], files_of_each: int) -> int:
    """A file takes whole blocks, which counts when images are small."""
    least = files_of_each * _BLOCK_BYTES
    return sum(max(len(each) + least // 2, least) for each in payloads)


def empty_folder(data: Path) -> Path:
    top = data.with_name("folder")
    shutil.rmtree(top, ignore_errors=True)
    top.mkdir()
    return top


def stored_payloads(data: Path, placed: Iterable[PlacedSamples]) -> Iterator[list[bytes]]:
    """A few at a time."""
    stored = storage.RandomFile(str(data))
    for run in placed:
        for start in range(0, len(run.sizes), _FILES_AT_ONCE):
            part = slice(start, start + _FILES_AT_ONCE)
            yield stored.read_ranges(run.offsets[part].tolist(), run.sizes[part].tolist())


def create_files(top: Path, files: Files) -> None:
    def create(file: tuple[str, bytes | memoryview]) -> None:
        with (top / file[0]).open("xb") as opened:
            opened.write(file[1])

    storage.gather(create, files)


class FileNames:
    """Paths that stay below the folder, and differ even on a disk that ignores case."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._taken: dict[str, int] = {}
        self._folders: dict[tuple[str, str], str] = {}
        self._renamed = 0
        self._first_renamed = ""

    def claim(self, key: str, field: str | None, suffix: str) -> str:
        *folders, name = key.split("/")
        stem, dot, given = name.rpartition(".")
        if not dot or f".{given.lower()}" not in IMAGE_SUFFIXES:
            stem = name
        elif field is None and (given.lower(), suffix) in ((suffix, suffix), ("jpeg", "jpg")):
            suffix = given
        stem = stem if field is None else f"{stem}.{field}"
        parent = ""
        for folder in [each for each in folders if each not in ("", ".")][-MAX_DEPTH:]:
            if (parent, folder) not in self._folders:
                self._folders[parent, folder] = self._free(parent + safe_name(folder), "") + "/"
                (self._top / self._folders[parent, folder]).mkdir()
            parent = self._folders[parent, folder]
        path = self._free(parent + safe_name(stem), f".{suffix}")
        if path != "/".join([*folders, f"{stem}.{suffix}"]):
            self._note_renamed(key, path)
        return path

    def claim_stem(self, key: str, folder: str) -> str:
        """A name that is free in `folder` with any suffix, for the last part of `key`."""
        name = SOURCE_NUMBERS.sub("", key).rpartition("/")[2]
        stem, dot, suffix = name.rpartition(".")
        stem = stem if dot and f".{suffix.lower()}" in IMAGE_SUFFIXES else name
        free = self._free(f"{folder}/{safe_name(stem)}", "").rpartition("/")[2]
        if free != stem:
            self._note_renamed(key, free)
        return free

    def _note_renamed(self, key: str, path: str) -> None:
        self._renamed += 1
        self._first_renamed = self._first_renamed or f"'{printable(key)}' is '{path}'"

    def _free(self, stem: str, suffix: str) -> str:
        first = _folded(stem + suffix)
        for number in count(self._taken.get(first, 0) + 1):
            path = stem + suffix if number == 1 else f"{stem}~{number}{suffix}"
            if _folded(path) not in self._taken:
                break
        self._taken |= {_folded(path): 1, first: number}
        return path

    def warnings(self) -> Iterator[str]:
        if self._renamed:
            yield f"Unsafe or taken file names were changed ({self._renamed:,}): {self._first_renamed}."


def safe_name(name: str) -> str:
    name = _UNSAFE.sub("_", name).replace("/", "_").encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    # Readers pass over names that begin with a dot or two underscores, and Windows drops a closing dot.
    name = re.sub("^_+", "_", re.sub("^[. ]+|[. ]+$", "_", name)) or "_"
    return f"_{name}" if _RESERVED.fullmatch(name) else name


def _folded(path: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", path).casefold())
