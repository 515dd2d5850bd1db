"""The peer for `.beton`: FFCV's DatasetWriter, fed as its guide shows. Prints the writer's seconds alone."""

import argparse
import io
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from ffcv.fields import BytesField, IntField, RGBImageField
from ffcv.writer import DatasetWriter
from PIL import Image

from benchmarks.cropping import QUALITY, Crops, Folder


class HuggingFace:
    def __init__(self, path: Path) -> None:
        import datasets

        if path.is_dir():
            self.rows = datasets.load_from_disk(path)
        else:
            self.rows = datasets.Dataset.from_parquet(
                str(path), cache_dir=str(path.parent / "datasets-cache")
            )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        row = self.rows[int(index)]
        if "image" in row:
            return row["image"].convert("RGB"), row["label"]
        return np.frombuffer(row["text"].encode(), np.uint8), row["label"]


class Records:
    """A `.rec` read with no framework, which favours the peer."""

    def __init__(self, path: Path) -> None:
        self.data = np.memmap(path, mode="r")
        self.offsets = np.loadtxt(path.with_suffix(".idx"), dtype=np.int64)[:, 1]

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        start = self.offsets[index]
        words = self.data[start : start + 16]
        image = self.data[start + 32 : start + 8 + words.view("<u4")[1]]
        return Image.open(io.BytesIO(image)).convert("RGB"), int(words.view("<f4")[3])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("dest")
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--max-side", type=int)
    parser.add_argument("--mode", default="jpg", choices=["jpg", "raw", "text"])
    parser.add_argument("--crop", action="store_true", help="for a folder: crop and resize with Pillow")
    arguments = parser.parse_args()
    source = arguments.source
    is_hugging_face = source.suffix == ".parquet" or (source / "state.json").exists()
    folder = Crops if arguments.crop else Folder
    dataset = (Records if source.suffix == ".rec" else HuggingFace if is_hugging_face else folder)(source)
    if arguments.mode == "text":
        fields = {"text": BytesField()}
    else:
        fields = {"image": RGBImageField(arguments.mode, arguments.max_side, jpeg_quality=QUALITY)}
    started = time.perf_counter()
    writer = DatasetWriter(arguments.dest, fields | {"label": IntField()}, num_workers=arguments.workers)
    # Its default of 100 would leave a worker idle on the small camera set.
    writer.from_indexed_dataset(dataset, chunksize=min(100, max(1, len(dataset) // 40)))
    print(time.perf_counter() - started, flush=True)
    # On one core, numba's thread pool waits for ever at the exit of a process that has forked.
    os._exit(0)


if __name__ == "__main__":
    main()
