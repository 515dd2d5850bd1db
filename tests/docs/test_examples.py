"""The examples that run in the tests' own environments, page by page from the top, on `samples/data`."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import converter
from tests.docs.pages import BLOCKS, runs
from tests.docs.shell import call, path_with
from tests.jobs.cluster.s3_server import s3_server, use_bucket
from tests.jobs.cluster.slurm_cluster import slurm_cluster, with_retries
from tests.support import ROOT

_READER = """
import json, subprocess, sys
names = {"__name__": "__main__"}
for language, code in json.loads(sys.argv[1]):
    print(code, flush=True)
    if language == "sh":
        subprocess.run(["bash", "-eo", "pipefail", "-c", code], check=True)
    else:
        exec(code, names)
"""
_UPLOAD = "import s3fs; s3fs.S3FileSystem().put('samples/data/shapes', 'bucket/photos', recursive=True)"


def step(block):
    if block.language == "toml":
        # Its first line is a comment with the file's name.
        return "sh", f"printf %s {shlex.quote(block.code)} > {block.code.split()[1]}"
    if block.language == "yaml":
        # There is no Kubernetes here, so this runs each pod's command with the index that it would get.
        job = yaml.safe_load(block.code)["spec"]
        (container,) = job["template"]["spec"]["containers"]
        command = shlex.join(container["command"])
        return "sh", "\n".join(f"JOB_COMPLETION_INDEX={n} {command}" for n in range(job["completions"]))
    return block.language, block.code


@pytest.fixture
def read(tmp_path):
    """Run blocks in one Python, with the unmarked ones above them, on which they may build."""
    shutil.copytree(ROOT / "samples", tmp_path / "samples")

    def run(blocks, **variables):
        above = [block for block in BLOCKS[: BLOCKS.index(blocks[-1])] if block.page == blocks[0].page]
        steps = [step(block) for block in [*above, blocks[-1]] if block.need is None or block in blocks]
        path = path_with(Path(sys.executable).parent)
        return call(sys.executable, "-c", _READER, json.dumps(steps), cwd=tmp_path, PATH=path, **variables)

    return run


@runs(None)
def test_with_converter_alone(blocks, read):
    read(blocks)


@pytest.mark.ffcv
@runs("ffcv")
def test_with_ffcv(blocks, read):
    # Importing FFCV compiles for seconds, which only a loader has a use for.
    has_loader = any(block.language == "python" for block in blocks)
    read(blocks, NUMBA_DISABLE_JIT=int(not has_loader))


@pytest.mark.gluon
@runs("gluon")
def test_with_gluon(blocks, read):
    read(blocks)


@pytest.mark.needs("torch")
@runs("torch")
def test_with_torch(blocks, read):
    read(blocks)


@pytest.mark.needs("nncf", "torch")
@runs("nncf")
def test_with_nncf(blocks, read, tmp_path):
    # Without a compiler NNCF uses its PyTorch kernels, and does not spend a minute building C++ ones.
    read(blocks, CXX="false", TORCH_EXTENSIONS_DIR=tmp_path)


@pytest.mark.needs("distributed")
@runs("dask")
def test_on_dask(blocks, read, tmp_path):
    read(blocks, DASK_TEMPORARY_DIRECTORY=tmp_path)
    assert len(converter.open(tmp_path / "out/dask.rec")) == 24


@runs("slurm")
def test_on_slurm(blocks, read, monkeypatch):
    with slurm_cluster(monkeypatch):
        read(blocks)
        assert "JobState=COMPLETED" in with_retries("scontrol", "show", "job")


@runs("s3")
def test_on_s3(blocks, read, monkeypatch, tmp_path):
    with s3_server() as server:
        use_bucket(server, "bucket", tmp_path, monkeypatch)
        call(sys.executable, "-c", _UPLOAD, cwd=tmp_path)
        assert "Wrote 24 samples to s3://bucket/" in read(blocks)
