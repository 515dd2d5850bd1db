"""The table of layouts, and finding the one that a tree has."""

from collections.abc import Iterator

from converter.dataset.detect import arrays
from converter.dataset.detect.names import is_image_folder
from converter.dataset.detect.splits import is_split
from converter.dataset.layouts import (
    class_folders,
    coco,
    downloads,
    file_names,
    joined_lists,
    pairs,
    side_table,
    split_labels,
    voc,
    yolo,
)
from converter.dataset.layouts.base import PLAIN, Folder, Layout
from converter.dataset.layouts.image_table import ImageTable
from converter.dataset.layouts.listing import Listing
from converter.dataset.layouts.split_folders import holds_images
from converter.errors import DataError, quote_names
from converter.options import Options
from converter.readers.base import Inventory, Source, Splits
from converter.schema.decisions import Decision
from converter.storage.trees.base import Tree

_TABLE_OPTIONS = {"labels", "group"}


def _array_files(folder: Folder) -> list[str]:
    tops = ["", *(f"{split}/" for split in folder.split_folders)]
    return arrays.array_files(top + name for top in tops for name in folder.look(top).others)


def _holds_arrays(folder: Folder) -> str | None:
    names = _array_files(folder)
    return (
        f"it has {quote_names(names)} and no images" if names and not holds_images(folder.tree, "") else None
    )


def _arrays(folder: Folder) -> Inventory:
    return arrays.find_in_tree(folder.tree, _array_files(folder))


def _read_arrays(folder: Folder) -> Source:
    return _arrays(folder).open(folder.split, {})


LAYOUTS = [
    Layout("coco", coco.given_as_table, coco.read, coco.splits, {"config", "labels"}),
    Layout("lists", split_labels.given_as_table, split_labels.read, split_labels.splits, {"labels"}),
    Layout(PLAIN, side_table.named_or_at_the_top, side_table.read, takes=_TABLE_OPTIONS),
    Layout("coco", coco.recognise, coco.read, coco.splits, {"config"}),
    Layout("yolo", yolo.recognise, yolo.read, yolo.splits),
    Layout("voc", voc.recognise, voc.read, voc.splits, {"config"}),
    Layout("pairs", pairs.recognise, pairs.read, pairs.splits),
    Layout("lists", split_labels.recognise, split_labels.read, split_labels.splits),
    Layout("lists", joined_lists.recognise, joined_lists.read, joined_lists.splits, {"group"}),
    Layout("img2dataset", downloads.recognise, downloads.read),
    Layout("arrays", _holds_arrays, _read_arrays, lambda folder: list(_arrays(folder).splits)),
    Layout(PLAIN, side_table.anywhere, side_table.read, takes=_TABLE_OPTIONS, needs_walk=True),
    Layout(PLAIN, class_folders.recognise, class_folders.read),
]
"""In the order in which they are tried. The last takes any tree."""


def find_in_tree(tree: Tree, options: Options, listing: bytes | None, table: str | None = None) -> Inventory:
    """`table` is the location of a table that is the SOURCE itself."""
    saved = Listing.from_bytes(listing) if listing else None
    wanted = (saved.layout or PLAIN) if saved else PLAIN if options.from_ == "folder" else options.from_
    layouts = [layout for layout in LAYOUTS if layout.name == wanted] or LAYOUTS
    top = Folder(tree, options, saved, table or options.labels, saved.split if saved else "")
    candidates = list(_candidates(top, layouts))
    layout, root, folder, _ = _first_recognised(tree, [each for each in candidates if not each[0].needs_walk])
    # A split that this layout leaves to the plain reading, as ImageNet's train, lies in the same folder.
    later = layouts[layouts.index(layout) + 1 :]
    candidates = [
        (each[0], root, folder) if each[0].name == PLAIN and each[0] in later else each for each in candidates
    ]
    if saved:
        splits = [saved.split if saved.layout else options.split or ""]
    else:
        splits = [] if table and layout.name == PLAIN else layout.splits(folder)

    def open_split(split: str, _: Splits) -> Source:
        for _layout, _root, each in candidates:
            each.split, each.digests, each.warnings = split, [], []
        layout, root, folder, evidence = _first_recognised(tree, candidates)
        source = layout.read(folder)
        folder.forget()
        source.format = "archive" if tree.is_archive and layout.name == PLAIN else layout.name
        decisions = [Decision(*each) for each in saved.decisions] if saved else list(inventory.decisions)
        if not saved and layout.name not in (PLAIN, wanted):
            decisions.insert(0, Decision(f"The layout is {layout.name}", evidence, "--from imagefolder"))
        if isinstance(source, ImageTable):
            files = source.images.listing
            files.layout, files.root, files.split = layout.name, root, split
            files.decisions = [list(vars(each).values()) for each in decisions]
            if options.no_labels and layout.name not in (PLAIN, "pairs", "img2dataset"):
                source.keep_only(["image"])
        source.decisions = [*decisions, *source.decisions]
        inventory.takes = _options_taken(layout, table)
        return source

    inventory = Inventory(
        open_split, dict.fromkeys(filter(None, splits), ()), takes=_options_taken(layout, table)
    )
    is_obvious = all(map(is_split, splits))
    if not saved and layout.name == PLAIN and splits:
        option = "give one of them as SOURCE" if is_obvious else "--from imagefolder"
        what = f"The top folders {quote_names(splits)} are splits"
        inventory.decisions.append(Decision(what, "they are named so", option, is_obvious))
    is_guess = not saved and wanted is None and layout.name != "arrays" and not table
    inventory.has_plain_reading = is_guess and len(splits) > 1 and not (is_obvious and top.split_folders)
    return inventory


def _options_taken(layout: Layout, table: str | None) -> set[str]:
    return {"encoding", *layout.takes} - ({"labels"} if table else set())


def _candidates(top: Folder, layouts: list[Layout]) -> Iterator[tuple[Layout, str, Folder]]:
    """Each layout with a folder to try it on. Downloads are often wrapped in a folder of their name."""
    roots = [top.saved.root] if top.saved and top.saved.layout else _wrappers(top)
    folders = {root: top.below(root) if root else top for root in roots}
    # A lone folder on a disk is one class, as in torchvision.
    plain_root = roots[-1] if top.tree.is_archive else roots[0]
    # A dataset begins where there are files of its own, such as a list of classes.
    first = next(
        (place for place, root in enumerate(roots[:-1]) if _has_own_files(top, root)), len(roots) - 1
    )
    for layout in layouts:
        for root in [plain_root] if layout.name == PLAIN else roots[first:]:
            yield layout, root, folders[root]


def _has_own_files(folder: Folder, root: str) -> bool:
    return not all(map(file_names.is_for_people, folder.look(root).others))


def _wrappers(folder: Folder) -> list[str]:
    """The top, and each lone folder within the one before it."""
    roots = [""]
    while True:
        folders, images, others = folder.look(roots[-1])
        if (
            len(folders) != 1
            or images
            or is_split(folders[0])
            or not all(map(file_names.is_harmless, others))
        ):
            return roots
        inner = folder.look(f"{roots[-1]}{folders[0]}/")
        has_table = any(name.lower().endswith(file_names.TABLE_SUFFIXES) for name in inner.others)
        if roots[-1] and inner.images and not has_table and not is_image_folder(folders[0]):
            return roots  # That folder is the one class.
        roots.append(f"{roots[-1]}{folders[0]}/")


def _first_recognised(
    tree: Tree, candidates: list[tuple[Layout, str, Folder]]
) -> tuple[Layout, str, Folder, str]:
    for layout, root, folder in candidates:
        if evidence := layout.recognise(folder):
            return layout, root, folder, evidence
    raise DataError(
        f"{tree.name('')} does not have the layout {candidates[0][0].name}, which docs/layouts.md describes. "
        "Check the path, or leave out --from."
    )
