"""`converter.assemble`."""

from __future__ import annotations

import os
import shlex
import shutil
import threading
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from converter import storage
from converter.decisions import Decision
from converter.errors import DataError, OutputError
from converter.jobs.assembly import Filling, copy_chunks
from converter.jobs.cluster.folder import Job, Piece, parts_are
from converter.jobs.cluster.pieces import DamageError, Mark, discard, is_sound, read_chunks, read_mark
from converter.jobs.cluster.status import status_of
from converter.jobs.local import Output, published, staging_for
from converter.jobs.parts import run_part
from converter.jobs.plan import Plan
from converter.jobs.receipts import Tally
from converter.jobs.report import Report, in_units
from converter.jobs.store import Store
from converter.jobs.targets import Targets, names_splits, targets_of
from converter.options import Options
from converter.schema import Schema
from converter.storage.writing import remove
from converter.writers.base import Layout


def assemble(job: str | os.PathLike[str], *, overwrite: bool = False, quiet: bool = False) -> Report:
    """Join the finished parts of the job in the folder `job` into its DEST, and free them.

    It goes on where an interrupted call stopped, and a call after the last changes nothing.
    """
    opened = Job.open(job)
    saved = opened.assembly()
    if saved is None:
        reports = _assemble(
            opened, opened.options.replace(overwrite=overwrite or opened.options.overwrite), quiet
        )
    else:
        reports = list(map(_restored, saved))
        for output in opened.outputs:
            _clear_up_after_a_kill(targets_of(output.dest, opened.options))
    remove(opened.at("parts"))
    return Report.total(opened.dest, reports) if names_splits(opened.dest) else reports[0]


def _remedy(job: Job) -> str:
    return f"Run `converter work {shlex.quote(job.location)} --part N` for each, then assemble again."


def _assemble(job: Job, options: Options, quiet: bool) -> list[Report]:
    state = status_of(job)
    if state.unfinished:
        raise DataError(f"{job.location} cannot be assembled: {state.what_is_left} {_remedy(job)}")
    pieces = list(job.pieces())
    marks = dict(zip(pieces, storage.gather(partial(read_mark, job), pieces), strict=True))
    if options.on_error == "stop" and (skipping := [each.part for each in pieces if marks[each].skipped]):
        named = parts_are(skipping, "short of samples that were skipped")
        raise DataError(
            f"{job.location} cannot be assembled: {named}. "
            "Plan it again with --on-error skip, which keeps the parts."
        )
    outputs = [
        Output(
            output.dest, options, partial(job.remake_plan, number, quiet=quiet), _Parts(job, number, marks)
        )
        for number, output in enumerate(job.outputs)
    ]
    with published(outputs) as reports:
        job.record_assembly(list(map(_saved, reports)))
    return reports


def _clear_up_after_a_kill(targets: Targets) -> None:
    staging = staging_for(targets, overwrite=False)
    if staging.is_publishing:
        with staging:
            staging.remove()


def _saved(report: Report) -> dict[str, Any]:
    plain = {each.name: getattr(report, each.name) for each in fields(report)}
    return plain | {"schema": report.schema.to_json(), "decisions": list(map(asdict, report.decisions))}


def _restored(saved: dict[str, Any]) -> Report:
    try:
        report = replace(Report(**saved), schema=Schema.from_json(saved["schema"]))
        decisions = tuple(Decision(**each) for each in saved.get("decisions", ()))
        return replace(report, warnings=tuple(report.warnings), decisions=decisions, outputs=(), submitted=())
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"The job is assembled, but its assembled.json is damaged ({error}).") from error


class _SyncedStore(Store):
    """A store that can be asked to make its receipts safe now."""

    def __init__(self, folder: Path, plan: str, new_layout: Callable[[], Layout], start: int = 0) -> None:
        super().__init__(folder, plan, new_layout, start)
        self._flushing = threading.Lock()

    def _flush(self) -> None:
        with self._flushing:
            # After a failed fsync the next one succeeds, although the data is lost.
            if self._failure:
                raise self._failure
            try:
                super()._flush()
            except OSError as error:
                self._failure = error
                raise

    def sync(self) -> None:
        self._flush()


class _Parts(Filling):
    """Fills one output from the job's pieces, and frees each once its copy is safe."""

    store = _SyncedStore

    def __init__(self, job: Job, output: int, marks: dict[Piece, Mark]) -> None:
        self._job, self._marks = job, marks
        self._pieces = [piece for piece in marks if piece.output == output]
        self._stops = [piece.stop for piece in self._pieces]
        self.shard_bounds = job.outputs[output].shard_bounds
        # An upload is prepared on a machine's own disk, which does not outlive that machine.
        self._frees = not storage.is_url(job.outputs[output].dest)

    def check_space(self, plan: Plan, folder: Path, position: int) -> None:
        sizes = [self._marks[piece].data for piece in self._pieces if piece.stop > position]
        job = self._job.location
        gains_room = self._frees and not storage.is_url(job) and os.stat(job).st_dev == folder.stat().st_dev
        needed, usage = max(sizes, default=0) if gains_room else sum(sizes), shutil.disk_usage(folder)
        if usage.total and needed > usage.free:
            raise OutputError(
                f"Assembling {plan.dest} needs about {in_units(needed)} more in {folder.parent}, which has "
                f"{in_units(usage.free)} free. Free some space, then assemble again."
            )

    def fill(self, plan: Plan, store: Store, stop: int, progress: Callable[[Tally], None]) -> None:
        assert isinstance(store, _SyncedStore)
        first, last = (bisect_right(self._stops, position) for position in (store.tally.position, stop))
        for piece in self._pieces[first:last]:
            self._copy(plan, piece, store, progress)
            if self._frees:
                store.sync()
                discard(self._job, piece, self._marks[piece], "copied")

    def _copy(self, plan: Plan, piece: Piece, store: Store, progress: Callable[[Tally], None]) -> None:
        try:
            for receipt, payloads in read_chunks(self._job, piece, self._marks[piece]):
                if receipt.start == store.tally.position:
                    copy_chunks([(receipt, payloads)], store)
                elif receipt.stop > store.tally.position:
                    # The piece was redone since the last assembly, in chunks with other borders.
                    run_part(plan, store, receipt.stop, progress)
                progress(store.tally)
        except DamageError:
            self._refuse(piece)

    def _refuse(self, first: Piece) -> NoReturn:
        """Check the rest too, so that one more round of work mends all."""
        job = self._job
        damaged: list[int] = []
        lost: list[int] = []
        for piece in (each for each in self._pieces if each >= first):
            mark = self._marks[piece]
            if piece == first or not is_sound(job, piece, mark):
                (lost if mark.state == "copied" else damaged).append(piece.part)
                discard(job, piece, mark, "damaged")
        causes = ((damaged, "damaged"), (lost, "missing, having gone into an unfinished output that is lost"))
        named = "; ".join(parts_are(parts, cause) for parts, cause in causes if parts)
        raise DataError(f"{job.location} cannot be assembled: {named}. {_remedy(job)}") from None
