import numpy as np
import pytest
from PIL import Image

from converter.errors import DataError, SampleError, UsageError
from converter.process.images import decode_mask, fit_boxes, fit_mask, plan_geometry
from converter.schema.fields import Field
from tests.process.images.jpegs import exif
from tests.process.images.preparing import grey_png, pixels_of, prepare, saved
from tests.support import encode, picture

IDS = np.array([[0, 1, 2], [3, 200, 255]], np.uint8)
IMAGE_AND_MASK = [Field("image", "image"), Field("mask", "mask")]


def paletted():
    image = Image.fromarray(IDS)
    image.putpalette(bytes(range(256))[::-1] * 3)
    return image


@pytest.mark.parametrize(
    ("cell", "ids"),
    [
        (paletted(), IDS),
        (saved(paletted(), "PNG", transparency=0), IDS),
        (saved(paletted(), "TIFF"), IDS),
        (saved(paletted(), "BMP"), IDS),
        (saved(paletted(), "GIF", optimize=False), IDS),
        (encode(IDS, "PNG"), IDS),
        (encode(np.dstack([IDS] * 3), "PNG"), IDS),
        (encode(np.dstack([IDS, (IDS > 0) * np.uint8(255)]), "PNG"), IDS),
        (encode(IDS * np.uint16(257), "PNG"), IDS * np.uint16(257)),
        (encode(IDS * np.int32(-70_000), "TIFF"), IDS * np.int32(-70_000)),
        (encode(IDS > 2, "PNG"), IDS > 2),
        (grey_png(1, 4, b"\0\x1b", depth=2), [[0, 1, 2, 3]]),
        (IDS.astype(np.float32), IDS),
        (IDS.tolist(), IDS),
    ],
    ids=lambda value: "",
)
def test_ids_are_kept(cell, ids):
    mask = decode_mask(cell)
    assert mask.dtype.kind in "iu"
    assert np.array_equal(mask, ids)


def test_greys_in_three_channels_are_ids_and_colours_are_not():
    colours = np.array([[[0, 0, 0], [128, 128, 128], [0, 0, 128], [128, 0, 0]]], np.uint8)
    with pytest.raises(DataError, match="has colours where ids are expected"):
        decode_mask(colours)
    assert decode_mask(colours[:, :2]).tolist() == [[0, 128]]


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (None, "mask is missing"),
        (IDS / 2, "fractions"),
        (np.dstack([IDS * 0, IDS]), "transparent"),
        ([[1, 2], [3]], "differ in length"),
    ],
)
def test_what_holds_no_ids_is_refused(cell, words):
    with pytest.raises(SampleError, match=words):
        decode_mask(cell)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_side": 45},
        {"size": 30},
        {"size": 200},
        {"size": 50, "fit": "pad"},
        {"size": "30x120", "fit": "stretch"},
    ],
)
def test_mask_and_boxes_stay_on_their_object(options):
    mask = np.zeros((60, 90), np.uint16)
    mask[12:36, 24:54] = 1000
    columns = {
        "other": [picture(0, 10, 10)],
        "image": [mask > 0],
        "mask": [mask],
        "xyxy": [np.array([[24, 12, 54, 36, 7]], np.float32)],
        "xywh": [np.array([[24, 12, 30, 24]])],
        "mxnet": [np.array([[3, 24 / 90, 12 / 60, 54 / 90, 36 / 60]])],
    }
    fields = [Field("other", "image"), Field("image", "image"), Field("mask", "mask", follows="image")]
    fields += [
        Field(name, "ragged", "float32", (-1, -1), boxes=name, follows="image") for name in list(columns)[3:]
    ]
    out = {name: column[0] for name, column in prepare(columns, fields, **options).batch.columns.items()}
    lit = pixels_of(out["image"])[..., 0] > 127
    assert np.unique(out["mask"]).tolist() == [0, 1000]
    assert (lit != (out["mask"] > 0)).mean() < 0.005
    rows, across = np.nonzero(lit)
    left, top, right, bottom = across.min(), rows.min(), across.max() + 1, rows.max() + 1
    height, width = lit.shape
    assert out["xyxy"][0] == pytest.approx([left, top, right, bottom, 7], abs=0.51)
    assert out["xywh"][0] == pytest.approx([left, top, right - left, bottom - top], abs=1)
    assert out["mxnet"][0] * [1, width, height, width, height] == pytest.approx(
        [3, left, top, right, bottom], abs=0.51
    )


def test_nearest_sampling_is_pillows():
    mask = np.random.default_rng(0).integers(0, 255, (37, 53), dtype=np.uint8)
    geometry = plan_geometry(37, 53, size=(16, 64), fit="stretch")
    assert np.array_equal(
        fit_mask(mask, geometry), Image.fromarray(mask).resize((64, 16), Image.Resampling.NEAREST)
    )


def test_a_mask_must_have_its_images_proportions():
    prepared = prepare({"image": [picture(0, 4, 6)] * 2, "mask": [IDS, IDS.T]}, IMAGE_AND_MASK)
    assert np.array_equal(prepared.batch.columns["mask"][0], IDS.repeat(2, 0).repeat(2, 1))
    assert "field 'mask': the mask is 2 by 3 pixels, but its image is 6 by 4" in str(prepared.rejects[1])


def test_masks_of_turned_images():
    sideways, upside_down = (encode(picture(0, 2, 3), exif=exif(orientation)) for orientation in (6, 3))
    upright = np.rot90(IDS, -1)
    columns = {
        "image": [sideways, sideways, sideways, upside_down, upside_down],
        "mask": [IDS, upright, encode(IDS, "PNG", exif=exif(6)), encode(IDS, "PNG", exif=exif(3)), IDS],
    }
    prepared = prepare(columns, IMAGE_AND_MASK)
    expected = [upright, upright, upright, np.rot90(IDS, 2), IDS]
    assert [mask.tolist() for mask in prepared.batch.columns["mask"]] == [mask.tolist() for mask in expected]
    assert prepared.counts["masks_taken_as_upright"] == 1


def test_a_mask_without_an_image_is_sized_by_itself():
    prepared = prepare({"mask": [IDS]}, [Field("mask", "mask")], size="4x5", fit="pad")
    assert np.array_equal(prepared.batch.columns["mask"][0], np.pad(IDS, 1))


def test_following_an_absent_image_is_an_error():
    with pytest.raises(UsageError, match="belongs to the image 'left'"):
        prepare({"mask": [IDS]}, [Field("mask", "mask", follows="left")])


def test_a_crop_clips_boxes_and_drops_only_those_that_carry_their_class():
    geometry = plan_geometry(100, 200, size=(100, 100))
    corners = np.array([[0.0, 10, 40, 20], [25, 10, 75, 20]])
    assert fit_boxes(corners, "xyxy", geometry).tolist() == [[0, 10, 0, 20], [0, 10, 25, 20]]
    rows = np.array([[1, 0, 0.1, 0.2, 0.2], [2, 0.125, 0.1, 0.375, 0.2], [-1] * 5])
    assert fit_boxes(rows, "mxnet", geometry) == pytest.approx(np.array([[2, 0, 0.1, 0.25, 0.2], [-1] * 5]))
    assert fit_boxes(np.zeros((0, 5)), "mxnet", geometry).shape == (0, 5)
    with pytest.raises(SampleError, match="rows of 5 numbers"):
        fit_boxes(corners, "mxnet", geometry)
