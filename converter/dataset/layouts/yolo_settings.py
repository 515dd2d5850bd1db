"""YOLO's `data.yaml`, and the folders and lists that it names."""

import posixpath
from typing import Any, NamedTuple

from converter.dataset.detect.splits import is_split
from converter.dataset.layouts import annotation_files
from converter.dataset.layouts.annotation_files import Kind, first_images, image_folders
from converter.dataset.layouts.base import Folder
from converter.errors import DataError
from converter.storage.text import load_yaml

LABEL_FILES = Kind(".txt", ("labels", "label", "annotations"))


class Settings(NamedTuple):
    """What a `data.yaml` states. Its `download` holds code, which is never looked at."""

    path: str
    content: dict[str, Any]


def find_settings(folder: Folder) -> Settings | None:
    names = [name for name in folder.look("").others if name.lower().endswith((".yaml", ".yml"))]
    for name in sorted(names, key=lambda name: not name.lower().startswith("data")):
        text = folder.decode(folder.peek(name), name)
        try:
            content = load_yaml(text, folder.tree.name(name))
        except DataError:
            if name.lower().startswith("data"):
                raise
            continue
        if isinstance(content, dict) and {"names", "nc"} & content.keys() and _has_labels(folder, content):
            return Settings(name, content)
    return None


def _has_labels(folder: Folder, content: dict[str, Any]) -> bool:
    """A dataset for classification may have a `data.yaml` too."""
    stated = [path for paths in stated_splits(folder, content).values() for path in paths]
    if any(not path.endswith("/") for path in stated):
        return True
    tops = stated or image_folders(folder).values()
    return any(
        annotation_files.annotations_of(folder, first_images(folder, top)[0], LABEL_FILES) for top in tops
    )


def stated_splits(folder: Folder, content: dict[str, Any]) -> dict[str, list[str]]:
    """The folders, which end in `/`, or the list files of each split that is there."""
    found = {}
    for split in filter(is_split, content):
        paths = content[split] if isinstance(content[split], list) else [content[split]]
        located = [
            _locate(folder, str(content.get("path") or ""), path)
            for path in paths
            if isinstance(path, str) and path
        ]
        if any(located):
            found[split] = list(filter(None, located))
    return found


def _locate(folder: Folder, base: str, path: str) -> str | None:
    """`path` is often another machine's, and Roboflow writes `../train/images` for `train/images`."""
    parts = [
        part
        for part in posixpath.join(base, path).replace("\\", "/").split("/")
        if part not in ("", ".", "..")
    ]
    own_splits = [part for part in path.replace("\\", "/").split("/") if is_split(part)]
    for start in range(len(parts)):
        tail = "/".join(parts[start:])
        if set(own_splits[-1:]) <= set(parts[start:]):
            if folder.tree.holds(tail):
                return tail
            if first_images(folder, f"{tail}/")[1]:
                return f"{tail}/"
    return None


def whole_numbers(content: dict[str, Any], key: str) -> list[int]:
    return [int(each) for each in content.get(key) or () if str(each).isdecimal()]
