"""Images of more than 8 bits, of several bands, and of several pages."""

import io
import re
import shlex

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import converter
from converter.process.images import decode_exact, decode_mask, decode_rgb
from tests.support import encode, picture, run_cli, write_files

RAMP = np.linspace(0, 1, 64 * 80).reshape(64, 80)
CODECS = {
    "png": imagecodecs.png_encode,
    "tif": imagecodecs.tiff_encode,
    "jp2": lambda values: imagecodecs.jpeg2k_encode(values, level=0, bitspersample=16),
}


def ramp(low, high, channels=1):
    values = np.rint(low + RAMP * (high - low)).astype(np.int16 if low < 0 else np.uint16)
    colours = [values] * (3 if channels > 2 else 1)
    return np.dstack(colours + [np.full_like(values, 65535)] * (channels - len(colours))).squeeze()


def is_the_ramp(pixels):
    return np.abs(pixels[..., 0] - RAMP * 255).max() < 0.8


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize(("low", "high"), [(0, 1023), (0, 4095), (0, 16383), (29000, 31000)])
@pytest.mark.parametrize("suffix", CODECS)
def test_few_levels_are_refused_and_the_range_that_is_offered_keeps_all(suffix, low, high, channels):
    more = {"extrasample": 2} if suffix == "tif" and channels % 2 == 0 else {}
    data = CODECS[suffix](ramp(low, high, channels), **more)
    with pytest.raises(converter.SampleError, match=f"--pixel-range {low},{high} .*:array"):
        decode_rgb(data)
    assert is_the_ramp(decode_rgb(data, pixel_range=(low, high)))


def test_what_loses_nothing_needs_no_range():
    hot = ramp(0, 4095)
    hot[0, 0] = 65535
    with pytest.raises(converter.SampleError, match="0,4095"):
        decode_rgb(hot)
    assert is_the_ramp(decode_rgb(ramp(0, 65535)))
    assert decode_rgb(np.uint16([[0, 3 * 257]]))[0, :, 0].tolist() == [0, 3]
    assert decode_rgb(np.uint16([[0, 0]])).max() == 0
    assert np.array_equal(decode_rgb(picture(0), pixel_range=(0, 4095)), picture(0))


def test_the_command_stops_and_both_remedies_work(tmp_path):
    files = {f"a/{n}.png": CODECS["png"](ramp(0, 4095)) for n in range(2)}
    source, dest = (
        write_files(tmp_path / "in", files | {"b/0.png": encode(picture(0, 64, 80), "PNG")}),
        tmp_path / "d.rec",
    )
    message = run_cli("convert", source, dest, "--on-error", "skip", expect=1).stderr
    assert "a/0.png" in message and "--on-error" not in message and not dest.exists()
    run_cli("convert", source, dest, *re.search(r"--pixel-range \S+", message)[0].split())
    assert is_the_ramp(converter.open(dest)[0]["image"]) and converter.verify(dest, source=source).ok
    assert is_the_ramp(converter.open(source, pixel_range=(0, 4095))[0]["image"])
    more = write_files(tmp_path / "more", {"a/9.png": CODECS["png"](ramp(0, 4095)[::-1])})
    converter.convert(more, dest, append=True)
    assert is_the_ramp(converter.open(dest)[3]["image"][::-1])
    run_cli("convert", more, tmp_path / "e.rec", *shlex.split(re.search(r"--field .*:array", message)[0]))
    assert np.array_equal(converter.open(tmp_path / "e.rec")[0]["image"], ramp(0, 4095)[::-1])


def test_a_window_clips_and_says_so(tmp_path):
    source = write_files(
        tmp_path / "in", {"0.tif": CODECS["tif"](np.int16([[-2000, -1000, -300, 400, 3000]]))}
    )
    assert (
        "1 image has values outside"
        in run_cli("convert", source, tmp_path / "d.rec", "--pixel-range", "-1000,400").stdout
    )
    assert converter.open(tmp_path / "d.rec")[0]["image"][0, :, 0].tolist() == [0, 0, 128, 255, 255]


@pytest.mark.needs("torch")
def test_a_loader_takes_the_range(tmp_path):
    from converter.loaders.torch import dataset

    source = write_files(tmp_path, {"a/0.png": CODECS["png"](ramp(0, 4095))})
    image = dataset(source, size=(64, 80), pixel_range=(0, 4095))[0][0]
    assert is_the_ramp(image.permute(1, 2, 0).numpy() * 255)


def test_a_look_needs_no_range(tmp_path):
    scans = [picture(n, 64, 64)[..., 0].astype(np.uint16) for n in range(4)]
    source = write_files(tmp_path, {f"{n}.png": CODECS["png"](each) for n, each in enumerate(scans)})
    found = converter.audit(source).to_json()
    assert not found["duplicates"] and not found["datasets"][0]["unreadable"]
    assert converter.verify(source, deep=True).ok


def pages(*arrays):
    file, images = io.BytesIO(), list(map(Image.fromarray, arrays))
    images[0].save(file, "TIFF", save_all=True, append_images=images[1:])
    return file.getvalue()


@pytest.mark.parametrize(
    "values", [picture(0), picture(0)[..., 0], ramp(0, 65535)], ids=["rgb", "grey", "deep"]
)
def test_a_stack_is_no_image_and_no_mask_and_an_array_has_all_pages(tmp_path, values):
    stack = np.stack([np.roll(values, shift, 1) for shift in range(5)])
    source = write_files(tmp_path / "in", {"0.tif": pages(*stack)})
    with pytest.raises(converter.SampleError, match=r"stack of 5 pages.*--field image:array"):
        converter.convert(source, tmp_path / "d.beton")
    with pytest.raises(converter.SampleError, match="stack of 5 pages"):
        decode_mask(pages(*stack))
    converter.convert(source, tmp_path / "d.beton", fields="image:array")
    assert np.array_equal(converter.open(tmp_path / "d.beton")[0]["image"], stack)


def test_a_thumbnail_is_no_page():
    assert np.array_equal(decode_rgb(pages(picture(0), picture(0)[::4, ::4].copy())), picture(0))


@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("bands", "meaning"), [(2, "minisblack"), (3, "minisblack"), (4, "minisblack"), (4, "rgb"), (6, "rgb")]
)
def test_no_band_is_dropped(bands, meaning, dtype, planes):
    values = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (9, 8, bands), dtype)
    stored = values if planes == "contig" else np.moveaxis(values, 2, 0).copy()
    data = imagecodecs.tiff_encode(stored, planarconfig=planes, photometric=meaning, extrasample=0)
    with pytest.raises(converter.SampleError, match=f"{bands} bands.*:array"):
        decode_rgb(data)
    assert np.array_equal(decode_exact(data), values)
