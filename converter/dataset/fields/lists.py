"""Lists of class names and of keys, as editors and spreadsheets save them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from converter import storage
from converter.dataset.detect.names import is_heading
from converter.errors import DataError, printable
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.storage.text import decode_text, refuse_pipe

# What a spreadsheet adds to a single column: a line that names the separator, and empty cells.
_SEPARATOR_HINT = re.compile(r"sep=.?", re.IGNORECASE)
_PADDING = " \t\u00a0\u200b\ufeff"
INTEGER = re.compile(r"-?[0-9]{1,18}")


class Comment(str):
    """A line that counts only if something has this very name."""


def read_list(location: str, what: str, encoding: str | None, *, with_comments: bool = False) -> list[str]:
    """One item a line, or a JSON list."""
    refuse_pipe(location)
    if location.lower().endswith((".beton", ".rec", ".parquet", ".tar")):
        raise DataError(
            f"{printable(location)} is a dataset. Give a text file with one {what} on each line; "
            "converter.open(path) has a dataset's key(index) and classes."
        )
    if not storage.exists(location) or storage.is_folder(location):
        raise DataError(
            f"{printable(location)} is not a file. Give a text file with one {what} on each line."
        )
    return items_in(_read_text(location, encoding), location, what, with_comments)


def items_in(text: str, location: str, what: str, with_comments: bool = False) -> list[str]:
    items = _json_items(text, location)
    if items is None:
        items = list(filter(None, _lines(text, with_comments)))
    if not items:
        raise DataError(f"{printable(location)} is empty. Write one {what} on each line.")
    return items


def begins_with_heading(location: str, encoding: str | None) -> bool:
    """Whether the first item is a column's usual name, or is the only one that a blank line sets apart."""
    first, _, rest = "\n".join(_lines(_read_text(location, encoding))).strip().partition("\n")
    return is_heading(first) or (
        rest.startswith("\n") and "\n\n" not in rest.strip() and "\n" in rest.strip()
    )


def all_integers(names: Iterable[str]) -> bool:
    return all(map(INTEGER.fullmatch, names))


def in_class_order(names: set[str]) -> list[str]:
    return sorted(names, key=lambda name: (int(name), name)) if all_integers(names) else sorted(names)


def _read_text(location: str, encoding: str | None) -> str:
    return decode_text(storage.read_file(location, MAX_MANIFEST_BYTES), location, encoding)


def _lines(text: str, with_comments: bool = False) -> list[str]:
    """The item on each line, blank ones included. Markdown's fences are comments too."""
    lines = [line.strip(_PADDING) for line in re.split(r"\r\n?|\n", text)]
    lines = lines[1:] if _SEPARATOR_HINT.fullmatch(lines[0]) else lines
    items = [Comment(line) if line.startswith(("# ", "```")) else _unquoted(line) for line in lines]
    return [item for item in items if with_comments or not isinstance(item, Comment)]


def _json_items(text: str, location: str) -> list[str] | None:
    if not text.lstrip().startswith(("[", "{")):
        return None
    try:
        items = json.loads(text)
    except (ValueError, RecursionError):
        if not location.lower().endswith(".json"):
            return None
        items = None
    if not isinstance(items, list) or not all(type(item) in (str, int) for item in items):
        raise DataError(
            f'{printable(location)} is not a JSON list of names. Write ["a", "b"], or one on each line.'
        )
    return list(map(str, items))


def as_line(item: str) -> str:
    """What `read_list` reads as this item, which has no line break."""
    is_plain = _unquoted(item) == item and not item.startswith(("#", "```"))
    return item if is_plain else '"' + item.replace('"', '""') + '"'


def _unquoted(line: str) -> str:
    line = line.strip(_PADDING + ",;")
    line = re.sub(r'([,;\t]"")+$', "", line) if line.endswith('""') else line
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', line) if line.startswith('"') else None
    return quoted[1].replace('""', '"').strip(_PADDING) if quoted else line
