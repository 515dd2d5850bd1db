"""Which samples a view has: `--keys`, `--keep-class`, `--drop-duplicates` and `--val-share`."""

from __future__ import annotations

import base64
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.errors import DataError, SampleError, UsageError, printable
from converter.options import Options
from converter.prepare.values import coerce, is_image
from converter.readers.base import Source
from converter.records import Batch, Column
from converter.schema import Field, Schema
from converter.views.cells import listed
from converter.views.fields import any_label
from converter.views.lists import composed, read_list
from converter.views.notes import Notes, few
from converter.views.order import held_out
from converter.views.sources import Picked

Mask: TypeAlias = NDArray[np.bool_]


def read_keys(options: Options, notes: Notes) -> Sequence[str] | None:
    if not isinstance(options.keys, str):
        return options.keys
    notes.files.append(options.keys)
    return read_list(options.keys, "key")


def select(
    view: Source, origins: list[Any], keys: Sequence[str] | None, options: Options, notes: Notes
) -> Mask:
    """True for each sample that stays."""
    assert view.length is not None

    def find() -> list[Any]:
        warnings: list[str] = []
        chosen = _select(view, origins, keys, options, warnings)
        return [base64.b64encode(np.packbits(chosen).tobytes()).decode(), warnings]

    packed, warnings = notes.remember("selection", find)
    notes.warnings += warnings
    return np.unpackbits(np.frombuffer(base64.b64decode(packed), np.uint8), count=view.length).view(bool)


def _select(
    view: Source, origins: list[Any], keys: Sequence[str] | None, options: Options, warnings: list[str]
) -> Mask:
    chosen = np.ones(view.length or 0, bool)
    if options.keep_classes:
        label, keep = class_filter(view.schema, options.keep_classes)
        chosen &= _for_all(view, label, keep)
    if keys is not None:
        chosen &= _with_keys(view, origins, keys, warnings)
    if not chosen.any():
        raise DataError("No sample is left after --keep-class and --keys. Check what they name.")
    if options.drop_duplicates:
        _drop_duplicates(view, chosen, options, warnings)
    if options.val_share is not None:
        return _split(view, chosen, options)
    return chosen


def _for_all(view: Source, column: str, compute: Callable[[Column], NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([compute(batch.columns[column]) for batch in view.stream([column])])


def class_filter(schema: Schema, wanted: Sequence[str]) -> tuple[str, Callable[[Column], Mask]]:
    """The label's name, and a function that says which of its cells are in the `wanted` classes."""
    label = schema.label
    if label is None or not (label.type in ("class", "int") or label.classes):
        raise UsageError(
            f"--keep-class needs a label that holds classes, and the fields are {printable(schema)}. "
            "Name one with --field '*' --field label=COLUMN:class."
        )
    numbers = {composed(name): number for number, name in enumerate(label.classes or ())}
    names = [
        composed(name)
        for item in wanted
        for name in ([item] if composed(item) in numbers else item.split(","))
    ]
    if label.classes is None:
        numbers = {name: int(name) for name in names if name.removeprefix("-").isdecimal() and len(name) < 19}
    if unknown := [name for name in names if name not in numbers]:
        choices = (
            f"The classes are {few(label.classes, 30)}" if label.classes else "Its classes are bare numbers"
        )
        raise UsageError(f"--keep-class names {few(unknown)}, which {label.name!r} does not have. {choices}.")
    return label.name, partial(_in_classes, label, [numbers[name] for name in names])


def _in_classes(label: Field, numbers: list[int], column: Column) -> Mask:
    labels = coerce(label, column)
    values = np.asarray(labels.column)
    keep: Mask = np.asarray(
        (values[:, numbers] > 0).any(axis=1) if values.ndim > 1 else np.isin(values, numbers)
    )
    # A label that cannot be read stays, to be reported. A null is in no class.
    cells = listed(column) if labels.errors else []
    for row in labels.errors:
        keep[row] = cells[row] is not None
    return keep


def _plain_key(key: str) -> str:
    return composed(key).replace("\\", "/").removeprefix("./")


def _with_keys(view: Source, origins: list[Any], keys: Sequence[str], warnings: list[str]) -> Mask:
    # `find photos -name ...` lists files with the source's folder in front.
    folders = [
        _plain_key(form(each)).rstrip("/") + "/"
        for each in origins
        if isinstance(each, str)
        for form in (str, os.path.abspath)
    ]
    wanted: dict[str, str] = {}
    for key in keys:
        plain = _plain_key(key)
        wanted[plain] = key
        for position, folder in enumerate(folders):
            if plain.startswith(folder):
                wanted.setdefault(f"{position // 2}:" * (len(origins) > 1) + plain[len(folder) :], key)
    found: set[str] = set()
    chosen, example = [], ""
    for batch in view.stream([]):
        example = example or next(iter(batch.keys), "")
        for key in batch.keys:
            forms = (key, key.partition(":")[2]) if len(origins) > 1 else (key,)
            matches = [wanted[plain] for plain in map(_plain_key, forms) if plain in wanted]
            found.update(matches)
            chosen.append(bool(matches))
    reached = set(map(_plain_key, found))
    missing = [key for key in dict.fromkeys(keys) if _plain_key(key) not in reached]
    if not found:
        raise DataError(
            f"No sample has any of the keys {few(missing)}. The source's keys look like {few([example])}."
        )
    if missing:
        warnings.append(f"No sample has {len(missing):,} of the keys in --keys: {few(missing)}.")
    return np.array(chosen, bool)


def _drop_duplicates(view: Source, chosen: Mask, options: Options, warnings: list[str]) -> None:
    """Samples are the same if their images are, or where there are no images, all their values."""
    added = {options.source_field, *(item.partition("=")[0].strip() for item in options.constants)}
    fields = [field for field in view.schema if field.name not in added]
    compared = [field for field in fields if field.type == "image"] or fields
    others = [field for field in fields if field not in compared]
    indices = np.flatnonzero(chosen)
    digests, other_digests = bytearray(), bytearray()
    for batch in Picked(view, indices).stream([field.name for field in fields]):
        digests += b"".join(_digests(batch, compared))
        other_digests += b"".join(digest[:8] for digest in _digests(batch, others))
    _, firsts, groups = np.unique(np.frombuffer(digests, "V16"), return_index=True, return_inverse=True)
    originals = firsts[groups]
    copies = np.flatnonzero(originals != np.arange(len(indices)))
    chosen[indices[copies]] = False
    rest = np.frombuffer(other_digests, np.uint64)
    differing = copies[rest[copies] != rest[originals[copies]]]
    for rows, news in (
        (copies, f"Dropped {len(copies):,} exact duplicate{'s' * (len(copies) > 1)}"),
        (
            differing,
            f"{len(differing):,} of those differed in {few(field.name for field in others)}",
        ),
    ):
        if len(rows):
            copy, original = view.read(indices[[rows[0], originals[rows[0]]]], []).keys
            warnings.append(f"{news}: {few([copy])} repeats {few([original])}, for one.")


def _digests(batch: Batch, fields: list[Field]) -> Iterator[bytes]:
    columns = [_exact_cells(field, batch.columns[field.name]) for field in fields]
    for row, key in enumerate(batch.keys):
        digest = xxhash.xxh3_128()
        for column in columns:
            # What cannot be read is nobody's duplicate, and stays to be reported.
            content = _content(key if isinstance(column[row], SampleError) else column[row])
            digest.update(len(content).to_bytes(8, "little"))
            digest.update(content)
        yield digest.digest()


def _exact_cells(field: Field, column: Column) -> list[Any]:
    """Cells that are equal if their values are, whichever reader gave them."""
    cells = listed(column)
    if field.type in ("image", "mask") or any(map(is_image, cells)):
        return [
            SampleError("it is null") if cell is None and field.type == "image" else cell for cell in cells
        ]
    exact = coerce(field, column)
    values = list(listed(exact.column))
    for row, error in exact.errors.items():
        values[row] = None if cells[row] is None else error
    return values


def _content(cell: Any) -> bytes:
    if isinstance(cell, (bytes, bytearray, memoryview)):
        return bytes(cell)
    if hasattr(cell, "getbands"):
        return f"{cell.mode}{cell.size}{cell.getpalette()}".encode() + bytes(cell.tobytes())
    if isinstance(cell, np.ndarray):
        return f"{cell.dtype}{cell.shape}".encode() + cell.tobytes()
    return ascii(cell).encode()


def _split(view: Source, chosen: Mask, options: Options) -> Mask:
    assert options.val_share is not None
    label = any_label(view.schema)
    strata = None
    if label is not None and label.type not in ("ragged", "image", "mask"):
        strata = _for_all(view, label.name, partial(_strata, label))
    spare = label is not None and label.type == "class"
    val = np.zeros_like(chosen)
    # Rows of one file share their key. The first stands for all, or val would hold images of train.
    indices = np.flatnonzero(chosen)
    keys = (key for batch in view.stream([]) for key in batch.keys)
    hashes = np.fromiter((xxhash.xxh3_64_intdigest(ascii(key).encode()) for key in keys), np.uint64)
    _, firsts, groups = np.unique(hashes[indices], return_index=True, return_inverse=True)
    val[held_out(indices[firsts], strata, options.val_share, options.seed, spare)] = True
    val[indices] = val[indices[firsts[groups]]]
    train = chosen & ~val
    if not val.any() or not train.any():
        raise DataError(
            f"--val-share {options.val_share} of {int(chosen.sum()):,} samples leaves "
            f"{'train' if val.any() else 'val'} empty. Give another; each class keeps a sample in train."
        )
    return val if options.split == "val" else train


def _strata(label: Field, column: Column) -> NDArray[Any]:
    """Numbers that are equal where labels are."""
    values = coerce(label, column).column
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return values
    cells = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in values)
    return np.array([xxhash.xxh3_64_intdigest(_content(cell)) for cell in cells], np.uint64)
