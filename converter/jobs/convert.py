"""`converter.convert`."""

from __future__ import annotations

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from converter import storage
from converter.dataset.memo import remembering
from converter.dataset.view import as_origins
from converter.errors import UsageError
from converter.jobs.dry_run import dry_run
from converter.jobs.local import run_locally
from converter.jobs.outputs import outputs_of, with_leak_warnings
from converter.jobs.plan import Plan, PlanFactory
from converter.jobs.report import Report
from converter.jobs.targets import check_apart, names_splits, targets_of
from converter.options import OPTIONS, Options, listing_options
from converter.options.keywords import ConvertKeywords


@listing_options(tuple(OPTIONS))
def convert(source: Any, dest: str | os.PathLike[str], **options: Unpack[ConvertKeywords]) -> Report:
    """Convert `source` to `dest`, whose suffix chooses the format.

    `source` is a path or URL, a Hugging Face dataset, any sequence or iterable of dicts or tuples, or a
    list of several sources. Each option of `converter convert` is a keyword: `max_side=500`,
    `fields=["image", "y=label"]`, `on_error="skip"`.

    `dest` appears only when it is complete, and a repeated call goes on where an interrupted one stopped.
    """
    parsed = Options.parse(options)
    return run(as_origins(source, parsed.map is not None), os.fsdecode(dest), parsed, PlanFactory())


@remembering()
def run(origins: list[Any], dest: str, options: Options, factory: PlanFactory) -> Report:
    """Carry out the plan that `factory` makes, for each split that `dest` names."""
    dest = storage.absolute(dest) if dest.startswith("file://") else dest
    factory = with_leak_warnings(factory, dest)
    is_job = options.engine != "local" or options.job or options.parts
    if is_job and options.append:
        raise UsageError(
            "--append runs on one machine, without --engine, --job or --parts. Let the cluster convert "
            "SOURCE to a new dataset, with the image options of DEST, and append that."
        )
    if is_job and not options.dry_run:
        from converter.jobs.cluster.engines import run_job

        return run_job(origins, dest, options, factory)

    def planner(one_dest: str, its_options: Options, scratch: Path, **more: Any) -> Plan:
        return factory.make(origins, one_dest, its_options, scratch=str(scratch), **more)

    planners, outputs = {}, outputs_of(origins, dest, options)
    for one_dest, its_options in outputs.items():
        check_apart(
            targets_of(one_dest, options), [os.fsdecode(o) for o in origins if isinstance(o, (str, Path))]
        )
        planners[one_dest] = partial(planner, one_dest, its_options)
    if options.append:
        from converter.jobs.appending.output import append

        reports = append(outputs, planner)
    elif options.dry_run:
        reports = [dry_run(make_one(Path(tempfile.gettempdir()))) for make_one in planners.values()]
    else:
        reports = run_locally(planners, options)
    return Report.total(dest, reports) if names_splits(dest) else reports[0]
