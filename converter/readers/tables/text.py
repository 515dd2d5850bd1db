"""Decoding text files whose encoding nobody wrote down."""

import codecs
import os
import re
import stat

from converter.errors import DataError, printable

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY = re.compile("[\x00-\x06\x0e-\x19]")
# Western words have an accent here and there. Such a run is Cyrillic, Greek or CJK in its own code page.
_OTHER_CODE_PAGE = re.compile(rb"[\x80-\x83\x86-\x90\x98-\x9f\xa1-\xff]{4,}")
# Mac Roman's à, ä, å, é and ü are capitals or signs in Windows-1252, which follow no small letter.
_MAC_ROMAN = re.compile(rb"[a-z][\x88\x8a\x8c\x8e\x9f]|[a-z][\x87\x89][a-z]")
_USUAL_ACCENTS = "ÄÖÜäöüßéèêàçñáíóúå«»".encode("cp1252")
_UTF8_LETTER = re.compile(rb"[\xc3-\xc5][\x80-\xbf]|\xe2\x80[\x80-\xbf]|(?:[\xe3-\xed][\x80-\xbf]{2}){2}")


def refuse_pipe(location: str) -> None:
    """Lists and tables are read again for each split, by a job's workers, and on resuming."""
    try:
        mode = os.stat(location).st_mode
    except (OSError, ValueError):
        return
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or (stat.S_ISCHR(mode) and location != os.devnull):
        kind = "device" if stat.S_ISCHR(mode) else "pipe"
        raise DataError(
            f"{printable(location)} is a {kind}, which can be read only once. "
            "Save its content to a file, and give that file's path."
        )


def decode_text(data: bytes, location: str) -> str:
    """Text saved as UTF-8, as UTF-16 with or without a byte order mark, or as Windows-1252."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None) or _unmarked_utf16(data)
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            raise _unreadable(location, f"is damaged {encoding.upper()} at byte {error.start:,}") from None
        text = _western(data, location, line=len(data[: error.start + 1].splitlines()))
    # Old DOS programs end a file with Ctrl-Z, and some exporters write the mark twice.
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if binary := _BINARY.search(text, 0, 4096):
        line = text.count("\n", 0, binary.start()) + 1
        raise _unreadable(location, f"is not text: line {line} holds the byte {ord(binary[0])}")
    return text


def _unmarked_utf16(data: bytes) -> str | None:
    head = data[:4096]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    # ASCII has a zero in each unit. Other scripts have them in their spaces and line ends, but a stray
    # NUL in UTF-8 must not pass for that.
    enough = 4 * abs(even - odd) >= len(head) or (abs(even - odd) >= 3 and not _is_plain_utf8(head))
    if len(data) % 2 or not enough or not head:
        return None
    return "utf-16-be" if even > odd else "utf-16-le"


def _is_plain_utf8(head: bytes) -> bool:
    text = head.decode("utf-8", "replace").replace("\0", "")
    return "\ufffd" not in text[:-1] and not _BINARY.search(text)


def _western(data: bytes, location: str, line: int) -> str:
    if _UTF8_LETTER.search(data):
        raise _unreadable(location, f"mixes UTF-8 with another encoding (line {line:,})")
    if _MAC_ROMAN.search(data):
        raise _unreadable(location, f"looks like Mac Roman or another old encoding (line {line:,})")
    try:
        if not any(run[0].strip(_USUAL_ACCENTS) for run in _OTHER_CODE_PAGE.finditer(data)):
            return data.decode("cp1252")
    except UnicodeDecodeError:
        pass
    raise _unreadable(location, f"is in none of UTF-8, UTF-16 and Windows-1252 (line {line:,})")


def _unreadable(location: str, complaint: str) -> DataError:
    return DataError(f"{printable(location)} {complaint}. Save it as UTF-8 text.")
