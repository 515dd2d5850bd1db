import io
import json

import numpy as np
from PIL import Image

import converter
from tests.support import encode, picture, write_files

BLACK, BLUE, GREEN, RED, WHITE = (0, 0, 0), (0, 0, 190), (90, 210, 0), (200, 0, 0), (255, 255, 255)
PHOTO = encode(picture(0, 48, 72))
TABLE = "name,r,g,b\nsky,0,0,190\nroad,0,0,0\ngrass,90,210,0\n"


def stripes(*values, dtype=np.uint8):
    """Upright stripes of equal width, which `ids` reads back."""
    row = np.repeat(np.array(values, dtype), 72 // len(values), axis=0)
    return np.repeat(row[None], 48, axis=0)


def png(*values, **options):
    return encode(stripes(*values, **options), "PNG")


def indexed(palette, *indices):
    image, file = Image.fromarray(stripes(*indices)), io.BytesIO()
    image.putpalette([channel for colour in palette for channel in colour])
    image.save(file, "PNG")
    return file.getvalue()


def pairs(root, *masks, split=""):
    files = {}
    for number, mask in enumerate(masks):
        suffix = "jpg" if mask.startswith(b"\xff\xd8") else "png"
        files[f"images/{number:03}.jpg"] = encode(picture([number, len(str(root)), *mask[-20:]], 48, 72))
        files[f"masks/{number:03}.{suffix}"] = mask
    write_files(root / split, files)
    return root


def ids(source, name="mask", count=3, **options):
    """The value of each stripe in each mask."""
    data = converter.open(source, **options)
    return [sample[name][0, 36 // count :: 72 // count].tolist() for sample in data]


def classes(source, name="mask", **options):
    return converter.open(source, **options).schema[name].classes


def rows(**columns):
    return [
        {"image": PHOTO, **dict(zip(columns, masks, strict=True))}
        for masks in zip(*columns.values(), strict=True)
    ]


def outlined(root, names, *labels):
    """COCO, with an object in each stripe of one image."""
    objects = [
        {
            "id": place,
            "image_id": 0,
            "category_id": label + 1,
            "bbox": [24 * place, 0, 24, 48],
            "segmentation": [[24 * place, 0, 24 * place + 24, 0, 24 * place + 24, 48, 24 * place, 48]],
        }
        for place, label in enumerate(labels)
    ]
    content = {
        "images": [{"id": 0, "file_name": f"{root.name}.jpg", "height": 48, "width": 72}],
        "categories": [{"id": id, "name": name} for id, name in enumerate(names, 1)],
        "annotations": objects,
    }
    return write_files(root, {f"{root.name}.jpg": PHOTO, "objects.json": json.dumps(content)})
