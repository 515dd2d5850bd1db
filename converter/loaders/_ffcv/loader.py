"""FFCV's Loader, with our batches and with passes that end: on an error, on `break`, and at exit."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numba
import numpy as np
from ffcv.loader import Loader
from ffcv.pipeline.compiler import Compiler

from converter.errors import UsageError
from converter.loaders._arguments import Arguments, checked_whole
from converter.loaders._ffcv.batches import FfcvBatchMaker
from converter.loaders._ffcv.files import BetonFiles, sizes_in
from converter.loaders._ffcv.pipelines import pipeline_specs
from converter.loaders._ffcv.stored import BetonBatch
from converter.loaders._loader import BatchLoader, BatchRequest, Loading
from converter.schema.batches import Indices
from converter.schema.fields import Field

_COMPILER_SWITCH = threading.Lock()
_FOR_FILTERING: dict[str, Any] = {
    "as_dict": False, "buckets": None, "distributed": False, "drop_last": False, "drop_text": 0.0,
    "max_tokens": None, "min_visibility": None, "mixup": None, "operations": None, "order": None,
    "pad_boxes": False, "shuffle": False, "tokenizer": None, "with_geometry": False,
}  # fmt: skip


class SchemaLoader(BatchLoader, Loader):  # type: ignore[misc]
    """FFCV keeps the storage."""

    _name = "ffcv.loader"
    _maker: FfcvBatchMaker

    def __init__(self, files: BetonFiles, arguments: Arguments) -> None:
        self._files = files
        if not arguments.os_cache and len(files.paths) > 1:
            raise UsageError("os_cache=False takes a single file. Leave it out, or use torch.loader.")
        # A file of numbers alone has no pages, and FFCV's own cache fails without any.
        os_cache = arguments.os_cache or not len(files.reader.alloc_table)
        # In a wholly random order FFCV's cache would hold the whole file.
        BatchLoader.__init__(self, FfcvBatchMaker(files, arguments), files.data, arguments, not os_cache)
        with _no_compiling():
            Loader.__init__(
                self,
                files.paths[0],
                self.batch_size,
                num_workers=_thread_count(arguments.num_workers),
                os_cache=os_cache,
                seed=self.seed,
                indices=self.indices,
                pipelines=pipeline_specs(self._maker),
                drop_last=self.drop_last,
                batches_ahead=self.batches_ahead,
            )
        self.distributed = self._rank().ranks > 1
        if os_cache:
            self.memory_manager.context.mmap = files.memory

    @property
    def reader(self) -> Any:
        return self._files.reader

    @reader.setter
    def reader(self, _: Any) -> None:
        """Loader sets the first file's, where shards need that of all."""

    def filter(self, field_name: str, condition: Callable[[Any], bool]) -> SchemaLoader:
        """A loader like this one, over those of its samples whose value in a field meets a condition."""
        name = {stored: name for name, stored in self._files.stored_names.items()}.get(field_name, field_name)
        size = self._arguments.size if self._buckets or not self._maker.image else self.size
        arguments = replace(self._arguments, indices=self.indices, size=size)
        first_view = next(iter(self._maker.views)).arguments
        plain = replace(
            first_view, indices=self.indices, size=size, fields=[name], views=None, **_FOR_FILTERING
        )
        kept = [bool(condition(value)) for (batch,) in SchemaLoader(self._files, plain) for value in batch]
        return SchemaLoader(self._files, replace(arguments, indices=self.indices[np.array(kept, bool)]))

    def next_traversal_order(self) -> Indices:
        requests = self._requests(self._next_progress(), self._deal())
        return np.concatenate([self.indices[:0], *(each.indices for each in requests if not each.is_empty)])

    def _groups(self, indices: Indices) -> Indices | None:
        return self._files.pages[indices] if self._order_name == "quasi_random" else None

    def _window(self, ranks: int) -> int:
        return 2 * int(self.batch_size)

    def _image_sizes(self, image: Field, indices: Indices) -> Indices:
        return sizes_in(self._files.cells(image.name)[indices])

    @contextlib.contextmanager
    def _loading(self, requests: list[BatchRequest]) -> Iterator[Loading]:
        if self.recompile:
            self._maker.forget_code()
        memory = self.memory_manager.schedule_epoch([each.indices for each in requests])

        def prepare(number: int) -> list[Any]:
            if number == 0:
                # numba keeps the count for each thread.
                Compiler.set_num_threads(self.num_workers)
            memory.start_batch(number)
            batch, size = BetonBatch(self._files, memory.state, requests[number].draws), requests[number].size
            with self._files.unchanged(batch.indices):
                if self._maker.reads_whole_samples:
                    batch.check()
                return [self._maker.prepared(batch, field, size) for field in self._maker.fields]

        with memory:
            yield Loading(lambda number: partial(prepare, number))


def _thread_count(num_workers: int | None) -> int:
    cores: int = numba.config.NUMBA_NUM_THREADS
    if num_workers in (None, -1):
        return cores
    return min(max(checked_whole("num_workers", num_workers, 0), 1), cores)


@contextlib.contextmanager
def _no_compiling() -> Iterator[None]:
    """A new Loader compiles a reader of its storage, which takes a second. We never call it."""
    with _COMPILER_SWITCH:
        enabled = Compiler.is_enabled
        Compiler.set_enabled(False)
        try:
            yield
        finally:
            Compiler.set_enabled(enabled)
