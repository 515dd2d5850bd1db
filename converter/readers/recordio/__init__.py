"""MXNet's RecordIO: ours, im2rec's, and the dialects in docs/recordio.md."""

from converter.options import Options
from converter.readers.recordio.source import RecordIOSource

__all__ = ["RecordIOSource", "open_source", "splits"]


def splits(origin: str, options: Options) -> list[str]:
    return []


def open_source(origin: str, options: Options, listing: bytes | None = None) -> RecordIOSource:
    return RecordIOSource(origin, listing)
