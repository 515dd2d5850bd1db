"""Arrays in `.npy`, `.npz` and MNIST's idx files, read by rows. Nothing is ever unpickled."""

import math
import struct
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from converter.errors import DataError, printable
from converter.schema.batches import Column, Indices
from converter.schema.limits import MAX_SAMPLE_BYTES
from converter.storage import RandomFile
from converter.storage.random_file import stream_of

NPY_MAGIC = b"\x93NUMPY"
PICKLE_REMEDY = (
    "Pickles can run code, and converter never loads one. For CIFAR and its like, pass a torchvision dataset "
    "to converter.convert, or give the dataset's name on the Hub, as in hf://uoft-cs/cifar10."
)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


class ArrayColumn(Protocol):
    """A column, whose cells are the rows of an array in a file."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    holds_files: bool
    """Whether each cell is the bytes of an image file."""
    cheap_to_shuffle: bool

    def take(self, rows: Indices) -> Column: ...


@dataclass
class FileArray:
    file: RandomFile
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    whole: NDArray[Any] | None = None
    """Set for Fortran's order, in which a row is spread over the file."""
    holds_files = False
    cheap_to_shuffle = True

    def sizes(self, rows: Indices) -> Indices:
        return np.full(len(rows), math.prod(self.shape[1:]) * self.dtype.itemsize, np.int64)

    def take(self, rows: Indices) -> NDArray[Any]:
        if self.whole is not None:
            values = self.whole[rows]
        else:
            sizes = self.sizes(rows)
            data = bytearray().join(
                self.file.read_ranges((self.offset + rows * sizes).tolist(), sizes.tolist())
            )
            values = np.frombuffer(data, self.dtype).reshape(len(rows), *self.shape[1:])
        values = values.reshape(-1) if math.prod(self.shape[1:]) == 1 else values
        return values.astype(str if self.dtype.kind == "S" else self.dtype.newbyteorder("="), copy=False)


def is_idx(head: bytes) -> bool:
    return len(head) >= 8 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES and 1 <= head[3] <= 4


def open_array(file: RandomFile) -> FileArray:
    name, head, is_fortran = printable(file.location), file.read(0, min(file.size, 20)), False
    try:
        if is_idx(head):
            shape, dtype = struct.unpack_from(f">{head[3]}I", head, 4), np.dtype(_IDX_TYPES[head[2]])
            offset = 4 + 4 * head[3]
        else:
            with stream_of(file) as stream:
                is_first = np.lib.format.read_magic(stream) == (1, 0)
                read = (
                    np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
                )
                (shape, is_fortran, dtype), offset = read(stream), stream.tell()
    except (ValueError, struct.error, SyntaxError, TypeError) as error:
        raise DataError(
            f"{name} is not an array, or is damaged ({printable(error)}). Save it again."
        ) from error
    if dtype.hasobject:
        raise DataError(f"{name} holds pickled objects. {PICKLE_REMEDY}")
    if dtype.kind not in "biufcUS" or math.prod(shape[1:]) * dtype.itemsize > MAX_SAMPLE_BYTES:
        raise DataError(
            f"{name} holds {dtype} of shape {shape}. Save plain numbers or text, up to 1 GiB a row."
        )
    if offset + math.prod(shape) * dtype.itemsize != file.size or min(shape, default=0) < 0:
        raise DataError(f"{name} is cut short or damaged: its size does not fit {shape}. Download it again.")
    array = FileArray(file, offset, dtype, tuple(shape))
    if is_fortran and len(shape) > 1:
        array.whole = np.frombuffer(file.read(offset, file.size - offset), dtype).reshape(shape, order="F")
    return array
