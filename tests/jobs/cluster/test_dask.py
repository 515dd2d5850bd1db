"""`--engine dask`, on a real cluster of two worker processes."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import converter
from tests.dataset.download.web import check_engine
from tests.jobs.cluster.support import converted, files_in, isolated, wait_until
from tests.process.mapping.functions import crops
from tests.support import run_cli, write_files


@pytest.mark.needs("distributed")
@isolated
def test_dask_gives_the_local_bytes_also_after_a_worker_is_killed(photos, tmp_path, gate):
    from distributed import Client, LocalCluster

    os.environ.pop("DASK_SCHEDULER_ADDRESS", None)
    with pytest.raises(converter.UsageError, match="Give --scheduler"):
        converter.convert(photos, tmp_path / "d.rec", engine="dask")

    os.environ.update(gate.environment)
    places = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path / "dask")}
    with LocalCluster(n_workers=2, threads_per_worker=1, **places) as cluster, Client(cluster) as client:
        job, dest = tmp_path / "job", tmp_path / "killed/d.beton"
        with ThreadPoolExecutor() as pool:
            options = {"engine": "dask", "scheduler": client, "job": job, "parts": 3}
            conversion = pool.submit(converter.convert, photos, dest, **options)
            try:
                worker = gate.waiting()
                wait_until(lambda: converter.status(job).states[1] == "started")
                os.kill(worker, signal.SIGKILL)
            finally:
                gate.open()
        assert conversion.result().samples == 240
        assert files_in(dest.parent) == converted(photos, tmp_path / "local", "d.beton")

        flags = ["--engine", "dask", "--scheduler", cluster.scheduler_address, "--shard-size", "100kB"]
        run_cli("convert", photos, tmp_path / "cli/d.rec", *flags)
        assert os.listdir(tmp_path / "cli") == ["d.rec"]
        assert files_in(tmp_path / "cli") == converted(
            photos, tmp_path / "shards", "d.rec", shard_size="100kB"
        )

        converter.convert(photos, tmp_path / "mapped/d.beton", map=crops, engine="dask")
        assert files_in(tmp_path / "mapped") == converted(photos, tmp_path / "here", "d.beton", map=crops)

        check_engine(tmp_path, engine="dask")

        source = write_files(shutil.copytree(photos, tmp_path / "source"), {"b/120.jpg": b"\xff\xd8\xff no"})
        with pytest.raises(converter.SampleError, match=r"b/120\.jpg"):
            converter.convert(source, tmp_path / "bad.rec", engine="dask")
        assert converter.convert(source, tmp_path / "bad.rec", engine="dask", on_error="skip").skipped == 1
