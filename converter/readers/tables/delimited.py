"""CSV and its relatives: finding the delimiter, and splitting the rows."""

from __future__ import annotations

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from converter.errors import DataError
from converter.readers.tables.table import Cells, Table, column_names
from converter.schema.decisions import Decision
from converter.storage.formats.signatures import has_image_suffix

_SAMPLE_ROWS = 100
_ROWS_AT_ONCE = 4096
_MAX_CELL_CHARACTERS = 1 << 24
_EXCEL_HINT = re.compile(r'\A"?sep=(.)"?[,;\t]*(?=[\r\n])', re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def extent(self) -> int:
        """Its cells up to the last that is filled."""
        return max((place for place, cell in enumerate(self.cells, 1) if cell.strip()), default=0)

    @property
    def has_file(self) -> bool:
        return any(has_image_suffix(cell.strip()) for cell in self.cells)


class Header(NamedTuple):
    names: list[str]
    first_row: int
    """Of the data."""
    decisions: list[Decision]
    is_invented: bool = False


FindHeader = Callable[[list[Row], str, str], Header]
"""Takes the first rows, the delimiter and the file's location."""


class _BadQuote(DataError):
    pass


def read_delimited(text: str, location: str, find_header: FindHeader) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    hint = _EXCEL_HINT.match(text)
    text = text[hint.end() :] if hint else text
    delimiter = hint[1] if hint else max(",;\t| ", key=partial(_fitness, text[: 1 << 20], location))
    try:
        return _table(_rows(text, location, delimiter, strict=True), location, delimiter, find_header)
    except _BadQuote:
        # Writers of tab-separated files often do not quote, so a caption may begin with a quotation.
        quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        unpadded = (
            text if delimiter == "\t" else re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|\Z)', '"', text)
        )
        return _table(
            _rows(unpadded, location, delimiter, strict=True, quoting=quoting),
            location,
            delimiter,
            find_header,
        )


def _rows(text: str, location: str, delimiter: str, *, strict: bool, quoting: int = 0) -> Iterator[Row]:
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict, quoting=quoting)  # type: ignore[arg-type]
    line = 1
    try:
        for cells in reader:
            if delimiter == " " and cells and not cells[-1]:
                cells.pop()
            if "".join(cells).strip():
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise DataError(
                f"{location}, line {line}: a cell is past the limit of {_MAX_CELL_CHARACTERS:,} characters. "
                "Keep so large a value in a file of its own, or in JSON Lines or Parquet."
            ) from None
        raise _BadQuote(
            f"{location}, line {line}: a quoted cell does not end properly ({error}). "
            'Close its quotes, and write a quote within it as "".'
        ) from None


def _fitness(text: str, location: str, delimiter: str) -> tuple[float, ...]:
    rows = list(islice(_rows(text, "", delimiter, strict=False), _SAMPLE_ROWS))
    if not rows:
        return ()
    [(width, regular)] = Counter(len(row.cells) for row in rows).most_common(1)
    with_file = sum(row.has_file for row in rows) / len(rows)
    if delimiter == " ":
        # Spaces part the cells only in lists such as "cat/1.jpg 0", and only if nothing else does.
        listed = width > 1 and all(has_image_suffix(row.cells[0]) for row in rows[len(rows) // 2 :])
        return (0.5 if listed else -1,)
    is_named = delimiter == "\t" and location.lower().endswith(".tsv")
    return width > 1, round(with_file, 1), regular, is_named, width


def _table(rows: Iterator[Row], location: str, delimiter: str, find_header: FindHeader) -> Table:
    first = list(islice(rows, _SAMPLE_ROWS))
    if not first:
        raise DataError(f"{location} is empty. Give a table with a row for each image.")
    header, start, decisions, is_invented = find_header(first, delimiter, location)
    first = first[start:]
    names = column_names(header, location)
    width = len(names)

    known: list[dict[str, int]] = [{} for _ in names]
    codes = [array("i") for _ in names]
    lines = array("q")
    short = array("q")
    rows = chain(first, rows)
    while chunk := list(islice(rows, _ROWS_AT_ONCE)):
        # Files that were joined end to end repeat their header.
        chunk = [row for row in chunk if row.cells != header and not _is_remark(row)]
        for line, cells in chunk:
            lines.append(line)
            if len(cells) < width:
                if any(header[len(cells) :]):
                    short.append(line)
                cells += [""] * (width - len(cells))
            elif len(cells) > width and "".join(cells[width:]).strip():
                raise DataError(
                    f"{location}, line {line} has {len(cells)} cells, and the header has {width}. "
                    f"Put quotes around cells that contain {delimiter!r}, or name the further columns."
                )
        for seen, column, spelled in zip(
            known, codes, zip(*(row.cells for row in chunk), strict=False), strict=False
        ):
            column.extend([seen.setdefault(cell, len(seen)) for cell in spelled])

    table = Table(
        location, {}, np.array(lines, np.int64), delimiter, has_header=not is_invented, decisions=decisions
    )
    for name, given, seen, column in zip(names, header, known, codes, strict=True):
        values = [cell.strip() or None for cell in seen]
        if given.strip() or any(values):
            table.columns[name] = Cells(np.array(column, np.int32), values)
    if short and (delimiter == " " or len(short) == len(lines)):
        raise DataError(
            f"The header of {location} does not line up with its rows: it names {width} columns, and line "
            f"{short[0]} has fewer cells. Give each row a cell for each name, and put no space in a name."
        )
    if short:
        table.warnings.append(
            f"{location} has rows shorter than its header, first on line {short[0]}. The rest is blank."
        )
    return table


def _is_remark(row: Row) -> bool:
    return row.cells[0].startswith("# ") and row.filled == 1 and not row.has_file
