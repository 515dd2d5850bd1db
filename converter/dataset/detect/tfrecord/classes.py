"""The classes of TFRecords: from a label map, or from the names that the records hold beside the numbers."""

import posixpath
import re
from typing import Any, NamedTuple

import numpy as np

from converter import storage
from converter.errors import DataError, SampleError, printable, quote_names
from converter.readers.tfrecord import RecordIndex
from converter.storage.formats.tfrecord import Example
from converter.storage.text import decode_text

LABEL = ("image/class/label", "image/class/synset", "image/class/text")
"""The number, and then its names. Unlike ImageNet's texts, its synsets are unique."""
BOX_LABELS = ("image/object/class/label", "image/object/class/text")
NAME_LISTS = tuple((number, name) for number, *names in (LABEL, BOX_LABELS) for name in names)

LabelMap = dict[int, tuple[str, ...]]
"""For each id its name, and then any other that the records may use."""

_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w-]+|[{}]""")
_MOST_MAP_BYTES = 64 << 20
_HIGHEST_ID = 1 << 17


def read_label_map(shard: str, top: str) -> LabelMap:
    """The `.pbtxt` beside a shard, or at the top of the dataset. Empty if there is none."""
    for folder in filter(None, (posixpath.dirname(shard), top)):
        if folder.startswith(("http://", "https://")):
            continue
        names = sorted(each.name for each in storage.scan(folder) if each.name.endswith(".pbtxt"))
        maps = {name: _parse(storage.join(folder, name)) for name in names if not name.startswith(".")}
        if found := [each for each in maps.values() if each]:
            if any(each != found[0] for each in found):
                raise DataError(
                    f"{printable(folder)} has label maps that differ: {quote_names(names)}. Keep one there."
                )
            return found[0]
    return {}


def _parse(location: str) -> LabelMap:
    text = decode_text(storage.read_file(location, _MOST_MAP_BYTES), location, None)
    tokens = [token for token in _TOKEN.findall(text) if not token.startswith("#")]
    found: LabelMap = {}
    item: dict[str, str] = {}
    depth = 0
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        depth += (token == "{") - (token == "}")
        if depth == 1 and token in ("id", "name", "display_name"):
            item[token] = _unquoted(following)
        elif depth == 0 and token == "}":
            names = tuple(item[key] for key in ("display_name", "name") if key in item)
            if names and item.get("id", "").isdecimal():
                found[int(item["id"])] = names
            item = {}
    return found


def _unquoted(token: str) -> str:
    """Protobuf's text format writes each byte of a letter beyond ASCII as an octal escape."""

    def byte(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if match[1] else match[2]

    data = (token[1:-1] if token.startswith(("'", '"')) else token).encode()
    return re.sub(rb"\\(?:([0-3][0-7]{2})|(.))", byte, data).decode(errors="replace")


class Classes(NamedTuple):
    """How the values of one feature become labels."""

    feature: str
    names: tuple[str, ...] | None = None
    label_of: dict[Any, int] | None = None
    """None where the stored numbers are the labels."""

    def labels(self, example: Example) -> Any:
        values = example.get(self.feature, np.zeros(0, np.int64))
        if self.label_of is None:
            return values
        stored = [each.decode() for each in values] if isinstance(values, tuple) else values.tolist()
        if unknown := [each for each in stored if each not in self.label_of]:
            raise SampleError(f"the class {unknown[0]!r:.60} has no name", "Add it to the label map.")
        return np.array([self.label_of[each] for each in stored], np.int64)

    def label(self, example: Example) -> int:
        return int(labels[0]) if len(labels := self.labels(example)) else -1


def classes_of(found: RecordIndex, features: tuple[str, ...], label_map: LabelMap) -> Classes | None:
    """`features` are the one that holds the numbers, and those that may hold their names."""
    kinds = {name: feature.kind for name, feature in found.features.items()}
    number = features[0] if kinds.get(features[0]) == "int64" else None
    text = next((name for name in features[1:] if kinds.get(name) == "text"), None)
    if not (feature := number or text):
        return None
    pairs = found.names[text] if text else set()
    if label_map:
        return from_label_map(feature, label_map, pairs)
    if not text:
        return Classes(feature)
    named = {each: name for each, name in pairs if each is not None}
    if len(named) < len(pairs) or not all(0 <= each < _HIGHEST_ID for each in named):
        # The numbers are missing, or mean several things, as when a script wrote 1 for every object.
        names = sorted({name for _, name in pairs})
        return Classes(text, tuple(names), {name: label for label, name in enumerate(names)})
    # TensorFlow's scripts keep 0 for the background. Gaps stay, so that a few shards give the labels of all.
    ids = range(0 if 0 in named else 1, max(named) + 1)
    return Classes(
        feature,
        tuple(named.get(each, str(each)) for each in ids),
        {-1: -1} | {each: label for label, each in enumerate(ids)},
    )


def from_label_map(feature: str, label_map: LabelMap, pairs: set[tuple[int | None, str]]) -> Classes:
    ids = sorted(label_map)
    label_of: dict[Any, int] = {each: label for label, each in enumerate(ids)}
    by_name = {name: label_of[each] for each in ids for name in label_map[each]}
    for each, name in sorted(pairs, key=str):
        is_other = name in by_name and name not in label_map.get(each or 0, ())
        if each is not None and (each not in label_map or is_other):
            raise DataError(
                f"The records give '{printable(name)}' the id {each}, and the label map does not. Put the "
                "right .pbtxt beside them, or move it away to take the records' own names."
            )
    return Classes(feature, tuple(label_map[each][0] for each in ids), by_name | label_of)
