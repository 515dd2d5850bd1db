"""Unfinished work of another version starts again, but a publication that had begun is completed.

All are of `v1-unfinished/source.beton`, in shards of four. A folder is named for where its run stopped.
"""

import shutil

import pytest

import converter
from converter.jobs import plan
from converter.jobs.renaming import DiskStaging
from tests.jobs.cluster.support import converted, files_in
from tests.stored.test_stored_files import HERE


@pytest.fixture
def top(tmp_path):
    for stored in HERE.glob("v*-unfinished"):
        shutil.copytree(stored, tmp_path / "stored", dirs_exist_ok=True)
    for file in tmp_path.rglob("job.json"):
        file.write_text(file.read_text().replace("/stored", str(tmp_path / "stored")))
    return tmp_path / "stored"


def assert_made_anew(top, dest):
    expected = converted(top / "source.beton", top / "unbroken", dest.name, shard_size=4)
    found = {name: data for name, data in files_in(dest.parent).items() if not name.startswith("job/")}
    assert found == expected and not list(dest.parent.glob(f".{dest.name}*"))


def test_a_run_starts_again(top):
    report = converter.convert(top / "source.beton", top / "writing-v2/out.rec", shard_size=4)
    assert report.resumed == 0 and "another version of converter" in report.warnings[-1]
    assert_made_anew(top, top / "writing-v2/out.rec")


@pytest.mark.parametrize("name", ["working", "working-v2"])
def test_a_job_is_planned_again(top, name, caplog):
    job, dest = top / name / "job", top / name / "out.rec"
    for command in (converter.status, converter.assemble, lambda job: converter.work(job, 0)):
        with pytest.raises(converter.DataError, match=r"another version of converter\. Plan it again"):
            command(job)
    converter.plan(top / "source.beton", dest, job=job, shard_size=4, parts=2)
    assert "discarded: the work is from another version of converter." in caplog.text
    assert [converter.work(job, part).resumed for part in range(2)] == [0, 0]
    converter.assemble(job)
    assert_made_anew(top, dest)


def test_a_publication_is_completed(top, caplog):
    with pytest.raises(converter.OutputError, match="exists"):
        converter.convert(top / "source.beton", top / "publishing/out.rec", shard_size=4)
    assert "was completed first" in caplog.text
    assert list(converter.open(top / "publishing/out.rec")) == list(converter.open(top / "source.beton"))


@pytest.fixture
def interrupted(monkeypatch):
    """Runs a command as another version, and stops it as its publication begins."""

    def publish(staging):
        (staging.folder / "publishing").touch()
        raise KeyboardInterrupt

    def run(command):
        with monkeypatch.context() as other, pytest.raises(KeyboardInterrupt):
            other.setattr(plan, "JOB_VERSION", plan.JOB_VERSION - 1)
            other.setattr(DiskStaging, "publish", publish)
            command()

    return run


def test_the_publication_of_a_job_is_completed_before_its_parts_are_discarded(top, interrupted):
    source, dest, job = top / "source.beton", top / "out.rec", top / "job"

    def run():
        converter.plan(source, dest, job=job, parts=1)
        converter.work(job, 0)
        converter.assemble(job)

    interrupted(run)
    with pytest.raises(converter.OutputError, match="exists"):
        converter.plan(source, dest, job=job)
    assert list(converter.open(dest)) == list(converter.open(source))


def test_an_append_that_was_being_published_is_not_added_twice(top, interrupted):
    source, dest = top / "source.beton", top / "out.rec"
    converter.convert(source, dest)
    interrupted(lambda: converter.convert(source, dest, append=True, allow_repeats=True))
    converter.convert(source, dest, append=True, allow_repeats=True)
    assert list(converter.open(dest)) == list(converter.open(source)) * 2
