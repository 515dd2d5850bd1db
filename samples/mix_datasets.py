"""Batches that draw on several datasets, each with its task label, as continual learning needs."""

from pathlib import Path

from torch.utils.data import DataLoader

import converter
from converter.loaders import torch

DATA = Path(__file__).parent / "data"

# Mix while loading: five samples of the current task and two replayed ones in each batch.
current = torch.dataset(DATA / "shapes.rec", size=64, task_label=1)
replay = torch.dataset(DATA / "captions", size=64, fields=["image", "label"], task_label=0).balanced(6)
mixed = torch.mixed_loader([current, replay], batch_sizes=[5, 2], shuffle=True)

# Or join at conversion. Classes are merged by name, and `task` is the position of each sample's source.
sources = [DATA / "shapes", DATA / "captions"]
converter.convert(sources, "out/tasks.beton", fields=["image", "label"], source_field="task", overwrite=True)
joined = DataLoader(torch.dataset("out/tasks.beton", size=64), batch_size=8, shuffle=True)

for loader in (mixed, joined):
    for images, labels, tasks in loader:
        print(images.shape, labels.tolist(), tasks.tolist())
