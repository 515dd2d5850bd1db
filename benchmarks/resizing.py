"""The time and the quality of our resizing, beside the other ways in `resizers.py`."""

import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from benchmarks.conversions import Results
from benchmarks.inputs import jpegs_in
from benchmarks.timing import Bench
from converter.options import Options
from converter.process.images.storing import ImageStorer
from converter.storage.formats.jpeg import parse_jpeg
from converter.writers.beton import BetonWriter


def resizing(bench: Bench) -> Results:
    """For each job and method: the CPU seconds of an image, and its PSNR against Pillow's Lanczos."""
    inputs = bench.inputs
    web = jpegs_in(inputs.web)[::100]
    camera = jpegs_in(inputs.camera)[: max(1, inputs.web_images // 1600)]
    jobs = {
        "Web, --max-side 256": (web, {"max_side": 256}),
        "Web, --min-side 256": (web, {"min_side": 256}),
        "Camera, --max-side 512": (camera, {"max_side": 512}),
    }
    compared = {name: _compare(paths, options, bench.repeats) for name, (paths, options) in jobs.items()}
    return {name: methods for name, methods in compared.items() if methods}


def _compare(paths: list[Path], options: dict[str, int], repeats: int) -> Results:
    import cv2

    from benchmarks.resizers import METHODS

    cv2.setNumThreads(0)
    storer = ImageStorer(Options.parse(options), BetonWriter.encodings)
    methods = {"Ours": lambda data, _: storer.store(data, 0, lambda row: None, 0)[0].data} | METHODS
    rows: dict[str, list[tuple[float, float]]] = {}
    floors = []
    for data in (path.read_bytes() for path in paths):
        height, width, _, sampling = simplejpeg.decode_jpeg_header(data)
        geometry = storer.plan(height, width)
        # Not all of the others turn an image, or take every kind of JPEG.
        if not geometry.changes or sampling not in ("444", "422", "420") or parse_jpeg(data).orientation != 1:
            continue
        size = geometry.size[::-1]
        ideal = np.asarray(Image.open(io.BytesIO(data)).resize(size, Image.Resampling.LANCZOS), np.float64)
        for name, method in methods.items():
            error = np.mean((simplejpeg.decode_jpeg(method(data, size)) - ideal) ** 2)
            decibels = 10 * np.log10(255**2 / max(error, 1e-3))
            rows.setdefault(name, []).append((_least_seconds(repeats, method, data, size), decibels))
        floors.append(_least_seconds(repeats, simplejpeg.decode_jpeg, data, "gray", True, False, 1, 1))
    if not floors:
        return {}
    means = {name: np.mean(row, axis=0).tolist() for name, row in rows.items()}
    results = {name: {"seconds": seconds, "psnr": psnr} for name, (seconds, psnr) in means.items()}
    return {"Ours": results["Ours"], "Entropy decoding alone": {"seconds": float(np.mean(floors))}} | results


def _least_seconds(repeats: int, function: Callable[..., object], *arguments: object) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        function(*arguments)
        seconds.append(time.process_time() - started)
    return min(seconds)
