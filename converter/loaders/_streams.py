"""Handing batches from the CUDA stream that makes them to the one that trains on them.

It follows PyTorch's rules for streams: the user of a tensor waits for the work that made it, and
`record_stream` keeps its memory from being reused while that user's work is still queued.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch


class SideStream:
    """Without a GPU it does nothing."""

    def __init__(self, device: torch.device) -> None:
        self._stream: Any = None
        # Even with a device of "cpu", the user's operations may move items to the GPU.
        if torch.cuda.is_available():
            self._stream = torch.cuda.Stream(device if device.type == "cuda" else None)  # type: ignore[no-untyped-call]
            self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))

    def run(self, make: Callable[[], Any]) -> tuple[Any, Any]:
        """In the loading thread: the batch, and the event after which it is ready."""
        if self._stream is None:
            return make(), None
        with torch.cuda.stream(self._stream):
            return make(), self._stream.record_event()

    def receive(self, batch: Any, ready: Any) -> Any:
        """In the caller's thread, since each thread has a current stream of its own."""
        if self._stream is not None:
            stream = torch.cuda.current_stream(self._stream.device)
            stream.wait_event(ready)
            used_on(stream, batch)
        return batch


def used_on(stream: Any, item: Any) -> None:
    if isinstance(item, torch.Tensor):
        if item.device == stream.device:
            item.record_stream(stream)
    elif isinstance(item, (tuple, list, Mapping)):
        for part in item.values() if isinstance(item, Mapping) else item:
            used_on(stream, part)
