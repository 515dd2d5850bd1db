"""The fields, the options and the samples that an append takes, and those that it refuses."""

import shutil

import numpy as np
import pytest

import converter
from converter import Field
from tests.jobs.appending.support import append, made, named, photos
from tests.support import picture


def with_boxes(seed, classes, labels):
    schema = [
        Field("image", "image"),
        Field("boxes", "ragged", "float32", (-1, 4), boxes="xyxy"),
        Field("labels", "ragged", "int64", (-1,), classes, follows="boxes"),
    ]
    boxes = np.tile(np.float32([1, 2, 20, 30]), (len(labels), 1))
    return {"source": [{"image": picture(seed), "boxes": boxes, "labels": labels}], "schema": schema}


@pytest.mark.parametrize("name", ["d.beton", "d.rec"])
def test_the_labels_of_boxes_are_renumbered_by_name(tmp_path, name):
    dest = made(dest=tmp_path / name, **with_boxes(0, ("cat", "dog"), [1, 0]))
    append(dest=dest, **with_boxes(1, ("ant", "cat"), [0, 1, -1]))
    data = converter.open(dest)
    assert data.classes == ["cat", "dog", "ant"]
    assert [sample["labels"].tolist() for sample in data] == [[1, 0], [2, 0, -1]]
    if name == "d.rec":
        header_label = (tmp_path / "d.lst").read_text().splitlines()[1].split("\t")
        assert header_label[3:-1:5] == ["2", "0"]


def test_multi_hot_vectors_are_rearranged_but_cannot_grow(tmp_path):
    def tags(classes, vector):
        return {
            "source": [{"tags": vector}],
            "schema": [Field("tags", "array", "float32", (len(classes),), classes)],
        }

    dest = made(dest=tmp_path / "d.beton", **tags(("a", "b", "c"), [1, 1, 0]))
    append(dest=dest, **tags(("c", "a"), [1, 0]))
    append(dest=dest, **tags(("a",), [1]))
    assert [sample["tags"].tolist() for sample in converter.open(dest)] == [[1, 1, 0], [0, 0, 1], [1, 0, 0]]
    with pytest.raises(converter.UsageError, match="'tags' have no place for 'd'"):
        append(dest=dest, **tags(("d",), [1]))


def test_numeric_classes_keep_their_numbers(tmp_path):
    dest = made(photos(tmp_path / "a", ["00", "03"], 1), tmp_path / "d.rec", classes="numeric")
    append(photos(tmp_path / "b", ["01", "07"], 1, seed=1), dest)
    assert [sample["label"] for sample in converter.open(dest)] == [0, 3, 1, 7]


def test_narrower_types_are_widened(tmp_path):
    old = [{"score": 0.5, "path": np.zeros((count, 2))} for count in (1, 2)]
    dest = made(old, tmp_path / "d.parquet")
    append([{"path": np.ones((3, 2), np.float32), "score": 7}], dest)
    np.testing.assert_equal(list(converter.open(dest)), [*old, {"score": 7.0, "path": np.ones((3, 2))}])


def test_each_field_that_does_not_fit_is_named(first, tmp_path):
    dest = made([{"n": 1, "text": "a", "vector": np.zeros(2)}], tmp_path / "d.beton")
    before = dest.read_bytes()
    with pytest.raises(converter.UsageError) as refusal:
        append([{"n": 1.5, "caption": "b", "vector": np.zeros(3)}], dest)
    for words in (
        "SOURCE lacks 'text'",
        "DEST lacks 'caption'",
        "n: int, and SOURCE has n: float",
        "float64[3]",
    ):
        assert words in str(refusal.value)
    assert dest.read_bytes() == before

    dest, numbered = made(first, tmp_path / "named.beton"), [{"image": picture(99), "label": 1}]
    with pytest.raises(converter.UsageError, match=f"bare numbers.*--classes {dest}"):
        append(numbered, dest)
    append(numbered, dest, classes=dest)
    assert converter.open(dest)[6]["label"] == 1


def test_repeated_class_names_are_not_guessed_at(tmp_path):
    def labels(classes, label):
        return {"source": [{"label": label}], "schema": [Field("label", "class", classes=classes)]}

    dest = made(dest=tmp_path / "d.beton", **labels(("crane", "ant", "crane"), 0))
    append(dest=dest, **labels(("crane", "ant", "crane"), 2))
    assert [sample["label"] for sample in converter.open(dest)] == [0, 2]
    with pytest.raises(converter.UsageError, match="called 'crane'"):
        append(dest=dest, **labels(("ant", "crane"), 1))


def test_images_are_stored_as_those_of_dest_were(first, second, tmp_path):
    options = {"size": (16, 16), "fit": "pad", "quality": 60, "background": "black"}
    dest = made(first, tmp_path / "d.rec", **options)
    for wrong, words in (({"quality": 70}, "with --quality 60"), ({"max_side": 9}, "without --max-side")):
        with pytest.raises(converter.UsageError, match=words):
            append(second, dest, **wrong)
    append(second, dest, fit="pad")
    alone = converter.open(made(second, tmp_path / "alone.rec", **options))
    np.testing.assert_equal(
        [each["image"] for each in converter.open(dest)][6:], [each["image"] for each in alone]
    )


@pytest.mark.needs("tokenizers")
def test_tokens_are_those_of_dests_tokenizer(tmp_path, monkeypatch):
    from tokenizers import Tokenizer, models, pre_tokenizers

    for name, words in (("words.json", "[UNK] a cat dog"), ("other.json", "[UNK] a dog cat")):
        tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words.split())}, "[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.save(str(tmp_path / name))
    dest = made([{"text": "a cat"}], tmp_path / "d.beton", tokenizer=tmp_path / "words.json", max_tokens=3)
    for options, words in (
        ({}, "'words.json'.*Give --tokenizer again"),
        ({"tokenizer": tmp_path / "other.json"}, "differs from that"),
        ({"max_tokens": 4}, "with --max-tokens 3"),
    ):
        with pytest.raises(converter.UsageError, match=words):
            append([{"text": "a dog"}], dest, **options)
    append([{"text": "a dog"}], dest, tokenizer=tmp_path / "words.json")
    monkeypatch.chdir(tmp_path)
    append([{"text": "dog"}], dest)
    assert [sample["text_ids"].tolist() for sample in converter.open(dest)] == [
        [1, 2, 0],
        [1, 3, 0],
        [3, 0, 0],
    ]


@pytest.mark.parametrize(
    "options", [{}, {"max_side": 20, "shuffle": 1}, {"image_format": "raw", "shard_size": 4}]
)
def test_no_source_is_added_twice_unless_asked(first, second, tmp_path, options):
    dest = made(first, tmp_path / "d.beton", **options)
    append(second, dest)
    copy = shutil.copytree(second, tmp_path / "top/train", copy_function=shutil.copy)
    for source, more in ((first, {}), (second, {"shuffle": 3}), (copy.parent, {}), ([first, second], {})):
        with pytest.raises(converter.OutputError, match=r"already has all.*--allow-repeats"):
            append(source, dest, **more)
    append(first, dest, allow_repeats=True)
    data = converter.open(dest)
    assert len({data.key(at) for at in range(len(data))}) == 18


def test_a_source_that_has_grown_is_refused_and_a_small_overlap_is_named(first, tmp_path):
    dest = made(first, tmp_path / "d.beton")
    grown = shutil.copytree(
        first, photos(tmp_path / "grown", ["bee"], 200, seed=1, size=(8, 8)), dirs_exist_ok=True
    )
    with pytest.raises(converter.OutputError, match=r"about 6 of the samples.*--exclude-keys"):
        append(grown, dest)
    shutil.rmtree(grown / "dog")
    assert "about 3 of the samples" in append(grown, dest).warnings[0]


def test_datasets_sees_all_classes_of_a_parquet_set(first, second, tmp_path):
    import datasets

    dest = made(first, tmp_path / "train.parquet", shard_size=4)
    for turn, source in enumerate([second, photos(tmp_path / "third", ["bee"], seed=2)]):
        append(source, dest)
        expected = [name for _, name, _ in named(dest)]
        for streaming in (False, True):
            options = {"split": "train", "streaming": streaming, "cache_dir": str(tmp_path / f"cache{turn}")}
            data = datasets.load_dataset("parquet", data_files=f"{dest}/*.parquet", **options)
            assert [data.features["label"].int2str(row["label"]) for row in data] == expected
        assert converter.verify(dest).ok
        loose = shutil.copytree(dest, tmp_path / f"loose{turn}", ignore=shutil.ignore_patterns("*.json"))
        assert named(loose) == named(dest)
    made(first, dest, shard_size=4, overwrite=True)
    assert len(list(dest.glob("*.parquet"))) == 2
