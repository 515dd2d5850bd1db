"""COCO's own layout: a folder of images for each split, and `annotations/instances_SPLIT.json`."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import IO, Any

from converter.schema.fields import Field, Schema
from converter.writers.annotated.base import AnnotatedImage, AnnotatedWriter, ImageObjects, with_visibility

_DECIMALS = 4


class CocoWriter(AnnotatedWriter):
    format = "coco"
    further_fields = (Field("image_id", "int"), Field("iscrowd", "ragged", "int64", (-1,)))

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        if self.keypoints and self.keypoints.mirrored:
            self.warnings.append(
                "The keypoints are named by their numbers, so COCO loses which are left and right partners."
            )

    def image_folder(self, split: str) -> str:
        return split or "images"

    def describe(self, objects: ImageObjects, size: tuple[int, int], sample: dict[str, Any]) -> Any:
        boxes = objects.corners.copy()
        boxes[:, 2:] -= boxes[:, :2]
        areas = boxes[:, 2:].clip(0).prod(axis=1)
        columns = {
            "category_id": (objects.labels.astype(int) + 1).tolist(),
            "bbox": boxes.round(_DECIMALS).tolist(),
            "area": areas.round(_DECIMALS).tolist(),
            "iscrowd": (sample["iscrowd"] > 0).astype(int).tolist()
            if "iscrowd" in sample
            else [0] * len(boxes),
            "segmentation": [[]] * len(boxes),
        }
        if objects.keypoints is not None:
            points = with_visibility(objects.keypoints).round(_DECIMALS)
            columns["keypoints"] = [
                [int(value) if value.is_integer() else value for value in each.ravel().tolist()]
                for each in points
            ]
            columns["num_keypoints"] = [int((each[:, 2] > 0).sum()) for each in points]
        annotations = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return int(sample["image_id"]) if "image_id" in sample else None, annotations

    def write_split(
        self, top: Path, split: str, images: Iterator[list[AnnotatedImage]], classes: list[str]
    ) -> None:
        path = top / "annotations" / (f"instances_{split}.json" if split else "instances.json")
        path.parent.mkdir(exist_ok=True)
        categories: list[dict[str, Any]] = [
            {"id": number, "name": name, "supercategory": name} for number, name in enumerate(classes, 1)
        ]
        for category in categories if self.keypoints else ():
            category |= {"keypoints": list(map(str, range(self.keypoint_count))), "skeleton": []}
        # The ids are settled only once all are known, and a million annotations do not belong in memory.
        with tempfile.TemporaryFile("w+", dir=top.parent) as rows, path.open("w") as file:
            stated = []
            for image in chain.from_iterable(images):
                stated.append(image.annotations[0])
                entry = {"file_name": f"{image.stem}.{image.suffix}", "width": image.width}
                rows.write(json.dumps([entry | {"height": image.height}, image.annotations[1]]) + "\n")
            ids, numbers = self._image_ids(stated), count(1)
            file.write(f'{{"info": {{}}, "licenses": [], "categories": {json.dumps(categories)}')
            _write_list(file, "images", ({"id": id} | entry for id, (entry, _) in _numbered(ids, rows)))
            annotations = (
                {"id": next(numbers), "image_id": id} | each
                for id, (_, own) in _numbered(ids, rows)
                for each in own
            )
            _write_list(file, "annotations", annotations)
            file.write("}\n")

    def _image_ids(self, stated: list[int | None]) -> Iterable[int | None]:
        if stated[0] is not None and len(set(stated)) == len(stated):
            return stated
        if stated[0] is not None:
            self.warnings.append("Several images have the same 'image_id', so the images are numbered anew.")
        return range(1, len(stated) + 1)


def _numbered(ids: Iterable[int | None], rows: IO[str]) -> Iterator[tuple[int | None, Any]]:
    rows.seek(0)
    return zip(ids, map(json.loads, rows), strict=True)


def _write_list(file: IO[str], name: str, items: Iterable[dict[str, Any]]) -> None:
    file.write(f',\n"{name}": [')
    file.writelines(f"{',' * bool(place)}\n{json.dumps(item)}" for place, item in enumerate(items))
    file.write("\n]")
