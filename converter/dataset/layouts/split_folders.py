"""Whether the top folders of a tree are splits."""

from converter import storage
from converter.dataset.detect.splits import is_split, kind_of, splits_among
from converter.dataset.layouts import file_names
from converter.storage.formats.loose import FOLDER_MANIFEST
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.trees.base import Tree

_MOST_FURTHER_SPLITS = 3
_DEPTH_PROBED = 3


def split_folders(tree: Tree, only_plain: bool = False) -> list[str]:
    """`only_plain` asks for torchvision's reading: no splits, unless each folder is just a split's name."""
    folders = subfolders(tree, "")
    if not any(map(kind_of, folders)) or FOLDER_MANIFEST in tree.contents("").files:
        return []
    named = [name for name in splits_among(folders) if is_split(name) or not only_plain]
    others = []
    for name in sorted(set(folders) - set(named)):
        if not holds_output(tree, f"{name}/"):
            others.append(name)
            # Among many classes there may well be a `train` and a `test`.
            if only_plain or len(set(map(kind_of, named))) < 2 or len(others) > _MOST_FURTHER_SPLITS:
                return []
    return [*named, *(name for name in others if holds_images(tree, f"{name}/"))]


def subfolders(tree: Tree, folder: str) -> list[str]:
    return sorted(name for name in tree.contents(folder).folders if not file_names.is_hidden(name))


def holds_images(tree: Tree, folder: str, depth: int = _DEPTH_PROBED) -> bool:
    """Judged by the folder and its first subfolders."""
    if any(map(has_image_suffix, tree.contents(folder).files)):
        return True
    below = subfolders(tree, folder)[:4] if depth else []
    return any(holds_images(tree, f"{folder}{name}/", depth - 1) for name in below)


def holds_output(tree: Tree, folder: str) -> bool:
    """Whether a folder was made for DEST. As a class it would shift the labels of the next run."""
    contents = tree.contents(folder)
    if FOLDER_MANIFEST in contents.files:
        return True
    if any(map(has_image_suffix, contents.files)):
        return False
    names = contents.files + contents.folders
    if any(file_names.is_output(name) or name.endswith((".tar", ".parquet")) for name in names):
        return True
    below = storage.gather(tree.contents, [f"{folder}{name}/" for name in contents.folders[:4]])
    return bool(below) and all(FOLDER_MANIFEST in each.files for each in below)
