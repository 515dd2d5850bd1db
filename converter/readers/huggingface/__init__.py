"""Hugging Face datasets: saved folders, Arrow and Parquet files, live objects and the Hub.

For `hf://`, `datasets` resolves the card, the configs and the splits. Files on disk, and their card, are read
without it: importing it took 1.3 s of CPU time, against 0.35 s for all of this package.

Memory follows the rows in hand, not the size of a file, batch or row group: Arrow files are mapped or read by
range, and Parquet values of 4 kB or more are read one by one. The exceptions:

- Smaller Parquet values, and lists, are decoded from the top of their row group by each worker with rows in
  it. So many workers are faster on row groups of a few megabytes than on one huge one.
- A whole page is held for lists, delta encodings, codecs other than Snappy, and pages that compress well.
- A whole batch is held for compressed Arrow files, and for remote ones with dictionary or view columns.

A mapped file that is cut short while it is read ends the process with SIGBUS. The same command resumes.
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
