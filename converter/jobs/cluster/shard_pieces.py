"""Pieces that are whole shards. Their workers finish them, so the assembly has only the index to write."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import xxhash

from converter import storage
from converter.jobs.assembly import REJECTS
from converter.jobs.cluster.folder import Job, Piece
from converter.jobs.cluster.pieces import UPLOADS, Mark, home_of, new_attempt, write_mark
from converter.jobs.plan import Plan
from converter.jobs.shards.finished import finish_shard, free_room, send_shard
from converter.jobs.store import Store
from converter.storage.uploads import Upload
from converter.storage.writing import flush, remove, size_if_present, write_file


def commit_shard(job: Job, piece: Piece, plan: Plan, store: Store, watch: Callable[[], None]) -> None:
    """Make a full, closed store the finished shard: on DEST's disk, or in its bucket but still unseen."""
    shard, attempt = finish_shard(plan, store, watch), new_attempt()
    home, dest = home_of(job, piece, attempt), plan.dest.rstrip("/")
    if storage.is_url(dest):
        names = job.shard_names(piece) if shard.files else []
        uploads = [Upload.start(f"{dest}/{name}", dest) for name in names]
        tokens = {name: upload.token for name, upload in zip(names, uploads, strict=True)}
        write_file(storage.join(home, UPLOADS), json.dumps(tokens).encode())
        shard = send_shard(shard, store.folder, uploads, watch)
        if shard.tally.skipped:
            write_file(storage.join(home, REJECTS), (store.folder / REJECTS).read_bytes())
        write_mark(job, piece, Mark("done", attempt, shard.tally.skipped, shard=shard))
        remove(str(store.folder))
    else:
        files = [file._replace(checksum=_checksum(store.folder / file.name)) for file in shard.files]
        shard = replace(shard, files=files)
        flush(store.folder)
        os.replace(store.folder, home)
        write_mark(job, piece, Mark("done", attempt, shard.tally.skipped, shard=shard))
        free_room(shard, Path(home))


def is_sound_shard(job: Job, piece: Piece, mark: Mark) -> bool:
    """Files on a disk are read. An upload cannot be, but the server has checked what it received."""
    shard, home = mark.shard, home_of(job, piece, mark.attempt)
    assert shard
    if mark.skipped and not size_if_present(storage.join(home, REJECTS)):
        return False
    if uploads := shard.uploads(job.outputs[piece.output].dest.rstrip("/"), job.shard_names(piece)):
        return all(upload.is_waiting() for upload in uploads)
    try:
        return all(_checksum(Path(home, file.name)) == file.checksum for file in shard.files)
    except FileNotFoundError:
        return False


def _checksum(path: Path) -> str:
    hashed = xxhash.xxh3_64()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()
