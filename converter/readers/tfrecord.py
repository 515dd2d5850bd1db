"""TFRecord shards. They have neither an index nor a schema, so one pass over each finds both."""

from __future__ import annotations

import re
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from converter import storage
from converter.errors import DataError, SampleError, printable
from converter.readers.base import Source, Untyped
from converter.schema.batches import Batch, Column, Indices
from converter.schema.fields import Field, Schema
from converter.schema.limits import MAX_FIELDS, MAX_SAMPLE_BYTES
from converter.storage.formats import tfrecord
from converter.storage.formats.tfrecord import CHECKSUM_BYTES, HEADER, Example, Values
from converter.storage.trees.tar_files import TarFiles

_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_BLOCK_BYTES = 1 << 20
_MOST_NAMES = 1 << 20

NameLists = tuple[tuple[str, str], ...]
"""Pairs of features, of which the first holds numbers and the second their names."""


class Feature(msgspec.Struct):
    """What the records hold under one name."""

    kind: str
    """text, bytes, float32 or int64."""
    fewest: int
    most: int
    """The numbers of values in the records that have any."""
    total: int

    def merge(self, other: Feature, name: str, shard: str) -> None:
        if self.kind != other.kind:
            if {self.kind, other.kind} != {"text", "bytes"}:
                raise DataError(
                    f"In {shard} the feature '{printable(name)}' holds {other.kind}, and earlier records "
                    f"hold {self.kind}. Write it in one way, or give the files of each kind as a SOURCE."
                )
            self.kind = "bytes"
        self.fewest, self.most = min(self.fewest, other.fewest), max(self.most, other.most)
        self.total += other.total


class RecordIndex(msgspec.Struct):
    """What a pass over some shards has found."""

    places: bytes = b""
    """For each record, its place and its size with the checksum, as int64."""
    features: dict[str, Feature] = {}
    names: dict[str, set[tuple[int | None, str]]] = {}
    """For the second feature of each pair in `NameLists`, the numbers and names that occur together."""

    def add_features(self, features: Mapping[str, Feature], shard: str) -> None:
        for name, feature in features.items():
            if name in self.features:
                self.features[name].merge(feature, name, shard)
            else:
                self.features[name] = msgspec.structs.replace(feature)
        if len(self.features) > MAX_FIELDS:
            raise DataError(f"{shard} has over {MAX_FIELDS:,} features, which is the limit. Write fewer.")

    def add_names(self, other: RecordIndex) -> None:
        for name, pairs in other.names.items():
            self.names.setdefault(name, set()).update(pairs)

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> RecordIndex:
        try:
            return msgspec.msgpack.decode(data, type=cls)
        except msgspec.MsgspecError as error:
            raise DataError(f"The saved list of records is damaged ({error}). Plan the job again.") from error


def survey(shards: TarFiles, name_lists: NameLists) -> RecordIndex:
    whole, places = RecordIndex(), []
    found = _survey_each(shards, name_lists)
    for location, each in zip(shards.locations, found, strict=True):
        whole.add_features(each.features, printable(location))
        whole.add_names(each)
        places.append(each.places)
    whole.places = b"".join(places)
    return whole


# Each split is opened several times, and also to find the classes of the others.
@lru_cache(maxsize=8)
def _survey_each(shards: TarFiles, name_lists: NameLists) -> list[RecordIndex]:
    return storage.gather(lambda shard: _survey(shards, shard, name_lists), range(len(shards.locations)))


def _survey(shards: TarFiles, shard: int, name_lists: NameLists) -> RecordIndex:
    file = shards.open(shard)
    found, places, name = RecordIndex(), array("q"), printable(file.location)
    features = found.features
    for offset, record, stated in _records(file):
        places.extend((shards.place(shard, offset), len(record) + CHECKSUM_BYTES))
        if not tfrecord.is_sound(record, stated):
            continue  # It is a bad sample when it is read.
        try:
            example = tfrecord.parse_example(record)
        except ValueError as error:
            raise DataError(
                f"Record {len(places) // 2 - 1:,} of {name} is not a tf.train.Example: {printable(error)}. "
                "Read it with TensorFlow, and pass the samples to converter.convert."
            ) from None
        for key, values in example.items():
            known, count = features.get(key), len(values)
            kind = _kind(values, may_be_text=known is None or known.kind == "text")
            if known and known.kind == kind and known.fewest <= count <= known.most:
                known.total += count
            else:
                found.add_features({key: Feature(kind, count, count, count)}, name)
        for numbers, texts in name_lists:
            if isinstance(words := example.get(texts), tuple):
                _add_names(found.names.setdefault(texts, set()), example.get(numbers), words)
    found.places = places.tobytes()
    return found


def _kind(values: Values, may_be_text: bool) -> str:
    if not isinstance(values, tuple):
        return "float32" if values.dtype.kind == "f" else "int64"
    try:
        is_text = may_be_text and all(not _CONTROLS.search(each) and [each.decode()] for each in values)
    except UnicodeDecodeError:
        is_text = False
    return "text" if is_text else "bytes"


def _add_names(pairs: set[tuple[int | None, str]], numbers: Values | None, words: tuple[bytes, ...]) -> None:
    fits = isinstance(numbers, np.ndarray) and numbers.dtype.kind == "i" and len(numbers) == len(words)
    ids = np.asarray(numbers).tolist() if fits else [None] * len(words)
    if len(pairs) < _MOST_NAMES:
        pairs.update(zip(ids, (word.decode(errors="replace") for word in words), strict=True))


def _records(file: storage.RandomFile) -> Iterator[tuple[int, bytes, bytes]]:
    """The offset of each record, its bytes and its stated checksum."""
    block, start, offset = b"", 0, 0

    def take(at: int, size: int) -> bytes:
        nonlocal block, start
        if at + size > start + len(block):
            block, start = file.read(at, min(max(size, _BLOCK_BYTES), file.size - at)), at
        return block[at - start : at - start + size]

    while offset < file.size:
        size = tfrecord.record_size(take(offset, HEADER.size))
        body = offset + HEADER.size
        if size is None or body + size + CHECKSUM_BYTES > file.size:
            fault = "is damaged" if size is None and body <= file.size else "is cut short"
            fault = "is not a TFRecord file, or is damaged" if size is None and not offset else fault
            raise DataError(f"{printable(file.location)} {fault} at byte {offset:,}. Download it again.")
        if size > MAX_SAMPLE_BYTES:
            raise DataError(
                f"{printable(file.location)} has a record of {size:,} bytes; the limit is "
                f"{MAX_SAMPLE_BYTES:,}. Write smaller samples."
            )
        yield body, take(body, size), take(body + size, CHECKSUM_BYTES)
        offset = body + size + CHECKSUM_BYTES


class RecordColumn(NamedTuple):
    stated: Field | Untyped
    cell: Callable[[Example], Any]
    """It must pickle, and may raise a SampleError."""


class RecordSource(Source):
    format = "tfrecord"
    length: int

    def __init__(self, shards: TarFiles, found: RecordIndex, key_feature: str | None) -> None:
        self._shards, self._survey, self._key_feature = shards, found, key_feature
        self._places = np.frombuffer(found.places, np.int64).reshape(-1, 2)
        self.length, self.paths = len(self._places), shards.locations
        self.set_columns({})

    def set_columns(self, columns: Mapping[str, RecordColumn]) -> None:
        self._cells = {name: column.cell for name, column in columns.items()}
        self.untyped = {
            name: each.stated for name, each in columns.items() if isinstance(each.stated, Untyped)
        }
        self.schema = Schema(
            each.stated if isinstance(each.stated, Field) else each.stated.declared or Field(name, "json")
            for name, each in columns.items()
        )

    def examples(self, indices: Indices) -> list[Example | SampleError]:
        return list(map(_example, self._shards.read(*self._places[indices].T.tolist())))

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        examples = self.examples(indices) if columns or self._key_feature else [{}] * len(indices)
        cells: dict[str, Column] = {
            name: [_cell(self._cells[name], example) for example in examples] for name in columns
        }
        return Batch(list(map(self._key, indices.tolist(), examples)), cells)

    def _key(self, row: int, example: Example | SampleError) -> str:
        if isinstance(example, SampleError) or self._key_feature not in example:
            return str(row)
        path = bytes(example[self._key_feature or ""][0]).decode().replace("\\", "/")
        return (path.rpartition("/")[2] if re.match(r"/|\w+:/", path) else path) or str(row)

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self._places[:, 1].take(indices)

    def listing(self) -> bytes:
        return self._survey.to_bytes()


def _example(data: bytes | SampleError) -> Example | SampleError:
    if isinstance(data, SampleError):
        return data
    record = data[:-CHECKSUM_BYTES]
    if not tfrecord.is_sound(record, data[-CHECKSUM_BYTES:]):
        return SampleError("its record does not match its checksum", "Download or copy the shard again.")
    return tfrecord.parse_example(record)


def _cell(cell: Callable[[Example], Any], example: Example | SampleError) -> Any:
    try:
        return example if isinstance(example, SampleError) else cell(example)
    except SampleError as error:
        return error
