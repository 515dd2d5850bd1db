"""The same data has the same meaning in every container, bar the table of exceptions."""

import numpy as np
import pytest

import converter
from converter.dataset.columns.exceptions import EXCEPTIONS, Rule, holds
from tests.dataset.columns.containers import LABELS, SCORES, SPLITS, at_split, boxes, mask
from tests.support import ROOT, picture

CLASSES = ["elm", "oak", "épicéa"]


@pytest.mark.parametrize("split", SPLITS)
def test_one_table_in_every_container(container, split):
    name, made = container
    source, options = at_split(made, split)
    data = converter.open(source, **options)
    has_classes = holds(Rule.TEXT_LABELS_ARE_CLASSES, data.format)
    expected = {"image": "image", "target": "image", "mask": "mask", "id": "text", "score": "float"}
    expected |= {"label": "class" if has_classes else "text", "boxes": "json"}
    # These two containers state the types themselves: a CSV has no lists, and a .json member is JSON.
    expected |= {"folder with CSV": {"boxes": "text"}, "webdataset": {"score": "json"}}.get(name, {})
    assert {field.name: field.type for field in data.schema if field.name != "split"} == expected
    assert data.classes == (CLASSES if has_classes else None)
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


def test_the_docs_show_each_exception():
    table = (ROOT / "docs/decisions.md").read_text().partition("## Exceptions")[2]
    rows = [line for line in table.splitlines() if line.startswith("| ")][1:]
    assert [set(row.split("|")[2].split("`")[1::2]) for row in rows] == list(EXCEPTIONS.values())
