"""Quantise a model with NNCF, calibrated on a class-balanced subset of an image folder."""

import os
from pathlib import Path

from torch import nn
from torch.utils.data import DataLoader

from converter.loaders import torch

os.environ["NNCF_CI"] = "1"  # Switches NNCF's telemetry off. It is read on import.
os.environ["NNCF_EXTENSION_LOAD_TIMEOUT"] = "0"  # Its first run compiles C++, maybe past its own limit.
import nncf

DATA = Path(__file__).parent / "data"


class Classifier(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.features, self.head = nn.Conv2d(3, 8, 3), nn.Linear(8, classes)

    def forward(self, images):
        return self.head(self.features(images).relu().mean((2, 3)))


data = torch.dataset(DATA / "shapes", size=64, normalize="imagenet")
subset = data.balanced(9, seed=0)
loader = DataLoader(subset, batch_size=4)

model = Classifier(len(data.classes)).eval()
calibration = nncf.Dataset(loader, lambda batch: batch[0])
quantized = nncf.quantize(model, calibration, subset_size=len(loader))
print(subset.targets, quantized(next(iter(loader))[0]).shape)
