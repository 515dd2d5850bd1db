"""`converter.work`."""

from __future__ import annotations

import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

from converter import storage
from converter.errors import ConverterError, UsageError, printable
from converter.jobs.cluster.folder import Job, Piece
from converter.jobs.cluster.pieces import read_mark
from converter.jobs.cluster.shuffling import Shuffling
from converter.jobs.cluster.workplace import workplace
from converter.jobs.local import explaining_failed_writes
from converter.jobs.parts import Span
from converter.jobs.plan import Plan
from converter.jobs.progress import showing_progress
from converter.jobs.report import in_time
from converter.jobs.workers import worker_count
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
    skipped, resumed = 0, total
    with _noting_failure(opened, part), explaining_failed_writes(opened.part_folder(part)):
        if pieces and opened.assembly() is None:
            with showing_progress(f"part {part}", total, 0, quiet) as show:
                before = _do_part(opened, part, workers, show)
            marks = storage.gather(partial(read_mark, opened), pieces)
            skipped = sum(mark.skipped for mark in marks)
            resumed = sum(
                before.get(piece, piece.stop - piece.start - mark.skipped)
                for piece, mark in zip(pieces, marks, strict=True)
            )
    return PartReport(part, total - skipped, skipped, resumed, time.monotonic() - started)


def _do_part(job: Job, part: int, workers: int | None, show: Callable[[int], None]) -> dict[Piece, int]:
    """Returns, for each piece that was not finished, the samples that were done before."""
    job.refuse_changes(job.changed_files(part))
    resumed: dict[Piece, int] = {}
    done = 0
    for output, group in groupby(job.parts[part], lambda piece: piece.output):
        pieces = list(group)
        plan = cache(partial(_plan_for, job, pieces, workers))
        with workplace(job, part, output) as place:
            place.do(pieces, plan, partial(_show_from, show, done - pieces[0].start))
        resumed |= place.resumed
        done += pieces[-1].stop - pieces[0].start
    return resumed


def _plan_for(job: Job, pieces: list[Piece], workers: int | None) -> Plan:
    output, shuffling = pieces[0].output, Shuffling()
    plan = job.remake_plan(output, Path(tempfile.gettempdir()), shuffling, workers=workers)
    for source in shuffling.sources:
        folder = job.at(f"parts/shuffled-{output}-{job.id[:12]}")
        source.prepare(folder, Span(pieces[0].start, pieces[-1].stop), worker_count(plan))
    return plan


def _show_from(show: Callable[[int], None], offset: int, position: int) -> None:
    show(offset + position)


def _part_of_this_task() -> int:
    for name in PART_VARIABLES:
        if value := os.environ.get(name, "").strip():
            if not re.fullmatch("[0-9]{1,9}", value):
                raise UsageError(
                    f"{name} is {printable(value)!r}, which is not the number of a part. Give --part."
                )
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
