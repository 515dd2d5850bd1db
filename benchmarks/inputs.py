"""The datasets that the benchmark converts. Each is made once and kept in the work folder."""

import io
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

WEB_CLASSES = 100
WORDS = ["a", "the", "small", "red", "dog", "runs", "across", "grass", "café", "图像", "bridge", "two", "🐝"]


def jpegs_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


@dataclass
class Inputs:
    work: Path
    photos: Path
    camera_photos: Path
    own: Path | None
    """The user's class folders, in place of the web set."""
    web_images: int

    def once(self, name: str, make: Callable[[Path], None]) -> Path:
        path = self.work / name
        if not path.exists():
            print(f"Making {name}", flush=True)
            unfinished = self.work / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            make(unfinished / name)
            for made in list(unfinished.iterdir()):
                made.rename(self.work / made.name)
        return path

    @property
    def web(self) -> Path:
        return self.own or self.once(f"web-{self.web_images}", self._make_web)

    def _make_web(self, folder: Path) -> None:
        photos = jpegs_in(self.photos) + jpegs_in(self.camera_photos)
        shares = [range(first, self.web_images, len(photos)) for first in range(len(photos))]
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(_crop_web_images, folder), photos, shares))

    @property
    def camera(self) -> Path:
        def make(folder: Path) -> None:
            photos = jpegs_in(self.camera_photos)
            (folder / "0").mkdir(parents=True)
            for number in range(self.web_images // 25):
                shutil.copyfile(photos[number % len(photos)], folder / "0" / f"{number:04}.jpg")

        return self.once(f"camera-{self.web_images // 25}", make)

    def web_subset(self, count: int) -> Path:
        def make(folder: Path) -> None:
            for path in jpegs_in(self.web)[:count]:
                (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / path.parent.name / path.name)

        return self.once(f"{self.web.name}-first-{count}", make)

    @property
    def web_hugging_face(self) -> Path:
        def make(folder: Path) -> None:
            import datasets

            paths = jpegs_in(self.web)
            classes = sorted({path.parent.name for path in paths})
            features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=classes))
            columns = {"image": list(map(str, paths)), "label": [path.parent.name for path in paths]}
            datasets.Dataset.from_dict(columns, features).save_to_disk(folder)

        return self.once(f"{self.web.name}-hf", make)

    def web_parquet(self, group_rows: int) -> Path:
        """With pyarrow's defaults, like much of the Hub: a row group's images are one Snappy page."""
        saved = self.web_hugging_face

        def make(path: Path) -> None:
            import datasets
            import pyarrow.parquet as pq

            table = datasets.load_from_disk(saved).data.table
            with pq.ParquetWriter(path, table.schema) as writer:
                for start in range(0, len(table), group_rows):
                    writer.write_table(table.slice(start, group_rows).combine_chunks())

        return self.once(f"{self.web.name}-groups-of-{group_rows}.parquet", make)

    def web_records(self, im2rec: Callable[[Path, Path], None]) -> Path:
        return self.once(f"{self.web.name}.rec", partial(im2rec, self.web))

    def tiny_images(self, count: int, image_format: str) -> Path:
        """32x32 images and labels in Parquet, as CIFAR is on the Hub."""

        def make(path: Path) -> None:
            import pyarrow as pa

            images = pa.array(
                [{"bytes": data, "path": None} for data in self._tiny(image_format, 32)], _image_type()
            )
            _write_parquet(
                path, count, lambda rows: {"image": images.take(rows % len(images)), "label": rows % 10}
            )

        return self.once(f"tiny-{image_format}-{count}.parquet", make)

    def captions(self, count: int) -> Path:
        def columns(rows: Any) -> dict[str, Any]:
            random = np.random.RandomState(rows[0])
            picks = random.randint(len(WORDS), size=(len(rows), 20)).tolist()
            lengths = random.randint(4, 21, len(rows)).tolist()
            texts = [
                " ".join([WORDS[word] for word in pick[:n]]) for pick, n in zip(picks, lengths, strict=True)
            ]
            return {"text": texts, "label": rows % 10}

        return self.once(f"captions-{count}.parquet", lambda path: _write_parquet(path, count, columns))

    def tiny_files(self, count: int) -> Path:
        """Class folders of a thousand hard links each."""

        def make(folder: Path) -> None:
            images = list(self._tiny("JPEG", 32))
            for number in range(count):
                group, member = divmod(number, 1000)
                first = f"{folder}/c{group:05}/{group * 1000:08}.jpg"
                if member == 0:
                    os.makedirs(os.path.dirname(first))
                    Path(first).write_bytes(images[group % len(images)])
                else:
                    os.link(first, f"{folder}/c{group:05}/{number:08}.jpg")

        return self.once(f"tiny-files-{count}", make)

    def _tiny(self, image_format: str, side: int) -> Iterator[bytes]:
        random = np.random.RandomState(0)
        for path in jpegs_in(self.photos)[:50]:
            photo = Image.open(path).convert("RGB").resize((4 * side, 4 * side), reducing_gap=2)
            for left, top in random.randint(3 * side, size=(40, 2)).tolist():
                buffer = io.BytesIO()
                photo.crop((left, top, left + side, top + side)).save(buffer, image_format)
                yield buffer.getvalue()


def _image_type() -> Any:
    import pyarrow as pa

    return pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def _write_parquet(path: Path, count: int, columns: Callable[[Any], dict[str, Any]]) -> None:
    import datasets
    import pyarrow as pa
    import pyarrow.parquet as pq

    kinds = {
        "image": datasets.Image(),
        "text": datasets.Value("string"),
        "label": datasets.ClassLabel(names=list("abcdefghij")),
    }
    schema = datasets.Features({name: kinds[name] for name in columns(np.arange(1))}).arrow_schema
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in range(0, count, 10_000):
            writer.write_table(pa.table(columns(np.arange(start, min(count, start + 10_000))), schema))


def _crop_web_images(folder: Path, photo: Path, numbers: range) -> None:
    """Crops with ImageNet's profile: mostly near 500x375, 87% within 500 pixels, 76% 4:4:4, 2% grey."""
    whole = Image.open(photo).convert("RGB")
    whole.thumbnail((1400, 1400))
    for number in numbers:
        random = np.random.RandomState(number)
        kind = random.rand()
        longer = 500 if kind < 0.72 else random.randint(200, 500) if kind < 0.87 else random.randint(520, 900)
        size = (longer, round(longer * random.choice([0.75, 0.75, 0.75, 0.666, 0.666, 0.9])))
        if random.rand() < 0.22:
            size = size[::-1]
        scale = min(whole.width / size[0], whole.height / size[1]) * random.uniform(0.6, 1)
        left, top = (
            (side - wanted * scale) * random.rand() for side, wanted in zip(whole.size, size, strict=True)
        )
        box = (left, top, left + size[0] * scale, top + size[1] * scale)
        image = whole.resize(size, Image.Resampling.BICUBIC, box)
        colour = random.rand()
        subsampling = "4:4:4" if colour < 0.76 else "4:2:0" if colour < 0.96 else "4:2:2"
        path = folder / f"n{number % WEB_CLASSES:03}" / f"{number:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        quality = int(random.choice([96, 96, 97, 98]))
        (image.convert("L") if colour > 0.98 else image).save(path, quality=quality, subsampling=subsampling)
