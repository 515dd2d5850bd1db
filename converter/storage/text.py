"""Turning the bytes of people's text files into text."""

import json
import os
import stat

from converter.errors import DataError, printable


class GuessedText(str):
    """Text that was not Unicode, and whose encoding nobody stated."""


def decode_text(data: bytes, location: str, encoding: str | None, usual: str = "cp1252") -> str:
    """Unicode if `data` is that, and otherwise `encoding`; without one, a GuessedText in `usual`."""
    from bs4.dammit import UnicodeDammit

    if not data:
        return ""
    # Python's own rule tells the forms of Unicode apart where they have no byte order mark.
    candidates = [json.detect_encoding(data), encoding or usual]
    if encoding and encoding.startswith(("utf", "iso2022")):
        # Text in these may be valid UTF-8 as well.
        candidates.reverse()
    decoded = UnicodeDammit(data, user_encodings=candidates)
    text, used, marked = decoded.unicode_markup, decoded.original_encoding, decoded.detector.sniffed_encoding
    if text == "":
        return text
    # When none of them fits, the library goes on to guess freely, which garbles short texts.
    if (
        not text
        or not used
        or decoded.contains_replacement_characters
        or used not in ([marked] if marked else candidates)
    ):
        raise _unreadable(
            location, f"is damaged {marked}" if marked else f"is neither Unicode nor {encoding or usual}"
        )
    # Old DOS programs end a file with Ctrl-Z, and some exporters write the mark twice.
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if "\0" in text[:4096]:
        raise _unreadable(location, f"is not text in {used}: it holds zero bytes")
    return text if encoding or used != usual else GuessedText(text)


def encoding_warning(subject: str, usual: str = "Windows-1252") -> str:
    return (
        f"{subject}: the text is not Unicode, and was read as {usual}. If letters look wrong, name the "
        "right encoding with --encoding, such as cp1250, cp1251, gbk or shift_jis."
    )


CAPTIONS_WARNING = encoding_warning("Captions")


def _unreadable(location: str, complaint: str) -> DataError:
    return DataError(
        f"{printable(location)} {complaint}. Save it as UTF-8, or name its encoding with --encoding."
    )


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
