"""What a view found out as it was opened, as plain data, so that a job's workers need not look again."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numpy.typing import NDArray

from converter.errors import DataError
from converter.schema.decisions import Decision

Found = TypeVar("Found")

_MARK = b"view\n"
"""Tells a view's listing from that of a source which no option shapes."""


class Notes:
    """The warnings, decisions and scan results that gather while a view is opened."""

    def __init__(
        self,
        listing: bytes | None,
        sources: int,
        finds_box_labels: bool = True,
        keeps_mask_codes: bool = False,
    ) -> None:
        self.finds_box_labels = finds_box_labels
        """The first release gave `--field` boxes no labels, and its files are verified as it made them."""
        self.keeps_mask_codes = keeps_mask_codes
        """Likewise, it stored a mask's colours as numbers, and a JPEG's noise."""
        self.about: dict[str, Any] = {}
        """For the manifest."""
        self.identity: dict[str, Any] = {}
        """What decides the samples, and shows neither in the options nor in the schema."""
        self.warnings: list[str] = []
        self.decisions: list[Decision] = []
        self.files: list[str] = []
        """Class lists and key lists, which no output may replace."""
        self.listings: list[bytes | None] = [None] * sources
        """The readers' own."""
        self.digests: NDArray[Any] | None = None
        """Of each sample, if duplicates were dropped just now. No listing holds them."""
        self._found: dict[str, Any] = {}
        if listing is not None and listing.startswith(_MARK):
            self._unpack(listing.removeprefix(_MARK))
        elif listing is not None:
            self.listings[0] = listing

    def remember(self, topic: str, find: Callable[[], Found]) -> Found:
        """What `find` gives, which must be plain JSON. It is called only if the listing lacks the topic."""
        if topic not in self._found:
            self._found[topic] = find()
        found: Found = self._found[topic]
        return found

    def pack(self, listings: Sequence[bytes | None]) -> bytes:
        header = {"found": self._found, "sizes": [None if each is None else len(each) for each in listings]}
        return b"".join([_MARK, json.dumps(header).encode(), b"\n", *(each or b"" for each in listings)])

    def _unpack(self, listing: bytes) -> None:
        try:
            at = listing.index(b"\n") + 1
            header = json.loads(listing[:at])
            self._found = dict(header["found"])
            for position, size in zip(range(len(self.listings)), header["sizes"], strict=True):
                if size is not None:
                    self.listings[position], at = listing[at : at + size], at + size
            if at != len(listing):
                raise ValueError("its size is wrong")
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DataError(f"The saved listing is damaged ({error}). Plan the job again.") from error
