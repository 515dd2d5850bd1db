"""Boxes with their labels and keypoints, through a conversion."""

import struct

import numpy as np
import pytest

import converter
from converter import Field
from tests.detection import COLOURS, SCHEMA, SIZINGS, assert_on_objects, sample, samples
from tests.judges import ffcv_rows
from tests.support import encode, picture
from tests.test_contract import TARGETS


@pytest.mark.parametrize(("name", "options"), TARGETS.values())
def test_every_target_gives_back_the_same_fields_and_values(name, options, tmp_path):
    converter.convert(samples(), tmp_path / name, schema=SCHEMA, **options)
    data = converter.open(tmp_path / name)
    assert list(data.schema) == SCHEMA
    np.testing.assert_equal(list(data), samples())
    assert [each["keypoints"].shape[1:] for each in data] == [(2, 3)] * 4
    assert converter.verify(tmp_path / name, source=samples(), schema=SCHEMA).ok


@pytest.mark.parametrize("options", SIZINGS, ids=str)
def test_keypoints_stay_in_the_middle_of_their_objects(options, tmp_path):
    converter.convert(samples([0, 1, 2]), tmp_path / "a.beton", schema=SCHEMA, **options)
    (got,) = converter.open(tmp_path / "a.beton")
    assert not got["keypoints"][:, 1].any()
    for box, label, (x, y, visibility) in zip(
        got["boxes"], got["labels"], got["keypoints"][:, 0], strict=True
    ):
        if (options, label) == ({"size": 64}, 0):
            assert (x, y, visibility) == (0, 0, 0)
        else:
            np.testing.assert_allclose([x, y, visibility], [*(box[:2] + box[2:]) / 2, 2], atol=1e-4)
            assert np.array_equal(got["image"][int(y), int(x)], COLOURS[label])


def test_points_without_boxes_or_visibility_follow_the_image_that_they_name(tmp_path):
    schema = [Field("points", "ragged", "int32", (-1, 2), follows="b", points=True)]
    rows = [{"a": picture(0, 10, 10), "b": picture(1, 40, 80), "points": [[0, 0], [41, 30]]}]
    converter.convert(rows, tmp_path / "a.beton", schema=schema, size=10)
    assert converter.open(tmp_path / "a.beton")[0]["points"].tolist() == [[-5, 0], [5, 8]]


def _unpacked(value, dtype):
    data = value.tobytes()
    shape = struct.unpack_from(f"<{data[2]}I", data, 4)
    return np.frombuffer(data, dtype, int(np.prod(shape)), 4 + 4 * len(shape)).reshape(shape)


@pytest.mark.ffcv
@pytest.mark.parametrize("options", SIZINGS, ids=str)
def test_the_stock_ffcv_loader_finds_boxes_on_their_objects(options, tmp_path):
    converter.convert(samples(), tmp_path / "a.beton", schema=SCHEMA, **options)
    rows = ffcv_rows(tmp_path / "a.beton")
    assert len(rows) == 4
    for row in rows:
        assert_on_objects(row["image"], _unpacked(row["boxes"], "<f4"), _unpacked(row["labels"], "<i8"))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"iscrowd": [0]}, "'iscrowd': it has 1 value for 2 boxes"),
        ({"keypoints": []}, "'keypoints': it has 0 values for 2 boxes"),
        ({"labels": [0, 3]}, "'labels': 3 is not one of the 3 classes"),
    ],
)
def test_values_that_do_not_fit_their_boxes_make_a_bad_sample(change, complaint, tmp_path):
    rows = [sample(0, [0]), sample(1, [0, 1]) | change]
    with pytest.raises(converter.SampleError, match=f"sample '1': field {complaint}"):
        converter.convert(rows, tmp_path / "a.rec", schema=SCHEMA)
    with pytest.raises(converter.SampleError, match=complaint):
        converter.open(rows, schema=SCHEMA)[1]
    assert converter.convert(rows, tmp_path / "a.rec", schema=SCHEMA, on_error="skip").skipped == 1
    assert [key for key, _ in converter.audit(rows, schema=SCHEMA).datasets[0].unreadable] == ["1"]


def test_a_fill_must_fit_the_boxes_too(tmp_path):
    with pytest.raises(converter.SampleError, match="0 values for 1 box"):
        converter.convert(
            [sample(0, [0]) | {"labels": None}], tmp_path / "a.rec", schema=SCHEMA, fill="labels=[]"
        )


def test_boxes_without_area_and_images_without_objects_are_kept_and_counted(tmp_path):
    rows = [*samples([0, 1], [], [0]), sample(3, [0, 1], [(50, 5, 50, 9), (40, 8, 72, 32)])]
    report = converter.convert(rows, tmp_path / "a.rec", schema=SCHEMA, size=64)
    assert (report.counts["boxes_without_area"], report.counts["without_objects"]) == (3, 2)
    assert "3 boxes have no area" in str(report) and "2 images have no object" in str(report)
    assert [len(each["boxes"]) for each in converter.open(tmp_path / "a.rec")] == [2, 0, 1, 2]


def test_a_crop_drops_the_values_of_the_mxnet_boxes_that_it_drops(tmp_path):
    schema = [
        Field("label", "ragged", "float32", (-1, 5), boxes="mxnet"),
        Field("score", "ragged", "int64", (-1,), follows="label"),
        Field("names", "json", follows="label"),
    ]
    boxes = [[0, 0, 0, 0.125, 1], [1, 0.25, 0, 0.5, 1]]
    rows = [{"image": picture(0, 40, 80), "label": boxes, "score": [7, 8], "names": ["a", "b"]}]
    converter.convert(rows, tmp_path / "a.beton", schema=schema, size=40)
    (got,) = converter.open(tmp_path / "a.beton")
    assert (got["label"].tolist(), got["score"].tolist(), got["names"]) == ([[1, 0, 0, 0.5, 1]], [8], ["b"])


def test_dicom_behind_a_tiff_preamble_is_refused_as_dicom(tmp_path):
    tiff = encode(np.zeros((32, 32), np.uint8), "TIFF")
    dicom = tiff[:128] + b"DICM\x02\0\0\0UL" + tiff[138:]
    assert converter.convert([{"image": tiff}], tmp_path / "a.rec").samples == 1
    with pytest.raises(converter.SampleError, match="the file is DICOM"):
        converter.convert([{"image": dicom}], tmp_path / "b.rec")


@pytest.mark.parametrize(("layout", "outside"), [("xyxy", 1), ("xywh", 2)])
def test_images_with_a_box_outside_them_are_counted(layout, outside, tmp_path):
    rows = ([0, 0, 57, 40], [30, 20, 40, 30], [-5, 0, 9, 9])
    source = [{"image": np.zeros((40, 56, 3), "u1"), "boxes": np.array([row], "f4")} for row in rows]
    report = converter.convert(source, tmp_path / "d.beton", fields=["image", f"boxes:{layout}"], max_side=28)
    assert report.counts["boxes_outside"] == outside and "outside" in str(report)
