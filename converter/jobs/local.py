"""Writing outputs on this machine, straight into the files that become them."""

from __future__ import annotations

import errno
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from converter import storage
from converter.errors import OutputError, SampleError, printable
from converter.jobs.assembly import FileBuilder, NothingLeft, OutputBuilder
from converter.jobs.plan import Plan
from converter.jobs.receipts import Tally
from converter.jobs.renaming import DiskStaging
from converter.jobs.report import Report
from converter.jobs.staging import Staging
from converter.jobs.targets import Targets, check_apart, size_of, targets_of
from converter.jobs.workers import worker_count
from converter.options import Options

Planner = Callable[[Path], Plan]
"""Makes a plan, given a folder for scratch files."""

_WORTH_KEEPING = 256 << 20
"""After a bad sample, less work than this is redone sooner than a hidden folder is explained."""
_NOTICEABLE_SECONDS = 0.2


def run_locally(planners: Mapping[str, Planner], options: Options) -> list[Report]:
    outputs = [Output(dest, options, planner, converting) for dest, planner in planners.items()]
    with published(outputs) as reports:
        return reports


@contextmanager
def published(outputs: list[Output]) -> Iterator[list[Report]]:
    """Write each output, and publish them together, so that the same command resumes all of them."""
    with ExitStack() as stack:
        stack.enter_context(explaining_failed_writes(outputs[0].targets.dest))
        for output in outputs:
            stack.enter_context(output)
        for output in outputs:
            output.prepare()
        early = dict.fromkeys(warning for output in outputs for warning in output.warnings)
        warn(early)
        for output in outputs:
            output.write()
        for output in outputs:
            output.check_replaceable()
        reports = [output.publish() for output in outputs]
        warn(dict.fromkeys(each for output in outputs for each in output.warnings if each not in early))
        yield reports


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        logging.getLogger("converter").warning(printable(warning))


def staging_for(targets: Targets, overwrite: bool, appends: bool = False) -> Staging:
    if not storage.is_url(targets.dest):
        return DiskStaging(targets, overwrite, appends)
    from converter.jobs.uploading import RemoteStaging

    return RemoteStaging(targets, overwrite, appends)


def converting(plan: Plan, staging: Staging) -> OutputBuilder:
    if not plan.options.shard_size:
        return FileBuilder(plan, staging)
    from converter.jobs.shards.sets import SetBuilder

    return SetBuilder(plan, staging)


class Output:
    """One DEST, from its lock to its report."""

    def __init__(
        self, dest: str, options: Options, planner: Planner, builder: Callable[[Plan, Staging], OutputBuilder]
    ) -> None:
        self.targets = targets_of(dest, options)
        self._planner, self._builder = planner, builder
        self._resumable, self._is_refused = True, False
        self._seconds = 0.0
        self._tally, self._resumed = Tally(), 0
        self._staging = staging_for(self.targets, options.overwrite and not options.append, options.append)

    def __enter__(self) -> Output:
        self._staging.__enter__()
        self._had_work = self._staging.holds_work()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        staging = self._staging
        least = _WORTH_KEEPING if isinstance(error, SampleError) and not self._had_work else 1
        try:
            if (
                error is None
                or isinstance(error, NothingLeft)
                or not (staging.is_publishing or (self._resumable and staging.holds_work(least)))
            ):
                staging.remove()
            else:
                advice = "" if self._is_refused else " The same command resumes it."
                warn([f"The work so far is kept in {staging.folder}.{advice}"])
        finally:
            staging.__exit__()

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self._plan.warnings, *self._staging.warnings]))

    def check_replaceable(self) -> None:
        try:
            self._staging.check_replaceable()
        except OutputError:
            self._is_refused = True
            raise

    def prepare(self) -> None:
        started = time.monotonic()
        self.check_replaceable()
        self._staging.check_writable()
        self._plan = plan = self._planner(self._staging.folder)
        check_apart(self.targets, plan.source.paths)
        self._resumable = plan.source.fingerprint is not None and plan.source.length is not None
        # An interrupted publication gives the right to go on only to the same plan.
        may_have_gone_on = self._staging.is_publishing or storage.is_url(plan.dest)
        self._staging.claim(plan.identity(), self._resumable)
        if may_have_gone_on:
            self.check_replaceable()
        self._seconds += time.monotonic() - started

    def write(self) -> None:
        started = time.monotonic()
        if self._staging.is_publishing:
            self._tally = self._staging.ready_tally()
            self._resumed = self._tally.samples
        else:
            if self._plan.mapper and self._resumable:
                self._plan.mapper.log = self._staging.opened_files
            builder = self._builder(self._plan, self._staging)
            built = builder.build()
            self._staging.mark_ready(built)
            self._tally, self._resumed = built.tally, builder.resumed
        self._seconds += time.monotonic() - started

    def _has_waited_for_dataset(self) -> bool:
        """Whether the user's sequence, which one thread reads, kept several workers waiting."""
        reading = 0 if self._plan.options.download else sum(self._plan.reading_seconds)
        return reading > max(_NOTICEABLE_SECONDS, self._seconds / 3) and worker_count(self._plan) > 1

    def publish(self) -> Report:
        started = time.monotonic()
        self._staging.publish()
        plan, tally = self._plan, self._tally
        return Report(
            dest=plan.dest,
            format=plan.writer.format,
            schema=plan.writer.schema,
            samples=tally.samples,
            bytes=size_of(self.targets.dest),
            seconds=self._seconds + time.monotonic() - started,
            skipped=tally.skipped,
            resumed=self._resumed,
            ignored_files=plan.source.ignored_files,
            account=plan.source.account,
            counts=dict(tally.counts),
            warnings=tuple(self.warnings),
            decisions=tuple(plan.decisions),
            splits=plan.writer.split_names(),
            _waited_for_dataset=self._has_waited_for_dataset(),
            sorted_by_class=tally.sorted_by_class and plan.options.shuffle is None,
        )


@contextmanager
def explaining_failed_writes(dest: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space" if is_full else "Check the folder, its permissions and its disk"
        if storage.is_url(dest) and not is_full:
            remedy = "Check the address, the credentials and the network"
        place = f" ({error.filename})" if error.filename else ""
        raise OutputError(
            f"Cannot write {dest}: {error.strerror or error}{place}. {remedy}, then repeat the command."
        ) from error
