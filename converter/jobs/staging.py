"""The hidden folder in which an output is made, and from which it is published."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from converter import storage
from converter.errors import OutputError, printable, quote_names
from converter.jobs.locks import Lock
from converter.jobs.plan import differences
from converter.jobs.receipts import Tally
from converter.jobs.targets import Targets, stamp_of
from converter.process.mapping.opened_files import LOG, changes_in
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.schema.manifest import fingerprint
from converter.storage.formats.shards import SHARD_INDEX, head_of, parse_index
from converter.storage.writing import read_if_present, remove, size_if_present, write_file

if TYPE_CHECKING:
    from converter.storage.uploads import Upload

_PATIENCE_SECONDS = 3
_PATIENCE_WITH_ORPHANS = 120
"""The workers of a killed run hold the lock until their last write has returned."""
_MARKS = ("plan.json", "publishing", "ready.json", "tally.json")


class BuiltOutput(NamedTuple):
    """A complete output, safe on the disk."""

    files: Sequence[Path | None]
    """What becomes each target. None: that target must not exist."""
    tally: Tally
    uploads: Sequence[Upload] = ()
    """Shards that are in object storage already, unseen."""


class Staging(ABC):
    """The hidden folder of one output, locked for one run. New outputs and appends are published from it."""

    def __init__(self, targets: Targets, overwrite: bool, appends: bool, folder: Path) -> None:
        self.targets, self.overwrite, self.appends, self.folder = targets, overwrite, appends, folder
        self.set_folder = folder / "set"
        """Where shards are gathered."""
        self.opened_files = folder / LOG
        self.plan_id = ""
        """The fingerprint of the plan, once the folder is claimed."""
        self.warnings: list[str] = []

    def __enter__(self) -> Staging:
        self._lock = lock = Lock(self.folder / "lock")
        started = time.monotonic()
        while not lock.try_acquire():
            if time.monotonic() - started > (
                _PATIENCE_WITH_ORPHANS if lock.is_orphaned() else _PATIENCE_SECONDS
            ):
                raise OutputError(
                    f"Another run is writing {self.targets.dest}. Wait for it, or choose another DEST."
                )
            time.sleep(0.05)
        try:
            # Either a run died while it cleared the folder, or what it published has been deleted.
            if not (self.folder / "plan.json").exists() or (
                self.is_published and not storage.exists(self.targets.dest)
            ):
                self.clear()
            self._settle_other_runs()
        except BaseException:
            lock.release()
            raise
        if not lock.is_real:
            self.warnings.append(f"{self.folder.parent} has no file locks. Start only one run for each DEST.")
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _settle_other_runs(self) -> None:
        """Those of other machines, if this folder is not theirs too."""
        return

    @abstractmethod
    def check_writable(self) -> None: ...

    def check_replaceable(self) -> None:
        if self.is_published:
            return
        if self.appends and self.extends_dest:
            self._check_unchanged()
        else:
            self._check_overwriting()

    @abstractmethod
    def _check_overwriting(self) -> None: ...

    def _check_unchanged(self) -> None:
        """DEST must still be what the append began with."""
        dest, main = self.targets.dest, self.ready_files()[0]
        if stamp_of(dest) != self.claimed["extends"]["stamp"]:
            is_half_done = self.is_publishing and main
            if not (main and is_half_done and _is_our_doing(dest, main)):
                remedy = f"Delete {self.folder}, and repeat" if is_half_done else "Repeat"
                raise OutputError(
                    f"{dest} was changed by another run during this append. {remedy} the command."
                )
        elif not self.is_publishing and (added := self.added_shards()):
            taken = sorted(added.intersection(entry.name for entry in storage.scan(dest)))
            if taken:
                raise OutputError(
                    f"{dest} holds {quote_names(taken)}, which its index does not list, and new shards need "
                    "those names. An append that was given up leaves such files. Move them away, and repeat "
                    "the command."
                )

    def added_shards(self) -> set[str]:
        """The names of the files that a ready append adds to a set, and does not replace."""
        main = self.ready_files()[0]
        if not main or not main.is_dir():
            return set()
        index = main / SHARD_INDEX
        sent = (url.rpartition("/")[2] for url in read_json(self.folder / "sent.json") or ())
        return {*os.listdir(main), *sent} - {
            SHARD_INDEX,
            head_of(parse_index(index.read_bytes(), str(index))),
        }

    @abstractmethod
    def publish(self) -> None:
        """Put the ready files in place, unless `is_published`. An interrupted call can be repeated."""

    def start_upload(self, name: str) -> Upload:
        """Of a file of the set, if DEST is in object storage."""
        raise NotImplementedError

    @property
    def claimed(self) -> dict[str, Any]:
        """The identity of the plan whose work the folder holds."""
        return read_json(self.folder / "plan.json") or {}

    @property
    def extends_dest(self) -> bool:
        """Whether that work is an append. A set's files are then only the new ones."""
        return "extends" in self.claimed

    @property
    def is_publishing(self) -> bool:
        """Whether a run has begun to replace the targets."""
        return (self.folder / "publishing").exists()

    @property
    def is_published(self) -> bool:
        """Whether only the clearing up is left."""
        return self.is_publishing and not ((main := self.ready_files()[0]) and main.exists())

    def holds_work(self, at_least: int = 1) -> bool:
        if self.is_publishing or any(self.set_folder.glob("*")):
            return True
        size = 0
        for folder in (self.folder, *self.folder.glob("shards/*")):
            if record := read_json(folder / "shard.json"):
                size += record["bytes"]
            elif size_if_present(folder / "receipts"):
                size += size_if_present(folder / "data") or 0
            if size >= at_least:
                return True
        return False

    def claim(self, identity: dict[str, Any], resumable: bool) -> None:
        """Keep what an earlier run left if it had the same plan, and otherwise start afresh."""
        path = self.folder / "plan.json"
        before = self.claimed
        changes = differences(before, json.loads(json.dumps(identity)))
        if not changes and self.opened_files.exists():
            changes = changes_in(self.opened_files.read_bytes())
        if changes or not resumable:
            if self.is_publishing:
                self.complete_publication()
            elif self.holds_work() and changes:
                dest = self.targets.dest
                self.warnings.append(f"The unfinished work on {dest} is discarded: {'; '.join(changes)}.")
            self.clear()
            write_file(path, json.dumps(identity).encode())
        self.plan_id = fingerprint(identity)

    def complete_publication(self) -> None:
        """That of an interrupted run, whatever its plan was."""
        self.plan_id = fingerprint(self.claimed)
        if self.extends_dest and not self.appends and not self.is_published:
            raise OutputError(
                f"An append to {self.targets.dest} was interrupted at its end. Repeat that command first."
            )
        self.check_replaceable()
        if not self.is_published:
            self.publish()
            # Said at once, since it explains the error that may follow: DEST exists.
            logging.getLogger("converter").warning(
                printable(
                    f"An interrupted run had begun to publish {self.targets.dest}. That was completed first."
                )
            )

    def remove_finished_files(self) -> None:
        """What an interrupted run had made from the data is made again, and needs that room."""
        for path in (*self.folder.glob("data.*"), self.folder / "folder"):
            remove(str(path))

    def size_in_set(self, name: str) -> int | None:
        """Of a shard's file that an interrupted run has gathered."""
        return size_if_present(self.set_folder / name)

    def mark_ready(self, built: BuiltOutput) -> None:
        write_file(self.folder / "tally.json", json.dumps(built.tally.to_json()).encode())
        names = [file and os.path.relpath(file, self.folder) for file in built.files]
        write_file(self.folder / "ready.json", json.dumps(names).encode())

    def ready_files(self) -> list[Path | None]:
        main, *sides = (
            name and self.folder / name for name in read_json(self.folder / "ready.json") or [None]
        )
        # Another version's publication, which must be completed, may list more side files first.
        return [main, *sides[-len(self.targets.sides) :]]

    def ready_tally(self) -> Tally:
        return Tally.from_json(read_json(self.folder / "tally.json"))

    def clear_up(self) -> None:
        """After a run that was killed when it had published."""
        if self.is_published:
            with self:
                self.remove()

    def remove(self) -> None:
        self.clear()
        self._lock.path.unlink(missing_ok=True)
        # From here on the folder may be the next run's.
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def clear(self) -> None:
        marks = [self.folder / name for name in _MARKS]
        rest = [path for path in self.folder.iterdir() if path not in marks and path.name != "lock"]
        # Half-cleared work must never be taken for whole. Once it is published, though, the marks go last:
        # with them, the same command can still end well.
        for path in [*rest, *marks] if self.is_published and marks[3].exists() else [*marks, *rest]:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)


def _is_our_doing(dest: str, main: Path) -> bool:
    """Whether the interrupted publication of `main` has moved DEST away, or has replaced it already."""
    if not main.is_dir():
        return size_if_present(dest) in (None, main.stat().st_size)
    ours, found = (
        read_if_present(storage.join(folder, SHARD_INDEX), MAX_MANIFEST_BYTES) for folder in (str(main), dest)
    )
    return ours in (None, found)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
