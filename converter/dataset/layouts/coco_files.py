"""Finding COCO's annotation files, and the images that each one describes."""

from __future__ import annotations

import posixpath
import re
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from converter.dataset.detect.names import is_image_folder
from converter.dataset.detect.splits import matching_split, split_rank, splits_among
from converter.dataset.layouts.annotation_files import first_images
from converter.dataset.layouts.base import Folder
from converter.errors import DataError, quote_names
from converter.readers.base import choose_config

if TYPE_CHECKING:
    pass

_USUAL_NAME = re.compile(r"(instances|captions|person_keypoints|image_info|stuff|panoptic)_.*|.*\.coco")
_SPLIT_IN_NAME = re.compile(
    r"(.*?)[-_. ]*(?<![a-z])((?:train|val|test)(?:ing|id|idation|val)?(?![a-z]).*)", re.I
)
_MOST_FILES_IN_A_FOLDER = 40
_DEFAULT_CONFIG = "instances"


class CocoFile(NamedTuple):
    path: str | None
    """None for the one that the user gave."""
    name: str
    config: str
    split: str


def is_coco(data: bytes) -> bool:
    def has(key: str) -> bool:
        return any(f'"{key}"'.encode(form) in data for form in ("utf-8", "utf-16-le"))

    return has("images") and has("id") and ((has("annotations") and has("image_id")) or has("categories"))


def find_files(folder: Folder) -> list[CocoFile]:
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
            if _USUAL_NAME.fullmatch(name[:-5]) or (may_be and is_coco(folder.peek(place + name))):
                files.append(_described(place + name, name, split))
    return files


def _described(path: str | None, name: str, split: str) -> CocoFile:
    config = name[:-5].removesuffix(".coco").removesuffix("_default")
    if match := _SPLIT_IN_NAME.fullmatch(config):
        config, split = match[1], split or re.sub(r"[-_.]+(coco|annotations?|labels)$", "", match[2])
    config = re.sub(r"[-_.]*(coco|annotations?|labels)[-_.]*", "", config, flags=re.I)
    return CocoFile(path, path or name, config or _DEFAULT_CONFIG, split)


def chosen_files(folder: Folder) -> tuple[dict[str, CocoFile], list[str]]:
    """The file of each split, and the other configs."""
    files = find_files(folder)
    configs = sorted({each.config for each in files})
    usual = [each for each in configs if each == _DEFAULT_CONFIG] or [
        each for each in configs if each != "image_info"
    ]
    wanted = folder.options.config or (usual[0] if len(usual) == 1 else None)
    wanted = "person_keypoints" if wanted == "keypoints" and wanted not in configs else wanted
    config = choose_config(folder.tree.name(""), configs, wanted)
    chosen: dict[str, CocoFile] = {}
    for each in sorted(
        (each for each in files if each.config == config), key=lambda each: split_rank(each.split)
    ):
        if chosen.setdefault(each.split, each) != each or ("" in chosen and len(chosen) > 1):
            raise DataError(
                f"{quote_names([*(file.name for file in chosen.values()), each.name])} may annotate the same "
                "images. Choose one with --labels."
            )
    return chosen, [each for each in configs if each != config]


def split_folder(folder: Folder, split: str) -> str | None:
    for parent in ("", *(f"{name}/" for name in folder.look("").folders if is_image_folder(name))):
        if split and (name := matching_split(folder.look(parent).folders, split.replace("-dev", ""))):
            return f"{parent}{name}/"
    return None


def read_text(folder: Folder, file: CocoFile) -> str:
    if file.path is not None:
        return folder.read_text(file.path)
    return folder.decode(folder.noted(folder.peek_at_table()), file.name)


def image_folder(folder: Folder, file: CocoFile, example: str) -> str:
    beside = posixpath.dirname(file.path or "") + "/" if "/" in (file.path or "") else ""
    parents = [each for each in (split_folder(folder, file.split), beside, "") if each is not None]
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
