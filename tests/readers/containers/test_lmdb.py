import hashlib
import pickle
import random

import numpy as np
import pytest

import converter
from converter.storage.trees.lmdbs import LmdbTree
from tests.every_command import run_every_command
from tests.readers.containers.files import write_lmdb, write_ocr_set
from tests.support import decode, encode, mean_error, picture

pytestmark = pytest.mark.needs("lmdb")

JPEGS = [encode(picture(seed, 40 * seed + 40, 120)) for seed in range(4)]
each_release = pytest.mark.parametrize("release", [0, 1])


def contents(path):
    tree = LmdbTree(str(path))
    paths = list(tree.files_within(3))
    sizes, _, places = zip(*tree.look_up(paths), strict=True)
    return dict(zip(paths, tree.read(paths, sizes, places), strict=True))


@each_release
def test_values_are_those_that_lmdb_wrote(tmp_path, release):
    """Three levels of pages, values in and beyond them, and old pages that later transactions left."""
    generator = random.Random(0)
    values = {}
    for _ in range(3):
        keys = (f"{generator.randrange(3000)}".ljust(generator.randrange(1, 200), "k") for _ in range(2000))
        more = {key: generator.randbytes(generator.choice([0, 1, 77, 2030, 9000])) for key in keys}
        write_lmdb(tmp_path / "db", more, lib_version=release)
        values |= more
    write_lmdb(tmp_path / "db", {b"\0\0\0\7": "seven", "a/é": "b"}, b"named", lib_version=release)
    assert contents(tmp_path / "db") == values | {"named/00000007": b"seven", "named/a/é": b"b"}


@pytest.mark.parametrize("is_folder", [True, False])
def test_keys_are_file_names(tmp_path, is_folder):
    files = {f"{'ab'[n % 2]}/{n}.jpg": jpeg for n, jpeg in enumerate(JPEGS)}
    source = write_lmdb(tmp_path / "photos", files, subdir=is_folder)
    data = converter.open(source)
    assert (data.classes, [each["label"] for each in data]) == (["a", "b"], [0, 0, 1, 1])
    run_every_command(source, 4, tmp_path)


def test_an_ocr_set(tmp_path):
    words = ["007", "café", "1,5", "None"]
    source = write_ocr_set(tmp_path / "words", JPEGS, words)
    converter.convert(source, tmp_path / "out.beton", files=["image=image-{id}", "text=label-{id}"])
    for sample, jpeg, word in zip(converter.open(tmp_path / "out.beton"), JPEGS, words, strict=True):
        np.testing.assert_array_equal(sample["image"], decode(jpeg))
        assert sample["text"] == word


def test_lsun(tmp_path):
    """An LMDB for each class and split, whose keys are hashes and whose values are WebP files."""
    pixels = {"bedroom_train": 0, "church_outdoor_train": 1, "bedroom_val": 2, "church_outdoor_val": 3}
    for name, seed in pixels.items():
        image = encode(picture(seed), "WEBP", lossless=True)
        write_lmdb(tmp_path / f"lsun/{name}_lmdb", {hashlib.sha1(image).hexdigest(): image})
    converter.convert(tmp_path / "lsun", tmp_path / "{split}.beton", files="image={label}_{split}_lmdb/*")
    for name, seed in pixels.items():
        label, _, split = name.rpartition("_")
        data = converter.open(tmp_path / f"{split}.beton")
        (sample,) = (each for each in data if data.classes[each["label"]] == label)
        assert mean_error(sample["image"], picture(seed)) < 3


def test_pickles_are_refused(tmp_path):
    values = {str(n): pickle.dumps((jpeg, n)) for n, jpeg in enumerate(JPEGS)}
    with pytest.raises(converter.DataError, match="are pickled"):
        converter.open(write_lmdb(tmp_path / "db", values | {"__len__": pickle.dumps(4)}))


@each_release
def test_damage(tmp_path, release):
    values = {f"{n:04}.jpg": JPEGS[3 * (n == 299)][: 300 + 9000 * (n == 299)] for n in range(300)}
    path = write_lmdb(tmp_path / "db", values, lib_version=release) / "data.mdb"
    data = path.read_bytes()
    lost_pages = (data[:at] + bytes(4096) + data[at + 4096 :] for at in (0, 4096, 3 * 4096, 9 * 4096))
    for content in (data[:30], data[:4096], data[: len(data) // 2], data[:-4096], *lost_pages):
        path.write_bytes(content)
        with pytest.raises(converter.DataError, match=r"data\.mdb is cut short") as caught:
            converter.convert(path.parent, tmp_path / "out.beton", on_error="skip")
        assert not isinstance(caught.value, converter.SampleError)
