"""Images and masks. They stay encoded until `process/images` needs their pixels, and are checked there."""

from __future__ import annotations

from typing import Any, NoReturn

from converter.errors import SampleError
from converter.schema.batches import Column
from converter.schema.types.arrays import pack_array, unpack_array
from converter.schema.types.base import Coerced, FieldType, Move


class _PictureType(FieldType):
    is_picture = True

    def check_column(self, result: Coerced, kinds: set[type], fill: Any) -> None:
        pass

    def null_error(self, cause: str = "it has no value (null)", example: str = "") -> SampleError:
        return SampleError(cause, "Leave such samples out with --on-error skip.")

    def parse_fill(self, text: str) -> NoReturn:
        raise SampleError("nothing can stand in for an image; use --on-error skip")


class Image(_PictureType):
    name, ffcv_field = "image", "IMAGE"

    def pack(self, value: Any) -> bytes:
        return bytes(value.data)

    def unpack(self, data: bytes) -> bytes:
        return data


class Mask(_PictureType):
    name = "mask"

    def pack(self, value: Any) -> bytes:
        return pack_array(value)

    def pack_column(self, column: Column, compress_masks: bool = False) -> list[bytes]:
        return [pack_array(mask, compress_masks) for mask in column]

    def unpack(self, data: bytes) -> Any:
        return unpack_array(data)

    @property
    def lies_on_image(self) -> bool:
        return True

    def follow(self, value: Any, move: Move) -> Any:
        return move.mask(value)
