"""Each script of docs/training.md learns, on the real frameworks."""

import numpy as np
import pytest

from tests.docs.pages import BLOCKS
from tests.support import ROOT

SET_UP, *RECIPES = [block for block in BLOCKS if block.page == "training.md"]
NAMES = ["imagenet", "self-supervised", "detection", "segmentation", "text to image", "transform"]
MARKS = {"ffcv": pytest.mark.ffcv, "gluon": pytest.mark.gluon, "torch": pytest.mark.needs("torch")}


@pytest.mark.parametrize(
    "recipe",
    [pytest.param(each, id=name, marks=MARKS[each.need]) for name, each in zip(NAMES, RECIPES, strict=True)],
)
def test_the_loss_falls(recipe, tmp_path, monkeypatch):
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    monkeypatch.chdir(tmp_path)
    exec(SET_UP.code, {})
    exec(recipe.code, variables := {})
    losses = variables["losses"]
    assert np.mean(losses[-6:]) < 0.85 * np.mean(losses[:3])
