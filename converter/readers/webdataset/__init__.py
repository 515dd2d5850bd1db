"""WebDataset shards: one tar, a folder of them, or a pattern such as `train-{000..123}.tar`."""

from converter import storage
from converter.options import Options
from converter.readers.base import Inventory, Source, Splits
from converter.readers.webdataset.index import MemberIndex, index_shards
from converter.readers.webdataset.source import WebDatasetSource
from converter.storage.trees.tar_files import TarFiles, find_tars


def find(origin: str, options: Options, listing: bytes | None) -> Inventory:
    tars = find_tars(origin)
    top = storage.join(origin, "") if storage.is_folder(origin) else ""

    def open_split(split: str, splits: Splits) -> Source:
        files = TarFiles.at([top + name for name in splits[split]])
        index = MemberIndex.from_bytes(listing) if listing else index_shards(files)
        return WebDatasetSource(files, index, options.encoding)

    if not top:
        return Inventory(open_split, {"": tars}, takes={"encoding"})
    return Inventory(open_split, files=[each[len(top) :] for each in tars], takes={"encoding"})
