"""Whole conversions beside their peers and floors."""

from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.timing import Bench, Run, timed

Results = dict[str, Any]


def _compare(bench: Bench, ours: list[Any], peer: Run, floor: Run | None = None, **more: Run) -> Results:
    # Measured first, which also warms the cache.
    memory = bench.memory_run(ours)
    runs = {"ours": timed(ours), "peer": peer} | ({"floor": floor} if floor else {}) | more
    return bench.alternate(runs) | {"memory": memory}


def to_beton(bench: Bench) -> Results:
    web, camera = bench.inputs.web, bench.inputs.camera
    reencode = bench.convert(web, "a.beton", "--reencode")
    results = {
        "Web set to .beton, size kept": _compare(
            bench,
            bench.convert(web, "a.beton"),
            peers.ffcv_writer(bench, web),
            peers.cat(web, bench.out / "cat"),
            litdata=peers.litdata_writer(bench, web),
            reencode=timed(reencode),
            reencode_floor=peers.entropy_decoding(bench, web),
        )
        | {"reencode_memory": bench.memory_run(reencode)}
    }
    for name, source, side in bench.jobs([("Web", web, 500), ("Web", web, 256), ("Camera", camera, 512)]):
        option = ("--max-side", str(side))
        results[f"{name} set to .beton, --max-side {side}"] = _compare(
            bench,
            bench.convert(source, "a.beton", *option),
            peers.ffcv_writer(bench, source, *option),
            peers.entropy_decoding(bench, source, longer_than=side),
        )
    return results


def to_rec(bench: Bench) -> Results:
    web, dest = bench.inputs.web, bench.out / "peer.rec"
    jobs = {
        "Web set to .rec, size kept": (
            bench.convert(web, "a.rec"),
            peers.im2rec(bench, web, dest, "--pass-through"),
            peers.cat(web, bench.out / "cat"),
        ),
        "Web set to .rec, --min-side 256": (
            bench.convert(web, "a.rec", "--min-side", "256"),
            peers.im2rec(bench, web, dest, "--resize", "256", "--quality", "90"),
            peers.entropy_decoding(bench, web, shorter_than=256),
        ),
    }
    return {name: _compare(bench, *jobs[name]) for name in bench.jobs(list(jobs))}


def from_containers(bench: Bench) -> Results:
    def make_records(folder: Path, dest: Path) -> None:
        peers.im2rec(bench, folder, dest, "--pass-through")()

    sources = {
        "Hugging Face folder": bench.inputs.web_hugging_face,
        "Parquet in groups of 100 rows": bench.inputs.web_parquet(100),
        "Parquet in groups of 1,000 rows": bench.inputs.web_parquet(1000),
        ".rec": bench.inputs.web_records(make_records),
    }
    return {
        f"{name} to .beton, size kept": _compare(
            bench,
            bench.convert(source, "a.beton"),
            peers.ffcv_writer(bench, source),
            peers.cat(source, bench.out / "cat"),
        )
        for name, source in bench.jobs(list(sources.items()))
    }


def filtering(bench: Bench) -> Results:
    """Each expression keeps every sample, so that the same bytes are written."""
    web = bench.inputs.web
    runs = {"Plain copy": timed(bench.convert(web, "a.beton"))}
    for expression in ("label is not None", "image.width > 1"):
        runs[f'--where "{expression}"'] = timed(bench.convert(web, "a.beton", "--where", expression))
    return bench.alternate(runs)


def small_samples(bench: Bench) -> Results:
    count = bench.inputs.web_images * 100
    jobs = {
        f"{count:,} 32x32 PNGs from Parquet to .beton": (bench.inputs.tiny_images(count, "PNG"), "raw"),
        f"{count:,} captions from Parquet to .beton": (bench.inputs.captions(count), "text"),
    }
    return {
        name: _compare(
            bench, bench.convert(source, "a.beton"), peers.ffcv_writer(bench, source, "--mode", mode)
        )
        for name, (source, mode) in jobs.items()
    }
