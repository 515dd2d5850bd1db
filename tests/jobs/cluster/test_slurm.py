"""`--engine slurm`, on a real Slurm whose arrays hold two tasks."""

import json
import os
import shutil
import signal

import pytest

import converter
from converter.jobs.cluster.slurm import array_limit
from tests.dataset.download.web import check_engine
from tests.jobs.cluster.slurm_cluster import queue, slurm_cluster, with_retries
from tests.jobs.cluster.support import converted, files_in, wait_until
from tests.process.mapping import functions
from tests.support import run_cli, write_files


@pytest.fixture(scope="module")
def slurm():
    with pytest.MonkeyPatch.context() as patch, slurm_cluster(patch):
        yield


def shown(job):
    return with_retries("scontrol", "show", "job", job)


def test_it_passes_flags_on_keeps_text_as_text_and_gives_the_local_bytes(slurm, photos, tmp_path):
    top = tmp_path / "a b'\"$(touch hit)`touch hit`;%j\n#SBATCH --hold"
    top.mkdir()
    flags = ["--partition", "cpu", "--account", "lab", "--time", "9", "--memory", "1G", "--cpus", "2"]
    flags += ["--sbatch", "--comment='$(touch hit) x' --nice=3", "--parts", 3, "--job", top / "job"]
    done = run_cli("convert", photos, top / "out/d.rec", "--engine", "slurm", *flags, "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["samples"] == 240
    assert files_in(top / "out") == converted(photos, tmp_path / "local", "d.rec")
    assert not list(tmp_path.rglob("hit"))
    assert len(list((top / "job/logs").iterdir())) == 4
    jobs = with_retries("scontrol", "show", "job")
    for fact in ("Partition=cpu", "Account=lab", "TimeLimit=00:09:00", "MinMemoryNode=1G", "CPUs/Task=2"):
        assert jobs.count(fact) >= 4, fact
    assert "Comment=$(touch hit) x" in jobs and " NodeList=n1" in jobs and " NodeList=n2" in jobs


def test_a_mapped_job_gives_the_local_bytes(slurm, photos, tmp_path):
    shutil.copy(functions.__file__, tmp_path / "mine.py")
    flags = ["--map", "mine:crops", "--engine", "slurm", "--parts", 2, "--shard-size", 120]
    run_cli("convert", photos, "out/d.rec", *flags, cwd=tmp_path)
    expected = converted(photos, tmp_path / "local", "d.rec", map=functions.crops, shard_size=120)
    assert files_in(tmp_path / "out") == expected


def test_a_download(slurm, tmp_path):
    check_engine(tmp_path, engine="slurm")


def test_killed_and_requeued_tasks_and_a_second_call(slurm, photos, tmp_path, gate, monkeypatch):
    for name, value in gate.environment.items():
        monkeypatch.setenv(name, value)
    job, dest = tmp_path / "back\\slash", tmp_path / "out/d.beton"
    options = {"engine": "slurm", "job": job, "parts": 3, "quiet": True}
    first = converter.convert(photos, dest, detach=True, **options)
    assert len(first.submitted) == 3 and "converter status" in str(first)
    worker = gate.waiting()
    wait_until(lambda: converter.status(job).states == ("done", "started", "done") and len(queue()) == 2)
    again = converter.convert(photos, dest, detach=True, **options)
    assert set(again.submitted) == {first.submitted[0], first.submitted[2]} and len(queue()) == 2

    # Pre-empted, and started again once its old credential has expired. Any sooner, a node may refuse it.
    task = f"{first.submitted[0]}_1"
    (gate.folder / f"waiting-{worker}").unlink()
    with_retries("scontrol", "requeue", task)
    wait_until(lambda: "JobState=PENDING" in shown(task))

    # Killed for good. The assembly then runs, and names the part.
    import psutil

    process = psutil.Process(gate.waiting())
    for pid in (process.ppid(), process.pid):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not queue())
    assert "part 1 is begun and not finished" in next(job.glob("logs/assemble-*")).read_text()
    assert not dest.exists()

    gate.open()
    logs = len(list(job.glob("logs/*")))
    assert converter.convert(photos, dest, **options).resumed > 150
    assert len(list(job.glob("logs/*"))) == logs + 2
    assert files_in(dest.parent) == converted(photos, tmp_path / "local", "d.beton")


def test_held_and_stopped_tasks_are_named_and_not_submitted_again(
    slurm, photos, tmp_path, gate, monkeypatch, caplog
):
    for name, value in gate.environment.items():
        monkeypatch.setenv(name, value)
    job, dest = tmp_path / "job", tmp_path / "out/d.beton"
    options = {"engine": "slurm", "job": job, "parts": 1, "quiet": True, "detach": True}
    submitted = converter.convert(photos, dest, **options).submitted
    gate.waiting()
    task = submitted[0]
    for command, state, remedy in [
        (["scancel", "--signal=STOP", task], "STOPPED", f"scancel --signal=CONT {task}"),
        (["scontrol", "requeuehold", task], "PENDING", f"scontrol release {task}"),
    ]:
        with_retries(*command)
        wait_until(lambda state=state: f"JobState={state}" in shown(task).replace("REQUEUE_HOLD", "PENDING"))
        assert converter.convert(photos, dest, **options).submitted == submitted
        assert remedy in caplog.text
        if state == "STOPPED":
            with_retries(*remedy.split())
    with_retries("scancel", *submitted)


def test_failures_are_reported_with_their_cause(slurm, photos, tmp_path):
    source = write_files(shutil.copytree(photos, tmp_path / "source"), {"b/120.jpg": b"\xff\xd8\xff no"})
    with pytest.raises(converter.ConverterError, match=r"sbatch failed: .*nowhere"):
        converter.convert(source, tmp_path / "d.rec", engine="slurm", partition="nowhere")
    with pytest.raises(converter.ConverterError, match=r"Part 0: sample 'b/120\.jpg'"):
        converter.convert(source, tmp_path / "d.rec", engine="slurm")


def test_without_slurm_nothing_is_planned(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(converter.UsageError, match="needs sbatch"):
        converter.convert(photos, tmp_path / "d.rec", engine="slurm")
    assert not list(tmp_path.iterdir())


def test_the_array_limit_is_the_smaller_of_two_settings():
    assert (
        array_limit("MaxArraySize   = 40001\nSchedulerParameters = bf_window=9,max_array_tasks=500\n") == 500
    )
