import json
import pickle
import tarfile

import numpy as np
import pytest

import converter
from converter.dataset.opening import open_source
from converter.errors import DataError, SampleError
from converter.options import Options
from tests.dataset.reading.helpers import contents, folder, jpeg, opened, read, tar_of, warning
from tests.support import decode, encode, picture, write_files


def shard(*numbers):
    """As img2dataset writes one."""
    parts = {"jpg": jpeg, "json": lambda number: json.dumps({"width": number}), "txt": "caption {}".format}
    return tar_of(
        {f"{number:09}.{suffix}": make(number) for number in numbers for suffix, make in parts.items()}
    )


@pytest.mark.needs("webdataset")
def test_we_read_what_the_library_writes(tmp_path):
    import webdataset

    mask = np.eye(16, 24, dtype=np.uint8)
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        for number in range(3):
            image = {"jpg": jpeg(number)} if number else {"png": encode(picture(0), "PNG")}
            arrays = {"vector.npy": np.full(2, number, "f4"), "boxes.npy": np.ones((number + 1, 4))}
            sample = {
                "__key__": f"x/{number}",
                "cls": number + 5,
                "txt": "é",
                "mask.png": encode(mask, "PNG"),
            }
            writer.write(sample | image | arrays | {"json": {"n": number}, "pickle": {"never": "loaded"}})
    data = converter.open(tmp_path / "a.tar")
    assert str(data.schema) == (
        "image: image, label: class, text: text, mask: mask, boxes: ragged float64[*, 4], json: json, "
        "pickle: bytes, vector: array float32[2]"
    )
    last = data[2]
    assert (data.key(2), last["label"], last["text"], last["json"]) == ("x/2", 7, "é", {"n": 2})
    assert (last["vector"].tolist(), last["boxes"].shape, last["mask"].tolist()) == (
        [2, 2],
        (3, 4),
        mask.tolist(),
    )
    assert (data[0]["image"] == picture(0)).all()


@pytest.mark.needs("webdataset")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_the_library_reads_what_we_write(tmp_path):
    import webdataset

    table = "".join(
        json.dumps({"file_name": name, "label": label, "caption": "é", "My Score": 0.5, "v": [1, 2]}) + "\n"
        for name, label in (("a.b.jpg", "dog"), ("a.c.jpg", "cat"))
    )
    converter.convert(
        folder(tmp_path / "in", "a.b.jpg", "a.c.jpg", **{"metadata.jsonl": table}), tmp_path / "a.tar"
    )
    shards = webdataset.WebDataset(str(tmp_path / "a.tar"), shardshuffle=False)
    assert [sample["jpg"] for sample in shards] == [jpeg(0), jpeg(1)]
    samples = list(shards.decode("rgb8"))
    assert [(s["cls"], s["txt"], s["my_score.json"], s["v.npy"].tolist()) for s in samples] == [
        (1, "é", 0.5, [1, 2]),
        (0, "é", 0.5, [1, 2]),
    ]
    assert (samples[1]["jpg"] == decode(jpeg(1))).all()


def test_our_tar_is_deterministic_and_ordinary(tmp_path):
    source = folder(tmp_path / "in", "a/1.jpg", "b/1.jpg")
    for workers in (1, 2):
        converter.convert(source, tmp_path / f"{workers}.tar", workers=workers)
    assert (tmp_path / "1.tar").read_bytes() == (tmp_path / "2.tar").read_bytes()
    with tarfile.open(tmp_path / "1.tar") as archive:
        assert archive.extractfile("000000001.jpg").read() == jpeg(1)
    assert (opened(tmp_path / "1.tar").schema, read(tmp_path / "1.tar")) == (
        opened(source).schema,
        read(source),
    )


@pytest.mark.parametrize("name", ["", "{00000..00001}.tar", "0000{0,1}.tar"])
def test_shards_as_img2dataset_leaves_them(tmp_path, name):
    beside = {"00000.parquet": b"PAR1", "00000_stats.json": "{}"}
    location = f"{write_files(tmp_path, {'00000.tar': shard(1, 0), '00001.tar': shard(2)} | beside)}/{name}"
    source = opened(location)
    for each in (
        source,
        pickle.loads(pickle.dumps(source)),
        open_source(location, Options(), source.listing()),
    ):
        assert contents(each) == {
            "image": [jpeg(1), jpeg(0), jpeg(2)],
            "text": ["caption 1", "caption 0", "caption 2"],
            "json": [{"width": 1}, {"width": 0}, {"width": 2}],
            "key": ["000000001", "000000000", "000000002"],
        }
    assert source.read(np.array([2, 0, 2]), ["text"]).columns["text"] == [
        "caption 2",
        "caption 1",
        "caption 2",
    ]


@pytest.mark.parametrize("pattern", ["set-{}-000.tar", "{}/000.tar"])
def test_shards_named_for_splits_are_not_mixed(tmp_path, pattern):
    write_files(tmp_path, {pattern.format("train"): shard(0, 1), pattern.format("val"): shard(2)})
    assert read(tmp_path, split="val")["image"] == [jpeg(2)]


def test_a_missing_shard_is_named(tmp_path):
    with pytest.raises(DataError, match=r"/1\.tar"):
        opened(write_files(tmp_path, {"0.tar": shard(0)}) / "{0..1}.tar")


def test_missing_and_damaged_members_fail_their_sample_alone(tmp_path):
    files = {"0.jpg": jpeg(0), "0.cls": "3", "1.jpg": jpeg(1), "2.jpg": jpeg(2), "2.cls": "cat"}
    source = opened(write_files(tmp_path, {"a.tar": tar_of(files)}) / "a.tar")
    good, missing, damaged = contents(source)["label"]
    assert (good, missing, type(damaged)) == (3, None, SampleError)
    assert "'label'" in warning(source, "null")


def test_an_unsorted_shard_is_refused(tmp_path):
    files = {"0.jpg": jpeg(0), "1.jpg": jpeg(1), "0.cls": "0", "1.cls": "1"}
    with pytest.raises(DataError, match="--sort=name"):
        opened(write_files(tmp_path, {"a.tar": tar_of(files)}) / "a.tar")


def test_shards_with_different_classes_are_not_mixed(tmp_path):
    for name, classes in {"0": "ab", "1": "bc"}.items():
        source = folder(tmp_path / name, *(f"{each}/1.jpg" for each in classes))
        converter.convert(source, tmp_path / "out" / f"{name}.tar")
    with pytest.raises(DataError, match="separate SOURCEs"):
        opened(tmp_path / "out")


@pytest.mark.parametrize(
    "keys", [["scan.v1.a", "scan.v1.b", "scan.v2.a"], ["a_jpg.rf.1f", "b_jpg.rf.9c", "c"], ["0", "1.5", "2"]]
)
def test_dots_in_the_names_of_samples(tmp_path, keys):
    members = {}
    for label, key in enumerate(keys):
        members |= {f"{key}.jpg": jpeg(label), f"{key}.cls": str(label), f"{key}.more.txt": key}
    (tmp_path / "a.tar").write_bytes(tar_of(members))
    expected = {"image": [jpeg(0), jpeg(1), jpeg(2)], "label": [0, 1, 2], "more": keys, "key": keys}
    assert read(tmp_path / "a.tar") == expected


def test_dots_that_name_parts_in_every_sample_stay_so(tmp_path):
    parts = {"left.jpg": jpeg(0), "left.txt": "l", "right.jpg": jpeg(1), "right.txt": "r"}
    members = {f"{key}.{part}": content for key in "ab" for part, content in parts.items()}
    (tmp_path / "a.tar").write_bytes(tar_of(members))
    assert read(tmp_path / "a.tar")["key"] == ["a", "b"]
