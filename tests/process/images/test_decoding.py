import io
import random
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from converter.errors import SampleError
from converter.process.images import decode_exact, decode_rgb, image_size, load_fitted
from tests.process.images.jpegs import END, copyable, exif, insert, not_copyable, segment
from tests.process.images.preparing import REC, chunk, grey_png, saved, store
from tests.support import decode, encode, mean_error, picture

DEEP = np.random.default_rng(0).integers(0, 65536, (6, 9, 4), dtype=np.uint16)
WRITES_TIFF = pytest.mark.skipif(imagecodecs.__version__ < "2026", reason="this imagecodecs writes no TIFF")
TIFF = pytest.param("tiff", marks=WRITES_TIFF)
FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", "PPM", "JPEG2000"]


def scaled(values, white):
    return np.rint(values.astype(float) * 255 / white).astype(np.uint8)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", [*copyable(), *not_copyable()])
def test_every_kind_of_jpeg_matches_pillow_at_full_and_reduced_scale(name):
    data = (copyable() | not_copyable())[name]
    expected = decode(data)
    assert mean_error(decode_rgb(data), expected) < 0.5
    small = np.array(Image.fromarray(expected).resize((14, 10), Image.Resampling.LANCZOS))
    assert mean_error(load_fitted(data, (10, 14))[0], small) < 3


@pytest.mark.parametrize("format", FORMATS)
def test_formats_are_told_by_content(format):
    data = encode(picture(1), format)
    pixels = decode_rgb(data)
    assert image_size(data) == (40, 56)
    assert np.array_equal(pixels, decode(data))
    assert pixels.flags.writeable and pixels.flags.c_contiguous


@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Truncated File")
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("share", [0.03, 0.6, 0.95])
def test_truncation_is_caught_even_where_the_host_lets_pillow_ignore_it(format, share, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = encode(picture(1), format)
    with pytest.raises(SampleError):
        decode_rgb(data[: int(len(data) * share)])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", FORMATS)
def test_damage_raises_only_sample_errors(format):
    chance, whole, refused = random.Random(0), encode(picture(2, 12, 16), format), 0
    for _ in range(150):
        data = bytearray(whole)
        data[chance.randrange(min(len(data), 200))] ^= 1 << chance.randrange(8)
        try:
            if np.prod(image_size(data)) < 1e6:
                assert decode_rgb(data).shape == (*image_size(data), 3)
        except SampleError:
            refused += 1
    assert refused


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_baked_in(format, orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    data = encode(picture(3, 48, 80), format, exif=tags)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert image_size(data) == ((80, 48) if orientation > 4 else (48, 80))
    assert np.array_equal(decode_rgb(data), upright)
    assert np.array_equal(decode_rgb(Image.open(io.BytesIO(data))), upright)
    assert decode_exact(data).shape == (*image_size(data), 3)
    # An odd margin tells a crop before turning from one after it.
    fitted, geometry = load_fitted(data, (13, 12))
    (top, left), (height, width) = geometry.cut, geometry.scaled
    expected = np.array(upright.resize((width, height), Image.Resampling.LANCZOS))
    assert mean_error(fitted, expected[top : top + 13, left : left + 12]) < 1.5


def test_png_orientation_behind_the_pixels():
    data = grey_png(1, 2, b"\0\1\2", notes=chunk(b"eXIf", exif(8)[6:]))
    assert decode_exact(data).tolist() == [[2], [1]]


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("codec", ["png", TIFF, "jpeg2k"])
def test_16_bits_stay_exact(codec, channels):
    values = np.ascontiguousarray(DEEP[..., :channels].squeeze())
    options = {"photometric": "minisblack", "extrasample": 2} if (codec, channels) == ("tiff", 2) else {}
    exact = decode_exact(getattr(imagecodecs, f"{codec}_encode")(values, **options))
    assert exact.dtype == np.uint16
    assert np.array_equal(exact, values)


@pytest.mark.parametrize("codec", ["png", TIFF])
def test_16_bits_are_scaled_not_clipped(codec):
    values = np.ascontiguousarray(DEEP[..., :3])
    assert np.array_equal(decode_rgb(getattr(imagecodecs, f"{codec}_encode")(values)), scaled(values, 65535))


def test_10_bit_avif_is_exact_or_scaled():
    values = picture(4).astype(np.uint16) * 4
    data = imagecodecs.avif_encode(values, 100, bitspersample=10)
    assert mean_error(decode_exact(data), values) < 2
    assert mean_error(decode_rgb(data), picture(4)) < 1


def test_12_bit_jpeg_is_scaled_by_its_depth():
    values = picture(4).astype(np.uint16) * 16
    data = imagecodecs.jpeg8_encode(values, 98, bitspersample=12, subsampling="444")
    assert mean_error(decode_rgb(data), picture(4)) < 1
    assert mean_error(decode_exact(data), values) < 8


@pytest.mark.parametrize(
    ("data", "white", "values"),
    [
        (b"P5 # scanner\n2 1\n4095\n\x0f\xff\x08\x00", 4095, [[4095, 2048]]),
        (b"P5\r\n2 1\r\n20\r\n\x0a\x14", 20, [[10, 20]]),
        (b"P5\n2 1\n255\n\x0a\x20", 255, [[10, 32]]),
        (b"P2\n2 1\n1000\n500 # half\n 7\n", 1000, [[500, 7]]),
        (b"P6 1 1 65535 \x01\x02\x03\x04\xff\xff", 65535, [[[258, 772, 65535]]]),
    ],
)
def test_pnm_is_scaled_by_its_own_white(data, white, values):
    assert decode_exact(data).tolist() == values
    assert (decode_rgb(data) == np.atleast_3d(scaled(np.array(values), white))).all()


@WRITES_TIFF
def test_satellite_bands_are_exact_but_no_image():
    bands = np.arange(13 * 6 * 9, dtype=np.uint16).reshape(13, 6, 9)
    data = imagecodecs.tiff_encode(bands, planarconfig="separate", photometric="minisblack", extrasample=0)
    assert np.array_equal(decode_exact(data), np.moveaxis(bands, 0, 2))
    with pytest.raises(SampleError, match=r"13 bands.*:array"):
        decode_rgb(data)


def test_a_cut_deep_tiff_is_refused():
    data = saved(Image.fromarray(np.tile(DEEP[..., 0], (20, 20))), "TIFF")
    with pytest.raises(SampleError):
        decode_rgb(data[:-500])


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", None])
@pytest.mark.parametrize("channels", [2, 4])
def test_transparency_is_laid_over_the_background(format, channels):
    values = np.array([[[100] * (channels - 1) + [alpha] for alpha in (255, 51, 0)]], np.uint8)
    cell = encode(values, format, lossless=True) if format else values
    assert decode_rgb(cell)[0].tolist() == [[100] * 3, [224] * 3, [255] * 3]
    assert decode_rgb(cell, background=(0, 0, 255))[0].tolist() == [[100] * 3, [20, 20, 224], [0, 0, 255]]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_the_first_frame_is_taken(format):
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    data = saved(red, format, save_all=True, append_images=[blue], lossless=True)
    assert (decode_rgb(data) == (255, 0, 0)).all()


@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "RGBa", "CMYK", "YCbCr", "HSV", "LAB"]
)
def test_pil_images_of_any_mode(mode):
    source = Image.fromarray(np.array([[[0] * 3, [255] * 3]], np.uint8))
    image = source.convert({"RGBa": "RGBA", "PA": "P"}.get(mode, "RGB")).convert(mode)
    assert mean_error(decode_rgb(image), np.array(source)) <= 1


@pytest.mark.parametrize(
    "values",
    [
        np.array([[0, 255]], np.uint8),
        np.array([[[0], [65535]]], ">u2"),
        np.array([[False, True]]),
        np.array([[[0.0] * 3, [1.0] * 3]], np.float16),
        Image.fromarray(np.array([[0, 65535]], np.int32)),
        Image.fromarray(np.array([[0, 1]], np.float32)),
    ],
)
def test_arrays_span_their_range(values):
    assert decode_rgb(values).tolist() == [[[0] * 3, [255] * 3]]


def test_results_never_share_memory_with_the_source():
    source = picture(5)
    assert not np.shares_memory(decode_rgb(source), source)
    assert not np.shares_memory(load_fitted(source, (40, 56))[0], source)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (None, "missing"),
        (b"", "empty"),
        ("cat.jpg", "type str is not an image"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (encode(picture(0), "EPS"), "PostScript"),
        (encode(picture(0), "PCX"), "not an image"),
        (np.zeros((3, 8, 8), np.uint8), "channels last"),
        (np.zeros((0, 8), np.uint8), "no pixels"),
        (np.zeros((8, 8), np.int64), "int64"),
        (np.full((8, 8), 255.0), "not 0 to 1"),
        (np.full((8, 8), np.nan), "not 0 to 1"),
        (encode(np.full((8, 8), -1000, np.int32), "TIFF"), "from -1000"),
        (grey_png(2, 2, b"\0\1\2"), "PNG is damaged"),
        (grey_png(1, 2, b"\7\1\2"), "PNG is damaged"),
        (grey_png(20_000, 20_000, b""), "limit"),
        (grey_png(1, 70_000, b""), "limit"),
        (b"P5 60000 60000 255\n", "limit"),
        (b"RIFF\0\0\0\0WEBPVP8X\x0a\0\0\0" + bytes(4) + b"\0\xf0\0" * 2, "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(cell, words):
    with pytest.raises(SampleError, match=words):
        store(cell, REC)


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF"])
def test_pillows_own_pixel_limit_is_neither_heeded_nor_changed(format, monkeypatch):
    data = encode(picture(6), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(decode_rgb(data), picture(6))
    assert Image.MAX_IMAGE_PIXELS == 10


def test_a_damaged_scan_is_never_decoded_to_grey():
    with pytest.raises(SampleError, match="premature end"):
        decode_rgb(encode(picture(7))[:-200] + END)


def test_at_least_decodes_at_a_reduced_scale():
    data = insert(encode(picture(8, 160, 320)), segment(0xE1, exif(6)))
    assert decode_rgb(data, at_least=(80, 10)).shape == (80, 40, 3)
    assert decode_rgb(data, at_least=(81, 10)).shape == (160, 80, 3)


def test_heic_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(SampleError, match=r"pip install.*\[heic\]"):
        decode_rgb(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


@pytest.mark.needs("pillow_heif")
def test_heic_is_turned_once():
    import pillow_heif

    buffer = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(picture(9, 64, 96))).save(buffer, quality=95, exif=exif(6))
    assert image_size(buffer.getvalue()) == (96, 64)
    assert mean_error(decode_rgb(buffer.getvalue()), np.rot90(picture(9, 64, 96), -1)) < 4
