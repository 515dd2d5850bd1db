"""Images whose objects can be found again by their colour."""

import numpy as np

from tests.support import encode

HEIGHT, WIDTH = 60, 80
BOX = [20, 15, 60, 45]


def scene(*boxes, format="PNG", **options):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right, 0] = 255
    return encode(pixels, format, **options)


def red_extent(image):
    rows, columns = np.nonzero(image[..., 0] > 127)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def objects(data):
    """For each sample, its objects' class names and boxes."""
    names = data.classes or range(100)
    return [
        [
            (names[label], box)
            for label, box in zip(each["labels"], each["boxes"].round(3).tolist(), strict=True)
        ]
        for each in data
    ]
