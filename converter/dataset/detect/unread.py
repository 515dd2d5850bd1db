"""Formats that converter knows by name and does not read. The docs have a recipe for each."""

import re
from collections.abc import Sequence

from converter.errors import DataError, printable

_NAMES = {
    "MDS": r"\.mds(\.(zstd|gz|bz2|br|snappy))?",
    "litdata": r"(^|/)chunk-\d+-\d+(\.\w+)?\.bin",
    "NIfTI": r"\.nii(\.gz)?",
    "DICOM": r"\.(dcm|dicom|ima)|(^|/)DICOMDIR",
    "Video": r"\.(mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv)",
}


def unread_format(paths: Sequence[str], head: bytes = b"") -> str | None:
    """The format that at least half of the files have. `head` begins one of them."""
    if head.startswith(b"DICM", 128):
        return "DICOM"
    for name, pattern in _NAMES.items():
        if paths and 2 * sum(map(bool, map(re.compile(f"(?i)(?:{pattern})$").search, paths))) >= len(paths):
            return name
    return None


def needs_a_recipe(location: str, format: str) -> DataError:
    return DataError(
        f"{printable(location)} is in a format that converter does not read by itself. A few lines of "
        f"Python convert it: see the recipe '{format}' in docs/recipes.md."
    )
