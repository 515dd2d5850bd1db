"""A job as a TOML file."""

import shutil

import pytest

import converter
from tests.jobs.cluster.support import converted, files_in
from tests.support import ROOT, run_cli

JOB = """\
# Relative paths count from this file.
source = "phötos"
dest = "out/d.rec"
max-side = 40
quality = 50
keep_class = ["circle", "square"]

[fields]
picture = "image"
label = "label"
"""


def test_the_file_mirrors_the_options_and_flags_override_it(tmp_path):
    source = shutil.copytree(ROOT / "samples/data/shapes", tmp_path / "phötos")
    (tmp_path / "job.toml").write_text(JOB, "utf-8")
    run_cli("convert", tmp_path / "job.toml", "--quality", 70, "--shuffle", 0, cwd="/")
    options = {"max_side": 40, "quality": 70, "shuffle": 0, "keep_classes": ["circle", "square"]}
    local = converted(source, tmp_path / "local", "d.rec", fields=["picture=image", "label=label"], **options)
    assert files_in(tmp_path / "out") == local
    assert (
        converter.plan(**converter.read_job_file(tmp_path / "job.toml"), parts=2, overwrite=True).parts == 2
    )


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_it_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "clean.toml").write_text(JOB, "utf-8")
    (tmp_path / "saved.toml").write_text(JOB, encoding, newline=newline)
    saved = converter.read_job_file(tmp_path / "saved.toml")
    assert saved == converter.read_job_file(tmp_path / "clean.toml")
    assert saved["source"] == [f"{tmp_path}/phötos"]


def test_it_must_be_unicode(tmp_path):
    (tmp_path / "job.toml").write_text(JOB, "cp1252")
    with pytest.raises(converter.UsageError, match="Save it as UTF-8"):
        converter.read_job_file(tmp_path / "job.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('source = "a"\ndest = "b"\nmax_sid = 3', "Did you mean 'max_side'"),
        ('source = "a"\ndest = "b"\nquality = "high"', "--quality cannot be 'high'"),
        ('source = "a"\ndest = "b"\nmax_side = 3\nmax-side = 4', "given twice"),
        ('source = "a"', "must begin with paths"),
        ("source = “a”", "not valid TOML.*line 1"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text, "utf-8")
    with pytest.raises(converter.UsageError, match=f"job.toml.*{message}"):
        converter.read_job_file(tmp_path / "job.toml")
