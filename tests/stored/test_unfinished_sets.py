"""Unfinished sets of shards, as earlier releases left them. They are never made again.

All are of `v1-unfinished/source.beton`, in shards of four. A folder is named for where its run stopped.
"""

import shutil

import pytest

import converter
from tests.jobs.cluster.support import converted, files_in
from tests.stored.test_stored_files import HERE


@pytest.fixture
def top(tmp_path):
    for stored in HERE.glob("v*-unfinished"):
        shutil.copytree(stored, tmp_path / "stored", dirs_exist_ok=True)
    for file in tmp_path.rglob("job.json"):
        file.write_text(file.read_text().replace("/stored", str(tmp_path / "stored")))
    return tmp_path / "stored"


def assert_complete(top, dest):
    expected = converted(top / "source.beton", top / "unbroken", dest.name, shard_size=4)
    found = {name: data for name, data in files_in(dest.parent).items() if not name.startswith("job/")}
    assert found.keys() == expected.keys() and not list(dest.parent.glob(f".{dest.name}*"))
    # A Parquet file names the version of the library that wrote it.
    # The shards that the first release had finished stay as they are, and only its first had an id 0.
    assert dest.suffix == ".parquet" or dest.parent.name == "publishing" or found == expected
    assert list(converter.open(dest)) == list(converter.open(top / "source.beton"))


@pytest.mark.parametrize(
    ("dest", "resumed"),
    [
        ("writing/out.rec", 6),
        ("writing/out.parquet", 6),
        ("gathered/out.beton", 9),
        ("publishing/out.rec", 9),
        ("writing-v2/out.rec", 6),
    ],
)
def test_a_run_is_resumed(top, dest, resumed):
    report = converter.convert(top / "source.beton", top / dest, shard_size=4)
    assert (report.samples, report.resumed) == (9, resumed)
    assert_complete(top, top / dest)


@pytest.mark.parametrize("is_planned_again", [False, True])
@pytest.mark.parametrize(
    ("dest", "resumed"),
    [("working/out.rec", [3, 2, 0]), ("assembling/out.beton", [3, 3, 3]), ("working-v2/out.rec", [4, 1, 0])],
)
def test_a_job_is_finished(top, dest, resumed, is_planned_again):
    job = (top / dest).with_name("job")
    if is_planned_again:
        converter.plan(top / "source.beton", top / dest, job=job, shard_size=4)
    assert [converter.work(job, part).resumed for part in range(3)] == resumed
    assert converter.assemble(job).samples == 9
    assert_complete(top, top / dest)
