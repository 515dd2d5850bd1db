"""FFCV's Loader, with our batches and with passes that end: on an error, on `break`, and at exit."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
import torch
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline.compiler import Compiler

from converter.errors import UsageError, counted, printable
from converter.loaders._arguments import (
    Arguments,
    DefaultFit,
    DefaultSize,
    Size,
    checked_choice,
    checked_whole,
    warn,
)
from converter.loaders._ffcv.batches import BatchMaker
from converter.loaders._ffcv.files import Files
from converter.loaders._ffcv.order import Buckets, Rank, quasi_random
from converter.loaders._ffcv.pipelines import pipeline_specs
from converter.loaders._ffcv.prefetch import prefetched
from converter.loaders._ffcv.stored import BetonBatch
from converter.loaders._views import optional_size
from converter.schema.batches import Indices

_COMPILER_SWITCH = threading.Lock()
_ORDERS = ("sequential", "random", "quasi_random")
_FOR_FILTERING = {
    "buckets": None, "distributed": False, "drop_last": False, "drop_text": 0.0, "max_tokens": None,
    "min_visibility": None, "mixup": None, "operations": None, "order": None, "pad_boxes": False,
    "shuffle": False, "tokenizer": None, "views": None,
}  # fmt: skip


class SchemaLoader(Loader):  # type: ignore[misc]
    """FFCV keeps the storage and its own orders. Each batch is made by a `BatchMaker`."""

    def __init__(self, files: Files, arguments: Arguments) -> None:
        self._files, self._arguments = files, arguments
        self.schema, self.classes = files.schema, files.schema.classes
        self._maker = BatchMaker(files, _with_bucket_defaults(arguments))
        self._buckets = None
        if arguments["buckets"] is not None:
            images = [field.name for field in (*self._maker.fields, *self.schema) if field.type == "image"]
            self._buckets = Buckets(arguments["buckets"], files, next(iter(images), None))
        self._order = _checked_order(arguments["order"], arguments["shuffle"])
        self._rank = _own_rank() if arguments["distributed"] else Rank()
        indices = _checked_indices(arguments["indices"], len(files))
        if not arguments["os_cache"] and files.memory is not None:
            raise UsageError("os_cache=False takes a single file. Leave it out, or join the shards into one.")
        # A file of numbers alone has no pages, and FFCV's own cache fails without any.
        os_cache = arguments["os_cache"] or not len(files.reader.alloc_table)
        order = OrderOption.RANDOM if self._order == "random" else OrderOption.SEQUENTIAL
        # In a wholly random order FFCV's cache would hold the whole file.
        if arguments["shuffle"] and arguments["order"] is None and not os_cache:
            if self._buckets:
                self._order = "quasi_random"
            elif not arguments["distributed"] and 0 < len(indices) == len(np.unique(indices)):
                order = OrderOption.QUASI_RANDOM
        with _no_compiling():
            super().__init__(
                files.paths[0],
                checked_whole("batch_size", arguments["batch_size"], 1),
                num_workers=_thread_count(arguments["num_workers"]),
                os_cache=os_cache,
                order=order,
                distributed=arguments["distributed"],
                seed=arguments["seed"] % 2**31,
                indices=indices,
                pipelines=pipeline_specs(self._maker),
                drop_last=arguments["drop_last"],
                batches_ahead=checked_whole("batches_ahead", arguments["batches_ahead"], 1),
            )
        if files.memory is not None:
            self.memory_manager.context.mmap = files.memory
        self._bucket_batches = len(self._next_batches()) if self._buckets else 0

    def __repr__(self) -> str:
        if self._buckets:
            sizes = counted(len(self._buckets.sizes), "bucket")
        else:
            sizes = self._maker.views.described(optional_size(self.size))
        samples, fields = counted(len(self.indices), "sample"), ", ".join(map(str, self._maker.fields))
        return printable(f"<ffcv.loader {samples} in batches of {self.batch_size}, {sizes} ({fields})>")

    @property
    def reader(self) -> Any:
        return self._files.reader

    @reader.setter
    def reader(self, _: Any) -> None:
        """Loader sets the first file's, where shards need that of all."""

    @property
    def size(self) -> Size:
        """The size of the images. A new one holds from the next epoch on."""
        return None if self._buckets else self._maker.size

    @size.setter
    def size(self, size: Size) -> None:
        self._maker.size = size

    def set_epoch(self, epoch: int) -> None:
        """For resuming. Otherwise each pass takes the next number."""
        self.next_epoch = checked_whole("epoch", epoch, 0)

    def filter(self, field_name: str, condition: Callable[[Any], bool]) -> SchemaLoader:
        """A loader like this one, over those of its samples whose value in a field meets a condition."""
        name = {stored: name for name, stored in self._files.stored_names.items()}.get(field_name, field_name)
        arguments = {**self._arguments, "indices": self.indices}
        if not self._buckets:
            arguments["size"] = self.size
        values = SchemaLoader(self._files, arguments | _FOR_FILTERING | {"fields": [name]})
        kept = np.array([bool(condition(value)) for (batch,) in values for value in batch], bool)
        return SchemaLoader(self._files, arguments | {"indices": self.indices[kept]})

    def next_traversal_order(self) -> Any:
        if self._buckets:
            return np.concatenate([self.indices[:0], *self._next_batches()])
        if self._order == "quasi_random":
            return self._rank.share(self._order_of_all_ranks())
        return super().next_traversal_order() if len(self.indices) else self.indices

    def __len__(self) -> int:
        if self._buckets:
            return self._bucket_batches
        return int(super().__len__())

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        batches = self._next_batches()
        if self.recompile:
            self._maker.forget_code()
        epoch, size = self.next_epoch, optional_size(self.size)
        self.next_epoch += 1
        if not batches:
            return iter(())
        memory = self.memory_manager.schedule_epoch(batches)

        def make(number: int) -> tuple[Any, ...]:
            memory.start_batch(number)
            batch = BetonBatch(self._files, memory.state, batches[number], epoch)
            canvas = self._buckets.size_of(batch.indices) if self._buckets else size
            return tuple([self._maker.item(batch, field, canvas) for field in self._maker.fields])

        return prefetched(
            make, len(batches), self.batches_ahead, self.num_workers, self._maker.device, memory
        )

    def _order_of_all_ranks(self) -> Indices:
        random = np.random.default_rng([self.seed, self.next_epoch])
        if self._order == "quasi_random":
            return quasi_random(self.indices, self._files.pages(), 2 * self.batch_size, random)
        order: Indices = random.permutation(self.indices) if self._order == "random" else self.indices
        return order

    def _next_batches(self) -> list[Indices]:
        if self._buckets:
            return self._buckets.batches(
                self._order_of_all_ranks(), self.batch_size, self.drop_last, self._rank
            )
        order, size = np.asarray(self.next_traversal_order(), np.int64), self.batch_size
        return [order[start : start + size] for start in range(0, len(self) * size, size)]


def _with_bucket_defaults(arguments: Arguments) -> Arguments:
    """Buckets are there to avoid padding, so they crop unless another fit is asked for."""
    size, fit = arguments["size"], arguments["fit"]
    if arguments["buckets"] is None:
        return {**arguments, "size": int(size) if isinstance(size, DefaultSize) else size}
    if size is not None and not isinstance(size, DefaultSize):
        warn(f"size={size!r} changes nothing, since each batch has the size of its bucket.")
    return {**arguments, "size": 600, "fit": "crop" if isinstance(fit, DefaultFit) else fit}


def _checked_order(order: Any, shuffle: bool) -> str:
    if order is None:
        return "random" if shuffle else "sequential"
    name = checked_choice("order", order.name.lower() if isinstance(order, OrderOption) else order, _ORDERS)
    if shuffle and name == "sequential":
        raise UsageError('shuffle=True and order="sequential" contradict each other. Give one of them.')
    return name


def _own_rank() -> Rank:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        raise UsageError("distributed=True needs torch.distributed.init_process_group to be called first.")
    return Rank(torch.distributed.get_rank(), torch.distributed.get_world_size())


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


def _checked_indices(indices: Any, samples: int) -> Indices:
    if indices is None:
        return np.arange(samples, dtype=np.int64)
    chosen = np.asarray(indices)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise UsageError(
            "indices must be a list of whole numbers. For a boolean mask, give np.flatnonzero(mask)."
        )
    outside = chosen[(chosen < 0) | (chosen >= samples)]
    if outside.size:
        raise UsageError(f"indices holds {outside[0]}, and the samples are numbered 0 to {samples - 1}.")
    return chosen.astype(np.int64)
