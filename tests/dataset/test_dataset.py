import pickle
import subprocess
import sys

import numpy as np
import pytest

import converter
from converter import SampleError, UsageError
from tests.dataset.selection.tools import DATA, column, rows
from tests.support import decode, encode, mean_error, picture, write_files


@pytest.mark.parametrize("name", ["shapes", "shapes.rec", "shapes.beton"])
def test_samples_match_their_files(name):
    data = pickle.loads(pickle.dumps(converter.open(DATA / name)))
    assert len(data) == 24
    for index, sample in enumerate(data):
        assert mean_error(sample["image"], decode((DATA / "shapes" / data.key(index)).read_bytes())) < 1
        assert sample["image"].dtype == np.uint8 and sample["image"].flags.writeable
        assert data.classes[sample["label"]] == data.key(index).partition("/")[0]


@pytest.mark.parametrize("suffix", [None, ".beton", ".rec"])
def test_values_are_plain_and_the_users_to_change(tmp_path, suffix):
    plain = {"n": 3, "f": 0.5, "b": True, "t": "漢", "raw": b"\0", "j": {"a": [1, None]}}
    source = [plain | {"v": np.arange(3, dtype=np.int16)}]
    if suffix:
        converter.convert(source, source := tmp_path / f"a{suffix}")
    data = converter.open(source)
    sample = data[0]
    sample.pop("v")[:] = 9
    assert sample == plain and list(map(type, sample.values())) == list(map(type, plain.values()))
    assert data[0]["v"].tolist() == [0, 1, 2] and data[0]["v"].dtype == np.int16


def test_indexing():
    data = converter.open(rows(n=range(5)))
    assert (data[-1], data[np.int32(1)], data[3::-2], data[9:]) == (
        {"n": 4},
        {"n": 1},
        [{"n": 3}, {"n": 1}],
        [],
    )
    for index in (5, -6):
        with pytest.raises(IndexError, match="has 5"):
            data[index]
    with pytest.raises(TypeError, match=r"data\[0\]\['n'\]"):
        data["n"]


def test_a_bad_sample_is_named_and_spoils_no_other(tmp_path):
    good = encode(picture(0))
    write_files(tmp_path, {"a/1.jpg": good, "a/2.jpg": good[:300], "b/3.jpg": good})
    data = converter.open(tmp_path)
    samples = iter(data)
    assert (next(samples)["label"], data[2]["label"]) == (0, 1)
    with pytest.raises(SampleError, match=r"sample 'a/2\.jpg': field 'image'"):
        next(samples)
    assert column(converter.open(tmp_path, on_error="skip"), "label") == [0, 1]


def test_an_iterable_has_no_length():
    data = converter.open(iter(rows(n=[1, 2])))
    with pytest.raises(UsageError, match="only be iterated"):
        data[0]
    assert "one pass" in repr(data) and list(data) == [{"n": 1}, {"n": 2}]


def test_repr_and_close():
    with converter.open(DATA / "shapes.beton") as data:
        assert repr(data) == "<converter.Dataset beton, 24 samples, 3 classes (image: image, label: class)>"
    with pytest.raises(UsageError, match="closed"):
        data[0]


def test_options_that_would_be_ignored_are_refused():
    with pytest.raises(UsageError, match="max_side"):
        converter.open(DATA / "shapes", max_side=10)


def test_a_beton_opens_without_heavy_imports():
    code = (
        "import sys, converter; converter.open(sys.argv[1])[0]; "
        "print(*{'pyarrow', 'datasets', 'torch', 'ffcv', 'mxnet', 'fsspec', 'tokenizers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, DATA / "shapes.beton"]).strip() == b""
