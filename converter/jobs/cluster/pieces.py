"""Finished pieces. Each attempt at one has its own files, and a mark, written last, says which counts."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from converter import storage
from converter.jobs.cluster.folder import Job, Piece, read_json
from converter.jobs.receipts import Receipt
from converter.jobs.shards.finished import FinishedShard
from converter.jobs.store import Store
from converter.storage.uploads import Upload
from converter.storage.writing import download, flush, remove, size_if_present, upload, write_file
from converter.writers.base import DataLayout, Writer

Chunks = Iterator[tuple[Receipt, list[memoryview]]]

UPLOADS = "uploads.json"
"""In an attempt's folder: the tokens of the uploads that it began."""
_FILES = ("data", "receipts")


class Mark(NamedTuple):
    """The small file that records the state of a piece, and which attempt made it."""

    state: str
    """`done`; `copied` once the assembly has freed it; `missing`, `stale` or `damaged`."""
    attempt: str = ""
    skipped: int = 0
    data: int = 0
    receipts: int = 0
    """The sizes of the two files."""
    shard: FinishedShard | None = None
    """In their place, if the piece is a whole shard."""

    @property
    def is_finished(self) -> bool:
        return self.state in ("done", "copied")


class DamageError(Exception):
    """A finished piece is not what its receipts say."""


def piece_store(job: Job, piece: Piece, folder: Path, writer: Writer | None = None) -> Store:
    """With a writer, the samples lie as they will in the shard, and otherwise end to end."""
    layout = partial(writer.layout, piece.stop - piece.start) if writer else DataLayout
    return Store(folder, f"{job.id}/{piece.part}/{piece.number}", layout, piece.start)


def new_attempt() -> str:
    return os.urandom(6).hex()


def home_of(job: Job, piece: Piece, attempt: str) -> str:
    return storage.join(job.files_folder(piece.part, piece.output), f"{piece.number}.{attempt}")


def _mark_file(job: Job, piece: Piece) -> str:
    return storage.join(job.part_folder(piece.part), f"{piece.number}.json")


def read_mark(job: Job, piece: Piece) -> Mark:
    content = read_json(_mark_file(job, piece))
    if content is None:
        return Mark("missing")
    try:
        if (content["job"], content["range"]) != (job.id, [piece.output, piece.start, piece.stop]):
            return Mark("stale")
        shard = FinishedShard.from_json(content["shard"]) if job.makes_shards else None
        skipped, data, receipts = (int(content[key]) for key in ("skipped", "data", "receipts"))
        mark = Mark(content["state"], content["attempt"], skipped, data, receipts, shard)
        if mark.is_finished and re.fullmatch("[0-9a-f]+", mark.attempt):
            return mark
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    return Mark("damaged")


def write_mark(job: Job, piece: Piece, mark: Mark) -> None:
    content = {"job": job.id, "range": piece[2:], **mark._asdict()}
    if content.pop("shard") and mark.shard:
        content["shard"] = mark.shard.to_json()
    write_file(_mark_file(job, piece), json.dumps(content).encode() + b"\n")


def measured_mark(job: Job, piece: Piece) -> Mark:
    """The mark, unless the files are gone or have another size. Their content is not read."""
    mark = read_mark(job, piece)
    if mark.state != "done":
        return mark
    sizes = dict(zip(_FILES, (mark.data, mark.receipts), strict=True))
    if mark.shard:
        sizes = {file.name: file.size for file in mark.shard.files if not file.upload}
    home = home_of(job, piece, mark.attempt)
    if all(size_if_present(storage.join(home, name)) == size for name, size in sizes.items()):
        return mark
    # An assembly may have taken them this moment.
    if job.is_gathering():
        return mark
    return now if (now := read_mark(job, piece)) != mark else Mark("damaged")


def commit_piece(job: Job, piece: Piece, store: Store) -> None:
    """Make a full, closed store the finished piece."""
    sizes = (store.data.stat().st_size, store.journal.stat().st_size)
    mark = Mark("done", new_attempt(), store.tally.skipped, *sizes)
    home = home_of(job, piece, mark.attempt)
    if storage.is_url(home):
        for name in _FILES:
            upload(store.folder / name, storage.join(home, name))
    else:
        flush(store.folder)
        os.replace(store.folder, home)
    write_mark(job, piece, mark)


def discard(job: Job, piece: Piece, mark: Mark, state: str) -> None:
    """Free a finished piece's files, and leave `state` as the reason."""
    write_mark(job, piece, mark._replace(state=state))
    if mark.attempt:
        _abandon_uploads(job, piece, mark.attempt)
        remove(home_of(job, piece, mark.attempt))


def remove_pieces(job: Job, are_published: bool) -> None:
    """All the job's work. Unfinished uploads cannot be seen, but they are billed."""

    def abandon_uploads(part: int) -> None:
        with suppress(FileNotFoundError):
            names = [entry.name for entry in storage.scan(job.part_folder(part))]
            found = [name.split(".") for name in names if re.fullmatch(r"\d+\.[0-9a-f]+", name)]
            attempts = Counter(number for number, _ in found)
            for number, attempt in found:
                if int(number) < len(job.parts[part]) and (attempts[number] > 1 or not are_published):
                    _abandon_uploads(job, job.parts[part][int(number)], attempt)

    if job.makes_shards and storage.is_url(job.dest):
        storage.gather(abandon_uploads, range(len(job.parts)))
    for number, output in enumerate(job.outputs):
        if output.beside_dest:
            remove(job.folder_beside_dest(number))
    remove(job.at("parts"))


def _abandon_uploads(job: Job, piece: Piece, attempt: str) -> None:
    if job.makes_shards and storage.is_url(job.dest):
        dest = job.outputs[piece.output].dest.rstrip("/")
        tokens = read_json(storage.join(home_of(job, piece, attempt), UPLOADS)) or {}
        for name in set(job.shard_names(piece)).intersection(tokens) if tokens else ():
            Upload(f"{dest}/{name}", dest, str(tokens[name])).abandon()


def read_chunks(job: Job, piece: Piece, mark: Mark) -> Chunks:
    """All chunks of a finished piece, each checked against its receipt, or else DamageError."""
    position = piece.start
    with suppress(FileNotFoundError), _on_this_machine(home_of(job, piece, mark.attempt)) as folder:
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
