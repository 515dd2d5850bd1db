"""FFCV's `.beton`: ours, and those from FFCV's own writer."""

from converter.options import Options
from converter.readers.base import Inventory
from converter.readers.beton.source import BetonSource

__all__ = ["BetonSource", "find"]


def find(origin: str, options: Options, listing: bytes | None) -> Inventory:
    return Inventory(lambda *_: BetonSource(origin))
