"""What our operations share: the epoch, devices, and errors that reach the caller."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from queue import Full
from typing import Any, TypeVar

import numpy as np
import torch
from ffcv.loader.epoch_iterator import EpochIterator
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.operation import Operation

from converter.errors import SampleError

_Code = TypeVar("_Code")


class Epochal(Operation):  # type: ignore[misc]
    """An operation whose random choices are fresh in each epoch.

    FFCV tells operations of no epoch, but asks for their memory once when a Loader is made and then
    once for each pass. So they count, and carry the number in the shape of an empty buffer: that
    reaches compiled code too, and keeps apart two passes that run at once.
    """

    def __init__(self) -> None:
        super().__init__()
        self.next_epoch = -1
        _end_hanging()

    def epoch_buffer(self) -> Any:
        """Ask for this when declaring memory; the epoch is then `buffer.shape[-1]`."""
        self.next_epoch += 1
        return AllocationQuery((0, max(self.next_epoch - 1, 0)), np.dtype("u1"))


def thin(code: _Code) -> _Code:
    """Mark code that only calls kernels. A stock Loader compiles it anyway; ours saves the time."""
    code.is_thin = True  # type: ignore[attr-defined]
    return code


def shared_with_training(tensor: torch.Tensor) -> torch.Tensor:
    """FFCV works on CUDA streams of its own, which must not reuse memory that training still reads."""
    if tensor.is_cuda:
        tensor.record_stream(torch.cuda.default_stream(tensor.device))
    return tensor


class BadSample(SampleError):
    """A SampleError that knows the sample by its index alone. Compiled code can raise it."""

    def __init__(
        self,
        index: int,
        field: str = "",
        cause: str = "the stored image cannot be decoded",
        remedy: str = "Copy or convert the file again; `converter verify --deep` lists what is damaged.",
    ) -> None:
        super().__init__(cause, remedy, f"#{index}", field or None)
        self.index = int(index)


class _Failure:
    """Stands in the queue for a batch, and raises in the thread that unpacks it."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __iter__(self) -> Iterator[Any]:
        raise self.error


def deliver(epoch: Any, error: BaseException) -> None:
    """Hand the error of a pass's thread to whoever waits for its next batch."""
    while not epoch.terminate_event.is_set():
        try:
            epoch.output_queue.put(_Failure(error), timeout=0.1)
        except Full:
            continue
        return


class _Hook:
    """A `threading.excepthook` for stock Loaders, whose callers wait for ever once a pipeline has raised."""

    def __init__(self) -> None:
        self._earlier = threading.excepthook

    def __call__(self, failure: threading.ExceptHookArgs) -> None:
        if isinstance(failure.thread, EpochIterator) and failure.exc_value is not None:
            deliver(failure.thread, failure.exc_value)
        else:
            self._earlier(failure)


def _end_hanging() -> None:
    if not isinstance(threading.excepthook, _Hook):
        threading.excepthook = _Hook()
