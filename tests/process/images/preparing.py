"""Running the image preparer on a few cells, and reading what it stored with Pillow."""

import io
import struct
import zlib

import numpy as np

from converter.options import Options
from converter.process.images import ImagePreparer
from converter.schema.batches import Batch, ImageEncodings
from converter.schema.fields import Field, Schema
from tests.support import decode

BETON, REC = ImageEncodings("raw", "raw"), ImageEncodings("png", "bmp")


def prepare(columns, fields=None, encodings=BETON, *, budget=1 << 30, watch=None, first=0, **options):
    """`columns` is a list of image cells, or a dict of columns whose `fields` are given."""
    if not isinstance(columns, dict):
        columns, fields = {"image": columns}, [Field("image", "image")]
    count = len(next(iter(columns.values())))
    batch = Batch([f"row {row}" for row in range(count)], columns)
    preparer = ImagePreparer(Schema(fields), Options.parse(options), encodings)
    return preparer(batch, np.arange(count) + first, budget=budget, watch=watch or (lambda row: None))


def store(cell, encodings=BETON, **options):
    prepared = prepare([cell], encodings=encodings, **options)
    if prepared.rejects:
        raise prepared.rejects[0]
    return prepared.batch.columns["image"][0]


def pixels_of(stored):
    if stored.encoding == "raw":
        return np.frombuffer(stored.data, np.uint8).reshape(stored.height, stored.width, 3)
    pixels = decode(stored.data)
    assert pixels.shape == (stored.height, stored.width, 3)
    return pixels


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def grey_png(height, width, rows, depth=8, notes=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + notes + chunk(b"IEND", b"")


def psnr(one, other):
    assert one.shape == other.shape
    return 10 * np.log10(255**2 / np.mean((one.astype(float) - other) ** 2))
