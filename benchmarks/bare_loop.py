"""The floor for a user's own code: that code and the JPEG codec in a bare loop. Prints its seconds alone."""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from benchmarks.cropping import QUALITY, Crops, crop
from converter.jobs.workers import keep_freed_memory

_IMAGES_A_TURN = 10


def work(image_at: Callable[[int], Image.Image], count: int, taken: Any, dest: Path) -> None:
    keep_freed_memory()
    with dest.open("ab") as file:
        while True:
            with taken.get_lock():
                start, taken.value = taken.value, taken.value + _IMAGES_A_TURN
            if start >= count:
                return
            for image in map(image_at, range(start, min(start + _IMAGES_A_TURN, count))):
                rgbx = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, -1, 4)
                file.write(simplejpeg.encode_jpeg(rgbx, QUALITY, "RGBX", "420"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("dest", type=Path, help="takes the JPEGs end to end, in any order")
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--job", required=True, choices=["dataset", "function"])
    arguments = parser.parse_args()
    crops = Crops(arguments.source)

    def image_at(index: int) -> Image.Image:
        if arguments.job == "dataset":
            return crops[index][0]
        return crop(Image.fromarray(simplejpeg.decode_jpeg(crops.paths[index].read_bytes())))

    forking = multiprocessing.get_context("fork")
    task = (image_at, len(crops), forking.Value("q"), arguments.dest)
    workers = [forking.Process(target=work, args=task) for _ in range(arguments.workers)]
    started = time.perf_counter()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    if any(worker.exitcode for worker in workers):
        raise RuntimeError("A worker failed.")
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
