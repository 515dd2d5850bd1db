"""`--overwrite` deletes only what converter wrote."""

import json
import shutil

import pytest

import converter
from converter.jobs import renaming
from tests.support import ROOT, write_files

SHAPES = ROOT / "samples/data/shapes"
SET = {"to": "parquet", "shard_size": 10}
FOLDER = {"to": "folder"}


def everything_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(dest, named, **options):
    before = everything_in(dest.parent)
    with pytest.raises(converter.OutputError, match=f"converter did not write.*{named}"):
        converter.convert(SHAPES, dest, overwrite=True, **options)
    assert everything_in(dest.parent) == before


@pytest.mark.parametrize(
    "names",
    [
        [".env", ".git/HEAD"],
        ["train-00000-of-00002.parquet", "train-00001-of-00002.parquet"],
        ["converter.shards.json"],
    ],
)
def test_a_folder_without_our_index_is_refused(tmp_path, names):
    assert_refused(write_files(tmp_path / "train", dict.fromkeys(names, "mine")), names[0], **SET)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (SET, ".git/HEAD"),
        (SET, "train-00007-of-00009.parquet"),
        (SET, "train-00000-of-00003.parquet.bak"),
        (FOLDER, "notes.txt"),
        (FOLDER, "circle/mine.jpg"),
        (FOLDER, "README.md"),
    ],
)
def test_an_output_that_was_added_to_is_refused(tmp_path, options, name):
    dest = tmp_path / "train"
    converter.convert(SHAPES, dest, **options)
    assert_refused(write_files(dest, {name: "mine"}), name, **options)
    (dest / name).unlink()
    assert converter.convert(SHAPES, dest, overwrite=True, limit=3, **options).samples == 3
    assert [path.name for path in tmp_path.iterdir()] == ["train"]


@pytest.mark.parametrize("of_the_release", [False, True])
def test_an_image_that_was_added_with_a_row_is_not_ours(tmp_path, of_the_release):
    dest = tmp_path / "out"
    if of_the_release:
        shutil.copytree(ROOT / "tests/stored/v1/folder/out", dest)
    else:
        converter.convert(SHAPES, dest, **FOLDER)
    rows = (dest / "metadata.jsonl").read_text().split("\n")[:-1]
    added = json.dumps(json.loads(rows[0]) | {"file_name": "0mine.jpg"})
    if not of_the_release:
        # As many rows as before.
        (dest / json.loads(rows.pop())["file_name"]).unlink()
    write_files(dest, {"0mine.jpg": "mine", "metadata.jsonl": "\n".join([*rows, added])})
    with pytest.raises(converter.OutputError, match="converter did not write"):
        converter.convert(SHAPES, dest, overwrite=True, **FOLDER)
    assert (dest / "0mine.jpg").read_text() == "mine"


@pytest.mark.parametrize(
    ("stored", "options"), [("folder/out", FOLDER), ("shards/out.rec", {"shard_size": 9})]
)
def test_what_the_release_wrote_is_replaced(tmp_path, stored, options):
    dest = shutil.copytree(ROOT / "tests/stored/v1" / stored, tmp_path / stored)
    converter.convert(SHAPES, dest, overwrite=True, **options)
    assert len(converter.open(dest)) == 24


def test_a_set_leaves_files_alone_that_are_named_like_side_files(tmp_path):
    write_files(tmp_path, {"train.lst": "mine"})
    for _ in range(2):
        converter.convert(SHAPES, tmp_path / "train.rec", shard_size=10, overwrite=True)
        assert (tmp_path / "train.lst").read_text() == "mine"


def test_a_file_that_is_added_at_the_last_moment_is_kept(tmp_path, monkeypatch):
    dest, publish = tmp_path / "train", renaming.DiskStaging.publish
    converter.convert(SHAPES, dest, **SET)
    monkeypatch.setattr(
        renaming.DiskStaging, "publish", lambda self: write_files(dest, {"a": "mine"}) and publish(self)
    )
    report = converter.convert(SHAPES, dest, overwrite=True, limit=3, **SET)
    [kept] = tmp_path.glob("train.old-*")
    assert (kept / "a").read_text() == "mine" and str(kept) in report.warnings[-1]
    assert len(converter.open(dest)) == 3
