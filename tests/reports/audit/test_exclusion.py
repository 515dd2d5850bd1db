"""`audit --exclude-list`, and converting with that list."""

import os

import pytest

import converter
from tests.dataset.selection.tools import column, keys
from tests.support import encode, picture, run_cli, write_files


def photo(seed, side=96):
    return encode(picture(seed, side, side))


def test_two_commands_clean_every_split(tmp_path):
    awkward = ["# 1.jpg", '"2".jpg', "new\nline.jpg", os.fsdecode(b"\xff.jpg")]
    files = {f"train/a/{name}": photo(0, 48) for name in awkward}
    files |= {"train/a/large.jpg": photo(0), "train/a/leak.jpg": photo(1), "train/b/bad.jpg": b"no"}
    files |= {"train/b/same.jpg": photo(2), "val/a/1.jpg": photo(1, 64), "val/b/bad.jpg": photo(3)}
    write_files(tmp_path / "in", files)
    done = run_cli("audit", "in", "--exclude-list", "drop.txt", cwd=tmp_path)
    assert "drop.txt lists 6 keys" in done.stdout
    done = run_cli("convert", "in", "{split}.rec", "--exclude-keys", "drop.txt", cwd=tmp_path)
    assert "exclude-keys" not in done.stderr
    outputs = [tmp_path / "train.rec", tmp_path / "val.rec"]
    names = [[os.path.basename(key) for key in keys(converter.open(each))] for each in outputs]
    assert names == [["large.jpg", "same.jpg"], ["1.jpg", "bad.jpg"]]
    assert not converter.audit(*outputs, exclude_list=tmp_path / "drop.txt").duplicates
    assert len(converter.open(outputs[0], exclude_keys=tmp_path / "drop.txt")) == 2


def _numbered(*seeds):
    return [{"image": photo(seed), "seed": seed} for seed in seeds]


def test_row_numbers_count_only_in_their_own_split(tmp_path):
    for split, seeds in {"train": (0, 1, 2, 2), "validation": (3, 4, 0, 5), "test": (4, 6, 7, 8)}.items():
        datasets = pytest.importorskip("datasets")
        table = datasets.Dataset.from_list(_numbered(*seeds)).cast_column("image", datasets.Image())
        table.to_parquet(write_files(tmp_path, {}) / f"in/{split}.parquet")
    converter.audit(tmp_path / "in", exclude_list=tmp_path / "drop.txt")

    def seeds_of(source, **options):
        return column(converter.open(source, **options), "seed")

    drop = {"exclude_keys": tmp_path / "drop.txt"}
    left = [seeds_of(tmp_path / "in", split=split, **drop) for split in ("train", "val", "test")]
    assert left == [[1, 2], [3, 0, 5], [4, 6, 7, 8]]
    assert seeds_of(tmp_path / "in", split="train", keys=tmp_path / "drop.txt") == [0, 2]
    converter.convert(tmp_path / "in", tmp_path / "made.beton", split="train")
    assert seeds_of(tmp_path / "made.beton", **drop) == [1, 2]
    with pytest.raises(converter.DataError, match="lists keys of the splits"):
        converter.open(_numbered(0), **drop)


def test_keys_count_only_in_their_own_source(tmp_path):
    paths = [tmp_path / name for name in ("val.beton", "train.beton", "other.beton")]
    for path, seeds in zip(paths, [(0, 1), (1, 2), (3, 4)], strict=True):
        converter.convert(_numbered(*seeds), path)
    converter.audit(*paths[:2], exclude_list=tmp_path / "drop.txt")
    drop = {"exclude_keys": tmp_path / "drop.txt"}
    assert [column(converter.open(path, **drop), "seed") for path in paths[:2]] == [[0, 1], [2]]
    assert column(converter.open(paths[::-1], **drop), "seed") == [3, 4, 2, 0, 1]
    with pytest.raises(converter.DataError, match="no SOURCE is among those"):
        converter.open(paths[2], **drop)


def test_samples_that_share_a_key_stay_and_no_other_file_is_replaced(tmp_path):
    folder = write_files(
        tmp_path / "in", {"0.jpg": photo(0), "metadata.csv": "file_name,text\n0.jpg,a\n0.jpg,b\n"}
    )
    assert converter.audit(folder, exclude_list=tmp_path / "drop.txt").duplicates
    assert len(converter.open(folder, exclude_keys=tmp_path / "drop.txt")) == 2
    write_files(tmp_path, {"notes.txt": "mine"})
    with pytest.raises(converter.OutputError, match="is not a list from an audit"):
        converter.audit(folder, exclude_list=tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"
