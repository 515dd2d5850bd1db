"""What a detector gives: a reading, with what it knowingly leaves unread."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from converter.dataset.reading.options import Reading
from converter.errors import DataError, printable
from converter.schema.decisions import Decision

PLAIN = "imagefolder"
"""The layout of class folders, and of images with a table that says by its name what it is."""


class Offer(NamedTuple):
    """A reading that a stop suggests."""

    gives: str
    reading: Reading
    is_sound: bool = False
    """Whether its tables are known to parse, so that rows without a file are the dataset's fault."""


@dataclass
class Proposal:
    layout: str
    """What `--from` calls it."""
    reading: Reading
    is_spare: Callable[[str], bool] = lambda path: False
    """Whether an unread file is known to add nothing, as the other tasks of a download."""
    offers: list[Offer] = field(default_factory=list)
    """For the files that it leaves unread."""
    decisions: list[Decision] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    takes_config: bool = False
    is_quiet: bool = False
    """Whether it is the reading that anyone would expect, which a summary need not show."""


class UnclearReading(DataError):
    """The files can be read in several ways, and only the user knows which is meant."""

    def __init__(self, cause: str, offers: Sequence[Offer] = ()) -> None:
        self.cause, self.offers = cause, list(offers)
        lines = (
            f"\nFor {each.gives}, add:\n  {printable(shlex.join(each.reading.words()))}" for each in offers
        )
        super().__init__(cause + "".join(lines))
