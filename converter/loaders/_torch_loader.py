"""What stands behind `torch.loader`. Importing this imports torch."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from converter.dataset import samples
from converter.errors import UsageError
from converter.loaders._arguments import Arguments, checked_bytes, checked_whole, warn
from converter.loaders._batches import BatchMaker
from converter.loaders._fetching import Fetching
from converter.loaders._framing import Placements
from converter.loaders._loader import BatchLoader, BatchRequest, Loading
from converter.loaders._normalizer import Canvases, Empty
from converter.loaders._pixels import placed_pixels
from converter.loaders._random import Draws
from converter.loaders._shards import COPIES, stored_positions, with_shards
from converter.loaders._source import ReadSamples, all_values, open_source
from converter.loaders._workers import Workers, start_method
from converter.process.decoding import ValueDecoder
from converter.schema.batches import Column, Indices
from converter.schema.fields import Field
from converter.storage.cache import Cache, Copy
from converter.storage.cores import usable_cpus

_CACHE_BYTES = 50 * 10**9
WINDOW, _SHARDS_AHEAD = 16, 2
_RANKS_OF_A_MACHINE = 8
"""Assumed, and not asked of the machine, since all ranks must work out the same order."""
_MOST_WORKERS = 16
_RUN = 64
"""Without shards, this many neighbouring samples count as one."""


class _CachedBatch(ReadSamples):
    def values(self, field: Field) -> Column:
        values = super().values(field)
        if field.kind.scalar:
            return np.array(values, field.dtype or field.kind.scalar)
        return np.stack(list(values)) if field.kind.is_dense else values


class _TorchBatchMaker(BatchMaker):
    """It pickles, for workers that are spawned."""

    def __init__(self, data: samples.Samples, arguments: Arguments) -> None:
        self._data = data
        super().__init__(data, arguments)
        needed = self.columns.needed()
        stored = samples.undecoded(data, (field for field in data.schema if field.name in needed))
        stored.source, self.shards = with_shards(data.source)
        self.stored: ValueDecoder = stored

    def prepare(
        self, request: BatchRequest, copies: Mapping[int, Copy], empty: Empty | None = None
    ) -> list[Any]:
        COPIES.set(copies)
        batch = _CachedBatch(self.stored, request.draws)
        return [self.prepared(batch, field, request.size, empty) for field in self.fields]

    def image_sizes(self, image: Field, indices: Indices) -> Indices:
        shards, sizes = self.shards, None
        if shards and image in shards.schema and len(indices):
            sizes = shards.image_sizes(image.name, stored_positions(self.stored.source, indices))
        if sizes is None:
            only = samples.undecoded(self._data, [image])
            blocks = (Draws.of(indices[at : at + 256], 0) for at in range(0, len(indices), 256))
            sizes = np.concatenate(
                [[[1, 1]], *(_CachedBatch(only, each).image_sizes(image) for each in blocks)]
            )[1:]
        return sizes

    def _canvases(
        self, batch: _CachedBatch, field: Field, placements: Sequence[Placements]
    ) -> list[Canvases]:
        return list(zip(*batch.map(field, placed_pixels, batch.pictures(field), *placements), strict=True))

    def _largest(self, label: Field) -> int:
        return int(all_values(self._data, label, np.arange(len(self._data))).max(initial=0))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_buffers": {}}


class TorchLoader(BatchLoader):
    _name = "torch.loader"
    _maker: _TorchBatchMaker

    def __init__(self, arguments: Arguments) -> None:
        data = open_source(arguments)
        self._maker = _TorchBatchMaker(data, arguments)
        self._workers: Workers | None = None
        self._cache: Cache | None = None
        self._has_warned = False
        if arguments.num_workers not in (None, -1):
            checked_whole("num_workers", arguments.num_workers, 0)
        self._set_up_cache(arguments)
        is_streamed = self._cache is not None and len(self._originals) > 1
        super().__init__(self._maker, data, arguments, is_streamed or not arguments.os_cache)
        if self._cache and self._order_name == "random" and sum(self._sizes) > self._cache.size:
            raise UsageError(
                f'order="random" needs all {sum(self._sizes):,} bytes in the cache, which holds '
                f"{self._cache.size:,}. Give shuffle=True in its place, or a larger cache_size."
            )

    def _set_up_cache(self, arguments: Arguments) -> None:
        shards, is_asked = self._maker.shards, (arguments.cache_dir, arguments.cache_size) != (None, None)
        size = (
            _CACHE_BYTES
            if arguments.cache_size is None
            else checked_bytes("cache_size", arguments.cache_size)
        )
        if shards is None and is_asked:
            raise UsageError(
                "cache_dir and cache_size are for one converted file or set of shards, and this source is "
                "neither. Convert it with --shard-size 64MB --shuffle 0, or leave them out."
            )
        if shards is None or not (shards.is_remote or is_asked):
            return
        self._originals = shards.originals()
        self._sizes = [sum(file.size for file in files) for files in self._originals]
        if max(self._sizes) > size:
            name = self._originals[int(np.argmax(self._sizes))][0].location
            raise UsageError(
                f"The cache holds {size:,} bytes, and {name} needs {max(self._sizes):,}. Give a larger "
                "cache_size, or convert the dataset with a smaller --shard-size, such as 64MB."
            )
        self._cache = Cache(arguments.cache_dir, size)

    def _shards_of(self, indices: Indices) -> Indices:
        assert self._maker.shards
        return self._maker.shards.numbers(stored_positions(self._maker.stored.source, indices))

    def _has_set(self) -> bool:
        return self._maker.shards is not None and len(self._maker.shards.lengths) > 1

    def _groups(self, indices: Indices) -> Indices | None:
        if self._order_name == "quasi_random":
            return self._shards_of(indices) if self._has_set() else indices // _RUN
        # In order too, each machine is to fetch only its own share.
        is_streamed = self._order_name == "sequential" and self._cache and self._has_set()
        return self._shards_of(indices) if is_streamed else None

    def _window(self, ranks: int) -> int:
        if not self._has_set():
            return 2 * int(self.batch_size)
        return max(min(WINDOW, self._room(ranks) - self._shards_of_a_batch() - 1), 1)

    def _room(self, ranks: int) -> int:
        """How many shards the cache holds for each rank."""
        if self._cache is None or sum(self._sizes) <= self._cache.size:
            return 1 << 30
        return self._cache.size // max(self._sizes) // min(ranks, _RANKS_OF_A_MACHINE)

    def _shards_of_a_batch(self) -> int:
        assert self._maker.shards
        return math.ceil(self.batch_size * len(self._maker.shards.lengths) / max(self._samples, 1))

    def _image_sizes(self, image: Field, indices: Indices) -> Indices:
        return self._maker.image_sizes(image, indices)

    def _worker_count(self) -> int:
        if self._arguments.num_workers not in (None, -1):
            return int(self._arguments.num_workers or 0)
        # A user's own object may hold a file position or a random state, which forks would share or repeat.
        cores = usable_cpus() if self._maker.stored.source.shareable else 1
        # On one core a process would gain nothing over the loader's own thread.
        share = max(cores // min(self._rank().ranks, _RANKS_OF_A_MACHINE), 1) if cores > 1 else 0
        return min(share, _MOST_WORKERS, len(self))

    @contextmanager
    def _loading(self, requests: list[BatchRequest]) -> Iterator[Loading]:
        workers = self._running_workers()
        count = workers.count if workers else self._worker_count() * self._maker.stored.source.shareable
        prepare: Callable[..., list[Any]] = workers.run if workers else self._maker.prepare
        with ExitStack() as stack:
            fetching = self._fetching(requests)
            if fetching:
                stack.callback(fetching.close)
            # One more than there are workers, so that none waits for its next batch.
            threads = ThreadPoolExecutor(count + 1, "converter-batch")
            stack.callback(threads.shutdown, cancel_futures=True)

            def load(number: int) -> list[Any]:
                if fetching is None:
                    return prepare(requests[number], {})
                try:
                    return prepare(requests[number], fetching.copies_for(number))
                finally:
                    fetching.was_read(number)

            def interrupt() -> None:
                threads.shutdown(wait=False, cancel_futures=True)
                if fetching:
                    fetching.interrupt()

            yield Loading(lambda number: threads.submit(load, number).result, count, interrupt)

    def _running_workers(self) -> Workers | None:
        known = self._workers
        if known is None or known.is_broken or known.owner != os.getpid():
            count = self._worker_count()
            self._workers = Workers(count, self._maker.prepare) if count and start_method() else None
        return self._workers

    def _fetching(self, requests: list[BatchRequest]) -> Fetching | None:
        if self._cache is None:
            return None
        needs = [np.unique(self._shards_of(each.indices)).tolist() for each in requests]
        ranks = self._rank().ranks
        most = min(self._room(ranks), self._window(ranks) + self._shards_of_a_batch() + _SHARDS_AHEAD)
        return Fetching(self._cache, self._originals, needs, most, self._warn_of_no_room)

    def _warn_of_no_room(self) -> None:
        assert self._cache
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"The cache in {self._cache.folder} has no room for the shards in use, so some are read "
                "sample by sample, which is slow. Give a larger cache_size, on a disk with room."
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_workers": None}
