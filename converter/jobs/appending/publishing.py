"""Publishing an append. No old shard is touched, and DEST must still be what the append began with."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from converter import storage
from converter.errors import OutputError, quote_names
from converter.jobs.appending.existing import stamp_of
from converter.jobs.renaming import DiskStaging, keep_rights
from converter.jobs.staging import Staging, read_json
from converter.jobs.uploading import RemoteStaging
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.storage.formats.shards import SHARD_INDEX, head_of, parse_index
from converter.storage.writing import flush, move, read_if_present, size_if_present


class _Appending(Staging):
    """A DEST that does not exist yet is published as any other."""

    appends = True

    def check_replaceable(self) -> None:
        if self.extends_dest:
            _check_unchanged(self)
        else:
            super().check_replaceable()  # type: ignore[safe-super]


class DiskAppend(_Appending, DiskStaging):
    def publish(self) -> None:
        """The index comes last, and until then readers do not see the new shards."""
        main, *sides = self.ready_files()
        if not self.extends_dest or not main or not main.is_dir():
            super().publish()
            return
        dest, index = Path(self.targets.dest), main / SHARD_INDEX
        (self.folder / "publishing").touch()
        flush(self.folder)
        for file in sorted(main.iterdir()):
            if file != index:
                move(file, dest / file.name)
        if (rejects := sides[-1]) and rejects.exists():
            move(rejects, Path(self.targets.sides[-1]))
            flush(dest.parent)
        flush(dest)
        if index.exists():
            keep_rights(dest / SHARD_INDEX, index)
            move(index, dest / SHARD_INDEX)
            flush(dest)
        main.rmdir()


class RemoteAppend(_Appending, RemoteStaging):
    """Nothing is deleted beforehand, since the only other copy of the old samples is on this machine."""

    def size_in_set(self, name: str) -> int | None:
        size = super().size_in_set(name)
        if size is None and self.extends_dest and self.is_publishing:
            return size_if_present(f"{self._dest}/{name}")
        return size

    def _clear_the_way(
        self, waiting: Collection[str], arrived: Collection[str], renew: Callable[[], None]
    ) -> None:
        if self.extends_dest:
            (self.folder / "publishing").touch()
        else:
            super()._clear_the_way(waiting, arrived, renew)

    def _in_turns(self, urls: Iterable[str]) -> list[list[str]]:
        """A file comes before its side files. Its old samples have not moved, so the old `.idx` holds."""
        turns = super()._in_turns(urls)
        return turns[::-1] if self.extends_dest and turns[-1:] == [[self._dest]] else turns


def _check_unchanged(staging: Staging) -> None:
    if staging.is_published:
        return
    dest, main = staging.targets.dest, staging.ready_files()[0]
    if stamp_of(dest) == staging.claimed["extends"]["stamp"]:
        if main and main.is_dir() and not staging.is_publishing:
            _check_names_free(staging, main)
        return
    if staging.is_publishing and main:
        if _is_our_doing(dest, main):
            return
        remedy = f"Delete {staging.folder}, and repeat the command"
    else:
        remedy = "Repeat the command"
    raise OutputError(f"{dest} was changed by another run during this append. {remedy}.")


def _is_our_doing(dest: str, main: Path) -> bool:
    """Whether the interrupted publication of `main` has moved DEST away, or has replaced it already."""
    if not main.is_dir():
        return size_if_present(dest) in (None, main.stat().st_size)
    ours, found = (
        read_if_present(storage.join(folder, SHARD_INDEX), MAX_MANIFEST_BYTES) for folder in (str(main), dest)
    )
    return ours in (None, found)


def _check_names_free(staging: Staging, gathered: Path) -> None:
    dest = staging.targets.dest
    sent = [url.rpartition("/")[2] for url in read_json(staging.folder / "sent.json") or ()]
    index = gathered / SHARD_INDEX
    new = {*os.listdir(gathered), *sent} - {SHARD_INDEX, head_of(parse_index(index.read_bytes(), str(index)))}
    if taken := sorted(new.intersection(entry.name for entry in storage.scan(dest))):
        raise OutputError(
            f"{dest} holds {quote_names(taken)}, which its index does not list, and new shards need those "
            "names. An append that was given up leaves such files. Move them away, and repeat the command."
        )
