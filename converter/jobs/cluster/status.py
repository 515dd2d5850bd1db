"""`converter.status`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from converter import storage
from converter.errors import printable
from converter.jobs.cluster.folder import Job, Piece, parts_are, read_json
from converter.jobs.cluster.pieces import Mark, measured_mark, piece_store

STATES = ("done", "started", "missing", "failed", "stale", "damaged")
_MOST_ERRORS_SHOWN = 5


@dataclass(frozen=True)
class JobStatus:
    job: str
    dest: str
    samples: int
    samples_done: int
    states: tuple[str, ...]
    """For each part: `done`, `started`, `missing`, `failed`, `stale` or `damaged`."""
    errors: Mapping[int, str]
    """Why each failed part failed."""
    assembled: bool

    @property
    def parts(self) -> int:
        return len(self.states)

    @property
    def unfinished(self) -> list[int]:
        return [part for part, state in enumerate(self.states) if state != "done"]

    def _by_state(self) -> dict[str, list[int]]:
        return {name: [part for part, state in enumerate(self.states) if state == name] for name in STATES}

    def _complaints(self) -> list[str]:
        wording = {
            "started": "begun and not finished",
            "failed": "stopped by an error",
            "stale": "stale, of another plan",
        }
        groups = self._by_state().items()
        return [
            parts_are(parts, wording.get(state, state))
            for state, parts in groups
            if parts and state != "done"
        ]

    def _causes(self) -> list[str]:
        return [f"Part {part}: {error}" for part, error in list(self.errors.items())[:_MOST_ERRORS_SHOWN]]

    @property
    def what_is_left(self) -> str:
        """In words."""
        return " ".join([f"{'; '.join(self._complaints())}.", *self._causes()])

    def to_json(self) -> dict[str, Any]:
        plain = ("job", "dest", "samples", "samples_done", "parts", "assembled", "unfinished")
        errors = {str(part): error for part, error in self.errors.items()}
        return {name: getattr(self, name) for name in plain} | self._by_state() | {"errors": errors}

    def __str__(self) -> str:
        if self.assembled:
            return printable(f"{self.job} is assembled: {self.samples:,} samples, in {self.dest}")
        lines = [
            f"{self.job}: {self.parts - len(self.unfinished):,} of {self.parts:,} parts are done, "
            f"{self.samples_done:,} of {self.samples:,} samples, for {self.dest}",
            *(f"  {line}" for line in (*self._complaints(), *self._causes())),
            f"Next: `converter work {shlex.quote(self.job)} --part N` for each of those parts."
            if self.unfinished
            else f"Next: `converter assemble {shlex.quote(self.job)}`.",
        ]
        return "\n".join(map(printable, lines))


def status(job: str | os.PathLike[str]) -> JobStatus:
    """How far the job in the folder `job` has come. It reads neither the source nor the parts' data."""
    return status_of(Job.open(job))


def measured_marks(job: Job) -> dict[Piece, Mark]:
    pieces = list(job.pieces())
    return dict(zip(pieces, storage.gather(partial(measured_mark, job), pieces), strict=True))


def status_of(job: Job, marks: Mapping[Piece, Mark] | None = None) -> JobStatus:
    found = storage.gather(partial(_part, job, marks or measured_marks(job)), range(len(job.parts)))
    # Asked last, since the parts are removed once it is true.
    if job.assembly() is not None:
        return JobStatus(
            job.location, job.dest, job.samples, job.samples, ("done",) * len(job.parts), {}, True
        )
    states, counts, errors = zip(*found, strict=True)
    causes = {part: error for part, error in enumerate(errors) if error}
    return JobStatus(job.location, job.dest, job.samples, sum(counts), states, causes, False)


def _part(job: Job, all_marks: Mapping[Piece, Mark], part: int) -> tuple[str, int, str | None]:
    marks = {piece: all_marks[piece] for piece in job.parts[part]}
    done = sum(piece.stop - piece.start for piece, mark in marks.items() if mark.is_finished)
    unfinished = [piece for piece, mark in marks.items() if not mark.is_finished]
    if not unfinished:
        return "done", done, None
    done += _progress(job, unfinished)
    note = read_json(storage.join(job.part_folder(part), "error.json"))
    if note and note.get("job") == job.id:
        return "failed", done, str(note.get("error"))
    states = {marks[piece].state for piece in unfinished}
    return min(states - {"missing"}, default="started" if done else "missing"), done, None


def _progress(job: Job, pieces: list[Piece]) -> int:
    """The samples that are done in these unfinished pieces of one part."""
    by_number = {str(piece.number): piece for piece in pieces}
    done = dict.fromkeys(pieces, 0)
    for home in {job.files_folder(pieces[0].part, output) for output in {piece.output for piece in pieces}}:
        for folder in [] if storage.is_url(home) else Path(home).glob("*.*.partial"):
            if piece := by_number.get(folder.name.partition(".")[0]):
                with suppress(OSError):
                    receipts = piece_store(job, piece, folder).receipts()
                    done[piece] = max([done[piece], *(each.stop - piece.start for each in receipts)])
    return sum(done.values())
