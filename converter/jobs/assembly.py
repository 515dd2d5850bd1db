"""From chunks in a store to the finished files."""

from __future__ import annotations

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from converter import storage
from converter.errors import FILTERED, DataError, OutputError, SampleError, printable
from converter.jobs.parts import Span, run_part
from converter.jobs.plan import Plan
from converter.jobs.progress import showing_progress
from converter.jobs.receipts import Receipt, Tally
from converter.jobs.space import check_room_for_file
from converter.jobs.staging import BuiltOutput, Staging
from converter.jobs.store import Store
from converter.storage.writing import flush
from converter.writers.base import DataLayout, PlacedSamples

REJECTS = "rejects.jsonl"


class OutputBuilder(ABC):
    """Makes the files of an output in its staging folder, going on from what that holds."""

    def __init__(self, plan: Plan, staging: Staging) -> None:
        self.plan, self.staging = plan, staging
        self.resumed = 0

    @abstractmethod
    def build(self) -> BuiltOutput: ...

    def store(self, folder: Path, span: Span) -> Store:
        layout = partial(self.plan.writer.layout, span.stop - span.start)
        return Store(folder, self.staging.plan_id, layout, span.start)

    def count_as_resumed(self, tally: Tally) -> None:
        check_no_rejects(self.plan, tally)
        self.resumed += tally.samples

    def progress(self, done: int) -> AbstractContextManager[Callable[[int], None]]:
        plan = self.plan
        return showing_progress(Path(plan.dest).name, plan.source.length, done, plan.options.quiet)

    @contextmanager
    def streamed(self, plan: Plan) -> Iterator[Store]:
        """A layout needs the number of samples, so those of a one-pass source go into a part first."""
        with Store(self.staging.folder / "part", "streamed", DataLayout) as part, self.progress(0) as show:
            run_part(plan, part, None, show)
        yield part
        shutil.rmtree(part.folder)

    @staticmethod
    def check_copied(part: Store, copied: int) -> None:
        if copied != part.tally.position:
            raise OutputError(
                f"{part.data} was damaged while the conversion ran. Check the disk and run again."
            )


class FileBuilder(OutputBuilder):
    """Builds an output without shards."""

    def build(self) -> BuiltOutput:
        length, folder = self.plan.source.length, self.staging.folder
        if length is None:
            with self.streamed(self.plan) as part:
                with self.store(folder, Span(0, part.tally.position)) as store:
                    copy_chunks(part.payloads(), store)
                self.check_copied(part, store.tally.position)
        else:
            with self.store(folder, Span(0, length)) as store:
                self.count_as_resumed(store.tally)
                self.staging.remove_finished_files()
                self.fill(store, length)
        files = finish(self.plan, store)
        for file in filter(None, files):
            storage.gather(flush, [*file.rglob("*"), file] if file.is_dir() else [file])
        return BuiltOutput(files, store.tally)

    def fill(self, store: Store, stop: int) -> None:
        check_room_for_file(self.plan, store.folder, 1 - store.tally.position / stop)
        with self.progress(store.tally.position) as show:
            run_part(self.plan, store, stop, show)


def copy_chunks(chunks: Iterable[tuple[Receipt, Sequence[bytes | memoryview]]], store: Store) -> None:
    """Add chunks that were made elsewhere."""
    for receipt, payloads in chunks:
        placement = store.place(receipt)
        placement.write(payloads)
        store.commit(receipt, placement.offsets)


def finish(plan: Plan, store: Store, watch: Callable[[], None] = lambda: None) -> list[Path | None]:
    """Complete the output in a closed, full store. Returns its file, its side files and its rejects."""
    tally = store.tally
    check_not_empty(tally)

    def placed() -> Iterator[PlacedSamples]:
        for run in store.placed():
            watch()
            yield run

    files = plan.writer.finish(
        store.data, store.layout, placed, plan.manifest(tally.samples, tally.counts), plan.dest
    )
    return [*files, list_rejects(store.receipts(), store.folder) if tally.skipped else None]


def check_no_rejects(plan: Plan, earlier: Tally) -> None:
    """Work that skipped samples is no use to a run that may not."""
    if earlier.first_reject and plan.options.on_error == "stop":
        key, reason = earlier.first_reject
        raise SampleError(reason, "The interrupted run skipped it: go on with --on-error skip.", key)


class NothingLeft(DataError):
    """The run has ended without a sample, so there is no work to resume."""


def check_not_empty(tally: Tally) -> None:
    if tally.first_reject and not tally.samples:
        key, reason = map(printable, tally.first_reject)
        raise NothingLeft(
            f"All {tally.skipped:,} samples are bad, so nothing is left. The first, '{key}': {reason}."
        )
    if not tally.samples and tally.counts[FILTERED]:
        raise NothingLeft("No sample is left after --where. Loosen that filter.")
    if not tally.samples and tally.counts["dropped"]:
        raise NothingLeft("The function returned None for every sample, so none is left.")
    if not tally.samples:
        raise NothingLeft("The source has no samples. Check that the iterable has not been used up.")


def list_rejects(receipts: Iterable[Receipt], folder: Path) -> Path:
    path = folder / REJECTS
    with path.open("w", encoding="ascii") as file:
        for receipt in receipts:
            file.writelines(
                json.dumps({"key": key, "reason": reason}) + "\n" for key, reason in receipt.rejects
            )
    return path
