"""`plan`, `work`, `assemble` and `status`."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest

import converter
from converter.jobs import assembly
from converter.jobs.cluster import cuts
from tests.jobs.cluster.kills import PHASES, run_until
from tests.jobs.cluster.support import (
    SAMPLES,
    converted,
    files_in,
    finish_job,
    isolated,
    started_cli,
    wait_until,
)
from tests.support import ROOT, run_cli, write_files

DATA = ROOT / "samples" / "data"


def planned(source, tmp_path, name="d.beton", parts=3, **options):
    converter.plan(source, tmp_path / "out" / name, job=tmp_path / "job", parts=parts, **options)
    return tmp_path / "job"


def worked(source, tmp_path, *arguments, **options):
    job = planned(source, tmp_path, *arguments, **options)
    for part in converter.status(job).unfinished:
        converter.work(job, part)
    return job


def file_of(job, part, name):
    [file] = job.glob(f"parts/{part:05}/0.*/{name}")
    return file


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[-20] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("source", "name", "options"),
    [
        ("shapes", "d.beton", {"max_side": 40, "jpeg_share": 0.5}),
        ("shapes", "d.rec", {"shuffle": 3, "limit": 20}),
        ("shapes", "d.tar", {}),
        ("shapes", "{split}/d.rec", {"val_share": 0.25}),
        ("shapes", "d.beton", {"shard_size": "9kB"}),
        ("splits", "{split}.beton", {"shard_size": 5}),
        ("shapes.rec", "d.beton", {}),
        ("shapes.beton", "d.rec", {"limit": 2}),
        ("captions", "d.rec", {}),
        ("captions.parquet", "d.beton", {"shuffle": 0}),
    ],
)
def test_a_job_gives_the_bytes_of_a_local_run(tmp_path, monkeypatch, source, name, options):
    monkeypatch.setattr(cuts, "PIECE_WEIGHT", 12_000)
    job = planned(DATA / source, tmp_path, name, parts=4, **options)
    samples = sum(converter.work(job, part).samples for part in (2, 0, 3, 1))
    assert converter.assemble(job).samples == samples
    assert files_in(tmp_path / "out") == converted(DATA / source, tmp_path / "local", name, **options)
    assert not (job / "parts").exists()


def test_the_commands_work_from_any_folder(tmp_path):
    shutil.copytree(DATA / "xrays", tmp_path / "xrays")
    shutil.copy(DATA / "xrays.csv", tmp_path)
    run_cli(
        "plan", "xrays", "out/d.beton", "--labels", "xrays.csv", "--job", "job", "--parts", 2, cwd=tmp_path
    )
    job = tmp_path / "job"
    assert "Part 1 is done" in run_cli("work", job, "--part", 1, cwd="/").stdout
    assert json.loads(run_cli("status", job, "--json").stdout)["missing"] == [0]
    assert "part 0 is missing" in run_cli("assemble", job, expect=1).stderr
    converter.work(job, 0)
    assert json.loads(run_cli("assemble", job, "--json", cwd="/").stdout)["skipped"] == 0
    local = converted(tmp_path / "xrays", tmp_path / "local", "d.beton", labels=tmp_path / "xrays.csv")
    assert files_in(tmp_path / "out") == local


def test_every_step_is_safe_to_repeat(photos, tmp_path):
    job = planned(photos, tmp_path)
    first = converter.work(job, 1)
    assert converter.status(planned(photos, tmp_path, parts=None, workers=1)).unfinished == [0, 2]
    assert (first.resumed, converter.work(job, 1).resumed) == (0, first.samples)
    report = finish_job(job)
    stamp = (tmp_path / "out/d.beton").stat()
    assert converter.assemble(job) == report
    assert converter.work(job, 1).resumed == first.samples
    assert converter.status(planned(photos, tmp_path)).assembled
    assert (tmp_path / "out/d.beton").stat().st_mtime_ns == stamp.st_mtime_ns
    (tmp_path / "out/d.beton").unlink()
    assert converter.status(job).unfinished == [0, 1, 2]


def test_workers_do_not_list_the_source_again(photos, tmp_path, monkeypatch):
    job, listed, scandir = planned(photos, tmp_path), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path).rstrip("/")) or scandir(path))
    finish_job(job)
    # Telling the format takes a look into the first folder.
    assert not {str(photos / "b"), str(photos / "c")}.intersection(listed)
    converter.open(photos)
    assert str(photos / "c") in listed


def test_a_local_conversion_imports_none_of_this(photos, tmp_path):
    script = "import sys, converter; converter.convert(*sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, photos, tmp_path / "d.rec"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "converter.jobs.local" in modules
    assert not [
        name for name in modules if re.search(r"cluster|upload|jobs\.shards|sharded|fsspec|toml", name)
    ]


@pytest.mark.needs("onnx", "onnxruntime")
@isolated
def test_features_run_as_a_job(photos, tmp_path):
    from onnx import TensorProto, helper, save

    nodes = [helper.make_node("GlobalAveragePool", ["x"], ["p"]), helper.make_node("Flatten", ["p"], ["y"])]
    shapes = {"x": ["n", 3, 16, 16], "y": ["n", 3]}
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in shapes.items()]
    graph = helper.make_graph(nodes, "mean", *ends)
    save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8),
        tmp_path / "m.onnx",
    )
    os.chdir(tmp_path)
    converter.extract_features(photos, "local/v.npy", "m.onnx")
    assert converter.extract_features(photos, "out/v.npy", "m.onnx", job="job", parts=3).samples == SAMPLES
    assert converter.status("job").assembled
    assert files_in(tmp_path / "out") == files_in(tmp_path / "local")


@pytest.mark.parametrize("name", ["SLURM_ARRAY_TASK_ID", "JOB_COMPLETION_INDEX", "AWS_BATCH_JOB_ARRAY_INDEX"])
def test_the_part_comes_from_the_scheduler(photos, tmp_path, monkeypatch, name):
    job = planned(photos, tmp_path)
    with pytest.raises(converter.UsageError, match="Give --part"):
        converter.work(job)
    monkeypatch.setenv(name, "2")
    assert (converter.work(job).part, converter.work(job, 0).part) == (2, 0)
    monkeypatch.setenv(name, "3")
    with pytest.raises(converter.UsageError, match="has the parts 0 to 2"):
        converter.work(job)


def test_damaged_parts_are_refused_by_number_and_redone(photos, tmp_path):
    job = worked(photos, tmp_path, parts=6)
    os.truncate(file_of(job, 5, "data"), 10)
    (job / "parts/00004/0.json").write_text("{")
    with pytest.raises(converter.DataError, match="parts 4-5 are damaged"):
        converter.assemble(job)
    flip_a_byte(file_of(job, 0, "data"))
    for part in (0, 4, 5):
        converter.work(job, part)

    flip_a_byte(file_of(job, 1, "data"))
    flip_a_byte(file_of(job, 3, "receipts"))
    with pytest.raises(converter.DataError, match="parts 1, 3 are damaged"):
        converter.assemble(job)
    assert converter.status(job).states == ("done", "damaged", "done", "damaged", "done", "done")
    assert files_in(tmp_path / "out") == {}
    for part in (1, 3):
        converter.work(job, part, workers=3)
    assert converter.assemble(job).resumed > 0
    assert files_in(tmp_path / "out") == converted(photos, tmp_path / "local", "d.beton")


def test_a_part_of_another_plan_or_place_is_stale(photos, tmp_path):
    job, other = worked(photos, tmp_path), worked(photos, tmp_path / "other", max_side=30)
    for part, origin in ((0, other / "parts/00000"), (2, job / "parts/00001")):
        shutil.rmtree(job / f"parts/0000{part}")
        shutil.copytree(origin, job / f"parts/0000{part}")
    with pytest.raises(converter.DataError, match="parts 0, 2 are stale"):
        converter.assemble(job)
    finish_job(job)
    assert files_in(tmp_path / "out") == converted(photos, tmp_path / "local", "d.beton")


def test_a_changed_source_or_option_is_named(photos, tmp_path, caplog):
    source = tmp_path / "source.beton"
    converter.convert(photos, source)
    job = planned(source, tmp_path)
    converter.work(job, 0)
    converter.convert(photos, source, limit=100, overwrite=True)
    with pytest.raises(converter.DataError, match=r"source has changed \(it had 240 samples and has 100\)"):
        converter.work(job, 1)
    assert "source has changed" in converter.status(job).errors[1]
    assert converter.status(planned(source, tmp_path)).unfinished == [0, 1, 2]
    converter.work(job, 0)
    assert converter.status(planned(source, tmp_path, max_side=30)).samples_done == 0
    assert "discarded: the source has changed" in caplog.text
    assert "discarded: --max-side was not given and is now 30" in caplog.text

    (job / "job.json").write_text(
        (job / "job.json").read_text().replace('"max_side": 30', '"max_side": 20', 1)
    )
    with pytest.raises(converter.DataError, match="--max-side was 30 and is now 20"):
        converter.work(job, 0)


def test_a_bad_sample_fails_its_part_and_skipping_keeps_the_others(photos, tmp_path):
    source = write_files(shutil.copytree(photos, tmp_path / "source"), {"b/120.jpg": b"\xff\xd8\xff no"})
    job = planned(source, tmp_path, "d.rec")
    converter.work(job, 0)
    with pytest.raises(converter.SampleError):
        converter.work(job, 1)
    with pytest.raises(converter.DataError, match=r"Part 1: sample 'b/120\.jpg'"):
        converter.assemble(job)
    assert converter.status(planned(source, tmp_path, "d.rec", on_error="skip")).unfinished == [1, 2]
    worked(source, tmp_path, "d.rec", on_error="skip")
    with pytest.raises(converter.DataError, match="part 1 is short of samples"):
        converter.assemble(planned(source, tmp_path, "d.rec"))
    assert converter.assemble(planned(source, tmp_path, "d.rec", on_error="skip")).skipped == 1
    assert files_in(tmp_path / "out") == converted(source, tmp_path / "local", "d.rec", on_error="skip")


def on_another_machine(monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(nodename="elsewhere"))


@pytest.mark.parametrize("moves", [False, True])
def test_a_killed_part_resumes(photos, tmp_path, gate, monkeypatch, moves):
    job = planned(photos, tmp_path)
    with started_cli("work", job, "--part", 1, env=os.environ | gate.environment) as process:
        gate.waiting()
        done = wait_until(lambda: converter.status(job).samples_done)
        os.killpg(process.pid, signal.SIGKILL)
    assert converter.status(job).states[1] == "started"
    if moves:
        on_another_machine(monkeypatch)
    assert converter.work(job, 1).resumed >= done
    assert not list(job.glob("parts/*/*.partial"))
    finish_job(job)
    assert files_in(tmp_path / "out") == converted(photos, tmp_path / "local", "d.beton")


@pytest.mark.parametrize("same_machine", [True, False])
def test_two_workers_on_one_part_do_no_harm(photos, tmp_path, gate, monkeypatch, same_machine):
    job, environment = planned(photos, tmp_path), os.environ | gate.environment
    with started_cli("work", job, "--part", 1, env=environment) as first:
        gate.waiting()
        if same_machine:
            monkeypatch.setattr("converter.jobs.cluster.working.time.sleep", lambda _: gate.open())
        else:
            on_another_machine(monkeypatch)
        second = converter.work(job, 1)
        monkeypatch.undo()
        gate.open()
        assert first.wait() == 0, first.stderr.read()
    assert (second.resumed == second.samples) == same_machine
    assert converter.status(job).unfinished == [0, 2]
    finish_job(job)
    assert files_in(tmp_path / "out") == converted(photos, tmp_path / "local", "d.beton")


@isolated
def test_a_killed_assembly_resumes_although_it_freed_parts(photos, tmp_path):
    expected = converted(photos, tmp_path / "local", "d.rec")
    job, out = worked(photos, tmp_path, "d.rec", parts=4), tmp_path / "out"
    kept = shutil.copytree(job, tmp_path / "kept")
    calls, freed = run_until(partial(converter.assemble, job))[1], set()
    for phase in PHASES:
        for third in range(3):
            for folder in (job, out):
                shutil.rmtree(folder)
            shutil.copytree(kept, job)
            assert run_until(partial(converter.assemble, job), phase, calls[phase] * (2 * third + 1) // 6)[0]
            freed.add(len(list(job.glob("parts/*/*/data"))))
            assert not (out / "d.rec").exists() or files_in(out) == expected
            assert converter.assemble(job).samples == SAMPLES
            assert files_in(out) == expected
    assert len(freed) > 2


def test_parts_that_went_into_a_lost_output_are_redone(photos, tmp_path, monkeypatch):
    job = worked(photos, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(assembly, "finish", lambda *_: 1 / 0)
        converter.assemble(job)
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(converter.DataError, match="parts 0-2 are missing"):
        converter.assemble(job)
    finish_job(job)
    assert files_in(tmp_path / "out") == converted(photos, tmp_path / "local", "d.beton")


def test_what_a_job_refuses(photos, tmp_path):
    with pytest.raises(converter.UsageError, match="Python object"):
        planned([{"x": 1}], tmp_path)
    with pytest.raises(converter.DataError, match=r"holds no job\.json"):
        converter.status(tmp_path)
    with pytest.raises(converter.UsageError, match="--partition needs --engine slurm"):
        converter.convert(photos, tmp_path / "d.rec", partition="p")
    with pytest.raises(converter.OutputError, match="not a job folder"):
        planned(photos, write_files(tmp_path / "mine", {"job/parts/engine.txt": ""}))
    job = worked(photos, tmp_path)
    with pytest.raises(converter.OutputError, match="holds the unfinished job for"):
        planned(photos, tmp_path, "other.beton")
    with pytest.raises(converter.UsageError, match="Give --parts 3"):
        planned(photos, tmp_path, parts=5)
    write_files(tmp_path, {"out/d.beton": "mine"})
    for step in (partial(planned, photos, tmp_path), partial(converter.assemble, job)):
        with pytest.raises(converter.OutputError, match="--overwrite"):
            step()
    flip_a_byte(job / "listing-0")
    with pytest.raises(converter.DataError, match="listing-0 is missing or damaged"):
        converter.assemble(job, overwrite=True)
    assert converter.assemble(planned(photos, tmp_path, overwrite=True)).samples == SAMPLES


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"version": 99}, "Upgrade converter"),
        ({"parts": [[[0, 0, 100]], [[0, 101, 240]]]}, "part 1 does not follow"),
        ({"parts": [[[0, 0, 100]]]}, "do not cover"),
        ({"parts": [[["0", 0, 240]]]}, "damaged"),
        ({"options": {"eval": 1}}, "no option 'eval'"),
        ({"recipe": {"name": "os", "settings": {}}}, "does not know jobs of the kind 'os'"),
    ],
)
def test_an_edited_job_is_refused(photos, tmp_path, edit, message):
    file = planned(photos, tmp_path) / "job.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | edit))
    with pytest.raises(converter.DataError, match=message):
        converter.work(file.parent, 0)
