"""How fast the results are read: by FFCV's Loader, by our loaders, and by a model."""

from pathlib import Path

import converter
from benchmarks import features, loaders, peers
from benchmarks.conversions import Results
from benchmarks.timing import Bench


def _subset(bench: Bench) -> Path:
    return bench.inputs.web_subset(bench.inputs.web_images // 4)


def epochs(bench: Bench) -> Results:
    """The stock Loader on our files and on its own writer's."""
    bench.clear()
    source = _subset(bench)
    ours = {
        "ours, kept": {},
        "ours, --reencode": {"reencode": True},
        "ours, --max-side 256": {"max_side": 256},
        "ours, raw": {"image_format": "raw"},
    }
    theirs = {
        "FFCV's, jpg": (),
        "FFCV's, max_resolution 256": ("--max-side", "256"),
        "FFCV's, raw": ("--mode", "raw"),
    }
    files = {name: bench.out / f"{number}.beton" for number, name in enumerate([*ours, *theirs])}
    for name, options in ours.items():
        converter.convert(source, files[name], quiet=True, **options)
    for name, flags in theirs.items():
        peers.ffcv_writer(bench, source, *flags, dest=files[name])()
    rates = loaders.stock_images_per_second(files, bench.workers, 2 * bench.repeats + 1)
    return {name: {"rate": round(rates[name]), "bytes": path.stat().st_size} for name, path in files.items()}


def our_loaders(bench: Bench) -> Results:
    bench.clear()
    converter.convert(_subset(bench), bench.out / "a.beton", quiet=True)
    return loaders.measure(bench.out / "a.beton", _subset(bench), bench.workers, 3 * bench.repeats + 2)


def extraction(bench: Bench) -> Results:
    bench.clear()
    web, camera = bench.inputs.web_images // 40, bench.inputs.web_images // 160
    return features.measure(
        _subset(bench), bench.inputs.camera, bench.out, bench.workers, bench.repeats, web, camera
    )
