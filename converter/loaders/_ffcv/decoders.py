"""Operations for pipelines that are written by hand: PadDecoder and BorderPad."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from ffcv.fields.decoders import SimpleRGBImageDecoder
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.operation import Operation
from numba import njit, objmode

from converter.errors import UsageError
from converter.loaders._arguments import Size, checked_size
from converter.loaders._ffcv.canvases import Undecodable, decode_stored, place_decoded
from converter.loaders._ffcv.files import sizes_in
from converter.loaders._ffcv.operations import holds_pixels
from converter.loaders._ffcv.stock_errors import hand_errors_to_the_caller
from converter.loaders._framing import Framing, Placements
from converter.loaders._random import Draws
from converter.schema.batches import Indices

_BYTE = np.dtype("u1")


class PadDecoder(SimpleRGBImageDecoder):  # type: ignore[misc]
    """A decoder that centres each image on a black canvas, shrinking one that is too large.

    It gives uint8 (batch, height, width, 3), as FFCV's own decoders do, and like them it takes a new
    `output_size` from the next epoch on.
    """

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.output_size: Size = checked_size(size)
        hand_errors_to_the_caller()

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        shape = (*checked_size(self.output_size), 3)
        return replace(previous_state, jit_mode=True, shape=shape, dtype=_BYTE), AllocationQuery(shape, _BYTE)

    def generate_code(self) -> Callable[..., Any]:
        def pad_decoder(indices: Any, canvases: Any, cells: Any, storage: Any) -> Any:
            _decode_from_compiled(indices, canvases, cells, storage)
            return canvases

        return pad_decoder


class BorderPad(Operation):  # type: ignore[misc]
    """Centres decoded images on a black canvas, shrinking them if they are too large.

    It takes uint8 arrays, so it stands anywhere before NormalizeImage and ToTensor.
    """

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.output_size: Size = checked_size(size)

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        if not previous_state.jit_mode or not holds_pixels(previous_state):
            raise UsageError(
                "BorderPad takes uint8 images as the decoder gives them. "
                "Put it before NormalizeImage, ToTensor and any torch module."
            )
        shape = (*checked_size(self.output_size), 3)
        return replace(previous_state, shape=shape), AllocationQuery(shape, _BYTE)

    def generate_code(self) -> Callable[..., Any]:
        def border_pad(images: Any, canvases: Any) -> Any:
            _pad_from_compiled(images, canvases)
            return canvases[: len(images)]

        border_pad.in_python = _pad  # type: ignore[attr-defined]
        return border_pad


# A stock Loader compiles its operations. These two step back into Python, which then calls the kernels.
@njit  # type: ignore[untyped-decorator]
def _decode_from_compiled(indices: Any, canvases: Any, cells: Any, storage: Any) -> None:
    with objmode():
        _decode_padded(indices, canvases, cells, storage)


@njit  # type: ignore[untyped-decorator]
def _pad_from_compiled(images: Any, canvases: Any) -> None:
    with objmode():
        _pad(images, canvases)


def _decode_padded(indices: Any, canvases: Any, cells: Any, storage: Any) -> None:
    chosen = cells[indices]
    try:
        decode_stored(storage, chosen, [_centred(sizes_in(chosen), canvases)], canvases.reshape(-1))
    except Undecodable as error:
        raise error.at(f"#{indices[error.row]}") from None


def _pad(images: Any, canvases: Any) -> Any:
    sizes = np.tile(images.shape[1:3], (len(images), 1))
    place_decoded(images, _centred(sizes, canvases), canvases.reshape(-1))
    return canvases


def _centred(sizes: Indices, canvases: Any) -> Placements:
    return Framing(canvases.shape[1:3], "pad").place(sizes, Draws.of(np.arange(len(sizes)), 0))
