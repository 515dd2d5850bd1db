"""An LMDB as a tree, whose keys are file names. In a folder of them, each is a folder."""

from __future__ import annotations

import posixpath
import re
from functools import lru_cache

from converter import storage
from converter.errors import DataError, printable
from converter.storage.formats import lmdb
from converter.storage.trees.base import version_number
from converter.storage.trees.catalogue import Catalogue
from converter.storage.trees.folders import folder_tree
from converter.storage.trees.tar_files import TarFiles
from converter.storage.trees.tars import TarTree

_DEPTH = 2
_VALUES_PROBED = 64
_PICKLE = re.compile(rb"\x80[\x02-\x05].*\.|PK\x03\x04.{26}\w+/data\.pkl.*", re.DOTALL)


def is_named_like_lmdb(path: str) -> bool:
    return path.endswith((".mdb", ".lmdb")) and posixpath.basename(path) != "lock.mdb"


class LmdbTree(TarTree):
    """As in a tar, each value is one range of a file."""

    def __init__(self, location: str) -> None:
        paths = [""]
        if storage.is_folder(location):
            paths = sorted(filter(is_named_like_lmdb, folder_tree(location).files_within(_DEPTH)))
        if not paths:
            raise DataError(f"There is no {lmdb.DATA_FILE} in {printable(location)}. Check the path.")
        super().__init__(location, [storage.join(location, path) if path else location for path in paths])
        self._folders = tuple(path.removesuffix(lmdb.DATA_FILE).removesuffix(".lmdb") for path in paths)

    def _catalogue(self) -> Catalogue:
        return _catalogue(self._shards, self._folders)


# Finding the splits and listing one of them would otherwise each go through all pages.
@lru_cache(maxsize=1)
def _catalogue(files: TarFiles, folders: tuple[str, ...]) -> Catalogue:
    catalogue = Catalogue()
    for number, folder in enumerate(folders):
        file, first = files.open(number), list[lmdb.Value]()
        version = version_number(file.version)
        for value in lmdb.values(file):
            inner = "" if value.database is None else f"{_file_name(value.database)}/"
            place = files.place(number, value.offset)
            catalogue.add_file(f"{folder}/{inner}{_file_name(value.key)}", (value.size, version, place))
            if len(first) < _VALUES_PROBED:
                first.append(value)
        _refuse_pickles(file, first)
    catalogue.close({})
    return catalogue


def _file_name(key: bytes) -> str:
    """A key that is no text, such as a packed number, is spelled in hexadecimal."""
    name = key.decode(errors="surrogateescape")
    return name if name.isprintable() and not name.endswith("/") else key.hex()


def _refuse_pickles(file: storage.RandomFile, values: list[lmdb.Value]) -> None:
    """A pickled `__len__` or list of keys beside plain images does no harm, since it is never loaded."""
    sizes = [each.size if each.size < 1 << 26 and not each.key.startswith(b"__") else 0 for each in values]
    pickled = sum(
        size
        for each, size in zip(values, sizes, strict=True)
        if _PICKLE.fullmatch(file.read(each.offset, size))
    )
    if 2 * pickled > sum(sizes):
        raise DataError(
            f"The values in {printable(file.location)} are pickled. Pickles can run code, and converter "
            "never loads one. If you trust the file, load them in a generator and pass that to "
            "converter.convert."
        )
