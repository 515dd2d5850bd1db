"""Draw the tiny datasets in samples/data: one in each source format. Run: python samples/make_data.py"""

import csv
import io
import shutil
import struct
from pathlib import Path

import datasets
import numpy as np
from PIL import Image, ImageDraw

import converter
from converter.formats import recordio

DATA = Path(__file__).parent / "data"
SHAPES = ["circle", "square", "triangle"]
COLOURS = {"red": (214, 60, 52), "green": (58, 160, 90), "blue": (56, 110, 210), "yellow": (236, 190, 50)}
SIZES = [(96, 72), (72, 96), (80, 80), (112, 64)]
ENDINGS = ["", " on a pale ground", ", très joli", " 图形", " 🎨"]


def draw(random: np.random.RandomState, shape: str) -> tuple[bytes, str]:
    """A JPEG of one shape, and its colour's name."""
    width, height = SIZES[random.randint(len(SIZES))]
    colour = list(COLOURS)[random.randint(len(COLOURS))]
    image = Image.new("RGB", (4 * width, 4 * height), tuple(random.randint(190, 256, 3).tolist()))
    radius = random.randint(70, 120)
    centre = random.randint(radius, 4 * width - radius), random.randint(radius, 4 * height - radius)
    corners = {"circle": 64, "square": 4, "triangle": 3}[shape]
    ImageDraw.Draw(image).regular_polygon((centre, radius), corners, random.randint(90), COLOURS[colour])
    buffer = io.BytesIO()
    image.reduce(4).save(buffer, "JPEG", quality=88)
    return buffer.getvalue(), colour


def save(name: str, content: bytes) -> None:
    (DATA / name).parent.mkdir(parents=True, exist_ok=True)
    (DATA / name).write_bytes(content)


def folders(random: np.random.RandomState) -> None:
    for folder, count in (("shapes", 8), ("splits/train", 3), ("splits/val", 1)):
        for shape in SHAPES:
            for number in range(count):
                save(f"{folder}/{shape}/{number:02}.jpg", draw(random, shape)[0])
    for number in range(10):
        save(f"unlabelled/{number:02}.jpg", draw(random, SHAPES[number % 3])[0])


def records() -> None:
    """As im2rec leaves them, and an unlabelled one with no headers and no side files."""
    rec, idx, lst = b"", "", ""
    for number, path in enumerate(sorted(DATA.glob("shapes/*/*.jpg"))):
        label = SHAPES.index(path.parent.name)
        idx += f"{number}\t{len(rec)}\n"
        lst += f"{number}\t{label:f}\t{path.parent.name}/{path.name}\n"
        rec += recordio.frame(struct.pack("<IfQQ", 0, label, number, 0), path.read_bytes())
    for suffix, content in (("rec", rec), ("idx", idx.encode()), ("lst", lst.encode())):
        save(f"shapes.{suffix}", content)
    images = sorted(DATA.glob("unlabelled/*.jpg"))
    save("unlabelled.rec", b"".join(recordio.frame(path.read_bytes()) for path in images))


def captions(random: np.random.RandomState) -> None:
    rows = []
    for number in range(14):
        shape = SHAPES[number % 3]
        image, colour = draw(random, shape)
        text = f"a {colour} {shape}{ENDINGS[number % len(ENDINGS)]}"
        rows.append({"image": {"bytes": image, "path": None}, "text": text, "label": number % 3})
    features = {
        "image": datasets.Image(),
        "text": datasets.Value("string"),
        "label": datasets.ClassLabel(names=SHAPES),
    }
    dataset = datasets.Dataset.from_list(rows, datasets.Features(features))
    dataset.save_to_disk(DATA / "captions")
    dataset.to_parquet(DATA / "captions.parquet")


def xrays(random: np.random.RandomState) -> None:
    """Grey images of differing sizes, one larger than 600x600, and 14 findings with blanks and -1."""
    with (DATA / "xrays.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["Path", *(f"finding_{number:02}" for number in range(1, 15))])
        for number, (width, height) in enumerate(
            [(390, 320), (320, 390), (320, 320), (720, 640), (371, 321), (600, 512), (333, 401)]
        ):
            image = Image.new("L", (width, height), 170 + 5 * number)
            for left in (0.12, 0.56):
                lung = (left * width, 0.15 * height, (left + 0.32) * width, 0.85 * height)
                ImageDraw.Draw(image).ellipse(lung, random.randint(30, 80))
            buffer = io.BytesIO()
            image.save(buffer, "PNG", optimize=True)
            save(f"xrays/patient_{number:02}.png", buffer.getvalue())
            table.writerow([f"patient_{number:02}.png", *random.choice(["0.0", "1.0", "-1.0", ""], 14)])


def main() -> None:
    shutil.rmtree(DATA, ignore_errors=True)
    random = np.random.RandomState(0)
    folders(random)
    records()
    captions(random)
    xrays(random)
    converter.convert(DATA / "shapes", DATA / "shapes.beton")


if __name__ == "__main__":
    main()
