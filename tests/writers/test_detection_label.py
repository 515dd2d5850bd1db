"""Boxes in a `.rec`, judged by MXNet's detection reader."""

import numpy as np
import pytest

import converter
from converter import Field
from tests.detection import SCHEMA, SIZINGS, assert_on_objects, sample, samples
from tests.judges import gluon_rows, import_mxnet
from tests.support import ROOT

RELEASED = ROOT / "tests/stored/v1_boxes"


def detections(path, size):
    """The pixels and the label rows of each sample that ImageDetIter gives."""
    batches = import_mxnet().image.ImageDetIter(
        1, (3, *size), path_imgrec=str(path), path_imgidx=str(path.with_suffix(".idx")), aug_list=[]
    )
    pairs = ((batch.data[0].asnumpy()[0], batch.label[0].asnumpy()[0]) for batch in batches)
    return [(pixels.transpose(1, 2, 0), rows[rows[:, 0] >= 0]) for pixels, rows in pairs]


@pytest.mark.gluon
@pytest.mark.parametrize("layout", ["xyxy", "xywh"])
@pytest.mark.parametrize("options", SIZINGS, ids=str)
def test_imagedetiter_finds_the_boxes_on_their_objects(layout, options, tmp_path):
    path = tmp_path / "a.rec"
    report = converter.convert(samples(), path, schema=SCHEMA, fields=["*", f"boxes:{layout}"], **options)
    assert not report.warnings
    size = converter.open(path)[0]["image"].shape[:2]
    found = detections(path, size)
    assert len(found) == 4 - report.counts["without_objects"] >= 2
    for pixels, rows in found:
        assert_on_objects(pixels, rows[:, 1:] * (size[::-1] * 2), rows[:, 0])


@pytest.mark.gluon
@pytest.mark.parametrize("layout", ["xyxy", "xywh"])
@pytest.mark.parametrize("options", SIZINGS, ids=str)
def test_gluoncv_finds_the_boxes_on_their_objects(layout, options, tmp_path):
    import_mxnet()
    from gluoncv.data import RecordFileDetection

    converter.convert(
        samples(), tmp_path / "a.rec", schema=SCHEMA, fields=["*", f"boxes:{layout}"], **options
    )
    data = RecordFileDetection(str(tmp_path / "a.rec"))
    assert len(data) == 4 and data[1][1][:, 4].tolist() == [-1]
    for pixels, rows in (data[index] for index in range(4)):
        objects = rows[rows[:, 4] >= 0]
        assert_on_objects(pixels.asnumpy(), objects[:, :4], objects[:, 4])


@pytest.mark.gluon
def test_boxes_without_labels_have_class_0_and_are_clipped_in_the_header_alone(tmp_path):
    rows = [sample(0, [1], [(60, 40, 130, 80)]), sample(1, [1], [(5, 5, 5, 9)])]
    converter.convert(rows, tmp_path / "a.rec", schema=SCHEMA, no_labels=True)
    ((_, found),) = detections(tmp_path / "a.rec", (80, 120))
    assert found.tolist() == [[0, 0.5, 0.5, 1, 1]]
    np.testing.assert_equal(
        *([each["boxes"] for each in data] for data in (converter.open(tmp_path / "a.rec"), rows))
    )


def with_difficult(*flags):
    rows = [sample(n, [0] * len(each)) | {"difficult": np.int64(each)} for n, each in enumerate(flags)]
    return rows, [*SCHEMA, Field("difficult", "ragged", "int64", (-1,), follows="boxes")]


@pytest.mark.gluon
def test_difficult_is_gluoncvs_sixth_column(tmp_path):
    import_mxnet()
    from gluoncv.data import RecordFileDetection

    rows, schema = with_difficult([0, 1], [], [1])
    converter.convert(rows, tmp_path / "a.rec", schema=schema)
    assert [label[:, 5].tolist() for _, label in RecordFileDetection(str(tmp_path / "a.rec"))] == [
        [0, 1],
        [0],
        [1],
    ]
    assert [rows[:, 5].tolist() for _, rows in detections(tmp_path / "a.rec", (80, 120))] == [[0, 1], [1]]


@pytest.mark.parametrize("width", ["5", "6"])
def test_an_append_keeps_the_width_of_the_old_headers(tmp_path, monkeypatch, width):
    rows, schema = with_difficult([1], [0, 1])
    with monkeypatch.context() as earlier_release:
        if width == "5":
            earlier_release.setattr("converter.writers.detection_label._flag", lambda *_: None)
        converter.convert(rows[:1], tmp_path / "a.rec", schema=schema)
    converter.convert(rows[1:], tmp_path / "a.rec", schema=schema, append=True)
    assert [line.split("\t")[2] for line in (tmp_path / "a.lst").read_text().splitlines()] == [width] * 2


@pytest.mark.gluon
def test_a_label_of_the_whole_image_keeps_the_header(tmp_path):
    report = converter.convert([sample(0, [1]) | {"label": 7}], tmp_path / "a.rec", schema=SCHEMA)
    assert "ImageDetIter finds no boxes" in report.warnings[0]
    assert [label for _, label in gluon_rows(tmp_path / "a.rec")] == [7]


def test_labels_that_are_not_tied_to_the_boxes_are_warned_of_and_the_remedy_works(tmp_path):
    schema = [SCHEMA[1], Field("labels", "ragged", "int64", (-1,))]
    (warning,) = converter.convert(samples([2], [0, 1]), tmp_path / "a.rec", schema=schema).warnings
    assert warning.endswith("--field '*' --field labels=labels")
    converter.convert(samples([2], [0, 1]), tmp_path / "b.rec", schema=schema, fields=["*", "labels=labels"])
    assert (tmp_path / "b.lst").read_text().startswith("0\t2\t5\t2\t0\t0.125\t")


def test_a_class_that_float32_would_change_is_refused(tmp_path):
    schema = [SCHEMA[1], Field("labels", "ragged", "int64", (-1,), follows="boxes")]
    with pytest.raises(converter.SampleError, match="would change 16777217"):
        converter.convert(samples([2**24 + 1]), tmp_path / "a.rec", schema=schema)


def test_a_file_of_the_first_release_opens_and_verifies():
    """It was made with --field labels=objects.name, which gave json then."""
    data = converter.open(RELEASED / "out.rec")
    assert [(each["boxes"].tolist(), each["labels"]) for each in data][1] == ([[1, 0, 2, 2]], ["b"])
    result = converter.verify(RELEASED / "out.rec", source=RELEASED / "source.beton")
    assert result.ok and not result.warnings
