"""Datasets with known content, and what a loader should make of them, computed without the product."""

import numpy as np
from PIL import Image

import converter
from converter import Field

BERT, GPT2 = "google-bert/bert-base-uncased", "openai-community/gpt2"
CAPTIONS = [
    "a long caption, " * 6400,
    "",
    "🎨👩‍🚀",
    "猫と犬",
    "before\0after\0",
    "short",
    " ",
    "x",
    "Ünïcode",
    "last but one",
    "z",
]
SIZES = [
    (40, 56),
    (56, 40),
    (48, 48),
    (33, 47),
    (90, 64),
    (20, 30),
    (64, 101),
    (48, 32),
    (32, 48),
    (7, 5),
    (47, 47),
]
LONG_NAME = "a field whose name is far too long for FFCV"

EVERY_TYPE = [
    Field("image", "image"),
    Field("label", "class", classes=("a", "b", "c")),
    Field("number", "int"),
    Field("weight", "float"),
    Field("flag", "bool"),
    Field("text", "text"),
    Field("blob", "bytes"),
    Field("half", "array", "float16", (2, 3)),
    Field("bits", "array", "bool", (3,)),
    Field(LONG_NAME, "array", "uint16", (2,)),
    Field("extra", "json"),
    Field("mask", "mask"),
    Field("boxes", "ragged", "float32", (-1, 4), boxes="xyxy"),
    Field("steps", "ragged", "int32", (-1,)),
]
NAMES = [field.name for field in EVERY_TYPE]


def marked(height, width):
    """An image whose blue, mask and box all mark one rectangle. Red and green are coordinates."""
    top, left, bottom, right = height // 4, width // 5, height * 2 // 3, width * 3 // 5
    mask = np.zeros((height, width), np.uint8)
    mask[top:bottom, left:right] = 7
    rows, columns = np.mgrid[:height, :width]
    pixels = np.dstack([2 * rows + 20, 2 * columns + 20, (mask > 0) * 255]).astype(np.uint8)
    return pixels, mask, np.array([[left, top, right, bottom]], np.float32)


def every_type_rows():
    rows = []
    for n, (height, width) in enumerate(SIZES):
        image, mask, boxes = marked(height, width)
        rows.append(
            {
                "image": image,
                "label": n % 3,
                "number": 2**40 + n,
                "weight": 0.1 * n,
                "flag": n % 2 == 0,
                "text": CAPTIONS[n],
                "blob": bytes(range(n % 4 * 3)),
                "half": np.full((2, 3), n / 8, np.float16),
                "bits": np.array([n % 2, 1, 0], bool),
                LONG_NAME: np.array([n, 65535], np.uint16),
                "extra": [{"n": n}, [1] * n, "text", {f"key {n}": None}][n % 4],
                "mask": mask,
                "boxes": boxes,
                "steps": np.arange(n % 5, dtype=np.int32),
            }
        )
    return rows


def write_every_type(path, **options):
    converter.convert(every_type_rows(), path, schema=EVERY_TYPE, workers=1, quiet=True, **options)
    return path


def convert(rows, path, **options):
    converter.convert(rows, path, workers=1, quiet=True, **options)
    return path


def numbers(loader):
    return [number - 2**40 for (batch,) in loader for number in batch.tolist()]


def plain(value):
    """Tensors and arrays as nested lists."""
    value = value.asnumpy() if hasattr(value, "asnumpy") else value
    return value.tolist() if hasattr(value, "tolist") else value


def unbatched(batches, names):
    return [dict(zip(names, row, strict=True)) for batch in batches for row in zip(*batch, strict=True)]


def as_pixels(image):
    """A float CHW image in 0..1 as HWC in 0..255."""
    image = image.asnumpy() if hasattr(image, "asnumpy") else np.asarray(image)
    return image.transpose(1, 2, 0).astype(np.float64) * 255


def padded(pixels, side):
    """Centred on black with `np.pad`, after Pillow has shrunk what is too large."""
    height, width = pixels.shape[:2]
    if max(height, width) > side:
        height, width = (int(each * side / max(height, width) + 0.5) for each in (height, width))
        pixels = np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS))
    top, left = (side - height) // 2, (side - width) // 2
    return np.pad(pixels, [(top, side - height - top), (left, side - width - left), (0, 0)][: pixels.ndim])


def cropped(pixels, side, share=1.0):
    """Resized by Pillow until `side` is that share of its shorter side, and then cut in the centre."""
    height, width = (int(each * side / share / min(pixels.shape[:2]) + 0.5) for each in pixels.shape[:2])
    top, left = (height - side) // 2, (width - side) // 2
    resized = np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS))
    return resized[top : top + side, left : left + side]


def assert_marks_agree(image, mask, boxes):
    """The mask and the box of a `marked` image still lie on its blue rectangle."""
    blue, mask = as_pixels(image)[..., 2], np.array(plain(mask))
    assert mask.shape == blue.shape
    assert set(np.unique(mask)) <= {0, 7}
    ((left, top, right, bottom),) = plain(boxes)
    rows, columns = np.mgrid[: blue.shape[0], : blue.shape[1]] + 0.5

    def within(margin):
        return (
            (rows > top - margin)
            & (rows < bottom + margin)
            & (columns > left - margin)
            & (columns < right + margin)
        )

    inside, outside = within(-1.1), ~within(1.1)
    assert (mask[inside] == 7).all()
    assert (mask[outside] == 0).all()
    assert (blue[inside] > 100).all()
    assert (blue[outside] < 155).all()


def assert_every_type(found, side):
    """`found` holds the rows of `every_type_rows`, padded to `side`."""
    rows = every_type_rows()
    assert len(found) == len(rows)
    for got, row in zip(found, rows, strict=True):
        for name in set(row) - {"image", "mask", "boxes"}:
            assert plain(got[name]) == plain(row[name]), name
        error = np.abs(as_pixels(got["image"]) - padded(row["image"], side))
        assert error.max() < 1e-3 if max(row["mask"].shape) <= side else error.mean() < 1.5
        assert_marks_agree(got["image"], got["mask"], got["boxes"])
