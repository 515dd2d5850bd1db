"""The recipes in docs/training.md are arguments that the loaders take. tests/docs runs its scripts."""

import re

import pytest

from converter.loaders import torch
from tests.support import ROOT

RECIPES = re.findall(
    r"(?m)^\| [^|]+ \| `(?!image_transform)([^`]+)`", (ROOT / "docs/training.md").read_text()
)


@pytest.mark.needs("torch", "tokenizers")
def test_each_recipe_gives_batches(every_beton):
    assert len(RECIPES) == 7
    for recipe in RECIPES:
        fields = ["image", "label"] if "mixup" in recipe else ["image", "mask", "boxes", "text"]
        batches = torch.loader(every_beton, 4, fields=fields, num_workers=0, **eval(f"dict({recipe})"))
        assert sum(len(images[0] if "views" in recipe else images) for images, *_ in batches) == 11
