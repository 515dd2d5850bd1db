"""Awkward files, converted and then read by the stock FFCV and MXNet."""

import io
import json
import random

import numpy as np
import pytest
from PIL import Image, ImageOps

import converter
from tests.judges import ffcv_rows, gluon_rows, import_mxnet
from tests.process.images.jpegs import copyable, mutants, not_copyable
from tests.process.images.preparing import prepare, psnr
from tests.support import decode, encode, mean_error, picture, write_files

pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF")
TARGETS = [pytest.param("beton", marks=pytest.mark.ffcv), pytest.param("rec", marks=pytest.mark.gluon)]


def read_back(path):
    if path.suffix == ".beton":
        return [row["image"] for row in ffcv_rows(path)]
    return [pixels for pixels, _ in gluon_rows(path)]


def independent_decode(path):
    """By Pillow, with depth, orientation and transparency handled by hand."""
    if path.name == "testorig12.jpg":
        # Pillow cannot read it; this is the same photograph in 8 bits.
        return decode(path.with_name("testorig.jpg").read_bytes())
    if path.suffix in (".heif", ".heic"):
        import pillow_heif

        image = pillow_heif.open_heif(path).to_pillow()
    else:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes())))
    if image.mode.startswith("I"):
        values = np.array(image)
        grey = np.rint(values / (4095 if path.name.startswith("12bit") else 65535) * 255).astype(np.uint8)
        return np.dstack([np.where(values == image.info.get("transparency", -1), 255, grey)] * 3)
    if path.name == "tbbn0g04.png":
        # Older releases of Pillow miss the transparent grey of a 4-bit file.
        image.info["transparency"] = 255
    white = Image.new("RGBA", image.size, "white")
    return np.array(Image.alpha_composite(white, image.convert("RGBA")))[..., :3]


NEED_AN_OPTION = {"multipage.tiff": "image:array"} | {
    f"16bit.{kind}.tif": "--pixel-range" for kind in ("MM.cropped", "cropped", "deflate")
}


def awkward_files(shared_data, *folders):
    paths = [path for folder in folders for path in (shared_data / "awkward" / folder).glob("*.*")]
    return sorted((path for path in paths if not path.name.startswith("LICENSE")), key=lambda path: path.name)


def linked(folder, paths):
    folder.mkdir()
    for path in paths:
        (folder / path.name).symlink_to(path)
    return folder


@pytest.mark.parametrize("suffix", TARGETS)
@pytest.mark.parametrize(
    "folders",
    [("exif",), ("jpeg",), ("other", "png"), pytest.param(("heif",), marks=pytest.mark.needs("pillow_heif"))],
    ids="-".join,
)
def test_every_valid_awkward_file_matches_an_independent_decode(shared_data, tmp_path, suffix, folders):
    paths, dest = awkward_files(shared_data, *folders), tmp_path / f"out.{suffix}"
    refused = [path for path in paths if path.name in NEED_AN_OPTION]
    paths = [path for path in paths if path not in refused]
    for path in refused:
        with pytest.raises(converter.SampleError, match=NEED_AN_OPTION[path.name]):
            converter.convert(linked(tmp_path / path.name, [path]), dest, quiet=True, workers=1)
    converter.convert(linked(tmp_path / "in", paths), dest, quiet=True, workers=1, quality=100)
    errors = {
        path.name: mean_error(pixels, independent_decode(path))
        for path, pixels in zip(paths, read_back(dest), strict=True)
    }
    # FFCV's fast inverse DCT alone is off by up to 2, and by more at the highest quality.
    lossy = (".jpg", ".mpo", ".heif", ".heic")
    assert {
        name: error for name, error in errors.items() if error > (3 if name.endswith(lossy) else 0.5)
    } == {}


def test_every_undecodable_awkward_file_is_rejected_by_name(shared_data, tmp_path):
    broken = awkward_files(shared_data, "png-corrupt")
    source = write_files(linked(tmp_path / "in", broken), {"good.jpg": encode(picture(0))})
    for suffix in ("beton", "rec"):
        report = converter.convert(source, tmp_path / f"out.{suffix}", on_error="skip", quiet=True, workers=1)
        lines = (tmp_path / f"out.{suffix}.rejects.jsonl").read_text().splitlines()
        assert (report.samples, len(broken)) == (1, 14)
        assert [json.loads(line)["key"] for line in lines] == [path.name for path in broken]


@pytest.mark.parametrize("suffix", TARGETS)
@pytest.mark.parametrize("options", [{}, {"image_format": "raw"}])
def test_every_kind_of_jpeg_is_read_correctly(tmp_path, suffix, options):
    files = dict(sorted((f"{name}.jpg", data) for name, data in (copyable() | not_copyable()).items()))
    dest = tmp_path / f"out.{suffix}"
    converter.convert(write_files(tmp_path / "in", files), dest, quiet=True, workers=1, **options)
    readings = [read_back(dest)]
    if suffix == "rec":
        batches = import_mxnet().io.ImageRecordIter(
            path_imgrec=str(dest), data_shape=(3, 40, 56), batch_size=len(files), preprocess_threads=1
        )
        readings.append(next(batches).data[0].asnumpy().transpose(0, 2, 3, 1))
    for reading in readings:
        for (name, data), pixels in zip(files.items(), reading, strict=True):
            assert mean_error(pixels, decode(data)) < (1e-9 if options else 3), name


@pytest.mark.ffcv
def test_no_copied_jpeg_leaves_an_earlier_image_in_ffcvs_buffer():
    from ffcv.libffcv import ctypes_imdecode

    def decoded_over(fill, image):
        source = np.frombuffer(image.data, np.uint8)
        buffer = np.full((image.height, image.width, 3), fill, np.uint8)
        size = (image.height, image.width)
        ctypes_imdecode(
            source.ctypes.data, source.size, *size, buffer.ctypes.data, *size, 0, 0, 1, 1, False, False
        )
        return buffer

    files = list(mutants(list(copyable().values()), random.Random(1), 2000))
    stored = prepare(files).batch.columns["image"]
    assert 500 < len(stored) < 1900
    for image in stored:
        assert np.array_equal(decoded_over(1, image), decoded_over(2, image))


@pytest.mark.ffcv
@pytest.mark.parametrize(
    ("folder", "step", "max_side", "mode"),
    [
        ("photos", 4, 256, "jpg"),
        ("photos", 4, 300, "jpg"),
        ("photos", 4, 600, "raw"),
        ("camera", 3, 512, "jpg"),
    ],
)
def test_quality_is_within_a_decibel_of_ffcvs_writer(shared_data, tmp_path, folder, step, max_side, mode):
    from ffcv.fields import RGBImageField
    from ffcv.writer import DatasetWriter

    paths = sorted(path for path in (shared_data / folder).rglob("*") if path.suffix.lower() == ".jpg")[
        ::step
    ]
    images = [Image.open(path).convert("RGB") for path in paths]
    field = RGBImageField(write_mode=mode, max_resolution=max_side, jpeg_quality=90)
    writer = DatasetWriter(str(tmp_path / "theirs.beton"), {"image": field}, num_workers=1)
    writer.from_indexed_dataset([(image,) for image in images])
    options = {"max_side": max_side, "image_format": "raw" if mode == "raw" else "auto"}
    converter.convert(
        linked(tmp_path / "in", paths), tmp_path / "ours.beton", quiet=True, workers=1, **options
    )

    def mean_psnr(name, sources):
        pairs = zip(read_back(tmp_path / name), sources, strict=True)
        return np.mean(
            [
                psnr(got, np.array(image.resize(got.shape[1::-1], Image.Resampling.LANCZOS)))
                for got, image in pairs
            ]
        )

    by_name = [image for _, image in sorted(zip(paths, images, strict=True), key=lambda pair: pair[0].name)]
    assert mean_psnr("ours.beton", by_name) > mean_psnr("theirs.beton", images) - 1
