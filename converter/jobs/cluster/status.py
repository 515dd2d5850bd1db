"""`converter.status`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from converter import storage
from converter.errors import printable
from converter.jobs.cluster.folder import Job, Piece, parts_are, read_json
from converter.jobs.cluster.pieces import measured_mark, piece_store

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


def status_of(job: Job) -> JobStatus:
    found = storage.gather(lambda part: _part(job, part), range(len(job.parts)))
    # Asked last, since the parts are removed once it is true.
    if job.assembly() is not None:
        return JobStatus(
            job.location, job.dest, job.samples, job.samples, ("done",) * len(job.parts), {}, True
        )
    states, counts, errors = zip(*found, strict=True)
    causes = {part: error for part, error in enumerate(errors) if error}
    return JobStatus(job.location, job.dest, job.samples, sum(counts), states, causes, False)


def _part(job: Job, part: int) -> tuple[str, int, str | None]:
    done, states = 0, set()
    for piece in job.parts[part]:
        mark = measured_mark(job, piece)
        done += piece.stop - piece.start if mark.is_finished else _progress(job, piece)
        states |= set() if mark.is_finished else {mark.state}
    if not states:
        return "done", done, None
    note = read_json(storage.join(job.part_folder(part), "error.json"))
    if note and note.get("job") == job.id:
        return "failed", done, str(note.get("error"))
    return min(states - {"missing"}, default="started" if done else "missing"), done, None


def _progress(job: Job, piece: Piece) -> int:
    position, home = piece.start, job.part_folder(piece.part)
    for folder in [] if storage.is_url(home) else Path(home).glob(f"{piece.number}.*.partial"):
        with suppress(OSError):
            position = max([position, *(each.stop for each in piece_store(job, piece, folder).receipts())])
    return position - piece.start
