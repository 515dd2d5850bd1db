"""Work is reused only while the files that the function has read stay the same."""

import os
import sys
import time

import pytest

import converter
from converter.process.mapping.survey import FunctionWalker
from tests.jobs.cluster.conftest import bucket, server  # noqa: F401
from tests.jobs.cluster.support import finish_job, isolated
from tests.support import write_files

FUNCTION = """
import functools, os, pathlib
HERE = pathlib.Path(__file__).parent
{setup}
def function(sample):
    with open(HERE / "calls.log", "a") as log:
        log.write("called")
    if sample["n"] == 150 and os.path.exists(HERE / "fail"):
        raise MemoryError
    return {{"step": int({step})}}
"""
READS = {
    "at each call": ("", "(HERE / 'step.txt').read_text()"),
    "on loading": ("STEP = (HERE / 'step.txt').read_text()", "STEP"),
    "once": ("step = functools.cache(lambda: (HERE / 'step.txt').read_text())", "step()"),
    "for a few samples": ("", "(HERE / 'step.txt').read_text() if sample['n'] in (7, 197) else 0"),
    "outside Python": ("import pyarrow as pa; PATH = str(HERE / 'step.txt')", "pa.OSFile(PATH).read()"),
    "with OpenCV": ("import cv2", "cv2.imread(f'{HERE}/step{\"\"}.pgm')[0, 0, 0]"),
}


def write_step(folder, step):
    write_files(folder, {"step.txt": str(step), "step.pgm": f"P2 1 1 255 {step} "})


def prepared(folder, how):
    converter.convert([{"n": n} for n in range(200)], folder / "s.beton")
    write_files(folder, {"f.py": FUNCTION.format(setup=READS[how][0], step=READS[how][1])})
    write_step(folder, 1)
    return {"source": folder / "s.beton", "dest": folder / "d.beton", "map": f"{folder}/f.py:function"}


def steps(dest):
    return {sample["step"] for sample in converter.open(dest)} - {0}


@pytest.mark.parametrize("changes", [False, True])
@pytest.mark.parametrize(
    "how", [pytest.param(how, marks=pytest.mark.needs("cv2") if "CV" in how else ()) for how in READS]
)
def test_a_changed_file_starts_the_work_again(tmp_path, how, changes):
    command = prepared(tmp_path, how)
    (tmp_path / "fail").touch()
    with pytest.raises(converter.ConverterError, match="Memory ran out"):
        converter.convert(**command)
    (tmp_path / "fail").unlink()
    if changes:
        write_step(tmp_path, 22)
    report = converter.convert(**command)
    assert steps(tmp_path / "d.beton") == {22 if changes else 1}
    assert (report.resumed == 0) == changes == any("reads, has changed" in each for each in report.warnings)


def test_fixing_the_file_that_stopped_the_run_keeps_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr("converter.jobs.local._WORTH_KEEPING", 1)
    monkeypatch.setattr("converter.jobs.parts._MOST_SAMPLES", 4)
    converter.convert([{"n": n} for n in range(200)], tmp_path / "s.beton")
    write_files(tmp_path, {f"{n}.txt": "one" if n == 150 else "1" for n in range(200)})

    def function(sample):
        time.sleep(0.5 * (sample["n"] == 145))
        return {"step": int((tmp_path / f"{sample['n']}.txt").read_text())}

    with pytest.raises(converter.SampleError, match="'150'"):
        converter.convert(tmp_path / "s.beton", tmp_path / "d.beton", map=function, workers=2)
    write_files(tmp_path, {"150.txt": "1"})
    assert converter.convert(tmp_path / "s.beton", tmp_path / "d.beton", map=function).resumed > 100


@pytest.mark.parametrize("is_remote", [False, True])
@isolated
def test_a_job_does_not_join_old_values_with_new(tmp_path, bucket, is_remote):  # noqa: F811
    command, job = prepared(tmp_path, "once"), f"{bucket if is_remote else tmp_path}/job"
    converter.plan(**command, job=job, parts=2)
    converter.work(job, 0)
    write_step(tmp_path, 22)
    converter.work(job, 1)
    with pytest.raises(converter.DataError, match=r"step\.txt, which .* has changed. Plan it again"):
        converter.assemble(job)
    assert converter.plan(**command, job=job, parts=2).unfinished == [0, 1]
    finish_job(job)
    assert steps(tmp_path / "d.beton") == {22}


def test_each_file_of_a_large_package_is_read_once(tmp_path, monkeypatch):
    names = [f"part{n}" for n in range(20)]
    files = {f"large/{name}.py": "import large\nfrom . import (\n    part0,\n    last,\n)" for name in names}
    files |= {"large/__init__.py": f"from large import {', '.join(names)}", "large/last.py": "N = 1"}
    monkeypatch.syspath_prepend(write_files(tmp_path, files))
    modules = [getattr(__import__("large"), name) for name in names]
    read, reads = type(tmp_path).read_bytes, []
    monkeypatch.setattr(type(tmp_path), "read_bytes", lambda file: reads.append(file) or read(file))
    before = FunctionWalker(lambda: modules).checksum
    assert sorted(os.path.relpath(file, tmp_path) for file in reads) == sorted(files)
    write_files(tmp_path, {"large/last.py": "N = 2"})
    assert FunctionWalker(lambda: modules).checksum != before
    for name in [name for name in sys.modules if name.partition(".")[0] == "large"]:
        del sys.modules[name]
