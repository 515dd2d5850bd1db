"""A user's own code in a conversion, beside FFCV's writer, litdata and our plain copy."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.conversions import Results
from benchmarks.timing import Bench, self_timed


def _ours(bench: Bench, source: Path, job: str) -> list[Any]:
    return bench.script("converter_writer", source, bench.out / "a.beton", "--job", job)


def _measure(bench: Bench, commands: Mapping[str, list[Any]]) -> Results:
    # Measured first, which also warms the cache.
    memory = {name: bench.memory_run(command) for name, command in commands.items()}
    runs = bench.alternate({name: self_timed(command) for name, command in commands.items()})
    return {name: run | {"memory": memory[name]} for name, run in runs.items()}


def user_code(bench: Bench) -> Results:
    # The tools differ by less than one tool's rounds do, so a median takes more of them.
    bench = replace(bench, repeats=3 * bench.repeats)
    web = bench.inputs.web
    some = bench.inputs.web_subset(bench.inputs.web_images // 4)
    crops = {job: _ours(bench, some, job) for job in ("dataset", "parallel", "map")}
    crops["FFCV"] = bench.script("ffcv_writer", some, bench.out / "peer.beton", "--crop")
    crops["litdata"] = bench.script("litdata_writer", some, bench.out / "litdata", "--crop")
    for job in ("dataset", "function"):
        crops[f"bare {job}"] = bench.script("bare_loop", some, bench.out / "jpegs", "--job", job)
    copies = {job: _ours(bench, web, job) for job in ("copy", "field")}
    return {"crops": _measure(bench, crops), "copies": _measure(bench, copies)}
