"""One table from several lists: by the files' names as in CelebA, or by ids as in CUB."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from converter.dataset.detect.names import words_of
from converter.dataset.detect.splits import is_split, split_words
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.list_files import Lists, load_list, plain_rows
from converter.dataset.layouts.walk import bare_name
from converter.errors import DataError, quote_names
from converter.readers.tables.table import Cells, Table
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.storage.formats.signatures import has_image_suffix

_PARTITIONS = {0: "train", 1: "val", 2: "test"}
_CLASS_LISTS = ("classes", "class_names")


class Joined(NamedTuple):
    table: Table
    splits: list[str] | None
    """That of each row, if a column tells it."""
    decisions: list[Decision]


def join_lists(folder: Folder, lists: Lists) -> Joined:
    texts = {
        path: folder.read_text(path) for path in (*lists.by_name, *lists.others) if path.endswith(".txt")
    }
    class_list = next((path for path in texts if bare_name(path).lower() in _CLASS_LISTS), None)
    index = next((path for path in lists.by_name if _is_index(texts.get(path, ""))), None)
    tables = {path: load_list(folder, path) for path in lists.by_name if path != index}
    used = []
    if index:
        rows = plain_rows(texts[index])
        names = [" ".join(row[1:]) for row in rows]
        joined = _of_files(index, names)
        used.append(index)
        for path in lists.others:
            if path != class_list and (values := _by_id(texts.get(path, ""), [row[0] for row in rows])):
                _add_list(joined, path, values)
                used.append(path)
    else:
        longest = max(tables.values(), key=len)
        names = _file_names(longest)
        joined = _of_files(longest.location, names)
    for path, table in tables.items():
        _add_table(joined, path, table, names)
        used.append(path)
    if class_list:
        _name_classes(joined, plain_rows(texts[class_list]))
    decisions = []
    if len(used) > 1:
        decisions.append(
            Decision(f"{quote_names(used)} are joined", "they list the same images", "--labels TABLE")
        )
    return Joined(joined, _take_splits(joined, decisions), decisions)


def _of_files(location: str, names: list[str]) -> Table:
    return Table(location, {"file_name": Cells.of(names)}, np.arange(1, len(names) + 1), ",")


def _is_index(text: str) -> bool:
    """An id and a path on each line."""
    rows = plain_rows(text)
    return bool(rows) and all(row[0].isdecimal() and has_image_suffix(row[-1]) for row in rows)


def _by_id(text: str, ids: list[str]) -> list[list[str]] | None:
    """Each id's values, if the list has just one line for each."""
    # CUB's list of attributes has millions of lines, which need not be split to see that they are too many.
    if text.count("\n") > 3 * len(ids) + 100:
        return None
    rows = plain_rows(text)
    values = {row[0]: row[1:] for row in rows if len(row) > 1}
    if len(rows) != len(ids) or values.keys() != set(ids):
        return None
    return [values[each] for each in ids]


def _file_column(table: Table) -> Cells:
    columns = table.columns.values()
    return next((cells for cells in columns if has_image_suffix(str(cells.values[0]))), next(iter(columns)))


def _file_names(table: Table) -> list[str]:
    return list(map(str, _file_column(table).take(np.arange(len(table)))))


def _column_name(path: str) -> str:
    """For a list that has one value for each image, and no header."""
    words = words_of(bare_name(path))
    if words & words_of("label class"):
        return "label"
    return "identity" if "identity" in words else bare_name(path)


def _add_list(joined: Table, path: str, rows: list[list[str]]) -> None:
    is_single = all(len(row) == 1 for row in rows)
    name = _column_name(path) if is_single else bare_name(path)
    if name in joined.columns:
        raise DataError(f"Several lists give the column {name!r}, one of them {path}. Remove all but one.")
    joined.columns[name] = Cells.of([" ".join(row) for row in rows])
    if not is_single:
        try:
            vectors = np.array(rows, np.float32)
        except ValueError:
            return
        joined.columns[name] = Cells.of(list(vectors))
        joined.fields[name] = Field(name, "array", "float32", vectors.shape[1:])


def _add_table(joined: Table, path: str, table: Table, names: list[str]) -> None:
    rows = _rows_of(table, names)
    joined.warnings += table.warnings
    joined.decisions += [replace(each, obvious=True) for each in table.decisions]
    if len(joined.columns) == 1 and np.array_equal(rows, np.arange(len(table))):
        joined.delimiter, joined.lines = table.delimiter, table.lines
    is_named_by_file = (
        not table.has_header
        and len(table.columns) == 2
        and words_of(path) & {"split", "partition", "identity"}
    )
    for name, cells in table.columns.items():
        if cells is _file_column(table):
            continue
        new = _column_name(path) if is_named_by_file else name
        if new in joined.columns:
            new = f"{bare_name(path)}_{new}"
        # The row -1 finds the blank at the end.
        joined.columns[new] = Cells(np.append(cells.codes, len(cells.values))[rows], [*cells.values, None])
        if name in table.fields:
            joined.fields[new] = table.fields[name]


def _rows_of(table: Table, names: list[str]) -> Any:
    """The table's row for each of the files, or -1."""
    own = _file_names(table)
    if own == names:
        return np.arange(len(own))
    row_of = {name: row for row, name in enumerate(own)}
    if len(row_of) < len(own):
        raise DataError(
            f"{table.location} has several rows for one image, and cannot be joined. Give it with --labels."
        )
    return np.array([row_of.get(name, -1) for name in names])


def _name_classes(joined: Table, rows: list[list[str]]) -> None:
    """From lines of an id and a name."""
    labels = {row[0]: label for label, row in enumerate(rows) if len(row) > 1}
    cells = joined.columns.get("label")
    if cells and labels and all(value is None or str(value) in labels for value in cells.values):
        joined.columns["label"] = Cells(cells.codes, [labels.get(str(value)) for value in cells.values])
        joined.fields["label"] = Field("label", "class", classes=tuple(" ".join(row[1:]) for row in rows))


def _take_splits(joined: Table, decisions: list[Decision]) -> list[str] | None:
    for name, cells in joined.columns.items():
        if not words_of(name) & {"split", "partition"} or name in joined.fields:
            continue
        values = [None if value is None else str(value) for value in cells.take(np.arange(len(joined)))]
        counts = Counter(value for value in values if value is not None)
        meaning = {value: split for value in counts if (split := _split_meant(name, value))}
        if strays := [value for value in counts if value not in meaning]:
            # Folds and the like are an ordinary column. Among splits, one slip would merge them all.
            if all(map(str.isdecimal, strays)) or 2 * sum(counts[each] for each in strays) > counts.total():
                continue
            raise DataError(
                f"The column {name!r} gives the splits, and holds {quote_names(strays)}, which stands for "
                "none. Mend it, or choose one table with --labels."
            )
        if not meaning:
            continue
        shown = ", ".join(f"{value} is {split}" for value, split in sorted(meaning.items()) if value != split)
        what = f"{name!r} gives the splits"
        decisions.append(Decision(what, shown or "it names them", "--from imagefolder", not shown))
        del joined.columns[name]
        return ["none" if value is None else meaning[value] for value in values]
    return None


def _split_meant(column: str, value: str) -> str | None:
    if is_split(value):
        return value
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
