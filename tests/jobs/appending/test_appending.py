"""What an append writes."""

import json
import shutil
import tarfile

import numpy as np
import pytest

import converter
from tests import judges
from tests.jobs.appending.support import append, made, named, photos
from tests.jobs.cluster.support import files_in
from tests.stored.test_stored_files import HERE, SAMPLES, SCHEMA
from tests.support import decode, mean_error, run_cli, write_files

FILES = ["d.beton", "d.rec", "d.tar", "d.parquet"]
LABELS = [0] * 3 + [1] * 3 + [2] * 3 + [1] * 3


def marked(samples, mark="+1:"):
    return [(mark + key if key.startswith("dog") else key, *rest) for key, *rest in samples]


def stamps(folder):
    return {
        path.name: (path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes())
        for path in folder.iterdir()
    }


@pytest.mark.parametrize("shard_size", [None, 4])
@pytest.mark.parametrize("name", FILES)
def test_old_keys_and_labels_stay_and_new_classes_come_last(first, second, tmp_path, name, shard_size):
    dest = made(first, tmp_path / name, shard_size=shard_size)
    report = append(second, dest)
    assert (report.samples, report.samples_before, report.schema.classes) == (6, 6, ["cat", "dog", "ant"])
    assert "Added 6 samples" in str(report) and "3 new keys were taken" in str(report)
    assert named(dest) == named(first) + marked(named(second))
    assert [sample["label"] for sample in converter.open(dest)] == LABELS

    third = photos(tmp_path / "third", ["bee", "dog"], seed=2)
    append(third, dest)
    assert named(dest) == named(first) + marked(named(second)) + marked(named(third), "+2:")
    assert converter.open(dest).classes == ["cat", "dog", "ant", "bee"]
    result = converter.verify(dest, deep=True, source=[first, second, third])
    assert result.ok and result.samples == 18 and len(result.warnings) == (name == "d.tar"), result
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("shard_size", [None, 4])
def test_verify_compares_each_append_with_its_own_source(first, second, tmp_path, shard_size):
    dest = made(first, tmp_path / "d.beton", shard_size=shard_size)
    append(second, dest)
    with pytest.raises(converter.UsageError, match="has had 1 append"):
        converter.verify(dest, source=first)
    shutil.copy(first / "dog/1.jpg", second / "dog/1.jpg")
    assert [each.key for each in converter.verify(dest, source=[first, second]).problems] == ["+1:dog/1.jpg"]


@pytest.mark.parametrize("name", ["d.beton", "d.rec"])
def test_a_set_gains_shards_and_its_old_files_are_untouched(first, second, tmp_path, name):
    dest = made(first, tmp_path / name, shard_size=4)
    (dest / "NOTES.txt").write_text("mine")
    before = stamps(dest)
    del before["converter.shards.json"]
    append(second, dest)
    assert before.items() <= stamps(dest).items()
    listed = json.loads((dest / "converter.shards.json").read_text())["shards"]
    assert [(each["name"][2:16], each["samples"]) for each in listed] == [
        ("00000-of-00002", 4), ("00001-of-00002", 2), ("00002-of-00004", 4), ("00003-of-00004", 2),
    ]  # fmt: skip
    with pytest.raises(converter.UsageError, match="one shard of a set"):
        append(second, dest / listed[0]["name"])
    (dest / "NOTES.txt").unlink()
    assert converter.convert(first, dest, shard_size=4, overwrite=True).samples == 6


def test_a_shard_from_another_set_is_still_noticed(first, second, tmp_path):
    dest = made(first, tmp_path / "d.beton", shard_size=3)
    append(second, dest)
    other = made(photos(tmp_path / "other", ["cow", "dog"]), tmp_path / "o/d.beton", shard_size=3)
    for shard in other.glob("*.beton"):
        assert shard.stat().st_size == (dest / shard.name).stat().st_size
        shutil.copy(shard, dest)
    assert not converter.verify(dest).ok
    with pytest.raises(converter.DataError, match="from another set"):
        converter.open(dest)[0]


def test_a_file_in_the_way_of_a_new_shard_is_left_alone(first, second, tmp_path):
    dest = made(first, tmp_path / "d.beton", shard_size=6)
    (dest / "d-00001-of-00002.beton").write_text("mine")
    before = stamps(dest)
    with pytest.raises(converter.OutputError, match=r"d-00001-of-00002.beton.*Move them away"):
        append(second, dest)
    assert stamps(dest) == before


def test_a_rec_and_a_tar_hold_what_one_conversion_would_have_written(tmp_path):
    both = photos(tmp_path / "both", ["cat", "dog"])
    for name in ("d.rec", "d.tar"):
        made(both, tmp_path / "whole" / name)
        append(both, made(both, tmp_path / "grown" / name, limit=2), exclude_keys=["cat/0.jpg", "cat/1.jpg"])
    whole, grown = files_in(tmp_path / "whole"), files_in(tmp_path / "grown")
    assert [grown[name] == whole[name] for name in ("d.rec", "d.idx", "d.lst")] == [True] * 3
    with tarfile.open(tmp_path / "whole/d.tar") as one, tarfile.open(tmp_path / "grown/d.tar") as other:
        assert one.getnames() == other.getnames()


@pytest.mark.parametrize(
    "name",
    [
        "beton/out.beton",
        "recordio/out.rec",
        "parquet/out.parquet",
        "webdataset/out.tar",
        "shards/out.beton",
        "shards/out.rec",
    ],
)
def test_what_the_release_wrote_grows_with_every_type_of_field(name, tmp_path):
    dest = shutil.copytree((HERE / "v1" / name).parent, tmp_path / "v1") / name.partition("/")[2]
    with pytest.raises(converter.OutputError, match="already has all"):
        append(SAMPLES, dest, schema=SCHEMA)
    new = [sample | {"score": 9.5, "label": 0} for sample in SAMPLES]
    schema = [converter.Field("label", "class", classes=("wasp",)), *SCHEMA[:1], *SCHEMA[2:]]
    append(new, dest, schema=schema)
    data = converter.open(dest)
    np.testing.assert_equal(list(data), SAMPLES + [sample | {"label": 2} for sample in new])
    assert [data.key(at) for at in range(6)] == ["0", "1", "2", "+1:0", "+1:1", "+1:2"]
    assert converter.verify(dest, deep=True).ok


def test_the_releases_detection_rec_keeps_one_kind_of_label(tmp_path):
    top = shutil.copytree(HERE / "v1_boxes", tmp_path / "v1")
    old = (top / "out.rec").read_bytes()
    fields = ["image", "boxes=objects.bbox:xywh", "labels=objects.name:json"]
    append(top / "source.beton", top / "out.rec", fields=fields, allow_repeats=True)
    new = (top / "out.rec").read_bytes()
    assert new.startswith(old) and len(new) == 2 * len(old)
    assert converter.verify(top / "out.rec", deep=True).ok


@pytest.mark.parametrize("shard_size", [None, 4])
def test_features_are_added_to_a_npy(first, second, tmp_path, shard_size):
    def extract(source, dest, **options):
        settings = {"input_size": (8, 8), "mean": 0, "std": 1, "shard_size": shard_size, "quiet": True}
        converter.extract_features(source, dest, lambda batch: batch.mean(axis=(2, 3)), **settings | options)
        return np.concatenate([np.load(path) for path in sorted(dest.glob("*.npy")) or [dest]])

    dest = tmp_path / "d.npy"
    expected = np.concatenate([extract(first, dest), extract(second, tmp_path / "alone.npy")])
    with pytest.raises(converter.UsageError, match="differ from these in: l2"):
        extract(second, dest, append=True, l2=True)
    np.testing.assert_array_equal(extract(second, dest, append=True), expected)
    tables = sorted(dest.glob("*.fields.jsonl")) or [tmp_path / "d.fields.jsonl"]
    rows = [json.loads(line) for table in tables for line in table.read_text().splitlines()]
    assert [row["label"] for row in rows] == LABELS and rows[-1]["__key__"] == "+1:dog/2.jpg"
    with pytest.raises(converter.OutputError, match="already has all"):
        extract(first, dest, append=True)


def test_a_dest_that_does_not_exist_is_made_as_ever(first, tmp_path):
    for name, options in (("d.rec", {"max_side": 20}), ("d.beton", {"shard_size": 4})):
        made(first, tmp_path / "plain" / name, **options)
        assert append(first, tmp_path / "appended" / name, **options).samples_before == 0
    assert files_in(tmp_path / "plain") == files_in(tmp_path / "appended")


@pytest.mark.parametrize("shard_size", [None, 2])
def test_an_iterable_is_added_once(tmp_path, shard_size):
    def numbers(start):
        return ({"n": n} for n in range(start, start + 3))

    dest = made(numbers(0), tmp_path / "d.beton", shard_size=shard_size)
    append(numbers(3), dest)
    with pytest.raises(converter.OutputError, match="already has"):
        append(numbers(3), dest)
    assert [sample["n"] for sample in converter.open(dest)] == list(range(6))


def test_each_split_grows_and_a_new_one_gets_the_labels_and_sizes_of_the_others(tmp_path):
    for seed, split in enumerate(["train", "val"]):
        photos(tmp_path / "a" / split, ["cat", "dog"], seed=seed)
    for seed, split in enumerate(["train", "val", "test"], 2):
        photos(tmp_path / "b" / split, ["ant", "dog"], seed=seed)
    dest = made(tmp_path / "a", tmp_path / "{split}.beton", max_side=28)
    report = append(tmp_path / "b", dest)
    assert (report.samples, report.samples_before) == (18, 12)
    for split, labels in (("train", LABELS), ("val", LABELS), ("test", LABELS[6:])):
        data = converter.open(tmp_path / f"{split}.beton")
        assert data.classes == ["cat", "dog", "ant"] and [sample["label"] for sample in data] == labels
        assert {sample["image"].shape for sample in data} == {(20, 28, 3)}


@pytest.mark.parametrize("shard_size", [None, 4])
def test_the_list_of_rejects_grows_and_ids_do_not_repeat(first, second, tmp_path, shard_size):
    write_files(first, {"cat/1.jpg": b"\xff\xd8\xff"})
    write_files(second, {"ant/2.jpg": b"\xff\xd8\xff"})
    dest = made(first, tmp_path / "d.rec", on_error="skip", shard_size=shard_size)
    with pytest.raises(converter.SampleError, match=r"ant/2\.jpg"):
        append(second, dest)
    assert append(second, dest, on_error="skip").skipped == 1
    append(photos(tmp_path / "third", ["bee"], seed=2), dest)
    rejects = (tmp_path / "d.rec.rejects.jsonl").read_text().splitlines()
    assert [json.loads(line)["key"] for line in rejects] == ["cat/1.jpg", "ant/2.jpg"]
    assert len(converter.open(dest)) == 13 and converter.verify(dest).ok


@pytest.mark.parametrize("name", ["d.beton", "d.rec"])
def test_damage_in_dest_gets_no_new_checksum(first, second, tmp_path, name):
    dest = made(first, tmp_path / "out" / name)
    content = bytearray(dest.read_bytes())
    content[content.index((first / "dog/0.jpg").read_bytes()) + 700] ^= 1
    dest.write_bytes(content)
    if name == "d.beton":
        with pytest.raises(converter.DataError, match=r"damaged.*dog/0.jpg"):
            append(second, dest)
        assert dest.read_bytes() == content
    else:
        append(second, dest)
    assert [each.key for each in converter.verify(dest).problems] == ["dog/0.jpg"]


def test_a_dry_run_says_what_would_be_added(first, second, tmp_path):
    dest = made(first, tmp_path / "out/d.beton")
    before = stamps(dest.parent)
    printed = run_cli("convert", second, dest, "--append", "--dry-run").stdout
    assert "Would add 6 samples to the 6 of" in printed and "cat, dog, ant" in printed
    assert stamps(dest.parent) == before


def test_what_cannot_be_appended_to_is_refused_with_a_remedy(first, second, tmp_path):
    dest, folder = made(first, tmp_path / "d.rec"), made(first, tmp_path / "folder", to="folder")
    for options, remedy in (
        ({"overwrite": True}, "Give one of them"),
        ({"shard_size": 2}, "Leave out --shard-size"),
        ({"parts": 2}, "on one machine.*append that"),
        ({"engine": "slurm"}, "on one machine"),
    ):
        with pytest.raises(converter.UsageError, match=remedy):
            append(second, dest, **options)
    with pytest.raises(converter.UsageError, match="sources of a new DEST"):
        append(second, folder, to="folder")
    with pytest.raises(converter.UsageError, match="overwrite the source"):
        append(dest, dest)
    (tmp_path / "d.manifest.json").unlink()
    with pytest.raises(converter.DataError, match="Convert it to a new file"):
        append(second, dest)


@pytest.mark.ffcv
def test_ffcv_reads_an_appended_file_and_our_loader_an_appended_set(first, second, tmp_path):
    from converter.loaders import ffcv

    files = [path for top in (first, second) for path in sorted(top.rglob("*.jpg"))]
    append(second, made(first, tmp_path / "d.beton"))
    rows = judges.ffcv_rows(tmp_path / "d.beton", os_cache=False)
    assert [row["label"].item() for row in rows] == LABELS
    assert all(
        mean_error(row["image"], decode(path.read_bytes())) < 2 for row, path in zip(rows, files, strict=True)
    )
    append(second, made(first, tmp_path / "set.beton", shard_size=4))
    loader = ffcv.loader(tmp_path / "set.beton", batch_size=12, fields=["label"], shuffle=False)
    assert [batch[0].tolist() for batch in loader] == [LABELS]


@pytest.mark.gluon
def test_mxnet_reads_an_appended_rec(first, second, tmp_path):
    files = [path for top in (first, second) for path in sorted(top.rglob("*.jpg"))]
    append(second, made(first, tmp_path / "d.rec"))
    rows = judges.gluon_rows(tmp_path / "d.rec")
    assert [label for _, label in rows] == LABELS
    assert all(
        mean_error(row[0], decode(path.read_bytes())) < 2 for row, path in zip(rows, files, strict=True)
    )


def tiles(sample):
    """None for a small image, and otherwise more samples than the rows that a .beton plans for."""
    if sample["image"].shape[0] == 8:
        return None
    return [{**sample, "image": sample["image"][:, start : start + 14]} for start in range(0, 56, 14)]


@pytest.mark.parametrize(("name", "shard_size"), [("d.beton", None), ("d.rec", None), ("d.tar", 4)])
def test_the_samples_of_a_function_are_added_once(first, second, tmp_path, name, shard_size):
    photos(second, ["ant"], each=1, size=(8, 8))
    dest = made(first, tmp_path / name, map=tiles, shard_size=shard_size)
    old, new = named(dest), named(made(second, tmp_path / "alone" / name, map=tiles))
    assert append(second, dest, map=tiles).samples == 20
    assert named(dest) == old + marked(new) and converter.verify(dest, deep=True).ok
    for source in (first, second):
        with pytest.raises(converter.OutputError, match="already has"):
            append(source, dest, map=tiles)
    if name == "d.rec":
        ids = [line.split()[0] for line in (tmp_path / "d.idx").read_text().splitlines()]
        assert len(set(ids)) == 44
