"""Which row of a delimited file is its header, and whether that lines up with the rest."""

from converter.dataset.detect.names import PATH_COLUMNS, VALUE_COLUMNS, named_like_path, plain_name
from converter.dataset.detect.urls import is_url
from converter.errors import DataError, quote_names
from converter.readers.tables.delimited import Header, Row
from converter.schema.decisions import Decision
from converter.storage.formats.signatures import has_image_suffix

_HEADER_WORDS = {*PATH_COLUMNS, *VALUE_COLUMNS, "class"}


def find_header(rows: list[Row], delimiter: str, location: str) -> Header:
    """`rows` are the file's first."""
    at = None if (of_urls := _names_beside_urls(rows)) else _header_row(rows)
    if at is None:
        first = 0 if of_urls else next(place for place, row in enumerate(rows) if row.has_file)
        names = of_urls or _invented_names(rows[first:])
        what = f"The columns of {location} are called {quote_names(filter(None, names))}"
        return Header(
            names, first, [Decision(what, "it has no header", "add a first row that names them")], True
        )
    decisions = []
    if at:
        evidence = "the lines above it do not fit its columns"
        decisions.append(
            Decision(f"The header of {location} is line {rows[at].line}", evidence, "remove them", True)
        )
    names, body = rows[at].cells, [row for row in rows[at + 1 :] if row.cells != rows[at].cells]
    if body and _lacks_first_name(rows[at], body, delimiter):
        what = f"The header of {location} names the columns after the file's name"
        evidence = "each row has one cell more, and begins with a file"
        decisions.append(Decision(what, evidence, "write a name for each column"))
        names = ["file_name", *names]
    elif body:
        _check_alignment(rows[at], body, location)
    return Header(names, at + 1, decisions)


def _header_row(rows: list[Row]) -> int | None:
    """Titles and notes may stand above the header, and lists of files often have none."""
    first_file = next((place for place, row in enumerate(rows) if row.has_file), None)
    above = rows[: 10 if first_file is None else first_file]
    width = max(row.filled for row in rows)
    wide = [place for place, row in enumerate(above) if row.filled >= min(2, width)]
    usual = {place: sum(plain_name(cell) in _HEADER_WORDS for cell in above[place].cells) for place in wide}
    if any(usual.values()):
        return max(filter(usual.get, wide), key=lambda place: (usual[place], above[place].filled))
    if first_file is None:
        return next((place for place in wide if above[place].filled >= width - 1), 0)
    return max(reversed(wide), key=lambda place: above[place].filled, default=None)


def _names_beside_urls(rows: list[Row]) -> list[str] | None:
    """Conceptual Captions has no header, and a caption and a URL on each line."""
    places = [[place for place, cell in enumerate(row.cells) if is_url(cell)] for row in rows]
    if not places[0] or 2 * places.count(places[0]) <= len(rows) or any(map(_names_a_file, rows[0].cells)):
        return None
    width = max(len(row.cells) for row in rows)
    other = "caption" if width == 2 else ""
    return ["url" if place == places[0][0] else other for place in range(width)]


def _names_a_file(cell: str) -> bool:
    return has_image_suffix(cell.strip()) and not is_url(cell) and " " not in cell.strip()


def _invented_names(rows: list[Row]) -> list[str]:
    names = [""] * max(len(row.cells) for row in rows)
    names[_file_place(rows[0]) or 0] = "file_name"
    used = {
        place for row in rows for place, cell in enumerate(row.cells) if cell.strip() and not names[place]
    }
    if len(used) == 1:
        [place] = used
        words = [len(row.cells[place].split()) for row in rows if len(row.cells) > place]
        names[place] = "text" if sum(words) > 3 * len(words) else "label"
    return names


def _file_place(row: Row) -> int | None:
    return next((place for place, cell in enumerate(row.cells) if has_image_suffix(cell.strip())), None)


def _lacks_first_name(header: Row, body: list[Row], delimiter: str) -> bool:
    """As in CelebA's lists, and in what R writes with row names."""
    return (
        delimiter in " \t"
        and header.filled == header.extent
        and not any(map(named_like_path, header.cells))
        and all(row.extent == header.extent + 1 and _file_place(row) == 0 for row in body)
    )


def _check_alignment(header: Row, body: list[Row], location: str) -> None:
    place = _file_place(body[0])
    above_files = header.cells[place].strip() if place is not None and place < header.extent else ""
    is_longer = 2 * sum(row.extent > header.extent for row in body) > len(body)
    if is_longer and above_files and not named_like_path(above_files):
        raise DataError(
            f"The header of {location} does not line up with its rows: line {body[0].line} has "
            f"{body[0].extent} cells for {header.extent} names, and {quote_names([above_files])} stands "
            "above the file names. Give every column a name, and call that of the files file_name."
        )
