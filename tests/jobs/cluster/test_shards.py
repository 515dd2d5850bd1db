"""`--shard-size`."""

import pickle
import shutil

import numpy as np
import pytest

import converter
from converter.jobs import workers
from converter.jobs.shards import bounds
from converter.readers import shard_set
from tests.jobs.cluster.support import SAMPLES, converted, files_in
from tests.judges import ffcv_rows, gluon_rows
from tests.support import write_files


def shard_files(dest):
    return converter.open(dest).source.shards


@pytest.mark.parametrize("name", ["d.beton", "d.rec", "d.tar"])
def test_shards_are_complete_files_and_open_as_one_dataset(photos, tmp_path, monkeypatch, name):
    monkeypatch.setattr(shard_set, "_MOST_OPEN", 2)
    dest, source = tmp_path / name, converter.open(photos)
    assert converter.convert(photos, dest, shard_size=100).samples == SAMPLES
    assert [len(converter.open(file)) for file in shard_files(dest)] == [100, 100, 40]
    assert shard_files(dest)[1] == str(dest / f"d-00001-of-00003{dest.suffix}")
    data = pickle.loads(pickle.dumps(converter.open(dest)))
    assert (len(data), data.schema) == (SAMPLES, source.schema)
    for found, position in zip(data[::-7], range(SAMPLES)[::-7], strict=True):
        assert found["label"] == source[position]["label"] and data.key(position) == source.key(position)
        assert np.array_equal(found["image"], source[position]["image"])
    joined = converted(dest, tmp_path / "joined", "d.rec", shuffle=1)
    assert joined == converted(photos, tmp_path / "direct", "d.rec", shuffle=1)


@pytest.mark.parametrize(("name", "options"), [("d.beton", {}), ("d.rec", {}), ("d.beton", {"max_side": 24})])
def test_a_size_is_kept_closely(photos, tmp_path, monkeypatch, name, options):
    files = converted(photos, tmp_path / "a", name, shard_size="60kB", workers=1, **options)
    sizes = [len(data) for file, data in sorted(files.items()) if file.endswith(name[1:])]
    assert len(sizes) > 2 and all(56_000 < size < 61_000 for size in sizes[:-1]), sizes
    monkeypatch.setattr(bounds, "_BLOCK", 7)
    assert converted(photos, tmp_path / "b", name, shard_size="60 KB", workers=3, **options) == files


def test_a_sample_larger_than_a_shard_gets_its_own(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(bounds, "_BLOCK", 2)
    converter.convert(photos, tmp_path / "d.rec", shard_size="1B", limit=5)
    assert len(shard_files(tmp_path / "d.rec")) == 5


def test_an_iterable_gives_the_shards_of_a_list(tmp_path):
    rows = [{"label": n % 3, "text": f"row {n}"} for n in range(25)]
    listed = converted(rows, tmp_path / "a", "d.rec", shard_size=10)
    assert converted(iter(rows), tmp_path / "b", "d.rec", shard_size=10) == listed
    assert list(converter.open(tmp_path / "b/d.rec")) == rows
    with pytest.raises(converter.UsageError, match="in samples"):
        converter.convert(iter(rows), tmp_path / "c.rec", shard_size="1MB")


def test_skipped_samples_are_listed_once_and_leave_no_empty_shard(photos, tmp_path):
    bad = {f"a/00{n}.jpg": b"\xff\xd8\xff no" for n in (2, 3, 5)}
    source, dest = write_files(shutil.copytree(photos, tmp_path / "source"), bad), tmp_path / "d.beton"
    report = converter.convert(source, dest, shard_size=2, limit=8, on_error="skip")
    assert (report.samples, report.skipped) == (5, 3)
    assert [len(converter.open(file)) for file in shard_files(dest)] == [2, 1, 2]
    assert [file[-20:-6] for file in shard_files(dest)] == [f"0000{n}-of-00004" for n in (0, 2, 3)]
    assert len((tmp_path / "d.beton.rejects.jsonl").read_text().splitlines()) == 3


@pytest.mark.parametrize(("dest", "name"), [("d", "d-#.rec"), ("v1.0", "v1.0-#.rec"), ("d.mx", "d-#.mx")])
def test_shards_have_a_suffix_although_dest_has_none(photos, tmp_path, dest, name):
    converter.convert(photos, tmp_path / dest, to="rec", shard_size=5, limit=8)
    assert shard_files(tmp_path / dest)[1] == str(tmp_path / dest / name.replace("#", "00001-of-00002"))


def test_all_shards_share_one_team_of_workers(photos, tmp_path, monkeypatch):
    started, start = [], workers.ChunkWorker.__init__
    monkeypatch.setattr(workers.ChunkWorker, "__init__", lambda *given: started.append(1) or start(*given))
    converter.convert(photos, tmp_path / "d.rec", shard_size=10, workers=2)
    converter.convert(photos, tmp_path / "job.rec", shard_size=10, workers=2, parts=1)
    assert len(started) == 2 + 2


def test_a_set_and_a_file_replace_each_other_but_no_foreign_file(photos, tmp_path):
    dest = tmp_path / "out/d.rec"
    for number, size in enumerate((None, 50, 100, None, 100)):
        converter.convert(photos, dest, shard_size=size, overwrite=True)
        assert files_in(dest.parent) == converted(photos, tmp_path / str(number), "d.rec", shard_size=size)
    (dest / "notes.txt").write_text("mine")
    with pytest.raises(converter.OutputError, match="converter did not write"):
        converter.convert(photos, dest, shard_size=100, overwrite=True)


def test_an_incomplete_or_mixed_set_is_refused(photos, tmp_path):
    dest = tmp_path / "d.beton"
    converter.convert(photos, dest, shard_size=100)
    first, second, _ = shard_files(dest)
    shutil.move(first, second)
    with pytest.raises(converter.DataError, match=r"d-00000-of-00003\.beton is missing"):
        converter.open(dest)
    shutil.copy(second, first)
    with pytest.raises(converter.DataError, match=r"d-00001-of-00003\.beton is damaged or from another set"):
        converter.open(dest)
    index = dest / "converter.shards.json"
    index.write_text(index.read_text().replace("d-00000", "../d-00000"))
    with pytest.raises(converter.DataError, match="damaged or was edited"):
        converter.open(dest)


@pytest.mark.parametrize("size", ["10M", "1.5", 0, "0GB", -3, True, "1,000"])
def test_an_unclear_size_is_refused(photos, tmp_path, size):
    with pytest.raises(converter.UsageError, match="--shard-size cannot be"):
        converter.convert(photos, tmp_path / "d.rec", shard_size=size)


LABELS = [n * 3 // SAMPLES for n in range(SAMPLES)]


@pytest.mark.ffcv
def test_ffcv_reads_each_shard_and_our_loader_the_set(photos, tmp_path):
    from converter.loaders import ffcv

    converter.convert(photos, tmp_path / "d.beton", shard_size=100, fields=["label"])
    rows = [row for file in shard_files(tmp_path / "d.beton") for row in ffcv_rows(file)]
    assert [int(np.ravel(row["label"])[0]) for row in rows] == LABELS
    batches = ffcv.loader(tmp_path / "d.beton", batch_size=64)
    assert [label for (labels,) in batches for label in labels.tolist()] == LABELS


@pytest.mark.gluon
def test_gluon_reads_each_shard(photos, tmp_path):
    converter.convert(photos, tmp_path / "d.rec", shard_size=100)
    rows = [row for file in shard_files(tmp_path / "d.rec") for row in gluon_rows(file)]
    assert [int(label) for _, label in rows] == LABELS
