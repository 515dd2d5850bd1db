"""Finished pieces. Each attempt at one has its own files, and a mark, written last, says which counts."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from converter import storage
from converter.jobs.cluster.folder import Job, Piece, read_json
from converter.jobs.receipts import Receipt
from converter.jobs.store import Store
from converter.storage.writing import download, flush, remove, upload, write_file
from converter.writers.base import Layout

Chunks = Iterator[tuple[Receipt, list[memoryview]]]

_FILES = ("data", "receipts")


class Mark(NamedTuple):
    state: str
    """`done`; `copied` once the assembly has freed it; `missing`, `stale` or `damaged`."""
    attempt: str = ""
    skipped: int = 0
    data: int = 0
    receipts: int = 0
    """The sizes of the two files."""

    @property
    def is_finished(self) -> bool:
        return self.state in ("done", "copied")


class DamageError(Exception):
    """A finished piece is not what its receipts say."""


def piece_store(job: Job, piece: Piece, folder: Path) -> Store:
    return Store(folder, f"{job.id}/{piece.part}/{piece.number}", Layout, piece.start)


def _location(job: Job, piece: Piece, suffix: str) -> str:
    return storage.join(job.part_folder(piece.part), f"{piece.number}.{suffix}")


def read_mark(job: Job, piece: Piece) -> Mark:
    content = read_json(_location(job, piece, "json"))
    if content is None:
        return Mark("missing")
    try:
        if (content["job"], content["range"]) != (job.id, [piece.output, piece.start, piece.stop]):
            return Mark("stale")
        mark = Mark(content["state"], content["attempt"], *(int(content[key]) for key in Mark._fields[2:]))
        if mark.is_finished and re.fullmatch("[0-9a-f]+", mark.attempt):
            return mark
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    return Mark("damaged")


def write_mark(job: Job, piece: Piece, mark: Mark) -> None:
    content = {"job": job.id, "range": piece[2:], **mark._asdict()}
    write_file(_location(job, piece, "json"), json.dumps(content).encode() + b"\n")


def measured_mark(job: Job, piece: Piece) -> Mark:
    """The mark, unless the files are gone or have another size. Their content is not read."""
    mark = read_mark(job, piece)
    if mark.state != "done":
        return mark
    with suppress(FileNotFoundError):
        sizes = [storage.stamp(_location(job, piece, f"{mark.attempt}/{name}"))[0] for name in _FILES]
        if sizes == [mark.data, mark.receipts]:
            return mark
    # An assembly may have freed it this moment.
    return now if (now := read_mark(job, piece)) != mark else Mark("damaged")


def hand_in(job: Job, piece: Piece, store: Store) -> None:
    """Make a full, closed store the finished piece."""
    sizes = (store.data.stat().st_size, store.journal.stat().st_size)
    mark = Mark("done", os.urandom(6).hex(), store.tally.skipped, *sizes)
    home = _location(job, piece, mark.attempt)
    if storage.is_url(home):
        for name in _FILES:
            upload(store.data.with_name(name), storage.join(home, name))
    else:
        flush(store.data.parent)
        os.replace(store.data.parent, home)
    write_mark(job, piece, mark)


def discard(job: Job, piece: Piece, mark: Mark, state: str) -> None:
    """Free a finished piece's files, and leave `state` as the reason."""
    write_mark(job, piece, mark._replace(state=state))
    if mark.attempt:
        remove(_location(job, piece, mark.attempt))


def read_chunks(job: Job, piece: Piece, mark: Mark) -> Chunks:
    """All chunks of a finished piece, each checked against its receipt, or else DamageError."""
    position = piece.start
    with suppress(FileNotFoundError), _on_this_machine(_location(job, piece, mark.attempt)) as folder:
        for receipt, payloads in piece_store(job, piece, folder).payloads():
            if receipt.start != position:
                break
            position = receipt.stop
            yield receipt, payloads
    if position != piece.stop:
        raise DamageError


def is_sound(job: Job, piece: Piece, mark: Mark) -> bool:
    try:
        for _ in read_chunks(job, piece, mark):
            pass
    except DamageError:
        return False
    return True


@contextmanager
def _on_this_machine(home: str) -> Iterator[Path]:
    if not storage.is_url(home):
        yield Path(home)
        return
    with tempfile.TemporaryDirectory(prefix="converter-") as folder:
        for name in _FILES:
            download(storage.join(home, name), Path(folder, name))
        yield Path(folder)
