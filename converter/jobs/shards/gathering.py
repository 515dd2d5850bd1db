"""From finished shards to the set. Their files are moved, and only the index is written."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from converter import storage
from converter.jobs.assembly import REJECTS, check_not_empty
from converter.jobs.plan import Plan
from converter.jobs.receipts import Tally
from converter.jobs.shards.finished import FinishedShard
from converter.jobs.staging import BuiltOutput, Staging
from converter.storage.formats.shards import SHARD_INDEX, Shard, pack_index
from converter.storage.writing import flush, move, size_if_present


class GatheredShard(NamedTuple):
    """A finished shard on its way into the set."""

    shard: FinishedShard
    folder: str
    """With its list of rejected samples, and those of its files that were not sent."""
    names: list[str]
    """Of its files, within the set."""


def is_whole(member: GatheredShard, staging: Staging) -> bool:
    """Whether each of its files is where it was left, or on its way into DEST. None is read."""
    shard, folder, names = member
    if shard.tally.skipped and not size_if_present(storage.join(folder, REJECTS)):
        return False
    uploads = iter(shard.uploads(staging.targets.dest, names))
    for file, name in zip(shard.files, names, strict=False):
        if file.upload and next(uploads).is_waiting():
            continue
        size = None if file.upload else size_if_present(storage.join(folder, file.name))
        if file.size != (staging.size_in_set(name) if size is None else size):
            return False
    return True


def gather_set(plan: Plan, staging: Staging, members: Sequence[GatheredShard]) -> BuiltOutput:
    """This can be repeated."""
    tally = Tally()
    for member in members:
        tally.extend(member.shard.tally)
    check_not_empty(tally)
    top = staging.set_folder
    top.mkdir(exist_ok=True)
    filled = [member for member in members if member.shard.files]
    for stale in set(os.listdir(top)).difference(name for member in filled for name in member.names):
        os.unlink(top / stale)
    storage.gather(lambda member: _move_files(member, top), filled)
    listed = [Shard(names[0], shard.tally.samples, shard.files[0].size) for shard, _, names in filled]
    (top / SHARD_INDEX).write_bytes(pack_index(plan.writer.format, listed))
    flush(top / SHARD_INDEX)
    flush(top)
    rejects = _join_rejects(members, staging.folder / REJECTS) if tally.skipped else None
    uploads = [upload for shard, _, names in filled for upload in shard.uploads(staging.targets.dest, names)]
    return BuiltOutput([top, rejects], tally, uploads)


def _move_files(member: GatheredShard, top: Path) -> None:
    for file, name in zip(member.shard.files, member.names, strict=True):
        if not file.upload and (made := Path(member.folder, file.name)).exists():
            move(made, top / name)


def _join_rejects(members: Sequence[GatheredShard], path: Path) -> Path:
    lists = [storage.join(member.folder, REJECTS) for member in members if member.shard.tally.skipped]
    at_once = 64
    with path.open("wb") as joined:
        for first in range(0, len(lists), at_once):
            joined.writelines(storage.gather(storage.read_file, lists[first : first + at_once]))
    flush(path)
    return path
