"""A zip or tar of an image folder, read where it lies, by the rules of a folder."""

from converter import storage
from converter.errors import DataError, printable
from converter.formats import tar
from converter.options import Options
from converter.readers.archives.tars import TarTree
from converter.readers.archives.zips import ZipTree
from converter.readers.base import Source
from converter.readers.imagefolder import open_tree
from converter.readers.imagefolder.layout import find_splits
from converter.readers.imagefolder.trees import Tree
from converter.readers.shards import find_shards


def splits(origin: str, options: Options) -> list[str]:
    tree = _tree(origin)
    return [] if isinstance(tree, TarTree) and tree.begins_with_classes() else find_splits(tree)


def open_source(origin: str, options: Options, listing: bytes | None = None) -> Source:
    source = open_tree(_tree(origin), options, listing)
    source.format = "archive"
    return source


def _tree(origin: str) -> Tree:
    if storage.is_folder(origin):
        return TarTree(origin, find_shards(origin))
    file = storage.RandomFile(origin)
    head = file.read(0, min(file.size, tar.BLOCK))
    if tar.is_tar(head):
        return TarTree(origin, None)
    if head.startswith(b"PK"):
        return ZipTree(file)
    raise DataError(f"{printable(origin)} is neither a zip nor a plain tar. Unpack it, and give the folder.")
