import itertools
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest
import xxhash
from PIL import Image

import converter
from converter import DataError, UsageError
from converter.dataset.opening import open_source
from converter.dataset.selection.order import shuffle
from converter.dataset.view import open_view, view_splits
from converter.options import Options
from tests.dataset.selection.tools import DATA, column, folder, keys, names, rows
from tests.support import write_files

SHAPES = str(DATA / "shapes")


def view(origin, listing=None, scratch=None, **options):
    return open_view([origin], Options.parse(options), listing, scratch)


def splitmix(number):
    for factor, shift in ((0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31)):
        number = number * factor % 2**64
        number ^= number >> shift
    return number


def test_with_no_options_the_view_is_the_reader():
    assert type(view(SHAPES, max_side=10)) is type(open_source(SHAPES, Options()))


@pytest.mark.parametrize("seed", [0, 2**63 - 1])
def test_the_order_owes_nothing_to_numpys_generators(seed):
    order = np.arange(70_000, dtype=np.int64)
    shuffle(order, seed)
    offset = xxhash.xxh64_intdigest(b"shuffle", seed)
    assert order.tolist() == sorted(range(70_000), key=lambda index: splitmix(index + offset))


def test_each_sample_is_as_likely_to_come_first():
    firsts = Counter()
    for seed in range(1000):
        shuffle(order := np.arange(5, dtype=np.int64), seed)
        firsts[order[0]] += 1
    assert all(150 < firsts[index] < 250 for index in range(5))


def test_every_kind_of_source_shuffles_alike(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = rows(n=range(50), v=[[n, 0.5] for n in range(50)])
    pq.write_table(pa.Table.from_pylist(table), tmp_path / "a.parquet", row_group_size=7)
    expected = column(converter.open(table, shuffle=3), "v")
    assert sorted(expected) == [row["v"] for row in table] != expected
    assert column(converter.open(iter(table), shuffle=3), "v") == expected
    for limit in (None, 9):
        spooled = view(str(tmp_path / "a.parquet"), scratch=str(tmp_path / "scratch"), shuffle=3, limit=limit)
        assert column(converter.Dataset(pickle.loads(pickle.dumps(spooled))), "v") == expected[:limit]
    assert not list((tmp_path / "scratch").iterdir())


def test_limit_ends_an_endless_iterable(tmp_path):
    def endless():
        return ({"n": n, "label": "ab"[n % 2]} for n in itertools.count())

    assert converter.convert(endless(), tmp_path / "a.beton", limit=5000).samples == 5000
    assert names(converter.open(endless(), limit=3, fields=["label:class"])) == ["a", "b", "a"]
    odd = converter.open(({"label": n % 2, "n": n} for n in itertools.count()), limit=3, keep_classes=[1])
    assert column(odd, "n") == [1, 3, 5]
    assert len(converter.open(SHAPES, limit=999)) == 24


def test_the_split_is_seeded_stratified_and_whole():
    table = rows(n=range(161), label=["a"] * 100 + ["b"] * 50 + ["c"] * 10 + ["lone"])

    def part(split, **options):
        return converter.open(table, fields=["n", "label:class"], val_share=0.2, split=split, **options)

    assert Counter(names(part("val"))) == {"a": 20, "b": 10, "c": 2}
    val = column(part("val"), "n")
    assert sorted(val + column(part("train"), "n")) == list(range(161))
    assert sorted(column(part("val", shuffle=4), "n")) == val != column(part("val", seed=1), "n")


def test_every_class_keeps_a_sample_in_train():
    data = converter.open(rows(label=list("abcddddd")), fields=["label:class"], val_share=0.9, split="train")
    assert names(data) == ["a", "b", "c", "d"]


def test_val_share_writes_both_splits(tmp_path):
    converter.convert(SHAPES, tmp_path / "{split}.beton", val_share=0.25)
    train, val = (converter.open(tmp_path / f"{split}.beton") for split in ("train", "val"))
    assert (len(train), sorted(column(val, "label"))) == (18, [0, 0, 1, 1, 2, 2])
    assert not set(keys(train)) & set(keys(val))


def test_val_share_divides_only_train(tmp_path):
    root = str(folder(tmp_path, *(f"{split}/a/{n}.jpg" for split in ("train", "test") for n in range(4))))
    assert view_splits([root], Options(val_share=0.25)) == ["train", "val", "test"]
    assert [view(root, val_share=0.25, split=split).length for split in ("train", "val", "test")] == [3, 1, 4]
    with pytest.raises(UsageError, match="only the train split"):
        view_splits([root], Options(val_share=0.25, split="test"))


@pytest.mark.parametrize(
    ("origin", "options", "words"),
    [
        (SHAPES, {"val_share": 0.5}, "train, val.*{split}"),
        (SHAPES, {"val_share": 0, "split": "val"}, "between 0 and 1"),
        (SHAPES, {"val_share": 0.01, "split": "train"}, "leaves val empty"),
        (DATA / "splits", {"val_share": 0.5, "split": "val"}, "already has the splits"),
        (iter([{"a": 1}]), {"val_share": 0.5, "split": "val"}, "once for each split"),
        (SHAPES, {"keep_classes": "oval"}, "'oval'.*'circle', 'square'"),
        (DATA / "unlabelled", {"keep_classes": "a"}, "needs a label"),
        (SHAPES, {"keys": ["00.jpg"]}, "look like 'circle/00.jpg'"),
    ],
)
def test_a_selection_that_cannot_be_met(origin, options, words):
    with pytest.raises(converter.ConverterError, match=words):
        converter.open(origin, **options)


def test_kept_classes_keep_their_labels_unless_a_list_renumbers_them():
    assert set(column(converter.open(SHAPES, keep_classes="square,triangle"), "label")) == {1, 2}
    two = ["triangle", "square"]
    data = converter.open(SHAPES, keep_classes=two, classes=two)
    assert (data.classes, column(data, "label")) == (two, [1] * 8 + [0] * 8)
    hot = converter.open(rows(label=[["a", "b"], ["a"], ["b"]]), fields=["label:class"], keep_classes="b")
    assert keys(hot) == ["0", "2"]


def test_keys_from_a_file_as_people_save_it(tmp_path):
    lines = [
        "square\\01.jpg",
        "",
        '"./circle/02.jpg" ',
        f"{SHAPES}/triangle/00.jpg",
        "gone.jpg",
        "circle/02.jpg",
    ]
    (tmp_path / "keys.txt").write_text("\r\n".join(lines), "utf-16")
    data = converter.open(SHAPES, keys=tmp_path / "keys.txt")
    assert keys(data) == ["circle/02.jpg", "square/01.jpg", "triangle/00.jpg"]
    assert data.warnings == ["No sample has 1 of the keys in --keys: 'gone.jpg'."]
    assert str(tmp_path / "keys.txt") in data.source.paths


def test_keys_of_joined_sources():
    data = converter.open([SHAPES, DATA / "shapes.beton"], keys=["circle/00.jpg", "1:square/00.jpg"])
    assert keys(data) == ["0:circle/00.jpg", "1:circle/00.jpg", "1:square/00.jpg"]


def test_duplicates_go_before_the_split(tmp_path):
    folder(tmp_path, *(f"{name}/{n}.jpg" for name in "ab" for n in range(4)))
    unique = keys(converter.open(tmp_path))
    write_files(tmp_path, dict.fromkeys(["a/copy.jpg", "b/copy.jpg"], (tmp_path / "a/0.jpg").read_bytes()))
    train, val = (
        converter.open(tmp_path, drop_duplicates=True, val_share=0.5, split=s) for s in ("train", "val")
    )
    assert sorted(keys(train) + keys(val)) == unique
    assert "Dropped 2 exact duplicates: 'a/copy.jpg' repeats 'a/0.jpg'" in val.warnings[0]
    assert "1 of those differed in 'label': 'b/copy.jpg'" in val.warnings[1]


def test_images_that_differ_only_in_transparency_are_no_duplicates():
    solid, clear = (Image.new("RGBA", (4, 4), (200, 0, 0, alpha)).quantize() for alpha in (255, 1))
    plain, keyed = (Image.new("RGB", (4, 4), (200, 0, 0)) for _ in range(2))
    keyed.info["transparency"] = (200, 0, 0)
    images = [solid, clear, plain, keyed, clear.copy(), keyed.copy()]
    assert keys(converter.open(images, drop_duplicates=True)) == ["0", "1", "2", "3"]


def test_without_images_duplicates_agree_in_every_value():
    table = rows(a=["x", "x", "xy", "x"], b=["yz", "yz", "z", "w"])
    assert keys(converter.open([table, table], drop_duplicates=True, source_field="s")) == [
        "0:0",
        "0:2",
        "0:3",
    ]


def test_a_listing_spares_workers_every_scan(monkeypatch):
    options = {"fields": ["image", "label=text:class"], "drop_duplicates": True, "keys": ["0", "5", "x"]}
    first = view(str(DATA / "captions.parquet"), **options)
    with monkeypatch.context() as patched:
        reader = type(open_source(str(DATA / "captions.parquet"), Options()))
        patched.setattr(reader, "read", None)
        patched.setattr(reader, "stream", None)
        second = view(str(DATA / "captions.parquet"), first.listing(), **options)
    assert (second.schema, second.warnings, second.fingerprint) == (
        first.schema,
        first.warnings,
        first.fingerprint,
    )
    assert keys(converter.Dataset(second)) == ["0", "5"]
    with pytest.raises(DataError, match="damaged"):
        view(str(DATA / "captions.parquet"), first.listing()[:-9], **options)


@pytest.mark.parametrize(
    ("option", "one", "other"),
    [
        ("classes", "circle\nsquare\ntriangle", "square\ncircle\ntriangle"),
        ("keys", "circle/00.jpg", "circle/01.jpg"),
    ],
)
def test_the_fingerprint_follows_a_lists_content_not_its_path(tmp_path, option, one, other):
    write_files(tmp_path, {"a.txt": one, "c.txt": other})
    shutil.copy(tmp_path / "a.txt", tmp_path / "b.txt")
    a, b, c = (view(SHAPES, **{option: tmp_path / f"{name}.txt"}).fingerprint for name in "abc")
    assert a == b != c


@pytest.mark.parametrize("labels", [["x", "y"], [[0, 1], [1, 1]], [0.5, 2.5]])
def test_any_label_stratifies(labels):
    table = rows(label=[labels[0]] * 90 + [labels[1]] * 30)
    for seed in range(3):
        val = converter.open(table, val_share=0.1, split="val", seed=seed)
        first, second = (0, 1) if val.classes else labels
        assert column(val, "label") == [first] * 9 + [second] * 3
