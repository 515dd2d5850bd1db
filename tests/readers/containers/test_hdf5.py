import pickle
import sys
import tracemalloc

import numpy as np
import pytest

import converter
from tests.dataset.columns.containers import write_zip
from tests.every_command import run_every_command
from tests.readers.containers.files import write_hdf5
from tests.support import encode, picture, run_cli

pytestmark = pytest.mark.needs("h5py")

PIXELS = np.stack([picture(seed, 24, 32) for seed in range(6)])
LABELS = np.array([0, 1, 2, 1, 2, 0])
CLASSES = ["oak", "elm", "épicéa"]
PARTS = {"train": slice(4), "test": slice(4, 6)}


def groups(top):
    arrays = {"images": PIXELS, "labels": LABELS.astype(">i2")}
    datasets = {
        f"{split}/{name}": each[rows] for split, rows in PARTS.items() for name, each in arrays.items()
    }
    return write_hdf5(top / "all.h5", datasets, {"classes": CLASSES}, compression="gzip", chunks=True)


def a_file_for_each_split(top):
    for split, rows in PARTS.items():
        names = np.array([name.encode() for name in CLASSES])
        datasets = {f"{split}_set_x": PIXELS[rows], f"{split}_set_y": LABELS[rows], "list_classes": names}
        write_hdf5(top / f"{split}_trees.hdf5", datasets)
    return top


def a_file_for_each_array(top):
    for split, rows in PARTS.items():
        write_hdf5(top / f"patches_{split}_x.h5", {"data": PIXELS[rows].transpose(0, 3, 1, 2)})
        write_hdf5(
            top / f"patches_{split}_y.h5", {"data": LABELS[rows].reshape(-1, 1, 1, 1)}, {"classes": CLASSES}
        )
    return top


def in_a_zip(top):
    return write_zip(top / "all.zip", {"all.h5": groups(top).read_bytes()})


@pytest.mark.parametrize("make", [groups, a_file_for_each_split, a_file_for_each_array, in_a_zip])
def test_forms(tmp_path, make):
    source = make(tmp_path)
    for split, rows in PARTS.items():
        data = converter.open(source, split=split)
        assert (str(data.schema), data.warnings) == ("image: image, label: class", [])
        assert data.classes == CLASSES
        np.testing.assert_array_equal([each["image"] for each in data], PIXELS[rows])
        assert [each["label"] for each in pickle.loads(pickle.dumps(data))] == LABELS[rows].tolist()


@pytest.mark.parametrize("format", ["PNG", "BMP"])
@pytest.mark.parametrize("form", ["any length", "S", "V", "padded"])
def test_images_as_bytes(tmp_path, form, format):
    """The BMP files end in zeros, which are no padding."""
    pixels = [np.pad(each[number:], ((1, 0), (0, 0), (0, 0))) for number, each in enumerate(PIXELS)]
    files = [encode(each, format) for each in pixels]
    strings = np.array(files)
    stored = {
        "S": strings,
        "V": strings.view(f"V{strings.itemsize}"),
        "padded": strings.view("u1").reshape(6, -1),
    }
    path = write_hdf5(
        tmp_path / "a.h5", {"files": stored.get(form, files), "y": [CLASSES[n] for n in LABELS]}
    )
    converter.convert(path, tmp_path / "out.beton", shuffle=1, workers=2)
    data = converter.open(tmp_path / "out.beton")
    for number, sample in enumerate(data):
        np.testing.assert_array_equal(sample["image"], pixels[row := int(data.key(number))])
        assert data.classes[sample["label"]] == CLASSES[LABELS[row]]


def test_compound_and_ragged_values(tmp_path):
    import h5py

    rows = np.array([(n / 2, [n, n]) for n in range(6)], [("weight", "f8"), ("place", "i4", 2)])
    points = np.array([np.arange(n + 1.0) for n in range(6)], h5py.vlen_dtype(np.float64))
    path = write_hdf5(tmp_path / "a.h5", {"images": PIXELS, "meta": rows, "points": points, "mean": 0.5})
    data = converter.open(path)
    assert [np.asarray(data[2][name]).tolist() for name in ("meta_weight", "meta_place", "points")] == [
        1,
        [2, 2],
        [0, 1, 2],
    ]
    assert "'mean'" in data.warnings[0]


def test_every_command(tmp_path):
    source = write_hdf5(tmp_path / "a.h5", {"x": list(map(encode, PIXELS)), "y": LABELS})
    run_every_command(source, 6, tmp_path)
    run_cli("convert", source, tmp_path / "a.rec")


def test_it_is_never_whole_in_memory(tmp_path):
    source = write_hdf5(tmp_path / "a.h5", {"x": np.zeros((2000, 100, 100, 3), "u1")}, compression="lzf")
    converter.open(source)[0]
    tracemalloc.start()
    converter.open(source)[1999]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6_000_000


def test_damage(tmp_path):
    import h5py

    path = write_hdf5(tmp_path / "a.h5", {"x": PIXELS}, compression="gzip", chunks=(2, 24, 32, 3))
    with h5py.File(path) as file:
        at = file["x"].id.get_chunk_info(1).byte_offset + 50
    data = path.read_bytes()
    for content in (data[:-1], data[:100], bytes(8) + data[8:], data[:96] + bytes(900) + data[996:]):
        path.write_bytes(content)
        with pytest.raises(converter.DataError, match=r"a\.h5 is cut short, damaged"):
            converter.convert(path, tmp_path / "out.beton", on_error="skip")
    path.write_bytes(data[:at] + bytes(64) + data[at + 64 :])
    with pytest.raises(converter.SampleError, match=r"sample '2'.*HDF5 cannot read it"):
        converter.convert(path, tmp_path / "out.beton")
    assert converter.convert(path, tmp_path / "out.beton", on_error="skip").samples == 4


@pytest.mark.parametrize(
    "datasets",
    [
        {f"oak/{n}": each for n, each in enumerate(PIXELS)},
        {"a.jpg": np.frombuffer(encode(PIXELS[0]), "u1")},
        {f"{n}/image": each for n, each in enumerate(PIXELS)},
        {"a.jpg": np.void(encode(PIXELS[0]))},
        {str(n): PIXELS[0, ..., 0] for n in range(300)},
    ],
)
def test_a_dataset_for_each_sample_is_not_taken_for_rows(tmp_path, datasets):
    with pytest.raises(converter.DataError, match="recipe 'HDF5 with a dataset for each sample'"):
        converter.open(write_hdf5(tmp_path / "a.h5", datasets))


def test_no_other_file_is_read(tmp_path):
    import h5py

    (tmp_path / "secret").write_bytes(bytes(64))
    other = write_hdf5(tmp_path / "other.h5", {"y": LABELS})
    with h5py.File(tmp_path / "a.h5", "w") as raw, h5py.File(tmp_path / "b.h5", "w") as linked:
        raw.create_dataset("x", (64,), "u1", external=[(str(tmp_path / "secret"), 0, 64)])
        linked["y"] = h5py.ExternalLink(str(other), "y")
    for name in ("a.h5", "b.h5"):
        with pytest.raises(converter.DataError, match="lies in other files"):
            converter.open(tmp_path / name)


def test_without_h5py(tmp_path, monkeypatch):
    path = write_hdf5(tmp_path / "a.h5", {"x": PIXELS})
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(converter.UsageError, match=r'pip install "\.\[hdf5\]"'):
        converter.open(path)
