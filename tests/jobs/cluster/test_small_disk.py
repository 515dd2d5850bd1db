"""A real small disk."""

import shutil
from functools import partial

import pytest

import converter
from converter.jobs import assembly
from converter.jobs.shards import writing
from tests.jobs.cluster.kills import LAG, pace
from tests.jobs.cluster.support import SAMPLES, converted, files_in, mount_tmpfs, with_private_mounts


def leaving_free(disk, room):
    (disk / ".filler").unlink(missing_ok=True)
    (disk / ".filler").write_bytes(bytes(max(0, shutil.disk_usage(disk).free - int(room))))


@pytest.mark.parametrize("name", ["d.beton", "d.rec"])
@with_private_mounts
def test_a_full_disk(photos, tmp_path, name):
    disk, options = tmp_path / "disk", {"image_format": "raw", "workers": 2}
    expected = converted(photos, tmp_path / "local", name, **options)
    size = len(expected[name])
    pace()
    leave_free = partial(leaving_free, mount_tmpfs(disk, 2 * size))

    leave_free(size // 2)
    with pytest.raises(converter.OutputError, match=r"needs about .* more, and its disk has"):
        converter.convert(photos, disk / name, **options)
    assert [path.name for path in disk.iterdir()] == [".filler"]

    # Somebody else fills the disk after that check: while samples are written, and before the tables are.
    for step, room, least in (("run_part", size // 2, 0.4 * SAMPLES - LAG), ("finish", 0, SAMPLES)):
        real = getattr(assembly, step)
        setattr(assembly, step, lambda *given, real=real, room=room: leave_free(room) or real(*given))
        (disk / ".filler").unlink()
        with pytest.raises(converter.OutputError, match=r"No space left.*Free some space"):
            converter.convert(photos, disk / name, **options)
        setattr(assembly, step, real)
        assert files_in(disk) == {}

        leave_free(2 * size)
        resumed = converter.convert(photos, disk / name, **options).resumed
        assert resumed >= least, (step, resumed)
        assert files_in(disk) == expected
        for file in expected:
            (disk / file).unlink()

    # Parts are freed as they are copied, so a job needs far less than twice its output.
    converter.plan(photos, disk / name, job=disk / ".job", parts=8, **options)
    for part in range(8):
        converter.work(disk / ".job", part)
    leave_free(size // 20)
    with pytest.raises(converter.OutputError, match=r"Assembling .* needs about"):
        converter.assemble(disk / ".job")
    leave_free(size // 4)
    converter.assemble(disk / ".job")
    assert files_in(disk) == expected


@pytest.mark.parametrize(("name", "options"), [("d.parquet", {}), ("d", {"to": "folder"})])
@with_private_mounts
def test_the_working_copy_counts_before_any_work_is_done(photos, tmp_path, name, options):
    options = options | {"image_format": "raw"}
    expected = converted(photos, tmp_path / "local", name, **options)
    size = sum(map(len, expected.values()))
    disk = mount_tmpfs(tmp_path / "disk", 3 * size)
    leaving_free(disk, 1.5 * size)
    for start in (converter.convert, converter.plan):
        with pytest.raises(converter.OutputError, match=r"needs about .* working copy"):
            start(photos, disk / name, **options)
        assert [path.name for path in disk.iterdir()] == [".filler"]
    (disk / ".filler").unlink()
    assert converted(photos, disk, name, **options) == expected


@with_private_mounts
def test_parquet_shards_need_little_more_than_their_size(photos, tmp_path):
    options = {"image_format": "raw", "shard_size": 20}
    expected = converted(photos, tmp_path / "local", "d.parquet", **options)
    disk = mount_tmpfs(tmp_path / "disk", 1.3 * sum(map(len, expected.values())))
    assert converted(photos, disk, "d.parquet", **options) == expected


@with_private_mounts
def test_shards_that_filled_the_disk_are_resumed(photos, tmp_path):
    options = {"image_format": "raw", "shard_size": 30}
    expected = converted(photos, tmp_path / "local", "d.rec", **options)
    size = sum(map(len, expected.values()))
    disk, run = mount_tmpfs(tmp_path / "disk", 2 * size), writing.run_spans
    writing.run_spans = lambda *given: leaving_free(disk, size / 2) or run(*given)
    with pytest.raises(converter.OutputError, match="No space left"):
        converter.convert(photos, disk / "d.rec", **options)
    writing.run_spans = run
    (disk / ".filler").unlink()
    assert converter.convert(photos, disk / "d.rec", **options).resumed >= 30
    assert files_in(disk) == expected
