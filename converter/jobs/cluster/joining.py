"""Making an output from a job's finished pieces."""

from __future__ import annotations

import os
import shlex
import shutil
from bisect import bisect_right
from collections.abc import Callable
from typing import NoReturn

from converter import storage
from converter.errors import DataError, OutputError
from converter.jobs.assembly import FileBuilder, OutputBuilder, copy_chunks
from converter.jobs.cluster.folder import Job, Piece, parts_are
from converter.jobs.cluster.pieces import DamageError, Mark, discard, home_of, is_sound, read_chunks
from converter.jobs.estimate import estimate
from converter.jobs.parts import run_part
from converter.jobs.plan import Plan
from converter.jobs.report import in_units
from converter.jobs.shards.gathering import GatheredShard, gather_set, is_whole
from converter.jobs.staging import BuiltOutput, Staging
from converter.jobs.store import Store

_LOST = "missing, having gone into an unfinished output that is lost"


def builder_of(job: Job, marks: dict[Piece, Mark], plan: Plan, staging: Staging) -> OutputBuilder:
    """`marks` are those of one output's pieces, in order."""
    if job.makes_shards:
        return _GatheredSet(plan, staging, job, marks)
    return _CopiedFile(plan, staging, _Copier(job, marks, plan, staging))


def refusal(job: Job, why: str) -> DataError:
    return DataError(
        f"{job.location} cannot be assembled: {why} "
        f"Run `converter work {shlex.quote(job.location)} --part N` for each, then assemble again."
    )


class _GatheredSet(OutputBuilder):
    """The workers have written the shards."""

    def __init__(self, plan: Plan, staging: Staging, job: Job, marks: dict[Piece, Mark]) -> None:
        super().__init__(plan, staging)
        self._job, self._marks = job, marks

    def build(self) -> BuiltOutput:
        job = self._job
        members = [
            GatheredShard(mark.shard, home_of(job, piece, mark.attempt), job.shard_names(piece))
            for piece, mark in self._marks.items()
            if mark.shard
        ]
        found = storage.gather(lambda member: is_whole(member, self.staging), members)
        if lost := [piece for piece, is_there in zip(self._marks, found, strict=True) if not is_there]:
            storage.gather(lambda piece: discard(job, piece, self._marks[piece], "damaged"), lost)
            cause = _LOST if job.is_gathering() else "damaged"
            raise refusal(job, f"{parts_are((piece.part for piece in lost), cause)}.")
        job.note_gathering()
        return gather_set(self.plan, self.staging, members)


class _CopiedFile(FileBuilder):
    def __init__(self, plan: Plan, staging: Staging, copier: _Copier) -> None:
        super().__init__(plan, staging)
        self._copier = copier

    def fill(self, store: Store, stop: int) -> None:
        self._copier.check_room(store.tally.position)
        with self.progress(store.tally.position) as show:
            self._copier.fill(store, stop, show)


class _Copier:
    """Fills a store from one output's pieces, and frees each once its copy is safe."""

    def __init__(self, job: Job, marks: dict[Piece, Mark], plan: Plan, staging: Staging) -> None:
        self._job, self._marks, self._plan, self._folder = job, marks, plan, staging.folder
        self._pieces = list(marks)
        self._stops = [piece.stop for piece in self._pieces]
        # An upload is prepared on a machine's own disk, which does not outlive that machine.
        self._frees = not storage.is_url(plan.dest)

    def check_room(self, position: int) -> None:
        plan, folder, job = self._plan, self._folder, self._job.location
        sizes = [mark.data + mark.receipts for piece, mark in self._marks.items() if piece.stop > position]
        gains_room = self._frees and not storage.is_url(job) and os.stat(job).st_dev == folder.stat().st_dev
        needed, usage = max(sizes, default=0) if gains_room else sum(sizes), shutil.disk_usage(folder)
        if plan.writer.copies_samples:
            finishing = estimate(plan, 16).finish_bytes
            needed = max(needed, finishing) if gains_room else needed + finishing
        if usage.total and needed > usage.free:
            raise OutputError(
                f"Assembling {plan.dest} needs about {in_units(needed)} more in {folder.parent}, which has "
                f"{in_units(usage.free)} free. Free some space, then assemble again."
            )

    def fill(self, store: Store, stop: int, progress: Callable[[int], None]) -> None:
        first, last = (bisect_right(self._stops, position) for position in (store.tally.position, stop))
        for piece in self._pieces[first:last]:
            self._copy(piece, store, progress)
            if self._frees:
                store.flush()
                discard(self._job, piece, self._marks[piece], "copied")

    def _copy(self, piece: Piece, store: Store, progress: Callable[[int], None]) -> None:
        try:
            for receipt, payloads in read_chunks(self._job, piece, self._marks[piece]):
                if receipt.start == store.tally.position:
                    copy_chunks([(receipt, payloads)], store)
                elif receipt.stop > store.tally.position:
                    # The piece was redone since the last assembly, in chunks with other borders.
                    run_part(self._plan, store, receipt.stop, progress)
                progress(store.tally.position)
        except DamageError:
            self._refuse(piece)

    def _refuse(self, first: Piece) -> NoReturn:
        """Check the rest too, so that one more round of work redoes them all."""
        job = self._job
        damaged: list[int] = []
        lost: list[int] = []
        for piece in (each for each in self._pieces if each >= first):
            mark = self._marks[piece]
            if piece == first or not is_sound(job, piece, mark):
                (lost if mark.state == "copied" else damaged).append(piece.part)
                discard(job, piece, mark, "damaged")
        causes = ((damaged, "damaged"), (lost, _LOST))
        named = "; ".join(parts_are(parts, cause) for parts, cause in causes if parts)
        raise refusal(job, f"{named}.") from None
