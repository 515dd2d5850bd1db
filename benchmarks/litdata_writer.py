"""The other peer for a user's own code: litdata's `optimize`. Prints that call's seconds alone."""

import argparse
import io
import os
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

# litdata reads this when it is imported.
os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"

import litdata

from benchmarks.cropping import QUALITY, Crops, Folder


def kept(folder: Folder, index: int) -> dict[str, Any]:
    # By default it would encode a JPEG of a quality above 95 again.
    image = litdata.Jpeg(path=str(folder.paths[index]), max_quality=None)
    return {"image": image, "label": folder.label(index)}


def as_bytes(folder: Folder, index: int) -> dict[str, Any]:
    """For a reader that decodes with Pillow."""
    return {"image": Path(folder.paths[index]).read_bytes(), "label": folder.label(index)}


def encoded(folder: Folder, index: int) -> dict[str, Any]:
    image, label = folder[index]
    # Given the pixels, `litdata.Jpeg` would store a PNG, whatever quality it is asked for.
    image.save(file := io.BytesIO(), "JPEG", quality=QUALITY)
    return {"image": litdata.Jpeg(bytes=file.getvalue(), max_quality=None), "label": label}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("dest")
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--crop", action="store_true", help="default: keep each JPEG's bytes")
    parser.add_argument("--bytes", action="store_true", help="store each file as plain bytes")
    arguments = parser.parse_args()
    folder = Crops(arguments.source) if arguments.crop else Folder(arguments.source)
    with tempfile.TemporaryDirectory() as scratch:
        # It would otherwise empty /tmp/chunks and /tmp/data, whoever they belong to.
        os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = f"{scratch}/chunks"
        os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = f"{scratch}/data"
        started = time.perf_counter()
        litdata.optimize(
            partial(encoded if arguments.crop else as_bytes if arguments.bytes else kept, folder),
            list(range(len(folder))),
            arguments.dest,
            chunk_bytes="64MB",
            num_workers=arguments.workers,
            start_method="fork",
            verbose=False,
        )
        print(f"\n{time.perf_counter() - started}", flush=True)


if __name__ == "__main__":
    main()
