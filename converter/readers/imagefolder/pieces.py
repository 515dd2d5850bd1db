"""The sizes of a folder's image files, and pieces of them."""

import os
from collections.abc import Callable

import numpy as np

from converter import storage
from converter.readers.base import UNKNOWN_SIZE, ImageFiles
from converter.readers.imagefolder.listing import Listing
from converter.readers.imagefolder.trees import LocalTree, Tree
from converter.records import Indices


def listed_images(tree: Tree, files: Listing, places: Callable[[Indices], Indices]) -> ImageFiles:
    """`places` gives each sample's place in `files`, or -1."""

    def sizes(indices: Indices) -> Indices:
        listed, found = places(indices), np.full(len(indices), UNKNOWN_SIZE, np.int64)
        found[listed >= 0] = files.columns["size"][listed[listed >= 0]]
        return found

    def pieces(indices: Indices, offsets: Indices, lengths: Indices) -> list[bytes]:
        paths = (storage.join(tree.location, path) for path in files.paths(places(indices)))
        return storage.gather(_piece, list(zip(paths, offsets.tolist(), lengths.tolist(), strict=True)))

    return ImageFiles(sizes, pieces if isinstance(tree, LocalTree) else None)


def _piece(piece: tuple[str, int, int]) -> bytes:
    path, offset, length = piece
    try:
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), length, offset)
    except OSError:
        # The conversion reports it.
        return b""
