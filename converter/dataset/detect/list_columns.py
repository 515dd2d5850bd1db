"""What the columns of a list stand for, where no header says so, and which column gives the splits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from converter.dataset.detect.files import bare_name
from converter.dataset.detect.names import are_transcriptions, words_of
from converter.dataset.detect.splits import is_split, split_words
from converter.errors import DataError, quote_names
from converter.readers.tables.table import Cells, Table
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.storage.formats.signatures import has_image_suffix

_PARTITIONS = {0: "train", 1: "val", 2: "test"}
_CAPTION_WORDS = 3


def name_columns(table: Table, location: str, names_image: Callable[[Any], bool]) -> None:
    if "key" in table.columns and "file_name" in table.columns and table.delimiter is None:
        # The keys under which a JSON document filed its lists.
        keys = set(table.columns["key"].values)
        name = "split" if all(is_split(str(key)) for key in keys) else "label"
        if name not in table.columns and len(keys) < len(table):
            table.rename("key", name)
    if table.has_header or "label" not in table.columns:
        return
    first, values = table.columns["file_name"].values[0], table.columns["label"].values
    texts = [each for each in values if isinstance(each, str)]
    words = words_of(bare_name(location))
    if texts and all(map(has_image_suffix, texts[:100])):
        if (str(first).isdecimal() and not names_image(first)) or (
            len(set(texts)) == len(table) and str(first).isdecimal()
        ):
            table.rename("file_name", "id")
            table.rename("label", "file_name")
        else:
            table.rename("label", "column_2")
    elif (
        words & {"split", "partition"}
        and len(set(texts)) <= len(_PARTITIONS) + 1
        and not _is_one_split(location)
    ):
        table.rename("label", bare_name(location))
    elif "identity" in words:
        table.rename("label", "identity")
    elif sum(len(each.split()) for each in texts[:200]) > _CAPTION_WORDS * len(texts[:200]) or (
        are_transcriptions(set(texts), len(table))
    ):
        table.rename("label", "text")
    else:
        return
    table.decisions = [replace(each, obvious=True) for each in table.decisions]


def _is_one_split(location: str) -> bool:
    """As `train_split.txt` is, unlike CelebA's `list_eval_partition.txt` and CUB's `train_test_split.txt`."""
    return len(split_words(bare_name(location))) == 1 and "partition" not in words_of(bare_name(location))


def as_values_of_ids(table: Table, path: str) -> None:
    """For a list of ids and their values, as CUB's are: one column, named for the file."""
    if table.has_header:
        return
    key, *names = table.columns
    name = (
        "label"
        if len(names) == 1 and words_of(bare_name(path)) & words_of("label class")
        else bare_name(path)
    )
    if len(names) == 1:
        table.rename(names[0], name)
        return
    try:
        vectors = np.array([table.columns[each].take(np.arange(len(table))) for each in names], np.float32).T
    except (ValueError, TypeError):
        return
    table.columns = {key: table.columns[key], name: Cells.of(list(np.ascontiguousarray(vectors)))}
    table.fields[name] = Field(name, "array", "float32", vectors.shape[1:])


def class_column(table: Table, file_column: str, classes: Collection[str]) -> tuple[str, Cells] | None:
    """The column that names these classes, also as the first word of Kaggle's `PredictionString`."""
    for name, cells in table.columns.items():
        if name != file_column and all(isinstance(each, (str, type(None))) for each in cells.values):
            values = [each if not each or each in classes else each.split()[0] for each in cells.values]
            if 2 * sum(each in classes for each in set(values)) > len(set(values) - {None}):
                return name, Cells(cells.codes, values)
    return None


def numbered_splits(table: Table) -> tuple[str, Cells, Decision] | None:
    """A column such as CelebA's partition, with the split that each of its numbers stands for."""
    for name, cells in table.columns.items():
        if not words_of(name) & {"split", "partition"} or name in table.fields:
            continue
        values = [None if value is None else str(value) for value in cells.values]
        counts = Counter(filter(None, Cells(cells.codes, values).take(np.arange(len(table)))))
        meaning = {value: split for value in counts if (split := _split_meant(name, value))}
        if not meaning:
            continue
        if strays := [value for value in counts if value not in meaning]:
            # Folds and the like are an ordinary column. Among splits, one slip would merge them all.
            if all(map(str.isdecimal, strays)) or 2 * sum(counts[each] for each in strays) > counts.total():
                continue
            raise DataError(
                f"The column {name!r} of {table.location} gives the splits, and holds {quote_names(strays)}, "
                "which stands for none. Fix it."
            )
        shown = ", ".join(f"{value} is {split}" for value, split in sorted(meaning.items()))
        decision = Decision(f"{name!r} gives the splits", shown, "write the splits' names there")
        return name, Cells(cells.codes, [meaning.get(value or "", "none") for value in values]), decision
    return None


def _split_meant(column: str, value: str) -> str | None:
    numbered: dict[int, str] = {}
    if len(words := split_words(column)) == 2:
        numbered = {1: words[0], 0: words[1]}
    elif "partition" in words_of(column):
        numbered = _PARTITIONS
    try:
        number = float(value)
    except ValueError:
        return None
    return numbered.get(int(number)) if number.is_integer() else None
