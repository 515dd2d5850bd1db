"""Images per second of our loaders, beside what a user would write by hand."""

import re
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

SIDE, BATCH = 224, 64
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
ONE_VIEW = [{"size": SIDE, "scale": (0.08, 1.0)}]
VIEWS = [{"size": SIDE, "scale": (0.4, 1.0)}] * 2 + [{"size": 96, "scale": (0.05, 0.4)}] * 6


RIVALS = [
    ("ffcv", "torch.loader", "torch", "stock"),
    ("views", "stock views"),
    ("torch centre", "pillow centre"),
]
"""The loaders that take turns with each other."""


def make_loader(name: str, beton: Path, folder: Path, workers: int) -> Iterable[Any]:
    """`beton` holds the images of `folder`. All but the centre crops are random-resized and flipped."""
    from torch.utils.data import DataLoader

    from converter.loaders import ffcv, torch

    training: dict[str, Any] = {"fit": "random", "flip": True, "normalize": "imagenet"}
    if name in ("stock", "stock views"):
        return _stock_loader(beton, workers, VIEWS if name == "stock views" else ONE_VIEW)
    if name in ("ffcv", "views"):
        views = VIEWS if name == "views" else None
        return ffcv.loader(beton, BATCH, SIDE, shuffle=True, num_workers=workers, views=views, **training)
    if name == "torch.loader":
        return torch.loader(beton, BATCH, SIDE, shuffle=True, num_workers=workers, **training)
    if name == "pillow centre":
        data: Any = PillowFolder(folder)
    else:
        data = torch.dataset(beton, SIDE, **(training if name == "torch" else {"normalize": "imagenet"}))
    return DataLoader(data, BATCH, shuffle=True, num_workers=workers, persistent_workers=True)


def measure(beton: Path, folder: Path, workers: int, repeats: int) -> dict[str, dict[str, Any]]:
    """Images per second in each epoch, and peak memory by loader. Each runs in a process of its own."""
    results = {}
    for names in RIVALS:
        with ExitStack() as stack:
            runners = {name: stack.enter_context(_Runner(name, beton, folder, workers)) for name in names}
            rates = _rates({name: runner.epoch for name, runner in runners.items()}, repeats)
            results |= {name: {"rates": rates[name], "memory": runners[name].peak_memory()} for name in names}
    return results


class _Runner(subprocess.Popen[str]):
    """This module as a program, which runs an epoch for each line that it is sent."""

    def __init__(self, *arguments: Any) -> None:
        command = [sys.executable, "-m", "benchmarks.loaders", *map(str, arguments)]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

    def epoch(self) -> float:
        print(file=self.stdin)
        return float(self.stdout.readline())

    def peak_memory(self) -> int:
        """In an epoch of its own, since looking costs time. Libraries and the mapped file do not count."""
        process, peak = psutil.Process(self.pid), 0
        print(file=self.stdin)
        while True:
            rollups = [Path(f"/proc/{each.pid}/smaps_rollup") for each in (process, *process.children())]
            sizes = re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", "".join(map(Path.read_text, rollups)))
            peak = max(peak, 1024 * sum(map(int, sizes)))
            if select.select([self.stdout], [], [], 0.05)[0]:
                self.stdout.readline()
                return peak


def stock_images_per_second(betons: dict[str, Path], workers: int, repeats: int) -> dict[str, float]:
    """How fast FFCV's own training pipeline reads each file."""
    epochs = {name: partial(_epoch, _stock_loader(path, workers)) for name, path in betons.items()}
    return {name: statistics.median(rates) for name, rates in _rates(epochs, repeats).items()}


def _rates(epochs: dict[str, Callable[[], float]], repeats: int) -> dict[str, list[float]]:
    """Of alternating epochs, after one that compiles and fills the page cache."""
    rounds = [{name: epoch() for name, epoch in epochs.items()} for _ in range(repeats + 1)]
    return {name: [rates[name] for rates in rounds[1:]] for name in epochs}


def _epoch(loader: Iterable[Any]) -> float:
    start, images = time.perf_counter(), 0
    for batch in loader:
        # A label-free PyTorch dataset yields its images bare, and views come in a tuple.
        while isinstance(batch, (list, tuple)):
            batch = batch[0]
        images += len(batch)
    return images / (time.perf_counter() - start)


def _stock_loader(beton: Path, workers: int, views: list[dict[str, Any]] = ONE_VIEW) -> Any:
    """The pipeline of FFCV's ImageNet example on the CPU, once for each view."""
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.pipeline import PipelineSpec
    from ffcv.transforms import NormalizeImage, RandomHorizontalFlip, ToTensor, ToTorchImage

    pipelines = {}
    for number, view in enumerate(views):
        decoder = RandomResizedCropRGBImageDecoder((view["size"], view["size"]), scale=view["scale"])
        normalize = NormalizeImage(MEAN * 255, STD * 255, np.float32)
        steps = [RandomHorizontalFlip(), normalize, ToTensor(), ToTorchImage()]
        pipelines[f"view {number}" if number else "image"] = PipelineSpec("image", decoder, steps)
    return Loader(str(beton), BATCH, workers, order=OrderOption.RANDOM, drop_last=False, pipelines=pipelines)


class PillowFolder:
    """The work of torchvision's ImageFolder with Resize(224), CenterCrop(224), ToTensor and Normalize."""

    def __init__(self, folder: Path) -> None:
        suffixes = Image.registered_extensions()
        self.files = sorted(path for path in folder.rglob("*") if path.suffix.lower() in suffixes)
        self.labels = {name: n for n, name in enumerate(sorted({path.parent for path in self.files}))}

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        import torch

        with Image.open(self.files[index]) as file:
            image = file.convert("RGB")
        width, height = (SIDE * side // min(image.size) for side in image.size)
        left, top = (width - SIDE) // 2, (height - SIDE) // 2
        image = image.resize((width, height), Image.Resampling.BILINEAR).crop(
            (left, top, left + SIDE, top + SIDE)
        )
        planes = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().to(torch.float32).div(255)
        mean, std = (torch.as_tensor(part, dtype=torch.float32).view(3, 1, 1) for part in (MEAN, STD))
        return planes.clone().sub_(mean).div_(std), self.labels[self.files[index].parent]


if __name__ == "__main__":
    loader = make_loader(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
    while sys.stdin.readline():
        print(_epoch(loader), flush=True)
