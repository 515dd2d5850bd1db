"""Pascal VOC with its splits and masks, and VOC's XML beside any images."""

from collections import Counter
from typing import Any
from xml.etree import ElementTree

import numpy as np

from converter.dataset.columns.requests import Requests
from converter.dataset.layouts import annotation_files
from converter.dataset.layouts.annotation_files import (
    Kind,
    annotations_of,
    first_images,
    image_folders,
    parse_files,
)
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.class_folders import add_labels_on_request
from converter.dataset.layouts.image_table import Files, ImageTable
from converter.dataset.layouts.images import list_images
from converter.dataset.layouts.matching import Unlisted
from converter.dataset.layouts.objects import Objects, add_objects, objects_in, parsed_objects
from converter.dataset.layouts.walk import bare_name
from converter.errors import SampleError, field_option, quote_names
from converter.readers.base import choose_config
from converter.schema.class_lists import composed
from converter.schema.decisions import Decision
from converter.schema.fields import Field

_XML = Kind(".xml", ("annotations", "annotation", "labels", "xml", "xmls"))
_MASKS = {"mask": "SegmentationClass/", "instance_mask": "SegmentationObject/"}
_LISTS = {"detection": "ImageSets/Main/", "segmentation": "ImageSets/Segmentation/"}
_FLAGS = ("difficult", "truncated")


def recognise(folder: Folder) -> str | None:
    if folder.options.from_ == "voc":
        return "--from says so"
    if years := _years(folder):
        return f"it has {quote_names(years)}"
    if _has_masks(folder, ""):
        return "it has 'JPEGImages' and 'SegmentationClass'"
    found = annotation_files.examples(folder, _XML, 8)
    texts = (folder.peek(path).replace(b"\0", b"") for path in found)
    return (
        f"images have files such as {quote_names(found[:1])}"
        if any(b"<bndbox" in each for each in texts)
        else None
    )


def _years(folder: Folder) -> list[str]:
    """VOCdevkit holds a dataset for each year."""
    names = [name for name in folder.look("").folders if name.startswith("VOC")]
    names = [name for name in names if "JPEGImages" in folder.look(f"{name}/").folders]
    return names if len(names) > 1 else []


def _has_masks(folder: Folder, root: str) -> bool:
    return {"JPEGImages", "SegmentationClass"} <= set(folder.look(root).folders)


def _config(folder: Folder) -> tuple[str, str, list[str]]:
    """The folder of the dataset, the task, and all configs."""
    configs = {}
    for root in [f"{year}/" for year in _years(folder)] or [""]:
        has_masks = _has_masks(folder, root)
        if not has_masks or "Annotations" in folder.look(root).folders:
            configs[root[:-1] or "detection"] = root, "detection"
        if has_masks:
            configs[f"{root}segmentation"] = root, "segmentation"
    wanted = folder.options.config or ("detection" if "detection" in configs else None)
    return *configs[choose_config(folder.tree.name(""), list(configs), wanted)], list(configs)


def _image_folders(folder: Folder, root: str) -> dict[str, str]:
    return {"": f"{root}JPEGImages/"} if root else image_folders(folder)


def splits(folder: Folder) -> list[str]:
    root, task, _ = _config(folder)
    return list(
        annotation_files.split_lists(folder, root + _LISTS[task])
        or filter(None, _image_folders(folder, root))
    )


def read(folder: Folder) -> ImageTable:
    root, task, configs = _config(folder)
    places, requests = _image_folders(folder, root), Requests(folder.options)
    top = places.get(folder.split, next(iter(places.values())))
    if lists := annotation_files.split_lists(folder, root + _LISTS[task]):
        names = annotation_files.listed_names(folder, lists[folder.split])
        images = annotation_files.images_named(folder, top, names, lists[folder.split], (".xml",))
    else:
        images = Files(folder.tree, list_images(folder, top, annotations=(".xml",)))
    keys = images.keys(np.arange(len(images)))
    wanted = [name for name in _MASKS if requests.names(name) or (name, task) == ("mask", "segmentation")]
    masks = {
        name: _masks(folder, images, root + _MASKS[name], keys) for name in wanted if _has_masks(folder, root)
    }
    parsed = None
    if task == "detection":
        parsed = folder.remember(
            images.listing, "objects", lambda: _parse_all(folder, keys, list(places.values()))
        )
    table = ImageTable(folder, images)
    if parsed:
        _add_boxes(table, parsed, keys, requests)
    for name, column in masks.items():
        table.add(name, Field(name, "mask"), column)
    if len(configs) > 1 and not folder.options.config:
        evidence, option = (
            f"the configs are {quote_names(configs)}",
            f"--config NAME, or {field_option('mask')}",
        )
        table.decisions.append(Decision("The annotations are boxes", evidence, option))
    add_labels_on_request(table, folder, top)
    return table


def _masks(folder: Folder, images: Files, place: str, keys: list[str]) -> Files:
    paths = [f"{place}{bare_name(key)}.png" for key in keys]
    infos = folder.tree.look_up(paths) if folder.look(place).images else [(-1, 0, 0)] * len(paths)
    folder.noted(repr(infos).encode())
    remedy = "--config segmentation takes only the images that have one."
    found = [
        Unlisted(path, *info) if info[0] >= 0 else SampleError(f"it has no mask {path}", remedy)
        for path, info in zip(paths, infos, strict=True)
    ]
    return Files.of(folder.tree, images.listing, found)


def _parse_all(folder: Folder, keys: list[str], tops: list[str]) -> dict[str, Any]:
    """The objects of these images, and the class names of all splits."""
    own = annotation_files.annotation_paths(folder, keys, _XML)
    folders = {
        *(key[: key.rfind("/") + 1] for key in keys),
        *(each for top in tops for each in _folders_of_images(folder, top)),
    }
    others = {path for each in folders for path in annotations_of(folder, each, _XML).values()}.difference(
        own
    )
    found = parse_files(folder, [*own, *sorted(others)], _parse)
    names = sorted({each["label"] for image in found for each in objects_in(image)})
    return {"images": found[: len(keys)], "classes": names}


def _folders_of_images(folder: Folder, top: str) -> list[str]:
    below = (first_images(folder, f"{top}{name}/")[0] for name in folder.look(top).folders)
    return [top] if folder.look(top).images else list(below)


def _parse(text: str) -> dict[str, Any]:
    if "<!ENTITY" in text:
        raise ValueError("it declares XML entities, which are not expanded")
    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise ValueError(error) from None
    objects = []
    # Only those at the top: the parts of a person have boxes too.
    for element in root.findall("object"):
        name, sides = " ".join((element.findtext("name") or "").split()), ("xmin", "ymin", "xmax", "ymax")
        texts = [element.findtext(f"bndbox/{side}") for side in sides]
        if not name or not all(texts):
            raise ValueError("an object lacks its name, or a side of its bndbox")
        left, top, right, bottom = (float(str(text).replace(",", ".")) for text in texts)
        flags = {flag: (element.findtext(flag) or "").strip().lower() in ("1", "true") for flag in _FLAGS}
        # VOC's first pixel is 1, though some tools write 0 for it.
        box = [max(left - 1, min(left, 0)), max(top - 1, min(top, 0)), right, bottom]
        objects.append({"label": composed(name), "box": box, **flags})
    sizes = [(root.findtext(f"size/{side}") or "").strip() for side in ("height", "width")]
    return {
        "objects": objects,
        "size": [int(each) if each.isdecimal() and len(each) < 9 else 0 for each in sizes],
    }


def _add_boxes(table: ImageTable, parsed: dict[str, Any], keys: list[str], requests: Requests) -> None:
    found, classes = parsed["images"], parsed["classes"]
    bare = [key for key, image in zip(keys, found, strict=True) if image is None]
    if len(bare) == len(keys):
        table.warnings.append("No image of this split has an XML file, so it has no boxes.")
        return
    if bare:
        table.warnings.append(f"Images without an XML file have no objects: {quote_names(bare)}.")
    spellings = Counter(map(str.casefold, classes))
    if alike := [name for name in classes if spellings[name.casefold()] > 1][:2]:
        table.warnings.append(f"The names {quote_names(alike)} differ only in case, and are two classes.")
    objects = Objects(
        classes=classes, **parsed_objects(found, {name: at for at, name in enumerate(classes)}.__getitem__)
    )
    objects.stated_sizes = np.array([(image or {}).get("size", (0, 0)) for image in found], np.int64)
    for flag in _FLAGS:
        objects.extras[flag] = np.array(
            [each[flag] for image in found for each in objects_in(image)], np.int64
        )
    add_objects(table, objects, requests)
