"""Where a dataset begins in what was given, and whether it is a folder of images at all."""

from __future__ import annotations

import posixpath
import re
import weakref

import numpy as np
import xxhash

from converter import storage
from converter.dataset.columns.tables import joined_column, load_table, read_table_file, settle_names
from converter.dataset.detect import arrays
from converter.dataset.detect import files as named
from converter.dataset.detect.names import is_image_folder
from converter.dataset.detect.splits import is_split, kind_of, split_rank, split_words
from converter.dataset.reading.folder import Folder
from converter.errors import DataError, quote_names
from converter.options import Options
from converter.readers.annotations.parsers import is_coco, parser_for
from converter.readers.arrays import PICKLE_REMEDY
from converter.readers.base import Inventory, Source
from converter.readers.tables.source import TableSource
from converter.readers.tables.table import Cells, Table
from converter.schema.fields import Field
from converter.schema.manifest import fingerprint
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.text import decode_text
from converter.storage.trees.base import Tree
from converter.storage.trees.mounted import MountedTree
from converter.storage.trees.tars import TarTree
from converter.storage.trees.unpacking import unpacked

_VALUES_PROBED = 200
_DEPTH_PROBED = 3
_PICTURES_IN_A_README = 8
_END_BYTES = 1 << 18


def with_zips_opened(tree: Tree, options: Options) -> Tree:
    """Beside loose images, a zip is a stray file. Looking into a tar would cost each worker a pass."""
    if isinstance(tree, TarTree):
        return tree
    inner = tree
    while len((contents := inner.contents("")).folders) == 1 and not contents.files and tree.is_archive:
        inner = inner.below(f"{contents.folders[0]}/")
    zips = [name for name in contents.files if name[-4:].lower() == ".zip" and not name.startswith(".")]
    return tree if not zips or _holds_images(inner, "") else MountedTree(inner, zips, options.encoding)


def _subfolders(tree: Tree, folder: str) -> list[str]:
    return sorted(name for name in tree.contents(folder).folders if not named.is_hidden_folder(name))


def _holds_images(tree: Tree, folder: str, depth: int = _DEPTH_PROBED) -> bool:
    """Judged by the folder and its first subfolders."""
    if any(map(has_image_suffix, tree.contents(folder).files)):
        return True
    return any(
        _holds_images(tree, f"{folder}{name}/", depth - 1)
        for name in _subfolders(tree, folder)[: 4 * bool(depth)]
    )


def _begins_with(pattern: str, folder: str) -> bool:
    """`{label}_lmdb/*` means that folder. A bare `{label}/*` would match any, and so does not."""
    first, slash, _ = pattern.partition("/")
    words = re.split(r"\{[^}]*}|\*", first)
    is_spelled = any(map(str.isalnum, "".join(words)))
    matches = is_spelled and re.fullmatch(".*".join(map(re.escape, words)), folder)
    return bool(slash and (first == folder or matches))


def wrapper(tree: Tree, options: Options) -> str:
    """The lone folders around all that an archive holds, unless the user's patterns begin with them."""
    patterns = [each.partition("=")[2] for each in options.files] + [*options.labels, *options.ignore]
    root = ""
    while tree.is_archive:
        folders, files = _subfolders(tree, root), tree.contents(root).files
        if (
            len(folders) != 1
            or is_split(folders[0])
            or not all(named.is_for_people(each) or named.is_hidden_file(each) for each in files)
        ):
            break
        inner = tree.contents(f"{root}{folders[0]}/").files
        is_only_images = inner and all(has_image_suffix(each) or named.is_hidden_file(each) for each in inner)
        # Within a wrapper, a lone folder of images is the one class.
        if any(_begins_with(each, folders[0]) for each in patterns) or (
            root and is_only_images and not is_image_folder(folders[0])
        ):
            break
        root += f"{folders[0]}/"
    return root


def lies_apart(location: str) -> bool:
    """Whether a file of annotations lies in a folder of its own, beside that of the images."""
    return posixpath.basename(posixpath.dirname(location)).lower() == "annotations"


def other_dataset(folder: Folder) -> Inventory | None:
    """For a folder whose data are arrays or RecordIO, beside a few pictures at most.

    Raises if it has no data.
    """
    listing, tree = folder.listing, folder.tree
    images = int((listing.image_ends - listing.bounds[:-1]).sum())
    if images > _PICTURES_IN_A_README or (folder.options.labels and images):
        return None
    paths = listing.paths(np.arange(min(len(listing), 10_000)))
    records = [
        each
        for each in listing.outputs
        if each.endswith(".rec") and (not images or f"{each[:-4]}.manifest.json" not in listing.outputs)
    ]
    if records and not images:
        return _of_records(tree, records, folder.options)
    if images or (folder.options.allow_outside_paths and paths):
        return None
    if found := arrays.array_files(paths):
        return arrays.find_in_tree(tree, found)
    held = [*(each for each in paths if not named.is_for_people(each)), *listing.outputs]
    if any(map(named.is_pickle, held)):
        raise DataError(f"{tree.name('')} holds pickles, such as {quote_names(held)}. {PICKLE_REMEDY}")
    is_packed = tree.is_archive and held
    remedy = "Unpack it, and give the folder." if is_packed else "Check the path, or give --from."
    raise DataError(
        f"There are no images in {tree.name('')}.{f' It holds {quote_names(held)}.' * bool(held)} {remedy}"
    )


def _of_records(tree: Tree, paths: list[str], options: Options) -> Inventory:
    from converter.readers.recordio import RecordIOSource
    from converter.readers.recordio.source import SIDE_SUFFIXES
    from converter.storage.formats.recordio import side_file

    class FoundRecordIO(RecordIOSource):
        def listing(self) -> None:
            """A job's workers would take the list of records for the folder's list of files."""

    splits = {
        split_words(named.bare_name(path))[0] if kind_of(named.bare_name(path)) else "": path
        for path in paths
    }
    if len(paths) > 1 and (len(splits) < len(paths) or "" in splits):
        raise DataError(f"{tree.name('')} holds {quote_names(paths)}. Give those that you mean as SOURCE.")

    def open_split(split: str, _: object) -> Source:
        path = splits[split]
        if not tree.is_archive:
            return FoundRecordIO(storage.join(tree.location, path), None, encoding=options.encoding)
        own = list(filter(tree.holds, [path, *(side_file(path, each) for each in SIDE_SUFFIXES)]))
        copies = unpacked(tree, own)
        source = FoundRecordIO(f"{copies.name}/{named.base_name(path)}", None, encoding=options.encoding)
        weakref.finalize(source, copies.cleanup)
        # Each process has its own copy, and all must take it for the same source.
        source.fingerprint = fingerprint([list(map(int, each[:2])) for each in tree.look_up(own)])
        source.paths, source.shareable = [tree.location], False
        return source

    return Inventory(
        open_split, dict.fromkeys(sorted(filter(None, splits), key=split_rank), ()), takes={"encoding"}
    )


def table_without_images(location: str, options: Options) -> Source | None:
    """A table or a text file as the SOURCE. None if it names image files, which then are the samples."""
    data = read_table_file(location)
    ends = (data[:_END_BYTES] + data[-_END_BYTES:]).replace(b"\0", b"").decode(errors="replace")
    if ends.lstrip("\ufeff\ufffd \r\n")[:1] in "{[<" and (is_coco([ends]) or parser_for([ends])):
        return None
    is_prose = location.lower().endswith(".txt")
    table = (
        _lines(decode_text(data, location, options.encoding), location)
        if is_prose
        else load_table(data, location, options)
    )
    if any(_names_images(cells.values, is_prose) for cells in table.columns.values()):
        return None
    settle_names([table])
    source = TableSource(len(table))
    for name in table.columns:
        source.add(name, *joined_column([table], name))
    source.paths, source.fingerprint = [location], fingerprint([xxhash.xxh3_128_hexdigest(data)])
    source.warnings, source.decisions = table.warnings, table.decisions
    return source


def _lines(text: str, location: str) -> Table:
    """Each line that is not blank is a sample."""
    lines = [line for line in re.split(r"\r\n?|\n", text) if line.strip()]
    return Table(
        location, {"text": Cells.of(lines)}, np.arange(len(lines)), fields={"text": Field("text", "text")}
    )


def _names_images(values: list[object], is_line: bool) -> bool:
    firsts = (each[0] if isinstance(each, list) and each else each for each in values[:_VALUES_PROBED])
    texts = [value for value in firsts if isinstance(value, str)]
    # In a list, the path is followed by a label or by boxes.
    cells = (
        re.split(r"[\s,;]", text.strip())[0] if is_line and not has_image_suffix(text) else text
        for text in texts
    )
    return 2 * sum(has_image_suffix(cell.strip()) and "://" not in cell for cell in cells) > len(texts)
