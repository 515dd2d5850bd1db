"""Telling image files by their names and by their first bytes."""

import re

HEAD_BYTES = 32
"""How much of a file `image_suffix` needs."""

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".pbm", ".pnm",
    ".avif", ".heic", ".heif", ".jpe", ".jfif", ".mpo", ".apng", ".jp2",
)  # fmt: skip

_NETPBM_SIZE = rb"(?:\s*#|\s+\d+(?:\s*#|\s+\d))"
_KINDS = (
    ("JPEG", ".jpg", rb"\xff\xd8\xff"),
    ("PNG", ".png", rb"\x89PNG\r\n\x1a\n"),
    ("WebP", ".webp", rb"RIFF....WEBP"),
    ("BMP", ".bmp", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0"),
    ("TIFF", ".tif", rb"II[*+]\0|MM\0[*+]"),
    ("GIF", ".gif", rb"GIF8[79]a"),
    ("PNM", ".pnm", rb"P[2356]" + _NETPBM_SIZE),
    ("PBM", ".pnm", rb"P[14f]" + _NETPBM_SIZE),
    ("AVIF", ".avif", rb"....ftyp(?:avi[fs]|m[is]f1(?:....){1,8}avi[fs])"),
    ("HEIF", ".heic", rb"....ftyp(?:he[iv][cxms]|m[is]f1)"),
    ("JPEG 2000", ".jp2", rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  "),
)
_SIGNATURES = re.compile(b"|".join(b"(%s)" % start for _, _, start in _KINDS), re.DOTALL)


def image_kind(head: bytes) -> str | None:
    """The name of the image format that begins with `head`, or None if it is no image."""
    match = _SIGNATURES.match(head)
    return _KINDS[match.lastindex - 1][0] if match and match.lastindex else None


def image_suffix(head: bytes) -> str | None:
    """The usual suffix of that format."""
    match = _SIGNATURES.match(head)
    return _KINDS[match.lastindex - 1][1] if match and match.lastindex else None


def has_lossy_suffix(name: str) -> bool:
    return name.lower().endswith((".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".avif", ".heic", ".heif"))


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)
