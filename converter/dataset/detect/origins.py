"""What the names of samples and columns say about a common origin."""

import re
from typing import NamedTuple

from converter.dataset.detect.names import words_of
from converter.storage.formats.signatures import has_image_suffix

_APPEND_MARKS = re.compile(r"^(\+[0-9]+:)+")
_ROBOFLOW_COPY = re.compile(r"(.+?)(?:_([A-Za-z]{3,4}))?\.rf\.[0-9A-Za-z]{6,}[^/]*")
_MAPPED = re.compile(r"(.+?)(?:#[0-9]+)+(\.\w{3,4})?")
_GROUPS = {
    "patient", "pid", "subject", "participant", "person", "identity", "individual", "user", "speaker",
    "writer", "signer", "driver", "donor", "case", "study", "exam", "serie", "lesion", "slide", "specimen",
    "video", "clip", "sequence", "seq", "track", "episode", "session", "scene", "group", "document",
}  # fmt: skip
_KINDS = {"label", "clas", "category", "type", "target", "specie", "task", "license", "fold"}


class Origin(NamedTuple):
    key: str
    """That of the sample which this one was made from, or else its own."""
    file: str = ""
    """The name of the original, if this is a file that was made from it and may lie in another folder."""


def origin_of(key: str) -> Origin:
    """Sees through the tiles of `--map`, Roboflow's augmented copies and the marks of `--append`."""
    if key.startswith("+"):
        key = _APPEND_MARKS.sub("", key)
    if "#" not in key and ".rf." not in key:
        return Origin(key)
    folder, slash, name = key.rpartition("/")
    is_file = False
    # `Photo #2.jpg` is no tile, unlike `7.jpg#2`, and `7.jpg#2.jpg` in a folder.
    tile = _MAPPED.fullmatch(name)
    if tile and (not tile[2] or tile[1].isdecimal() or has_image_suffix(tile[1])):
        name, is_file = tile[1], bool(tile[2])
    if copy := _ROBOFLOW_COPY.fullmatch(name):
        name, is_file = ".".join(filter(None, copy.groups())), True
    return Origin(folder + slash + name, name * is_file)


def named_like_group(column: str) -> bool:
    """Whether it may say which patient, video or the like a sample is from."""
    words = words_of(column)
    rest = words - _GROUPS - {"id", "uid", "uuid", "no", "nr", "num", "number", "name", "key", "code"}
    is_id = bool(words & {"id", "uid", "uuid"}) and not words & _KINDS
    return is_id or (bool(words & _GROUPS) and not rest) or column.lower().removesuffix("id") in _GROUPS
