"""What the options ask of a column, where that changes how it must be read."""

from fnmatch import fnmatchcase

from converter.options import Options
from converter.schema import FIELD_TYPES


class Requests:
    def __init__(self, options: Options) -> None:
        self._filled = {item.partition("=")[0] for item in options.fill}
        self._types: list[tuple[str, str | None]] = []
        for item in options.fields:
            columns = item.partition("=")[2] or item
            head, _, kind = columns.rpartition(":")
            self._types.append((head, kind) if kind in FIELD_TYPES else (columns, None))
        self.chooses = bool(options.fields)
        """Whether columns that are not named are left out."""
        self.any_text = any(kind == "text" for _, kind in self._types)
        self.exact_names = [each.strip() for columns, _ in self._types for each in columns.split(",")]

    def names(self, column: str) -> bool:
        return column in self._filled or bool(self.types(column))

    def types(self, column: str) -> set[str | None]:
        """The types that `--field` gives the column; None where it takes the column as it is."""
        return {
            kind
            for columns, kind in self._types
            if columns == column or any(fnmatchcase(column, each.strip()) for each in columns.split(","))
        }
