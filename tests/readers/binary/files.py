"""Files as other writers make them, built without the product's code, and ways to read them."""

import json
import struct

import numpy as np

import converter
from converter import Field
from converter.dataset.opening import open_source
from converter.options import Options
from tests.support import encode, picture

MAGIC = struct.pack("<I", 0xCED7230A)
JPEGS = [encode(picture(seed, 16, 24)) for seed in range(6)]


def record(label, identity, payload):
    if np.ndim(label) == 0:
        return struct.pack("<IfQQ", 0, label, identity, 0) + payload
    return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, identity, 0, *label) + payload


def framed(data):
    cuts = [at for at in range(0, len(data), 4) if data[at : at + 4] == MAGIC]
    parts = [data[a + 4 : b] for a, b in zip([-4, *cuts], [*cuts, len(data)], strict=True)]
    flags = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
    return b"".join(
        MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, parts, strict=True)
    )


def write_rec(path, records, keys=None):
    """Write `path` and its `.idx`, and return the records' offsets."""
    frames = list(map(framed, records))
    offsets = np.cumsum([0, *map(len, frames[:-1])]).tolist()
    path.write_bytes(b"".join(frames))
    write_idx(path, zip(keys or range(len(frames)), offsets, strict=True))
    return offsets


def write_idx(rec, entries):
    rec.with_suffix(".idx").write_text("".join(f"{key}\t{offset}\n" for key, offset in entries))


def write_photos(path, labels=(0, 0, 1, 1, 2, 2)):
    return write_rec(path, [record(label, n, JPEGS[n]) for n, label in enumerate(labels)])


def write_beton(path, fields, rows, allocations, data, page=1 << 21):
    """`fields` are (type id, name, arguments). Pointers in `rows` and `allocations` count from byte 4096."""
    head = struct.pack("<HHIQQ", 2, len(fields), page, len(rows), 4096 + len(data))
    head += b"".join(struct.pack("<B16s1024s", *field) for field in fields)
    table = b"".join(struct.pack("<QQQ", *entry) for entry in allocations)
    path.write_bytes((head + b"".join(rows)).ljust(4096, b"\0") + data + table)
    return path


def write_beton_images(path, images, size=(16, 24), page=1 << 21):
    pointers = (4096 + np.cumsum([0, *map(len, images[:-1])])).tolist()
    rows = [struct.pack("<BHHQ", 0, size[1], size[0], pointer) for pointer in pointers]
    allocations = [(n, pointers[n], len(image)) for n, image in enumerate(images)]
    return write_beton(path, [(2, b"image", b"")], rows, allocations, b"".join(images), page)


def array_arguments(code, *shape):
    description = json.dumps([["", code]]).encode()
    return struct.pack("<33Q", *shape, *[0] * (32 - len(shape)), len(description)) + description


RICH_SCHEMA = [
    Field("image", "image"),
    Field("label", "class", classes=("cat", "dog", "émeu")),
    Field("a caption with a long name", "text"),
    Field("half", "array", "float16", (2,)),
    Field("flag", "bool"),
    Field("weight", "float"),
    Field("blob", "bytes"),
    Field("notes", "json"),
    Field("points", "ragged", "int16", (-1, 2)),
]


def rich_samples(count=4):
    values = [
        [JPEGS[n], n % 3, "é\0x" * n, np.array([n, 0.1], "f2"), n % 2 == 1, n / 3, MAGIC * n, {"n": [n]},
         np.full((n, 2), n, "i2")]
        for n in range(count)
    ]  # fmt: skip
    return [dict(zip([field.name for field in RICH_SCHEMA], row, strict=True)) for row in values]


def convert(source, dest, **options):
    converter.convert(source, dest, **{"workers": 1, "quiet": True} | options)
    return dest


def opened(path, listing=None, **options):
    return open_source(str(path), Options(**options), listing)


def column(source, name, *, alone=False):
    indices = np.arange(source.length)
    return list(source.read(indices, [name] if alone else source.schema.names).columns[name])


def keys(source):
    return source.read(np.arange(source.length), []).keys


def flip(path, position, bits=0x01):
    with open(path, "r+b") as file:
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ bits]))
