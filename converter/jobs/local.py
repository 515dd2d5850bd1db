"""Running plans on this machine. Workers write straight into the file that becomes DEST."""

from __future__ import annotations

import errno
import logging
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from converter.errors import OutputError, SampleError, printable
from converter.formats.manifest import fingerprint
from converter.jobs.assembly import copy_chunks, finish
from converter.jobs.estimate import check_free_space
from converter.jobs.parts import run_part
from converter.jobs.plan import Plan
from converter.jobs.progress import showing_progress
from converter.jobs.receipts import Tally
from converter.jobs.report import Report
from converter.jobs.staging import Staging
from converter.jobs.store import Store
from converter.jobs.targets import check_apart, check_replaceable, targets_of
from converter.options import Options
from converter.writers.base import Layout

Planner = Callable[[Path], Plan]
"""Makes a plan, given a folder for scratch files."""

_WORTH_KEEPING = 256 << 20
"""After a bad sample, less work than this is redone sooner than a hidden folder is explained."""


def run_locally(planners: Mapping[str, Planner], options: Options) -> list[Report]:
    """Write each DEST, and publish them together, so that the same command resumes all of them."""
    with ExitStack() as stack:
        stack.enter_context(_explaining_failed_writes(next(iter(planners))))
        outputs = [stack.enter_context(_Output(dest, options)) for dest in planners]
        for output, planner in zip(outputs, planners.values(), strict=True):
            output.prepare(planner)
        warn(dict.fromkeys(warning for output in outputs for warning in output.warnings))
        for output in outputs:
            output.write()
        for output in outputs:
            output.staging.publish()
        return [output.report() for output in outputs]


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        logging.getLogger("converter").warning(printable(warning))


class _Output:
    """One DEST, from its lock to its report."""

    def __init__(self, dest: str, options: Options) -> None:
        self._options = options
        self._targets = targets_of(dest, options)
        self.staging = Staging(self._targets)
        self._resumable = True
        self._resumed = 0
        self._seconds = 0.0

    def __enter__(self) -> _Output:
        self.staging.__enter__()
        self._had_work = self.staging.holds_work()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        least = _WORTH_KEEPING if isinstance(error, SampleError) and not self._had_work else 1
        try:
            if error is None or not (
                self.staging.is_publishing or (self._resumable and self.staging.holds_work(least))
            ):
                self.staging.remove()
            else:
                warn([f"The work so far is kept in {self.staging.folder}. The same command resumes it."])
        finally:
            self.staging.__exit__()

    def prepare(self, planner: Planner) -> None:
        started = time.monotonic()
        if not self.staging.is_publishing:
            check_replaceable(self._targets, self._options)
        self._plan = plan = planner(self.staging.folder)
        check_apart(self._targets, plan.source.paths)
        self._resumable = plan.source.fingerprint is not None and plan.source.length is not None
        self.staging.claim(plan.identity(), self._resumable)
        if not self.staging.is_publishing:
            check_replaceable(self._targets, self._options)
        self.warnings = [*plan.warnings, *self.staging.warnings]
        self._seconds += time.monotonic() - started

    def write(self) -> None:
        started = time.monotonic()
        length = self._plan.source.length
        if self.staging.is_publishing:
            self._tally = Tally()
            for receipt in self._store(0).receipts():
                self._tally.add(receipt)
            self._resumed = self._tally.samples
        else:
            store = self._write_streamed() if length is None else self._write_in_place(length)
            self._tally = store.tally
            self.staging.mark_ready(finish(self._plan, store))
        self._seconds += time.monotonic() - started

    def _store(self, planned: int) -> Store:
        layout = partial(self._plan.writer.layout, planned)
        return Store(self.staging.folder, fingerprint(self._plan.identity()), layout)

    def _write_in_place(self, length: int) -> Store:
        with self._store(length) as store:
            self._resumed = store.tally.samples
            if store.tally.first_reject and self._options.on_error == "stop":
                key, reason = store.tally.first_reject
                raise SampleError(reason, "The interrupted run skipped it: go on with --on-error skip.", key)
            check_free_space(self._plan, self.staging.folder, 1 - store.tally.position / length)
            self._run(store)
        return store

    def _write_streamed(self) -> Store:
        """A layout needs the number of samples, so those of a one-pass source go into a part first."""
        folder = self.staging.folder / "part"
        folder.mkdir()
        with Store(folder, "streamed", Layout) as part:
            self._run(part)
        with self._store(part.tally.position) as store:
            copy_chunks(part.payloads(), store)
        if store.tally.position != part.tally.position:
            raise OutputError(
                f"{part.data} was damaged while the conversion ran. Check the disk and run again."
            )
        shutil.rmtree(folder)
        return store

    def _run(self, store: Store) -> None:
        length = self._plan.source.length
        with showing_progress(
            self.staging.dest.name, length, store.tally.position, self._options.quiet
        ) as show:
            run_part(self._plan, store, length, lambda tally: show(tally.position))

    def report(self) -> Report:
        plan, tally, dest = self._plan, self._tally, self.staging.dest
        files = [path for path in dest.rglob("*") if path.is_file()] if dest.is_dir() else [dest]
        return Report(
            dest=plan.dest,
            format=plan.writer.format,
            schema=plan.writer.schema,
            samples=tally.samples,
            bytes=sum(file.stat().st_size for file in files),
            seconds=self._seconds,
            skipped=tally.skipped,
            resumed=self._resumed,
            ignored_files=plan.source.ignored_files,
            counts=dict(tally.counts),
            warnings=tuple(self.warnings),
            sorted_by_class=tally.sorted_by_class and plan.options.shuffle is None,
        )


@contextmanager
def _explaining_failed_writes(dest: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space" if is_full else "Check the folder, its rights and its disk"
        place = f" ({error.filename})" if error.filename else ""
        raise OutputError(
            f"Cannot write {dest}: {error.strerror or error}{place}. {remedy}, then repeat the command."
        ) from error
