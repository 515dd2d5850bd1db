"""The tree that a location stands for."""

from converter import storage
from converter.errors import DataError, printable
from converter.storage.formats import tar
from converter.storage.trees.base import Tree
from converter.storage.trees.folders import folder_tree
from converter.storage.trees.tars import TarTree
from converter.storage.trees.zips import ZipTree
from converter.storage.unpacking import decompressed_head


def tree_at(location: str, encoding: str | None) -> Tree:
    """A folder, a zip or a tar. `encoding` is that of the names in a zip."""
    if storage.is_folder(location):
        return folder_tree(location)
    file = storage.RandomFile(location)
    head = decompressed_head(file, tar.BLOCK)
    if tar.is_tar(head):
        return TarTree(location, None)
    if head.startswith(b"PK"):
        return ZipTree(file, encoding)
    raise DataError(f"{printable(location)} is neither a zip nor a tar. Unpack it, and give the folder.")
