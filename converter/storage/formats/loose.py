"""Samples as loose files: in a folder with a `metadata.jsonl`, or in a WebDataset tar."""

import io
import re
from collections.abc import Mapping
from typing import Any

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
        is_file = field.kind.is_picture
        if is_file:
            name = "file_name" if field.name == "image" else f"{name}_file_name"
        elif re.search("file_names?$", name):
            name += "_"
        while name in names:
            name = f"_{name}" if is_file else f"{name}_"
        names.append(name)
    return names


def cell_from_json(field: Field, value: Any, class_numbers: Mapping[str, int]) -> Any:
    """A value of `metadata.jsonl`, which a person may have edited."""
    try:
        if field.type == "class" and (value is None or isinstance(value, str)):
            return -1 if value is None else class_numbers[value]
        return None if value is None else field.kind.from_json(value)
    except (ValueError, TypeError, KeyError, IndexError, OverflowError, RecursionError):
        pass
    return SampleError(
        f"{str(value)[:60]!r} is not the {field.type} that {FOLDER_MANIFEST} describes",
        f"Fix the row, or delete {FOLDER_MANIFEST} to have the types and classes inferred.",
        field=field.name,
    )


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
