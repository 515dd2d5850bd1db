"""Saved folders, single files and Hub-style folders."""

import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import converter
from converter.errors import ConverterError, DataError, SampleError, UsageError
from tests.readers.huggingface.helpers import (
    NAMES,
    cells,
    image_struct,
    jpeg,
    opened,
    photo_cells,
    photos,
    splits_of,
    types,
    write_arrow,
    write_parquet,
)
from tests.support import decode, write_files


@pytest.fixture
def saved(tmp_path):
    photos().save_to_disk(tmp_path / "saved", num_shards=3)
    return tmp_path / "saved"


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_state_decides_the_files(saved):
    shutil.copy(saved / "data-00000-of-00003.arrow", saved / "data-00000-of-00001.arrow")
    (saved / "cache-123.arrow").write_bytes(b"junk")
    edit_json(saved / "state.json", _format_type="torch")
    source = opened(saved)
    assert cells(source) == photo_cells(range(12))
    assert cells(source, [11, 0, 5, 5]) == photo_cells([11, 0, 5, 5])
    assert source.read(np.array([7, 2]), []).keys == ["7", "2"]


def test_layout_of_2021(tmp_path):
    import datasets

    write_arrow(tmp_path / "dataset.arrow", {"label": [1, 0], "answers": [{"at": [1]}, {"at": []}]})
    value = {"dtype": "int64", "id": None, "_type": "Value"}
    features = {
        "label": {
            "num_classes": 2,
            "names": ["neg", "pos"],
            "names_file": None,
            "id": None,
            "_type": "ClassLabel",
        },
        "answers": {"feature": {"at": value}, "length": -1, "id": None, "_type": "Sequence"},
    }
    state = {"_data_files": [{"filename": "dataset.arrow"}], "_fingerprint": "a", "_split": None}
    state |= {
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
    }
    write_files(
        tmp_path, {"state.json": json.dumps(state), "dataset_info.json": json.dumps({"features": features})}
    )
    source = opened(tmp_path)
    assert source.schema.classes == ["neg", "pos"]
    assert cells(source) == datasets.load_from_disk(tmp_path)[:]
    edit_json(tmp_path / "state.json", _indices_data_files=[{"filename": "indices.arrow"}])
    with pytest.raises(DataError, match="flatten_indices"):
        opened(tmp_path)


@pytest.mark.parametrize("form", ["live", "saved", "parquet", "iterable"])
def test_splits_share_one_class_list(tmp_path, form):
    import datasets

    origin = datasets.DatasetDict(train=photos(3), val=photos(2, ["bird", "fish"]))
    if form == "saved":
        origin.save_to_disk(tmp_path)
    if form == "parquet":
        for name, split in origin.items():
            split.to_parquet(tmp_path / f"{name}.parquet")
    if form == "iterable":
        origin = datasets.IterableDatasetDict(
            {name: each.to_iterable_dataset() for name, each in origin.items()}
        )
    origin = tmp_path if form in ("saved", "parquet") else origin
    with pytest.raises(UsageError, match="train, val"):
        opened(origin)
    train, val = opened(origin, split="train"), opened(origin, split="val")
    assert train.schema.classes == val.schema.classes == [*NAMES, "fish"]
    assert (cells(train)["label"], cells(val)["label"]) == ([0, 1, 2], [2, 3])


@pytest.mark.parametrize(
    "options",
    [{"new": pa.ipc.new_file}, {"compression": "zstd"}, {"new": pa.ipc.new_file, "compression": "lz4"}],
)
def test_other_kinds_of_arrow_file(tmp_path, options):
    source = opened(write_arrow(tmp_path / "data.arrow", photo_cells(range(12)), 5, **options))
    assert cells(source, [11, 0, 6, 4]) == photo_cells([11, 0, 6, 4])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            ["data/test-00000-of-00001", "data/train-00000-of-00002", "data/train-00001-of-00002"],
            {"train": [1, 2], "test": [0]},
        ),
        (
            ["data/extra_hard-00000-of-00001-ab12", "data/train-00000-of-00001-cd34"],
            {"train": [1], "extra_hard": [0]},
        ),
        (["train/0000", "validation/0000"], {"train": [0], "validation": [1]}),
        (["my_train", "my_test"], {"train": [0], "test": [1]}),
        (["contest", "latest", ".hidden/x"], {None: [0, 1]}),
        (["part-2", "part-10", "part-1"], {None: [2, 1, 0]}),
        (["bullet_train/a", "car/a"], {None: [0, 1]}),
    ],
)
def test_splits_from_file_names(tmp_path, files, expected):
    for number, name in enumerate(files):
        write_parquet(tmp_path / f"{name}.parquet", {"x": [number]})
    assert splits_of(tmp_path) == [name for name in expected if name]
    assert {name: cells(opened(tmp_path, split=name))["x"] for name in expected} == expected


def test_a_lone_file_beside_a_split_is_a_split(tmp_path):
    for name in ("train-00000-of-00001", "other"):
        write_parquet(tmp_path / f"{name}.parquet", {"x": [1]})
    assert converter.inspect(tmp_path).splits == {"train": 1, "other": 1}


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["00000-of-00003", "00002-of-00003"], "has 2 of the 3 files"),
        (["00000-of-00001", "00000-of-00002", "00001-of-00002"], "2 different exports"),
    ],
)
def test_missing_or_stale_shards_stop_the_run_and_the_files_can_be_named(tmp_path, names, words):
    files = [tmp_path / f"train-{name}.parquet" for name in names]
    for number, file in enumerate(files):
        write_parquet(file, {"x": [number]})
    with pytest.raises(DataError, match=words):
        opened(tmp_path)
    assert [sample["x"] for sample in converter.open(files[-2:])] == [len(files) - 2, len(files) - 1]


README = """\
---
configs:
- config_name: small
  data_files:
  - split: train
    path: s/a-*
  - split: holdout
    path: [s/c.parquet, s/b.parquet]
- config_name: big
  data_dir: b
dataset_info:
- config_name: small
  features:
  - name: image
    dtype: image
  - name: label
    dtype:
      class_label:
        names:
          '0': 'no'
          '1': '007'
---
# A dataset
"""


def test_readme_gives_configs_splits_and_class_names(tmp_path):
    import datasets

    root = write_files(tmp_path / "repo", {"README.md": "\ufeff" + README.replace("\n", "\r\n")})
    for number, name in enumerate(["s/a-0", "s/b", "s/c", "b/train"]):
        write_parquet(
            root / f"{name}.parquet", {"image": [image_struct(jpeg(number))], "label": [number % 2]}
        )
    with pytest.raises(UsageError, match="--config with one of: small, big"):
        opened(root, from_="hf")
    assert splits_of(root, config="small", from_="hf") == ["train", "holdout"]
    assert cells(opened(root, config="big", from_="hf"))["image"] == [jpeg(3)]
    source = opened(root, config="small", split="holdout", from_="hf")
    (root / "README.md").write_text(README)
    judge = datasets.load_dataset(str(root), "small", split="holdout", cache_dir=tmp_path / "cache")
    assert source.schema.classes == judge.features["label"].names == ["no", "007"]
    assert cells(source) == {"image": [jpeg(2), jpeg(1)], "label": list(judge["label"])}


@pytest.mark.parametrize(
    "yaml", ["configs: [", "configs: " + "[" * 100_000, "dataset_info: [3]"], ids=range(3)
)
def test_a_broken_readme_is_named(tmp_path, yaml):
    write_parquet(
        write_files(tmp_path, {"README.md": f"---\n{yaml}\n---"}) / "data/train.parquet", {"x": [1]}
    )
    with pytest.raises(DataError, match=r"README\.md"):
        opened(tmp_path)


def test_configs_without_a_readme_are_not_run_together(tmp_path):
    for name in ("en", "fr"):
        write_parquet(tmp_path / name / "train-00000-of-00001.parquet", {"x": [name]})
    with pytest.raises(UsageError, match="en, fr"):
        opened(tmp_path, from_="hf")
    assert cells(opened(tmp_path, config="fr", from_="hf")) == {"x": ["fr"]}


def test_files_must_agree_on_their_columns(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"x": [None], "y": pa.array([1], pa.int8())})
    write_parquet(tmp_path / "b.parquet", {"y": [300], "x": ["b"]})
    assert cells(opened(tmp_path)) == {"x": [None, "b"], "y": [1, 300]}
    write_parquet(tmp_path / "c.parquet", {"x": ["c"], "y": [0.5]})
    with pytest.raises(DataError, match="differ in the columns 'y'"):
        opened(tmp_path)


def test_lists_of_another_type_in_a_later_file_are_not_cut_down(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"x": pa.array([[1]], pa.list_(pa.int8()))})
    write_parquet(tmp_path / "b.parquet", {"x": [[300]]})
    source = opened(tmp_path)
    assert (source.schema["x"].dtype, cells(source)) == ("int64", {"x": [[1], [300]]})


def test_paths_stay_inside_the_dataset(tmp_path):
    write_files(tmp_path, {"set/images/a.jpg": jpeg(0), "set2/b.jpg": jpeg(1)})
    inside = ["images/a.jpg", "images\\a.jpg", str(tmp_path / "set/images/a.jpg")]
    outside = ["../set2/b.jpg", "images/../../set2/b.jpg", str(tmp_path / "set2/b.jpg")]
    structs = [{"bytes": None, "path": path} for path in [*inside, *outside, "gone.jpg", "nul\0.jpg"]]
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    path = write_parquet(tmp_path / "set/data.parquet", {"image": pa.array(structs, kind)})
    found = cells(opened(path))["image"]
    assert found[:3] == [jpeg(0)] * 3
    assert all("--allow-outside-paths" in str(error) for error in found[3:6])
    assert "gone.jpg" in str(found[6])
    assert isinstance(found[7], SampleError)
    assert cells(opened(path, allow_outside_paths=True))["image"][:6] == [jpeg(0)] * 3 + [jpeg(1)] * 3


def test_state_cannot_name_files_outside(saved):
    edit_json(saved / "state.json", _data_files=[{"filename": "../other.arrow"}])
    with pytest.raises(DataError, match="not in its folder"):
        opened(saved)


@pytest.mark.parametrize("write", [write_arrow, write_parquet])
def test_sources_pickle_relist_and_serve_threads(tmp_path, write):
    columns = {"x": list(range(5000)), "text": list(map(str, range(5000)))}
    source = opened(path := write(tmp_path / "data", columns))
    orders = [np.random.default_rng(seed).integers(0, 5000, 50).tolist() for seed in range(16)]
    for each in (source, pickle.loads(pickle.dumps(source)), opened(path, source.listing())):
        assert (each.schema, each.fingerprint) == (source.schema, source.fingerprint)
        with ThreadPoolExecutor(4) as pool:
            assert [found["x"] for found in pool.map(cells, [each] * 16, orders)] == orders
    copy = pickle.loads(pickle.dumps(source))
    write(path, columns | {"x": columns["x"][::-1]})
    assert opened(path).fingerprint != source.fingerprint
    with pytest.raises(DataError, match="has changed"):
        cells(copy)


def test_a_row_group_is_decoded_once_for_reads_that_move_forward(tmp_path, monkeypatch):
    from converter.readers.huggingface.parquet import ParquetShard

    source = opened(write_parquet(tmp_path / "data.parquet", {"x": list(range(100_000))}))
    decode_group, calls = ParquetShard.decode, []
    monkeypatch.setattr(ParquetShard, "decode", lambda *given: calls.append(given) or decode_group(*given))
    for start in range(0, 100_000, 5000):
        assert cells(source, range(start, start + 100))["x"] == list(range(start, start + 100))
    assert len(calls) == 1


def test_repeated_values_weigh_what_they_take_when_decoded(tmp_path):
    source = opened(write_parquet(tmp_path / "data.parquet", {"blob": [bytes(50_000)] * 300}))
    assert source.estimated_bytes(np.array([299]))[0] >= 50_000


@pytest.mark.parametrize("write", [write_arrow, write_parquet])
def test_damage_gives_only_converter_errors(tmp_path, write):
    columns = {
        "image": [image_struct(jpeg(0)[:20]), None] * 3,
        "lists": [[1, 2]] * 6,
        "nested": [{"a": ["x", None], "b": True}] * 6,
        "text": ["é"] * 6,
    }
    path = write(tmp_path / "data", columns)
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for size in [*range(0, len(whole), 37), len(whole) - 8, len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(DataError):
            opened(path, from_="hf")
    refused = 0
    for _ in range(600):
        data = bytearray(whole)
        data[random.integers(len(data))] = random.choice([0, 1, 0x7F, 0xFF, random.integers(256)])
        path.write_bytes(data)
        try:
            cells(opened(path, from_="hf"))
        except ConverterError:
            refused += 1
    assert refused > 50


def test_a_footer_that_makes_pyarrow_abort_is_an_error(tmp_path):
    path = write_parquet(tmp_path / "data.parquet", {"x": [[1, 2]] * 3})
    # The list of definition levels' counts, 0 0 0 6, loses an item; its first two become one long zero.
    whole = path.read_bytes()
    assert whole.count(b"\x46\0\0\0\x0c") == 1
    path.write_bytes(whole.replace(b"\x46\0\0\0\x0c", b"\x36\x80\0\0\x0c"))
    with pytest.raises(DataError, match="damaged"):
        opened(path)


def test_a_git_lfs_pointer_is_named(tmp_path):
    write_files(tmp_path, {"data/train.parquet": "version https://git-lfs.github.com/spec/v1\n"})
    with pytest.raises(DataError, match="git lfs pull"):
        opened(tmp_path)


def test_files_need_neither_datasets_nor_pandas(saved, tmp_path):
    photos().to_parquet(tmp_path / "in.parquet")
    script = """if True:
        import sys, numpy, converter
        for number, path in enumerate(sys.argv[2:]):
            source = converter.open(path).source
            source.read(numpy.array([5, 0, 3]), source.schema.names)
            converter.convert(path, f"{sys.argv[1]}/{number}.parquet", workers=1)
        print({"datasets", "pandas"} & set(sys.modules))
    """
    command = [sys.executable, "-c", script, tmp_path, saved, tmp_path / "in.parquet"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "set()\n"


@pytest.mark.parametrize("suffix", [".beton", ".rec"])
def test_pusht_converts_with_no_option(shared_data, tmp_path, suffix):
    converter.convert(shared_data / "hf/pusht/train", tmp_path / f"out{suffix}")
    judge = (
        pa.ipc.open_stream(shared_data / "hf/pusht/train/data-00000-of-00001.arrow").read_all().to_pylist()
    )
    data = converter.open(tmp_path / f"out{suffix}")
    assert types(data)["action"] == "array"
    for sample, row in zip(data, judge, strict=True):
        assert (sample.pop("observation.image") == decode(row.pop("observation.image")["bytes"])).all()
        assert {name: np.asarray(value).tolist() for name, value in sample.items()} == row


@pytest.mark.needs("moto", "s3fs")
def test_s3(saved, tmp_path, monkeypatch):
    import fsspec
    from moto.server import ThreadedMotoServer

    photos().to_parquet(saved / "copy.parquet", batch_size=5)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        settings = {
            "endpoint_url": "http://{}:{}".format(*server.get_host_and_port()),
            "key": "test",
            "secret": "test",
        }
        monkeypatch.setitem(fsspec.config.conf, "s3", settings)
        system = fsspec.filesystem("s3")
        system.mkdir("hf-sets")
        system.put(str(saved), "hf-sets/saved", recursive=True)
        for url in ("s3://hf-sets/saved", "s3://hf-sets/saved/copy.parquet"):
            source = pickle.loads(pickle.dumps(opened(url)))
            assert cells(source, [11, 0, 5]) == photo_cells([11, 0, 5])
    finally:
        server.stop()
