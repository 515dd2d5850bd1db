"""How `audit` grows with the number of images, and how `preview` takes a very large file."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import converter
from benchmarks.conversions import Results
from benchmarks.timing import Bench, timed
from converter.jobs.receipts import checksums_of
from converter.schema.batches import Batch, StoredImage
from converter.schema.manifest import Manifest
from converter.writers.base import PlacedSamples
from converter.writers.beton import BetonWriter


def audit(bench: Bench) -> Results:
    """One run each, timed while its memory is watched."""
    rows = []
    for count in bench.jobs([bench.inputs.web_images * halves // 2 for halves in (5, 10, 20)]):
        source = bench.inputs.once(
            f"distinct-{count}.beton", lambda path, n=count: converter.convert(_distinct(n), path)
        )
        rows.append(
            {
                "samples": count,
                **bench.peak_memory(bench.command("audit", source, "--workers", str(bench.workers))),
            }
        )
    return {"rows": rows}


def _distinct(count: int) -> Iterator[dict[str, object]]:
    random = np.random.default_rng(0)
    for number in range(count):
        buffer = io.BytesIO()
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).resize((64, 64)).save(buffer, "JPEG")
        yield {"image": buffer.getvalue(), "label": number % 10}


def preview(bench: Bench) -> Results:
    path = bench.inputs.work / "sparse.beton"
    _write_sparse(path, bench.inputs.web_images * 100)
    results = bench.alternate({"ours": timed(bench.command("preview", path, bench.out / "a.html"))})
    results["bytes"] = path.stat().st_size
    path.unlink()
    return results


def _write_sparse(path: Path, count: int) -> None:
    """A valid file of black 110 kB images, which are holes and so take no disk."""
    classes = tuple(f"n{number}" for number in range(1000))
    schema = converter.Schema(
        [converter.Field("image", "image"), converter.Field("label", "class", classes=classes)]
    )
    writer, image, rows = (
        BetonWriter(schema),
        StoredImage("raw", 192, 192, bytes(192 * 192 * 3)),
        np.arange(1000),
    )
    encoded = writer.encode(Batch(list(map(str, rows)), {"image": [image] * len(rows), "label": rows}), rows)
    sizes, layout = np.full(len(rows), len(image.data)), writer.layout(count)
    run = PlacedSamples(sizes, sizes, checksums_of(encoded.payloads), encoded.notes)
    runs = [replace(run, offsets=layout.place(sizes)) for _ in range(count // len(rows))]
    path.touch()
    writer.finish(
        path, layout, lambda: iter(runs), Manifest("beton", len(runs) * len(rows), schema), str(path)
    )
