"""Publishing on a disk, by renaming from a hidden folder beside DEST."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from converter.jobs.ownership import are_our_side_files, foreign_files
from converter.jobs.staging import Staging
from converter.jobs.targets import Targets, check_replaceable
from converter.storage.formats.shards import SHARD_INDEX
from converter.storage.writing import flush, move, remove


class DiskStaging(Staging):
    """Stages an output beside DEST, and publishes it by renaming."""

    def __init__(self, targets: Targets, overwrite: bool, appends: bool) -> None:
        self._dest = Path(targets.dest)
        super().__init__(targets, overwrite, appends, self._dest.with_name(f".{self._dest.name}.partial"))
        self._replaced = self.folder / "replaced"

    def check_writable(self) -> None:
        """Here the lock, which lies beside DEST, shows that."""

    def _check_overwriting(self) -> None:
        # Side files without DEST may be this run's own, from before an interruption.
        goes_on = self.is_publishing and not os.path.lexists(self._dest)
        check_replaceable(self.targets, self.overwrite or goes_on)

    def publish(self) -> None:
        """DEST, or the index of a set that grows, comes last. Until then readers see nothing new."""
        main, *sides = self.ready_files()
        if not main or not main.exists():
            return
        (self.folder / "publishing").touch()
        flush(self.folder)
        moves = list(zip(sides, map(Path, self.targets.sides), strict=True))
        if self.extends_dest and main.is_dir():
            files = sorted(file for file in main.iterdir() if file.name != SHARD_INDEX)
            moves = [
                *((file, self._dest / file.name) for file in files),
                *(each for each in moves if each[0]),
            ]
            self._move(moves)
            self._move([(main / SHARD_INDEX, self._dest / SHARD_INDEX)])
            main.rmdir()
            return
        keep_rights(self._dest, main)
        self._move_old_away(main, has_sides=any(sides) or any(map(os.path.lexists, self.targets.sides)))
        self._move(moves)
        os.replace(main, self._dest)
        flush(self._dest.parent)
        self._remove_replaced()

    def _move_old_away(self, main: Path, has_sides: bool) -> None:
        """So that it never stands beside new side files. A lone file is replaced in one step instead."""
        dest = self._dest
        if (has_sides or main.is_dir() or dest.is_dir()) and os.path.lexists(dest):
            self._remove_replaced()
            os.replace(dest, self._replaced)
            flush(dest.parent)
        if self._replaced.is_file() and are_our_side_files(self.targets.former_sides):
            for former in self.targets.former_sides:
                remove(former)

    @staticmethod
    def _move(moves: Sequence[tuple[Path | None, Path]]) -> None:
        """A target without a file is removed. A file that is gone was moved by an interrupted run."""
        for file, target in moves:
            if file is None:
                target.unlink(missing_ok=True)
            elif file.exists():
                keep_rights(target, file)
                move(file, target)
        for folder in {target.parent for _, target in moves}:
            flush(folder)

    def _remove_replaced(self) -> None:
        """Delete the old output, unless somebody added to it just before it was moved here."""
        old, obsolete = self._replaced, self.folder / "obsolete"
        if old.is_dir() and not old.is_symlink() and foreign_files(str(old)):
            kept = self._dest.with_name(f"{self._dest.name}.old-{os.urandom(3).hex()}")
            os.rename(old, kept)
            self.warnings.append(f"The old {self._dest} holds files of yours, and is kept as {kept}.")
        elif os.path.lexists(old):
            remove(str(obsolete))
            # Half deleted, it would lack the index that shows it to be ours.
            os.rename(old, obsolete)
        remove(str(obsolete))

    def clear(self) -> None:
        self._remove_replaced()
        super().clear()


def keep_rights(old: Path, new: Path) -> None:
    """As far as this user and this file system allow."""
    with contextlib.suppress(OSError):
        status = old.stat()
        if old.is_dir() == new.is_dir():
            with contextlib.suppress(OSError):
                os.chown(new, -1, status.st_gid)
            new.chmod(stat.S_IMODE(status.st_mode))
