"""Functions that other processes import by name."""

import random

import numpy as np
from PIL import Image


def crops(sample):
    """From none to four random crops."""
    tops = np.random.randint(0, 12, random.randrange(5))
    return [{**sample, "image": sample["image"][top : top + 24], "draw": random.random()} for top in tops]


def opened(path):
    return {"image": Image.open(path)}
