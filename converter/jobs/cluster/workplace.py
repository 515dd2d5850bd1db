"""Where one machine works on the pieces of a part.

Only workers of one machine ever share files, under a lock. Nothing rests on locks between machines,
which some cluster file systems do not keep: a worker elsewhere copies what is there into files of its own.
"""

from __future__ import annotations

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from converter import storage
from converter.errors import DataError
from converter.jobs.assembly import copy_chunks
from converter.jobs.cluster.folder import Job, Piece
from converter.jobs.cluster.pieces import commit_piece, discard, is_sound, new_attempt, piece_store, read_mark
from converter.jobs.cluster.shard_pieces import commit_shard, is_sound_shard
from converter.jobs.local import warn
from converter.jobs.locks import Lock
from converter.jobs.parts import Span, run_part
from converter.jobs.plan import Plan
from converter.jobs.shards.writing import MOST_IN_FLIGHT, ShardWriter
from converter.jobs.space import room_for_shards
from converter.jobs.store import Store
from converter.jobs.uploading import local_folder
from converter.process.mapping.opened_files import LOG, changes_in
from converter.storage.writing import remove, write_file

_SECONDS_OF_SILENT_WAITING = 10


@contextmanager
def workplace(job: Job, part: int, output: int) -> Iterator[Workplace]:
    home = job.files_folder(part, output)
    folder = local_folder(home) if storage.is_url(home) else Path(home)
    machine = re.sub(r"[^\w-]", "_", os.uname().nodename)
    lock, tries = Lock(folder / f"{machine}.lock"), 0
    while not lock.try_acquire():
        if (tries := tries + 1) == 10 * _SECONDS_OF_SILENT_WAITING:
            warn([f"Waiting for another process on this machine, which works on part {part} ({lock.path})."])
        time.sleep(0.1)
    try:
        place = Workplace(job, part, folder, machine if lock.is_real else os.urandom(6).hex())
        yield place
        place.remove_own_logs()
        lock.path.unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()
    finally:
        lock.release()


class Workplace:
    """The files in which one machine does the pieces of a part."""

    def __init__(self, job: Job, part: int, folder: Path, name: str) -> None:
        self._job, self._folder, self._name = job, folder, name
        # An object in a bucket cannot grow, so there the log of the function's files is a copy.
        self._logs = folder / LOG if storage.is_url(job.location) else Path(job.at(LOG))
        self._log = self._logs / f"{part}-{new_attempt()}"
        if any(changes_in(log.read_bytes()) for log in self._own_logs()):
            # Planning again cannot reach what this machine kept.
            for each in (*folder.glob("*.partial"), self._logs):
                remove(str(each))
        self._job_stamp: object = None
        self.resumed: dict[Piece, int] = {}
        """For each piece that this call worked on, the samples that were done before."""

    def do(self, pieces: list[Piece], plan: Callable[[], Plan], show: Callable[[int], None]) -> None:
        """The pieces are consecutive ones of one output. `show` gets the position in its plan."""
        # Shards share one team of workers, since there may be thousands of small ones.
        for batch in [pieces] if self._job.makes_shards else [[piece] for piece in pieces]:
            unfinished = self._unfinished(batch)
            while unfinished:
                try:
                    self._convert(unfinished, plan(), show)
                    break
                except OSError:
                    self._check_plan()
                    # Another machine may have finished some, and cleared this one's files away.
                    theirs = [each for each in unfinished if each not in self._handed_in]
                    if (left := self._unfinished(theirs)) == theirs:
                        raise
                    unfinished = left
            attempts = self._attempts()
            for folder in (each for piece in batch for each in attempts[piece.number]):
                if folder.suffix == ".partial":
                    remove(str(folder))

    def _own_logs(self) -> list[Path]:
        return list(self._logs.glob("*")) if storage.is_url(self._job.location) else []

    def remove_own_logs(self) -> None:
        if storage.is_url(self._job.location):
            remove(str(self._logs))

    def _unfinished(self, pieces: list[Piece]) -> list[Piece]:
        finished = storage.gather(self._is_finished, pieces)
        left = [piece for piece, is_finished in zip(pieces, finished, strict=True) if not is_finished]
        return left if left and self._job.assembly() is None else []

    def _is_finished(self, piece: Piece) -> bool:
        job = self._job
        mark = read_mark(job, piece)
        if mark.state != "done":
            return mark.is_finished
        if (is_sound_shard if mark.shard else is_sound)(job, piece, mark) or job.is_gathering():
            return True
        if read_mark(job, piece) != mark:
            return self._is_finished(piece)
        discard(job, piece, mark, "damaged")
        return False

    def _convert(self, pieces: list[Piece], plan: Plan, show: Callable[[int], None]) -> None:
        self._handed_in: set[Piece] = set()
        if plan.mapper:
            self._logs.mkdir(exist_ok=True)
            plan.mapper.log = self._log
        attempts = self._attempts()
        for piece in pieces:
            self._take_over(piece, plan, attempts[piece.number])
            self.resumed[piece] = 0
        if self._job.makes_shards:
            self._convert_shards(pieces, plan, show)
            return
        [piece] = pieces
        with self._store(piece, plan) as store:
            self.resumed[piece] = store.tally.samples
            run_part(plan, store, piece.stop, show)
        if self._is_still_wanted(piece):
            commit_piece(self._job, piece, store)

    def _convert_shards(self, pieces: list[Piece], plan: Plan, show: Callable[[int], None]) -> None:
        piece_at = {piece.start: piece for piece in pieces}

        def finish(store: Store, watch: Callable[[], None]) -> None:
            piece = piece_at[store.start]
            if self._is_still_wanted(piece):
                commit_shard(self._job, piece, plan, store, watch)
            self._handed_in.add(piece)

        spans = [Span(piece.start, piece.stop) for piece in pieces]
        with ShardWriter(plan, spans, lambda span: self._store(piece_at[span.start], plan), finish) as writer:
            kept = writer.resume()
            self.resumed |= {piece_at[span.start]: tally.samples for span, tally in kept.items()}
            written = sum(tally.bytes for tally in kept.values())
            writer.run(room_for_shards(plan, self._folder, spans, written, MOST_IN_FLIGHT), show)

    def _store(self, piece: Piece, plan: Plan, folder: Path | None = None) -> Store:
        folder = folder or self._folder / f"{piece.number}.{self._name}.partial"
        return piece_store(self._job, piece, folder, plan.writer if self._job.makes_shards else None)

    def _attempts(self) -> dict[int, list[Path]]:
        """The folders of all machines' attempts, by the number of their piece."""
        attempts = defaultdict(list)
        for path in self._folder.glob("*.*"):
            if path.suffix not in (".json", ".lock") and (number := path.name.partition(".")[0]).isdigit():
                attempts[int(number)].append(path)
        return attempts

    def _take_over(self, piece: Piece, plan: Plan, attempts: list[Path]) -> None:
        ours = self._store(piece, plan)
        if others := [folder for folder in attempts if folder.name != ours.folder.name]:
            # It is closed again, since a store that has been written to has a thread, and workers fork.
            with ours:
                for folder in others:
                    with suppress(FileNotFoundError):
                        chunks = self._store(piece, plan, folder).payloads()
                        later = (chunk for chunk in chunks if chunk[0].stop > ours.tally.position)
                        copy_chunks(
                            takewhile(lambda chunk: chunk[0].start == ours.tally.position, later), ours
                        )

    def _is_still_wanted(self, piece: Piece) -> bool:
        self._check_plan()
        for log in self._own_logs():
            write_file(self._job.at(f"{LOG}/{log.name}"), log.read_bytes())
        return not read_mark(self._job, piece).is_finished and self._job.assembly() is None

    def _check_plan(self) -> None:
        job = self._job
        # Reading it for each of thousands of pieces would take long.
        stamp = storage.stamp(job.at("job.json")) if storage.exists(job.at("job.json")) else ()
        if stamp != self._job_stamp and Job.open(job.location).id != job.id:
            raise DataError(f"{job.location} was planned anew while this part ran. Run it again.")
        self._job_stamp = stamp
