"""FFCV's `.beton`: ours, and those from FFCV's own writer."""

from converter.options import Options
from converter.readers.beton.source import BetonSource

__all__ = ["BetonSource", "open_source", "splits"]


def splits(origin: str, options: Options) -> list[str]:
    return []


def open_source(origin: str, options: Options, listing: bytes | None = None) -> BetonSource:
    return BetonSource(origin)
