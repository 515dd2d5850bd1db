"""Fills a real small disk. test_faults.py runs this in a mount namespace of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import converter
from converter.jobs import assembly
from tests.jobs.cluster.kills import LAG, pace
from tests.jobs.cluster.support import SAMPLES, converted, files_in


def main(photos, folder, name):
    disk, options = folder / "disk", {"image_format": "raw", "workers": 2}
    expected = converted(photos, folder / "local", name, **options)
    size = len(expected[name])
    pace()
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={2 * size}", "tmpfs", disk], check=True)

    def leave_free(room):
        (disk / ".filler").unlink(missing_ok=True)
        (disk / ".filler").write_bytes(bytes(max(0, shutil.disk_usage(disk).free - room)))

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


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
