import itertools

import numpy as np

import converter
from tests.support import ROOT, encode, picture, write_files

DATA = ROOT / "samples" / "data"


def column(data, name):
    return [
        value.tolist() if isinstance(value, np.ndarray) else value for value in (each[name] for each in data)
    ]


def keys(data):
    return [data.key(index) for index in range(len(data))]


def names(data):
    return [data.classes[label] for label in column(data, "label")]


def rows(**columns):
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def shaped(columns, *fields, **options):
    return converter.open(rows(**columns), fields=fields, **options)


def folder(root, *paths, seed=0):
    """A different small JPEG at each path."""
    return write_files(
        root, {path: encode(picture(n, 8, 8)) for n, path in zip(itertools.count(seed), paths)}
    )
