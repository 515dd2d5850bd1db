"""FFCV's Loader, with passes that end: on an error, on `break`, and at exit."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from queue import Empty
from typing import Any

import numba
import numpy as np
import torch
from ffcv.loader import Loader, OrderOption
from ffcv.loader.epoch_iterator import EpochIterator
from ffcv.pipeline.compiler import Compiler
from numpy.typing import NDArray

from converter.errors import SampleError, UsageError, printable
from converter.loaders._arguments import checked_whole
from converter.loaders._ffcv.files import Files
from converter.loaders._ffcv.operation import BadSample, Epochal, deliver
from converter.wording import counted

_COMPILER_SWITCH = threading.Lock()


class SchemaLoader(Loader):  # type: ignore[misc]
    def __init__(
        self,
        files: Files,
        pipelines: dict[str, Any],
        batch_size: int,
        *,
        shuffle: bool,
        drop_last: bool,
        seed: int,
        indices: Sequence[int] | NDArray[Any] | None,
        distributed: bool,
        num_workers: int | None,
        os_cache: bool,
        batches_ahead: int,
    ) -> None:
        self._files = files
        self.schema, self.classes = files.schema, files.schema.classes
        chosen = _checked_indices(indices, len(files))
        if not os_cache and files.memory is not None:
            raise UsageError("os_cache=False takes a single file. Leave it out, or join the shards into one.")
        if distributed and not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            raise UsageError(
                "distributed=True needs torch.distributed.init_process_group to be called first."
            )
        # A file of numbers alone has no pages, and FFCV's own cache fails without any.
        os_cache = os_cache or not len(files.reader.alloc_table)
        order = OrderOption.RANDOM if shuffle else OrderOption.SEQUENTIAL
        # In a wholly random order FFCV's cache would hold the whole file. Its other order allows no repeats.
        if shuffle and not os_cache and not distributed and 0 < len(chosen) == len(np.unique(chosen)):
            order = OrderOption.QUASI_RANDOM
        cores: int = numba.config.NUMBA_NUM_THREADS
        workers = cores if num_workers in (None, -1) else max(checked_whole("num_workers", num_workers, 0), 1)
        with _no_compiling():
            super().__init__(
                files.paths[0],
                checked_whole("batch_size", batch_size, 1),
                num_workers=min(workers, cores),
                os_cache=os_cache,
                order=order,
                distributed=distributed,
                seed=seed % 2**31,
                indices=chosen,
                pipelines=pipelines,
                drop_last=drop_last,
                batches_ahead=checked_whole("batches_ahead", batches_ahead, 1),
            )
        if files.memory is not None:
            self.memory_manager.context.mmap = files.memory
        self.generate_code()

    def __repr__(self) -> str:
        samples = counted(len(self.indices), "sample")
        return printable(f"<ffcv.loader {samples} in batches of {self.batch_size} ({self.schema})>")

    @property
    def reader(self) -> Any:
        return self._files.reader

    @reader.setter
    def reader(self, _: Any) -> None:
        """Loader sets the first file's, where shards need that of all."""

    def generate_code(self) -> None:
        super().generate_code()
        for stage, _ in self.code[0]:
            for name, compiled in list(stage.__globals__.items()):
                if getattr(getattr(compiled, "py_func", None), "is_thin", False):
                    stage.__globals__[name] = compiled.py_func

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        if not len(self):
            return iter(())
        order = np.asarray(self.next_traversal_order()[: len(self) * self.batch_size], np.int64)
        for operation in self.graph.operation_to_node:
            if isinstance(operation, Epochal):
                operation.next_epoch = self.next_epoch
        self.next_epoch += 1
        if self.recompile:
            self.generate_code()
        return _Batches(_Producer(self, order), self._files)


@contextlib.contextmanager
def _no_compiling() -> Iterator[None]:
    """A new Loader compiles a reader of its storage, which takes a second. Our decoders never call it."""
    with _COMPILER_SWITCH:
        enabled = Compiler.is_enabled
        Compiler.set_enabled(False)
        try:
            yield
        finally:
            Compiler.set_enabled(enabled)


def _checked_indices(indices: Any, samples: int) -> NDArray[np.int64]:
    """Compiled code would read whatever lies beyond the file."""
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


class _Producer(EpochIterator):  # type: ignore[misc]
    """The thread that fills one pass's queue."""

    def run(self) -> None:
        try:
            super().run()
        except BaseException as error:
            deliver(self, error)

    def run_pipeline(self, *arguments: Any) -> Any:
        if self.terminate_event.is_set():
            raise StopIteration
        try:
            return super().run_pipeline(*arguments)
        except StopIteration as error:  # FFCV would take it for the end of the data.
            raise RuntimeError("An operation raised StopIteration.") from error

    def finish(self) -> None:
        """Stop after the batch in hand. The readers of pages go last, as the thread may wait for them."""
        self.terminate_event.set()
        while self.is_alive() and threading.current_thread() is not self:
            with contextlib.suppress(Empty):
                self.output_queue.get_nowait()
            self.join(0.002)
        self.close()
        self.closed = True


class _Batches:
    """One pass. It is apart from its thread, so that dropping it is noticed and frees the buffers."""

    def __init__(self, producer: _Producer, files: Files) -> None:
        self._producer, self._files = producer, files
        self.close = weakref.finalize(self, producer.finish)

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> tuple[Any, ...]:
        if not self.close.alive:
            raise StopIteration
        try:
            batch: tuple[Any, ...] = next(self._producer)
        except BadSample as error:
            self.close()
            raise SampleError(error.cause, error.remedy, self._files.key(error.index), error.field) from None
        except BaseException:
            self.close()
            raise
        return batch
