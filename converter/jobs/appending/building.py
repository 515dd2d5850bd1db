"""Making the files of an append: new shards with a longer index, or a copy of DEST that goes on."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from converter import storage
from converter.jobs.appending.planning import AppendPlan
from converter.jobs.assembly import FileBuilder, OutputBuilder, check_not_empty, copy_chunks
from converter.jobs.parts import Span
from converter.jobs.progress import showing_progress
from converter.jobs.receipts import Tally
from converter.jobs.shards.bounds import check_shard_count
from converter.jobs.shards.names import ShardNames
from converter.jobs.shards.sets import SetBuilder
from converter.jobs.space import check_room
from converter.jobs.staging import BuiltOutput, Staging
from converter.jobs.store import Store
from converter.readers.shard_set import ShardSet
from converter.storage.formats.shards import SHARD_INDEX, head_of, pack_index, parse_index
from converter.storage.writing import write_file
from converter.writers.base import DataLayout


def builder_of(plan: AppendPlan, staging: Staging) -> OutputBuilder:
    return _LongerSet(plan, staging) if plan.old.shards else _LongerFile(plan, staging)


class _LongerSet(SetBuilder):
    plan: AppendPlan

    def names(self, bounds: Sequence[int]) -> ShardNames:
        """The numbers go on, and `-of-` has the new total. So names sort in the order of the set."""
        shards = self.plan.old.shards
        last = re.fullmatch(r"(.*)-\d+-of-(\d+)(.*)", shards[-1].name)
        name, first = (last[1] + last[3], int(last[2])) if last else (self.plan.dest, len(shards))
        check_shard_count(first + len(bounds) - 1)
        return ShardNames(name, type(self.plan.writer), bounds, first)

    def build(self) -> BuiltOutput:
        built, old = super().build(), self.plan.old.shards
        index = self.staging.set_folder / SHARD_INDEX
        new = [
            each._replace(append=old[-1].append + 1) for each in parse_index(index.read_bytes(), str(index))
        ]
        write_file(index, pack_index(self.plan.writer.format, [*old, *new]))
        name, head = head_of(old), self.plan.writer.head_of_set(self.plan.manifest(0, {}))
        if name and head and self._has_more_classes_than_the_first_shard():
            write_file(index.with_name(name), head)
        return _with_old_rejects(built, self.staging) if built.tally.skipped else built

    def _has_more_classes_than_the_first_shard(self) -> bool:
        old = self.plan.old.source
        assert isinstance(old, ShardSet)
        return old.part(0).schema != self.plan.writer.schema


class _LongerFile(FileBuilder):
    plan: AppendPlan

    def build(self) -> BuiltOutput:
        built = super().build()
        built = built._replace(tally=self._without_old(built.tally))
        check_not_empty(built.tally)
        return _with_old_rejects(built, self.staging)

    def store(self, folder: Path, span: Span) -> Store:
        layout = partial(self.plan.writer.layout, self.plan.old.samples + span.stop - span.start)
        return _StoreAfterOld(folder, self.staging.plan_id, layout, self.plan)

    def count_as_resumed(self, tally: Tally) -> None:
        super().count_as_resumed(self._without_old(tally))

    def _without_old(self, tally: Tally) -> Tally:
        return replace(tally, samples=tally.samples - self.plan.old.samples)


class _StoreAfterOld(Store):
    """Once open, it holds the samples of DEST, and the plan's follow them."""

    def __init__(
        self, folder: Path, plan_id: str, new_layout: Callable[[], DataLayout], plan: AppendPlan
    ) -> None:
        super().__init__(folder, plan_id, new_layout)
        self._plan = plan

    def open(self) -> Store:
        super().open()
        try:
            if self.tally.samples < self._plan.old.samples:
                self._copy_old()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def _copy_old(self) -> None:
        plan, file = self._plan, self._plan.old.last_file
        size = storage.stamp(file.location)[0]
        needed = size * (2 if plan.writer.copies_samples else 1) - self.tally.bytes
        check_room(plan, self.folder, lambda guess: needed + guess.work_bytes + guess.finish_bytes)
        title = f"copying {Path(plan.dest).name}"
        chunks = file.chunks(plan.writer, self.tally.samples)
        with (
            showing_progress(title, plan.old.samples, self.tally.samples, plan.options.quiet) as show,
            ThreadPoolExecutor(1) as reader,
        ):
            # Each chunk is read and checked while the one before it is written.
            coming = reader.submit(next, chunks, None)
            while chunk := coming.result():
                coming = reader.submit(next, chunks, None)
                copy_chunks([chunk], self)
                show(self.tally.samples)
        self.pause()


def _with_old_rejects(built: BuiltOutput, staging: Staging) -> BuiltOutput:
    *files, new = built.files
    old = staging.targets.sides[-1]
    if not storage.exists(old):
        return built
    joined = staging.folder / "all_rejects.jsonl"
    write_file(joined, storage.read_file(old) + (new.read_bytes() if new else b""))
    return built._replace(files=[*files, joined])
