"""Samples as loose files: in a folder with a `metadata.jsonl`, or in a WebDataset tar."""

import base64
import io
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.schema.batches import Column, ImageEncodings, StoredImage
from converter.schema.fields import Field, Schema

FOLDER_MANIFEST = ".converter.json"
"""Hidden, so that other tools do not take it for data."""

# The webdataset library passes over members with such names. The mark comes first, the others last.
TAR_MARK = "__converter__"
TAR_KEYS = "__keys__"
TAR_MANIFEST = "__manifest__"

ENCODINGS = ImageEncodings(lossless="png", uncompressed="bmp")


def image_file(value: StoredImage | NDArray[Any]) -> tuple[str, bytes]:
    """The suffix and the bytes of a prepared image or mask."""
    if isinstance(value, StoredImage):
        return "jpg" if value.encoding == "jpeg" else value.encoding, value.data
    from PIL import Image

    least, most = int(value.min(initial=0)), int(value.max(initial=0))
    dtype, suffix = ("i4", "tiff") if least < 0 or most >= 1 << 16 else ("u1" if most < 256 else "<u2", "png")
    file = io.BytesIO()
    Image.fromarray(value.astype(dtype)).save(file, suffix)
    return suffix, file.getvalue()


def unfit_masks(schema: Schema, columns: Mapping[str, Column]) -> dict[int, SampleError]:
    """The rows whose masks no image file can hold."""
    return {
        row: SampleError(
            "the mask is empty, or has ids beyond 32 bits", "Store it as an array.", field=field.name
        )
        for field in schema.of_type("mask")
        for row, mask in enumerate(columns[field.name])
        if not mask.size or int(mask.min()) < -(1 << 31) or int(mask.max()) >= 1 << 31
    }


def stored_names(schema: Schema) -> list[str]:
    """The column of each field in `metadata.jsonl`, where names that end in `file_name` are images."""
    names: list[str] = []
    for field in schema:
        name = " ".join(field.name.split()) or "field"
        is_file = field.type in ("image", "mask")
        if is_file:
            name = "file_name" if field.name == "image" else f"{name}_file_name"
        elif re.search("file_names?$", name):
            name += "_"
        while name in names:
            name = f"_{name}" if is_file else f"{name}_"
        names.append(name)
    return names


def column_to_json(field: Field, column: Column) -> list[Any]:
    """A prepared column as values of `metadata.jsonl`. A `json` stays text, so that its shape may vary."""
    if field.type == "bytes":
        return [base64.b64encode(value).decode() for value in column]
    if field.type in ("array", "ragged"):
        is_complex = np.dtype(field.dtype).kind == "c"
        return [(np.stack([each.real, each.imag], -1) if is_complex else each).tolist() for each in column]
    values: list[Any] = column.tolist() if isinstance(column, np.ndarray) else column
    names = field.classes
    if field.type == "class" and names and len(set(names)) == len(names):
        return [
            names[value] if 0 <= value < len(names) else None if value == -1 else value for value in values
        ]
    return [None if value != value else value for value in values] if field.type == "float" else values


def cell_from_json(field: Field, value: Any, class_numbers: Mapping[str, int]) -> Any:
    """The reverse of `column_to_json`, for one value that a person may have edited since."""
    try:
        if value is None:
            return -1 if field.type == "class" else None
        if field.type == "bytes":
            return base64.b64decode(value, validate=True)
        if field.type == "json":
            return json.loads(value) if isinstance(value, str) else value
        if field.type in ("array", "ragged"):
            return _array(field, value)
        if field.type == "class" and isinstance(value, str):
            return class_numbers[value]
        kinds = {"text": str, "bool": bool, "float": (int, float)}.get(field.type, int)
        if isinstance(value, kinds):  # type: ignore[arg-type]
            return float(value) if field.type == "float" else value
    except (ValueError, TypeError, KeyError, IndexError, OverflowError, RecursionError):
        pass
    return SampleError(
        f"{str(value)[:60]!r} is not the {field.type} that {FOLDER_MANIFEST} describes",
        f"Mend the row, or delete {FOLDER_MANIFEST} to have the types and classes inferred.",
        field=field.name,
    )


def _array(field: Field, value: Any) -> NDArray[Any]:
    shape = field.shape or ()
    if not np.size(value):
        return np.empty([max(side, 0) for side in shape], field.dtype)
    if np.dtype(field.dtype).kind == "c":
        return np.array(value, np.float64).view(np.complex128)[..., 0].astype(field.dtype)
    array = np.array(value, field.dtype)
    if array.dtype.kind != "f" and array.tolist() != value:
        raise ValueError("the type would change it")
    return array


def member_stems(schema: Schema) -> list[str]:
    """What stands between key and suffix in each field's members: nothing for `jpg`, `cls` and `txt`."""
    label = schema.label if schema.label and schema.label.type in ("class", "int") else None
    plain_json = next((field for field in schema.of_type("json") if field.name == "json"), None)
    usual = (schema.image, label, next(iter(schema.of_type("text")), None), plain_json)
    stems: list[str] = []
    for place, field in enumerate(schema):
        stem = "" if field in usual else re.sub("[^a-z0-9_]", "_", field.name.lower())[:60]
        while stem and stem in stems:
            stem = f"{stem}_{place}"
        stems.append(stem)
    return stems


MEMBER_SUFFIXES = {
    "class": "cls", "int": "cls", "float": "json", "bool": "json", "json": "json",
    "text": "txt", "bytes": "bin", "array": "npy", "ragged": "npy",
}  # fmt: skip
"""By field type: the suffixes that the webdataset library decodes to the same values."""
