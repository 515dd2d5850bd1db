import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from converter.errors import SampleError, UsageError
from converter.process.images import load_fitted, plan_geometry
from converter.schema.fields import Field
from converter.storage.formats.jpeg import parse_jpeg
from tests.process.images.jpegs import END, copyable, exif, insert, not_copyable, segment
from tests.process.images.preparing import BETON, REC, pixels_of, prepare, store
from tests.support import decode, encode, mean_error, picture

SIZES = st.tuples(st.integers(1, 300), st.integers(1, 300))
JPEG, PNG = encode(picture(1)), encode(picture(2), "PNG")


def test_safe_jpegs_are_copied_and_the_rest_transcoded():
    safe, unsafe = list(copyable().values()), list(not_copyable().values())
    prepared = prepare(safe + unsafe, check="decode")
    images = prepared.batch.columns["image"]
    assert [image.data for image in images[: len(safe)]] == safe
    assert prepared.counts == {
        "kept": len(safe),
        "progressive": 1,
        "transcoded": len(unsafe),
        "stored_raw": 1,
    }
    for image, source in zip(images[len(safe) :], unsafe, strict=True):
        assert mean_error(pixels_of(image), decode(source)) < 3


@pytest.mark.parametrize("size", [(1, 1), (37, 53), (300, 257)])
@pytest.mark.parametrize("options", [{}, {"quality": 98}, {"max_side": 20}])
def test_a_pil_image_gives_the_same_jpeg_as_its_pixels(size, options):
    pixels, options = picture(3, *size), options | {"image_format": "jpeg"}
    assert store(Image.fromarray(pixels), **options) == store(pixels, **options)


def test_a_pil_image_is_turned_and_laid_on_the_background_before_it_becomes_a_jpeg():
    pixels = picture(3)
    turned, clear = Image.fromarray(pixels), Image.new("RGB", (9, 7), (1, 2, 3))
    turned.info["exif"], clear.info["transparency"] = exif(3), (1, 2, 3)
    assert store(turned, image_format="jpeg") == store(pixels[::-1, ::-1], image_format="jpeg")
    assert (pixels_of(store(clear, image_format="jpeg")) == 255).all()


def test_copying_imports_no_codec():
    script = f"""if True:
        import sys, numpy as np
        from converter.options import Options
        from converter.process.images import ImagePreparer
        from converter.schema.batches import Batch, ImageEncodings
        from converter.schema.fields import Field, Schema
        schema = Schema([Field("x", "image")])
        preparer = ImagePreparer(schema, Options(max_side=99), ImageEncodings("raw", "raw"))
        assert preparer(Batch([""], {{"x": [{JPEG!r}]}}), np.arange(1), budget=1, watch=print).counts["kept"]
        assert not {{"PIL", "simplejpeg", "imagecodecs", "cykooz_resizer"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("cell", "options", "in_beton", "in_rec"),
    [
        (JPEG, {}, "jpeg kept", "jpeg kept"),
        (bytearray(JPEG), {"max_side": 56, "min_side": 40}, "jpeg kept", "jpeg kept"),
        (JPEG, {"size": "40x56", "image_format": "jpeg", "quality": 10}, "jpeg kept", "jpeg kept"),
        (JPEG, {"reencode": True}, "jpeg transcoded", "jpeg transcoded"),
        (JPEG, {"max_side": 55}, "jpeg resized", "jpeg resized"),
        (JPEG, {"min_side": 39}, "jpeg resized", "jpeg resized"),
        (JPEG, {"image_format": "raw"}, "raw transcoded", "bmp transcoded"),
        (insert(JPEG, segment(0xE1, exif(3))), {}, "jpeg transcoded", "jpeg transcoded"),
        (PNG, {}, "raw transcoded", "png kept"),
        (PNG, {"max_side": 20}, "raw resized", "png resized"),
        (PNG, {"image_format": "jpeg"}, "jpeg transcoded", "jpeg transcoded"),
        (picture(3), {}, "raw transcoded", "png transcoded"),
        (encode(picture(4), "WEBP"), {}, "jpeg transcoded", "jpeg transcoded"),
        (encode(picture(4), "WEBP", lossless=True), {}, "raw transcoded", "png transcoded"),
        (encode(picture(4), "AVIF"), {}, "jpeg transcoded", "jpeg transcoded"),
    ],
    ids=lambda value: "" if isinstance(value, (bytes, bytearray)) else None,
)
def test_what_is_stored(cell, options, in_beton, in_rec):
    for encodings, expected in ((BETON, in_beton), (REC, in_rec)):
        encoding, count = expected.split()
        prepared = prepare([cell], encodings=encodings, **options)
        image = prepared.batch.columns["image"][0]
        assert image.encoding == encoding
        assert prepared.counts == {count: 1} | ({"stored_raw": 1} if encoding in ("raw", "bmp") else {})
        assert count != "kept" or image.data == cell


@pytest.mark.parametrize("format", ["png", "raw"])
@pytest.mark.parametrize("shape", [(1, 1, 3), (7, 5, 3), (6, 3), (300, 2, 3)])
def test_lossless_encodings_are_exact(format, shape):
    noise = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    assert (pixels_of(store(noise, REC, image_format=format)) == np.atleast_3d(noise)).all()


def test_png_for_a_target_without_it_names_the_remedy():
    with pytest.raises(UsageError, match="--image-format raw"):
        store(PNG, image_format="png")


def test_grey_stays_one_channel():
    assert parse_jpeg(store(encode(picture(5)[..., 0]), size=30, fit="pad").data).components == 1


def test_quality_decides_the_size():
    sizes = [len(store(JPEG, reencode=True, quality=quality).data) for quality in (30, 90, 100)]
    assert sizes[0] < sizes[1] < sizes[2]


def test_very_large_counts_what_is_stored():
    data = encode(np.zeros((2001, 2000), np.uint8))
    assert prepare([data]).counts == {"kept": 1, "very_large": 1}
    assert prepare([data], max_side=100).counts == {"resized": 1}


def test_jpeg_share_depends_on_seed_and_position_alone():
    def drawn(count, **options):
        images = prepare([JPEG] * count, **options).batch.columns["image"]
        return [image.encoding for image in images]

    whole = drawn(400, jpeg_share=0.25)
    assert 70 < whole.count("jpeg") < 130
    assert (
        whole[300:]
        == drawn(100, jpeg_share=0.25, first=300)
        != drawn(100, jpeg_share=0.25, first=300, seed=1)
    )
    assert (set(drawn(20, jpeg_share=0)), set(drawn(20, jpeg_share=1))) == ({"raw"}, {"jpeg"})


def test_a_file_that_lacks_only_its_end_marker_is_mended():
    assert store(JPEG[:-2]).data == JPEG


@pytest.mark.parametrize("options", [{}, {"max_side": 20}])
@pytest.mark.parametrize(
    "data", [JPEG[:-30], JPEG[:-300] + bytes(300), copyable()["thumbnail"][:-100]], ids=len
)
def test_truncation_is_caught(data, options):
    with pytest.raises(SampleError, match="truncated"):
        store(data, **options)


@pytest.mark.parametrize("data", [JPEG[:-200] + END, JPEG[:-2] + bytes(range(200)) + END], ids=len)
def test_check_decode_finds_damage_inside_the_scan(data):
    assert store(data).data == data
    with pytest.raises(SampleError, match="damaged"):
        store(data, check="decode")


@pytest.mark.parametrize(
    ("source", "options", "scaled", "offset"),
    [
        ((375, 500), {"max_side": 256}, (192, 256), (0, 0)),
        ((375, 500), {"min_side": 256}, (256, 341), (0, 0)),
        ((375, 500), {"min_side": 256, "max_side": 300}, (225, 300), (0, 0)),
        ((30, 50), {"min_side": 256}, (30, 50), (0, 0)),
        ((1, 5000), {"max_side": 10}, (1, 10), (0, 0)),
        ((30, 50), {"size": (60, 60)}, (60, 100), (0, -20)),
        ((30, 50), {"size": (60, 60), "fit": "pad"}, (30, 50), (15, 5)),
        ((300, 100), {"size": (60, 60), "fit": "pad"}, (60, 20), (0, 20)),
        ((300, 100), {"size": (60, 70), "fit": "stretch"}, (60, 70), (0, 0)),
    ],
)
def test_geometry(source, options, scaled, offset):
    geometry = plan_geometry(*source, **options)
    assert (geometry.scaled, geometry.offset) == (scaled, offset)
    canvas = Image.new("RGB", geometry.size[::-1])
    pixels = picture(6, *source)
    canvas.paste(Image.fromarray(pixels).resize(scaled[::-1], Image.Resampling.LANCZOS), offset[::-1])
    assert mean_error(pixels_of(store(pixels, **options)), np.array(canvas)) < 0.5


@pytest.mark.parametrize("side", [100, 61, 37, 13])
def test_a_scaled_decode_does_not_shift_the_picture(side):
    # 201 pixels leave a part of a pixel at each reduced scale.
    ramp = np.tile(np.linspace(0, 250, 201).astype(np.uint8), (201, 1))
    expected = np.array(Image.fromarray(ramp).resize((side, side), Image.Resampling.LANCZOS).convert("RGB"))
    assert (
        mean_error(pixels_of(store(encode(ramp, quality=100), max_side=side, image_format="raw")), expected)
        < 0.6
    )


@settings(max_examples=300)
@given(SIZES, SIZES, st.sampled_from(["crop", "pad", "stretch"]), st.integers(1, 8))
def test_any_picture_fits_any_size(source, size, fit, orientation):
    data = encode(np.full(source, 200, np.uint8), exif=exif(orientation))
    pixels, geometry = load_fitted(data, size, fit)
    assert pixels.shape == (*size, 3)
    assert (pixels[geometry.covered] == 200).all()
    assert np.count_nonzero(pixels[..., 0]) == np.prod(geometry.visible)


def test_shrinking_is_antialiased():
    stripes = np.tile(np.array([0, 255], np.uint8), (300, 150))
    for cell in (stripes, encode(stripes, quality=100)):
        assert pixels_of(store(cell, max_side=170, image_format="jpeg"))[:, 3:-3].std() < 8


def test_rejects_carry_their_place_and_other_columns_are_cut_to_match():
    columns = {
        "left": [JPEG, b"", JPEG, JPEG, JPEG],
        "right": [PNG, PNG, SampleError("unreadable"), PNG, PNG],
        "label": np.arange(5),
    }
    fields = [Field("left", "image"), Field("right", "image"), Field("label", "int")]
    watched = []
    prepared = prepare(columns, fields, budget=10_000, watch=watched.append)
    assert (prepared.consumed, prepared.batch.keys) == (4, ["row 0", "row 3"])
    assert prepared.batch.columns["label"].tolist() == [0, 3]
    assert {row: (error.key, error.field) for row, error in prepared.rejects.items()} == {
        1: ("row 1", "left"),
        2: ("row 2", "right"),
    }
    assert prepared.counts == {"kept": 2, "transcoded": 2, "stored_raw": 2}
    assert set(watched) == {0, 1, 2, 3}


def test_the_smallest_budget_still_takes_a_row():
    prepared = prepare([JPEG, JPEG], budget=0)
    assert (prepared.consumed, len(prepared.batch)) == (1, 1)
