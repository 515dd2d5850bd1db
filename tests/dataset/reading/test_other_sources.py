"""Tables as SOURCE, compressed tars, zipped images, img2dataset, and folders in no known layout."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import converter
from converter.storage import RandomFile
from tests.dataset.reading.helpers import folder, images, jpeg, tar_of
from tests.every_command import run_every_command
from tests.support import write_files


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'text\n"one, two"\nthrée\n'),
        ("a.jsonl", '{"text": "one, two"}\n{"text": "thrée"}\n'),
        ("a.txt", "one, two\r\n\r\nthrée"),
    ],
)
def test_text_only_data(tmp_path, name, text):
    dest = converter.convert(write_files(tmp_path, {name: text}) / name, tmp_path / "out.beton", parts=2).dest
    assert list(converter.open(dest)) == [{"text": "one, two"}, {"text": "thrée"}]


@pytest.mark.parametrize(("name", "text"), [("a.csv", "path,label\nx/1.jpg,7\n"), ("a.txt", "x/1.jpg 7\n")])
def test_a_table_of_image_paths(tmp_path, name, text):
    source = folder(tmp_path / "in", "x/1.jpg", **{name: text}) / name
    assert converter.open(source)[0]["label"] == 7
    run_every_command(source, 1, tmp_path)


def large_gzip(data):
    """Far more than the 128 KiB that gzip reads ahead from Python 3.12 on."""
    return gzip.compress(data, compresslevel=0)


@pytest.mark.parametrize(
    "compress",
    [large_gzip, bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", asbytes=True)],
)
def test_a_compressed_tar_is_read_in_one_pass(tmp_path, monkeypatch, compress):
    packed = compress(
        tar_of(
            images(
                *(
                    f"{split}/{name}/{n}.jpg"
                    for split in ("train", "val")
                    for name in "ab"
                    for n in range(200)
                )
            )
        )
    )
    source = write_files(tmp_path, {"data.tgz": packed}) / "data.tgz"
    read, sizes = RandomFile._read_some, []
    monkeypatch.setattr(RandomFile, "_read_some", lambda *given: sizes.append(given[2]) or read(*given))
    report = converter.convert(source, tmp_path / "{split}.beton")
    assert (report.samples, report.schema.classes) == (800, ["a", "b"])
    # Besides the pass, detection reads the first block, which in bzip2 is large.
    assert len(packed) <= sum(sizes) and (sum(sizes) < 1.9 * len(packed) or compress is not large_gzip)
    assert pickle.loads(pickle.dumps(converter.open(source, split="val")))[399]["label"] == 1


def test_a_compressed_tar_that_is_cut_short(tmp_path):
    packed = gzip.compress(tar_of(images(*(f"a/{n}.jpg" for n in range(50)))))
    with pytest.raises(converter.DataError, match=r"data\.tgz is cut short"):
        converter.open(write_files(tmp_path, {"data.tgz": packed[:-200]}) / "data.tgz")


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize("inside", ["images/", ""])
def test_a_table_beside_zipped_images(tmp_path, inside):
    rows = "\n".join(json.dumps({"file_name": f"images/{n}.jpg", "text": f"kite {n}"}) for n in range(2))
    files = {"images.zip": zipped(images(f"{inside}0.jpg", f"{inside}1.jpg")), "metadata.jsonl": rows}
    write_files(tmp_path, {f"in/{name}": each for name, each in files.items()} | {"in.zip": zipped(files)})
    assert [each["text"] for each in converter.open(tmp_path / "in.zip")] == ["kite 0", "kite 1"]
    run_every_command(tmp_path / "in", 2, tmp_path)


def test_img2datasets_folders_are_no_classes(tmp_path):
    files = {}
    for batch in ("00000", "00001"):
        key = f"{batch}/{batch}0003"
        files |= {f"{key}.jpg": jpeg(0), f"{key}.txt": batch, f"{key}.json": json.dumps({"url": batch})}
        files |= {f"{batch}_stats.json": '{"count": 4, "successes": 1}', f"{batch}.parquet": b"PAR1"}
    data = converter.open(write_files(tmp_path, files))
    assert data.schema.names == ("image", "text", "json") and data[1]["json"] == {"url": "00001"}
    assert ["6 downloads failed" in each for each in data.warnings] == [True]


def test_a_failed_download_is_named_as_such(tmp_path):
    columns = {
        "jpg": [None, jpeg(0)],
        "status": ["failed_to_download", "success"],
        "error_message": ["HTTP Error 404", None],
    }
    pq.write_table(pa.table(columns), tmp_path / "00000.parquet")
    with pytest.raises(converter.SampleError, match=r"download failed.*404.*--on-error skip"):
        converter.convert(tmp_path / "00000.parquet", tmp_path / "out.beton")


def test_parts_of_a_dataset_are_never_made_classes(tmp_path):
    inner = write_files(tmp_path / "a", images("images/cat/0.jpg", "images/dog/0.jpg"))
    beside = write_files(tmp_path / "b", images("cat/0.jpg", "dog/0.jpg") | {"scripts/run.sh": "?"})
    assert converter.open(inner).classes == converter.open(beside).classes == ["cat", "dog"]
    assert converter.open(inner, from_="imagefolder").classes == ["images"]
