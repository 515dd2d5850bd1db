"""Images with masks, depth maps or other images of the same scene, matched by name."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from converter.dataset.columns.tables import joined_column
from converter.dataset.detect import masks
from converter.dataset.detect.names import can_only_name_a_mask
from converter.dataset.layouts.annotation_files import first_images, listed_names, split_lists
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.class_folders import add_labels_on_request
from converter.dataset.layouts.image_table import Files, ImageTable
from converter.dataset.layouts.images import list_images_in
from converter.dataset.layouts.list_files import plain_rows, table_without_header
from converter.dataset.layouts.listing import Listing
from converter.dataset.layouts.pair_folders import Role, are_named_as_pair, roles_by_split
from converter.dataset.layouts.pair_names import (
    mask_ending,
    match_names,
    names_depth,
    names_mask_or_depth,
    words_in,
)
from converter.dataset.layouts.walk import bare_name, stem
from converter.errors import DataError, SampleError, field_option, quote_names
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.storage.formats.signatures import has_image_suffix

_NAMES_PROBED = 2000


def recognise(folder: Folder) -> str | None:
    is_asked = folder.options.from_ == "pairs" or folder.saved is not None
    for main, *others in roles_by_split(folder).values():
        names = first_images(folder, main.path)[1]
        if not others and (ending := _ending_in_one_folder(names[:_NAMES_PROBED])):
            return f"images have files that end in {quote_names([ending])} beside them"
        for other in others:
            if (is_asked or are_named_as_pair(main, other)) and _have_files_in(folder, names, other):
                return f"the names in {quote_names([main.path, other.path])} match"
    return None


def _have_files_in(folder: Folder, images: list[str], role: Role) -> bool:
    theirs = first_images(folder, role.path)[1][:_NAMES_PROBED]
    return any(
        4 * len(rows) >= min(len(images), len(theirs)) for rows in match_names(images, theirs).values()
    )


def _ending_in_one_folder(names: Sequence[str]) -> str | None:
    others = [name for name in names if mask_ending(name)]
    images = [name for name in names if not mask_ending(name)] if others else []
    matched = max(map(len, match_names(images, others).values()), default=0)
    return mask_ending(others[0]) if matched and 2 * matched >= len(images) else None


def _split_lists(folder: Folder) -> dict[str, str]:
    """Where the folders are no splits, files such as `train.txt` may be."""
    if "" not in roles_by_split(folder):
        return {}
    places = ["", *(f"{name}/" for name in folder.look("").folders)]
    return next(filter(None, (split_lists(folder, place) for place in places)), {})


def splits(folder: Folder) -> list[str]:
    return list(filter(None, _split_lists(folder) or roles_by_split(folder)))


def read(folder: Folder) -> ImageTable:
    lists = _split_lists(folder)
    main, *others = roles_by_split(folder)["" if lists else folder.split]
    files = list_images_in(folder, [role.path for role in (main, *others)])
    paths = files.paths(np.arange(len(files)))
    own = [place for place, path in enumerate(paths) if path.startswith(main.path)]
    if not others:
        own = [place for place in own if not mask_ending(paths[place])]
    columns = [column for role in others or [main] for column in _paired(paths, own, main, role)]
    used = {*own, *(place for _, paired in columns for place in paired.values())}
    if lists:
        table = _of_list(folder, files, own, lists)
    else:
        table = ImageTable(folder, Files(folder.tree, files, np.array(own, np.int64)))
    for name, paired in columns:
        _add(table, name, paired)
    _account(table, folder, [path for place, path in enumerate(paths) if place not in used])
    if lists and not folder.options.no_labels:
        _add_list_columns(table, folder, lists[folder.split])
    add_labels_on_request(table, folder, main.path, is_quiet=True)
    return table


def _paired(paths: list[str], own: list[int], main: Role, role: Role) -> Iterator[tuple[str, dict[int, int]]]:
    """A name for each kind of file in a folder, with the file of each image. Both are places in `paths`."""
    places = [place for place, path in enumerate(paths) if path.startswith(role.path)]
    if role == main:
        places = [place for place in places if mask_ending(paths[place])]
    found = match_names(
        [paths[place].removeprefix(main.path) for place in own],
        [paths[place].removeprefix(role.path) for place in places],
    )
    most = max(map(len, found.values()), default=0)
    endings = [ending for ending, rows in found.items() if 2 * len(rows) >= most]
    # Of Cityscapes' masks, `labelIds` is the one to train on.
    for ending in sorted(endings, key=lambda each: ("labelid" not in each.lower(), each)):
        words = [] if role == main else list(role.words)
        if role == main or len(endings) > 1:
            words += [word for word in words_in(ending) if word not in words]
        yield "_".join(words) or "other", {own[row]: places[place] for row, place in found[ending].items()}


def _of_list(folder: Folder, files: Listing, own: list[int], lists: dict[str, str]) -> ImageTable:
    """The images that the chosen split's list names."""
    path = lists[folder.split]
    places = dict(zip(map(bare_name, files.paths(np.array(own, np.int64))), own, strict=True))
    found = {
        split: [_place(name, places, each) for name in listed_names(folder, each)]
        for split, each in lists.items()
    }
    if len(places) < len(own) or not any(isinstance(each, int) for each in found[folder.split]):
        raise DataError(
            f"{path} is named like a split, and does not tell which images it means. Give each image a name "
            "of its own and list those, or move the list away."
        )
    table = ImageTable(folder, Files.of(folder.tree, files, found[folder.split]))
    listed = [each for split in found.values() for each in split if isinstance(each, int)]
    if len(unlisted := np.setdiff1d(own, listed)):
        names = quote_names(files.paths(unlisted[:3]), len(unlisted))
        table.warnings.append(f"Images that no split lists were left out: {names}.")
    what = f"{path} lists the images of {folder.split!r}"
    table.decisions.append(Decision(what, "it is named so", "move it away", obvious=True))
    return table


def _place(line: str, places: dict[str, int], path: str) -> int | SampleError:
    """The line may also name the image's mask."""
    first = line.split()[0]
    name = (first if has_image_suffix(first) else line).replace("\\", "/").rpartition("/")[2]
    missing = SampleError(
        f"{path} names it, and there is no such image", "Restore it, or mend the list.", name
    )
    return places.get(stem(name) if has_image_suffix(name) else name, missing)


def _add_list_columns(table: ImageTable, folder: Folder, path: str) -> None:
    """The numbers after each name, as Oxford's pets have them."""
    rows = plain_rows(folder.read_text(path))
    if len(rows) == table.length and all(cell.isdecimal() for row in rows for cell in row[1:]):
        listed = table_without_header(rows, path)
        for name in list(listed.columns)[1:]:
            table.add(name, *joined_column([listed], name))


def _add(table: ImageTable, name: str, paired: dict[int, int]) -> None:
    images = table.images
    missing = SampleError(f"no file in {name!r} matches its name", "Add the file, or remove the image.")
    found = [paired.get(place, missing) for place in images.places(np.arange(table.length)).tolist()]
    column = Files.of(images.tree, images.listing, found)
    is_paired = column.places(np.arange(table.length)) >= 0
    field = _field(name, column.take(np.flatnonzero(is_paired)[:4]), table)
    table.add(field.name, field, column)
    if len(lacking := np.flatnonzero(~is_paired)):
        keys = quote_names(images.keys(lacking[:3]), len(lacking))
        table.warnings.append(f"Images without a file for {field.name!r} are bad samples: {keys}.")


def _field(name: str, examples: list[Any], table: ImageTable) -> Field:
    is_depth = names_depth(name)
    verdict = masks.judge("mask" if is_depth else name, examples, may_have_colours=not is_depth)
    is_mask = verdict.is_mask and (names_mask_or_depth(name) or "gt" in name)
    is_for_viewing = "color" in name and not can_only_name_a_mask(name)
    if is_mask and not is_depth and not is_for_viewing and "mask" not in table.columns:
        name = "mask"
    name = name.removeprefix("gt_fine_")
    if name in ("depths", "targets"):
        name = name.removesuffix("s")
    while name in table.columns:
        name += "_"
    if is_mask:
        evidence = "depths must not be blended or rounded" if is_depth else verdict.evidence
        option = field_option(f"{name}:image")
        table.decisions.append(Decision(f"{name!r} is a mask", evidence, option, obvious=not is_depth))
    return Field(name, "mask" if is_mask else "image")


def _account(table: ImageTable, folder: Folder, unused: list[str]) -> None:
    if len(table.columns) == 1:
        if unused and not folder.split:
            raise DataError(
                f"No names in {folder.tree.name('')} match, such as {quote_names(unused)}. "
                "Pair the files in a table, and give it with --labels."
            )
        table.warnings.append(
            "The images of this split have no masks or other files, unlike those of another."
        )
    if unused:
        table.ignored_files += len(unused)
        table.warnings.append(f"Files that match no image were left out: {quote_names(unused)}.")
    counts = Counter(stem(key) for key in table.images.keys(np.arange(table.length)))
    if repeated := [name for name, count in counts.items() if count > 1]:
        table.warnings.append(
            f"Several images have one name, and only the last has its pair: {quote_names(repeated)}."
        )
