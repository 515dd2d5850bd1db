"""The table of layouts, and finding the one that a tree has."""

from collections.abc import Callable

from converter import storage
from converter.decisions import Decision
from converter.errors import DataError, printable
from converter.formats import tar
from converter.formats.signatures import has_image_suffix
from converter.interpret.splits import is_split
from converter.layouts import class_folders, file_names, side_table
from converter.layouts.base import Folder, Layout
from converter.layouts.image_table import ImageTable
from converter.layouts.listing import Listing
from converter.options import Options
from converter.readers.base import Inventory, Source, Splits
from converter.trees.base import Contents, Tree
from converter.trees.folders import folder_tree
from converter.trees.tar_files import find_tars
from converter.trees.tars import TarTree
from converter.trees.zips import ZipTree
from converter.wording import few

PLAIN = "imagefolder"

LAYOUTS = [
    Layout(PLAIN, side_table.named_or_at_the_top, side_table.read, takes={"labels"}),
    Layout(PLAIN, side_table.anywhere, side_table.read, takes={"labels"}, needs_walk=True),
    Layout(PLAIN, class_folders.recognise, class_folders.read),
]
"""In the order in which they are tried. The last takes any tree."""


def find_in_folder(origin: str, options: Options, listing: bytes | None) -> Inventory:
    is_folder = storage.is_folder(origin)
    return find_in_tree(folder_tree(origin) if is_folder else _archive(origin, options), options, listing)


def find_in_archive(origin: str, options: Options, listing: bytes | None) -> Inventory:
    return find_in_tree(_archive(origin, options), options, listing)


def find_in_tree(tree: Tree, options: Options, listing: bytes | None) -> Inventory:
    saved = Listing.from_bytes(listing) if listing else None
    folder = Folder(tree, options, saved)
    wanted = (saved.layout or PLAIN) if saved else PLAIN if options.from_ == "folder" else options.from_
    layouts = [layout for layout in LAYOUTS if layout.name == wanted] or LAYOUTS
    layout = _recognised(folder, [each for each in layouts if not each.needs_walk])[0]
    splits = [saved.split or options.split or ""] if saved else layout.splits(folder)
    if saved and saved.layout and not saved.split:
        splits = []

    def open_split(split: str, _: Splits) -> Source:
        folder.split = split
        layout, evidence = _recognised(folder, layouts)
        source = layout.read(folder)
        source.format = "archive" if tree.is_archive and layout.name == PLAIN else layout.name
        decisions = [Decision(*each) for each in saved.decisions] if saved else []
        if not saved and layout.name not in (PLAIN, wanted):
            decisions.append(Decision(f"The layout is {layout.name}", evidence, "--from imagefolder"))
        decisions += inventory.decisions
        if isinstance(source, ImageTable):
            files = source.images.listing
            files.layout, files.split = layout.name, split
            files.decisions = [list(vars(each).values()) for each in decisions]
        source.decisions = [*decisions, *source.decisions]
        return source

    inventory = Inventory(
        open_split, dict.fromkeys(filter(None, splits), ()), takes={"encoding", *layout.takes}
    )
    if not saved and layout.name == PLAIN and splits:
        is_obvious = all(map(is_split, splits))
        option = "give one of them as SOURCE" if is_obvious else "--from imagefolder"
        what = f"The top folders {few(splits)} are splits"
        inventory.decisions.append(Decision(what, "they are named so", option, is_obvious))
        inventory.has_plain_reading = not is_obvious and wanted != PLAIN
    return inventory


def _recognised(folder: Folder, layouts: list[Layout]) -> tuple[Layout, str]:
    for layout in layouts:
        if evidence := layout.recognise(folder):
            return layout, evidence
    raise DataError(
        f"{folder.tree.name('')} does not have the layout {layouts[0].name}. "
        "Check the path, or leave out --from."
    )


def _archive(origin: str, options: Options) -> Tree:
    if storage.is_folder(origin):
        return TarTree(origin, find_tars(origin), _top_of_dataset)
    file = storage.RandomFile(origin)
    head = file.read(0, min(file.size, tar.BLOCK))
    if tar.is_tar(head):
        return TarTree(origin, None, _top_of_dataset)
    if head.startswith(b"PK"):
        return ZipTree(file, options.encoding, _top_of_dataset)
    raise DataError(f"{printable(origin)} is neither a zip nor a plain tar. Unpack it, and give the folder.")


def _top_of_dataset(contents: Callable[[str], Contents]) -> str:
    """Archives usually wrap a dataset in a folder of its name."""
    top = ""
    while True:
        folders, files, _ = contents(top)
        shown = [name for name in folders if not file_names.is_hidden(name)]
        if len(shown) != 1 or is_split(shown[0]) or not all(map(file_names.is_harmless, files)):
            return top
        names = contents(f"{top}{shown[0]}/").files
        has_table = any(name.lower().endswith(file_names.TABLE_SUFFIXES) for name in names)
        if top and any(map(has_image_suffix, names)) and not has_table:
            return top  # That folder is the one class.
        top += shown[0] + "/"
