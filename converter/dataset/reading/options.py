"""A reading: the options that say how the files of a folder become samples."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from converter import storage
from converter.errors import UsageError, quote_names
from converter.options import flag


@dataclass(frozen=True)
class Reading:
    files: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    """Patterns within the tree, or the whole locations of files outside it."""
    ignore: tuple[str, ...] = ()
    group: bool = False
    mask_classes: str | None = None
    """A file within the tree."""

    def replace(self, **changes: Any) -> Reading:
        return dataclasses.replace(self, **changes)

    def fields(self) -> dict[str, list[str]]:
        """The patterns of each field. The first field's files are the samples."""
        found: dict[str, list[str]] = {}
        for item in self.files:
            name, _, pattern = item.partition("=")
            if not pattern or not name or set(name) & set("{*/"):
                raise UsageError(
                    f"--files {quote_names([item])} is not NAME=PATTERN. Write it as in 'image={{label}}/*'."
                )
            found.setdefault(name, []).append(pattern)
        return found

    def options(self) -> dict[str, Any]:
        """As keywords, which are plain JSON."""
        values = {name: value for name, value in vars(self).items() if value}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @classmethod
    def of(cls, options: dict[str, Any]) -> Reading:
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
        return cls(**values)

    def words(self) -> list[str]:
        """As the command line has them."""
        words: list[str] = []
        for name, value in self.options().items():
            for each in value if isinstance(value, list) else [value]:
                words += (
                    [flag(name)] if each is True else [flag(name), f"./{each}" if each[0] == "-" else each]
                )
        return words


def is_outside(label: str) -> bool:
    return label.startswith("/") or storage.is_url(label)
