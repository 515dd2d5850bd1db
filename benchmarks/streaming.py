"""A first, shuffled epoch from a bucket beside litdata, and how well the streamed order mixes."""

import importlib.util
import io
import json
import math
import os
import random
import shutil
import statistics
import sys
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import converter
from benchmarks.buckets import folder_server
from benchmarks.conversions import Results
from benchmarks.loaders import BATCH, MEAN, SIDE, STD
from benchmarks.timing import Bench, output_of

_IMAGENET, _CLASSES, _SHARD = 1_281_167, 1000, 580
"""About 580 of its JPEGs fill 64 MB."""


def streaming(bench: Bench) -> Results:
    """Each run is a new process with an empty cache. Its time starts with the making of the loader."""
    bench.clear()
    folder, bucket, cache = (
        bench.inputs.web_subset(bench.inputs.web_images // 2),
        bench.out / "b",
        bench.out / "c",
    )
    converter.convert(folder, bucket / "ours.beton", shard_size="64MB", quiet=True)
    output_of(bench.script("litdata_writer", folder, bucket / "litdata", "--bytes"))
    names = {"ours": "ours.beton", "litdata": "litdata"}
    results: Results = {name: {"rates": [], "fetched": 0.0} for name in names}
    with folder_server(bench.out) as server:

        def command(name: str) -> list[Any]:
            shutil.rmtree(cache, ignore_errors=True)
            return [sys.executable, "-m", __name__, name, f"s3://b/{names[name]}", cache, str(bench.workers)]

        for _ in range(bench.repeats + 2):
            for name, result in results.items():
                before = json.loads(server.ask("GET", "/sent"))["bytes"]
                result["rates"].append(float(output_of(command(name), env=server.environment).split()[-1]))
                fetched = json.loads(server.ask("GET", "/sent"))["bytes"] - before
                size = sum(file.stat().st_size for file in (bucket / names[name]).iterdir())
                result["fetched"] = max(result["fetched"], fetched / size)
        for name, result in results.items():
            result["memory"] = bench.peak_memory(command(name), clear=False, env=server.environment)["pss"]
    return results | {"has_obstore": importlib.util.find_spec("obstore") is not None}


def mixing(bench: Bench) -> Results:
    """The classes in a step of 256 samples, for a dataset of ImageNet's shape that is sorted by class."""
    from converter.loaders._order import Deal, Order
    from converter.loaders._torch_loader import WINDOW

    indices = np.arange(_IMAGENET * bench.inputs.web_images // 10_000)
    by_class = indices * _CLASSES // len(indices)
    shuffled = np.random.default_rng(0).permutation(by_class)

    def classes(labels: Any, groups: Any, ranks: int) -> float:
        deal = Deal(ranks, 256 // ranks, True, WINDOW)
        steps = Order(indices, True, groups).steps(indices, deal, np.random.default_rng(0))
        batches = ([steps.batch(step, rank) for rank in range(ranks)] for step in range(len(steps)))
        return statistics.mean(len(np.unique(labels[np.concatenate(each)])) for each in batches)

    cases = {
        "A wholly random order": (by_class, None),
        "Streamed, converted with `--shuffle 0`": (shuffled, indices // _SHARD),
        "Streamed, stored by class": (by_class, indices // _SHARD),
    }
    return {name: [classes(*case, ranks) for ranks in (1, 8)] for name, case in cases.items()}


def cropped_by_pillow(sample: dict[str, Any]) -> tuple[Any, int]:
    """The work of torchvision's RandomResizedCrop, RandomHorizontalFlip, ToTensor and Normalize."""
    import torch

    image = Image.open(io.BytesIO(sample["image"])).convert("RGB")
    width, height = image.size
    for _ in range(10):
        area, ratio = image.width * image.height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        sides = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < sides[0] <= image.width and 0 < sides[1] <= image.height:
            width, height = sides
            break
    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
    image = image.crop((left, top, left + width, top + height)).resize(
        (SIDE, SIDE), Image.Resampling.BILINEAR
    )
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    planes = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().to(torch.float32).div_(255)
    mean, std = (torch.as_tensor(part, dtype=torch.float32).view(3, 1, 1) for part in (MEAN, STD))
    return planes.sub_(mean).div_(std), sample["label"]


def _maker(name: str, url: str, cache: Path, workers: int) -> Any:
    """Does the imports, which are not timed."""
    if name == "ours":
        import s3fs  # noqa: F401

        from converter.loaders import _torch_loader, torch  # noqa: F401

        training: dict[str, Any] = {"fit": "random", "flip": True, "normalize": "imagenet", "shuffle": True}
        return partial(torch.loader, url, BATCH, SIDE, num_workers=workers, cache_dir=cache, **training)
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    import boto3  # noqa: F401
    import litdata
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

    def make() -> Iterable[Any]:
        data = litdata.StreamingDataset(url, cache_dir=str(cache), shuffle=True, transform=cropped_by_pillow)
        return litdata.StreamingDataLoader(data, batch_size=BATCH, num_workers=workers)

    return make


if __name__ == "__main__":
    make_loader = _maker(sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
    started = time.perf_counter()
    count = sum(len(images) for images, _ in make_loader())
    print(f"\n{count / (time.perf_counter() - started)}")
