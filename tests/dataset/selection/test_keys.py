"""`--keys` among splits, lists that are no files, and the way to divide one split."""

import os
import shutil

import pytest

import converter
from converter import DataError, UsageError
from tests.dataset.selection.tools import folder, keys
from tests.support import write_files


@pytest.fixture
def root(tmp_path):
    return folder(
        tmp_path / "in",
        *(f"{top}/{name}/{n}.jpg" for top in ("train", "val") for name in "ab" for n in range(2)),
    )


@pytest.mark.parametrize("gone", [[], ["gone.jpg"]])
def test_only_keys_that_no_split_has_are_reported(root, tmp_path, gone):
    listed = ["train/a/0.jpg", f"{root}/val/a/1.jpg", "val/a/1.jpg", *gone]
    report = converter.convert(root, tmp_path / "{split}.beton", keys=listed)
    assert report.samples == 2
    assert list(report.warnings) == ["No sample has 1 of the keys in --keys: 'gone.jpg'."] * len(gone)
    assert not converter.open([root, root], split="train", keys=["0:train/a/0.jpg", "1:val/a/0.jpg"]).warnings


def test_a_split_with_none_of_the_keys(root, tmp_path):
    with pytest.raises(DataError, match=r"split 'val', only of 'train'.*--split train"):
        converter.convert(root, tmp_path / "{split}.beton", keys=["train/a/0.jpg"])


def test_a_comment_counts_if_it_is_a_key(tmp_path):
    root = folder(tmp_path / "in", "# hash/a.jpg", "# hash/b.jpg", "c/a.jpg", "c/b.jpg")
    write_files(
        tmp_path, {"keys.txt": "# chosen\n# hash/a.jpg\n# c/a.jpg\nc/b.jpg\n", "none.txt": "# chosen"}
    )
    data = converter.open(root, keys=tmp_path / "keys.txt")
    assert (keys(data), data.warnings) == (["# hash/a.jpg", "c/b.jpg"], [])
    with pytest.raises(DataError, match="any of the keys '# chosen'"):
        converter.open(root, keys=tmp_path / "none.txt")
    write_files(tmp_path, {"classes.txt": '# in order\nc\n"# hash"\n'})
    assert converter.open(root, classes=tmp_path / "classes.txt").classes == ["c", "# hash"]


@pytest.mark.parametrize("option", ["keys", "classes", "labels"])
def test_a_pipe_is_called_one(root, tmp_path, option):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DataError, match=r"is a pipe.*Save its content to a file"):
        converter.open(root / "train", **{option: tmp_path / "pipe"})


def test_the_split_to_divide_is_named(root, tmp_path):
    options = {"split": "train", "val_share": 0.25}
    with pytest.raises(UsageError, match=f"--split cannot choose.*Give {root}/train as SOURCE"):
        converter.convert(root, tmp_path / "{split}.beton", **options)
    archive = shutil.make_archive(str(tmp_path / "in"), "zip", root)
    with pytest.raises(UsageError, match="First convert it alone with --split train"):
        converter.convert(archive, tmp_path / "{split}.beton", **options)
