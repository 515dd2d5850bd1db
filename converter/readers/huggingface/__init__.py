"""Hugging Face datasets: saved folders, Arrow and Parquet files, live objects and the Hub.

For `hf://`, `datasets` resolves the card, the configs and the splits. Files on disk, and their card, are read
without it: importing it took 1.3 s of CPU time, against 0.35 s for all of this package.
"""

from typing import Any

from converter.options import Options
from converter.readers.base import Inventory, Source, Splits
from converter.readers.huggingface import hub, live
from converter.readers.huggingface.files import find_in_files


def find(origin: Any, options: Options, listing: bytes | None) -> Inventory:
    is_live = not isinstance(origin, str)
    if not is_live and not origin.startswith(hub.SCHEME):
        return find_in_files(origin, options, listing)

    def open_split(split: str, _: Splits) -> Source:
        return (live.open_live if is_live else hub.open_hub)(origin, options.replace(split=split or None))

    names = live.splits(origin) if is_live else hub.splits(origin, options)
    return Inventory(open_split, dict.fromkeys(names, ()), takes=() if is_live else {"config"})
