"""The hidden folder beside DEST in which an output is made, and from which it is published."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from converter import storage
from converter.errors import OutputError
from converter.jobs.plan import differences
from converter.storage.writing import flush, remove, write_file

_PATIENCE_SECONDS = 3
_PATIENCE_WITH_ORPHANS = 120
"""The workers of a killed run hold the lock until they have finished their chunk."""


class Lock:
    """A file lock, which ends with the last process that holds it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_real = True
        """False on a file system without locks, where everybody gets it."""

    def try_acquire(self) -> bool:
        try:
            self._open()
        except (FileNotFoundError, FileExistsError):
            # The holder before us removed the folder this moment.
            self._open()
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(self._descriptor), self.path.stat()):
                with contextlib.suppress(OSError):
                    os.pwrite(self._descriptor, f"{os.getpid():<12}{os.uname().nodename:<256}".encode(), 0)
                return True
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                self.is_real = False
                return True
        self.release()
        return False

    def _open(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)

    def release(self) -> None:
        os.close(self._descriptor)

    def is_orphaned(self) -> bool:
        """Whether the process that took it ran on this machine and has died."""
        try:
            pid, host = self.path.read_text().split()
            return host == os.uname().nodename and os.path.isdir("/proc/self") and not _is_running(int(pid))
        except (OSError, ValueError):
            return False


def _is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError:
        return False


class Staging:
    """Locked for one run. `targets` are DEST and then the files that belong beside it."""

    def __init__(self, targets: Sequence[str]) -> None:
        self._name = targets[0]
        self._dest, *self._sides = map(Path, targets)
        self.folder = self._dest.with_name(f".{self._dest.name}.partial")
        self.warnings: list[str] = []

    def __enter__(self) -> Staging:
        self._lock = lock = Lock(self.folder / "lock")
        started = time.monotonic()
        while not lock.try_acquire():
            if time.monotonic() - started > (
                _PATIENCE_WITH_ORPHANS if lock.is_orphaned() else _PATIENCE_SECONDS
            ):
                raise OutputError(
                    f"Another run is writing {self._name}. Wait for it, or choose another DEST."
                )
            time.sleep(0.05)
        if self.is_publishing and self._is_lost():
            self._clear()
        if not lock.is_real:
            self.warnings.append(f"{self.folder.parent} has no file locks. Start only one run for each DEST.")
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def is_publishing(self) -> bool:
        """Whether an interrupted run had begun to replace the targets."""
        return (self.folder / "publishing").exists()

    def check_writable(self) -> None:
        """Here the lock, which lies beside DEST, shows that."""

    def _is_lost(self) -> bool:
        """Whether the output was published by a run that died before clearing up, and has been deleted."""
        main = self._ready_files()[0]
        return not (main and main.exists()) and not os.path.lexists(self._dest)

    def holds_work(self, at_least: int = 1) -> bool:
        stores = [each for each in (self.folder, *self.folder.glob("shards/*")) if _size(each / "receipts")]
        gathered = any(self.folder.glob("set/*"))
        return self.is_publishing or gathered or sum(_size(each / "data") for each in stores) >= at_least

    def claim(self, identity: dict[str, Any], resumable: bool) -> None:
        """Keep what an earlier run left if it had the same plan, and otherwise start afresh."""
        path = self.folder / "plan.json"
        changes = differences(_read_json(path) or {}, json.loads(json.dumps(identity)))
        if resumable and not changes:
            return
        if self.is_publishing:
            self.publish()
        elif self.holds_work() and changes and path.exists():
            self.warnings.append(f"The unfinished work on {self._name} is discarded: {'; '.join(changes)}.")
        self._clear()
        write_file(path, json.dumps(identity).encode())

    def mark_ready(self, files: Sequence[Path | None]) -> None:
        """Note which file becomes each target, once it is on the disk. None: that target must not exist."""
        for file in filter(None, files):
            for path in (file, *(file.rglob("*") if file.is_dir() else ())):
                flush(path)
        names = [file and str(file.relative_to(self.folder)) for file in files]
        write_file(self.folder / "ready.json", json.dumps(names).encode())

    def _ready_files(self) -> list[Path | None]:
        return [name and self.folder / name for name in _read_json(self.folder / "ready.json")]

    def publish(self) -> None:
        """Move the output into place. DEST comes last, so it never stands beside another run's side files."""
        dest = self._dest
        main, *sides = self._ready_files()
        if not main or not main.exists():
            return
        (self.folder / "publishing").touch()
        flush(self.folder)
        has_sides = any(sides) or any(map(os.path.lexists, self._sides))
        if (has_sides or main.is_dir() or dest.is_dir()) and os.path.lexists(dest):
            remove(str(self.folder / "replaced"))
            os.replace(dest, self.folder / "replaced")
            flush(dest.parent)
        for side, target in zip(sides, self._sides, strict=True):
            if side is None:
                target.unlink(missing_ok=True)
            elif side.exists():
                os.replace(side, target)
        if has_sides:
            flush(dest.parent)
        os.replace(main, dest)
        flush(dest.parent)

    def size(self) -> int:
        """Of the published DEST."""
        if self._dest.is_dir():
            return sum(path.stat().st_size for path in self._dest.rglob("*") if path.is_file())
        return self._dest.stat().st_size

    def remove(self) -> None:
        self._clear()
        self._lock.path.unlink(missing_ok=True)
        # From here on the folder may be the next run's.
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def _clear(self) -> None:
        remove(str(self.folder / "replaced"))
        # The plan goes first, so that a half-cleared folder is never taken for finished work.
        for path in (self.folder / "plan.json", self.folder / "publishing", *self.folder.iterdir()):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif path.name != "lock":
                path.unlink(missing_ok=True)


def staging_for(targets: Sequence[str], overwrite: bool) -> Staging:
    if not storage.is_url(targets[0]):
        return Staging(targets)
    from converter.jobs.uploading import RemoteStaging

    return RemoteStaging(targets, overwrite)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
