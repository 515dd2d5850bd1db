"""Draw the tiny datasets in samples/data: one in each source format. Run: python samples/make_data.py"""

import csv
import io
import json
import shutil
import struct
from pathlib import Path

import datasets
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

import converter
from converter.storage.formats import recordio

DATA = Path(__file__).parent / "data"
SHAPES = ["circle", "square", "triangle"]
COLOURS = {"red": (214, 60, 52), "green": (58, 160, 90), "blue": (56, 110, 210), "yellow": (236, 190, 50)}
SIZES = [(96, 72), (72, 96), (80, 80), (112, 64)]
BACKDROP = (120, 140, 160)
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


def detection(random: np.random.RandomState) -> None:
    """In COCO's official layout."""
    for split, count in (("train2017", 6), ("val2017", 2)):
        images, annotations = [], []
        for number in range(count):
            image = Image.new("RGB", (96, 72), (235, 235, 225))
            for place in range(number % 3):
                side, kind = int(random.randint(16, 36)), int(random.randint(2))
                x, y = 48 * place + int(random.randint(10)), int(random.randint(72 - side))
                shape = (ImageDraw.Draw(image).ellipse, ImageDraw.Draw(image).rectangle)[kind]
                shape((x, y, x + side - 1, y + side - 1), ("firebrick", "steelblue")[kind])
                box = {"image_id": number, "category_id": 1 + 2 * kind, "bbox": [x, y, side, side]}
                annotations.append({"id": len(annotations), **box, "iscrowd": 0})
            image.save(buffer := io.BytesIO(), "JPEG")
            save(f"coco/{split}/{number:02}.jpg", buffer.getvalue())
            images.append({"id": number, "file_name": f"{number:02}.jpg", "width": 96, "height": 72})
        categories = [{"id": 1, "name": "circle"}, {"id": 3, "name": "square"}]
        content = {"images": images, "annotations": annotations, "categories": categories}
        save(f"coco/annotations/instances_{split}.json", json.dumps(content).encode())


def face(skin: tuple[int, int, int]) -> Image.Image:
    """Like enough to a face for OpenCV's Haar cascade."""
    image = Image.new("RGB", (200, 200), BACKDROP)
    pen = ImageDraw.Draw(image)
    pen.ellipse((20, 0, 180, 200), skin)
    for x in (65, 135):
        pen.ellipse((x - 20, 70, x + 20, 92), (60, 40, 30))
        pen.line((x - 24, 60, x + 24, 60), (70, 50, 40), 7)
    pen.ellipse((84, 122, 116, 134), (130, 90, 70))
    pen.ellipse((68, 152, 132, 168), (130, 60, 60))
    return image.filter(ImageFilter.GaussianBlur(4))


def faces() -> None:
    """Pictures of one face, two and none, and a table with a row for each face."""
    pictures = {"one": [(40, 30, 90)], "two": [(10, 20, 70), (130, 60, 96)], "none": []}
    rows = ["file,left,top,side"]
    for name, places in pictures.items():
        image = Image.new("RGB", (240, 180), BACKDROP)
        for (left, top, side), skin in zip(places, [(232, 190, 160), (190, 140, 105)], strict=False):
            image.paste(face(skin).resize((side, side)), (left, top))
            rows.append(f"{name}.jpg,{left},{top},{side}")
        image.save(buffer := io.BytesIO(), "JPEG", quality=88)
        save(f"faces/{name}.jpg", buffer.getvalue())
    save("faces.csv", "".join(f"{row}\n" for row in rows).encode())


def main() -> None:
    shutil.rmtree(DATA, ignore_errors=True)
    random = np.random.RandomState(0)
    folders(random)
    records()
    captions(random)
    xrays(random)
    detection(np.random.RandomState(0))
    faces()
    converter.convert(DATA / "shapes", DATA / "shapes.beton")


if __name__ == "__main__":
    main()
