"""Whether a text speaks of a tree's images, judged without parsing it."""

from __future__ import annotations

import re

import numpy as np

from converter.dataset.detect import files as named
from converter.dataset.reading.folder import Folder
from converter.dataset.reading.listing import Listing
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.formats.values import pack_key

_TEXT_SUFFIXES = (
    "",
    ".txt",
    ".csv",
    ".tsv",
    ".json",
    ".jsonl",
    ".ndjson",
    ".xml",
    ".lst",
    ".list",
    ".dat",
    ".data",
    ".yaml",
    ".yml",
    ".odgt",
    ".manifest",
    ".tab",
)
WORDS_TRIED = 12
_HITS = 64
_WORD = re.compile(r"""[^\s,;|"'<>=\[\]{}:]+""")
_IMAGE_NAME = re.compile(r"""(?<![^\s,;|"'<>=\[\]{}:/\\])[^\s,;|"'<>=\[\]{}:/\\]{1,255}\.[A-Za-z]{3,4}\b""")


def may_hold_text(path: str) -> bool:
    return named.suffix(path) in _TEXT_SUFFIXES and not named.is_for_people(path)


def _is_image(listing: Listing, word: str) -> bool:
    """Whether some image is called so, with any suffix. It searches the packed names, and needs no index."""
    core = named.bare_name(word) if has_image_suffix(word) else named.base_name(word)
    wanted, at = pack_key(core + "."), -1
    for _ in range(_HITS if core else 0):
        if (at := listing.names.find(wanted, at + 1)) < 0:
            break
        file = listing.file_at(at)
        own = named.stem(listing.name(file))
        is_same = (
            own == core
            or own.lstrip("0") == core
            or own.endswith(f" {core}")
            or (len(core) > 8 and own.endswith(core))
        )
        if is_same and listing.are_images(np.array([file]))[0]:
            return True
    return False


def _image_names(text: str) -> list[str]:
    return list(dict.fromkeys(filter(has_image_suffix, _IMAGE_NAME.findall(text[:200_000] + text[-50_000:]))))


def count_of_names(text: str) -> int:
    return len(_image_names(text))


def mentions_images(folder: Folder, text: str, also_bare: bool = True) -> int:
    """How many of a few words in the text are the names of images, perhaps without their suffixes."""
    names = _image_names(text)
    names = names[:: len(names) // WORDS_TRIED + 1]
    plain = [re.sub("^[0-9a-f]{8}-", "", name) for name in names]
    found = sum(
        any(_is_image(folder.listing, each) for each in {a, b, a.lower()})
        for a, b in zip(names, plain, strict=True)
    )
    lines = [line for line in text[:200_000].replace("\\", "/").splitlines() if line.strip()]
    count = 3 if len(lines) > 3 else WORDS_TRIED
    words = (word for line in lines[len(lines) // 2 :][:4] for word in _WORD.findall(line[:2000])[:count])
    return found or sum(_is_image(folder.listing, word) for word in dict.fromkeys(words) if also_bare)
