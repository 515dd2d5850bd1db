"""Images per second of our loaders, beside what a user would write by hand."""

import statistics
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SIDE, BATCH = 224, 64
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def measure(beton: Path, folder: Path, workers: int, repeats: int) -> dict[str, dict[str, float]]:
    """`{"ffcv": {"ours", "peer"}, "torch": {"ours", "peer"}}`, each in images per second.

    `beton` holds the images of `folder`. The FFCV pair makes random-resized, flipped and normalised crops;
    the PyTorch pair normalised centre crops, under the same DataLoader.
    """
    from torch.utils.data import DataLoader

    from converter.loaders import ffcv, torch

    datasets = {"ours": torch.dataset(beton, SIDE, normalize="imagenet"), "peer": PillowFolder(folder)}
    if len(datasets["ours"]) != len(datasets["peer"]):
        raise ValueError(f"{beton} and {folder} differ in their number of images.")
    options = {"shuffle": True, "num_workers": workers, "persistent_workers": True}
    pytorch = _rates({name: DataLoader(data, BATCH, **options) for name, data in datasets.items()}, repeats)
    training: dict[str, Any] = {"fit": "random", "flip": True, "normalize": "imagenet", "shuffle": True}
    ours = ffcv.loader(beton, BATCH, SIDE, num_workers=workers, **training)
    return {"ffcv": _rates({"ours": ours, "peer": _stock_loader(beton, workers)}, repeats), "torch": pytorch}


def stock_images_per_second(betons: dict[str, Path], workers: int, repeats: int) -> dict[str, float]:
    """How fast FFCV's own training pipeline reads each file."""
    return _rates({name: _stock_loader(path, workers) for name, path in betons.items()}, repeats)


def _rates(loaders: dict[str, Iterable[Any]], repeats: int) -> dict[str, float]:
    """Medians of alternating epochs, after one that compiles and fills the page cache."""
    rounds = [{name: _epoch(loader) for name, loader in loaders.items()} for _ in range(repeats + 1)]
    return {name: statistics.median(rates[name] for rates in rounds[1:]) for name in loaders}


def _epoch(loader: Iterable[Any]) -> float:
    start = time.perf_counter()
    # A label-free PyTorch dataset yields its images bare.
    images = sum(len(batch[0] if isinstance(batch, (list, tuple)) else batch) for batch in loader)
    return images / (time.perf_counter() - start)


def _stock_loader(beton: Path, workers: int) -> Any:
    """The pipeline of FFCV's ImageNet example, on the CPU."""
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import NormalizeImage, RandomHorizontalFlip, ToTensor, ToTorchImage

    image = [
        RandomResizedCropRGBImageDecoder((SIDE, SIDE)),
        RandomHorizontalFlip(),
        NormalizeImage(MEAN * 255, STD * 255, np.float32),
        ToTensor(),
        ToTorchImage(),
    ]
    return Loader(
        str(beton), BATCH, workers, order=OrderOption.RANDOM, drop_last=False, pipelines={"image": image}
    )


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
