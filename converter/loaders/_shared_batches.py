"""Shared memory in which a worker hands over batches, used again once the receiver is done.

PyTorch takes new pages for each batch, which costs a third as much as decoding the images. Here each batch
goes out as a newly opened, locked memory file. The kernel drops that lock when the last tensor on the batch
is gone in every process, and only then is the file written again.
"""

from __future__ import annotations

import fcntl
import math
import mmap
import os
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.utils.data import get_worker_info

_SMALLEST_BYTES = 1 << 20
_MOST_FILES = 32
"""Enough for the views of the batches that are under way. Those that the receiver keeps are forgotten."""

_files: list[_MemoryFile] = []


class _MemoryFile:
    def __init__(self, size: int) -> None:
        self._descriptor = os.memfd_create("converter-batch")
        weakref.finalize(self, os.close, self._descriptor)
        os.ftruncate(self._descriptor, size)
        self.memory = mmap.mmap(self._descriptor, size)

    def is_free(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return True

    def lend(self) -> Any:
        """A storage that PyTorch sends on without a copy."""
        with open(f"/proc/self/fd/{self._descriptor}", "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return torch.UntypedStorage._new_shared_fd_cpu(file.fileno(), len(self.memory))  # type: ignore[attr-defined]


class Outbox:
    """Memory for the tensors of one batch."""

    def __init__(self) -> None:
        self._lent: dict[int, Any] = {}

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size >= _SMALLEST_BYTES:
            # Without Linux, PyTorch copies it into shared memory.
            with suppress(OSError, AttributeError):
                file = _free_file(size)
                tensor = torch.frombuffer(file.memory, dtype=dtype).view(shape)
                self._lent[tensor.data_ptr()] = file.lend()
                return tensor
        return torch.empty(shape, dtype=dtype, device="cpu")

    def lent(self, tensor: torch.Tensor) -> torch.Tensor:
        """The same values in a tensor that PyTorch sends on without a copy, if they lie in our memory."""
        storage = self._lent.get(tensor.data_ptr())
        if storage is None:
            return tensor
        return tensor.new_empty(0).set_(storage, 0, tensor.shape, tensor.stride())

    def sendable(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return self.lent(item) if item.nbytes >= _SMALLEST_BYTES else _SmallTensor(item)
        return type(item)(map(self.sendable, item)) if isinstance(item, (list, tuple)) else item


class _SmallTensor:
    """It travels as bytes, and so holds no file open in the receiver."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __reduce__(self) -> tuple[Any, ...]:
        tensor = self._tensor
        data = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()
        return _small_tensor, (data, tensor.dtype, tensor.shape, tensor.stride())


def _small_tensor(data: Any, dtype: torch.dtype, shape: Any, strides: Any) -> torch.Tensor:
    return torch.from_numpy(data).view(dtype).as_strided(shape, strides)


def stacked_for_sending(values: Sequence[Any]) -> torch.Tensor | None:
    """What PyTorch's collation makes of large tensors in a DataLoader's worker. None for all else."""
    first = values[0]
    if get_worker_info() is None or not all(_is_like(value, first) for value in values):
        return None
    if first.nbytes * len(values) < _SMALLEST_BYTES:
        return None
    outbox = Outbox()
    return outbox.lent(torch.stack(list(values), out=outbox.empty((len(values), *first.shape), first.dtype)))


def _is_like(value: Any, first: Any) -> bool:
    is_plain = type(value) is torch.Tensor and value.is_cpu and value.layout == torch.strided
    return is_plain and not value.requires_grad and (value.shape, value.dtype) == (first.shape, first.dtype)


def _free_file(size: int) -> _MemoryFile:
    file = next((each for each in _files if len(each.memory) == size and each.is_free()), None)
    if file is None:
        # The free ones have other sizes, as after a change of `.size`, and would pile up.
        _files[:] = [each for each in _files if not each.is_free()][-_MOST_FILES:]
        file = _MemoryFile(size)
        _files.append(file)
    return file
