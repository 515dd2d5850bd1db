"""Turning the plan that would convert SOURCE by itself into one that goes on where DEST ends."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from converter.dataset.masks.ids import (
    PALETTES,
    check_palette,
    recorded_ids,
    take_ids,
    united,
    with_other_ids,
)
from converter.errors import UsageError, printable
from converter.jobs.appending.existing import Existing
from converter.jobs.appending.fields import FittedFields, fit_fields
from converter.jobs.appending.keys import KnownKeys, batches_of_keys, last_mark
from converter.jobs.appending.repeats import check_repeats
from converter.jobs.plan import Plan, Step
from converter.readers.wrappers import Replayed
from converter.schema.batches import Batch, Indices, Prepared
from converter.schema.fields import Schema
from converter.schema.manifest import APPENDS, APPENDS_OF_SET, MASK_IDS, Manifest
from converter.writers.base import Writer


@dataclass(frozen=True, kw_only=True)
class _FittedPlan(Plan):
    request: dict[str, Any]
    """The identity of the plan for SOURCE by itself, which stays the same once DEST has grown."""

    def identity(self) -> dict[str, Any]:
        return self.request | {"fitted": self.writer.schema.to_json()}


@dataclass(frozen=True, kw_only=True)
class AppendPlan(_FittedPlan):
    old: Existing

    def identity(self) -> dict[str, Any]:
        return self.request | {"extends": {"stamp": self.old.stamp, "samples": self.old.samples}}

    def manifest(self, samples: int, counts: Mapping[str, int]) -> Manifest:
        old = self.old.manifest
        appends = [*old.appends, {"start": old.samples, "options": self.options.recorded()}]
        about = {name: value for name, value in old.about.items() if name != APPENDS}
        about[APPENDS_OF_SET if self.old.shards else APPENDS] = appends
        if MASK_IDS in about:
            # A new shard holds only new samples.
            ids = united({} if self.old.shards else recorded_ids(old), take_ids(counts)[0])
            about[MASK_IDS] = {name: each.to_json() for name, each in ids.items()}
        return Manifest(old.format, samples, self.writer.schema, old.options, about)


def request_in(identity: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in identity.items() if name not in ("version", "fitted", "extends")}


class _FittingStep:
    """Another step, whose samples get the labels and types of DEST, and keys that it does not have."""

    def __init__(
        self, inner: Step, fit: FittedFields, known: KnownKeys | None = None, mark: str = ""
    ) -> None:
        self._inner, self._changes, self._known, self._mark = inner, fit.changes, known, mark
        self.schema, self.about, self.warnings = fit.schema, inner.about, [*inner.warnings, *fit.warnings]
        self._mask_ids = fit.mask_ids
        self.rows_per_task, self.workers = inner.rows_per_task, inner.workers

    def __call__(
        self, batch: Batch, positions: Indices, *, budget: int, watch: Callable[[int], None]
    ) -> Prepared:
        # Before the masks are padded with 0.
        prepared = self._inner(with_other_ids(batch, self._mask_ids), positions, budget=budget, watch=watch)
        if not len(prepared.batch):
            return prepared
        keys, columns = list(prepared.batch.keys), dict(prepared.batch.columns)
        for name, changes in self._changes.items():
            for change in changes:
                columns[name] = change(columns[name])
        for row in np.flatnonzero(self._known.are_taken(keys)).tolist() if self._known else ():
            keys[row] = self._mark + keys[row]
            prepared.counts["marked_keys"] += 1
        return replace(prepared, batch=Batch(keys, columns))


def plan_append(plan: Plan, old: Existing) -> AppendPlan:
    """`plan` was made with the options inherited from `old`."""
    _check_model(plan, old)
    _check_palettes(plan, old)
    fit = fit_fields(plan.dest, old.manifest, plan.writer.schema)
    writer = _writer_for(plan, fit)
    old.last_file.continue_with(writer)

    source, known = plan.source, KnownKeys(old.source)
    if source.length is None:
        source = Replayed(source)
    batches = (
        (batch.keys for batch in source.first) if isinstance(source, Replayed) else batches_of_keys(source)
    )
    mark, suspects = max(len(old.manifest.appends), known.last_mark), [np.zeros(0, bool)]
    for keys in batches:
        mark = max(mark, last_mark(keys))
        suspects.append(known.have_namesakes(keys))
    step = _FittingStep(plan.step, fit, known, f"+{mark + 1}:")

    options = plan.options
    if old.shards and not options.shard_size:
        options = options.replace(shard_size=old.shard_size())
    parts: dict[str, Any] = vars(plan) | {
        "source": source,
        "step": step,
        "writer": writer,
        "options": options,
    }
    appending = AppendPlan(**parts, old=old, request=plan.identity())
    if not options.allow_repeats:
        are_suspects = np.concatenate(suspects)
        step.warnings += check_repeats(appending, old, known, np.flatnonzero(are_suspects), len(are_suspects))
    return appending


def plan_new_split(plan: Plan, other: Existing) -> Plan:
    """A split that DEST lacks must have the labels of those that it has."""
    _check_palettes(plan, other)
    known = {field.name: field for field in other.manifest.schema if field.classes}
    wanted = Schema(known.get(field.name, field) if field.classes else field for field in plan.writer.schema)
    fit = fit_fields(other.dest, replace(other.manifest, schema=wanted), plan.writer.schema)
    parts: dict[str, Any] = vars(plan) | {
        "step": _FittingStep(plan.step, fit),
        "writer": _writer_for(plan, fit),
    }
    return _FittedPlan(**parts, request=plan.identity())


def _writer_for(plan: Plan, fit: FittedFields) -> Writer:
    writer = type(plan.writer)(fit.schema)
    writer.compress_masks = plan.writer.compress_masks
    return writer


def _check_palettes(plan: Plan, old: Existing) -> None:
    stored = plan.source.manifest.about if plan.source.manifest else {}
    for name, palette in (stored | plan.about).get(PALETTES, {}).items():
        check_palette(old.manifest, old.dest, name, palette)


def _check_model(plan: Plan, old: Existing) -> None:
    before, now = old.manifest.about.get("features"), plan.step.about.get("features")
    if not before or not now:
        return
    now = json.loads(json.dumps(now))
    # The same weights may have another name here.
    if changed := [name for name in now if name != "model" and now[name] != before.get(name)]:
        raise UsageError(
            f"The features of {old.dest} differ from these in: {', '.join(changed)}. Give the model and the "
            f"options that it was made with: {printable(json.dumps(before))}"
        )
