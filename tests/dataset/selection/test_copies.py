"""Identical images under `--val-share` and `--drop-duplicates`."""

import shutil

import pytest

import converter
from converter import DataError, UsageError
from converter.dataset.reading.columns import ImageTable
from tests.dataset.selection.tools import folder, keys, rows
from tests.support import encode, picture, write_files

NAMES = [f"{'ab'[n % 2]}/{n}" for n in range(12)]


def jpeg(seed):
    return encode(picture(seed, 16, 16 + seed))


def thrice(root, captions):
    """Twelve images with three files each, whose names and captions differ in length."""
    files = {f"{name}-{'x' * copy}.jpg": jpeg(n) for n, name in enumerate(NAMES) for copy in range(3)}
    texts = {path.replace(".jpg", ".txt"): path * 3 for path in files if captions}
    return write_files(root, files | texts)


def sides(source, **options):
    return [keys(converter.open(source, val_share=0.25, split=s, **options)) for s in ("train", "val")]


def assert_apart(source, **options):
    for seed in range(3):
        train, val = sides(source, seed=seed, **options)
        pictures = [{key.rpartition(":")[2].partition("-")[0] for key in side} for side in (train, val)]
        assert list(map(len, pictures)) == [9, 3] and not pictures[0] & pictures[1]
        assert {name[0] for name in pictures[1]} == {"a", "b"}


@pytest.mark.parametrize("captions", [False, True])
@pytest.mark.parametrize("form", ["as is", "zip", "d.beton", "d.rec", "d.tar", "d.parquet", "folder"])
def test_identical_images_stay_on_one_side(tmp_path, form, captions):
    source = thrice(tmp_path / "in", captions)
    if form == "zip":
        source = shutil.make_archive(str(tmp_path / "d"), "zip", source)
    elif form != "as is":
        source = converter.convert(source, tmp_path / form, to="folder" if form == "folder" else None).dest
    assert_apart(source)


@pytest.mark.parametrize("form", ["d.beton", "d.rec", "d.tar"])
def test_identical_images_in_shards(tmp_path, form):
    assert_apart(converter.convert(thrice(tmp_path / "in", False), tmp_path / form, shard_size=5).dest)


@pytest.mark.parametrize("form", ["d.beton", "d.rec", "d.parquet"])
def test_identical_images_in_joined_sources(tmp_path, form):
    write_files(
        tmp_path, {f"{top}/{name}-{top}.jpg": jpeg(n) for n, name in enumerate(NAMES) for top in "xy"}
    )
    other = converter.convert(tmp_path / "y", tmp_path / form).dest
    assert_apart([tmp_path / "x", other], fields=["picture=image", "label"])


def test_rows_of_a_file_follow_its_copy(tmp_path):
    root = thrice(tmp_path, False)
    lines = [f"{name}-{end}.jpg,{name[0]}" for end in ("", "x", "xx", "x") for name in NAMES]
    write_files(root, {"metadata.csv": "\n".join(["file_name,label", *lines])})
    assert_apart(root)


def test_only_likely_copies_are_read_and_only_once(tmp_path, monkeypatch):
    files = {f"{n}.jpg": jpeg(n) for n in range(8)}
    files |= {f"{n + 8}.bmp": encode(picture(n, 30, 30), "BMP") for n in range(4)} | {"copy.jpg": jpeg(0)}
    write_files(tmp_path, files)
    read, whole = ImageTable.read, []

    def noting(self, indices, columns):
        batch = read(self, indices, columns)
        whole.extend(batch.keys if "image" in columns else ())
        return batch

    monkeypatch.setattr(ImageTable, "read", noting)
    sides(tmp_path)
    assert whole == ["0.jpg", "copy.jpg"]


def test_a_source_of_one_image_cannot_be_divided(tmp_path):
    write_files(tmp_path, {f"{n}.jpg": jpeg(0) for n in range(8)})
    with pytest.raises(DataError, match=r"8 samples \(from 1 origin\)"):
        sides(tmp_path)


def test_an_iterable_is_refused_even_if_its_classes_were_scanned():
    with pytest.raises(UsageError, match="once for each split"):
        sides(iter(rows(label=list("abababab"))), fields=["label:class"])


def test_only_the_fields_that_differed_are_named():
    table = rows(image=[jpeg(0)] * 3, label=[1, 1, 1], text=["a", "a", "b"], n=[0, 0, 0])
    assert (
        "1 of those differed in 'text': '2' repeats '0'"
        in converter.open(table, drop_duplicates=True).warnings[1]
    )


@pytest.mark.parametrize("options", [{}, {"shuffle": 1}, {"dry_run": True}, {"parts": 2}])
def test_copies_across_splits_are_named_and_kept(tmp_path, options):
    root = folder(
        tmp_path / "in", *(f"{split}/a/{n}.jpg" for split in ("train", "val", "test") for n in range(4))
    )
    shutil.copy(root / "train/a/1.jpg", root / "val/a/leak.jpg")
    shutil.copy(root / "train/a/1.jpg", root / "train/a/again.jpg")
    report = converter.convert(root, tmp_path / "{split}.beton", drop_duplicates=True, **options)
    assert [output.samples for output in report.outputs] == [4, 5, 4]
    [warning] = [each for each in report.warnings if "shares" in each]
    assert "'val' shares 1 exact duplicate with 'train': 'val/a/leak.jpg' repeats 'train/a/1.jpg'" in warning
    assert "--exclude-keys" in warning


def test_a_plan_names_copies_across_splits(tmp_path, caplog):
    root = folder(tmp_path / "in", "train/a/0.jpg", "train/a/1.jpg", "val/a/0.jpg")
    shutil.copy(root / "train/a/1.jpg", root / "val/a/leak.jpg")
    converter.plan(root, tmp_path / "{split}.beton", job=tmp_path / "job", drop_duplicates=True)
    assert "'val/a/leak.jpg' repeats 'train/a/1.jpg'" in caplog.text


def test_splits_made_after_dropping_share_nothing(tmp_path):
    root = thrice(tmp_path / "in", False)
    report = converter.convert(root, tmp_path / "{split}.beton", drop_duplicates=True, val_share=0.25)
    assert report.samples == 12 and not any("shares" in each for each in report.warnings)


def test_identical_images_in_an_opened_dataset(tmp_path):
    source = converter.convert(thrice(tmp_path / "in", True), tmp_path / "d.beton").dest
    assert_apart(converter.open(source, fields=["image", "label"]))
