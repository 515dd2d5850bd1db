"""The one table of exceptions to "the same data means the same in every container".

Each is something that a release documented for a format, and that programs may therefore rely on.
docs/decisions.md shows the same table to users.
"""

from enum import Enum, auto


class Rule(Enum):
    TEXT_LABELS_ARE_CLASSES = auto()
    """Otherwise text in `label` stays text."""
    MASKS_MAY_HAVE_COLOURS = auto()
    """Otherwise only lossless grey or palette images are taken for masks."""
    ARRAYS_OF_PIXELS_ARE_IMAGES = auto()
    """Otherwise they stay arrays."""
    SPLITS_KEEP_THEIR_CASE = auto()
    """Otherwise `Train/` is the split `train`."""
    A_LONE_FILE_IS_A_SPLIT = auto()
    """Otherwise `more.parquet` beside `train.parquet` is left out, with a warning."""


_ARROW = {"parquet", "huggingface"}
EXCEPTIONS = {
    Rule.TEXT_LABELS_ARE_CLASSES: {*_ARROW, "python", "webdataset"},
    Rule.MASKS_MAY_HAVE_COLOURS: {*_ARROW, "python", "beton"},
    Rule.ARRAYS_OF_PIXELS_ARE_IMAGES: {"webdataset"},
    Rule.SPLITS_KEEP_THEIR_CASE: _ARROW,
    Rule.A_LONE_FILE_IS_A_SPLIT: _ARROW,
}
"""For each rule, the formats in which it does not hold."""


def holds(rule: Rule, format: str) -> bool:
    return format not in EXCEPTIONS[rule]
