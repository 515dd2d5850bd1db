"""One append, from its lock to its report."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from converter.dataset.selection.sides import EmptySide
from converter.jobs.appending.building import builder_of
from converter.jobs.appending.existing import Existing, holds_data, is_set
from converter.jobs.appending.planning import AppendPlan, plan_append, plan_new_split, request_in
from converter.jobs.appending.sides import StoredSides
from converter.jobs.assembly import OutputBuilder
from converter.jobs.dry_run import dry_run
from converter.jobs.local import Output, converting, published
from converter.jobs.plan import Plan
from converter.jobs.report import Report
from converter.jobs.staging import Staging
from converter.jobs.targets import check_apart
from converter.options import Options

Planner = Callable[..., Plan]
"""Takes DEST, the options, a folder for scratch files, and further keywords of `make_plan`."""


def append(outputs: Mapping[str, Options], planner: Planner) -> list[Report]:
    sides = StoredSides(outputs)
    requests = [
        _AppendArguments(dest, options, planner, list(outputs), sides) for dest, options in outputs.items()
    ]
    while True:
        try:
            return _carry_out(requests)
        except EmptySide:
            # A few new samples may all belong to one side.
            rest = [request for request in requests if not request.gains_nothing]
            if len(rest) in (0, len(requests)):
                raise
            requests = rest


def _carry_out(requests: list[_AppendArguments]) -> list[Report]:
    if requests[0].options.dry_run:
        return list(map(_dry_run, requests))
    appends: list[Output] = []
    appends += [_Append(request, appends) for request in requests]
    with published(appends) as reports:
        return reports


@dataclass
class _AppendArguments:
    dest: str
    options: Options
    planner: Planner
    splits: list[str]
    """The DEST of each split, with this one's."""
    sides: StoredSides
    old: Existing | None = None
    """What `plan_alone` found."""
    gains_nothing: bool = False

    def plan_alone(self, scratch: Path) -> Plan:
        """The plan for SOURCE by itself, with the options of DEST, or else of another split."""
        options = self.options
        found = next(filter(holds_data, [self.dest, *self.splits]), None)
        if found is None:
            options.replace(append=False, allow_repeats=False).check_together()
            return self.planner(self.dest, options, scratch)
        self.old = Existing(found, options if found == self.dest else options.replace(shard_size=None))
        options = self.old.inherited_options(options)
        try:
            return self.planner(self.dest, options, scratch, side_settings=self.sides.side_settings(options))
        except EmptySide:
            self.gains_nothing = True
            raise

    def fitted(self, alone: Plan) -> Plan:
        if self.old is None:
            return alone
        return plan_append(alone, self.old) if self.old.dest == self.dest else plan_new_split(alone, self.old)


def _dry_run(request: _AppendArguments) -> Report:
    plan = request.fitted(request.plan_alone(Path(tempfile.gettempdir())))
    return replace(dry_run(plan), samples_before=plan.old.samples if isinstance(plan, AppendPlan) else 0)


def _builder(plan: Plan, staging: Staging) -> OutputBuilder:
    return builder_of(plan, staging) if isinstance(plan, AppendPlan) else converting(plan, staging)


class _Append(Output):
    def __init__(self, request: _AppendArguments, splits: list[Output]) -> None:
        self._request, self._splits, options = request, splits, request.options
        if is_set(request.dest):
            # The targets depend only on whether there are shards.
            options = options.replace(shard_size=options.shard_size or 1)
        super().__init__(request.dest, options, request.plan_alone, _builder)

    def prepare(self) -> None:
        started, staging = time.monotonic(), self._staging
        # Until its publication is completed, DEST may be absent, or stand beside the old side files.
        # The plan may look at the other splits too.
        for split in self._splits:
            if split._staging.is_publishing:
                split._staging.complete_publication()
        staging.check_writable()
        self._plan = self._planner(staging.folder)
        source = self._plan.source
        # DEST may give the class list, which has been read by now.
        check_apart(self.targets, [path for path in source.paths if path != self._plan.options.classes])
        self._resumable = source.fingerprint is not None and source.length is not None
        if self._is_done():
            # For the report, which has DEST's classes and not SOURCE's.
            assert self._request.old
            self._plan.writer.schema = self._request.old.manifest.schema
        else:
            if staging.is_published:
                staging.clear()
            self._plan = self._request.fitted(self._plan)
            staging.claim(self._plan.identity(), self._resumable)
            self.check_replaceable()
        self._seconds += time.monotonic() - started

    @property
    def _samples_before(self) -> int:
        return int(self._staging.claimed.get("extends", {}).get("samples", 0))

    def _is_done(self) -> bool:
        """Whether a run of this very command was killed after it had added SOURCE."""
        staging, now = self._staging, self._request.old
        return (
            staging.is_published
            and self._resumable
            and request_in(staging.claimed) == request_in(json.loads(json.dumps(self._plan.identity())))
            and now is not None
            and now.samples == self._samples_before + staging.ready_tally().samples
        )

    def publish(self) -> Report:
        return replace(super().publish(), samples_before=self._samples_before)
