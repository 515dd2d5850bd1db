"""Arrays with a row for each sample, in NumPy's files, idx files or HDF5, by their usual names."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from converter import storage
from converter.dataset.detect.containers import Probe, is_array, is_hdf5
from converter.dataset.detect.splits import is_split, split_rank
from converter.errors import DataError, printable, quote_names
from converter.options import Options
from converter.readers import hdf5
from converter.readers.arrays import ArrayColumn, open_array
from converter.readers.base import Inventory, Source, Untyped
from converter.readers.tables.source import TableSource
from converter.schema.batches import as_list
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.schema.manifest import fingerprint
from converter.storage.formats.recordio import side_file
from converter.storage.trees.base import Tree
from converter.storage.trees.folders import folder_tree
from converter.storage.trees.opening import tree_at
from converter.storage.trees.zips import ZipTree
from converter.storage.unpacking import decompressed

_HDF5_SUFFIX = re.compile(r"\.(h5|hdf5)(\.gz)?$", re.IGNORECASE)
_SUFFIX = re.compile(r"(\.np[yz]|\.h5|\.hdf5|[-.]idx[1-4][-.]\w+)(\.gz)?$", re.IGNORECASE)
_IMAGE_NAMES = {"x", "image", "images", "img", "imgs", "data", "arr_0", "inputs", ""}
_LABEL_NAMES = {"y", "label", "labels", "target", "targets", "arr_1"}
_CLASS_NAMES = {"classes", "class_names", "label_names", "list_classes"}
_ROLES = _IMAGE_NAMES | _LABEL_NAMES
_EXAMPLES = 16
_DEPTH = 3


def array_files(paths: Iterable[str]) -> list[str]:
    """Those of a tree's paths that are named like files of arrays."""
    found = {path for path in paths if _SUFFIX.search(path) and not re.search(r"(^|/)(\.|__MACOSX/)", path)}
    # torchvision keeps MNIST both packed and unpacked.
    return sorted(path for path in found if not path.endswith(".gz") or path[:-3] not in found)


def find(origin: str, options: Options, listing: bytes | None) -> Inventory:
    """One file of arrays, or a folder or an archive of such files."""
    if not is_array(probe := Probe(origin)) and not is_hdf5(probe):
        tree = tree_at(origin, options.encoding)
        if paths := array_files(tree.files_within(_DEPTH)):
            return find_in_tree(tree, paths)
        raise DataError(f"There are no arrays in {printable(origin)}. Check the path, or leave out --from.")
    parent, name = posixpath.split(storage.absolute(origin))
    inventory = find_in_tree(folder_tree(parent), [name])
    if storage.exists(f"{origin}.manifest.json"):
        inventory.warnings.append(
            f"Only the array is read. Its keys and other fields stay in {side_file(name, '.keys.txt')} and "
            f"{side_file(name, '.fields.jsonl')}. To convert those too, write a .parquet instead."
        )
    return inventory


def find_in_tree(tree: Tree, paths: Sequence[str]) -> Inventory:
    """`paths` are files of arrays, as `array_files` gives them."""
    found = _ArrayFiles(tree, paths)
    splits = sorted(filter(None, found.arrays), key=split_rank)
    return Inventory(lambda split, _: _table(tree, paths, found, split), dict.fromkeys(splits, ()))


class _ArrayFiles:
    def __init__(self, tree: Tree, paths: Sequence[str]) -> None:
        self.arrays: dict[str, dict[str, Callable[[], ArrayColumn]]] = {}
        """For each split, how to open each array, by what remains of its name."""
        self.format = "arrays"
        self.class_names: list[str] = []
        """Those that an attribute states."""
        # The folders around all files say nothing of any one, except for its split.
        around = posixpath.commonpath([posixpath.dirname(path) for path in paths])
        for path in paths:
            stem = " ".join([*filter(is_split, around.split("/")), _SUFFIX.sub("", path[len(around) :])])
            # A lone file's name says nothing of what it holds.
            own = stem if len(paths) > 1 else ""
            if (members := self._members(tree, path)) is None:
                self._add(own, partial(_open, tree, path), tree)
                continue
            # Files that hold one dataset each often all call it `data`.
            is_named_by_file = len(members) == 1 and _words(own)[-1:] and _words(own)[-1] in _ROLES - {"data"}
            prefix = " ".join(filter(is_split, _words(stem)))
            for name, opener in members.items():
                self._add(own if is_named_by_file else f"{prefix} {name}", opener, tree)

    def _members(self, tree: Tree, path: str) -> dict[str, Callable[[], ArrayColumn]] | None:
        """None for a file that is one array."""
        if path.lower().endswith(".npz"):
            members = ZipTree(tree.open(path), None)
            return {each[:-4]: partial(_open, members, each) for each in members.contents("").files}
        if not _HDF5_SUFFIX.search(path) and not tree.head(path, tree.look_up([path])[0]).startswith(
            hdf5.MAGIC
        ):
            return None
        datasets, lists = hdf5.datasets_in(decompressed(tree.open(path)))
        self.format = "hdf5"
        self.class_names = next(
            (lists[name] for name in sorted(_CLASS_NAMES & lists.keys())), self.class_names
        )
        return {name: partial(datasets.__getitem__, name) for name in datasets}

    def _add(self, name: str, opener: Callable[[], ArrayColumn], tree: Tree) -> None:
        words = _words(name)
        split = next((word for word in words if is_split(word) or word == "t10k"), "")
        own = self.arrays.setdefault("test" if split == "t10k" else split, {})
        if own.setdefault("_".join(word for word in words if word != split), opener) is not opener:
            raise DataError(
                f"{tree.name('')} holds several arrays like {quote_names([name.strip()])}. Give one file as "
                "SOURCE, or several to join them."
            )


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?i)^(\W*[xy])(train|val|test)", r"\1 \2", name).lower())


def _open(tree: Tree, path: str) -> ArrayColumn:
    return open_array(decompressed(tree.open(path)))


def _table(tree: Tree, paths: Sequence[str], found: _ArrayFiles, split: str) -> Source:
    arrays = {name: opener() for name, opener in found.arrays.get(split, {}).items()}
    shared = {name: opener for name, opener in found.arrays.get("", {}).items() if split}
    listed = arrays.pop(min(_CLASS_NAMES & arrays.keys(), default="\0"), None)
    if names := _CLASS_NAMES & shared.keys():
        listed = shared.pop(min(names))()
    class_names = (
        as_list(listed.take(np.arange(listed.shape[0]))) if listed and listed.shape else found.class_names
    )
    columns = _columns(arrays, tree)
    source = TableSource(next(iter(columns.values())).shape[0])
    for name, array in columns.items():
        examples = array.take(np.arange(min(source.length, _EXAMPLES)))
        cells = as_list(examples)
        stated: Field | Untyped = Field(name, "image") if array.holds_files else Untyped(cells)
        if name == "label" and all(type(cell) is int for cell in cells):
            stated = Field(name, "class", classes=tuple(map(str, class_names)) or None)
        source.add(name, stated, array)
    source.format, source.paths = found.format, [tree.name(path) for path in paths]
    source.cheap_to_shuffle = all(array.cheap_to_shuffle for array in columns.values())
    source.fingerprint = fingerprint([tree.look_up(paths), split])
    renamed = [
        f"{old or 'the array'} is {new}"
        for new, array in columns.items()
        for old in arrays
        if arrays[old] is array and old != new
    ]
    if renamed:
        source.decisions = [
            Decision(
                f"Of the arrays, {', '.join(renamed)}",
                "by their names and shapes",
                "--field NAME=COLUMN",
                True,
            )
        ]
    if unused := [
        *shared,
        *(name for name, array in arrays.items() if not any(array is each for each in columns.values())),
    ]:
        source.warnings = [f"Arrays without a row for each sample were left out: {quote_names(unused)}."]
    return source


def _columns(arrays: dict[str, ArrayColumn], tree: Tree) -> dict[str, ArrayColumn]:
    """By their fields' names, the image and the label first."""
    arrays = {name: array for name, array in arrays.items() if array.shape and array.shape[0]}
    if not arrays:
        raise DataError(f"The arrays in {tree.name('')} have no rows.")

    def named(usual: set[str]) -> list[str]:
        return [name for name in arrays if name in usual] or [
            name for name in arrays if name.rpartition("_")[2] in usual
        ]

    files = [name for name, array in arrays.items() if array.holds_files]
    main = next(iter([*named(_IMAGE_NAMES), *files]), max(arrays, key=lambda name: len(arrays[name].shape)))
    labels = [name for name in named(_LABEL_NAMES) if name != main]
    length = arrays[main].shape[0]
    if sum(array.shape[2:] == (3,) and array.dtype == np.uint8 for array in arrays.values()) > 1:
        raise DataError(
            f"In {tree.name('')} each array seems to be one image, such as {quote_names([main])}, and "
            "converter reads arrays with a row for each sample. See the recipe 'HDF5 with a dataset for each "
            "sample' in docs/recipes.md."
        )
    if unequal := [name for name in labels if arrays[name].shape[0] != length]:
        raise DataError(
            f"{quote_names([main])} has {length:,} rows, and {quote_names(unequal)} has "
            f"{arrays[unequal[0]].shape[0]:,}. They must match."
        )
    names = {main: "image" if len(arrays[main].shape) > 2 or main in files else main or "data"}
    if len(labels) == 1:
        is_picture = labels[0] in files or math.prod(arrays[labels[0]].shape[2:]) > 1
        names[labels[0]] = "target" if is_picture else "label"
    names |= {name: name for name in arrays if name not in names and arrays[name].shape[0] == length}
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise DataError(f"Several arrays would be called {quote_names(twice)}. Rename one.")
    return {new: arrays[old] for old, new in names.items()}
