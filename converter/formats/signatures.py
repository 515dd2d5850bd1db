"""Telling image files by their names and by their first bytes."""

import re

HEAD_BYTES = 32
"""How much of a file `image_suffix` needs."""

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".pbm", ".pnm",
    ".avif", ".heic", ".heif", ".jpe", ".jfif", ".mpo", ".apng", ".jp2",
)  # fmt: skip

_SIGNATURES = re.compile(
    rb"(?P<jpg>\xff\xd8\xff)"
    rb"|(?P<png>\x89PNG\r\n\x1a\n)"
    rb"|(?P<webp>RIFF....WEBP)"
    rb"|(?P<bmp>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0)"
    rb"|(?P<tif>II[*+]\0|MM\0[*+])"
    rb"|(?P<gif>GIF8[79]a)"
    rb"|(?P<pnm>P[1-6]\s+(?:#|\d+\s+\d))"
    rb"|(?P<avif>....ftypavi[fs])"
    rb"|(?P<heic>....ftyp(?:he[iv][cxms]|m[is]f1))"
    rb"|(?P<jp2>\0\0\0\x0cjP  )",
    re.DOTALL,
)


def image_suffix(head: bytes) -> str | None:
    """The usual suffix of the image file that begins with `head`, or None if it is no image."""
    match = _SIGNATURES.match(head)
    return f".{match.lastgroup}" if match else None


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)
