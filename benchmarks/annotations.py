"""Opening annotations as large as COCO's, beside pycocotools."""

import json
import random
import sys
from functools import partial
from pathlib import Path

from benchmarks.conversions import Results
from benchmarks.timing import Bench, timed

_FILE = "annotations/instances_train2017.json"
_OBJECTS_AN_IMAGE = 7.3


def coco(bench: Bench) -> Results:
    images = bench.inputs.web_images * 118 // 10
    top = bench.inputs.once(f"coco-{images}", partial(_write_coco, images))
    file = str(top / _FILE)
    programs = {
        "ours": f"import converter; assert len(converter.open({str(top)!r})) == {images}",
        "pycocotools": f"from pycocotools.coco import COCO; assert len(COCO({file!r}).imgs) == {images}",
    }
    commands = {name: [sys.executable, "-c", program] for name, program in programs.items()}
    results = bench.alternate({name: timed(command) for name, command in commands.items()})
    for name, command in commands.items():
        results[name]["rss"] = bench.peak_memory(command)["rss"]
    objects = round(images * _OBJECTS_AN_IMAGE)
    return results | {"images": images, "objects": objects, "bytes": (top / _FILE).stat().st_size}


def _write_coco(count: int, top: Path) -> None:
    """The image files are empty, since opening a dataset reads none."""
    chance = random.Random(0)
    (top / "train2017").mkdir(parents=True)
    (top / _FILE).parent.mkdir()
    images = [{"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480} for n in range(count)]
    for image in images:
        (top / "train2017" / str(image["file_name"])).touch()
        image |= {"license": 1, "coco_url": "x" * 56, "flickr_url": "x" * 66, "date_captured": "x" * 19}

    def annotation(number: int) -> str:
        numbers = [round(chance.uniform(0, 480), 2) for _ in range(2 * chance.randint(4, 46))]
        place = {
            "image_id": chance.randrange(count),
            "bbox": numbers[:4],
            "category_id": chance.randint(1, 80),
        }
        return json.dumps(
            {"segmentation": [numbers], "area": chance.random(), "iscrowd": 0, **place, "id": number}
        )

    categories = [{"id": number, "name": f"class {number}"} for number in range(1, 81)]
    with (top / _FILE).open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": [')
        for number in range(round(count * _OBJECTS_AN_IMAGE)):
            file.write(("," if number else "") + annotation(number))
        file.write("]}")
