"""Text drawn into pictures."""

from __future__ import annotations

import unicodedata
from bisect import bisect_right
from contextlib import suppress
from functools import cache

from PIL import ImageFont

from converter.errors import printable

_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "LiberationSans-Regular.ttf",
    "NotoSans-Regular.ttf",
    "Arial.ttf",
    "arial.ttf",
)
# The Latin letters that Unicode does not take apart.
_PLAIN = str.maketrans(
    dict(zip("øØłŁđĐðÐıħĦ", "oOlLdDdDihH", strict=True))
    | {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "þ": "th", "Þ": "Th"}
)


@cache
def _installed(names: tuple[str, ...]) -> str | None:
    for name in names:
        with suppress(OSError):
            return str(ImageFont.truetype(name).path)
    return None


class Lettering:
    """A font of the system, or else Pillow's own, which has no accented letters."""

    def __init__(self, size: int) -> None:
        path = _installed(_SYSTEM_FONTS)
        self.font = ImageFont.truetype(path, size) if path else ImageFont.load_default(size)
        self._has_accents = path is not None

    def drawable(self, text: str) -> str:
        text = printable(" ".join(text.split()))
        if self._has_accents:
            return unicodedata.normalize("NFC", text)
        parts = unicodedata.normalize("NFD", text.translate(_PLAIN))
        return "".join(part for part in parts if not unicodedata.combining(part))

    def lines(self, text: str, width: int, most: int = 1) -> list[str]:
        """Broken between words where it can be, and cut short after `most` lines."""
        rest, lines = self.drawable(text), list[str]()
        while (end := self._fitting(rest, width)) < len(rest):
            if len(lines) == most - 1:
                return [*lines, rest[: self._fitting(rest, width - self.font.getlength("…"))] + "…"]
            end = space if (space := rest.rfind(" ", 0, end + 1)) > 0 else end
            lines.append(rest[:end])
            rest = rest[end:].lstrip()
        return [*lines, rest]

    def _fitting(self, text: str, width: float) -> int:
        ends = range(1, min(len(text), int(width) // 2) + 1)
        return bisect_right(ends, width, key=lambda end: self.font.getlength(text[:end]))
