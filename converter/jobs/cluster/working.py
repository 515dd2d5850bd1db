"""`converter.work`.

Only workers of one machine ever share files, under a lock. Nothing rests on locks between machines,
which some cluster file systems do not keep: a worker elsewhere copies what is there into files of its own.
"""

from __future__ import annotations

import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from converter import storage
from converter.errors import ConverterError, DataError, UsageError, printable
from converter.jobs.assembly import copy_chunks
from converter.jobs.cluster.folder import Job, Piece
from converter.jobs.cluster.pieces import discard, hand_in, is_sound, piece_store, read_mark
from converter.jobs.local import explaining_failed_writes
from converter.jobs.locks import Lock
from converter.jobs.parts import run_part
from converter.jobs.plan import Plan
from converter.jobs.progress import showing_progress
from converter.jobs.report import in_time
from converter.jobs.store import Store
from converter.jobs.uploading import local_folder
from converter.options import Options
from converter.storage.writing import remove, write_file

PART_VARIABLES = ("SLURM_ARRAY_TASK_ID", "JOB_COMPLETION_INDEX", "AWS_BATCH_JOB_ARRAY_INDEX")


@dataclass(frozen=True)
class PartReport:
    part: int
    samples: int
    skipped: int
    resumed: int
    """Samples that were done before this call."""
    seconds: float

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"seconds": round(self.seconds, 3)}

    def __str__(self) -> str:
        counts = ((self.skipped, "skipped"), (self.resumed, "done earlier"))
        more = "".join(f", {count:,} {what}" for count, what in counts if count)
        return f"Part {self.part} is done: {self.samples:,} samples in {in_time(self.seconds)}{more}"


def work(
    job: str | os.PathLike[str], part: int | None = None, *, workers: int | None = None, quiet: bool = False
) -> PartReport:
    """Do one part of the job in the folder `job`, going on where an earlier attempt stopped.

    Without `part`, the index that Slurm, a Kubernetes Indexed Job or AWS Batch gave this task is taken.
    """
    started = time.monotonic()
    part = _part_of_this_task() if part is None else part
    opened = Job.open(job)
    opened.check_part(part)
    workers = Options.parse({"workers": workers}).workers or opened.options.workers
    pieces = opened.parts[part]
    total = sum(piece.stop - piece.start for piece in pieces)

    @lru_cache(maxsize=1)
    def plan_of(output: int) -> Plan:
        return opened.remake_plan(output, Path(tempfile.gettempdir()), workers=workers)

    skipped, resumed = 0, total
    with _noting_failure(opened, part), explaining_failed_writes(opened.part_folder(part)):
        if pieces and opened.assembly() is None:
            with _bench(opened, part) as bench, showing_progress(f"part {part}", total, 0, quiet) as show:
                skipped, resumed = bench.do_all(pieces, plan_of, show)
    return PartReport(part, total - skipped, skipped, resumed, time.monotonic() - started)


def _part_of_this_task() -> int:
    for name in PART_VARIABLES:
        if value := os.environ.get(name, "").strip():
            if not re.fullmatch("[0-9]{1,9}", value):
                raise UsageError(f"{name} is {printable(value)!r}, which is no part's number. Give --part.")
            return int(value)
    raise UsageError(
        f"Give --part, or run this as a task of an array, with one of {', '.join(PART_VARIABLES)}."
    )


@contextmanager
def _noting_failure(job: Job, part: int) -> Iterator[None]:
    """So that `status` can say why, whichever machine has the log."""
    note = storage.join(job.part_folder(part), "error.json")
    with suppress(OSError):
        remove(note)
    try:
        yield
    except ConverterError as error:
        with suppress(OSError):
            write_file(note, json.dumps({"job": job.id, "error": str(error)}).encode())
        raise


@contextmanager
def _bench(job: Job, part: int) -> Iterator[_Bench]:
    home = job.part_folder(part)
    folder = local_folder(home) if storage.is_url(home) else Path(home)
    machine = re.sub(r"[^\w-]", "_", os.uname().nodename)
    lock = Lock(folder / f"{machine}.lock")
    while not lock.try_acquire():
        time.sleep(0.1)
    try:
        yield _Bench(job, folder, machine if lock.is_real else os.urandom(6).hex())
        lock.path.unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()
    finally:
        lock.release()


class _Bench:
    """Where this machine works on a part."""

    def __init__(self, job: Job, folder: Path, name: str) -> None:
        self._job, self._folder, self._name = job, folder, name

    def do_all(
        self, pieces: list[Piece], plan_of: Callable[[int], Plan], show: Callable[[int], None]
    ) -> tuple[int, int]:
        """Returns how many samples are skipped, and how many were done before."""
        skipped = resumed = done = 0
        for piece in pieces:
            size = piece.stop - piece.start
            before = None
            if not self._is_finished(piece):
                try:
                    before = self._do(piece, plan_of(piece.output), done - piece.start, show)
                except OSError:
                    self._check_plan()
                    # Another machine may have finished it, and cleared this one's files away.
                    if not self._is_finished(piece):
                        raise
            for attempt in self._folder.glob(f"{piece.number}.*.partial"):
                remove(str(attempt))
            rejected = read_mark(self._job, piece).skipped
            skipped += rejected
            resumed += size - rejected if before is None else before
            done += size
        return skipped, resumed

    def _is_finished(self, piece: Piece) -> bool:
        job = self._job
        mark = read_mark(job, piece)
        if mark.state != "done":
            return mark.is_finished or job.assembly() is not None
        if is_sound(job, piece, mark):
            return True
        if read_mark(job, piece) != mark:
            return self._is_finished(piece)
        discard(job, piece, mark, "damaged")
        return False

    def _do(self, piece: Piece, plan: Plan, offset: int, show: Callable[[int], None]) -> int:
        folder = self._folder / f"{piece.number}.{self._name}.partial"
        folder.mkdir(exist_ok=True)
        others = [each for each in self._folder.glob(f"{piece.number}.*") if each.is_dir() and each != folder]
        if others:
            # In a store of its own, since a store that has been written to has a thread, and workers fork.
            with piece_store(self._job, piece, folder) as store:
                for other in others:
                    self._take_over(piece_store(self._job, piece, other), store)
        with piece_store(self._job, piece, folder) as store:
            before = store.tally.samples
            run_part(plan, store, piece.stop, lambda tally: show(offset + tally.position))
        self._check_plan()
        if not read_mark(self._job, piece).is_finished:
            hand_in(self._job, piece, store)
        return before

    def _check_plan(self) -> None:
        if Job.open(self._job.location).id != self._job.id:
            raise DataError(f"{self._job.location} was planned anew while this part ran. Run it again.")

    @staticmethod
    def _take_over(theirs: Store, ours: Store) -> None:
        with suppress(FileNotFoundError):
            later = (chunk for chunk in theirs.payloads() if chunk[0].stop > ours.tally.position)
            copy_chunks(takewhile(lambda chunk: chunk[0].start == ours.tally.position, later), ours)
