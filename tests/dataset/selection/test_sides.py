"""`--val-share` never puts one origin on both sides."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import converter
from converter.dataset.detect.origins import origin_of
from converter.dataset.samples import open_samples
from converter.dataset.selection.quotas import held_out
from tests.dataset.selection.tools import column, folder, keys, rows
from tests.support import encode, picture, write_files

SIDES = ("train", "val")


def jpeg(seed):
    return encode(picture(seed, 16, 16))


def sides(source, name=None, **options):
    opened = (converter.open(source, val_share=0.25, split=split, **options) for split in SIDES)
    return [set(column(data, name) if name else keys(data)) for data in opened]


def stored(dest, name=None):
    opened = (converter.open(str(dest).format(split=split)) for split in SIDES)
    return [column(data, name) if name else keys(data) for data in opened]


def assert_apart(train, val):
    assert train and val and not set(train) & set(val)


class Growing:
    """Class folders of originals, renamed copies and Roboflow's copies. A name begins with its origin."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0
        self.made = [f"{self.random.choice('aabc')}/{self.random.getrandbits(24)}" for _ in range(30)]

    def files(self, count, new):
        files = {}
        for _ in range(count):
            self.count += 1
            if self.random.random() < new:
                self.made.append(f"{self.random.choice('abcd')}/{self.random.getrandbits(24)}")
            origin = self.made[-1] if self.random.random() < new else self.random.choice(self.made)
            number = int(origin[2:])
            if number % 2:
                files[f"{origin}-copy{self.count}.jpg"] = jpeg(number)
            else:
                files[f"{origin}-x_jpg.rf.{self.count:032x}.jpg"] = jpeg(self.count)
        return files

    def options(self, among):
        choices = {
            "per_class": self.random.randint(1, 6),
            "keep_class": ["a", self.random.choice("bc")],
            "exclude_keys": self.random.sample(sorted(among), 9),
            "where": "label != 'b'",
            "drop_duplicates": True,
            "shuffle": self.random.randrange(99),
            "limit": 7,
        }
        chosen = dict(self.random.sample(sorted(choices.items()), self.random.randint(0, 3)))
        looks = [{}, {"fields": ["picture=image", "label"]}, {"classes": list("dcba")}]
        if not chosen.keys() & {"per_class", "keep_class", "where"}:
            looks += [{"no_labels": True}, {"fields": ["image"]}]
        return chosen | self.random.choice(looks)


def origins(names):
    return {key.rpartition(":")[2].partition("-")[0] for key in names}


@pytest.mark.parametrize("seed", range(8))
def test_no_mix_of_seeds_filters_growth_and_appends_leaks(tmp_path, seed):
    data, dest, whole = Growing(seed), tmp_path / "{split}.beton", tmp_path / "whole.beton"
    files = data.files(70, new=0.3)
    root = write_files(tmp_path / "all", files)
    converter.convert(root, dest, val_share=0.25, max_side=12, workers=1)
    converter.convert(root, whole, workers=1)
    for day in range(3):
        seen = [set(), set()]
        for side in (0, 1) * 3:
            options = data.options(files) | {"seed": data.random.randrange(99)}
            seen[side] |= set(keys(open_samples(root, val_share=0.25, split=SIDES[side], **options)))
        assert_apart(*map(origins, seen))

        before, divided, news = stored(dest), sides(whole), data.files(data.random.choice([1, 20]), new=0.3)
        batch = write_files(tmp_path / f"day{day}", news)
        write_files(root, news)
        source, options = (batch, {}) if day % 2 else (root, {"exclude_keys": list(files)})
        appending = {"append": True, "allow_repeats": True, "workers": 1}
        converter.convert(source, dest, val_share=0.25, seed=day, **appending, **options)
        converter.convert(batch, whole, **appending)
        files |= news
        after = stored(dest)
        assert [now[: len(old)] for old, now in zip(before, after, strict=True)] == before
        assert sorted(after[0] + after[1]) == sorted(files)
        assert_apart(*map(origins, after))
        assert all(old <= now for old, now in zip(divided, sides(whole), strict=True))
        assert_apart(*map(origins, sides(whole)))


def test_an_added_file_moves_next_to_nothing(tmp_path):
    root = folder(tmp_path, *(f"{name}/{n}.jpg" for name in "abcdefghij" for n in range(15)))
    before = sides(root)
    for number, name in enumerate("aabejz"):
        folder(root, f"{name}/00{number}.jpg", seed=500 + number)
        after = sides(root)
        assert len(before[0] & after[1]) + len(before[1] & after[0]) <= 3
        before = after


def test_numbered_rows_go_by_their_images(tmp_path):
    table = rows(n=range(80), image=[{"bytes": jpeg(n), "path": None} for n in range(80)])
    for name, order in (("a", table), ("b", table[::-1])):
        pq.write_table(pa.Table.from_pylist(order), tmp_path / f"{name}.parquet")
    found = [sides(each, "n") for each in (tmp_path / "a.parquet", tmp_path / "b.parquet", table[::-1])]
    assert found[0] == found[1] == found[2] and len(found[0][1]) == 20


def test_a_source_has_the_same_sides_beside_another(tmp_path):
    one, other = (
        folder(tmp_path / name, *(f"a/{name}{n}.jpg" for n in range(18)), seed=seed)
        for name, seed in (("x", 0), ("y", 50))
    )
    assert {key[2:] for key in sides([other, one])[1]} == sides(one)[1] | sides(other)[1]


def test_small_classes_are_not_favoured_by_their_size():
    classes = np.repeat(np.arange(2000), [1, 2] * 1000)
    taken = held_out(np.arange(3000, dtype=np.uint64), classes, 0.1, 0, spare=False, exact=True)
    assert taken.sum() == 300 and 75 < (classes[taken] % 2 == 0).sum() < 125


def test_many_small_appends_add_up_to_the_share(tmp_path):
    table = rows(n=range(48), image=list(map(jpeg, range(48))))
    for start in [0, *range(8, 48)]:
        converter.convert(table[start : max(start + 1, 8)], tmp_path / "o.beton", append=True, workers=1)
    assert 6 <= len(sides(tmp_path / "o.beton")[1]) <= 18


class Dataset:
    def __init__(self, table, is_random=False):
        self.table, self.is_random = table, is_random

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        noise = {"image": picture(random.getrandbits(30), 8, 8)} if self.is_random else {}
        return self.table[index] | noise


@pytest.mark.parametrize("kind", [list, Dataset])
def test_rows_of_one_image_in_python(kind):
    table = rows(n=[n % 20 for n in range(60)], image=[picture(n % 20, 8, 8) for n in range(60)])
    assert_apart(*sides(kind(table), "n"))


def test_a_dataset_that_augments_is_still_divided_once():
    data = Dataset(rows(n=range(40)), is_random=True)
    train, val = sides(data, "n")
    assert (len(train), len(val), len(train | val)) == (30, 10, 40)
    assert "--split-by" in converter.open(data, val_share=0.25, split="val").warnings[-1]


def tiles(sample):
    return [sample | {"image": sample["image"][top : top + 4]} for top in (0, 4, 8)]


@pytest.mark.parametrize("form", ["d.beton", "d.parquet", "d.tar", "folder"])
@pytest.mark.parametrize("as_files", [False, True])
def test_tiles_stay_together(tmp_path, form, as_files):
    source = rows(n=range(16), image=list(map(jpeg, range(16))))
    if as_files:
        table = "file_name,n\n" + "".join(f"{n}.jpg,{n}\n" for n in range(16))
        source = write_files(
            tmp_path / "in", {f"{n}.jpg": jpeg(n) for n in range(16)} | {"metadata.csv": table}
        )
    converter.convert(source, tmp_path / form, map=tiles, to="folder" if form == "folder" else None)
    train, val = sides(tmp_path / form, "n")
    assert_apart(train, val)
    assert len(val) == 4


@pytest.mark.parametrize(
    ("key", "origin"),
    [
        ("+2:cat/7.jpg#3#1", "cat/7.jpg"),
        ("cat/pond_png.rf.0a1b2c3d.jpg", "cat/pond.png"),
        ("pond_jpg.rf.0a1b2c3d_jpg.rf.4e5f6a7b.jpg#0", "pond.jpg"),
        ("Photo #2.jpg", "Photo #2.jpg"),
        ("set#1/a.rf.jpg", "set#1/a.rf.jpg"),
    ],
)
def test_what_a_key_says_of_its_origin(key, origin):
    assert origin_of(key).key == origin


def patients(start=0, count=60):
    numbers = range(start, start + count)
    return rows(
        image=list(map(jpeg, numbers)),
        patient_id=[f"p{n % 20}" for n in numbers],
        label=["ill" if n % 20 < 8 else "well" for n in numbers],
    )


def test_split_by_keeps_groups_together_and_the_summary_suggests_it(tmp_path):
    dest = tmp_path / "{split}.beton"
    assert "--split-by patient_id" in str(converter.convert(patients(), dest, val_share=0.25))
    report = converter.convert(patients(), dest, val_share=0.25, split_by="patient_id", overwrite=True)
    assert "--split-by" not in str(report)
    assert_apart(*stored(dest, "patient_id"))
    assert sorted(Counter(stored(dest, "label")[1]).values()) == [6, 9]
    assert converter.verify(tmp_path / "val.beton", source=patients()).warnings == ()
    assert sides(patients(), split_by="patient_id", fields=["image"]) == list(map(set, stored(dest)))

    with pytest.raises(converter.UsageError, match="made with --split-by patient_id"):
        converter.convert(patients(100, 9), dest, val_share=0.25, append=True)
    converter.convert(patients(100, 9), dest, val_share=0.25, split_by="patient_id", append=True, seed=5)
    assert_apart(*stored(dest, "patient_id"))
    for split in SIDES:
        path = tmp_path / f"{split}.beton"
        sources = [patients(), patients(100, 9)][: 1 + len(converter.open(path).source.manifest.appends)]
        assert converter.verify(path, source=sources).ok


def test_identities_that_are_the_label():
    train, val = sides(rows(label=list("abcdefgh" * 3)), "label", fields=["label:class"], split_by="label")
    assert (len(train), len(val)) == (6, 2)


def test_a_sample_without_its_group_stops_the_run():
    table = rows(n=range(12), video=[None, None, *range(10)])
    with pytest.raises(converter.DataError, match=r"'0' has no 'video'.*1 more.*--fill video=VALUE"):
        sides(table, split_by="video")
    assert any({0, 1} <= side for side in sides(table, "n", split_by="video", fill="video=-1"))
    assert sum(map(len, sides(table, split_by="video", where="video is not None"))) == 10
    with pytest.raises(converter.UsageError, match="'film', and SOURCE 0"):
        sides(table, split_by="film")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("{split}.beton", {"jpeg_share": 0.5}),
        ("{split}.rec", {"max_side": 9}),
        ("{split}.parquet", {"map": tiles}),
        ("{split}.tar", {"shard_size": 7}),
        ("{split}.beton", {"image_format": "raw", "shard_size": 7}),
    ],
)
def test_copies_that_arrive_by_append(tmp_path, name, options):
    table, dest = rows(n=range(24), image=list(map(jpeg, range(24)))), tmp_path / name
    converter.convert(table, dest, val_share=0.25, **options)
    converter.convert(table[:5:-1], dest, val_share=0.5, seed=1, append=True, allow_repeats=True, **options)
    assert_apart(*stored(dest, "n"))


def test_an_append_that_would_leak_is_refused(tmp_path):
    dest, options = tmp_path / "{split}.beton", {"val_share": 0.25, "split_by": "patient_id"}
    converter.convert(patients(), dest, **options)
    before = stored(dest)
    train, val = (patients()[int(side[0])] for side in before)
    with pytest.raises(converter.DataError, match=r"'0' shares an origin with samples of both"):
        converter.convert([train | {"image": val["image"]}], dest, append=True, **options)
    with pytest.raises(converter.UsageError, match=r"Put \{split\} in DEST"):
        converter.convert(patients(70), tmp_path / "val.beton", split="val", append=True, **options)
    assert stored(dest) == before
