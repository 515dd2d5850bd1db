"""Copies of users' values in a few known types, taken at once because generators reuse their buffers."""

import base64
import copy
import dataclasses
import datetime
import decimal
import enum
import io
import os
import re
import sys
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from converter import storage
from converter.errors import SampleError
from converter.schema.limits import MAX_NESTING
from converter.schema.types import type_of_value
from converter.storage.formats.signatures import has_image_suffix

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})


class ImageFile(NamedTuple):
    """An image that is still encoded."""

    data: bytes
    path: str | None = None


def is_pil(value: Any) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def is_image_struct(value: Any) -> bool:
    """Whether it is an image as `datasets` gives one that it has not decoded."""
    return isinstance(value, dict) and value.keys() == {"bytes", "path"}


def snapshot(value: Any, depth: int = 0) -> Any:
    """An atom, an array, a PIL image, an ImageFile, or lists and dicts of those. Raises SampleError."""
    if type(value) in _ATOMS:
        return value
    if type_of_value(value):
        return copy.deepcopy(value)
    if depth > MAX_NESTING:
        raise SampleError(f"it is nested more than {MAX_NESTING} deep", "Flatten it.")
    if isinstance(value, (np.ndarray, np.generic)):
        return _array(value, depth)
    if isinstance(value, (list, tuple)):
        return [item if type(item) in _ATOMS else snapshot(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {str(key): snapshot(item, depth + 1) for key, item in value.items()}
        # JSON would turn the keys into text.
        return snapshot(list(value.items()), depth)
    if is_pil(value):
        return _pil_image(value)
    if isinstance(value, os.PathLike):
        path = os.fsdecode(value)
        return ImageFile(read_image(path), path) if has_image_suffix(path) else path
    return snapshot(_simpler(value), depth + 1)


def _simpler(value: Any) -> Any:
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        tensor = value.detach().cpu()
        # NumPy lacks these types, and float32 holds each of their values.
        return (tensor.float() if re.search("bfloat|float8", str(tensor.dtype)) else tensor).numpy()
    if hasattr(value, "asnumpy"):
        return value.asnumpy()
    if hasattr(value, "__array__"):
        return np.asarray(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return duration_text(value // datetime.timedelta(microseconds=1), 6)
    if isinstance(value, (str, decimal.Decimal, uuid.UUID)):
        return str(value)
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, range):
        return list(value)
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise SampleError(
        f"a {type(value).__name__} cannot be stored", "Give an image, an array, text, bytes or plain values."
    )


def duration_text(ticks: int, digits: int) -> str:
    """ISO 8601 for `ticks` of 10**-digits seconds."""
    return f"{'-' if ticks < 0 else ''}PT{decimal.Decimal(abs(ticks)).scaleb(-digits):f}S"


def _array(value: Any, depth: int) -> Any:
    if type(value).__module__.startswith("numpy.ma") and np.ma.is_masked(value):
        return snapshot(value.tolist(), depth + 1)
    if value.dtype.kind in "Mm":
        return np.asarray(value).astype(str).tolist()
    if value.dtype.names and value.ndim == 0:
        return {name: snapshot(value[name], depth + 1) for name in value.dtype.names}
    if value.ndim == 0 or value.dtype.kind not in "biufc":
        return snapshot(value.tolist(), depth + 1)
    return np.array(value, dtype=value.dtype.newbyteorder("="), order="C")


def read_image(path: str) -> bytes:
    [data] = storage.read_files([path], named_in=os.sep)
    if isinstance(data, SampleError):
        raise SampleError(f"{path}: {data.cause}", data.remedy)
    return data


def _pil_image(image: Any) -> Any:
    data = _untouched_bytes(image)
    return _picklable_copy(image) if data is None else ImageFile(data)


def _picklable_copy(image: Any) -> Any:
    """Pillow pickles a palette without its alpha, so that moves to `info`, where a PNG's is."""
    own = image.copy()
    if own.mode == "P" and own.palette.mode == "RGBA":
        every_index = own.crop((0, 0, 256, 1))
        every_index.frombytes(bytes(range(256)))
        own.info["transparency"] = every_index.convert("RGBA").tobytes("raw", "A")
        own.putpalette(own.getpalette("RGB"))
    return own


def _untouched_bytes(image: Any) -> bytes | None:
    """The file behind an image, if its pixels were never loaded and so cannot have been edited."""
    from PIL import Image

    if not getattr(image, "tile", None) or getattr(image, "_im", image) is not None or image.tell():
        return None
    if image.fp is None or getattr(image.fp, "closed", False):
        if not image.filename:
            return None
        data = read_image(os.fsdecode(image.filename))
    else:
        position = image.fp.tell()
        image.fp.seek(0)
        data = image.fp.read()
        image.fp.seek(position)
    # `draft` and changes to `info` need no pixels.
    with Image.open(io.BytesIO(data)) as fresh:
        if getattr(image, "_exif", None) is not None:
            fresh.getexif()
        same = (fresh.mode, fresh.size, fresh.info) == (image.mode, image.size, image.info)
    return data if same else None


def size_of(value: Any) -> int:
    """About how many bytes a snapshot holds."""
    if isinstance(value, (bytes, str)):
        return 48 + len(value)
    if isinstance(value, np.ndarray):
        return 128 + value.nbytes
    if isinstance(value, ImageFile):
        return len(value.data)
    if isinstance(value, (list, dict)):
        return 64 + sum(map(size_of, value.values() if isinstance(value, dict) else value))
    return int(value.width * value.height * 4) if is_pil(value) else 32


def bytes_as_json(data: bytes) -> dict[str, str]:
    return {"$base64": base64.b64encode(data).decode()}


def as_json(value: Any) -> Any:
    """A snapshot in JSON's types, with nothing lost."""
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return (np.stack([value.real, value.imag], -1) if value.dtype.kind == "c" else value).tolist()
    if isinstance(value, (bytes, ImageFile)):
        return bytes_as_json(value if isinstance(value, bytes) else value.data)
    if is_pil(value):
        buffer = io.BytesIO()
        value.save(buffer, "PNG" if value.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else "TIFF")
        return bytes_as_json(buffer.getvalue())
    return value
