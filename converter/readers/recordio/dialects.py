"""What the records of a file hold. Ours have a manifest; for the rest it is told from the records."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import DataError, field_option
from converter.readers.recordio.scan import Records
from converter.schema.decisions import Decision
from converter.schema.fields import Field, Schema
from converter.schema.limits import MAX_FIELDS
from converter.schema.manifest import Manifest
from converter.storage.formats.recordio import HEADER, record_checksum, split_trailer
from converter.storage.formats.signatures import image_suffix

# A protobuf Record opens with an entry of its `features` or `label` map: a name, then a Value.
_PROTOBUF = re.compile(rb"[\x0a\x12][\x80-\xff]{0,4}[\x01-\x7f]\x0a([\x01-\x7f])", re.DOTALL)
_EXACT_FLOAT32 = 1 << 24


@dataclass
class Dialect:
    """How the records of one file are laid out."""

    name: str
    payload: Field | None = None
    label: Field | None = None
    extras: Field | None = None
    """The numbers in a detection header after its two widths, or in an InsightFace label after the class."""
    further: list[Field] = field(default_factory=list)
    """The values in the trailer of our records."""
    has_header: bool = True
    has_checksums: bool = False
    is_sample: NDArray[np.bool_] | None = None
    """Set if some records are bookkeeping."""
    warnings: list[str] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)

    @property
    def schema(self) -> Schema:
        return Schema(each for each in (self.payload, self.label, self.extras, *self.further) if each)


def first_labels(heads: NDArray[Any]) -> NDArray[np.float32]:
    return np.where(heads["count"] == 0, heads["label"], heads["labels"][:, 0])


def is_ours(record: bytes) -> bool:
    if len(record) < HEADER.size:
        return False
    return bool(HEADER.unpack_from(record)[3] == record_checksum(record, memoryview(record)[HEADER.size :]))


def described_dialect(manifest: Manifest, location: str) -> Dialect:
    schema, image, label = manifest.schema, manifest.layout.get("image"), manifest.layout.get("label")
    if manifest.format != "recordio" or any(
        name is not None and name not in schema for name in (image, label)
    ):
        raise DataError(f"{location} does not describe a .rec. Put the right manifest there, or delete it.")
    further = [each for each in schema if each.name not in (image, label)]
    return Dialect(
        "converter", image and schema[image], label and schema[label], None, further, has_checksums=True
    )


def guess_dialect(records: Records, examples: list[bytes], location: str) -> Dialect:
    """`examples` are some whole, sound records. Whatever concerns labels is decided from all records."""
    if any(map(_is_protobuf, examples)):
        raise DataError(
            f"{location} is a SageMaker protobuf file (application/x-recordio-protobuf), which shares "
            "RecordIO's frames but holds feature vectors. Read it with sagemaker.amazon.common.read_records, "
            "and pass the arrays to converter.convert."
        )
    heads, lengths = records.heads, records.lengths
    payload_sizes = lengths - HEADER.size - 4 * heads["count"].astype(np.int64)
    headed = records.sound & (payload_sizes >= 0)
    payloads = [payload for payload in map(_payload, examples) if payload is not None]
    if any(map(is_ours, examples)):
        dialect = _without_manifest(payloads, location)
    elif any(map(image_suffix, payloads)):
        dialect = Dialect("images", Field("image", "image"))
    elif any(map(image_suffix, examples)):
        return Dialect("headerless images", Field("image", "image"), has_header=False)
    elif headed.sum() == records.sound.sum() and _headers_are_plausible(heads[headed]):
        dialect = Dialect("labelled data", _plain_field(payloads) if payload_sizes[headed].any() else None)
        dialect.warnings.append(
            f"The records of {location} hold no image files. Their first {HEADER.size} bytes are read as "
            "MXNet's header with a label."
        )
    else:
        payload = _plain_field(examples)
        return Dialect(f"headerless {payload.type}", payload, has_header=False)
    bookkeeping = headed & (payload_sizes == 0)
    if dialect.name == "images" and _is_insightface(heads[bookkeeping], int((headed & ~bookkeeping).sum())):
        dialect.name, dialect.is_sample = "InsightFace", ~bookkeeping
        headed &= ~bookkeeping
        dialect.warnings.append(
            f"{location} is in InsightFace's layout. Its {bookkeeping.sum():,} records that list identities "
            "and hold no image are left out."
        )
    _find_labels(dialect, heads if headed.all() else heads[headed], location)
    return dialect


def _payload(record: bytes) -> bytes | None:
    start = HEADER.size + 4 * int.from_bytes(record[:4], "little")
    return record[start:] if start <= len(record) else None


def _is_protobuf(record: bytes) -> bool:
    match = _PROTOBUF.match(record)
    if match is None:
        return False
    name_end = match.end() + match[1][0]
    name = record[match.end() : name_end]
    return re.fullmatch(rb"[ -~]+", name) is not None and record[name_end : name_end + 1] == b"\x12"


def _headers_are_plausible(heads: NDArray[Any]) -> bool:
    """Raw arrays that open with zeros also fit a header's size, but seldom its small ids."""
    unused_label = heads["label"].view("<u4")[heads["count"] > 0]
    return not (unused_label.any() or (heads["id"] >> 32).any() or (heads["id2"] >> 32).any())


def _plain_field(payloads: list[bytes]) -> Field:
    try:
        is_text = not any(re.search("[\0-\x08\x0e-\x1a]", payload.decode()) for payload in payloads)
    except UnicodeDecodeError:
        is_text = False
    return Field("text", "text") if is_text else Field("data", "bytes")


def _without_manifest(payloads: list[bytes], location: str) -> Dialect:
    """A file of ours, alone. Nothing is dropped: further values come as the bytes that they are stored as."""
    parts = [split for split in map(split_trailer, payloads) if split]
    count = min(len(parts[0][1]), MAX_FIELDS - 3) if 2 * len(parts) > len(payloads) else 0
    image = Field("image", "image") if not count or any(image for image, _ in parts) else None
    further = [Field(f"value_{number + 1}", "bytes") for number in range(count)]
    lost = f" The {count} further value(s) of each record are read as plain bytes." if count else ""
    warning = (
        f"{location} was written by converter, but its .manifest.json is missing, and with it the names and "
        f"types of its fields, its class names, and whether the label is a dummy.{lost} Put the manifest "
        "beside it."
    )
    return Dialect("converter", image, further=further, has_checksums=True, warnings=[warning])


def _is_insightface(bookkeeping: NDArray[Any], images: int) -> bool:
    """Key 0 holds the range of keys of the identities, which starts after the images."""
    bookkeeping = bookkeeping[bookkeeping["count"] == 2]
    start, end = bookkeeping["labels"].T
    with np.errstate(invalid="ignore"):
        opens = (bookkeeping["id"] == 0) & (start >= np.float32(images)) & (end >= start) & (start % 1 == 0)
    return images > 0 and bool(opens.any())


def _find_labels(dialect: Dialect, heads: NDArray[Any], location: str) -> None:
    counts = np.maximum(heads["count"].astype(np.int64), 1)
    if dialect.name == "InsightFace" or (counts == 1).all():
        labels = first_labels(heads)
        dialect.label = _scalar_field(labels)
        dialect.extras = _vector_field("label_extras", counts - 1)
        evidence = "whole numbers from -1 on are classes, and a record holds any label as a float"
        what = f"The label is of type {dialect.label.type}"
        dialect.decisions.append(Decision(what, evidence, field_option("label:TYPE"), obvious=True))
        if dialect.label.type != "float" and np.abs(labels).max(initial=0) >= _EXACT_FLOAT32:
            dialect.warnings.append(
                f"{location} has labels of {_EXACT_FLOAT32:,} or more, which RecordIO's float32 may have "
                "rounded when it was written. Compare them with the data that it was made from."
            )
        elif len(labels) > 1 and not labels.any():
            dialect.warnings.append(f"Every label in {location} is 0. If it has no labels, add --no-labels.")
    elif _is_detection(heads["labels"], counts):
        header_widths, object_widths = heads["labels"].astype(np.int64).T
        dialect.name = dialect.name if dialect.has_checksums else "detection"
        dialect.label = Field("label", "ragged", "float32", (-1, object_widths[0]), boxes="mxnet")
        dialect.extras = _vector_field("label_extras", header_widths - 2)
        evidence = "each begins with the widths of its header and of one object"
        dialect.decisions.append(Decision("The labels are boxes", evidence, "--no-labels"))
    else:
        dialect.label = _vector_field("label", counts)


def _scalar_field(labels: NDArray[np.float32]) -> Field:
    with np.errstate(invalid="ignore"):
        if not ((np.abs(labels) < 2.0**63) & (labels == np.rint(labels))).all():
            return Field("label", "float", "float32")
    return Field("label", "class" if ((labels >= -1) & (labels < _EXACT_FLOAT32)).all() else "int")


def _vector_field(name: str, counts: NDArray[np.int64]) -> Field | None:
    if not counts.any():
        return None
    if (counts == counts[0]).all():
        return Field(name, "array", "float32", (counts[0],))
    return Field(name, "ragged", "float32", (-1,))


def _is_detection(widths: NDArray[np.float32], counts: NDArray[np.int64]) -> bool:
    """Every label is `[header width, object width, extras..., objects...]`, with one object width."""
    header, row = widths.T
    with np.errstate(invalid="ignore"):
        if not ((header >= 2) & (header <= counts) & (header % 1 == 0) & (row == row[0])).all():
            return False
    if not 5 <= row[0] <= counts.max() or row[0] % 1:
        return False
    return not ((counts - header.astype(np.int64)) % int(row[0])).any()
