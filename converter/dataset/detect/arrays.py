"""Arrays with a row for each sample, named as Keras, MedMNIST and MNIST name them."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from converter import storage
from converter.dataset.detect.containers import Probe, is_array
from converter.dataset.detect.splits import is_split, split_rank
from converter.errors import DataError, printable, quote_names
from converter.options import Options
from converter.readers.arrays import Array, open_array
from converter.readers.base import Inventory, Source, Untyped
from converter.readers.tables.source import TableSource
from converter.schema.batches import as_list
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.schema.manifest import fingerprint
from converter.storage import RandomFile
from converter.storage.formats.recordio import side_file
from converter.storage.trees.base import Tree
from converter.storage.trees.folders import folder_tree
from converter.storage.trees.opening import tree_at
from converter.storage.trees.zips import ZipTree
from converter.storage.unpacking import decompressed

_SUFFIX = re.compile(r"(\.np[yz]|[-.]idx[1-4][-.]\w+)(\.gz)?$", re.IGNORECASE)
_IMAGE_NAMES = {"x", "image", "images", "img", "imgs", "data", "arr_0", "inputs", ""}
_LABEL_NAMES = {"y", "label", "labels", "target", "targets", "arr_1"}
_CLASS_NAMES = {"classes", "class_names", "label_names"}
_EXAMPLES = 16
_DEPTH = 3

_Arrays = dict[str, dict[str, Callable[[], RandomFile]]]
"""For each split, how to open each array, by what remains of its name."""


def array_files(paths: Iterable[str]) -> list[str]:
    """Those of a tree's paths that are named like files of arrays."""
    found = {path for path in paths if _SUFFIX.search(path) and not re.search(r"(^|/)(\.|__MACOSX/)", path)}
    # torchvision keeps MNIST both packed and unpacked.
    return sorted(path for path in found if not path.endswith(".gz") or path[:-3] not in found)


def find(origin: str, options: Options, listing: bytes | None) -> Inventory:
    """One file of arrays, or a folder or an archive of such files."""
    if not is_array(Probe(origin)):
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
    found = _arrays(tree, paths)
    return Inventory(
        lambda split, _: _table(tree, paths, found, split), dict.fromkeys(filter(None, found), ())
    )


def _arrays(tree: Tree, paths: Sequence[str]) -> _Arrays:
    found: _Arrays = {}
    # The folders around all files say nothing of any one, except for its split.
    around = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    for path in paths:
        name = " ".join([*filter(is_split, around.split("/")), _SUFFIX.sub("", path[len(around) :])])
        # A lone file's name says nothing of what it holds.
        openers = {name if len(paths) > 1 else "": partial(tree.open, path)}
        if path.lower().endswith(".npz"):
            members = ZipTree(tree.open(path), None)
            prefix = " ".join(filter(is_split, re.split(r"[\W_]+", name)))
            openers = {
                f"{prefix} {each[:-4]}": partial(members.open, each) for each in members.contents("").files
            }
        for name, opener in openers.items():
            words = [
                word
                for word in re.split(r"[\W_]+", re.sub("(?i)^(x|y)(train|val|test)", r"\1 \2", name).lower())
                if word
            ]
            split = next((word for word in words if is_split(word) or word == "t10k"), "")
            own = found.setdefault("test" if split == "t10k" else split, {})
            if own.setdefault("_".join(word for word in words if word != split), opener) is not opener:
                raise DataError(
                    f"{tree.name('')} holds several arrays like {quote_names([name.strip()])}. "
                    "Give one file as SOURCE."
                )
    return {split: found[split] for split in sorted(found, key=split_rank)}


def _table(tree: Tree, paths: Sequence[str], found: _Arrays, split: str) -> Source:
    arrays = {name: open_array(decompressed(opener())) for name, opener in found[split].items()}
    shared = {name: opener for name, opener in found.get("", {}).items() if split}
    class_names = arrays.pop(next(iter(_CLASS_NAMES & arrays.keys()), "\0"), None)
    if listed := _CLASS_NAMES & shared.keys():
        class_names = open_array(decompressed(shared.pop(min(listed))()))
    columns = _columns(arrays, tree)
    source = TableSource(next(iter(columns.values())).shape[0])
    for name, array in columns.items():
        examples = array.take(np.arange(min(source.length, _EXAMPLES)))
        is_class = name == "label" and examples.ndim == 1 and examples.dtype.kind in "iu"
        names = (
            tuple(map(str, class_names.take(np.arange(class_names.shape[0]))))
            if class_names and is_class
            else None
        )
        source.add(
            name, Field(name, "class", classes=names) if is_class else Untyped(as_list(examples)), array
        )
    source.format, source.paths = "arrays", [tree.name(path) for path in paths]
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


def _columns(arrays: dict[str, Array], tree: Tree) -> dict[str, Array]:
    """By their fields' names, the image and the label first."""
    arrays = {name: array for name, array in arrays.items() if array.shape and array.shape[0]}
    if not arrays:
        raise DataError(f"The arrays in {tree.name('')} have no rows.")

    def named(usual: set[str]) -> list[str]:
        return [name for name in arrays if name in usual] or [
            name for name in arrays if name.rpartition("_")[2] in usual
        ]

    main = next(iter(named(_IMAGE_NAMES)), max(arrays, key=lambda name: len(arrays[name].shape)))
    labels = [name for name in named(_LABEL_NAMES) if name != main]
    length = arrays[main].shape[0]
    if unequal := [name for name in labels if arrays[name].shape[0] != length]:
        raise DataError(
            f"{quote_names([main])} has {length:,} rows, and {quote_names(unequal)} has "
            f"{arrays[unequal[0]].shape[0]:,}. They must match."
        )
    names = {main: "image" if len(arrays[main].shape) > 2 else main or "data"}
    if len(labels) == 1:
        names[labels[0]] = "label" if len(arrays[labels[0]].shape) <= 2 else "target"
    names |= {name: name for name in arrays if name not in names and arrays[name].shape[0] == length}
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise DataError(f"Several arrays would be called {quote_names(twice)}. Rename one.")
    return {new: arrays[old] for old, new in names.items()}
