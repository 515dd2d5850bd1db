import json
import unicodedata

import numpy as np
import pytest

import converter
from converter.errors import UsageError
from converter.schema.fields import Field
from tests.dataset.reading.helpers import folder, jpeg, opened, read, tar_of
from tests.support import decode, write_files

FIELDS = [
    Field("label", "class", classes=("zebra", "unused", "007")),
    Field("Photo", "image"),
    Field("other", "image"),
    Field("mask", "mask"),
    Field("twins", "class", classes=("crane", "crane")),
    Field("file_name", "text"),
    Field("count", "int"),
    Field("a.b", "float"),
    Field("a b", "bool"),
    Field("blob", "bytes"),
    Field("half", "array", "float16", (2,)),
    Field("wave", "array", "complex64", (1,)),
    Field("boxes", "ragged", "float32", (-1, 4), boxes="xyxy"),
    Field("more", "json"),
]


def sample(number):
    return {
        "label": (2, 0, -1)[number],
        "Photo": jpeg(number),
        "other": jpeg(number + 5),
        "mask": np.eye(16, 24, dtype=np.int32) * (3, 40_000, -7)[number],
        "twins": number % 2,
        "file_name": ("", " 007\u2028\n", "é")[number],
        "count": 2**62 + number,
        "a.b": (1.0, float("nan"), float("inf"))[number],
        "a b": number == 1,
        "blob": bytes(range(number)),
        "half": np.array([0.1, np.nan], np.float16),
        "wave": np.array([1 + 2j], np.complex64),
        "boxes": np.ones((number, 4), np.float32),
        "more": ({"a": [1]}, "text", [])[number],
    }


@pytest.mark.parametrize("dest", ["out", "out.tar"])
def test_every_type_survives(tmp_path, dest):
    samples = [sample(number) for number in range(3)]
    converter.convert(samples, tmp_path / dest, to=None if "." in dest else "folder", schema=FIELDS)
    data = converter.open(tmp_path / dest)
    assert list(data.schema) == FIELDS
    assert read(tmp_path / dest)["other"] == [jpeg(5), jpeg(6), jpeg(7)]
    for found, given in zip(data, samples, strict=True):
        np.testing.assert_equal(found, given | {name: decode(given[name]) for name in ("Photo", "other")})


def test_the_whole_round_keeps_bytes_labels_names_and_captions(tmp_path):
    source = folder(tmp_path / "in", "b/1.JPEG", "train/x/2.jpg", **{"b/1.txt": "é", "train/x/2.txt": "007"})
    (source / "a").mkdir()
    step = source
    for name in ("1.beton", "2.rec", "3.parquet", "4.tar", "5"):
        converter.convert(step, step := tmp_path / name, to=None if "." in name else "folder", workers=1)
    found, given = read(step), read(source)
    assert opened(step).schema == opened(source).schema
    assert [found[name] for name in ("image", "label", "text")] == [
        given[n] for n in ("image", "label", "text")
    ]


def test_a_folder_keeps_its_names_and_the_order_of_its_samples(tmp_path):
    source = folder(tmp_path / "in", "a/1.JPEG", "a/2.jpg", "b/x/3.jpg", "b/4.jpg")
    report = converter.convert(source, tmp_path / "out", to="folder", shuffle=1)
    shuffled = converter.open(source, shuffle=1)
    keys = [shuffled.key(index) for index in range(4)]
    rows = list(map(json.loads, (tmp_path / "out/metadata.jsonl").read_text().splitlines()))
    assert rows == [{"file_name": key, "label": key[0]} for key in keys]
    assert all((tmp_path / "out" / key).read_bytes() == (source / key).read_bytes() for key in keys)
    assert (read(tmp_path / "out")["key"], opened(tmp_path / "out").warnings) == (keys, [])
    assert not any("changed" in each for each in report.warnings)


def test_names_neither_escape_nor_collide(tmp_path):
    keys = [
        "../../up", "/root", "x/A", "x/a", "X/a", "x/a~2", "\u00e9", "e\u0301", "con", "tab\tnew\nline",
        "C:\\x", "y" * 300, "y" * 301, ".hidden/1", "z/__MACOSX/1", "metadata.jsonl/1", "f", "f.jpg/1", "x/a",
    ]  # fmt: skip
    shards = {
        f"{number:02}.tar": tar_of({f"{key}.jpg": jpeg(number), f"{key}.txt": str(number)})
        for number, key in enumerate(keys)
    }
    dest = tmp_path / "deep/er/out"
    report = converter.convert(write_files(tmp_path / "in", shards), dest, to="folder", from_="webdataset")
    assert any("were changed" in each for each in report.warnings)
    written = list(tmp_path.rglob("*.jpg"))
    assert all(dest in path.parents for path in written)
    spellings = [unicodedata.normalize("NFC", str(path)).lower() for path in dest.rglob("*")]
    assert len(set(spellings)) == len(spellings)
    found = read(dest)
    assert found["image"] == [jpeg(number) for number in range(len(keys))]
    assert found["text"] == [str(number) for number in range(len(keys))]


def test_splits_written_as_folders_are_read_as_splits(tmp_path):
    source = folder(tmp_path / "in", "train/a/1.jpg", "train/b/1.jpg", "val/b/1.jpg")
    converter.convert(source, tmp_path / "out/{split}", to="folder")
    assert read(tmp_path / "out", split="val")["label"] == [1]
    assert opened(tmp_path / "out", split="val").schema.classes == ["a", "b"]


def test_a_text_called_label_stays_text(tmp_path):
    schema = {"image": "image", "label": "text"}
    converter.convert([{"image": jpeg(0), "label": "7"}], tmp_path / "out", to="folder", schema=schema)
    assert (read(tmp_path / "out")["label"], opened(tmp_path / "out").ignored_files) == (["7"], 0)


def test_a_dataset_without_images_is_no_folder(tmp_path):
    with pytest.raises(UsageError, match="parquet"):
        converter.convert([{"text": "a"}], tmp_path / "out", to="folder")


@pytest.mark.parametrize("name", ["dog", "bullet_train"])
def test_datasets_opens_our_folder(tmp_path, name):
    import datasets

    source = folder(
        tmp_path / "in", "cat/1.jpg", f"{name}/1.jpg", **{"cat/1.txt": "é", f"{name}/1.txt": "007"}
    )
    dest = str(tmp_path / "out")
    report = converter.convert(source, dest, to="folder")
    loaded = [datasets.load_dataset(dest, cache_dir=str(tmp_path / "cache"))]
    if name == "dog":
        loaded.append(datasets.load_dataset("imagefolder", data_dir=dest, cache_dir=str(tmp_path / "cache")))
    assert any("load_dataset" in each for each in report.warnings) == (name != "dog")
    for splits in loaded:
        rows = {row["label"]: row for row in splits["train"]}
        assert (rows["cat"]["text"], rows[name]["text"]) == ("é", "007")
        assert (np.array(rows[name]["image"]) == decode(jpeg(1))).all()


def test_the_top_folders_are_the_classes_whatever_the_keys(tmp_path):
    def written(source, name, **options):
        converter.convert(source, tmp_path / name, to="folder", quiet=True, **options)
        top = tmp_path / name
        return {path.relative_to(top).as_posix(): path.read_bytes() for path in top.rglob("*.jpg")}

    files = {"train/cat/1.jpg": jpeg(0), "train/dog/day/2.jpg": jpeg(1), "val/cat/3.jpg": jpeg(2)}
    splits = write_files(tmp_path / "in", files | {"val/dog/4.jpg": jpeg(3)})
    train = {"cat/1.jpg": jpeg(0), "dog/day/2.jpg": jpeg(1)}
    assert written(splits, "split", split="train") == train
    merged = written([splits / "train", splits / "val"], "merged")
    assert merged == train | {"cat/3.jpg": jpeg(2), "dog/4.jpg": jpeg(3)}

    table = "file_name,label\na/b/c/d/e/1.jpg,cat\n2.jpg,dog\n"
    files = {"a/b/c/d/e/1.jpg": jpeg(0), "2.jpg": jpeg(1), "metadata.csv": table}
    labelled = written(write_files(tmp_path / "table", files), "labelled")
    assert labelled == {"cat/b/c/d/e/1.jpg": jpeg(0), "dog/2.jpg": jpeg(1)}
