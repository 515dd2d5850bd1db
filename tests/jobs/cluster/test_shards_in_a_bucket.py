"""Shards go straight into the bucket, and appear together."""

import os
import shutil
import tempfile
from functools import partial

import pytest

import converter
from converter import storage
from converter.storage import uploads
from tests.jobs.cluster.kills import dying_after
from tests.jobs.cluster.s3_server import objects_in, open_uploads, put
from tests.jobs.cluster.support import converted, finish_job, isolated, mount_tmpfs, with_private_mounts
from tests.storage.servers import forwarded, serving
from tests.support import ROOT, write_files

SHAPES = ROOT / "samples/data/shapes"


def lose_the_machine(tmp_path):
    for folder in tmp_path.glob("tmp/converter-*"):
        shutil.rmtree(folder)


def abort_an_upload(bucket, part_of_name):
    system, name = storage.filesystem(bucket)
    upload = next(each for each in open_uploads(bucket) if part_of_name in each["Key"])
    system.call_s3("abort_multipart_upload", Bucket=name, Key=upload["Key"], UploadId=upload["UploadId"])


@with_private_mounts
def test_a_tenth_of_the_room_is_enough_and_the_assembly_sends_next_to_nothing(
    server, bucket, photos, tmp_path
):
    options, sent = {"shard_size": 4, "limit": 64, "size": 128, "image_format": "raw"}, []
    expected = converted(photos, tmp_path / "local", "d.beton", **options)
    size = sum(map(len, expected.values()))
    tempfile.tempdir = str(mount_tmpfs(tmp_path / "small", size / 10))

    def counting(request):
        assert "x-amz-copy-source" not in request.headers
        sent.append(len(request.body))
        return forwarded(request, server)

    with serving(counting) as os.environ["AWS_ENDPOINT_URL"]:
        converter.convert(photos, f"{bucket}/run/d.beton", **options)
        assert objects_in(f"{bucket}/run", hidden=True) == expected
        converter.plan(photos, f"{bucket}/out/d.beton", job=f"{bucket}/job", parts=2, **options)
        for part in range(2):
            converter.work(f"{bucket}/job", part)
        assert objects_in(f"{bucket}/out", hidden=True) == {}
        sent.clear()
        assert converter.assemble(f"{bucket}/job").bytes == size
        assert sum(sent) < size / 100
        assert objects_in(f"{bucket}/out", hidden=True) == expected and not open_uploads(bucket)
        with pytest.raises(converter.OutputError, match=r"needs about .*--shard-size"):
            converter.convert(photos, f"{bucket}/whole.beton", **options | {"shard_size": None})


@isolated
def test_the_old_set_stays_whole_until_any_machine_replaces_it(bucket, tmp_path):
    source = write_files(shutil.copytree(SHAPES, tmp_path / "source"), {"square/bad.jpg": b"\xff\xd8\xff no"})
    options, job, out = {"shard_size": 9, "on_error": "skip"}, tmp_path / "job", f"{bucket}/out"
    new = converted(source, tmp_path / "new", "d.beton", **options)
    old = converted(source, tmp_path / "old", "d.beton", shuffle=1, **options)
    put(old, out)
    converter.plan(source, f"{out}/d.beton", job=job, parts=3, overwrite=True, max_side=9, **options)
    converter.work(job, 0)
    converter.plan(source, f"{out}/d.beton", job=job, parts=3, overwrite=True, **options)
    assert not open_uploads(bucket)
    dying_after("send", 1, partial(converter.work, job, 0))
    lose_the_machine(tmp_path)
    for part in range(3):
        converter.work(job, part)
    abort_an_upload(bucket, "00001-of")
    with pytest.raises(converter.DataError, match="part 1 is damaged"):
        converter.assemble(job)
    converter.work(job, 1)
    assert objects_in(out, hidden=True) == old

    dying_after("commit", 3, partial(converter.assemble, job))
    assert "d.beton/converter.shards.json" not in objects_in(out)
    lose_the_machine(tmp_path)
    uploads.LEASE_SECONDS = 0.5
    assert converter.status(job).unfinished == [] and finish_job(job).skipped == 1
    assert objects_in(out, hidden=True) == new
    # Only the lost machine knew of its own index and list of rejects.
    assert not [each for each in open_uploads(bucket) if "-of-" in each["Key"]]


@isolated
def test_a_killed_run_keeps_the_shards_that_it_has_sent(bucket, tmp_path):
    expected = converted(SHAPES, tmp_path / "local", "d.beton", shard_size=6)
    convert = partial(converter.convert, SHAPES, f"{bucket}/d.beton", shard_size=6)
    dying_after("send", 5, convert)
    assert objects_in(bucket) == {}
    abort_an_upload(bucket, "00002-of")
    dying_after("commit", 2, convert)
    assert convert().resumed == 24
    assert objects_in(bucket, hidden=True) == expected and not open_uploads(bucket)


def test_other_file_systems_take_shards_too(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    top, options = f"memory://{os.urandom(6).hex()}", {"shard_size": 10, "overwrite": True}
    rows = [{"label": number} for number in range(25)]
    for number, (source, more) in enumerate([(SHAPES, {}), (SHAPES, {"parts": 2, "shuffle": 1}), (rows, {})]):
        converter.convert(iter(source) if source is rows else source, f"{top}/d.rec", **options, **more)
        local = converted(source, tmp_path / str(number), "d.rec", **options, **more)
        assert objects_in(top, hidden=True) == local
