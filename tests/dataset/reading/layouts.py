"""A small dataset in each layout that is detected, made from a seed."""

import json
import random

import numpy as np
from PIL import Image

from tests.support import encode

SIZE = (48, 32)
BOX = [12, 8, 36, 24]
CLASSES = ["elm", "oak"]


def photograph(seed, format="JPEG", brighter=0):
    pixels = np.random.default_rng(seed).integers(0, 200, (4, 6, 3), np.uint8) + np.uint8(brighter)
    return encode(np.asarray(Image.fromarray(pixels).resize(SIZE, Image.Resampling.BICUBIC)), format)


def mask(*ids):
    return encode(
        np.array(ids, np.uint8)[np.arange(SIZE[0]) * len(ids) // SIZE[0]][None].repeat(SIZE[1], 0), "PNG"
    )


def voc_xml(name):
    box = "<xmin>13</xmin><ymin>9</ymin><xmax>36</xmax><ymax>24</ymax>"
    return f"<annotation><object><name>{name}</name><bndbox>{box}</bndbox></object></annotation>"


def coco_json(rows):
    return json.dumps(
        {
            "images": [
                {"id": at, "file_name": name, "width": 48, "height": 32} for at, (name, _) in enumerate(rows)
            ],
            "categories": [{"id": at + 1, "name": name} for at, name in enumerate(CLASSES)],
            "annotations": [
                {"id": at, "image_id": at, "category_id": CLASSES.index(label) + 1, "bbox": [12, 8, 24, 16]}
                for at, (_, label) in enumerate(rows)
            ],
        }
    )


class Samples:
    """Each has a `name`, a `split`, a `label` and its `number`, for the templates of paths and lines."""

    def __init__(self, seed):
        chance = random.Random(seed)
        style = chance.choice(["{:04}", "img_{}", "p{}x", "{}"])
        splits = ["train", chance.choice(["val", "valid", "test"])]
        self.all = [
            {
                "name": style.format(7 * at + 11),
                "split": splits[at // 2 % 2],
                "label": CLASSES[at % 2],
                "number": at % 2,
            }
            for at in range(4 * chance.randint(1, 3))
        ]
        self.seed, self.splits = seed, splits

    def files(self, template, content):
        return {template.format(**each): content(each) for each in self.all}

    def images(self, template):
        return self.files(template, lambda each: photograph([self.seed, self.all.index(each)]))

    def masks(self, template):
        return self.files(template, lambda each: mask(0, 1 + each["number"]))

    def of(self, split):
        return [each for each in self.all if split in (None, each["split"])]

    def lines(self, template, split=None):
        return "".join(template.format(**each) + "\n" for each in self.of(split))

    def by_split(self, template, content):
        return {template.format(split=split): content(split) for split in self.splits}

    def rows(self, split=None):
        return [(f"{each['name']}.jpg", each["label"]) for each in self.of(split)]


def _labelme(each):
    shape = {"label": each["label"], "points": [BOX[:2], BOX[2:]], "shape_type": "rectangle"}
    return json.dumps({"shapes": [shape], "imagePath": "elsewhere.jpg"})


def _cvat(rows):
    box = 'xtl="12" ytl="8" xbr="36" ybr="24"'
    images = (
        f'<image name="{name}" width="48" height="32"><box label="{label}" {box}/></image>'
        for name, label in rows
    )
    return f"<annotations><version>1.1</version>{''.join(images)}</annotations>"


def _createml(rows):
    centre = {"x": 24, "y": 16, "width": 24, "height": 16}
    return json.dumps(
        [{"image": name, "annotations": [{"label": label, "coordinates": centre}]} for name, label in rows]
    )


def _via(rows):
    shape = {"name": "rect", "x": 12, "y": 8, "width": 24, "height": 16}
    regions = [[{"shape_attributes": shape, "region_attributes": {"kind": label}}] for _, label in rows]
    return json.dumps(
        {f"{name}7": {"filename": name, "regions": own} for (name, _), own in zip(rows, regions, strict=True)}
    )


def _label_studio(rows):
    def result(label):
        value = {"x": 25, "y": 25, "width": 50, "height": 50, "rectanglelabels": [label]}
        return [{"result": [{"from_name": "label", "value": value}]}]

    return json.dumps(
        [
            {"data": {"image": f"/data/upload/3/0a1b2c3d-{name}"}, "annotations": result(label)}
            for name, label in rows
        ]
    )


def _yolo(each):
    return f"{each['number']} 0.5 0.5 0.5 0.5\n"


WITH_BOXES = {
    "coco": lambda s: (
        s.images("{split}/{name}.jpg")
        | s.by_split("annotations/instances_{split}.json", lambda split: coco_json(s.rows(split)))
    ),
    "voc": lambda s: (
        s.images("JPEGImages/{name}.jpg")
        | s.files("Annotations/{name}.xml", lambda each: voc_xml(each["label"]))
        | s.by_split("ImageSets/Main/{split}.txt", lambda split: s.lines("{name}", split))
    ),
    "xml beside": lambda s: (
        s.images("{name}.jpg") | s.files("{name}.xml", lambda each: voc_xml(each["label"]))
    ),
    "xml for all classes": lambda s: (
        s.images("shots/{label}/{name}.jpg")
        | s.files("marks/{name}.xml", lambda each: voc_xml(each["label"]))
    ),
    "ultralytics": lambda s: (
        s.images("images/{split}/{name}.jpg")
        | s.files("labels/{split}/{name}.txt", _yolo)
        | {"data.yaml": "names: [elm, oak]"}
    ),
    "darknet": lambda s: (
        s.images("obj/{name}.jpg") | s.files("obj/{name}.txt", _yolo) | {"obj.names": "elm\noak\n"}
    ),
    "dota": lambda s: (
        s.images("{split}/images/{name}.jpg")
        | s.files("{split}/labelTxt/{name}.txt", lambda each: f"12 8 36 8 36 24 12 24 {each['label']} 0")
    ),
    "labelme": lambda s: s.images("{name}.jpg") | s.files("{name}.json", _labelme),
    "cvat": lambda s: s.images("images/{name}.jpg") | {"annotations.xml": _cvat(s.rows())},
    "createml": lambda s: (
        s.images("{split}/{name}.jpg")
        | s.by_split("{split}/boxes.json", lambda split: _createml(s.rows(split)))
    ),
    "via": lambda s: s.images("{name}.jpg") | {"regions.json": _via(s.rows())},
    "label studio": lambda s: s.images("shots/{name}.jpg") | {"project-3.json": _label_studio(s.rows())},
    "a row for each box": lambda s: (
        s.images("shots/{name}.jpg")
        | {"found.csv": "file,class,xmin,ymin,xmax,ymax\n" + s.lines("{name}.jpg,{label},12,8,36,24")}
    ),
}
WITH_LABELS = {
    "class folders": lambda s: (
        s.images("{label}/{name}.jpg") | {"README.md": "# Trees", "notes.txt": "Taken in May, mostly.\n"}
    ),
    "splits of classes": lambda s: s.images("{split}/{label}/{name}.jpg"),
    "classes of splits": lambda s: s.images("{label}/{split}/{name}.jpg"),
    "one folder down": lambda s: (
        s.images("trees/{label}/{name}.jpg") | {"README.md": "# Trees", "cover.jpg": photograph(0)}
    ),
    "metadata": lambda s: (
        s.images("{name}.jpg") | {"metadata.csv": "file_name,label\n" + s.lines("{name}.jpg,{label}")}
    ),
    "a table of ids": lambda s: (
        s.images("shots/{name}.jpg") | {"answers.csv": "id,label\n" + s.lines("{name},{label}")}
    ),
    "a table in each split": lambda s: (
        s.images("{split}/{name}.jpg")
        | s.by_split(
            "{split}/_tags.csv", lambda split: "filename,label\n" + s.lines("{name}.jpg,{label}", split)
        )
    ),
    "a list for each split": lambda s: (
        s.images("shots/{name}.jpg")
        | s.by_split("lists/{split}_list.txt", lambda split: s.lines("shots/{name}.jpg {label}", split))
    ),
    "numbers with names": lambda s: (
        s.images("shots/{name}.jpg")
        | {"truth.txt": s.lines("{name}.jpg {number}"), "classes.txt": "elm\noak\n"}
    ),
    "a mapping": lambda s: s.images("{name}.jpg") | {"answers.json": json.dumps(dict(s.rows()))},
    "lists by class": lambda s: (
        s.images("{name}.jpg")
        | {
            "kinds.json": json.dumps(
                {label: [name for name, own in s.rows() if own == label] for label in CLASSES}
            )
        }
    ),
    "nested records": lambda s: (
        s.images("shots/{name}.jpg")
        | {
            "set.json": json.dumps(
                {"version": 2, "items": [{"path": name, "label": label} for name, label in s.rows()]}
            )
        }
    ),
}
WITH_MASKS = {
    "two folders": lambda s: s.images("shots/{name}.jpg") | s.masks("drawn/{name}.png"),
    "two folders in splits": lambda s: (
        s.images("{split}/images/{name}.jpg") | s.masks("{split}/masks/{name}_seg.png")
    ),
    "splits in the names": lambda s: (
        s.images("{split}_images/{name}.jpg") | s.masks("{split}_masks/{name}.png")
    ),
    "scenes": lambda s: s.images("{label}/images/{name}.jpg") | s.masks("{label}/masks/{name}.png"),
    "an ending": lambda s: s.images("{name}.jpg") | s.masks("{name}_outline.png"),
    "a suffix": lambda s: s.images("{name}.jpg") | s.masks("{name}.png"),
}
OTHERS = {
    "flat": lambda s: s.images("{name}.jpg"),
    "captions": lambda s: (
        s.images("{name}.jpg") | s.files("{name}.txt", lambda each: f"An old {each['label']}.")
    ),
}
LAYOUTS = WITH_BOXES | WITH_LABELS | WITH_MASKS | OTHERS
