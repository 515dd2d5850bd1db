"""What the options ask of a column, where that changes how it must be read."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from converter.dataset.detect.names import plain_name
from converter.options import Options
from converter.schema.fields import without_types


class Requests:
    """A lenient reading of `--field` and `schema=` before the columns are known. The views check them."""

    def __init__(self, options: Options) -> None:
        self._filled = {plain_name(item.partition("=")[0]) for item in options.fill}
        self._asked = [_columns_and_type(item) for item in options.fields]
        self._asked += [(plain_name(field.name), field.type) for field in options.schema or ()]
        self.chooses = bool(options.fields)
        """Whether columns that are not named are left out."""
        self.any_text = any(kind == "text" for _, kind in self._asked)

    def fills(self, column: str) -> bool:
        return plain_name(column) in self._filled

    def names(self, column: str) -> bool:
        """Whether a field is this very column, rather than a pattern that it fits."""
        return any(columns == plain_name(column) for columns, _ in self._asked)

    def types(self, column: str, order: Sequence[str] = ()) -> set[str | None]:
        """The types that `--field` gives the column; None where it takes the column as it is."""
        name = plain_name(column)
        return {
            kind
            for columns, kind in self._asked
            if columns == name or any(_covers(piece, name, order) for piece in columns.split(","))
        }


def _columns_and_type(item: str) -> tuple[str, str | None]:
    columns, kind, dtype = without_types(item.partition("=")[2] or item)[-1]
    words = [word for word in (dtype, kind) if word]
    numbers = [match[1] for word in words if (match := re.match("u?(int|float)", word))]
    return plain_name(columns), next(iter(numbers or words), None)


def _covers(piece: str, name: str, order: Sequence[str]) -> bool:
    first, dots, last = piece.partition("..")
    if not dots:
        return fnmatchcase(name, piece)
    names = list(map(plain_name, order))
    return first in names and last in names and name in names[names.index(first) : names.index(last) + 1]
