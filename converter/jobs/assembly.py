"""From chunks in a store to the finished files."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from converter.errors import DataError, OutputError, SampleError, printable
from converter.formats.manifest import fingerprint
from converter.jobs.estimate import check_free_space
from converter.jobs.parts import run_part
from converter.jobs.plan import Plan
from converter.jobs.progress import showing_progress
from converter.jobs.receipts import Receipt, Tally
from converter.jobs.store import Store
from converter.writers.base import Layout


class Filling:
    """Where an output's chunks come from. These are converted on the spot; a job's are copied from parts."""

    store = Store
    shard_bounds: Sequence[int] | None = None
    """If they were settled beforehand."""

    def check_space(self, plan: Plan, folder: Path, position: int) -> None:
        check_free_space(plan, folder, 1 - position / (plan.source.length or 1))

    def fill(self, plan: Plan, store: Store, stop: int, progress: Callable[[Tally], None]) -> None:
        run_part(plan, store, stop, progress)


class OneFile:
    """Makes an output in `folder`, going on from what that holds."""

    def __init__(self, plan: Plan, folder: Path, filling: Filling) -> None:
        self.plan, self.folder, self.filling = plan, folder, filling
        self.tally = Tally()
        self.resumed = 0
        self._fingerprint = fingerprint(plan.identity())

    def write(self) -> list[Path | None]:
        """Returns the file for each of `targets_of`."""
        length = self.plan.source.length
        if length is None:
            with self._streamed(self.plan) as part:
                with self._store(self.folder, 0, part.tally.position) as store:
                    copy_chunks(part.payloads(), store)
                self._check_copied(part, store.tally.position)
        else:
            with self._store(self.folder, 0, length) as store:
                self._take_over(store)
                self.filling.check_space(self.plan, self.folder, store.tally.position)
                with self._progress(store.tally.position) as show:
                    self.filling.fill(self.plan, store, length, lambda tally: show(tally.position))
        self.tally = store.tally
        return finish(self.plan, store)

    def recall(self) -> None:
        """Count an output that was complete already."""
        for receipt in self._receipts():
            self.tally.add(receipt)
        self.resumed = self.tally.samples

    def _receipts(self) -> Iterator[Receipt]:
        return self._store(self.folder, 0, 0).receipts()

    def _store(self, folder: Path, start: int, stop: int) -> Store:
        return self.filling.store(
            folder, self._fingerprint, partial(self.plan.writer.layout, stop - start), start
        )

    def _take_over(self, store: Store) -> None:
        check_no_rejects(self.plan, store.tally)
        self.resumed += store.tally.samples

    def _progress(self, done: int) -> AbstractContextManager[Callable[[int], None]]:
        plan = self.plan
        return showing_progress(Path(plan.dest).name, plan.source.length, done, plan.options.quiet)

    @contextmanager
    def _streamed(self, plan: Plan) -> Iterator[Store]:
        """A layout needs the number of samples, so those of a one-pass source go into a part first."""
        folder = self.folder / "part"
        folder.mkdir()
        with Store(folder, "streamed", Layout) as part, self._progress(0) as show:
            run_part(plan, part, None, lambda tally: show(tally.position))
        yield part
        shutil.rmtree(folder)

    @staticmethod
    def _check_copied(part: Store, copied: int) -> None:
        if copied != part.tally.position:
            raise OutputError(
                f"{part.data} was damaged while the conversion ran. Check the disk and run again."
            )


def copy_chunks(chunks: Iterable[tuple[Receipt, Sequence[bytes | memoryview]]], store: Store) -> None:
    """Add chunks that were made elsewhere."""
    for receipt, payloads in chunks:
        offsets = store.layout.place(receipt.sizes)
        store.write(offsets, payloads)
        store.commit(receipt, offsets)


def finish(plan: Plan, store: Store) -> list[Path | None]:
    """Complete the output in a closed, full store. Returns the file for each of `targets_of`."""
    tally = store.tally
    check_not_empty(tally)
    files = plan.writer.finish(
        store.data, store.layout, store.placed, plan.manifest(tally.samples), plan.dest
    )
    return [*files, list_rejects(store.receipts(), store.data.parent) if tally.skipped else None]


def check_no_rejects(plan: Plan, earlier: Tally) -> None:
    """Work that skipped samples is no use to a run that may not."""
    if earlier.first_reject and plan.options.on_error == "stop":
        key, reason = earlier.first_reject
        raise SampleError(reason, "The interrupted run skipped it: go on with --on-error skip.", key)


def check_not_empty(tally: Tally) -> None:
    if tally.first_reject and not tally.samples:
        key, reason = map(printable, tally.first_reject)
        raise DataError(
            f"All {tally.skipped:,} samples are bad, so nothing is left. The first, '{key}': {reason}."
        )
    if not tally.samples:
        raise DataError("The source has no samples. Check that the iterable has not been used up.")


def list_rejects(receipts: Iterable[Receipt], folder: Path) -> Path:
    path = folder / "rejects.jsonl"
    with path.open("w", encoding="ascii") as file:
        for receipt in receipts:
            file.writelines(
                json.dumps({"key": key, "reason": reason}) + "\n" for key, reason in receipt.rejects
            )
    return path
