"""Only a fault of the sample itself is skipped. Anything else stops the run and keeps the work."""

import errno
import json
import os
import resource
import shutil
import subprocess
import time
from functools import partial

import pytest

import converter
from converter import storage
from converter.jobs import chunks, parts, workers
from converter.storage import remote
from converter.storage.writing import create_once
from tests.jobs.cluster.s3_server import put
from tests.jobs.cluster.support import (
    SAMPLES,
    converted,
    files_in,
    isolated,
    mount_tmpfs,
    reserved_port,
    with_private_mounts,
)
from tests.storage.servers import forwarded, s3_error, serving
from tests.support import ROOT, run_cli, write_files


def convert_with(event, source, dest):
    """Run with skipping, and call `event` once 100 samples are read."""

    def make_chunk(plan, task, watch):
        if task.start <= 100 < task.stop:
            event()
        return chunks.make_chunk(plan, task, watch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "_MOST_SAMPLES", 10)
        patch.setattr(workers, "make_chunk", make_chunk)
        return converter.convert(source, dest, on_error="skip", overwrite=True, workers=1)


def assert_stops_and_resumes(source, out, harm, mend):
    whole = converted(source, out, "d.rec")
    with pytest.raises(converter.DataError, match="moved, changed or unmounted") as caught:
        convert_with(harm, source, out / "d.rec")
    assert not isinstance(caught.value, converter.SampleError)
    assert files_in(out) == whole
    mend()
    report = converter.convert(source, out / "d.rec", on_error="skip", overwrite=True)
    assert report.resumed >= 80 and files_in(out) == whole


def test_a_source_that_is_renamed_midway(photos, tmp_path):
    source, away = shutil.copytree(photos, tmp_path / "source"), tmp_path / "away"
    assert_stops_and_resumes(
        source, tmp_path / "out", lambda: source.rename(away), lambda: away.rename(source)
    )


@pytest.mark.parametrize("through_links", [False, True])
@with_private_mounts
def test_a_source_that_is_unmounted_midway(photos, tmp_path, through_links):
    source = mount_tmpfs(tmp_path / "disk", 4 << 20)
    for photo in photos.rglob("*.jpg"):
        shutil.copy(photo, source)
    (tmp_path / "second").mkdir()
    subprocess.run(["mount", "--bind", source, tmp_path / "second"], check=True)
    harm = partial(subprocess.run, ["umount", source], check=True)
    mend = partial(subprocess.run, ["mount", "--bind", tmp_path / "second", source], check=True)
    if through_links:
        source = shutil.copytree(source, tmp_path / "links", copy_function=os.symlink)
    assert_stops_and_resumes(source, tmp_path / "out", harm, mend)


def test_most_files_gone_is_the_source_gone_but_one_file_gone_is_a_bad_sample(photos, tmp_path):
    source, dest = shutil.copytree(photos, tmp_path / "source"), tmp_path / "d.rec"
    report = convert_with((source / "b/120.jpg").unlink, source, dest)
    assert (report.samples, report.skipped) == (SAMPLES - 1, 1)
    assert json.loads((tmp_path / "d.rec.rejects.jsonl").read_text())["key"] == "b/120.jpg"
    with pytest.raises(converter.DataError, match="10 of 10 files are lost"):
        convert_with(lambda: [file.unlink() for file in sorted(source.glob("b/*"))[1:]], source, dest)


def test_a_part_whose_source_is_gone_stays_unfinished(photos, tmp_path):
    source, job = shutil.copytree(photos, tmp_path / "source"), tmp_path / "job"
    converter.plan(source, tmp_path / "d.rec", job=job, parts=1, on_error="skip")
    (source / "c").rename(tmp_path / "c")
    with pytest.raises(converter.DataError, match="unmounted"):
        converter.work(job, 0)
    assert converter.status(job).states == ("failed",)
    (tmp_path / "c").rename(source / "c")
    report = converter.work(job, 0)
    assert report.resumed > 0 and report.skipped == 0


def test_files_are_read_without_a_listing_too(tmp_path):
    top = write_files(tmp_path / "in", {"a": "one", "empty": ""})
    os.mkfifo(top / "pipe")
    names = [str(top / name) for name in ("a", "empty", "pipe", "never/there")]
    found = storage.read_files(names, named_in=str(top))
    assert found[:2] == [b"one", b""] and all(isinstance(each, converter.SampleError) for each in found[2:])
    shutil.rmtree(top)
    with pytest.raises(storage.StorageError):
        storage.read_files(names, named_in=str(top))


@pytest.mark.parametrize("opens_them_itself", [False, True])
def test_a_python_source_stops_when_its_surroundings_fail(photos, tmp_path, opens_them_itself):
    source, dest = shutil.copytree(photos, tmp_path / "disk/source"), tmp_path / "d.rec"
    files = sorted(source.rglob("*.jpg"))
    files[50] = source / "never/there.jpg"

    class Photos:
        harm = None

        def __len__(self):
            return len(files)

        def __getitem__(self, index):
            if index == 200 and self.harm:
                self.harm()
            return {"image": files[index].read_bytes() if opens_them_itself else files[index]}

    def fail():
        raise OSError(errno.EIO, "Input/output error")

    assert converter.convert(Photos(), dest, on_error="skip").skipped == 1
    away = tmp_path / ("away" if opens_them_itself else "disk/away")
    for harm, words in ((fail, "Input/output"), (lambda: source.exists() and source.rename(away), "moved")):
        Photos.harm = staticmethod(harm)
        with pytest.raises(converter.DataError, match=words):
            converter.convert(Photos(), dest, on_error="skip", overwrite=True)


def test_an_index_that_the_storage_fails_to_give_is_not_passed_over(tmp_path, monkeypatch):
    open_file = os.open

    def failing(path, *more, **named):
        if str(path).endswith(".idx"):
            raise OSError(errno.EMFILE, "Too many open files")
        return open_file(path, *more, **named)

    monkeypatch.setattr(os, "open", failing)
    with pytest.raises(converter.DataError, match=r"shapes\.idx failed.*ulimit"):
        converter.open(ROOT / "samples/data/shapes.rec")


def test_a_disk_that_fails_while_it_is_listed_holds_no_broken_links(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    top = str(write_files(tmp_path, {"a": "one"}))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output"):
        patch.setattr(os, "stat", fail)
        storage.scan(top)


@isolated
def test_no_refusal_of_s3_is_a_bad_sample(server, bucket, photos, tmp_path):
    refusal = None

    def answer(request):
        return refusal if refusal and request.path.endswith("/018.jpg") else forwarded(request, server)

    with serving(answer) as os.environ["AWS_ENDPOINT_URL"]:
        remote.PAUSES = (0,)
        put(dict(sorted(files_in(photos).items())[:24]), f"{bucket}/in")
        convert = partial(converter.convert, f"{bucket}/in", tmp_path / "d.rec", on_error="skip", workers=1)
        for status, code in ((400, "ExpiredToken"), (403, "InvalidObjectState"), (500, "InternalError")):
            refusal = s3_error(status, code)
            with pytest.raises(converter.DataError, match=rf"018\.jpg failed: .*{code}") as caught:
                convert()
            assert not isinstance(caught.value, converter.SampleError)
        refusal = s3_error(404, "NoSuchKey")
        report = convert()
    assert (report.samples, report.skipped) == (23, 1) and report.resumed > 0


@isolated
def test_a_failing_server_is_asked_only_a_few_times_and_a_busy_one_for_longer(server, bucket, tmp_path):
    asked, refusals = [], []

    def answer(request):
        asked.append(request.path)
        return refusals.pop() if refusals else forwarded(request, server)

    with serving(answer) as os.environ["AWS_ENDPOINT_URL"]:
        remote.PAUSES = (0, 0, 0)
        put({"a": b"one", "b": b"two", "empty": b""}, bucket)
        assert storage.read_files([f"{bucket}/a"], [3]) == [b"one"]
        refusals[:], asked[:] = [s3_error(500, "InternalError")] * 100, []
        for name in "ab":
            with pytest.raises(converter.DataError):
                storage.read_files([f"{bucket}/{name}"], [3])
        # One direct read and four through s3fs; then one for the next file.
        assert len(asked) == 1 + 4 + 1
        refusals.clear()
        assert storage.read_files([f"{bucket}/a", f"{bucket}/empty"]) == [b"one", b""]
        refusals[:] = [s3_error(503, "SlowDown")] * 8
        assert storage.read_files([f"{bucket}/a"], [3]) == [b"one"]


@isolated
def test_a_dead_server_costs_no_pauses_but_our_own(bucket, photos):
    import asyncio

    paused, sleep = [], asyncio.sleep
    time.sleep = paused.append
    asyncio.sleep = lambda seconds: paused.append(seconds) or sleep(0)
    with reserved_port() as port, pytest.raises(converter.OutputError, match="Could not connect"):
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
        converter.convert(photos, f"{bucket}/d.rec")
    assert 0 < sum(paused) < 17


@pytest.mark.parametrize("name", ["set.beton", "set.parquet"])
def test_few_open_files_are_enough_for_many_workers_and_shards(photos, tmp_path, name):
    limited = {"preexec_fn": partial(resource.setrlimit, resource.RLIMIT_NOFILE, (64, 64))}
    run_cli("convert", photos, tmp_path / name, "--shard-size", 3, "--workers", 1, **limited)
    run_cli("convert", tmp_path / name, tmp_path / "a/d.rec", "--workers", 100, **limited)
    assert files_in(tmp_path / "a") == converted(photos, tmp_path / "b", "d.rec")


@isolated
def test_threads_on_slow_storage_keep_within_the_open_files(photos, tmp_path):
    expected, read = converted(photos, tmp_path / "quick", "d.rec"), os.read
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    os.read = lambda descriptor, size: time.sleep(0.02 if size > 1000 else 0) or read(descriptor, size)
    workers.can_fork = lambda: False
    assert converted(photos, tmp_path / "slow", "d.rec", workers=4) == expected


def test_a_file_that_was_closed_for_room_is_not_mistaken_for_its_successor(tmp_path, monkeypatch):
    monkeypatch.setattr("converter.storage.random_file.open_file_share", lambda: 2)
    write_files(tmp_path, {name: name for name in "abcd"})
    a, b, *_ = (storage.RandomFile(str(tmp_path / name)) for name in "abcd")
    (tmp_path / "b").write_text("other")
    assert a.read(0, 1) == b"a"
    with pytest.raises(storage.StorageError, match="has changed"):
        b.read(0, 1)


@isolated
def test_a_throttled_head_is_waited_for_and_a_lost_race_on_minio_is_no_failure(server, bucket):
    refusals = []

    def answer(request):
        return refusals.pop() if refusals else forwarded(request, server)

    with serving(answer) as os.environ["AWS_ENDPOINT_URL"]:
        remote.PAUSES = (0, 0, 0)
        put({"a": b"one"}, bucket)
        refusals[:] = [s3_error(503, "SlowDown")] * 8
        assert storage.stamp(f"{bucket}/a")[0] == 3
        # Amazon's answer also has a <Condition>.
        refusals[:] = [s3_error(412, "PreconditionFailed")]
        assert not create_once(f"{bucket}/a")
        assert create_once(f"{bucket}/b") and not create_once(f"{bucket}/b")
