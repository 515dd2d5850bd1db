"""COCO: a JSON file for each split and kind of annotation, laid out officially, by Roboflow or likewise."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from converter import class_lists
from converter.decisions import Decision
from converter.errors import DataError, SampleError
from converter.interpret.names import is_image_folder, mirrored_places
from converter.interpret.requests import Requests
from converter.interpret.splits import matching_split, split_rank, splits_among
from converter.layouts.annotation_files import first_images, images_named
from converter.layouts.base import Folder
from converter.layouts.image_table import ImageTable
from converter.layouts.images import note_unnamed_images
from converter.layouts.objects import Objects, add_objects, wants_masks
from converter.readers.base import choose_config
from converter.readers.tables.table import Cells
from converter.schema import Field
from converter.wording import counted, few, some

if TYPE_CHECKING:
    from converter.formats.coco import Annotation, Category, Dataset

_USUAL_NAME = re.compile(r"(instances|captions|person_keypoints|image_info|stuff|panoptic)_.*|.*\.coco")
_SPLIT_IN_NAME = re.compile(
    r"(.*?)[-_. ]*(?<![a-z])((?:train|val|test)(?:ing|id|idation|val)?(?![a-z]).*)", re.I
)
_MOST_FILES_IN_A_FOLDER = 40
_DEFAULT_CONFIG = "instances"


class _File(NamedTuple):
    path: str | None
    """None for the one that the user gave."""
    name: str
    config: str
    split: str


def given_as_table(folder: Folder) -> str | None:
    is_coco = folder.table and folder.table.lower().endswith(".json") and _is_coco(folder.peek_at_table())
    return "the table is in COCO's format" if is_coco else None


def recognise(folder: Folder) -> str | None:
    files = [] if folder.table else _files(folder)
    return f"it has {some(each.name for each in files)}" if files else None


def _is_coco(data: bytes) -> bool:
    def has(key: str) -> bool:
        return any(f'"{key}"'.encode(form) in data for form in ("utf-8", "utf-16-le"))

    return has("images") and has("id") and ((has("annotations") and has("image_id")) or has("categories"))


def _files(folder: Folder) -> list[_File]:
    if folder.table and folder.table.lower().endswith(".json"):
        return [_described(None, posixpath.basename(folder.table), "")]
    tops = folder.look("").folders
    places = {"": "", **{f"{name}/": name for name in splits_among(tops)}}
    for parent, split in list(places.items()):
        inner = (name for name in folder.look(parent).folders if name.lower().startswith("annotation"))
        places |= {f"{parent}{name}/": split for name in inner}
    files = []
    for place, split in places.items():
        names = [name for name in folder.look(place).others if name.lower().endswith(".json")]
        for name in names:
            may_be = len(names) <= _MOST_FILES_IN_A_FOLDER
            if _USUAL_NAME.fullmatch(name[:-5]) or (may_be and _is_coco(folder.peek(place + name))):
                files.append(_described(place + name, name, split))
    return files


def _described(path: str | None, name: str, split: str) -> _File:
    config = name[:-5].removesuffix(".coco").removesuffix("_default")
    if match := _SPLIT_IN_NAME.fullmatch(config):
        config, split = match[1], split or re.sub(r"[-_.]+(coco|annotations?|labels)$", "", match[2])
    config = re.sub(r"[-_.]*(coco|annotations?|labels)[-_.]*", "", config, flags=re.I)
    return _File(path, path or name, config or _DEFAULT_CONFIG, split)


def _chosen_files(folder: Folder) -> tuple[dict[str, _File], list[str]]:
    """The file of each split, and the other configs."""
    files = _files(folder)
    configs = sorted({each.config for each in files})
    usual = [each for each in configs if each == _DEFAULT_CONFIG] or [
        each for each in configs if each != "image_info"
    ]
    wanted = folder.options.config or (usual[0] if len(usual) == 1 else None)
    wanted = "person_keypoints" if wanted == "keypoints" and wanted not in configs else wanted
    config = choose_config(folder.tree.name(""), configs, wanted)
    chosen: dict[str, _File] = {}
    for each in sorted(
        (each for each in files if each.config == config), key=lambda each: split_rank(each.split)
    ):
        if chosen.setdefault(each.split, each) != each or ("" in chosen and len(chosen) > 1):
            raise DataError(
                f"{few([*(file.name for file in chosen.values()), each.name])} may annotate the same "
                "images. Choose one with --labels."
            )
    return chosen, [each for each in configs if each != config]


def _own_folder(folder: Folder, split: str) -> str | None:
    for parent in ("", *(f"{name}/" for name in folder.look("").folders if is_image_folder(name))):
        if split and (name := matching_split(folder.look(parent).folders, split.replace("-dev", ""))):
            return f"{parent}{name}/"
    return None


def splits(folder: Folder) -> list[str]:
    """People download the annotations of all splits, and the images of some."""
    names = list(filter(None, _chosen_files(folder)[0]))
    return [name for name in names if _own_folder(folder, name)] or names


def read(folder: Folder) -> ImageTable:
    from converter.formats import coco

    files, other_configs = _chosen_files(folder)
    file = files[folder.split]
    dataset = coco.decode(_text(folder, file), coco.Dataset, file.name)
    if any(len(each.segments_info) for each in dataset.annotations[:1]):
        raise DataError(f"{file.name} is panoptic, which converter does not read. Choose another --config.")
    if not dataset.images:
        raise DataError(f"{file.name} lists no images. Choose another split.")
    names = [each.file_name or each.coco_url.rpartition("/")[2] for each in dataset.images]
    images = images_named(folder, _image_folder(folder, file, names[0]), names, file.name, (".json",))
    rows, annotations = _by_image(folder, dataset, file)
    counts = np.bincount(rows, minlength=len(names))
    has_captions = any(each.caption is not None for each in annotations[:1])
    objects = None
    if not has_captions and (annotations or file.config != "image_info"):
        others = (each for each in files.values() if each != file)
        categories = {
            each: dataset.categories
            if each == file
            else coco.decode(_text(folder, each), coco.Categories, each.name).categories
            for each in (file, *others)
        }
        classes = class_lists.merged(_names(_real(categories[each])) for each in files.values())
        objects = _objects(dataset, annotations, rows, counts, classes, wants_masks(folder.options))
    table = ImageTable(folder, images)
    if objects:
        add_objects(table, objects, Requests(folder.options))
    if has_captions:
        ends = np.cumsum(counts).tolist()
        lists = [
            [each.caption for each in annotations[end - count : end]]
            for count, end in zip(counts.tolist(), ends, strict=True)
        ]
        table.add("captions", Field("captions", "json"), Cells.of(lists))
    ids = [each.id for each in dataset.images]
    is_number = all(isinstance(each, int) for each in ids)
    table.add(
        "image_id",
        Field("image_id", "int" if is_number else "text"),
        Cells.of(ids if is_number else list(map(str, ids))),
    )
    if len(files) == 1 or _own_folder(folder, file.split):
        note_unnamed_images(table, file.name)
    if other_configs and not folder.options.config:
        evidence = f"there are also {few(other_configs)}"
        table.decisions.append(Decision(f"The annotations are {file.config!r}", evidence, "--config NAME"))
    return table


def _text(folder: Folder, file: _File) -> str:
    if file.path is not None:
        return folder.read_text(file.path)
    return folder.decode(folder.noted(folder.peek_at_table()), file.name)


def _image_folder(folder: Folder, file: _File, example: str) -> str:
    beside = posixpath.dirname(file.path or "") + "/" if "/" in (file.path or "") else ""
    parents = [each for each in (_own_folder(folder, file.split), beside, "") if each is not None]
    places = [
        place
        for parent in parents
        for place in (
            parent,
            *(f"{parent}{name}/" for name in folder.look(parent).folders if is_image_folder(name)),
        )
    ]
    exact = (
        place for place in places if folder.tree.holds(posixpath.normpath(place + example.replace("\\", "/")))
    )
    return next(chain(exact, (place for place in places if first_images(folder, place)[1]), [""]))


def _by_image(folder: Folder, dataset: Dataset, file: _File) -> tuple[Any, list[Annotation]]:
    """The annotations in the order of their images, and within an image in the file's, with their rows."""
    row_of = {str(each.id): row for row, each in enumerate(dataset.images)}
    if len(row_of) < len(dataset.images):
        raise DataError(
            f"{file.name} gives several images the same id, so their annotations cannot be told apart. "
            "Mend it."
        )
    # Some tools write an id as a number in one place, and as text in another.
    known: dict[Any, int] = {
        form: row for row, each in enumerate(dataset.images) for form in (each.id, str(each.id))
    }
    known |= {int(each): row for each, row in row_of.items() if each.isdecimal() and int(each) not in known}
    rows = np.array([known.get(each.image_id, -1) for each in dataset.annotations], np.int64)
    if strays := int((rows < 0).sum()):
        folder.warnings.append(
            f"{file.name} has {counted(strays, 'annotation')} of images that it does not list."
        )
    order = np.argsort(rows, kind="stable")[strays:]
    return rows[order], [dataset.annotations[place] for place in order.tolist()]


def _real(categories: Sequence[Category]) -> list[Category]:
    """In the order of their ids. Roboflow adds the id 0 as a parent of the others."""
    ordered = sorted(categories, key=lambda each: (len(str(each.id)), str(each.id)))
    is_parent = len(ordered) > 1 and ordered[0].id == 0 and ordered[0].supercategory == "none"
    return (
        ordered[1:]
        if is_parent and all(each.supercategory == ordered[0].name for each in ordered[1:])
        else ordered
    )


def _names(categories: Sequence[Category]) -> list[str]:
    return [str(each.name) for each in categories]


def _objects(
    dataset: Dataset,
    annotations: list[Annotation],
    rows: Any,
    counts: Any,
    classes: list[str],
    with_masks: bool,
) -> Objects:
    real = _real(dataset.categories)
    places = class_lists.renumbering(_names(real), classes) or range(len(real))
    label_of: dict[Any, int] = {
        key: place for each, place in zip(real, places, strict=True) for key in (each.id, str(each.id))
    }
    labels = np.array([label_of.get(each.category_id, -1) for each in annotations], np.int64)
    boxes = [each.bbox if each.bbox and len(each.bbox) == 4 else (np.nan,) * 4 for each in annotations]
    corners = np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    faults = {
        "has no bbox of four numbers": np.isnan(corners[:, 0]),
        "has a category that is not listed": labels < 0,
    }
    errors = {
        row: SampleError(f"one of its annotations {fault}", "Mend the annotation file.")
        for fault, is_faulty in faults.items()
        for row in rows[is_faulty].tolist()
    }
    objects = Objects(counts, corners, labels, classes, errors=errors, sizes_are_reliable=True)
    objects.stated_sizes = np.array(
        [(each.height or 0, each.width or 0) for each in dataset.images], np.int64
    )
    objects.extras["iscrowd"] = np.array([each.iscrowd or 0 for each in annotations], np.int64)
    objects.has_outlines = any(len(each.segmentation) > 8 for each in annotations)
    if with_masks:
        objects.outlines = [bytes(each.segmentation) or None for each in annotations]
    _add_keypoints(objects, annotations, real)
    return objects


def _add_keypoints(objects: Objects, annotations: list[Annotation], categories: list[Category]) -> None:
    named = {tuple(map(str, each.keypoints)) for each in categories if each.keypoints}
    labelled = [(place, each.keypoints) for place, each in enumerate(annotations) if each.keypoints]
    # The categories decide too, so that a split without objects has the same fields.
    count = max([*map(len, named), *(-(-len(points) // 3) for _, points in labelled)], default=0)
    if count:
        flat = np.zeros((len(annotations), 3 * count), np.float32)
        for place, points in labelled:
            flat[place, : len(points)] = points
        objects.keypoints = flat.reshape(-1, count, 3)
        names = named.pop() if len(named) == 1 else ()
        objects.mirrored = mirrored_places(names) if len(names) == count else None
