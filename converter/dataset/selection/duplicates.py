"""`--drop-duplicates`: dropping copies within a split, and naming those that other splits hold."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.selection.copies import firsts
from converter.dataset.selection.digests import digests
from converter.errors import counted, quote_names
from converter.options import Options
from converter.readers.base import Source
from converter.readers.wrappers import Picked


def drop_duplicates(
    view: Source, chosen: NDArray[np.bool_], options: Options, warnings: list[str]
) -> NDArray[Any]:
    """Samples are the same if their images are, or where there are no images, all their values.

    Clears the copies in `chosen`, and returns a digest for each sample of the view that was chosen.
    """
    added = {options.source_field, *(item.partition("=")[0].strip() for item in options.constants)}
    fields = [field for field in view.schema if field.name not in added]
    compared = [field for field in fields if field.type == "image"] or fields
    others = {field: bytearray() for field in fields if field not in compared}
    indices = np.flatnonzero(chosen)
    found = bytearray()
    for batch in Picked(view, indices).stream([field.name for field in fields]):
        found += b"".join(digests(batch, compared, options.split))
        for field, values in others.items():
            values += b"".join(digest[:4] for digest in digests(batch, [field]))
    every = np.zeros(len(chosen), "V16")
    every[indices] = np.frombuffer(found, "V16")
    originals = firsts(every[indices])
    copies = np.flatnonzero(originals != np.arange(len(indices)))
    chosen[indices[copies]] = False

    differs, names = np.zeros(len(copies), bool), []
    for field, values in others.items():
        hashes = np.frombuffer(values, np.uint32)
        if (unequal := hashes[copies] != hashes[originals[copies]]).any():
            differs |= unequal
            names.append(field.name)
    for rows, news in (
        (copies, f"Dropped {counted(len(copies), 'exact duplicate')}"),
        (copies[differs], f"{int(differs.sum()):,} of those differed in {quote_names(names)}"),
    ):
        if len(rows):
            copy, original = view.read(indices[[rows[0], originals[rows[0]]]], []).keys
            warnings.append(f"{news}: {quote_names([copy])} repeats {quote_names([original])}, for one.")
    return every


class Leaks:
    """Compares the splits of one conversion, by the digests that dropping their duplicates left."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[Source, NDArray[Any]]] = {}

    def add(self, split: str, view: Source, own: NDArray[Any]) -> list[str]:
        """A warning for each earlier split with which this one shares samples."""
        warnings = []
        for other, (other_view, theirs) in self._seen.items():
            _, rows, their_rows = np.intersect1d(own, theirs, assume_unique=True, return_indices=True)
            if other != split and len(rows):
                at = [rows.argmin()]
                copy, original = view.read(rows[at], []).keys, other_view.read(their_rows[at], []).keys
                warnings.append(
                    f"{quote_names([split])} shares {counted(len(rows), 'exact duplicate')} with "
                    f"{quote_names([other])}: {quote_names(copy)} repeats {quote_names(original)}, for one. "
                    "--drop-duplicates works within each split, so both stay. `converter audit SOURCE "
                    "--exclude-list FILE` lists the training side's copies, and --exclude-keys FILE leaves "
                    "them out."
                )
        self._seen[split] = view, own
        return warnings
