"""Small valid inputs for the fuzzer to start from."""

import io
import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import converter
from converter.storage.formats import beton, recordio

NEXT_FILE = b"\0next\0"
SUFFIXES = (".rec", ".idx", ".lst", ".manifest.json")


def _jpeg(shade: int = 0, mode: str = "RGB", **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.new(mode, (9, 8), shade).save(buffer, "JPEG", **{"optimize": True} | options)
    return buffer.getvalue()


def _record(labels: Sequence[float], identity: int, payload: bytes) -> bytes:
    if len(labels) == 1:
        return recordio.frame(recordio.HEADER.pack(0, labels[0], identity, 0) + payload)
    header = recordio.HEADER.pack(len(labels), 0, identity, 0)
    return recordio.frame(header + struct.pack(f"<{len(labels)}f", *labels) + payload)


def _index(records: Sequence[bytes]) -> bytes:
    offsets = np.cumsum([0, *map(len, records[:-1])])
    return b"".join(b"%d\t%d\n" % line for line in enumerate(offsets))


def _datasets() -> list[tuple[list[dict[str, Any]], list[converter.Field]]]:
    field = converter.Field
    rich = [
        field("image", "image"),
        field("label", "class", classes=("a", "b")),
        field("text", "text"),
        field("half", "array", "float16", (2,)),
        field("notes", "json"),
        field("mask", "mask"),
    ]
    values = [
        [image, number, "é" * number, np.ones(2, "f2"), {"n": number}, np.eye(8, 9, dtype="u1")]
        for number, image in enumerate([_jpeg(), np.zeros((8, 9, 3), "u1")])
    ]
    boxes = [field("image", "image"), field("label", "ragged", "float32", (-1, 5), boxes="mxnet")]
    return [
        ([dict(zip([each.name for each in rich], row, strict=True)) for row in values], rich),
        ([{"image": _jpeg(), "label": np.full((count, 5), 0.5, "f4")} for count in (0, 2)], boxes),
        ([{"flag": True, "size": 0.5}] * 3, [field("flag", "bool"), field("size", "float")]),
    ]


def _converted(folder: Path, suffix: str) -> list[Path]:
    paths = []
    for number, (samples, schema) in enumerate(_datasets()):
        paths.append(folder / f"seed{number}{suffix}")
        converter.convert(samples, paths[-1], schema=schema, workers=1, overwrite=True, quiet=True)
    return paths


def beton_seeds(folder: Path) -> list[bytes]:
    ours = [path.read_bytes() for path in _converted(folder, ".beton")]
    return ours + [_without_manifest(data) for data in ours[:2]]


def _without_manifest(data: bytes) -> bytes:
    """It is then read as a file from FFCV's writer."""
    start, end = data.index(b'{\n "format"'), data.index(beton.FOOTER_MAGIC) + len(beton.FOOTER_MAGIC)
    return data[:start] + bytes(end - start) + data[end:]


def rec_seeds(folder: Path) -> list[bytes]:
    ours = [
        [path.with_suffix(suffix).read_bytes() for suffix in SUFFIXES] for path in _converted(folder, ".rec")
    ]
    image = _jpeg()
    dialects = [
        [_record([0], 0, image), _record([1], 1, recordio.MAGIC_BYTES * 2), _record([0.5], 2, image)],
        [_record([1, 2, 3], 0, image), _record([4, 5], 1, image)],
        [_record([4, 5, 9, 8, 1, 0, 0, 1, 1], number, image) for number in range(2)],
        [_record([0, 1], 1, image), _record([2, 3], 0, b""), _record([1, 2], 2, b"")],
        [recordio.frame(image)] * 2,
        [recordio.frame(b"some text"), recordio.frame(b"")],
        [_record([1], 0, b"text"), _record([2], 1, b"\0\1")],
        [recordio.frame(b"\x0a\x10\x0a\x06values\x12\x06\x12\x04\x0a\x02\0\0")],
    ]
    lst = b"0\t0.000000\ta/0.jpg\n1\t1.000000\tb/1.jpg\n2\t0.5\tb/2.jpg\n"
    foreign = [NEXT_FILE.join([b"".join(records), _index(records), lst]) for records in dialects]
    return [*map(NEXT_FILE.join, ours), *(files[0] for files in ours), *foreign, *map(b"".join, dialects)]


@cache
def _labelled_records() -> list[tuple[bytes, int]]:
    return [(_jpeg() + bytes([number]), number % 2) for number in range(4)]


def _sound_records() -> list[bytes]:
    return [_record([label], number, image) for number, (image, label) in enumerate(_labelled_records())]


@cache
def indexed_records() -> tuple[bytes, dict[bytes, int]]:
    """A sound `.rec`, and the label of each image in it."""
    return b"".join(_sound_records()), dict(_labelled_records())


def idx_seeds(folder: Path) -> list[bytes]:
    index = _index(_sound_records()).decode()
    lst = "".join(f"{number}\t{number % 2}.000000\t{'ab'[number % 2]}/{number}.jpg\n" for number in range(4))
    shuffled = "".join(index.splitlines(keepends=True)[::-1])
    return [
        NEXT_FILE.join(text.replace("\t", tab).replace("\n", end).encode(encoding) for text in (lines, lst))
        for lines in (index, shuffled)
        for tab, end, encoding in [
            ("\t", "\n", "utf-8"),
            (";", "\r\n", "utf-8-sig"),
            ("\t", "\r\n", "utf-16"),
        ]
    ]


def jpeg_seeds(folder: Path) -> list[bytes]:
    exif = Image.Exif()
    exif[0x0112] = 6
    return [
        _jpeg(),
        _jpeg(mode="L", optimize=False),
        _jpeg(mode="CMYK"),
        _jpeg(progressive=True),
        _jpeg(exif=exif, subsampling=0, restart_marker_blocks=1),
    ]


def tfrecord_seeds(folder: Path) -> list[bytes]:
    """Bare examples, which the target puts into frames, and perhaps a label map."""
    from tfrecord import TFRecordWriter

    image = {"image/encoded": (_jpeg(), "byte"), "image/height": (8, "int"), "image/width": (9, "int")}
    label = {"image/class/label": (2, "int"), "image/class/text": (b"b", "byte"), "file_name": (b"x", "byte")}
    boxes = {f"image/object/bbox/{side}": ([0.5, 1], "float") for side in ("xmin", "ymin", "xmax", "ymax")}
    boxes |= {"image/object/class/label": ([1, 2], "int"), "image/object/class/text": ([b"a", b"b"], "byte")}
    other = {
        "image_raw": (bytes(6), "byte"),
        "height": (2, "int"),
        "width": (3, "int"),
        "n": ([-1, 300], "int"),
    }
    examples = list(map(TFRecordWriter.serialize_tf_example, (image | label, image | boxes, other)))
    label_map = b"item { id: 1 name: 'a' } item { id: 2 name: 'b' }"
    return [NEXT_FILE.join(parts) for each in examples for parts in ([each, each], [each, each, label_map])]


def lmdb_seeds(folder: Path) -> list[bytes]:
    import lmdb

    for release in (0, 1):
        settings = {"subdir": False, "lock": False, "max_dbs": 1, "lib_version": release}
        with lmdb.open(str(folder / f"seed{release}"), **settings) as environment:
            named = environment.open_db(b"named")
            with environment.begin(write=True) as transaction:
                transaction.put(b"large", bytes(3000), db=named)
                for number in range(12):
                    transaction.put(b"%d.jpg" % number, _jpeg(number))
    return [(folder / f"seed{release}").read_bytes() for release in (0, 1)]


SEEDS = {
    "beton": beton_seeds,
    "rec": rec_seeds,
    "idx": idx_seeds,
    "jpeg": jpeg_seeds,
    "tfrecord": tfrecord_seeds,
    "lmdb": lmdb_seeds,
}
