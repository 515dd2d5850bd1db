"""What limits a conversion: the machine, its disk, slow storage, and the number of cores or samples."""

import os
import platform
import re
import shutil
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from benchmarks import peers
from benchmarks.conversions import Results
from benchmarks.inputs import jpegs_in
from benchmarks.timing import Bench, Run, output_of, timed
from converter.storage.cores import usable_cpus

_LIBRARIES = ("simplejpeg", "Pillow", "ffcv", "litdata")
_ONE_AT_A_TIME = """
import os, pathlib, sys
for path in sorted(pathlib.Path(sys.argv[1]).rglob("*.*")):
    descriptor = os.open(path, os.O_RDONLY)
    os.read(descriptor, os.fstat(descriptor).st_size)
    os.close(descriptor)
"""
_CPU_SPLIT = """
import os, sys, converter
converter.convert(sys.argv[1], sys.argv[2], max_side=256, limit=10, quiet=True)
before = os.times()
converter.convert(*sys.argv[1:3], max_side=256, overwrite=True, quiet=True, workers=int(sys.argv[3]))
spent = [after - start for after, start in zip(os.times(), before)]
print(spent[0] + spent[1], spent[2] + spent[3])
"""


def real_disk(bench: Bench) -> Results:
    folder = bench.inputs.work / "on-disk"

    def on_a_quiet_disk(run: Run) -> Run:
        def fresh() -> float:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            os.sync()
            return run()

        return fresh

    runs = {
        "ours": timed(bench.convert(bench.inputs.web, folder / "a.beton")),
        "floor": peers.cat(bench.inputs.web, folder / "cat"),
    }
    results = bench.alternate({name: on_a_quiet_disk(run) for name, run in runs.items()})
    shutil.rmtree(folder)
    return results


def appending(bench: Bench) -> Results:
    """Adding a hundredth to a single file, beside a copy of that file."""
    dest, more = bench.out / "a.beton", bench.inputs.web_subset(max(1, bench.inputs.web_images // 100))

    def after_converting(run: Run) -> Run:
        def prepared() -> float:
            output_of(bench.convert(bench.inputs.web, dest.name))
            bench.touch_free_memory()
            return run()

        return prepared

    runs = {
        "ours": timed(bench.convert(more, dest.name, "--append", "--allow-repeats")),
        "floor": timed(["sh", "-c", 'cat "$0" > "$0.copy" && sync "$0.copy"', dest]),
    }
    return bench.alternate({name: after_converting(run) for name, run in runs.items()})


def assembly(bench: Bench) -> Results:
    """Joining the finished parts of a cluster job."""
    job = bench.out / "job"

    def after_the_work(run: Run) -> Run:
        def prepared() -> float:
            output_of(
                bench.command("plan", bench.inputs.web, bench.out / "a.beton", "--job", job, "--parts", "4")
            )
            for part in range(4):
                output_of(bench.command("work", job, "--part", str(part)))
            bench.touch_free_memory()
            return run()

        return prepared

    runs = {"ours": timed(bench.command("assemble", job)), "floor": peers.cat(job, bench.out / "cat")}
    return bench.alternate({name: after_the_work(run) for name, run in runs.items()})


def slow_storage(bench: Bench) -> Results:
    count = bench.inputs.web_images // 5
    source, library = bench.inputs.web_subset(count), bench.inputs.work / "slow_storage.so"
    output_of(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("slow_storage.c"), "-ldl"])
    slow = os.environ | {"LD_PRELOAD": str(library), "SLOW_FOLDER": str(source)}
    runs = {
        "ours": timed(bench.convert(source, "a.beton"), env=slow),
        "one worker": timed(bench.convert(source, "a.beton", workers=1), env=slow),
        "peer": timed([sys.executable, "-c", _ONE_AT_A_TIME, source], env=slow),
    }
    return bench.alternate(runs) | {"files": count}


def cores(bench: Bench) -> Results:
    web = bench.inputs.web
    runs = {
        str(count): timed(bench.convert(web, "a.beton", "--max-side", "256", workers=count))
        for count in (1, 2)
    }
    results = bench.alternate(runs)
    for count in (2, 64):
        bench.clear()
        split = output_of([sys.executable, "-c", _CPU_SPLIT, web, bench.out / "a.beton", str(count)])
        results[f"cpu with {count}"] = [round(float(seconds), 2) for seconds in split.split()]
    return results | {"images": len(jpegs_in(web))}


def scale(bench: Bench) -> Results:
    """One run each, timed while its memory is watched."""
    small, large = bench.inputs.web_images * 100, bench.inputs.web_images * 1000
    if bench.is_trial:
        small, large = small // 10, large // 10
    sources: list[tuple[str, int, Any]] = [
        ("32x32 JPEGs from Parquet", small, bench.inputs.tiny_images(small, "JPEG")),
        ("32x32 JPEGs from Parquet", large, bench.inputs.tiny_images(large, "JPEG")),
        ("32x32 JPEGs from class folders", small // 10, bench.inputs.tiny_files(small // 10)),
        ("32x32 JPEGs from class folders", small, bench.inputs.tiny_files(small)),
    ]
    rows = [
        {"source": name, "samples": count, **bench.peak_memory(bench.convert(source, "a.beton"))}
        for name, count, source in sources
    ]
    bench.clear()
    return {"rows": rows}


def machine(bench: Bench) -> Results:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": usable_cpus(),
        "memory": psutil.virtual_memory().total,
        "versions": {"Python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "workers": bench.workers,
        "rounds": bench.repeats,
    }


def start_up(bench: Bench) -> Results:
    return bench.alternate({"help": timed(bench.command("--help"))})
