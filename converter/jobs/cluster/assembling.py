"""`converter.assemble`."""

from __future__ import annotations

import os
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

from converter.dataset.masks.ids import MaskIds
from converter.errors import DataError
from converter.jobs.cluster.folder import Job, parts_are
from converter.jobs.cluster.joining import builder_of, refusal
from converter.jobs.cluster.pieces import remove_pieces
from converter.jobs.cluster.status import measured_marks, status_of
from converter.jobs.local import Output, published, staging_for
from converter.jobs.report import Report
from converter.jobs.targets import names_splits, targets_of
from converter.options import Options
from converter.schema.account import Account
from converter.schema.decisions import Decision
from converter.schema.fields import Schema


def assemble(job: str | os.PathLike[str], *, overwrite: bool = False, quiet: bool = False) -> Report:
    """Join the finished parts of the job in the folder `job` into its DEST, and free them.

    Shards are finished by `work`, and only move into place.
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
            staging_for(targets_of(output.dest, opened.options), overwrite=False).clear_up()
    remove_pieces(opened, are_published=True)
    return Report.total(opened.dest, reports) if names_splits(opened.dest) else reports[0]


def _assemble(job: Job, options: Options, quiet: bool) -> list[Report]:
    job.refuse_changes(job.changed_files())
    marks = measured_marks(job)
    state = status_of(job, marks)
    if state.unfinished:
        raise refusal(job, state.what_is_left)
    if options.on_error == "stop" and (
        skipping := [each.part for each, mark in marks.items() if mark.skipped]
    ):
        named = parts_are(skipping, "short of samples that were skipped")
        raise DataError(
            f"{job.location} cannot be assembled: {named}. "
            "Plan it again with --on-error skip, which keeps the parts."
        )
    outputs = []
    for number, output in enumerate(job.outputs):
        own = {piece: mark for piece, mark in marks.items() if piece.output == number}
        planner = partial(job.remake_plan, number, quiet=quiet)
        outputs.append(Output(output.dest, options, planner, partial(builder_of, job, own)))
    with published(outputs) as reports:
        job.record_assembly(list(map(_saved, reports)))
    return reports


def _saved(report: Report) -> dict[str, Any]:
    plain = {each.name: getattr(report, each.name) for each in fields(report)}
    plain["mask_ids"] = report.to_json()["mask_ids"]
    plain["account"] = asdict(report.account)
    return plain | {"schema": report.schema.to_json(), "decisions": list(map(asdict, report.decisions))}


def _restored(saved: dict[str, Any]) -> Report:
    try:
        ids = {name: MaskIds.from_json(each) for name, each in saved["mask_ids"].items()}
        saved = saved | {"mask_ids": ids, "account": Account.from_json(saved["account"])}
        report = replace(Report(**saved), schema=Schema.from_json(saved["schema"]))
        decisions = tuple(Decision(**each) for each in saved["decisions"])
        return replace(report, warnings=tuple(report.warnings), decisions=decisions, outputs=(), submitted=())
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"The job is assembled, but its assembled.json is damaged ({error}).") from error
