"""Which of several tables are joined, which repeat the others, and which are rivals."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from converter.dataset.detect import files as named
from converter.dataset.detect.label_files import LabelCandidate, split_in
from converter.dataset.detect.mentions import WORDS_TRIED
from converter.dataset.detect.names import words_of
from converter.dataset.detect.splits import is_split, kind_of
from converter.dataset.reading.matches import repeats

_ANSWER_WORDS = words_of("results predictions preds outputs")


def choose_tables(
    tables: Sequence[LabelCandidate], known: Sequence[str]
) -> tuple[list[LabelCandidate], list[LabelCandidate], list[LabelCandidate]]:
    """Those that are joined, those that repeat what the others say, and rivals, of which at most one is
    meant.
    """
    split = {each: split_in(each.path, known) for each in tables}
    exact = {
        named.parent(each.path)
        for each in tables
        if is_split(named.bare_name(each.path)) and not each.columns
    }
    spare = [each for each in tables if "submission" in words_of(each.path) or _says_nothing(each)]
    # A model's answers lie beside the true ones in the same form.
    answers = [each for each in tables if words_of(named.bare_name(each.path)) & _ANSWER_WORDS]
    spare += [
        each
        for each in answers
        if any(other not in answers and other.columns == each.columns for other in tables)
    ]
    # Beside `train.txt`, lists such as `cat_train.txt` are for one class or one fold.
    spare += [
        each
        for each in tables
        if named.parent(each.path) in exact
        and split[each]
        and not is_split(named.bare_name(each.path))
        and named.suffix(each.path) == ".txt"
        and len(each.columns) <= 1
    ]
    kept: list[LabelCandidate] = []
    rivals: list[LabelCandidate] = []
    for table in sorted(
        (each for each in tables if each not in spare),
        key=lambda each: (not split[each], -len(each.columns), -len(each.files)),
    ):
        if not split[table] and _is_covered(table, [each for each in kept if _may_repeat(table, each)]):
            spare.append(table)
            continue
        same = [
            each
            for each in kept
            if kind_of(split[each]) == kind_of(split[table]) and np.isin(table.files, each.files).any()
        ]
        if any(_say_the_same(table, each) for each in same):
            spare.append(table)
        elif clashing := [each for each in same if _clash(table, each)] or [
            # Other columns for other images are another dataset.
            each
            for each in kept
            if each not in same
            and split[each] == split[table]
            and each.columns != table.columns
            and each.columns
            and table.columns
        ]:
            rivals += [*clashing, table]
        else:
            kept.append(table)
    order = {each: at for at, each in enumerate(tables)}
    return sorted(kept, key=order.__getitem__), spare, list(dict.fromkeys(rivals))


def _may_repeat(whole: LabelCandidate, part: LabelCandidate) -> bool:
    """With several rows for an image it cannot be joined to the part, so further columns do not count."""
    columns = whole.columns - {"split"}
    return columns <= part.columns or (
        bool(part.columns) and part.columns <= columns and repeats(whole.files)
    )


def _says_nothing(table: LabelCandidate) -> bool:
    """As a tool's list of the files that are done, each with a 1."""
    columns = [table.sheet.table.columns[name] for name in table.sheet.values]
    return (
        len(table.files) > WORDS_TRIED
        and not split_in(table.path, [])
        and [set(map(str, each.values)) for each in columns] == [{"1"}]
        and not table.sheet.table.has_header
    )


def _is_covered(table: LabelCandidate, others: Sequence[LabelCandidate]) -> bool:
    """Whether tables for the splits hold all that this one does."""
    others = [each for each in others if each.columns or not table.columns]
    is_alike = any(each.sheet.table.has_header == table.sheet.table.has_header for each in others)
    is_split_up = len(others) > 1 or not table.columns
    return (
        is_alike
        and is_split_up
        and np.isin(table.files, np.concatenate([each.files for each in others])).mean() > 0.95
    )


def _values(table: LabelCandidate, column: str) -> list[tuple[int, str]]:
    sheet = table.sheet
    name = next(each for each in sheet.values if each.lower() == column)
    cells = sheet.table.columns[name].take(np.arange(len(sheet.table)))
    return sorted(zip(sheet.images.listed.tolist(), map(str, cells), strict=True))


def _say_the_same(table: LabelCandidate, other: LabelCandidate) -> bool:
    if not table.columns <= other.columns or set(table.files.tolist()) != set(other.files.tolist()):
        return False
    return all(_values(table, column) == _values(other, column) for column in table.columns)


def _clash(table: LabelCandidate, other: LabelCandidate) -> bool:
    is_alike = table.columns == other.columns or "label" in table.columns & other.columns
    return is_alike or (repeats(table.files) and repeats(other.files)) or not (table.columns or other.columns)
