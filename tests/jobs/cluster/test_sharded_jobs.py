"""The workers of a job write its shards, and the assembly only the index."""

import os
import re
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest

import converter
from converter.jobs.cluster import joining
from tests.jobs.cluster.kills import LAG, run_until
from tests.jobs.cluster.support import (
    SAMPLES,
    converted,
    files_in,
    finish_job,
    isolated,
    mount_tmpfs,
    started_cli,
    wait_until,
    with_private_mounts,
)
from tests.jobs.cluster.test_jobs import flip_a_byte, on_another_machine, planned, worked
from tests.support import missing, write_files


def bytes_written():
    if not os.path.exists("/proc/self/io"):
        missing("the kernel does not count what a process writes")
    return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])


def assert_assembles_lightly(job, out, expected):
    before = bytes_written()
    report = converter.assemble(job, quiet=True)
    assert bytes_written() - before < sum(map(len, expected.values())) / 100
    assert files_in(out) == expected
    assert not list(out.glob(".*")) and not (job / "parts").exists()
    return report


@pytest.mark.parametrize("name", ["d.beton", "d.rec", "d.parquet", "d.tar"])
def test_assembling_writes_under_a_hundredth_and_equals_a_local_run(photos, tmp_path, name):
    bad = {f"a/0{n}.jpg": b"\xff\xd8\xff no" for n in (12, *range(20, 40))}
    source = write_files(shutil.copytree(photos, tmp_path / "source"), bad)
    options = {"shard_size": 20, "size": 64, "image_format": "raw", "on_error": "skip"}
    local = converter.convert(source, tmp_path / "local" / name, **options)
    job = worked(source, tmp_path, name, parts=5, **options)
    report = assert_assembles_lightly(job, tmp_path / "out", files_in(tmp_path / "local"))
    for fact in ("samples", "skipped", "bytes", "counts", "sorted_by_class"):
        assert getattr(report, fact) == getattr(local, fact), fact
    assert (report.skipped, report.sorted_by_class) == (21, True)


@with_private_mounts
def test_with_the_job_on_another_disk_shards_are_made_beside_dest(photos, tmp_path):
    options, out = {"shard_size": 50, "image_format": "raw"}, tmp_path / "out"
    job = mount_tmpfs(tmp_path / "small", 200_000) / "job"
    converter.plan(photos, out / "d.rec", job=job, parts=2, shuffle=1, **options)
    converter.work(job, 0)
    converter.plan(photos, out / "d.rec", job=job, parts=2, **options)
    assert not files_in(out) and not list(out.glob(".*"))
    for part in range(2):
        converter.work(job, part)
    assert_assembles_lightly(job, out, converted(photos, tmp_path / "local", "d.rec", **options))


def test_no_part_is_empty_while_there_are_shards_enough(photos, tmp_path, caplog):
    job = planned(photos, tmp_path, parts=4, shard_size=79)
    assert [converter.work(job, part).samples for part in range(4)] == [79, 79, 79, 3]
    assert planned(photos, tmp_path / "more", parts=5, shard_size=79) and "only 4 of the 5" in caplog.text


def test_damaged_shards_are_named_and_redone(photos, tmp_path):
    job = worked(photos, tmp_path, "d.rec", parts=4, shard_size=60)
    next(job.glob("parts/00001/0.*/data.idx")).unlink()
    os.truncate(next(job.glob("parts/00003/0.*/data")), 10)
    with pytest.raises(converter.DataError, match="parts 1, 3 are damaged"):
        converter.assemble(job)
    flip_a_byte(next(job.glob("parts/00000/0.*/data")))
    assert [converter.work(job, part).resumed for part in range(4)] == [0, 0, 60, 0]
    converter.assemble(job)
    assert files_in(tmp_path / "out") == converted(photos, tmp_path / "local", "d.rec", shard_size=60)


def test_shards_that_went_into_a_lost_output_are_redone(photos, tmp_path, monkeypatch):
    job, gather = worked(photos, tmp_path, shard_size=80), joining.gather_set
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(joining, "gather_set", lambda *given: gather(*given) and 1 / 0)
        converter.assemble(job)
    assert converter.status(job).unfinished == [] and converter.work(job, 1).resumed == 80
    next(tmp_path.glob("out/.*/set/d-00001-*")).unlink()
    with pytest.raises(converter.DataError, match="part 1 is missing"):
        converter.assemble(job)
    finish_job(job)
    assert files_in(tmp_path / "out") == converted(photos, tmp_path / "local", "d.beton", shard_size=80)


@pytest.mark.parametrize("name", ["d.beton", "d.parquet"])
@isolated
def test_a_worker_may_be_killed_at_any_moment(photos, tmp_path, name):
    options = {"shard_size": 16, "limit": 48, "workers": 2}
    expected = converted(photos, tmp_path / "local", name, **options)
    work = partial(converter.work, planned(photos, tmp_path / "count", name, 1, **options), 0)
    calls = run_until(work)[1]["writing"]
    for number in range(12):
        top = tmp_path / str(number)
        job = planned(photos, top, name, 1, **options)
        done = run_until(partial(converter.work, job, 0), "writing", calls * number // 12)[2]
        assert converter.work(job, 0).resumed >= done - 3 * LAG
        converter.assemble(job)
        assert files_in(top / "out") == expected, number


@isolated
def test_an_assembly_may_be_killed_at_any_moment(photos, tmp_path):
    options = {"shard_size": 8, "limit": 16, "overwrite": True}
    new = converted(photos, tmp_path / "new", "d.rec", **options)
    old = converted(photos, tmp_path / "old", "d.rec", shuffle=1, **options)
    job, out = worked(photos, tmp_path, "d.rec", 2, **options), tmp_path / "out"
    kept = shutil.copytree(job, tmp_path / "kept")
    for phase in ("finishing", "publishing"):
        for moment in range(0, 1000, 3):
            for folder, origin in ((job, kept), (out, tmp_path / "old")):
                shutil.rmtree(folder, ignore_errors=True)
                shutil.copytree(origin, folder)
            if not run_until(partial(converter.assemble, job), phase, moment)[0]:
                break
            assert not (out / "d.rec").exists() or files_in(out) in (old, new), (phase, moment)
            assert converter.status(job).unfinished == []
            assert converter.assemble(job).samples == 16
            assert files_in(out) == new and not (job / "parts").exists(), (phase, moment)
        assert moment > 10


@pytest.mark.parametrize("is_killed", [False, True])
def test_another_machine_takes_a_shard_over(photos, tmp_path, gate, monkeypatch, is_killed):
    job = planned(photos, tmp_path, parts=2, shard_size=60)
    with started_cli("work", job, "--part", 1, env=os.environ | gate.environment) as first:
        gate.waiting()
        done = wait_until(lambda: converter.status(job).samples_done)
        if is_killed:
            os.killpg(first.pid, signal.SIGKILL)
        on_another_machine(monkeypatch)
        assert converter.work(job, 1).resumed >= done
        gate.open()
        assert is_killed or first.wait() == 0, first.stderr.read()
    assert finish_job(job).samples == SAMPLES
    assert files_in(tmp_path / "out") == converted(photos, tmp_path / "local", "d.beton", shard_size=60)
