"""Shared memory in which a DataLoader's worker hands over batches, used again once the receiver is done.

PyTorch takes new pages for each batch, which costs a third as much as decoding the images. Here each batch
goes out as a newly opened, locked memory file. The kernel drops that lock when the last tensor on the batch
is gone in every process, and only then is the file written again.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import weakref
from collections.abc import Sequence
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


def stacked_for_sending(values: Sequence[Any]) -> torch.Tensor | None:
    """What PyTorch's collation makes of large tensors in a worker. None for all else, and without Linux."""
    first = values[0]
    if get_worker_info() is None or not all(_is_like(value, first) for value in values):
        return None
    size, shape = first.nbytes * len(values), (len(values), *first.shape)
    if size < _SMALLEST_BYTES:
        return None
    try:
        file = _free_file(size)
        storage = file.lend()
    except (OSError, AttributeError):
        return None
    torch.stack(list(values), out=torch.frombuffer(file.memory, dtype=first.dtype).view(shape))
    return torch.empty(0, dtype=first.dtype).set_(storage).view(shape)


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
