"""Masks whose values are no classes. They look like any other, so only their names can tell."""

from converter.dataset.detect.names import words_of

_NO_CLASSES = {"instance", "inst", "panoptic", "depth", "disparity", "disp"}


def holds_no_classes(name: str) -> bool:
    words = words_of(name)
    return bool(words & _NO_CLASSES) or words == {"segmentation", "object"}
