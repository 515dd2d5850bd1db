"""MXNet's RecordIO: ours, im2rec's, and the dialects in docs/reading.md."""

from converter.options import Options
from converter.readers.base import Inventory
from converter.readers.recordio.source import RecordIOSource

__all__ = ["RecordIOSource", "find"]


def find(origin: str, options: Options, listing: bytes | None) -> Inventory:
    return Inventory(
        lambda *_: RecordIOSource(origin, listing, encoding=options.encoding), takes={"encoding"}
    )
