"""Annotations that lie in a file of their own for each image."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.reading.folder import Folder
from converter.dataset.reading.labels import glimpse
from converter.dataset.reading.lists import rows_of_text
from converter.dataset.reading.objects import wants_masks, with_all_corners
from converter.errors import DataError, SampleError, counted, printable, quote_names
from converter.readers.annotations import yolo
from converter.readers.annotations.base import MALFORMED, Annotated, Parser, Settings, cause_of
from converter.readers.annotations.class_names import ClassNames
from converter.readers.annotations.objects import Objects
from converter.readers.annotations.parsers import FILE_COLUMN, parser_for
from converter.readers.tables.table import Cells, Table, column_names
from converter.schema.batches import Indices
from converter.storage.text import EncodingError, decode_text

_PROBED = 16
_MOST_PROBED = 512
_FILES_AT_ONCE = 1024


@dataclass
class Parsed:
    """A row for each file."""

    objects: Objects | None = None
    values: dict[int, dict[str, Any]] = field(default_factory=dict)
    """For the rows that have some."""
    lines: list[list[list[str]]] | None = None
    """Where no parser fits: the cells on each line."""
    checksum: str = ""

    def to_json(self) -> list[Any]:
        return [self.objects and self.objects.to_json(), list(self.values.items()), self.lines, self.checksum]

    @classmethod
    def from_json(cls, plain: list[Any]) -> Parsed:
        return cls(plain[0] and Objects.from_json(plain[0]), dict(plain[1]), *plain[2:])


def examples(folder: Folder, files: NDArray[Any]) -> list[str]:
    """The texts of some files from all over, without those that are blank."""
    found: list[str] = []
    for count in (_PROBED, _MOST_PROBED):
        some = files[np.unique(np.linspace(0, len(files) - 1, count).astype(np.int64))]
        folder.listing.look_up(folder.tree, some)
        texts = (
            glimpse(folder, path, 1 << 16)
            for path in folder.listing.paths(some[folder.listing.sizes[some] > 0])
        )
        found = [text for text in texts if text.strip()]
        if len(files) <= count or (found and (parser_for(found) or found[0].lstrip()[0] != "<")):
            break
    return found


def parse_all(
    folder: Folder, files: NDArray[Any], names: ClassNames | None, pattern: str, group: bool
) -> Parsed:
    checksum, texts = folder.listing.look_up(folder.tree, files), examples(folder, files)
    parser = parser_for(texts)
    if parser is None and (names or not texts):
        parser = None if group else yolo.PARSER
    if parser is None:
        return Parsed(lines=_lines(folder, files, texts, pattern, group), checksum=checksum)
    settings, parts, parsed = Settings(names.keypoint_shape if names else ()), [], Parsed(checksum=checksum)
    for start, batch in _texts(folder, files):
        images, errors = [], {}
        for row, (path, text) in enumerate(batch):
            images.append(image := _parse(parser, settings, text))
            if isinstance(image, str):
                images[-1], errors[row] = Annotated(), f"its annotation {path} cannot be read: {image}"
            elif image.values:
                parsed.values[start + row] = image.values
        parts.append(Objects.of(images, parser.is_relative, wants_masks(folder.options)))  # type: ignore[arg-type]
        parts[-1].errors = errors
    parsed.objects = objects = with_all_corners(Objects.joined(parts), are_stated=parser.name != "yolo")
    if len(objects.errors) > max(1, int(objects.counts.astype(bool).sum())):
        raise DataError(
            f"{len(objects.errors):,} of the {counted(len(files), 'file')} of {quote_names([pattern])} "
            f"cannot be read as {parser.name}. In one, {printable(next(iter(objects.errors.values())))}."
        )
    if settings.keypoint_shape and "keypoints" not in objects.each:
        objects.each["keypoints"] = np.zeros((0, *settings.keypoint_shape))
    return parsed


def _texts(folder: Folder, files: NDArray[Any]) -> Iterator[tuple[int, list[tuple[str, str | DataError]]]]:
    for start in range(0, len(files), _FILES_AT_ONCE):
        some = files[start : start + _FILES_AT_ONCE]
        pairs = zip(folder.listing.paths(some), folder.listing.read(folder.tree, some), strict=True)
        yield start, [(path, _text(folder, path, data)) for path, data in pairs]


def _text(folder: Folder, path: str, data: bytes | SampleError) -> str | DataError:
    try:
        return (
            data
            if isinstance(data, SampleError)
            else decode_text(data, folder.name(path), folder.options.encoding)
        )
    except EncodingError:
        raise
    except DataError as error:
        return error


def _parse(parser: Parser, settings: Settings, text: str | DataError) -> Annotated | str:
    """Or the reason why it cannot be read."""
    if isinstance(text, DataError):
        return cause_of(text)
    try:
        images = parser.parse(text, settings)
    except MALFORMED as error:
        return cause_of(error)
    return "it describes several images" if len(images) > 1 else images[0] if images else Annotated()


def _lines(
    folder: Folder, files: NDArray[Any], texts: list[str], pattern: str, group: bool
) -> list[list[list[str]]]:
    start = texts[0].lstrip()[:1] if texts else ""
    if start in ("{", "[", "<") or not group:
        lines = (
            "" if start in ("{", "[", "<") else ", or add --group for a column of each cell on their lines"
        )
        raise DataError(
            f"The files of --labels {quote_names([pattern])} are in no format of annotations that converter "
            f"parses. Store them as they are with --files NAME=PATTERN{lines}."
        )
    found = []
    for _, batch in _texts(folder, files):
        for _, text in batch:
            if isinstance(text, DataError):
                raise DataError(str(text))
            found.append(rows_of_text(text))
    return found


def table_of_lines(
    lines: list[list[list[str]]], samples: Indices, count: int, location: str
) -> tuple[Indices, Table]:
    """A row for each line, and a blank one for each of the `count` samples that has none.

    Also their samples.
    """
    own = dict(zip(samples.tolist(), lines, strict=True))
    rows = [(sample, cells) for sample in range(count) for cells in own.get(sample) or [[]]]
    width = max(len(cells) for _, cells in rows)
    names = column_names([""] * width, location)
    columns = {FILE_COLUMN: Cells.of([None] * len(rows))}
    for at, name in enumerate(names):
        columns[name] = Cells.of([cells[at] or None if at < len(cells) else None for _, cells in rows])
    table = Table(location, columns, np.arange(1, len(rows) + 1), " ", has_header=True)
    return np.array([sample for sample, _ in rows], np.int64), table
