"""The tree that a SOURCE stands for: a folder, an archive, or the folder around a table."""

import posixpath

from converter import storage
from converter.dataset.layouts import coco, lone_table
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.split_folders import holds_images
from converter.dataset.layouts.table import find_in_tree
from converter.options import Options
from converter.readers.base import Inventory
from converter.storage.trees.base import Tree
from converter.storage.trees.folders import folder_tree
from converter.storage.trees.mounted import MountedTree
from converter.storage.trees.opening import tree_at
from converter.storage.trees.tar_files import find_tars
from converter.storage.trees.tars import TarTree


def find_in_folder(origin: str, options: Options, listing: bytes | None) -> Inventory:
    return find_in_tree(_with_zips_opened(tree_at(origin, options.encoding), options), options, listing)


def find_in_archive(origin: str, options: Options, listing: bytes | None) -> Inventory:
    tree = (
        TarTree(origin, find_tars(origin)) if storage.is_folder(origin) else tree_at(origin, options.encoding)
    )
    return find_in_tree(_with_zips_opened(tree, options), options, listing)


def find_in_table(origin: str, options: Options, listing: bytes | None) -> Inventory:
    location = storage.absolute(origin)
    parent = posixpath.dirname(location)
    folder = Folder(folder_tree(parent), options, table=location)
    if coco.given_as_table(folder):
        parent = posixpath.dirname(parent) if posixpath.basename(parent).lower() == "annotations" else parent
    elif source := lone_table.without_images(folder):
        return Inventory(lambda *_: source, takes={"encoding"})
    tree = _with_zips_opened(folder_tree(parent), options)
    return find_in_tree(tree, options.replace(from_=None), listing, location)


def _with_zips_opened(tree: Tree, options: Options) -> Tree:
    """Beside loose images, a zip is a stray file. Looking into a tar would cost each worker a pass."""
    if isinstance(tree, TarTree):
        return tree
    inner = tree
    while len((contents := inner.contents("")).folders) == 1 and not contents.files and tree.is_archive:
        inner = inner.below(f"{contents.folders[0]}/")
    zips = [name for name in contents.files if name[-4:].lower() == ".zip" and not name.startswith(".")]
    if not zips or holds_images(inner, ""):
        return tree
    return MountedTree(inner, zips, options.encoding)
