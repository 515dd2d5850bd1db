"""The options that choose samples, with the files that they name read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from converter.dataset.fields.lists import read_list
from converter.dataset.notes import Notes
from converter.dataset.part import ViewPart
from converter.dataset.selection.key_lists import read_keys
from converter.options import Options


class Choices(NamedTuple):
    keep_classes: Sequence[str]
    keys: Sequence[str] | None
    exclude_keys: Sequence[str] | None

    @classmethod
    def read(cls, origins: list[Any], parts: Sequence[ViewPart], options: Options, notes: Notes) -> Choices:
        classes: Sequence[str] = options.keep_classes
        if isinstance(classes, str):
            notes.files.append(classes)
            classes = read_list(classes, "class name", options.encoding)
        keys = (
            read_keys(each, origins, parts, options, notes) for each in (options.keys, options.exclude_keys)
        )
        return cls(classes, *keys)

    def contents(self) -> dict[str, Any]:
        """For a fingerprint, in which no list counts by its path."""
        given = {name: value for name, value in self._asdict().items() if value is not None and value != ()}
        return {"keys": None} | given
