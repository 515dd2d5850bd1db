"""`converter.convert`."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from converter import storage
from converter.errors import UsageError
from converter.jobs.dry_run import dry_run
from converter.jobs.local import run_locally
from converter.jobs.plan import Plan, Recipe
from converter.jobs.report import Report
from converter.jobs.targets import check_apart, dest_of_split, names_splits, targets_of
from converter.options import Options
from converter.views import Leaks, View, as_origins, view_splits


def convert(source: Any, dest: str | os.PathLike[str], **options: Any) -> Report:
    """Convert `source` to `dest`, whose suffix chooses the format.

    `source` is a path or URL, a Hugging Face dataset, any sequence or iterable of dicts or tuples, or a
    list of several sources. Each option of `converter convert` is a keyword: `max_side=500`,
    `fields=["image", "y=label"]`, `on_error="skip"`. docs/options.md lists them.

    `dest` appears only when it is complete, and a repeated call goes on where an interrupted one stopped.
    """
    return run(as_origins(source), os.fsdecode(dest), Options.parse(options), Recipe())


def run(origins: list[Any], dest: str, options: Options, recipe: Recipe) -> Report:
    """Carry out the plan that `recipe` makes, for each split that `dest` names."""
    dest = storage.absolute(dest) if dest.startswith("file://") else dest
    recipe = naming_leaks(recipe, dest, options)
    if not options.dry_run and (options.engine != "local" or options.job or options.parts):
        from converter.jobs.cluster.engines import run_job

        return run_job(origins, dest, options, recipe)

    def planner(one_dest: str, its_options: Options, scratch: Path) -> Plan:
        return recipe.make(origins, one_dest, its_options, scratch=str(scratch))

    planners = {}
    for one_dest, its_options in outputs_of(origins, dest, options).items():
        check_apart(
            targets_of(one_dest, options), [os.fsdecode(o) for o in origins if isinstance(o, (str, Path))]
        )
        planners[one_dest] = partial(planner, one_dest, its_options)
    if options.dry_run:
        reports = [dry_run(make_one(Path(tempfile.gettempdir()))) for make_one in planners.values()]
    else:
        reports = run_locally(planners, options)
    return Report.total(dest, reports) if names_splits(dest) else reports[0]


def naming_leaks(recipe: Recipe, dest: str, options: Options) -> Recipe:
    """The same recipe, whose plans warn of the duplicates that `--drop-duplicates` leaves across splits."""
    if not options.drop_duplicates or not names_splits(dest):
        return recipe
    leaks = Leaks()

    def make(*arguments: Any, **keywords: Any) -> Plan:
        plan = recipe.make(*arguments, **keywords)
        if isinstance(plan.source, View) and plan.options.split:
            plan.source.compare(plan.options.split, leaks)
        return plan

    return replace(recipe, make=make)


def outputs_of(origins: list[Any], dest: str, options: Options) -> dict[str, Options]:
    """Each DEST with its options: one for each split if `dest` holds `{split}`."""
    if not names_splits(dest):
        return {dest: options}
    splits = [options.split] if options.split and options.val_share is None else view_splits(origins, options)
    if not splits:
        raise UsageError(
            "DEST holds {split}, but the source has no splits. Leave it out, or give --val-share."
        )
    return {dest_of_split(dest, split): options.but(split=split) for split in splits}
