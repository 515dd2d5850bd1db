"""Tables that name the colours or the grey values of masks, in the forms that people and tools write."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from converter.errors import DataError, printable
from converter.schema.mask_classes import BACKGROUND, IGNORED, MaskClasses
from converter.storage.formats.signatures import has_image_suffix

MAX_TABLE_BYTES = 4 << 20

_MOST_IDS = 1 << 16
_NUMBER = re.compile(r"-?[0-9]{1,9}(\.0*)?")
_HEX = re.compile(r"(?:#|0x)([0-9a-f]{6})(?:[0-9a-f]{2})?", re.IGNORECASE)
_NUMBERS = re.compile(r"(?:rgba?)?[(\[]? *([0-9]+(?:[ ,;]+[0-9]+){2,3}) *[)\]]?", re.IGNORECASE)
_BRACKETS = re.compile(r"(?:rgba?)?[(\[] *[0-9]+(?:[ ,;]+[0-9]+){2,3} *[)\]]", re.IGNORECASE)
_CHANNELS = [re.compile(rf"(colou?r|rgb)?({name[0]}|{name})(value)?") for name in ("red", "green", "blue")]
_VALUE = re.compile(r"(class|label|category|pixel|gr[ae]y|mask)?(id|idx|index|value|level)|gr[ae]y|pixel")


class _Colour(NamedTuple):
    rgb: int


_Cell = str | int | _Colour | None


class _MaskClass(NamedTuple):
    name: str
    value: int | None
    colour: int | None


class _NoTable(Exception):
    """With the reason."""


def parse_mask_classes(text: str, location: str) -> MaskClasses | None:
    """None unless the text gives each of some classes a colour or a number. A bare list of names is none."""
    try:
        table = read_mask_classes(text, location)
    except DataError:
        return None
    # One row of numbers and a word is more likely an object.
    return table if len(table.colours or table.values) > 1 else None


def read_mask_classes(text: str, location: str) -> MaskClasses:
    """Like `parse_mask_classes`, but says why a text is no such table."""
    text = text.lstrip("\ufeff")
    try:
        if len(text) > MAX_TABLE_BYTES:
            raise _NoTable(f"it is past the limit of {MAX_TABLE_BYTES:,} bytes")
        is_json = re.match(r'\s*(\{|\[\s*[\[{"])', text)
        return _numbered(_from_json(text) if is_json else _from_lines(text), location)
    except _NoTable as error:
        raise DataError(
            printable(
                f"{location} is not a table of mask classes: {error}. Write a line for each class, as in "
                "'road,128,64,128', 'road,#804080' or 'road,7'."
            )
        ) from None


def is_list_of_names(text: str) -> bool:
    """Whether a text that is no table is rather a list of names, and not a faulty table."""
    cells = map(_cell, re.split(r"[\r\n\t,;:|=()\[\]]", text))
    return all(isinstance(cell, (str, type(None))) for cell in cells) and not re.search(r"(\b\d+ +){2}", text)


def _numbered(classes: list[_MaskClass], location: str) -> MaskClasses:
    """Values that count up are the ids. Others, such as 0, 128 and 255, give way to the order of the rows."""
    classes = [each for each in classes if each.value is None or each.value >= 0]
    if not classes or any(has_image_suffix(word) for each in classes for word in each.name.split(",")):
        raise _NoTable("it names no classes")
    stated: dict[int, str] = {}
    for name, value, _ in classes:
        if value is not None and (stated.setdefault(value, name) != name or value >= _MOST_IDS):
            raise _NoTable(f"the value {value} is too large, or has several names")
    used = set(stated) - {IGNORED} if max(stated, default=0) == IGNORED and 2 < len(stated) < 256 else stated
    if used and max(used) < 2 * len(used):
        # Masks hold 0 where nothing is marked, whether or not their table lists it.
        unlisted = {} if BACKGROUND in stated.values() else {0: BACKGROUND}
        names = [(unlisted | stated).get(number, str(number)) for number in range(max(used) + 1)]
        ids = [each.value or 0 for each in classes]
        values = {number: number for number in (*range(len(names)), *stated)}
    else:
        places: dict[str, int] = {}
        ids = [places.setdefault(each.name, len(places)) for each in classes]
        names = list(places)
        values = {value: places[name] for value, name in stated.items()} or dict(enumerate(ids))
    colours = {(each.colour, id): None for each, id in zip(classes, ids, strict=True)}
    listed = tuple((colour, id) for colour, id in colours if colour is not None)
    return MaskClasses(location, tuple(names), listed, tuple(values.items()))


def _cell(value: Any) -> _Cell:
    if isinstance(value, dict):
        value = [value.get(channel) for channel in "rgb"]
    if isinstance(value, list):
        is_colour = len(value) in (3, 4) and all(type(each) is int and 0 <= each < 256 for each in value)
        return _Colour(int.from_bytes(bytes(value[:3]), "big")) if is_colour else None
    if type(value) not in (str, int):
        return None
    text = str(value).strip()
    if found := _HEX.fullmatch(text):
        return _Colour(int(found[1], 16))
    if len(text) < 40 and (found := _NUMBERS.fullmatch(text)):
        return _cell(list(map(int, re.findall("[0-9]+", found[1]))))
    return int(float(text)) if _NUMBER.fullmatch(text) else text or None


def _from_json(text: str) -> list[_MaskClass]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _NoTable(f"its JSON is damaged ({error})") from None
    if isinstance(content, dict) and content.keys() & {"images", "annotations", "shapes", "objects"}:
        raise _NoTable("it holds annotations")
    parts = list(content.values()) if isinstance(content, dict) else []
    lists = [list(map(_cell, part)) for part in parts if isinstance(part, list) and part]
    palettes = [cells for cells in lists if all(isinstance(cell, _Colour) for cell in cells)]
    tables = []
    for part in (content, *parts):
        header, rows = _records(part)
        # Names and colours may stand in two lists.
        if palette := next((each for each in palettes if len(each) == len(rows)), None):
            tables.append(([*header, "colour"], [[*row, c] for row, c in zip(rows, palette, strict=True)]))
        tables.append((header, rows))
    return _best(tables, "it gives no class a colour or a number")


def _records(content: Any) -> tuple[list[str], list[list[_Cell]]]:
    """A list or a mapping as a header and rows. A mapping's keys are a column."""
    items = list(content.values()) if isinstance(content, dict) else content
    if not isinstance(items, list) or not items:
        return [], []
    if all(isinstance(item, dict) for item in items):
        header = [name for name in items[0] if all(name in item for item in items)]
        rows = [[_cell(item[name]) for name in header] for item in items]
    else:
        header, rows = ["value" if type(items[0]) is int else ""], [[_cell(item)] for item in items]
    if not isinstance(content, dict):
        return header, rows
    keys = list(map(_cell, content))
    return ["value" if isinstance(keys[0], int) else "", *header], [
        [key, *row] for key, row in zip(keys, rows, strict=True)
    ]


def _from_lines(text: str) -> list[_MaskClass]:
    text = _BRACKETS.sub(lambda found: _spelled(found[0]), text)
    lines = [line.strip(" \u00a0") for line in re.split(r"\r\n?|\n", text)]
    lines = [line for line in lines if line and not _is_remark(line)]
    if len(lines) > _MOST_IDS:
        raise _NoTable(f"it has more than {_MOST_IDS:,} lines")
    delimiters = [each for each in "\t;,|:=" if sum(each in line for line in lines) * 2 >= len(lines)]
    tables = (_with_header(list(_split(lines, delimiter))) for delimiter in (*delimiters, " "))
    return _best(list(tables), "it is empty")


def _spelled(numbers: str) -> str:
    """So that the commas of `(0, 0, 190)` part no cells."""
    colour = _cell(numbers)
    return f"#{colour.rgb:06x}" if isinstance(colour, _Colour) else numbers


def _is_remark(line: str) -> bool:
    return line.startswith(("#", "```", "//")) and not _HEX.match(line)


def _split(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    for line in lines:
        line = line.replace("\t", " ") if delimiter == " " else line
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise _NoTable(str(error)) from None
        if delimiter == " " and not all(isinstance(_cell(cell), str) for cell in cells):
            # The words of one name.
            for place in range(len(cells) - 1, 0, -1):
                if all(isinstance(_cell(cell), str) for cell in cells[place - 1 : place + 1]):
                    cells[place - 1] += " " + cells.pop(place)
        # Tabs also line columns up.
        yield [cell for cell in cells if cell.strip()] if delimiter in "\t " else cells


def _with_header(texts: list[list[str]]) -> tuple[list[str], list[list[_Cell]]]:
    texts = [row for row in texts if "".join(row).strip()]
    header: list[str] = []
    rows: list[list[_Cell]] = []
    for row in texts:
        cells = list(map(_cell, row))
        for place, (name, text) in enumerate(zip(header, row, strict=False)):
            if re.search("hex|colou?r", name, re.IGNORECASE) and _HEX.fullmatch(f"#{text.strip()}"):
                cells[place] = _cell(f"#{text.strip()}")
        is_class = any(isinstance(cell, (int, _Colour)) for cell in cells)
        if not is_class and not rows:
            header = row
        elif row != header:
            rows.append(cells)
    return header, rows


def _best(tables: list[tuple[list[str], list[list[_Cell]]]], complaint: str) -> list[_MaskClass]:
    """The first reading that has colours, or else the first."""
    found, complaints = [], []
    for header, rows in tables:
        try:
            found.append(_classes(header, rows))
        except _NoTable as error:
            complaints.append(str(error))
    if not found:
        raise _NoTable(next(iter(complaints), complaint))
    return max(found, key=lambda classes: classes[0].colour is not None)


def _classes(header: Sequence[str], rows: list[list[_Cell]]) -> list[_MaskClass]:
    """Columns are told apart by what they hold, and by their names only where that is alike."""
    if not rows:
        raise _NoTable("it gives no class a colour or a number")
    width = max(map(len, rows))
    if width > 64:
        raise _NoTable("its rows are too long")
    columns: list[Any] = list(zip(*(row + [None] * (width - len(row)) for row in rows), strict=True))
    titles = [re.sub(r"[\W_]", "", name).lower() for name in (*header, *[""] * width)][:width]
    places: dict[type, list[int]] = {str: [], int: [], _Colour: []}
    for place, column in enumerate(columns):
        kinds = set(map(type, column))
        if kinds == {str, int} and column.count(column[0]) == 1 and _are_mostly_text(column):
            kinds = {str}
        if kinds <= {str, int} and titles[place].endswith("name"):
            kinds = {str}
        if len(kinds) == 1 and None not in column:
            places[kinds.pop()].append(place)
        elif kinds & {int, _Colour} and (not titles[place] or _is_needed(titles[place], kinds)):
            usual = max(kinds - {type(None), str}, key=list(map(type, column)).count)
            odd = next(row for row in rows if len(row) <= place or type(row[place]) is not usual)
            shown = " ".join(str(cell) for cell in odd if isinstance(cell, (str, int)))
            raise _NoTable(f"the row {shown[:80]!r} lacks a colour or a number that the others have")
    numbers = places[int]
    channels = [] if places[_Colour] else _channels(titles, columns, numbers)
    if channels:
        columns.append([_cell(list(each)) for each in zip(*(columns[at] for at in channels), strict=True)])
        if None in columns[-1]:
            raise _NoTable("a colour has a number that is not from 0 to 255")
        places[_Colour].append(width)
    numbers = [place for place in numbers if place not in channels]
    colours = [cell.rgb for cell in columns[places[_Colour][0]]] if places[_Colour] else None
    values = _values(titles, columns, numbers, colours is not None)
    if values is None and colours is None:
        raise _NoTable("it gives no class a colour or a number")
    named = [place for place in places[str] if titles[place] == "name"] or places[str]
    names = [str(cell) for cell in max((columns[at] for at in named), key=lambda c: len(set(c)), default=())]
    is_nameless = not any(isinstance(cell, str) for row in rows for cell in row)
    if colours and is_nameless and (any(titles) or not channels):
        names = [f"#{colour:06x}" for colour in colours]
    elif not any(map(str.isalpha, "".join(names))):
        raise _NoTable("not every row has a name")
    blank = [None] * len(rows)
    return list(map(_MaskClass, names, values or blank, colours or blank))


def _are_mostly_text(column: Sequence[_Cell]) -> bool:
    return 2 * sum(isinstance(cell, str) for cell in column) > len(column)


def _is_needed(title: str, kinds: set[type]) -> bool:
    return _Colour in kinds or any(name.fullmatch(title) for name in (*_CHANNELS, _VALUE))


def _channels(titles: list[str], columns: list[Any], numbers: list[int]) -> list[int]:
    if any(titles[place] for place in numbers):
        found = [[place for place in numbers if name.fullmatch(titles[place])] for name in _CHANNELS]
        return [each[0] for each in found] if all(found) else []
    # A fourth number is an id or an alpha. ITK-SNAP adds switches, and other rows of many numbers are shapes.
    if len(numbers) < 3 or len(numbers) > 7 or any(max(columns[place]) > 1 for place in numbers[5:]):
        return []
    first = columns[numbers[0]]
    begins_with_id = len(numbers) > 4 or (len(numbers) == 4 and _counts_up(first))
    return numbers[1:4] if begins_with_id else numbers[:3]


def _counts_up(column: Sequence[int]) -> bool:
    used = set(column) - {IGNORED}
    return len(set(column)) == len(column) and bool(used) and max(used) < 2 * len(used)


def _values(titles: list[str], columns: list[Any], numbers: list[int], has_colours: bool) -> Any:
    named = [place for place in numbers if _VALUE.fullmatch(titles[place])]
    if not has_colours and len(numbers) == 1:
        named = numbers
    elif has_colours:
        named += [place for place in numbers if _counts_up(columns[place])]
    return columns[named[0]] if named else None
