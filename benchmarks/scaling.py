"""How time grows with columns and shards, and the stages of a job that one process does alone."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.buckets import slow_server
from benchmarks.conversions import Results
from benchmarks.timing import Bench, Run, output_of, timed

_SAMPLES_IN_A_SHARD = 10
_PLAN_BY_NAMES = """
import sys, converter, converter.dataset.reading.listing as listing
listing._MOST_LOOKED_UP = 1  # as it is for nearly all of a billion files
converter.plan(sys.argv[1], sys.argv[2] + "/a.beton", job=sys.argv[2] + "/job", shard_size="1GB")
"""


def _wide_table(rows: int, columns: int, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    values = np.random.default_rng(0).random((columns, rows))
    pq.write_table(pa.table({f"c{number}": column for number, column in enumerate(values)}), path)


def columns(bench: Bench) -> Results:
    rows, most = bench.inputs.web_images // 5, min(4000, bench.inputs.web_images * 2 // 5)
    runs = {}
    for count in (most // 10, most):
        table = bench.inputs.once(f"wide-{rows}-{count}.parquet", partial(_wide_table, rows, count))
        runs |= {
            f"{count} {suffix}": timed(bench.convert(table, f"a{suffix}"))
            for suffix in (".beton", ".parquet")
        }
    return bench.alternate(runs) | {"rows": rows, "counts": [most // 10, most]}


def _tiny_samples(bench: Bench, count: int) -> Path:
    source = bench.inputs.tiny_images(count, "JPEG")
    return bench.inputs.once(
        f"tiny-{count}.beton", lambda path: output_of(bench.command("convert", source, path))
    )


def shards(bench: Bench) -> Results:
    """The same samples in one shard, in some, and in ten times as many."""
    most = bench.inputs.web_images // 5
    samples, disk = most * _SAMPLES_IN_A_SHARD, bench.inputs.work / "on-disk"
    source, counts = _tiny_samples(bench, samples), [1, most // 10, most]

    def on_a_quiet_disk(run: Run) -> float:
        shutil.rmtree(disk, ignore_errors=True)
        os.sync()
        return run()

    runs: dict[str, Run] = {}
    for count in counts:
        size = ["--shard-size", str(-(-samples // count))]
        runs[f"{count} tmpfs"] = timed(bench.convert(source, "a.beton", *size))
        runs[f"{count} disk"] = partial(
            on_a_quiet_disk, timed(bench.convert(source, disk / "a.beton", *size))
        )
    results = bench.alternate(runs)
    shutil.rmtree(disk)
    return results | {"samples": samples, "counts": counts}


def serial_stages(bench: Bench) -> Results:
    """Each at two sizes, whose difference leaves out the start-up. One run each."""
    images, disk = bench.inputs.web_images, bench.inputs.work / "on-disk"

    def listing(files: int) -> float:
        bench.clear()
        return timed([sys.executable, "-c", _PLAN_BY_NAMES, bench.inputs.tiny_files(files), bench.out])()

    def planning(samples: int) -> float:
        bench.clear()
        source, options = bench.inputs.tiny_images(samples, "JPEG"), ["--shard-size", "1GB", "--shuffle", "0"]
        return timed(
            bench.command("plan", source, bench.out / "a.beton", "--job", bench.out / "job", *options)
        )()

    def assembling(count: int, top: str, **options: Any) -> float:
        source, job = _tiny_samples(bench, images // 5 * _SAMPLES_IN_A_SHARD), f"{top}/{count}/job"
        chosen = ["--limit", str(count * _SAMPLES_IN_A_SHARD), "--shard-size", str(_SAMPLES_IN_A_SHARD)]
        plan = ["plan", source, f"{top}/{count}/a.beton", "--job", job, "--parts", "1", *chosen]
        for arguments in (plan, ["work", job, "--part", "0"]):
            output_of(bench.command(*arguments), **options)
        before = os.times()
        seconds = timed(bench.command("assemble", job), **options)()
        # Beside moto, which is far slower than a real store, only our own CPU time tells anything.
        return sum(os.times()[2:4]) - sum(before[2:4]) if options else seconds

    shutil.rmtree(disk, ignore_errors=True)
    results = {
        "listing": [(count, listing(count)) for count in (images * 10, images * 100)],
        "planning": [(count, planning(count)) for count in (images * 100, images * 1000)],
        "on a disk": [(count, assembling(count, str(disk))) for count in (images // 50, images // 5)],
    }
    shutil.rmtree(disk)
    with slow_server() as server:
        in_bucket = partial(assembling, top="s3://dest", env=server.environment)
        results["in a bucket"] = [(count, in_bucket(count)) for count in (images // 160, images // 50)]
    return results
