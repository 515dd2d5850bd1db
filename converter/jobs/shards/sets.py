"""Making a set of shards in the staging folder of one machine."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path

from converter import storage
from converter.errors import UsageError
from converter.jobs.assembly import OutputBuilder, copy_chunks
from converter.jobs.parts import Span
from converter.jobs.shards.bounds import check_shard_count, shard_bounds
from converter.jobs.shards.finished import FinishedShard, finish_shard, free_room, send_shard
from converter.jobs.shards.gathering import GatheredShard, gather_set, is_whole
from converter.jobs.shards.names import ShardNames
from converter.jobs.shards.writing import MOST_IN_FLIGHT, ShardWriter
from converter.jobs.space import room_for_shards
from converter.jobs.staging import BuiltOutput, read_json
from converter.jobs.store import Store
from converter.readers.base import Source
from converter.schema.batches import Batch, Indices

_RECORD = "shard.json"


class SetBuilder(OutputBuilder):
    """Each shard is written in place. Once it is full it is finished, and sent if DEST is remote."""

    def build(self) -> BuiltOutput:
        self._finished: dict[int, FinishedShard] = {}
        if self.plan.source.length is None:
            bounds: Sequence[int] = self._write_streamed()
        else:
            bounds = shard_bounds(self.plan)
        self._names = self.names(bounds)
        spans = [Span(*span) for span in pairwise(bounds)]
        if not self._finished:
            self._take_over(spans)
        if unfinished := [span for span in spans if span.start not in self._finished]:
            self._write_shards(unfinished)
        members = [self._member(span, self._finished[span.start]) for span in spans]
        return gather_set(self.plan, self.staging, members)

    def names(self, bounds: Sequence[int]) -> ShardNames:
        return ShardNames(self.plan.dest, type(self.plan.writer), bounds)

    def _write_shards(self, spans: list[Span]) -> None:
        with ShardWriter(self.plan, spans, self._store_of, self._finish) as writer:
            kept = writer.resume().values()
            for tally in kept:
                self.count_as_resumed(tally)
            written = sum(tally.bytes for tally in kept)
            in_flight = room_for_shards(self.plan, self.staging.folder, spans, written, MOST_IN_FLIGHT)
            with self.progress(spans[0].start) as show:
                writer.run(in_flight, show)

    def _store_of(self, span: Span) -> Store:
        return self.store(self._folder_of(span), span)

    def _finish(self, store: Store, watch: Callable[[], None] = lambda: None) -> None:
        shard = finish_shard(self.plan, store, watch)
        # The names of a one-pass source's shards are known only at its end.
        if storage.is_url(self.plan.dest) and self.plan.source.length is not None and shard.files:
            uploads = [self.staging.start_upload(name) for name in self._names.at(store.start)]
            shard = send_shard(shard, store.folder, uploads, watch)
        self._record(shard, store.folder)
        self._finished[shard.start] = shard

    def _record(self, shard: FinishedShard, folder: Path) -> None:
        # It needs no flush: should it be lost, or outlive a file, the shard is made again.
        content = {"bytes": shard.tally.bytes} | shard.to_json()
        (folder / _RECORD).write_text(json.dumps(content))
        free_room(shard, folder)

    def _folder_of(self, span: Span) -> Path:
        return self.staging.folder / "shards" / f"{span.start}-{span.stop}"

    def _member(self, span: Span, shard: FinishedShard) -> GatheredShard:
        return GatheredShard(shard, str(self._folder_of(span)), self._names.at(span.start))

    def _take_over(self, spans: list[Span]) -> None:
        """Keep the shards that an earlier run finished, as far as they are still there."""
        found = set(self.staging.folder.glob("shards/*"))
        begun = [span for span in spans if self._folder_of(span) in found]
        for other in found.difference(map(self._folder_of, begun)):
            shutil.rmtree(other)
        for shard in filter(None, storage.gather(self._kept, begun)):
            self.count_as_resumed(shard.tally)
            self._finished[shard.start] = shard

    def _kept(self, span: Span) -> FinishedShard | None:
        folder = self._folder_of(span)
        try:
            shard = FinishedShard.from_json(read_json(folder / _RECORD))
        except (TypeError, KeyError, ValueError):
            return None
        if is_whole(self._member(span, shard), self.staging):
            return shard
        shutil.rmtree(folder)
        return None

    def _write_streamed(self) -> list[int]:
        """Returns the bounds."""
        size = self.plan.options.shard_size
        if not isinstance(size, int):
            raise UsageError("An iterable's size is not known beforehand. Give shard_size in samples.")
        bounds = [0]
        with self.streamed(replace(self.plan, source=_CutAtShards(self.plan.source, size))) as part:
            for number, chunks in groupby(part.payloads(), lambda chunk: chunk[0].start // size):
                check_shard_count(number + 1)
                stop = min(part.tally.position, (number + 1) * size)
                with self._store_of(Span(number * size, stop)) as store:
                    copy_chunks(chunks, store)
                self._finish(store)
                bounds.append(store.tally.position)
            self.check_copied(part, bounds[-1])
        return bounds


class _CutAtShards(Source):
    """A one-pass source none of whose batches crosses the border of a shard."""

    def __init__(self, source: Source, size: int) -> None:
        self._source, self._size = source, size
        self.schema, self.length, self.shareable = source.schema, None, source.shareable

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self._source.read(indices, columns)

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self._source.estimated_bytes(indices)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        position = 0
        for batch in self._source.stream(columns):
            for start, stop in pairwise(
                [0, *range(-position % self._size, len(batch), self._size), len(batch)]
            ):
                yield batch.take(range(start, stop))
            position += len(batch)
