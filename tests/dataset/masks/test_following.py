"""Ids follow their classes through --classes, --keep-class, joined sources and --append."""

import numpy as np
import pytest

import converter
from tests.dataset.masks.tools import (
    BLACK,
    BLUE,
    GREEN,
    RED,
    TABLE,
    classes,
    ids,
    indexed,
    outlined,
    pairs,
    png,
    rows,
    stripes,
)
from tests.support import write_files

DRAWN = ["*", "mask", "instance_mask"]


def labels(source, **options):
    return [sample["labels"].tolist() for sample in converter.open(source, **options)]


@pytest.fixture
def animals(tmp_path):
    return outlined(tmp_path / "a", ["cat", "dog"], 0, 1, 0), outlined(tmp_path / "b", ["dog", "zebra"], 1, 0)


@pytest.mark.parametrize(
    ("options", "names", "mask", "instances"),
    [
        ({"classes": ["ant", "dog", "cat"]}, ("ant", "dog", "cat"), [3, 2, 3], [1, 2, 3]),
        ({"keep_class": "dog"}, ("cat", "dog"), [0, 2, 0], [0, 1, 0]),
        ({"keep_class": "cat", "classes": ["cat"]}, ("cat",), [1, 0, 1], [1, 0, 2]),
        ({"rename_class": {"cat": "pet", "dog": "pet"}}, ("pet",), [1, 1, 1], [1, 2, 3]),
    ],
)
def test_a_drawn_mask_holds_the_label_plus_one(tmp_path, animals, options, names, mask, instances):
    dest = tmp_path / "o.beton"
    assert not [
        each
        for each in converter.convert(animals[0], dest, fields=DRAWN, **options).warnings
        if "ids" in each
    ]
    assert classes(dest) == ("background", *names) and classes(dest, "labels") == names
    assert (ids(dest), ids(dest, "instance_mask")) == ([mask], [instances])
    assert labels(dest) == [[id - 1 for id in mask if id]]
    assert converter.verify(dest, source=animals[0]).ok


def test_also_without_the_labels_and_once_stored(tmp_path, animals):
    assert ids(animals[0], fields=["image", "mask"], classes=["dog", "cat"]) == [[2, 1, 2]]
    assert ids(list(animals), fields=["image", "mask"]) == [[1, 2, 1], [3, 2, 0]]
    converter.convert(animals[0], tmp_path / "o.rec", fields=DRAWN)
    assert ids(tmp_path / "o.rec", classes=["dog", "cat"]) == [[2, 1, 2]]


@pytest.mark.parametrize("second", ["dog", "background"])
@pytest.mark.parametrize("append", [False, True])
def test_drawn_masks_of_two_sources(tmp_path, append, second):
    sources = [
        outlined(tmp_path / "a", ["cat", second], 0, 1, 0),
        outlined(tmp_path / "b", [second, "zebra"], 1, 0),
    ]
    dest = tmp_path / "o.beton"
    for source in sources if append else [sources]:
        converter.convert(source, dest, fields=DRAWN, append=append)
    assert (ids(dest), labels(dest)) == ([[1, 2, 1], [3, 2, 0]], [[0, 1, 0], [2, 1]])
    assert classes(dest) == ("background", "cat", second, "zebra")
    assert converter.verify(dest, source=sources).ok


def test_colours_of_two_sources(tmp_path):
    first = pairs(tmp_path / "a", png(BLACK, GREEN, GREEN))
    second = pairs(tmp_path / "bb", png(RED, GREEN, BLUE))
    assert ids([first, second]) == [[0, 2, 2], [3, 2, 1]]
    for source in first, second:
        converter.convert(source, tmp_path / "o.beton", append=True, size=72, fit="pad")
    stored = converter.open(tmp_path / "o.beton")
    assert stored.schema["mask"].classes == ("0", "#5ad200", "#0000be", "#c80000")
    assert stored[1]["mask"][36, 12::24].tolist() == [3, 1, 2] and not stored[1]["mask"][0].any()
    assert converter.verify(tmp_path / "o.beton", source=[first, second]).ok
    assert ids(second, classes=tmp_path / "o.beton") == [[3, 1, 2]]


def test_a_table_is_reordered_and_merged(tmp_path):
    table = write_files(tmp_path, {"table.csv": TABLE}) / "table.csv"
    source = pairs(tmp_path / "data", png(0, 2, 255))
    assert ids(source, mask_classes=table, classes=["grass", "road", "sky"]) == [[2, 0, 255]]
    assert ids(source, mask_classes=table, rename_class="grass=road") == [[0, 1, 255]]
    converter.convert(source, tmp_path / "o.beton", mask_classes=table)
    assert converter.verify(tmp_path / "o.beton", source=source, mask_classes=table).ok
    with pytest.raises(converter.UsageError, match="Give --mask-classes again"):
        converter.verify(tmp_path / "o.beton", source=source)


def test_ids_that_cannot_be_matched_are_refused(tmp_path):
    first = pairs(tmp_path / "a", indexed([BLACK, BLUE, GREEN], 0, 1, 2))
    second = pairs(tmp_path / "bb", indexed([BLACK, GREEN, BLUE], 0, 2, 1))
    dest, table = tmp_path / "o.beton", write_files(tmp_path, {"table.csv": TABLE}) / "table.csv"
    converter.convert(first, dest)
    with pytest.raises(converter.UsageError, match="another palette"):
        converter.convert(second, dest, append=True)
    with pytest.raises(converter.UsageError, match="another palette"):
        converter.open([dest, second])
    with pytest.raises(converter.UsageError, match="SOURCE names the ids"):
        converter.convert(second, dest, append=True, mask_classes=table)
    converter.convert(first, dest, mask_classes=table, overwrite=True)
    with pytest.raises(converter.UsageError, match="name them with --mask-classes FILE"):
        converter.convert(second, dest, append=True)
    converter.convert(second, dest, append=True, mask_classes=table)
    assert ids(dest) == [[1, 0, 2]] * 2


def test_a_table_mends_the_colours_that_were_stored_as_numbers(tmp_path):
    table = write_files(tmp_path, {"table.csv": TABLE}) / "table.csv"
    numbers = [0x010000BE, 0, 0x015AD200]
    converter.convert(rows(mask=[stripes(*numbers, dtype=np.int32)]), tmp_path / "o.beton")
    assert ids(tmp_path / "o.beton") == [numbers]
    assert ids(tmp_path / "o.beton", mask_classes=table) == [[0, 1, 2]]
