"""COCO's annotation file. Typed decoding skips what is not needed, which is most of a large file."""

from typing import TypeVar

import msgspec

from converter.errors import DataError

Id = int | str


class CocoImage(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str = ""
    """LVIS has this alone."""
    height: float | None = None
    width: float | None = None


class Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int
    supercategory: str | None = None
    keypoints: list[str | int] | None = None


class Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    bbox: tuple[float, ...] | None = None
    iscrowd: int | bool | None = None
    keypoints: tuple[float, ...] | None = None
    caption: str | None = None
    segmentation: msgspec.Raw = msgspec.Raw()
    segments_info: msgspec.Raw = msgspec.Raw()
    """Set in panoptic files."""


class Categories(msgspec.Struct):
    categories: list[Category] = []


class CocoFile(msgspec.Struct):
    images: list[CocoImage]
    annotations: list[Annotation] = []
    categories: list[Category] = []


Part = TypeVar("Part", Categories, CocoFile)


def decode(data: bytes, part: type[Part], location: str) -> Part:
    try:
        return msgspec.json.decode(data, type=part, strict=False)
    except (msgspec.MsgspecError, RecursionError) as error:
        remedy = "JSON has no NaN: remove those entries." if b"NaN" in data else "Fix it."
        raise DataError(f"{location} is not in COCO's format, or is cut short: {error}. {remedy}") from None
