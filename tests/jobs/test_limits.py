"""Too little memory, too large a sample, and very many columns."""

import os
import re
import resource
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import converter
from converter.jobs import chunks, parts, workers
from converter.jobs.store import Store
from tests.jobs.cluster.support import isolated
from tests.support import encode, picture, write_files


@pytest.fixture
def large_images(tmp_path):
    for kind, options in (("JPEG", {"progressive": True, "subsampling": 0}), ("WEBP", {"method": 0})):
        large, small = (encode(np.zeros((side, side, 3), np.uint8), kind, **options) for side in (6000, 40))
        write_files(tmp_path / kind, {f"a.{kind}": large, f"b.{kind}": small})
    return tmp_path


@pytest.mark.skipif(sys.platform != "linux", reason="workers are threads")
@isolated
def test_running_out_of_memory_is_no_bad_sample(large_images, tmp_path):
    def make_chunk(plan, task, watch):
        if task.start == 0:
            chunks.make_chunk(plan, chunks.Task(1, 2))
            used = int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
            resource.setrlimit(resource.RLIMIT_AS, (used + (130 << 20),) * 2)
        return chunks.make_chunk(plan, task, watch)

    workers.make_chunk = make_chunk
    # That much room lets the decoder begin, so that it is the decoder's own allocation that fails.
    for kind in ("JPEG", "WEBP"):
        source = large_images / kind
        with pytest.raises(converter.ConverterError, match=rf"Memory ran out at sample 'a\.{kind}'"):
            converter.convert(source, tmp_path / "d.beton", reencode=True, on_error="skip", workers=1)


def test_a_jpeg_that_is_too_large_for_a_rec_is_refused_unread(tmp_path, monkeypatch):
    source = write_files(tmp_path / "in", {f"{n}.jpg": encode(picture(n)) for n in range(3)})
    os.truncate(source / "1.jpg", 600 << 20)
    read = os.read
    monkeypatch.setattr(os, "read", lambda file, size: read(file, size) if size < 500 << 20 else 1 / 0)
    with pytest.raises(converter.SampleError, match=r"1\.jpg.*the format's limit is 536,870,911"):
        converter.convert(source, tmp_path / "d.rec", shuffle=1)
    assert converter.convert(source, tmp_path / "d.rec", on_error="skip").samples == 2


def test_the_chunks_of_a_wide_table_hold_hundreds_of_rows(tmp_path, monkeypatch):
    table = pa.table({f"c{number}": np.arange(500.0) + number for number in range(1500)})
    pq.write_table(table, tmp_path / "wide.parquet")
    rows, commit = [], Store.commit
    monkeypatch.setattr(Store, "commit", lambda *given: rows.append(len(given[2])) or commit(*given))
    # Whatever the machine: a chunk costs a second, and hardly more with more rows.
    clock = iter(range(10**6))
    monkeypatch.setattr(workers.time, "thread_time", lambda: next(clock))
    converter.convert(tmp_path / "wide.parquet", tmp_path / "d.beton", workers=1)
    assert len(rows) < 8 and max(rows) > 200
    assert converter.open(tmp_path / "d.beton")[499]["c1499"] == 499 + 1499


def test_samples_that_are_slow_themselves_stay_in_small_chunks():
    sizes = parts._TaskSizes(workers=2)
    for _ in range(20):
        sizes.learn(sizes.samples, cpu_seconds=1.0 * sizes.samples, ended_early=False)
        assert sizes.samples <= 2
