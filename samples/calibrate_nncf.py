"""Quantise a model with NNCF, calibrated on a class-balanced subset of an image folder."""

import os
from pathlib import Path

from torch import nn
from torch.utils.data import DataLoader

from converter.loaders import torch

os.environ["NNCF_CI"] = "1"  # Switches NNCF's telemetry off. It is read on import.
import nncf

DATA = Path(__file__).parent / "data"

data = torch.dataset(DATA / "shapes", size=64, normalize="imagenet")
subset = data.balanced(9, seed=0)
loader = DataLoader(subset, batch_size=4)

layers = [
    nn.Conv2d(3, 8, 3),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(8, len(data.classes)),
]
model = nn.Sequential(*layers).eval()

calibration = nncf.Dataset(loader, lambda batch: batch[0])
quantized = nncf.quantize(model, calibration, subset_size=len(loader))
print(subset.targets, quantized(next(iter(loader))[0]).shape)
