"""The files that the user's function reads. Its work is reused only while they stay the same."""

from __future__ import annotations

import contextlib
import json
import os
import re
import stat
import sys
import threading
from collections.abc import Iterator
from functools import cache, wraps
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from converter.readers.python.held import held_by
from converter.readers.python.user_code import has_own_process, is_library

LOG = "opened-files"
"""Beside the work: a line of JSON for each `OpenedFile`."""

_WRITING = os.O_WRONLY | os.O_APPEND | os.O_TRUNC
_NOT_DATA = re.compile(r"^/(proc|sys|dev)/|\.pyc?$")
_FILE_NAME = re.compile(r"[^\0\n]{1,1000}\.\w{1,12}")


class OpenedFile(NamedTuple):
    path: str
    stamp: list[int] | None
    """Its size and time of change. None if it was looked for in vain."""
    machine: str
    folder: int | None
    """The inode of its folder, by which another machine knows that it sees the same file."""

    @classmethod
    def now(cls, path: str) -> OpenedFile:
        file, folder = _status(path), _status(os.path.dirname(path))
        stamp = [file.st_size, file.st_mtime_ns] if file and stat.S_ISREG(file.st_mode) else None
        return cls(path, stamp, os.uname().nodename, folder and folder.st_ino)

    def has_changed(self) -> bool:
        """Another machine's own copy, such as that of a model's weights, cannot be judged here."""
        now = OpenedFile.now(self.path)
        return now.stamp != self.stamp and (now.machine == self.machine or now.folder == self.folder)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


class OpenedFiles:
    """Collects the files that the user's function opens in one process."""

    _listening: OpenedFiles | None = None

    def __init__(self) -> None:
        self._new: dict[str, OpenedFile] = {}
        self._known: set[str] = set()
        self._thread = 0

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        _add_audit_hook()
        outer, OpenedFiles._listening, self._thread = OpenedFiles._listening, self, threading.get_ident()
        try:
            yield
        finally:
            OpenedFiles._listening = outer

    def note(self, path: Any, is_written: bool = False) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        path = os.path.abspath(os.fsdecode(path))
        if is_written:
            # Its own logs and caches are no input.
            self._new.pop(path, None)
        elif path not in self._known and not is_library(path) and not _NOT_DATA.search(path):
            self._new[path] = OpenedFile.now(path)
        self._known.add(path)

    def note_named(self, function: Any) -> None:
        """Libraries such as h5py and pyarrow open files where Python does not see it."""
        for value in held_by(function):
            if issubclass(type(value), (str, PurePath)) and _FILE_NAME.fullmatch(str(value)):
                status = _status(str(value))
                if status and stat.S_ISREG(status.st_mode) and status.st_size:
                    self.note(value)

    def include(self, other: OpenedFiles) -> None:
        self._new |= other._new
        self._known |= other._known

    def have_changed(self) -> bool:
        return any(each.has_changed() for each in self._new.values())

    def add_to(self, log: Path) -> None:
        """Those that are new since the last call, without the temporary files that have gone again."""
        new, self._new = self._new.values(), {}
        if kept := [each for each in new if each.stamp is None or os.path.exists(each.path)]:
            with log.open("ab", buffering=0) as file:
                # The line before may have been torn by a kill.
                file.write("".join(f"\n{json.dumps(each)}" for each in kept).encode())
                os.fsync(file.fileno())


@cache
def _add_audit_hook() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    files = OpenedFiles._listening
    if files is None or event not in ("open", "sqlite3.connect"):
        return
    # In the caller's process, the other threads are not the function's.
    if has_own_process() or threading.get_ident() == files._thread:
        files.note(arguments[0], event == "open" and bool(arguments[2] & _WRITING))


def hear_opencv() -> None:
    """`cv2.imread` raises no audit event."""
    if (opencv := sys.modules.get("cv2")) and has_own_process():
        read = opencv.imread

        @wraps(read)
        def imread(filename: Any, *arguments: Any, **keywords: Any) -> Any:
            _hear("open", (filename, "r", os.O_RDONLY))
            return read(filename, *arguments, **keywords)

        vars(opencv)["imread"] = imread


def changes_in(log: bytes) -> list[str]:
    """The first change among the files of a log, in words."""
    for line in log.splitlines():
        # The chunk of a torn line has no receipt.
        with contextlib.suppress(ValueError, TypeError):
            if (opened := OpenedFile(*json.loads(line))).has_changed():
                return [f"{opened.path}, which the function of --map reads, has changed"]
    return []
