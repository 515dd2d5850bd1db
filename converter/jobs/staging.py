"""The hidden folder beside DEST in which an output is made, and from which it is published."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from converter.errors import OutputError
from converter.jobs.plan import differences

_LOCK_PATIENCE_SECONDS = 3
"""The workers of a killed run hold the lock until they have finished their chunk."""


class Staging:
    """Locked for one run. `targets` are DEST and then the files that belong beside it."""

    def __init__(self, targets: Sequence[str]) -> None:
        self.targets = [Path(target) for target in targets]
        self.dest = self.targets[0]
        self.folder = self.dest.with_name(f".{self.dest.name}.partial")
        self._identity = self.folder / "plan.json"
        self._ready = self.folder / "ready.json"
        self.warnings: list[str] = []

    def __enter__(self) -> Staging:
        deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
        while not self._try_lock():
            if time.monotonic() > deadline:
                raise OutputError(f"Another run is writing {self.dest}. Wait for it, or choose another DEST.")
            time.sleep(0.05)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def _try_lock(self) -> bool:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "lock"
        try:
            self._lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The run before us may have removed the folder while we waited.
            if os.path.samestat(os.fstat(self._lock), path.stat()):
                return True
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                self.warnings.append(
                    f"{self.dest.parent} has no file locks. Start only one run for each DEST."
                )
                return True
        os.close(self._lock)
        return False

    @property
    def is_ready(self) -> bool:
        """Whether the output is complete, and only publishing remains."""
        return self._ready.exists()

    @property
    def is_publishing(self) -> bool:
        """Whether an interrupted run had begun to replace the targets."""
        return (self.folder / "publishing").exists()

    def holds_work(self, at_least: int = 1) -> bool:
        receipts, data = self.folder / "receipts", self.folder / "data"
        has_receipts = receipts.exists() and receipts.stat().st_size > 0
        return self.is_publishing or (has_receipts and data.exists() and data.stat().st_size >= at_least)

    def claim(self, identity: dict[str, Any], resumable: bool) -> None:
        """Keep what an earlier run left if it had the same plan, and otherwise start afresh."""
        changes = differences(_read_json(self._identity) or {}, json.loads(json.dumps(identity)))
        if resumable and not changes:
            if not self.is_publishing:
                self._ready.unlink(missing_ok=True)
            return
        if self.is_publishing:
            self.publish()
        elif self.holds_work() and changes:
            self.warnings.append(f"The unfinished work on {self.dest} is discarded: {'; '.join(changes)}.")
        self._clear()
        write_atomically(self._identity, json.dumps(identity).encode())

    def mark_ready(self, files: Sequence[Path | None]) -> None:
        """Note which file becomes each target, once it is on the disk. None: that target must not exist."""
        for file in filter(None, files):
            for path in (file, *(file.rglob("*") if file.is_dir() else ())):
                flush(path)
        names = [file and str(file.relative_to(self.folder)) for file in files]
        write_atomically(self._ready, json.dumps(names).encode())

    def publish(self) -> None:
        """Move the output into place. DEST comes last, so it never stands beside another run's side files."""
        main, *sides = (name and self.folder / name for name in _read_json(self._ready))
        if not main.exists():
            return
        (self.folder / "publishing").touch()
        flush(self.folder)
        has_sides = any(sides) or any(map(os.path.lexists, self.targets[1:]))
        if (has_sides or main.is_dir()) and os.path.lexists(self.dest):
            os.replace(self.dest, self.folder / "replaced")
            flush(self.dest.parent)
        for side, target in zip(sides, self.targets[1:], strict=True):
            if side is None:
                target.unlink(missing_ok=True)
            elif side.exists():
                os.replace(side, target)
        if has_sides:
            flush(self.dest.parent)
        os.replace(main, self.dest)
        flush(self.dest.parent)

    def remove(self) -> None:
        self._clear()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _clear(self) -> None:
        # The marks go first, so that a half-cleared folder is never taken for finished work.
        for path in (self.folder / "publishing", self._ready, self._identity, *self.folder.iterdir()):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif path.name != "lock":
                path.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot flush a folder.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    temporary.write_bytes(data)
    flush(temporary)
    os.replace(temporary, path)


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
