"""The commands for sources that are not among the samples, and the recipes to which errors point."""

import re
import shlex
import sys
from types import ModuleType

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import converter
from tests.dataset.download.web import Web
from tests.docs.pages import runs
from tests.readers.containers.files import write_hdf5, write_lmdb, write_ocr_set, write_tfrecord
from tests.support import ROOT, encode, mean_error, picture, run_cli, write_files

PIXELS = [picture(seed, 32, 48) for seed in range(3)]


@pytest.mark.needs("tfrecord", "h5py", "lmdb")
@runs("containers")
def test_containers(blocks, read, tmp_path):
    write_tfrecord(tmp_path / "records/train.tfrecord", [{"image": encode(each)} for each in PIXELS])
    write_hdf5(tmp_path / "patches.h5", {"train/images": np.stack(PIXELS)})
    write_ocr_set(tmp_path / "words", list(map(encode, PIXELS)), ["a", "b", "c"])
    write_lmdb(
        tmp_path / "lsun/tower_train_lmdb", {f"{n:040}": encode(each) for n, each in enumerate(PIXELS)}
    )
    read(blocks)
    for name in ("records-train", "patches-train", "words", "lsun-train"):
        assert mean_error(converter.open(tmp_path / f"out/{name}.beton")[2]["image"], PIXELS[2]) < 3


@runs("web")
def test_downloading(blocks, tmp_path):
    with Web() as web:
        urls = [web.url(400), web.url(1), web.url(401), web.url(0, "status", 404)]
        pq.write_table(
            pa.table({"URL": urls, "similarity": [0.5, 0.5, 0.1, 0.5]}), tmp_path / "laion.parquet"
        )
        (block,) = blocks
        run_cli(*shlex.split(block.commands[0])[1:], "--allow-private-urls", cwd=tmp_path)
    (sample,) = converter.open(tmp_path / "out/laion.tar")
    assert (sample["URL"], sample["image"].shape[1]) == (urls[0], 256)


def has_the_pixels(data):
    return max(mean_error(each["image"], pixels) for each, pixels in zip(data, PIXELS, strict=True)) < 4


def mds(top):
    from streaming import MDSWriter

    with MDSWriter(out=str(top / "mds"), columns={"image": "png", "label": "int"}) as writer:
        for number, pixels in enumerate(PIXELS):
            writer.write({"image": Image.fromarray(pixels), "label": number})
    return "mds", lambda data: has_the_pixels(data) and data[2]["label"] == 2


def litdata(top):
    from litdata.streaming import Cache

    cache = Cache(str(top / "chunks"), chunk_size=2)
    for number, pixels in enumerate(PIXELS):
        cache[number] = {"image": Image.fromarray(pixels), "label": number}
    cache.done()
    cache.merge()
    return "chunks", lambda data: has_the_pixels(data) and data[2]["label"] == 2


def nifti(top):
    import nibabel

    volume = np.arange(-60, 60, dtype=np.int16).reshape(4, 5, 6) * 50
    (top / "volumes").mkdir()
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), top / "volumes/a.nii.gz")
    return "volumes", lambda data: np.array_equal(np.stack([each["slice"] for each in data], -1), volume)


def dicom(top):
    import pydicom

    file = pydicom.Dataset()
    file.set_pixel_data(np.tile(np.array([0, 900, 1000, 1100, 4000], "u2"), (8, 2)), "MONOCHROME1", 12)
    file.SOPClassUID, file.WindowCenter, file.WindowWidth = pydicom.uid.CTImageStorage, 1000, 201
    (top / "scans/a").mkdir(parents=True)
    file.save_as(top / "scans/a/1.dcm", enforce_file_format=True)
    return "scans", lambda data: np.allclose(data[0]["image"][0, :5, 0], [255, 255, 127, 0, 0], atol=1)


def video(top):
    import av

    (top / "clips").mkdir()
    with av.open(top / "clips/a.mp4", "w") as file:
        stream = file.add_stream("mpeg4", rate=10, width=48, height=32, bit_rate=1 << 22)
        for pixels in np.repeat(PIXELS, 10, axis=0):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        file.mux(stream.encode())
    return (
        "clips",
        lambda data: (
            [each["seconds"] for each in data] == [0, 1, 2] and mean_error(data[2]["image"], PIXELS[2]) < 10
        ),
    )


def groups(top):
    write_hdf5(top / "groups.h5", dict(zip(["elm/a", "elm/b", "oak/a"], PIXELS, strict=True)))
    return "groups.h5", lambda data: has_the_pixels(data) and data.classes[data[2]["label"]] == "oak"


@pytest.mark.needs("streaming", "litdata", "nibabel", "pydicom", "av", "h5py")
@pytest.mark.parametrize("make", [mds, litdata, nifti, dicom, video, groups])
@runs("recipes")
def test_the_error_names_a_recipe_that_works(blocks, make, tmp_path, monkeypatch):
    # That part of `streaming` imports torchvision, which does not load beside the tests' torch.
    monkeypatch.setitem(sys.modules, "streaming.vision", ModuleType("streaming.vision"))
    monkeypatch.setenv("LITDATA_DISABLE_VERSION_CHECK", "1")
    monkeypatch.chdir(tmp_path)
    source, is_right = make(tmp_path)
    with pytest.raises(converter.DataError) as caught:
        converter.convert(source, "out.beton")
    heading, page = re.search(r"recipe '(.+)' in (docs/\w+\.md)", str(caught.value)).groups()
    section = (ROOT / page).read_text().partition(f"### {heading}\n")[2].partition("\n#")[0]
    (block,) = (each for each in blocks if each.code in section)
    exec(block.code, {})
    (output,) = tmp_path.glob("out/*.beton")
    assert is_right(converter.open(output))


def test_formats_are_known_in_one_file_and_without_a_suffix(tmp_path):
    write_files(tmp_path, {"a.nii.gz": "x", "clip.MOV": "x", "scans/1.2.840.1": bytes(128) + b"DICM"})
    for name, recipe in {"a.nii.gz": "NIfTI", "clip.MOV": "Video", "scans": "DICOM"}.items():
        with pytest.raises(converter.DataError, match=f"recipe '{recipe}'"):
            converter.open(tmp_path / name)
