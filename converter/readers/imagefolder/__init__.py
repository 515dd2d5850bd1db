"""Folders of images: in class folders, in split folders, flat, or described by a table."""

from converter.options import Options
from converter.readers.base import Source
from converter.readers.imagefolder.layout import find_splits, list_images
from converter.readers.imagefolder.listing import Listing
from converter.readers.imagefolder.source import FolderSource
from converter.readers.imagefolder.trees import Tree, folder_tree


def splits(origin: str, options: Options) -> list[str]:
    return find_splits(folder_tree(origin))


def open_source(origin: str, options: Options, listing: bytes | None = None) -> Source:
    return open_tree(folder_tree(origin), options, listing)


def open_tree(tree: Tree, options: Options, listing: bytes | None) -> Source:
    files = Listing.from_bytes(listing) if listing else list_images(tree, options)
    if not files.tables and not options.labels:
        return FolderSource(tree, files, options)
    from converter.readers.imagefolder.described import DescribedSource

    return DescribedSource(tree, files, options)
