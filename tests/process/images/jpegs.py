"""JPEG files of kinds that ordinary encoders do not write."""

import io
import struct

import imagecodecs
import numpy as np
from PIL import Image

from tests.support import encode, picture

END = b"\xff\xd9"


def segment(marker, content):
    return bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content


def insert(data, extra):
    """`extra` straight after the JFIF segment."""
    return data[:20] + extra + data[20:]


def without(data, marker):
    """The file without the header segments of one kind."""
    kept, position = data[:2], 2
    while data[position + 1] != 0xDA:
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4], "big")
        kept += data[position:end] if data[position + 1] != marker else b""
        position = end
    return kept + data[position:]


def exif(orientation, order="<", kind=3):
    value = struct.pack(order + ("H2x" if kind == 3 else "I"), orientation)
    start = b"II*\0" if order == "<" else b"MM\0*"
    return b"Exif\0\0" + start + struct.pack(order + "IHHHI", 8, 1, 0x0112, kind, 1) + value + bytes(4)


def flat(sampling, values=(90, 170, 60), *, size=(40, 56), ids=None, interleaved=True):
    """A baseline file of one colour, whose components have the given (across, down) sampling factors."""
    ids = ids or range(1, len(sampling) + 1)
    parts = list(zip(ids, sampling, values, strict=False))
    widest, tallest = np.max(sampling, axis=0)
    frame = b"".join(bytes([id, across << 4 | down, 0]) for id, (across, down), _ in parts)
    data = b"\xff\xd8" + segment(0xE0, b"JFIF\0\1\1\0\0\1\0\1\0\0") + segment(0xDB, b"\0" + b"\x08" * 64)
    data += segment(0xC0, struct.pack(">BHHB", 8, *size, len(parts)) + frame)
    # A DC category is its own 4-bit code. The only AC code is 0, the end of the block.
    data += segment(0xC4, bytes([0, 0, 0, 0, 12, *[0] * 12, *range(12)]) + bytes([16, 1, *[0] * 15, 0]))
    for scan in [parts] if interleaved else [[part] for part in parts]:
        across, down = scan[0][1] if len(scan) == 1 else (1, 1)
        units = -(-size[0] * down // (8 * tallest)) * -(-size[1] * across // (8 * widest))
        bits = ""
        for unit in range(units):
            for _, factors, value in scan:
                for block in range(1 if len(scan) == 1 else factors[0] * factors[1]):
                    bits += _difference(0 if unit or block else value - 128) + "0"
        bits += "1" * (-len(bits) % 8)
        header = bytes([len(scan), *(byte for id, _, _ in scan for byte in (id, 0)), 0, 63, 0])
        data += segment(0xDA, header) + int(bits, 2).to_bytes(len(bits) // 8, "big").replace(
            b"\xff", b"\xff\0"
        )
    return data + END


def _difference(value):
    length = abs(value).bit_length()
    return f"{length:04b}" + (
        f"{value if value > 0 else value + (1 << length) - 1:0{length}b}" if value else ""
    )


def cmyk(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert("CMYK").save(buffer, "JPEG", quality=95)
    return buffer.getvalue()


def ycck(pixels):
    import simplejpeg

    return simplejpeg.encode_jpeg(~np.array(Image.fromarray(pixels).convert("CMYK")), 95, "CMYK", "444")


def with_thumbnail(data):
    return insert(data, segment(0xE1, exif(1) + encode(picture(99, 8, 8))))


def copyable():
    """Files that both stock loaders decode correctly."""
    one = (1, 1)
    return {
        "444": encode(picture(1), subsampling=0),
        "422": encode(picture(2), subsampling=1),
        "420": encode(picture(3), subsampling=2),
        "440": flat([(1, 2), one, one], (60, 100, 160)),
        "411": flat([(4, 1), one, one], (200, 140, 100)),
        "ffmpeg-422": flat([(2, 2), (1, 2), (1, 2)], (70, 150, 150)),
        "ffmpeg-444": flat([(1, 2)] * 3, (140, 150, 90)),
        "grey": encode(picture(4)[..., 0]),
        "grey-2x2": flat([(2, 2)], (33,)),
        "grey-2x1": flat([(2, 1)], (33,)),
        "grey-1x2": flat([(1, 2)], (33,)),
        "progressive": encode(picture(5), progressive=True),
        "optimised": encode(picture(6), optimize=True),
        "restarts": encode(picture(7), restart_marker_blocks=2),
        "rgb-coded": encode(picture(8), keep_rgb=True),
        "three-scans": flat([(2, 2), one, one], (150, 90, 150), interleaved=False),
        "no-jfif": without(encode(picture(9)), 0xE0),
        "thumbnail": with_thumbnail(encode(picture(10))),
        "trailing": encode(picture(11)) + b"\0\0\0\x18ftypmp42" + bytes(range(256)),
        "two-pictures": encode(picture(12)) + encode(picture(13, 16, 16)),
        "upright-exif": insert(encode(picture(14)), segment(0xE1, exif(1, ">"))),
        "broken-exif": insert(encode(picture(15)), segment(0xE1, b"Exif\0\0II*\0\xff\xff\xff\x7f")),
        "padded-end": encode(picture(16))[:-2] + bytes(100) + END,
    }


def not_copyable():
    """Files that Pillow decodes, but that a stock loader gets wrong or may get wrong."""
    one = (1, 1)
    return {
        "cmyk": cmyk(picture(20)),
        "ycck": ycck(picture(21)),
        "motion-jpeg": without(encode(picture(22)), 0xC4),
        "410": flat([(4, 2), one, one], (190, 100, 110)),
        "3x1": flat([(3, 1), one, one], (110, 160, 120)),
        "fine-chroma": flat([one, (2, 2), (2, 2)], (50, 130, 170)),
        "same-ids": flat([one, one, one], (220, 110, 130), ids=[1, 1, 1]),
        "junk-in-header": insert(encode(picture(23)), b"\0\0junk"),
        "fill-bytes": insert(encode(picture(24)), b"\xff\xff"),
        "cmyk-with-junk": cmyk(picture(27)).replace(b"\xff\xdb", b"junk\xff\xdb", 1),
        "ycck-with-junk": ycck(picture(28)).replace(b"\xff\xdb", b"junk\xff\xdb", 1),
        "second-exif": insert(encode(picture(25)), segment(0xE1, exif(1)) + segment(0xE1, exif(6))),
        "lossless": imagecodecs.jpeg8_encode(
            picture(26), lossless=True, colorspace="rgb", outcolorspace="rgb"
        ),
    }


def mutants(files, random, count):
    """Files with a byte or two changed before the coded data of their last scan."""
    for _ in range(count):
        data = bytearray(random.choice(files))
        for _ in range(random.choice([1, 1, 2])):
            at = random.randrange(2, max(data.rfind(b"\xff\xda"), 0) + 8)
            data[at] = random.choice(
                [random.randrange(256), random.randrange(5), data[at] ^ 1 << random.randrange(8)]
            )
        yield bytes(data)
