"""Finding the images of each split, and the file that annotates each image."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.dataset.detect.names import is_image_folder
from converter.dataset.detect.splits import is_split, split_rank, splits_among
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.file_names import is_for_people
from converter.dataset.layouts.image_table import Files
from converter.dataset.layouts.images import list_images
from converter.dataset.layouts.matching import Matcher
from converter.dataset.layouts.walk import stem
from converter.errors import DataError, SampleError, quote_names
from converter.schema.class_lists import composed
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.text import EncodingError

CLASS_LIST = re.compile(r"(_?classes|labels)\.txt|.*\.names|_darknet\.labels", re.IGNORECASE)
_DEPTH_PROBED = 3
_FILES_AT_ONCE = 1024


class Kind(NamedTuple):
    """A kind of annotation file."""

    suffix: str
    folders: tuple[str, ...]
    """What their folder is called, in lower case, where they do not lie beside the images."""


def image_folders(folder: Folder) -> dict[str, str]:
    """The folder of each split's images: `images/train/`, `train/images/`, `train/`, `images/` or the top."""

    def within(parent: str) -> str:
        return next(
            (f"{parent}{name}/" for name in folder.look(parent).folders if is_image_folder(name)), parent
        )

    if images := within(""):
        return {split: f"{images}{split}/" for split in splits_among(folder.look(images).folders)} or {
            "": images
        }
    return {split: within(f"{split}/") for split in folder.split_folders} or {"": ""}


def first_images(folder: Folder, top: str, depth: int = _DEPTH_PROBED) -> tuple[str, list[str]]:
    """The first folder from `top` down that holds images, and their names."""
    glance = folder.look(top)
    if glance.images or not depth:
        return top, glance.images
    found = (first_images(folder, f"{top}{name}/", depth - 1) for name in glance.folders[:3])
    return next((each for each in found if each[1]), (top, []))


def annotations_of(folder: Folder, images: str, kind: Kind) -> dict[str, str]:
    """The paths of the annotation files for a folder of images, by their stems."""
    parts = images.split("/")[:-1]
    candidates = []
    for depth in reversed(range(len(parts) + 1)):
        parent, below = (
            "".join(f"{name}/" for name in names) for names in (parts[:depth], parts[depth + 1 :])
        )
        for name in folder.look(parent).folders:
            if name.lower() in kind.folders:
                candidates += [f"{parent}{name}/{images[len(parent) :]}", f"{parent}{name}/{below}"]
    # An empty folder of labels means that there are no objects, and not that another split's apply.
    own = [each for each in candidates if _splits_in(each) == _splits_in(images)]
    for candidate in [*own, images, *candidates]:
        names = [name for name in folder.look(candidate).others if name.lower().endswith(kind.suffix)]
        found = {composed(stem(name)): candidate + name for name in names}
        if found and (
            candidate in own or any(composed(stem(name)) in found for name in folder.look(images).images)
        ):
            return found
    return {}


def _splits_in(path: str) -> list[str]:
    return [name for name in path.split("/") if splits_among([name])]


def examples(folder: Folder, kind: Kind, count: int) -> list[str]:
    """The paths of some annotation files. Beside the images, a stray one is not enough."""
    for top in image_folders(folder).values():
        place, images = first_images(folder, top)
        found = annotations_of(folder, place, kind) if images else {}
        names = [composed(stem(image)) for image in images[:_FILES_AT_ONCE]] if found else []
        matched = [found[name] for name in names if name in found]
        is_apart = any(path.rpartition("/")[0] != place.rstrip("/") for path in matched[:1])
        if matched and (is_apart or 2 * len(matched) >= len(names)):
            return matched[:: max(len(matched) // count, 1)][:count]
    return []


def annotation_paths(folder: Folder, keys: Sequence[str], kind: Kind) -> list[str | None]:
    """The file of each image."""
    by_folder: dict[str, dict[str, str]] = {}
    paths = []
    for key in keys:
        place, slash, name = key.rpartition("/")
        if place not in by_folder:
            by_folder[place] = annotations_of(folder, place + slash, kind)
        paths.append(by_folder[place].get(composed(stem(name))))
    if orphans := _without_images(folder, by_folder):
        folder.warnings.append(f"Annotations without an image were left out: {quote_names(orphans)}.")
    return paths


def _without_images(folder: Folder, by_folder: dict[str, dict[str, str]]) -> list[str]:
    """`by_folder` has the annotation files for each folder of images, by their stems."""
    images = (folder.look(f"{place}/" if place else "").images for place in by_folder)
    stems = {composed(stem(name)) for names in images for name in names}
    orphans = {
        path
        for place, files in by_folder.items()
        for name, path in files.items()
        # A folder that all splits share holds the files of the others too.
        if name not in stems and not _is_about_all(path) and _splits_in(path) == _splits_in(place)
    }
    return sorted(orphans)


def _is_about_all(path: str) -> bool:
    name = path.rpartition("/")[2]
    return is_for_people(name) or is_split(stem(name)) or bool(CLASS_LIST.fullmatch(name))


def parse_files(folder: Folder, paths: Sequence[str | None], parse: Callable[[str], Any]) -> list[Any]:
    """For each path, what `parse` makes of its text, or `{"error": ...}`; None where there is no path."""
    results: list[Any] = [None] * len(paths)
    rows = [row for row, path in enumerate(paths) if path]
    for start in range(0, len(rows), _FILES_AT_ONCE):
        some_rows = rows[start : start + _FILES_AT_ONCE]
        wanted = [paths[row] or "" for row in some_rows]
        sizes, _, places = zip(*folder.tree.look_up(wanted), strict=True)
        for row, path, data in zip(some_rows, wanted, folder.tree.read(wanted, sizes, places), strict=True):
            try:
                if isinstance(data, SampleError):
                    raise data
                results[row] = parse(folder.decode(data, folder.tree.name(path)))
            except EncodingError:
                raise
            except (DataError, ValueError) as error:
                results[row] = {"error": f"its annotation {path} cannot be read: {str(error).rstrip('.')}"}
    return results


def split_lists(folder: Folder, place: str) -> dict[str, str]:
    """Files such as `train.txt` in a folder, by their splits."""
    names = (name for name in folder.look(place).others if name.lower().endswith(".txt"))
    return {name[:-4]: place + name for name in sorted(names, key=split_rank) if is_split(name[:-4])}


def listed_names(folder: Folder, path: str) -> list[str]:
    """The first cell of each line."""
    lines = (line.strip() for line in folder.read_text(path).splitlines())
    return [line if has_image_suffix(line) else re.split(r"\s", line)[0] for line in lines if line]


def images_named(
    folder: Folder, top: str, names: Sequence[Any], source: str, annotations: tuple[str, ...] = ()
) -> Files:
    """The images below `top` that the file `source` names, in its order."""
    if not names:
        raise DataError(f"{source} is empty. List the images of its split there, or remove it.")
    files = list_images(folder, top, annotations=annotations)
    matcher = Matcher(folder.tree, files, folder.options.allow_outside_paths)
    found = matcher.find([name or "(no name)" for name in names], top)
    for row, each in enumerate(found):
        if isinstance(each, SampleError):
            found[row] = SampleError(f"{each.cause} ({source})", each.remedy, str(names[row]))
    images = Files.of(folder.tree, files, found)
    missing = [str(each.key) for each in images.others.values() if isinstance(each, SampleError)]
    if len(missing) == len(names):
        held = quote_names(files.paths(np.arange(min(len(files), 1))))
        raise DataError(
            f"{source} names no image in {folder.tree.name(top)}, which holds {held}. "
            f"It names {quote_names(missing)}."
        )
    folder.warnings += matcher.warnings
    if missing:
        folder.warnings.append(f"{source} names images that are not there: {quote_names(missing)}.")
    return images
