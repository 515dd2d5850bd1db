"""Files from the real im2rec and mx.recordio, and boxes for the real ImageDetIter."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import converter
from tests.judges import gluon_rows, import_mxnet
from tests.readers.binary.files import JPEGS, MAGIC, column, convert, keys, opened, write_idx
from tests.support import encode, picture, write_files

pytestmark = pytest.mark.gluon


@pytest.fixture
def im2rec(monkeypatch):
    script = str(Path(import_mxnet().__file__).parent / "tools" / "im2rec.py")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        # It leaves closing its files to the end of the process.
        if writer := runpy.run_path(script, run_name="__main__").get("record"):
            writer.close()

    return run


@pytest.fixture
def photos(tmp_path):
    files = {
        f"{name}/{n}.jpg": encode(picture(10 * len(name) + n)) for name in ("cat", "horse") for n in range(4)
    }
    return write_files(tmp_path / "photos", files)


def test_im2rec_passing_files_through(tmp_path, photos, im2rec):
    im2rec(tmp_path / "data", photos, "--list", "--recursive")
    im2rec(tmp_path / "data", photos, "--pass-through")
    source = opened(tmp_path / "data.rec")
    assert source.length == 8 and not source.warnings and keys(source) != sorted(keys(source))
    assert column(source, "image") == [(photos / key).read_bytes() for key in keys(source)]
    assert [source.schema.classes[n] for n in column(source, "label")] == [
        k.split("/")[0] for k in keys(source)
    ]
    assert column(source, "label") == [label for _, label in gluon_rows(tmp_path / "data.rec")]


@pytest.mark.parametrize("options", [["--resize", "24"], ["--resize", "64", "--center-crop"]])
def test_im2rec_resizing_still_matches_its_source(tmp_path, photos, im2rec, options):
    im2rec(tmp_path / "data", photos, "--list", "--recursive")
    im2rec(tmp_path / "data", photos, *options)
    assert converter.verify(tmp_path / "data.rec", deep=True, source=photos).problems == ()
    (photos / "cat/2.jpg").write_bytes(encode(picture(99)))
    assert [each.key for each in converter.verify(tmp_path / "data.rec", source=photos).problems] == [
        "cat/2.jpg"
    ]


def test_boxes_from_im2rec_go_back_to_imagedetiter(tmp_path, photos, im2rec):
    boxes = [[[1, 0.25, 0.5, 0.75, 1], [0, 0, 0, 0.5, 0.5]], [[2, 0.125, 0.25, 0.5, 0.75]], []]
    lines = [
        "\t".join(map(str, [n, 4, 5, 56, 40, *np.ravel(rows), f"cat/{n}.jpg"]))
        for n, rows in enumerate(boxes)
    ]
    (tmp_path / "data.lst").write_text("\n".join(lines))
    im2rec(tmp_path / "data", photos, "--pack-label", "--pass-through")
    assert [sample["label"].tolist() for sample in converter.open(tmp_path / "data.rec")] == boxes

    ours = convert(convert(tmp_path / "data.rec", tmp_path / "between.beton"), tmp_path / "ours.rec")
    batches = import_mxnet().image.ImageDetIter(
        1, (3, 40, 56), path_imgrec=str(ours), path_imgidx=str(ours.with_suffix(".idx"))
    )
    batches.reset()
    # Its batches leave out an image without objects, so that label is taken as it parses it.
    labels = [batches._parse_label(batches.next_sample()[0]).tolist() for _ in boxes]
    assert labels == [*boxes[:2], [[-1, 0, 0, 1, 1]]]
    batches.reset()
    for rows in boxes[:2]:
        label = batches.next().label[0].asnumpy()[0]
        assert label[label[:, 0] >= 0].tolist() == rows
    assert next(batches, None) is None


def test_mx_recordio_with_parts_vectors_and_a_shuffled_index(tmp_path):
    recordio, path = import_mxnet().recordio, tmp_path / "data.rec"
    images = [image.ljust(2000, b"\0") + MAGIC * n for n, image in enumerate(JPEGS)]
    writer = recordio.MXIndexedRecordIO(str(path.with_suffix(".idx")), str(path), "w")
    for n, image in enumerate(images):
        writer.write_idx(10 * n, recordio.pack(recordio.IRHeader(0, [n, 0.5], 10 * n, 0), image))
    writer.close()
    write_idx(path, reversed(writer.idx.items()))
    assert column(opened(path), "image") == images[::-1]
    np.testing.assert_equal(column(opened(path), "label"), [label for _, label in gluon_rows(path)])


def test_mx_recordio_with_bare_text(tmp_path):
    writer = import_mxnet().recordio.MXRecordIO(str(tmp_path / "data.rec"), "w")
    for n in range(3):
        writer.write(b"record_%d" % n)
    writer.close()
    assert list(converter.open(tmp_path / "data.rec")) == [{"text": f"record_{n}"} for n in range(3)]
