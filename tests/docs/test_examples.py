"""The examples that run in the tests' own environments, page by page from the top, on `samples/data`."""

import sys

import pytest

import converter
from tests.docs.pages import runs
from tests.docs.shell import call
from tests.jobs.cluster.s3_server import s3_server, use_bucket
from tests.jobs.cluster.slurm_cluster import slurm_cluster, with_retries

_UPLOAD = "import s3fs; s3fs.S3FileSystem().put('samples/data/shapes', 'bucket/photos', recursive=True)"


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
