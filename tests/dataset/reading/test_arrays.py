import gzip
import io
import pickle
import struct

import numpy as np
import pytest

import converter
from tests.every_command import run_every_command
from tests.support import write_files

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 28, 28), np.uint8)
LABELS = np.array([0, 1, 2, 1, 2, 0])


def npy(array):
    np.save(data := io.BytesIO(), array)
    return data.getvalue()


def npz(save=np.savez, **arrays):
    save(data := io.BytesIO(), **arrays)
    return data.getvalue()


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()


PARTS = {"train": slice(4), "test": slice(4, 6)}
FILES = {
    "keras": {
        "digits.npz": npz(
            **{
                f"{name}_{split}": array[rows]
                for split, rows in PARTS.items()
                for name, array in (("x", PIXELS), ("y", LABELS))
            }
        )
    },
    "medmnist": {
        "a.npz": npz(
            np.savez_compressed,
            **{
                f"{split}_{name}": array[rows]
                for split, rows in PARTS.items()
                for name, array in (("images", PIXELS), ("labels", LABELS[:, None]))
            },
        )
    },
    "a file for each split": {
        f"{split}.npz": npz(images=np.asfortranarray(PIXELS[rows]), labels=LABELS[rows])
        for split, rows in PARTS.items()
    },
    "npy": {
        f"{name}_{split}.npy": npy(array[rows])
        for split, rows in PARTS.items()
        for name, array in (("X", PIXELS), ("y", LABELS.astype(">i4")))
    },
    "mnist": {
        f"{prefix}-{name}-ubyte.gz": gzip.compress(idx(array[rows]))
        for prefix, rows in zip(("train", "t10k"), PARTS.values(), strict=True)
        for name, array in (("images-idx3", PIXELS), ("labels-idx1", LABELS))
    },
}


@pytest.mark.parametrize("form", FILES)
def test_forms(saved, form):
    source = saved(FILES[form])
    for split, rows in PARTS.items():
        data = converter.open(source, split=split)
        assert (str(data.schema), data.warnings) == ("image: image, label: class", [])
        np.testing.assert_array_equal([each["image"][..., 0] for each in data], PIXELS[rows])
        assert [each["label"] for each in data] == LABELS[rows].tolist()


def test_one_file_as_source(tmp_path):
    colour = np.stack([PIXELS] * 3, axis=1)
    names = np.array(["oak", "elm", "yew"])
    files = {
        "a.npy": npy(colour),
        "b.npz": npz(data=PIXELS.reshape(6, -1), target=names[LABELS], mean=[1.0, 2.0]),
    }
    write_files(tmp_path, files | {"c.npz": npz(x=PIXELS, y=LABELS, class_names=names)})
    np.testing.assert_array_equal(
        converter.open(tmp_path / "a.npy")[5]["image"], colour[5].transpose(1, 2, 0)
    )
    flat = converter.open(tmp_path / "b.npz")
    assert (str(flat.schema), flat.classes) == ("data: array uint8[784], label: class", ["elm", "oak", "yew"])
    assert "'mean'" in flat.warnings[0]
    assert converter.open(tmp_path / "c.npz").classes == ["oak", "elm", "yew"]
    run_every_command(tmp_path / "c.npz", 6, tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.npy", npy(np.array([{}, {}])), "torchvision"),
        ("data_batch_1", pickle.dumps({}, 2), "torchvision"),
        ("cifar/data_batch_1", pickle.dumps({}, 2), "torchvision"),
        ("a.npy", npy(PIXELS)[:-1], "cut short"),
        ("a.npz", npz(x=PIXELS, y=LABELS[:5]), "has 6 rows.*has 5"),
    ],
    ids=range(5),
)
def test_refusals(tmp_path, name, content, complaint):
    with pytest.raises(converter.DataError, match=complaint):
        converter.open(write_files(tmp_path, {name: content}) / name.partition("/")[0])


def test_arrays_in_folders_of_their_own(tmp_path):
    write_files(tmp_path, {f"MNIST/raw/{name}": content for name, content in FILES["mnist"].items()})
    data = converter.open(tmp_path, from_="arrays", split="test")
    assert [each["label"] for each in data] == LABELS[4:].tolist()
