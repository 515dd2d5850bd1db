"""The part of a plan that turns the source's batches into those that the function makes of them."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from converter.dataset.columns.cells import to_cells
from converter.dataset.detect.names import named_like_mask
from converter.errors import SampleError
from converter.jobs.mapping.fields import rounded
from converter.jobs.mapping.following import check_followers
from converter.jobs.mapping.trial import try_function
from converter.options import Options
from converter.process.images.cells import is_lossy
from converter.process.mapping.calling import Caller
from converter.process.mapping.function import load_function
from converter.process.mapping.results import ReturnedSample
from converter.process.values import fills_for
from converter.readers.base import Source
from converter.readers.python import items
from converter.readers.python.samples import SampleColumns
from converter.readers.python.user_code import taking_turns
from converter.readers.wrappers import Replayed
from converter.schema.batches import Batch, Column, Indices, Photograph, is_value
from converter.storage.formats.signatures import has_lossy_suffix
from converter.storage.workers import Watch

_LONGEST_STREAM = 1 << 40


class Mapped(NamedTuple):
    batch: Batch
    ids: Indices
    """A number of its own for each sample: its source's position, for the first that is made of it."""
    rows: Indices
    """The row of the source's batch that each sample was made of."""
    consumed: int
    """How many of those rows were mapped."""


class Mapper:
    def __init__(self, source: Source, options: Options) -> None:
        assert options.map is not None
        self.source = Replayed(source) if source.length is None else source
        """To be read in place of the one that was given."""
        function = load_function(options.map)
        self.checksum, self.rows_per_task = function.checksum, options.map_batch
        self._caller = Caller(function, self.source, options)
        trial = try_function(self._caller, self.source, options)
        self._caller.uses_stand_ins = trial.uses_stand_ins
        self.schema, self.warnings, self.decisions = trial.schema, trial.warnings, trial.decisions
        used = set(fills_for(source.schema, options.fill)) - set(fills_for(self.schema, options.fill))
        self.fills_left = tuple(item for item in options.fill if item not in used)
        """The values of `--fill`, but for those of fields that the function drops."""
        self.log: Path | None = None
        """Where the files that the function reads are listed, if its work may be resumed."""
        self._columns = SampleColumns([dict.fromkeys(self.schema.names)], ())

    def __call__(self, batch: Batch, positions: Indices, *, budget: int, watch: Watch) -> Mapped:
        """Map the first rows, until their samples pass `budget` bytes. A model's batch is taken whole."""
        outcomes = self._caller(batch, positions, sys.maxsize if self.rows_per_task else budget, watch)
        check_followers(self.source.schema, self.schema, batch, outcomes)
        made = [each for outcome in outcomes for each in outcome]
        rows = np.repeat(np.arange(len(outcomes)), list(map(len, outcomes)))
        numbers = np.arange(len(rows)) - np.searchsorted(rows, rows)
        values = self._columns.of([each.values for each in made], self.schema.names)
        columns: dict[str, Column] = {}
        for field in self.schema:
            cells = columns[field.name] = to_cells(field, rounded(field, values[field.name]))
            if field.type == "image":
                self._mark_photographs(field.name, cells, made, batch, rows)
        ids = positions[rows] + numbers * (self.source.length or _LONGEST_STREAM)
        return Mapped(Batch([each.key for each in made], columns), ids, rows, len(outcomes))

    def log_opened_files(self) -> None:
        if self.log:
            with taking_turns():
                self._caller.function.files.add_to(self.log)

    def _mark_photographs(
        self, name: str, cells: list[Any], made: list[ReturnedSample], batch: Batch, rows: Indices
    ) -> None:
        """Pixels that come from a lossy file are stored as JPEG, but for new fields that may hold labels."""
        source = self.source.schema
        is_passed_on = name in source and source[name].type == "image"
        if named_like_mask(name) and not is_passed_on:
            return
        origin = source[name] if is_passed_on else source.image
        lossy: dict[int, bool] = {}
        for place, row in enumerate(rows.tolist()):
            cell = cells[place]
            if not is_value(cell) or isinstance(cell, bytes) or name in made[place].unchanged:
                continue
            if row not in lossy:
                if self.source.format == items.FORMAT:
                    lossy[row] = has_lossy_suffix(batch.keys[row])
                else:
                    lossy[row] = origin is not None and is_lossy(batch.columns[origin.name][row])
            if lossy[row] and _is_8_bit(cell, grey_counts=is_passed_on or name == self.schema.names[0]):
                cells[place] = Photograph(cell)


def _is_8_bit(pixels: Any, grey_counts: bool) -> bool:
    if isinstance(pixels, SampleError):
        return False
    if not isinstance(pixels, np.ndarray):
        return pixels.mode == "RGB" or (grey_counts and pixels.mode == "L")
    return pixels.dtype == np.uint8 and (pixels.ndim == 3 or grey_counts)
