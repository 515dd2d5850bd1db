"""COCO's outlines of objects: polygons, and run lengths in two forms."""

import json
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from converter.errors import SampleError

_FARTHEST = 8
"""How many image sizes a polygon may reach out. Drawing it takes memory by its length."""


def rasterise(outline: Any, size: tuple[int, int], is_relative: bool = False) -> NDArray[np.bool_]:
    """The pixels of one object, exactly as pycocotools draws them. `outline` may still be JSON."""
    try:
        outline = json.loads(outline) if isinstance(outline, bytes) else outline
        encoded = (
            _run_lengths(outline, size)
            if isinstance(outline, dict)
            else _polygons(outline, size, is_relative)
        )
        if encoded is None:
            return np.zeros(size, bool)
        with warnings.catch_warnings():
            # pycocotools calls NumPy in a way that NumPy 2 warns of.
            warnings.simplefilter("ignore", DeprecationWarning)
            return np.asarray(coco.decode(encoded), bool)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise SampleError(
            f"the outline of an object cannot be read ({error})", "Fix its annotation."
        ) from None


def _polygons(polygons: Any, size: tuple[int, int], is_relative: bool) -> Any:
    if polygons and not isinstance(polygons[0], list):
        polygons = [polygons]
    points = [np.array(each, np.float64).reshape(-1, 2) for each in polygons or () if len(each) >= 6]
    points = [each * size[::-1] if is_relative else each for each in points]
    if not all((np.abs(each) <= _FARTHEST * max(size)).all() for each in points):
        raise ValueError("a polygon lies far outside the image")
    return coco.merge(coco.frPyObjects([each.ravel().tolist() for each in points], *size)) if points else None


def _run_lengths(outline: dict[str, Any], size: tuple[int, int]) -> Any:
    if tuple(outline["size"]) != size:
        raise ValueError(f"it has the height and width {outline['size']}, and the image has {list(size)}")
    counts = outline["counts"]
    if isinstance(counts, list) and (min(counts, default=0) < 0 or sum(counts) != size[0] * size[1]):
        raise ValueError("its run lengths do not add up to the image")
    return coco.frPyObjects(outline, *size) if isinstance(counts, list) else outline
