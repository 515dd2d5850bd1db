"""Publishing on a disk, by renaming from a hidden folder beside DEST."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path

from converter.jobs.ownership import are_our_side_files, foreign_files
from converter.jobs.staging import Staging
from converter.jobs.targets import Targets, check_replaceable
from converter.storage.writing import flush, move, remove


class DiskStaging(Staging):
    def __init__(self, targets: Targets, overwrite: bool) -> None:
        self._dest = Path(targets.dest)
        super().__init__(targets, overwrite, self._dest.with_name(f".{self._dest.name}.partial"))
        self._replaced = self.folder / "replaced"

    def check_writable(self) -> None:
        """Here the lock, which lies beside DEST, shows that."""

    def check_replaceable(self) -> None:
        if not self.is_published:
            # Side files without DEST may be this run's own, from before an interruption.
            goes_on = self.is_publishing and not os.path.lexists(self._dest)
            check_replaceable(self.targets, self.overwrite or goes_on)

    def publish(self) -> None:
        """DEST comes last, so it never stands beside another run's side files."""
        dest = self._dest
        main, *sides = self.ready_files()
        if not main or not main.exists():
            return
        (self.folder / "publishing").touch()
        flush(self.folder)
        keep_rights(dest, main)
        has_sides = any(sides) or any(map(os.path.lexists, self.targets.sides))
        if (has_sides or main.is_dir() or dest.is_dir()) and os.path.lexists(dest):
            self._remove_replaced()
            os.replace(dest, self._replaced)
            flush(dest.parent)
        if self._replaced.is_file() and are_our_side_files(self.targets.former_sides):
            for former in self.targets.former_sides:
                remove(former)
        for side, target in zip(sides, map(Path, self.targets.sides), strict=True):
            if side is None:
                target.unlink(missing_ok=True)
            elif side.exists():
                keep_rights(target, side)
                move(side, target)
        if has_sides:
            flush(dest.parent)
        os.replace(main, dest)
        flush(dest.parent)
        self._remove_replaced()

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
