"""`--shuffle` of Parquet as a job."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import converter
from converter.jobs.cluster import rows, shuffling
from converter.readers.huggingface.source import ArrowSource
from tests.jobs.cluster.support import SAMPLES, converted, files_in, finish_job
from tests.jobs.cluster.test_jobs import planned
from tests.stored.test_stored_files import SAMPLES as ROWS
from tests.stored.test_stored_files import SCHEMA


@pytest.fixture
def source(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffling, "BLOCK_BYTES", 50_000)
    converter.convert(photos, tmp_path / "source.parquet", shard_size=100)
    return tmp_path / "source.parquet"


@pytest.mark.parametrize("at_once", [1, 4])
@pytest.mark.parametrize("options", [{}, {"shard_size": "30kB"}, {"limit": 100}], ids=str)
def test_the_tasks_together_read_the_source_once(source, tmp_path, monkeypatch, options, at_once):
    expected = converted(source, tmp_path / "local", "d.rec", shuffle=1, **options)
    job, counts, read = planned(source, tmp_path, "d.rec", 8, shuffle=1, **options), [], ArrowSource.read
    monkeypatch.setattr(ArrowSource, "read", lambda *given: counts.append(len(given[1])) or read(*given))
    with ThreadPoolExecutor(at_once) as tasks:
        list(tasks.map(lambda part: converter.work(job, part, workers=1), range(8)))
    assert sum(counts) == options.get("limit", SAMPLES)
    converter.assemble(job)
    assert files_in(tmp_path / "out") == expected and not (job / "parts").exists()


def test_a_dead_tasks_block_and_a_damaged_one_are_made_again(source, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffling, "PATIENCE_SECONDS", 0)
    job = planned(source, tmp_path, shuffle=1)
    converter.work(job, 0)
    first, second, *_ = sorted(path for path in job.glob("parts/shuffled-*/*") if not path.suffix)
    first.unlink()
    second.write_bytes(second.read_bytes().replace(b"JFIF", b"JFIG"))
    with pytest.raises(converter.DataError, match="was damaged"):
        converter.work(job, 1)
    finish_job(job)
    assert files_in(tmp_path / "out") == converted(source, tmp_path / "local", "d.beton", shuffle=1)


@pytest.mark.parametrize("is_copied", [True, False])
def test_every_type_gets_through_a_job_folder_in_object_storage(tmp_path, monkeypatch, is_copied):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    if not is_copied:
        monkeypatch.setattr(rows, "_PLAIN", ())
    source, job = tmp_path / "source.parquet", f"memory://{os.urandom(6).hex()}"
    converter.convert(ROWS * 3, source, schema=SCHEMA)
    in_a_job = converted(source, tmp_path / "out", "d.beton", shuffle=1, job=job, parts=2)
    assert in_a_job == converted(source, tmp_path / "local", "d.beton", shuffle=1)


def test_a_row_comes_back_exactly_or_not_at_all():
    cells = [None, True, 2**70, -0.0, "\ud800\n", b"\n", np.eye(2, dtype=">f2"), np.int8(3), {"a": [1.0]}]
    cells += ["é", converter.SampleError("cause", "remedy", "key", "field")]
    found = rows.unpack_row(rows.pack_row(cells, 7), 7)
    assert list(map(repr, found)) == list(map(repr, cells)) and list(map(type, found)) == list(
        map(type, cells)
    )
    assert str(found[-1]) == str(cells[-1])
    for odd in ({1: 2}, [(1, 2)], [b""], object()):
        assert rows.unpack_row(rows.pack_row(["key", odd], 7), 7) is None
    with pytest.raises(ValueError, match="checksum"):
        rows.unpack_row(rows.pack_row(cells, 7), 8)
