"""The class list that `--classes` gives, and the names that `--rename-class` does."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Sequence

from converter import storage
from converter.dataset.fields.lists import begins_with_heading, read_list
from converter.dataset.notes import Notes
from converter.dataset.opening import format_of, list_splits, open_source
from converter.dataset.selection.labels import listed_classes
from converter.errors import DataError, UsageError, field_option, printable, quote_names
from converter.options import Options
from converter.options.values import LIST_SUFFIXES
from converter.readers.annotations.class_names import read_settings
from converter.schema import class_lists
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.storage.text import decode_text, refuse_pipe

NUMERIC = "numeric"


def wanted_classes(options: Options, notes: Notes) -> Sequence[str]:
    """NUMERIC, or the names that `--classes` gives."""
    given = options.classes or ()
    if given == NUMERIC:
        return NUMERIC
    if isinstance(given, str) and not storage.is_folder(given):
        notes.files.append(given)
    names = _read_classes(given, options) if isinstance(given, str) else list(given)
    if not names:
        raise UsageError("--classes has no names. Give at least one.")
    if twice := [name for name, count in Counter(map(class_lists.composed, names)).items() if count > 1]:
        raise DataError(
            f"The class list has {quote_names(twice)} more than once. Give each class its own name."
        )
    return names


def _read_classes(location: str, options: Options) -> list[str]:
    refuse_pipe(location)
    if location.lower().endswith((".yaml", ".yml")):
        text = decode_text(storage.read_file(location, MAX_MANIFEST_BYTES), location, options.encoding)
        settings = read_settings(text, printable(location))
        return (settings and settings.names) or []
    if not _is_dataset(location):
        return read_list(location, "class name", options.encoding)
    splits = list_splits(location, Options())
    schema = open_source(location, Options(split=next(iter(splits), None))).schema
    names = schema.classes or listed_classes(schema)
    if names is None:
        raise DataError(f"{printable(location)} has no class names. Give a text file with one on each line.")
    return list(names)


def _is_dataset(location: str) -> bool:
    if location.lower().endswith(LIST_SUFFIXES) and not storage.is_folder(location):
        return False
    try:
        return bool(format_of(location))
    except DataError:
        return False


class Renaming:
    """The pairs of `--rename-class`. All names change at once, so two can be swapped."""

    def __init__(self, items: Sequence[str]) -> None:
        self._new: dict[str, str] = {}
        self._met: dict[str, None] = {}
        for item in items:
            old, _, new = (part.strip() for part in item.partition("="))
            if not old or not new:
                raise UsageError(
                    f"--rename-class {quote_names([item])} is not OLD=NEW. Write it as in auto=car."
                )
            if self._new.setdefault(class_lists.composed(old), new) != new:
                raise UsageError(f"--rename-class gives {quote_names([old])} two names. Keep one.")

    def __call__(self, name: str) -> str:
        if not self._new:
            return name
        old = class_lists.composed(name).strip()
        self._met[old] = None
        return self._new.get(old, name)

    def check_all_met(self) -> None:
        if unknown := [old for old in self._new if old not in self._met]:
            remedy = (
                f"The classes are {quote_names(self._met, most=30)}."
                if self._met
                else f"No field has class names: make one with {field_option('label', 'class')}."
            )
            raise UsageError(f"--rename-class names {quote_names(unknown)}, which no SOURCE has. {remedy}")


def check_list(
    own: list[str], numbers: dict[str, int], wanted: Sequence[str], options: Options, notes: Notes
) -> None:
    absent = [name for name in own if numbers[name] < 0]
    if absent and not options.keep_classes:
        close = difflib.get_close_matches(absent[0], wanted[:10_000], n=1)
        raise DataError(
            f"The class list lacks {quote_names(absent)}. It has {quote_names(close or wanted)}. Add what "
            "is missing, spelled as in the source and alone on its line, or choose classes with "
            "--keep-class."
        )
    used = set(numbers.values())
    unused = [name for label, name in enumerate(wanted) if label not in used]
    file = options.classes if isinstance(options.classes, str) else None
    if file and 0 not in used and not _is_dataset(file) and begins_with_heading(file, options.encoding):
        raise DataError(
            f"{printable(file)} begins with {quote_names(wanted[:1])}, which looks like a heading and "
            "would shift every label by one. Remove that line, or any blank line below it."
        )
    if unused:
        notes.warnings.append(
            f"Listed classes that the source lacks keep their numbers: {quote_names(unused)}."
        )
