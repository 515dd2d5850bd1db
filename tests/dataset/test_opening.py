"""Patterns, the names of formats, and the decisions that a source is opened with."""

import json

import pytest

import converter
from tests.dataset.columns.containers import write_zip
from tests.dataset.reading.helpers import folder, images
from tests.support import ROOT, run_cli

SHAPES = ROOT / "samples/data/shapes"


@pytest.mark.parametrize("suffix", [".beton", ".rec", ".parquet", ".tar", ".zip", ""])
def test_a_pattern_in_every_command(tmp_path, suffix):
    for part in range(2):
        files = images(f"oak/{part}.jpg", f"elm/{part}.jpg")
        source = folder(tmp_path / f"part-{part}", **files)
        if suffix == ".zip":
            write_zip(tmp_path / f"part-{part}.zip", files)
        elif suffix:
            converter.convert(source, tmp_path / f"part-{part}{suffix}")
    pattern = str(tmp_path / f"part-{{0..1}}{suffix}")
    assert [sample["label"] for sample in converter.open(pattern)] == [0, 1, 0, 1]
    assert converter.inspect(pattern).samples == converter.verify(pattern).samples == 4
    assert len(converter.preview(pattern).keys) == converter.audit(pattern).datasets[0].samples == 4
    assert converter.convert(pattern, tmp_path / "all.beton", parts=2).samples == 4


@pytest.mark.parametrize("alias", ["ffcv", "rec", "tar", "folder", "parquet"])
def test_one_alias_for_reading_and_writing(tmp_path, alias):
    dest = converter.convert(SHAPES, tmp_path / "out.data", to=alias).dest
    assert converter.open(dest, from_=alias).classes == ["circle", "square", "triangle"]
    assert converter.verify(dest, from_=alias).ok


def test_a_clean_folder_is_quiet_and_its_decisions_are_in_json(tmp_path):
    assert "decided" not in run_cli("convert", SHAPES, tmp_path / "a.beton").stdout
    report = json.loads(run_cli("convert", SHAPES, tmp_path / "b.beton", "--json").stdout)
    assert [set(each) for each in report["decisions"]] == [{"what", "evidence", "option"}]
    assert report["decisions"][0]["option"] == "--no-labels"


def test_a_guess_is_shown_by_convert_a_dry_run_a_job_and_inspect(tmp_path):
    root = folder(tmp_path / "in", "shapes/train2031/a/0.jpg", "shapes/val2031/a/0.jpg", "logo.jpg")
    results = [
        converter.convert(root, tmp_path / f"{number}.beton", split="train", **options)
        for number, options in enumerate([{}, {"dry_run": True}, {"parts": 2}])
    ]
    for result in [*results, converter.inspect(root)]:
        [line] = [line for line in str(result).splitlines() if "reading" in line]
        assert "--files 'image=shapes/{split}/{label}/**'" in line
