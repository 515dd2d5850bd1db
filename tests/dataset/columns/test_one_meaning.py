"""The same data has the same meaning in every container."""

import numpy as np
import pytest

import converter
from tests.dataset.columns.containers import LABELS, SCORES, SPLITS, at_split, boxes, mask
from tests.support import picture

CLASSES = ["elm", "oak", "épicéa"]


@pytest.mark.parametrize("split", SPLITS)
def test_one_table_in_every_container(container, split):
    name, made = container
    source, options = at_split(made, split)
    data = converter.open(source, **options)
    expected = {"image": "image", "target": "image", "mask": "mask", "id": "text", "score": "float"}
    expected |= {"label": "class", "boxes": "json"}
    # These two containers state the types themselves: a CSV has no lists, and a .json member is JSON.
    expected |= {"folder with CSV": {"boxes": "text"}, "webdataset": {"score": "json"}}.get(name, {})
    assert {field.name: field.type for field in data.schema if field.name != "split"} == expected
    shares_classes = options or name in ("beton", "recordio", "shards")
    assert data.classes == (
        CLASSES if shares_classes else sorted({LABELS[number] for number in SPLITS[split]})
    )
    assert data.warnings == []

    typed = converter.open(source, fields=["*", "boxes:xyxy", "score:float", "label:class"], **options)
    assert typed.schema["boxes"].boxes == "xyxy"
    for number, sample in zip(SPLITS[split], typed, strict=True):
        np.testing.assert_array_equal(sample["image"], picture(number, 24, 32))
        np.testing.assert_array_equal(sample["target"], picture(number + 10, 24, 32))
        np.testing.assert_array_equal(sample["mask"], mask(number))
        np.testing.assert_equal(sample["score"], SCORES[number] or np.nan)
        assert sample["boxes"].tolist() == boxes(number)
        assert typed.classes[sample["label"]] == LABELS[number]
    if options:
        assert typed.classes == CLASSES
