"""Loading a table of any format, and offering its columns for interpretation."""

import re
import tempfile
from collections.abc import Sequence

import numpy as np

from converter import storage
from converter.dataset.columns.interpret import interpret
from converter.dataset.columns.requests import Requests
from converter.dataset.detect.headers import find_header
from converter.dataset.detect.names import VALUE_COLUMNS, plain_name
from converter.errors import DataError, printable
from converter.options import Options
from converter.readers.base import Untyped
from converter.readers.tables.delimited import read_delimited
from converter.readers.tables.lines import has_boxes_on_each_line, read_box_lines, read_json, read_lst
from converter.readers.tables.table import Cells, Table, column_names
from converter.schema.batches import as_list
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.storage.text import decode_text, refuse_pipe

MAX_TABLE_BYTES = 1 << 32

_NOT_TABLES = {
    b"PK\x03\x04": "is a spreadsheet workbook or a zip file. Save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "is a spreadsheet workbook. Save the sheet as CSV",
    b"\x1f\x8b": "is compressed. Unpack it with gunzip",
}


def read_table_file(location: str) -> bytes:
    if storage.is_folder(location):
        raise DataError(f"{printable(location)} is a folder. Give --labels a table.")
    refuse_pipe(location)
    return storage.read_file(location, MAX_TABLE_BYTES)


def load_table(data: bytes, location: str, options: Options) -> Table:
    location = printable(location)
    for magic, complaint in _NOT_TABLES.items():
        if data.startswith(magic):
            raise DataError(f"{location} {complaint}.")
    if data.startswith(b"PAR1"):
        table = _read_parquet(data, location)
    else:
        text = decode_text(data, location, options.encoding)
        if re.match(r'\s*(\[\s*)?\{\s*"', text) or location.lower().endswith((".jsonl", ".json", ".ndjson")):
            table = read_json(text, location, keep_spelling=Requests(options).any_text)
        elif location.lower().endswith(".lst") and re.match(r"\s*[0-9]+\s", text):
            table = read_lst(text, location)
        elif has_boxes_on_each_line(text):
            table = read_box_lines(text, location)
            evidence = "each line has groups of five numbers, taken as corners in pixels and a class"
            table.decisions.append(
                Decision(f"{location} holds boxes", evidence, "give a table with named columns")
            )
        else:
            table = read_delimited(text, location, find_header)
            if options.group and not table.has_header:
                _name_box_columns(table)
    if not len(table):
        raise DataError(f"{location} has no rows. Give a table with a row for each image.")
    return table


def _name_box_columns(table: Table) -> None:
    """RetinaNet's lists have no header, and the rows `path,x1,y1,x2,y2,class`."""
    names = list(table.columns)
    if len(names) != 6 or names[0] != "file_name":
        return
    rows = np.arange(len(table))
    try:
        sides = np.array([table.columns[name].take(rows) for name in names[1:5]], np.float64)
    except ValueError:
        return
    if (sides[2:] < sides[:2]).any():
        return
    for old, new in zip(names[1:], ("xmin", "ymin", "xmax", "ymax", "class"), strict=True):
        table.rename(old, new)
    what = f"The rows of {table.location} are a file, the corners of a box, and a class"
    table.decisions = [
        Decision(what, "it has no header, and its numbers fit", "add a first row that names them")
    ]


def _read_parquet(data: bytes, location: str) -> Table:
    from converter.readers.huggingface.files import open_file

    # The table may come from an archive, and the Parquet reader wants a location.
    with tempfile.NamedTemporaryFile(suffix=".parquet") as copy:
        copy.write(data)
        copy.flush()
        try:
            # Its labels become classes later, with those of the other tables.
            source = interpret(open_file(copy.name), Options(fields=("label:text",)))
            rows = np.arange(source.length or 0, dtype=np.int64)
            columns = source.read(rows, source.schema.names).columns if len(rows) else {}
        except DataError as error:
            raise DataError(str(error).replace(copy.name, location)) from error
    table = Table(location, {}, rows + 1)
    names = column_names(source.schema.names, location)
    for name, field, column in zip(names, source.schema, columns.values(), strict=False):
        table.columns[name], table.fields[name] = Cells.of(as_list(column)), field
    return table


def settle_names(tables: Sequence[Table]) -> None:
    """Where headers differ in case or spacing alone, spell them as usual, or as the first table does."""
    spelling = {name: name for name in VALUE_COLUMNS}
    for table in tables:
        for name in list(table.columns):
            usual = spelling.setdefault(plain_name(name), name)
            if usual not in table.columns:
                table.rename(name, usual)


def joined_column(tables: Sequence[Table], name: str) -> tuple[Field | Untyped, Cells]:
    """A column over the rows of all tables, with what they state of it."""
    if len({table.delimiter is None for table in tables}) > 1:
        raise DataError(
            f"{tables[0].location} and the other metadata files differ in format. Use one format."
        )
    parts = [table.columns.get(name) or Cells(np.zeros(len(table), np.int32), [None]) for table in tables]
    cells, first = Cells.joined(parts), next(table for table in tables if name in table.columns)
    stated = {table.fields.get(name) for table in tables}
    field = stated.pop() if len(stated) == 1 else None
    if field and (field.type != "text" or first.is_declared):
        return field, cells
    return Untyped(cells.values, first.location, first.delimiter, field), cells
