"""Our items as the pipelines of a stock Loader."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from ffcv.pipeline import PipelineSpec
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.operation import Operation

from converter.loaders._arguments import Size
from converter.loaders._ffcv.batches import FfcvBatchMaker
from converter.loaders._ffcv.stored import BetonBatch
from converter.loaders._random import Draws
from converter.loaders._streams import used_on
from converter.loaders._views import optional_size
from converter.schema.fields import Field


def pipeline_specs(maker: FfcvBatchMaker) -> dict[str, Any]:
    """They are PipelineSpecs since a Loader takes the decoder out of a list, which then fails in the next."""
    stored = list(maker.files.stored_names.values())
    specs = {}
    # A stock Loader has pipelines for stored fields alone.
    for field in (each for each in maker.fields if each.name in maker.schema):
        name = maker.files.stored_names[field.name]
        specs[name] = PipelineSpec(name, _Decoder(maker), [_Item(maker, field)])
    # A Loader yields stored names in the file's order, then other names in the given order.
    if list(specs) != [name for name in stored if name in specs]:
        # A stored name has at most 16 characters, so these are none.
        specs = {f"{name}, in the order of fields": spec for name, spec in specs.items()}
    return dict.fromkeys(stored) | specs


class _Decoder(Operation):  # type: ignore[misc]
    """Hands FFCV's storage on to `_Item`, since FFCV compiles every decoder and that is Python."""

    def __init__(self, maker: FfcvBatchMaker) -> None:
        super().__init__()
        self._maker = maker

    @property
    def output_size(self) -> Size:
        """As in FFCV's decoders, it may be set for the next epoch. Masks and boxes follow."""
        return optional_size(self._maker.size)

    @output_size.setter
    def output_size(self, size: Size) -> None:
        self._maker.size = size

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        return previous_state, None

    def generate_code(self) -> Callable[..., Any]:
        return lambda indices, memory, cells, storage: storage


class _Item(Operation):  # type: ignore[misc]
    """Makes one field's item.

    FFCV tells operations of no epoch, but asks for their memory once when a Loader is made and then once
    for each pass. So this counts, and carries the epoch and the size in the shape of an empty buffer,
    which keeps apart two passes that run at once.
    """

    def __init__(self, maker: FfcvBatchMaker, field: Field) -> None:
        super().__init__()
        self._maker, self._field = maker, field
        self._times_asked = 0

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        epoch, size = max(self._times_asked - 1, 0), optional_size(self._maker.size)
        self._times_asked += 1
        state = replace(previous_state, jit_mode=False, device=self._maker.device)
        if self._field.type == "image":
            state = replace(
                state, shape=self._maker.image_shape(self._field, size), dtype=self._maker.image_dtype
            )
        return state, AllocationQuery((0, epoch, *(size or ())), np.dtype("u1"))

    def generate_code(self) -> Callable[..., Any]:
        def make_item(storage: Any, empty: Any, indices: Any) -> Any:
            epoch, size = empty.shape[2], empty.shape[3:]
            batch = BetonBatch(self._maker.files, storage, Draws.of(indices, epoch))
            with self._maker.files.unchanged(batch.indices, by_name=True):
                if self._maker.reads_whole_samples:
                    batch.check()
                prepared = self._maker.prepared(batch, self._field, size or None)
            item = self._maker.finished(prepared, self._field, batch.draws)
            # This runs in FFCV's thread, which knows the stream on which its caller began the pass.
            if (stream := getattr(threading.current_thread(), "current_stream", None)) is not None:
                used_on(stream, item)
            return item

        make_item.with_indices = True  # type: ignore[attr-defined]
        return make_item
