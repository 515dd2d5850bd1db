"""The hidden folder beside DEST in which an output is made, and from which it is published."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from converter.errors import OutputError
from converter.jobs.locks import Lock
from converter.jobs.ownership import are_our_side_files, foreign_files
from converter.jobs.plan import differences
from converter.jobs.targets import Targets, check_replaceable
from converter.storage.writing import flush, remove, write_file

_PATIENCE_SECONDS = 3
_PATIENCE_WITH_ORPHANS = 120
"""The workers of a killed run hold the lock until they have finished their chunk."""


class Staging:
    """Locked for one run."""

    def __init__(self, targets: Targets, overwrite: bool) -> None:
        self.targets, self._overwrite = targets, overwrite
        self._name, self._dest = targets.dest, Path(targets.dest)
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

    def check_replaceable(self) -> None:
        """A run that had begun to replace the targets may go on without --overwrite."""
        if not self.is_publishing:
            check_replaceable(self.targets, self._overwrite)
        elif (main := self._ready_files()[0]) and main.exists():
            check_replaceable(self.targets, overwrite=True)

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
            self.check_replaceable()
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
        main, *sides = (name and self.folder / name for name in _read_json(self.folder / "ready.json"))
        # The first release listed a set's former side files too.
        return [main, *sides[-len(self.targets.sides) :]]

    def publish(self) -> None:
        """Move the output into place. DEST comes last, so it never stands beside another run's side files."""
        dest = self._dest
        main, *sides = self._ready_files()
        if not main or not main.exists():
            return
        (self.folder / "publishing").touch()
        flush(self.folder)
        has_sides = any(sides) or any(map(os.path.lexists, self.targets.sides))
        if (has_sides or main.is_dir() or dest.is_dir()) and os.path.lexists(dest):
            self._remove_replaced()
            os.replace(dest, self.folder / "replaced")
            flush(dest.parent)
        if (self.folder / "replaced").is_file() and are_our_side_files(self.targets.former_sides):
            for former in self.targets.former_sides:
                remove(former)
        for side, target in zip(sides, map(Path, self.targets.sides), strict=True):
            if side is None:
                target.unlink(missing_ok=True)
            elif side.exists():
                os.replace(side, target)
        if has_sides:
            flush(dest.parent)
        os.replace(main, dest)
        flush(dest.parent)
        self._remove_replaced()

    def _remove_replaced(self) -> None:
        """Delete the old output, unless somebody added to it just before it was moved here."""
        old, obsolete = self.folder / "replaced", self.folder / "obsolete"
        if old.is_dir() and not old.is_symlink() and foreign_files(str(old)):
            kept = self._dest.with_name(f"{self._dest.name}.old-{os.urandom(3).hex()}")
            os.rename(old, kept)
            self.warnings.append(f"The old {self._name} holds files of yours, and is kept as {kept}.")
        elif os.path.lexists(old):
            remove(str(obsolete))
            # Half deleted, it would lack the index that shows it to be ours.
            os.rename(old, obsolete)
        remove(str(obsolete))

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
        self._remove_replaced()
        # The plan goes first, so that a half-cleared folder is never taken for finished work.
        for path in (self.folder / "plan.json", self.folder / "publishing", *self.folder.iterdir()):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif path.name != "lock":
                path.unlink(missing_ok=True)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
