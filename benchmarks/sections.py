"""The sections of the benchmark. Each keeps its results in a file, so that it can be rerun alone."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from benchmarks import (
    annotations,
    buckets,
    containers,
    conversions,
    downloading,
    limits,
    looking,
    resizing,
    scaling,
    streaming,
    training,
    user_code,
)
from benchmarks.inputs import Inputs
from benchmarks.timing import Bench

SECTIONS = {
    section.__name__: section
    for section in (
        limits.machine,
        conversions.to_beton,
        conversions.to_rec,
        conversions.from_containers,
        containers.older_containers,
        downloading.download,
        conversions.filtering,
        user_code.user_code,
        conversions.small_samples,
        resizing.resizing,
        limits.real_disk,
        limits.assembly,
        limits.appending,
        limits.slow_storage,
        buckets.bucket_reading,
        buckets.bucket_job,
        limits.cores,
        limits.scale,
        scaling.columns,
        scaling.shards,
        scaling.serial_stages,
        limits.start_up,
        training.epochs,
        training.our_loaders,
        streaming.streaming,
        streaming.mixing,
        training.extraction,
        annotations.coco,
        looking.audit,
        looking.preview,
    )
}


def measure(name: str, given: argparse.Namespace) -> None:
    folder = given.folder and given.folder.resolve()
    inputs = Inputs(given.work.resolve(), given.photos, given.camera, folder, given.images)
    out = Path(tempfile.mkdtemp(dir=given.tmpfs))
    try:
        results = SECTIONS[name](Bench(inputs, out, given.workers, given.repeats, given.trial))
    finally:
        shutil.rmtree(out)
    (given.work / "results" / f"{name}.json").write_text(json.dumps(results, indent=1))
