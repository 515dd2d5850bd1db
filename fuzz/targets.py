"""What is fuzzed. Each target takes any bytes, and may raise nothing but ConverterError."""

import json
import os
import re
import struct
import time
from contextlib import suppress
from pathlib import Path

import xxhash

from converter.dataset.opening import open_source
from converter.errors import ConverterError
from converter.options import Options
from converter.reports.verify import verify
from converter.schema.manifest import fingerprint
from converter.storage import RandomFile
from converter.storage.formats import beton, lmdb, tfrecord
from converter.storage.formats.jpeg import parse_jpeg
from converter.storage.text import EncodingError
from fuzz.seeds import NEXT_FILE, SUFFIXES, indexed_records


def fuzz_beton(data: bytes, folder: Path) -> None:
    with suppress(struct.error, ValueError, LookupError, TypeError, RecursionError):
        data = _reseal_beton(data)
    (folder / "data.beton").write_bytes(data)
    _read(folder / "data.beton", "beton")


def fuzz_rec(data: bytes, folder: Path) -> None:
    """A `.rec` and its side files, one after another."""
    parts = dict(zip(SUFFIXES, data.split(NEXT_FILE), strict=False))
    for suffix in SUFFIXES:
        path, content = folder / f"data{suffix}", parts.get(suffix)
        if content or suffix == ".rec":
            path.write_bytes(_reseal(content) if content and suffix.endswith("json") else content or b"")
        else:
            path.unlink(missing_ok=True)
    _read(folder / "data.rec", "recordio")


def fuzz_idx(data: bytes, folder: Path) -> None:
    """An `.idx` and a `.lst` beside a sound `.rec`. Whatever they say, no image may change its label."""
    records, labels = indexed_records()
    index, _, listed = data.partition(NEXT_FILE)
    if not (folder / "sound.rec").exists():
        (folder / "sound.rec").write_bytes(records)
    (folder / "sound.idx").write_bytes(index)
    (folder / "sound.lst").write_bytes(listed)
    try:
        source = open_source(str(folder / "sound.rec"), Options())
    except EncodingError:
        return
    for batch in source.stream(["image", "label"]):
        for image, label in zip(batch.columns["image"], batch.columns["label"], strict=True):
            assert isinstance(image, ConverterError) or labels[image] == label


def fuzz_jpeg(data: bytes, folder: Path) -> None:
    with suppress(ConverterError):
        header = parse_jpeg(data)
        assert header.height > 0 and header.width > 0 and 1 <= header.orientation <= 8


def fuzz_tfrecord(data: bytes, folder: Path) -> None:
    """Two records and a label map. Without sound checksums, no change would reach the parser."""
    *records, label_map = [*data.split(NEXT_FILE), b"", b""][:3]
    (folder / "map.pbtxt").write_bytes(label_map)
    framed = b"".join(
        part + struct.pack("<I", tfrecord.checksum(part))
        for record in records
        for part in (struct.pack("<Q", len(record)), record)
    )
    for name, content in (("framed", framed), ("bare", framed[: len(records[0]) + 16] + records[1])):
        # Its survey is kept by name, size and time, and the clock of a file system is coarse.
        (folder / name).write_bytes(content)
        os.utime(folder / name, ns=(0, time.time_ns()))
        _read(folder / name, "tfrecord")


def fuzz_lmdb(data: bytes, folder: Path) -> None:
    (folder / "data.mdb").write_bytes(data)
    with suppress(ConverterError):
        for value in lmdb.values(RandomFile(str(folder / "data.mdb"))):
            assert value.offset + value.size <= len(data)


TARGETS = {
    "beton": fuzz_beton,
    "rec": fuzz_rec,
    "idx": fuzz_idx,
    "jpeg": fuzz_jpeg,
    "tfrecord": fuzz_tfrecord,
    "lmdb": fuzz_lmdb,
}


def _read(path: Path, format: str) -> None:
    with suppress(ConverterError):
        source = open_source(str(path), Options(from_=format))
        for columns in (source.schema.names, source.schema.names[-1:], source.schema.names[1:2]):
            assert sum(map(len, source.stream(columns))) == source.length
    assert str(verify(path, workers=1, quiet=True, from_=format))


def _reseal(manifest: bytes) -> bytes:
    """With a checksum that matches, or no change to a manifest would get past it."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        content = json.loads(manifest)
        old = content.pop("checksum")
        if len(old) == 32:
            return manifest.replace(old.encode(), fingerprint(content).encode())
    return manifest


def _reseal_beton(data: bytes) -> bytes:
    _, fields, _, _, end = beton.HEADER.unpack_from(data)
    end = min(end, len(data)) - beton.FOOTER.size
    start = end - beton.FOOTER.unpack_from(data, end)[0]
    if not 0 < start < end:
        return data
    head = xxhash.xxh3_64_hexdigest(data[: beton.rows_offset(fields)]).encode()
    manifest = re.sub(rb'("head": [^"]*")[0-9a-f]{16}', lambda match: match[1] + head, data[start:end])
    return data[:start] + _reseal(manifest) + data[end:]
