"""Running a whole job: plan, parts and assembly, on the engine that the options name."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from converter import storage
from converter.jobs.cluster import dask, slurm
from converter.jobs.cluster.assembling import assemble
from converter.jobs.cluster.folder import Job
from converter.jobs.cluster.planning import make_job
from converter.jobs.cluster.status import status_of
from converter.jobs.cluster.working import work
from converter.jobs.local import warn
from converter.jobs.plan import Plan, PlanFactory
from converter.jobs.progress import showing_progress
from converter.jobs.report import Report
from converter.jobs.targets import names_splits
from converter.options import Options
from converter.storage.writing import remove


def run_job(origins: list[Any], dest: str, options: Options, factory: PlanFactory) -> Report:
    started = time.monotonic()
    if options.engine == "slurm":
        slurm.check_available()
    with dask.connected(options) as client:
        job, plans = make_job(origins, dest, options, factory, dask.slots(client) if client else 1)
        before = status_of(job)
        if before.assembled:
            pass
        elif client:
            with dask.submitted(client, job, before.unfinished, options) as has_ended:
                _wait(job, before.samples_done, options, has_ended)
        elif options.engine == "slurm":
            queue = slurm.SlurmQueue(job, options)
            submitted = queue.submit(before.unfinished)
            if options.detach:
                return replace(
                    _announced(job, plans), resumed=before.samples_done, submitted=tuple(submitted)
                )
            try:
                _wait(job, before.samples_done, options, queue.has_ended)
            except KeyboardInterrupt:
                warn([f"Slurm goes on with the job. To stop it: scancel {' '.join(submitted)}"])
                raise
            queue.check_success()
        else:
            for part in before.unfinished:
                work(job.location, part, quiet=options.quiet)
    report = assemble(job.location, quiet=options.quiet)
    if options.job is None:
        # While these two are left, the same command ends well and clears up.
        for entry in storage.scan(job.location):
            if entry.name not in ("job.json", "assembled.json"):
                remove(job.at(entry.name))
        remove(job.location)
    return replace(
        report, seconds=time.monotonic() - started, resumed=min(before.samples_done, report.samples)
    )


def _wait(job: Job, done: int, options: Options, has_ended: Callable[[], bool]) -> None:
    started = time.monotonic()
    with showing_progress(job.dest.rstrip("/").rpartition("/")[2], job.samples, done, options.quiet) as show:
        while not has_ended():
            asked = time.monotonic()
            if not options.quiet:
                show(status_of(job).samples_done)
            # A scheduler and a shared disk serve many, so long and large jobs ask less often.
            now = time.monotonic()
            time.sleep(min(30, max(0.2, (now - started) / 30, 5 * (now - asked))))
    # NFS remembers for a while that a file was absent, unless its folder is opened again.
    for folder in (job.location, *(os.path.dirname(output.dest.rstrip("/")) for output in job.outputs)):
        with suppress(OSError):
            os.scandir(folder).close()


def _announced(job: Job, plans: list[Plan]) -> Report:
    reports = [
        Report(plan.dest, plan.writer.format, plan.writer.schema, plan.source.length or 0, 0, 0.0)
        for plan in plans
    ]
    return replace(
        Report.total(job.dest, reports) if names_splits(job.dest) else reports[0], job=job.location
    )
