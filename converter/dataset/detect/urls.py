"""Which column of a table holds the URLs of its images."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from converter.dataset.detect.names import named_like_image, plain_name, words_of
from converter.storage.formats.signatures import has_image_suffix

_URL = re.compile(r"\s*https?://", re.IGNORECASE)
_URL_NAMES = ("url", "link", "uri", "src")
_FILES_AMONG_URLS = 0.2
"""Many links to images end in no suffix, and few links to pages end in that of an image."""


def is_url(cell: Any) -> bool:
    return isinstance(cell, str) and _URL.match(cell) is not None


def url_columns(examples: Mapping[str, Sequence[Any]]) -> list[str]:
    """The likeliest, which are several if nothing tells them apart."""
    signs = {
        name: (_shows_images(name, cells), _ends_like_images(cells), plain_name(name) in _URL_NAMES)
        for name, cells in examples.items()
        if _holds_urls(name, cells)
    }
    return [name for name in signs if signs[name] == max(signs.values())]


def are_images_meant(name: str, examples: Mapping[str, Sequence[Any]], columns: Sequence[str]) -> bool:
    """A corpus of text has URLs too: those of the pages that it came from."""
    words = {word for column in columns for word in words_of(column)}
    return _shows_images(name, examples[name]) or "caption" in words or {"width", "height"} <= words


def _holds_urls(name: str, cells: Sequence[Any]) -> bool:
    urls = sum(map(is_url, cells))
    is_named_so = not words_of(name).isdisjoint(_URL_NAMES)
    return urls > 0 and (is_named_so or 2 * urls > sum(isinstance(cell, str) for cell in cells))


def _shows_images(name: str, cells: Sequence[Any]) -> bool:
    return named_like_image(name) or _ends_like_images(cells)


def _ends_like_images(cells: Sequence[Any]) -> bool:
    paths = [re.split("[?#]", cell.strip())[0] for cell in cells if is_url(cell)]
    return sum(map(has_image_suffix, paths)) >= _FILES_AMONG_URLS * len(paths)
