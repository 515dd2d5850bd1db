"""What we write, judged by the stock MXNet readers."""

import json
import os

import numpy as np
import pytest

import converter
from converter import Field
from converter.schema.manifest import Manifest
from converter.storage.formats.recordio import MAGIC_BYTES
from tests.judges import gluon_rows, import_mxnet
from tests.support import encode, picture, write_files


def stock_records(path):
    mxnet = import_mxnet()
    reader = mxnet.recordio.MXIndexedRecordIO(str(path.with_suffix(".idx")), str(path), "r")
    return [mxnet.recordio.unpack(reader.read_idx(key)) for key in reader.keys]


@pytest.mark.gluon
@pytest.mark.parametrize("padding", [0, 5000])
def test_values_that_hold_the_magic_are_split_as_mxnet_expects(padding, tmp_path):
    blobs = [bytes(shift + padding) + MAGIC_BYTES * 3 + b"end" + MAGIC_BYTES for shift in range(8)]
    converter.convert([{"blob": blob, "label": n} for n, blob in enumerate(blobs)], tmp_path / "a.rec")
    records = stock_records(tmp_path / "a.rec")
    assert [header.label for header, _ in records] == list(range(8))
    assert all(payload.startswith(blob) for (_, payload), blob in zip(records, blobs, strict=True))
    assert [sample["blob"] for sample in converter.open(tmp_path / "a.rec")] == blobs


@pytest.mark.gluon
def test_vector_labels(tmp_path):
    labels = np.array([[0, -1, 0.25], [np.nan, 1, 2**24]], np.float32)
    converter.convert([{"image": picture(n), "label": labels[n]} for n in range(2)], tmp_path / "a.rec")
    np.testing.assert_array_equal([label for _, label in gluon_rows(tmp_path / "a.rec")], labels)
    options = {"data_shape": (3, 16, 16), "batch_size": 2, "label_width": 3, "verbose": False}
    batch = next(iter(import_mxnet().io.ImageRecordIter(path_imgrec=str(tmp_path / "a.rec"), **options)))
    np.testing.assert_array_equal(batch.label[0].asnumpy(), labels)


@pytest.mark.gluon
@pytest.mark.parametrize("image_format", ["png", "raw"])
def test_lossless_images_with_a_caption_behind_them(image_format, tmp_path):
    samples = [{"image": picture(n, 21, 33), "text": "图" * n} for n in range(3)]
    converter.convert(samples, tmp_path / "a.rec", image_format=image_format)
    for (pixels, _), sample in zip(gluon_rows(tmp_path / "a.rec"), samples, strict=True):
        assert np.array_equal(pixels, sample["image"])


@pytest.mark.gluon
def test_ids_agree_in_all_three_files_when_samples_are_skipped(tmp_path):
    files = {f"{n % 2}/{n}.jpg": b"broken" if n == 2 else encode(picture(n)) for n in range(5)}
    converter.convert(write_files(tmp_path / "in", files), tmp_path / "a.rec", on_error="skip")
    assert (tmp_path / "a.lst").read_text() == "0\t0\t0/0.jpg\n2\t0\t0/4.jpg\n3\t1\t1/1.jpg\n4\t1\t1/3.jpg\n"
    assert [header.id for header, _ in stock_records(tmp_path / "a.rec")] == [0, 2, 3, 4]
    paths = {
        f"path_img{kind}": str(tmp_path / f"a.{suffix}")
        for kind, suffix in [("rec", "rec"), ("idx", "idx"), ("list", "lst")]
    }
    batch = next(import_mxnet().image.ImageIter(4, (3, 16, 16), **paths))
    assert batch.label[0].asnumpy().tolist() == [0, 0, 1, 1]


@pytest.mark.gluon
@pytest.mark.parametrize("shard_size", [None, 4])
def test_there_is_an_id_0_for_any_number_of_workers(shard_size, tmp_path):
    files = {f"a/{n}.jpg": b"broken" if n in (0, 1, 4) else encode(picture(n)) for n in range(9)}
    source, made = write_files(tmp_path / "in", files), []
    for workers in (1, 3):
        dest = tmp_path / str(workers) / "a.rec"
        converter.convert(source, dest, on_error="skip", workers=workers, shard_size=shard_size)
        made.append({each.name: each.read_bytes() for each in dest.parent.rglob("*") if each.is_file()})
    assert made[0] == made[1] and converter.verify(dest, source=source, deep=True).ok

    recs = sorted(dest.glob("*.rec")) if shard_size else [dest]
    ids = [[header.id for header, _ in stock_records(rec)] for rec in recs]
    assert ids == ([[0, 3], [0, 6, 7], [0]] if shard_size else [[0, 3, 5, 6, 7, 8]])
    for rec in recs:
        reader = import_mxnet().recordio.MXIndexedRecordIO(str(rec.with_suffix(".idx")), str(rec), "r")
        number, _, key = rec.with_suffix(".lst").read_text().splitlines()[0].split("\t")
        assert number == "0" and reader.read_idx(0).endswith(files[key])


def test_no_work_is_lost_once_the_id_0_has_been_given(tmp_path, monkeypatch):
    files = {f"{n}.jpg": encode(picture(n)) if n else b"broken" for n in range(4)}
    source = write_files(tmp_path / "in", files)
    converter.convert(source, tmp_path / "whole.rec", on_error="skip")
    with monkeypatch.context() as broken:
        broken.setattr(Manifest, "to_bytes", None)
        with pytest.raises(TypeError):
            converter.convert(source, tmp_path / "a.rec", on_error="skip")
    assert converter.convert(source, tmp_path / "a.rec", on_error="skip").resumed == 3
    assert (tmp_path / "a.rec").read_bytes() == (tmp_path / "whole.rec").read_bytes()


def test_the_dummy_label_is_marked_absent(tmp_path):
    converter.convert([{"image": picture(0)}], tmp_path / "a.rec")
    assert json.loads((tmp_path / "a.manifest.json").read_text())["layout"]["label"] is None
    assert list(converter.open(tmp_path / "a.rec")[0]) == ["image"]


@pytest.mark.parametrize(
    "label", [16_777_217, 2**63 - 1, 2**60 + 1, 0.1, 1e300, np.array([1, 16_777_217])], ids=str
)
def test_a_label_that_float32_would_change_is_refused_and_the_remedy_works(label, tmp_path):
    samples = [{"label": label * 0}, {"label": label}]
    with pytest.raises(converter.SampleError, match=r"1'.*float32.*--field '\*' --field value=label"):
        converter.convert(samples, tmp_path / "a.rec")
    assert os.listdir(tmp_path) == []
    converter.convert(samples, tmp_path / "a.rec", fields=["*", "value=label"])
    assert np.array_equal(converter.open(tmp_path / "a.rec")[1]["value"], label)


def test_a_label_may_be_rounded_on_request(tmp_path):
    converter.convert([{"label": 0.1}], tmp_path / "a.rec", fields=["*", "label:float32"])
    assert converter.open(tmp_path / "a.rec")[0]["label"] == float(np.float32(0.1))


@pytest.mark.parametrize(
    ("values", "choice"), [([1, 0], "label=target"), (["dog", "cat"], "label=target:class")]
)
def test_a_dummy_label_beside_a_likely_one_is_warned_of_and_the_remedy_works(values, choice, tmp_path):
    samples = [{"image": picture(0), "caption": "a", "target": value} for value in values]
    (warning,) = converter.convert(samples, tmp_path / "a.rec").warnings
    assert "dummy label 0" in warning
    assert warning.endswith(f"--field '*' --field {choice}")
    assert not converter.convert(samples, tmp_path / "b.rec", fields=["*", choice]).warnings
    assert [line.split("\t")[1] for line in (tmp_path / "b.lst").read_text().splitlines()] == ["1", "0"]
    assert not converter.convert(samples, tmp_path / "c.rec", fields=["image", "caption"]).warnings


def test_refused_labels_can_be_skipped(tmp_path):
    samples = [{"image": picture(n), "label": 2**24 + n} for n in range(6)]
    report = converter.convert(
        samples, tmp_path / "a.rec", on_error="skip", schema=[Field("image", "image"), Field("label", "int")]
    )
    assert (report.samples, report.skipped, report.counts["transcoded"]) == (3, 3, 3)
    for sample, n in zip(converter.open(tmp_path / "a.rec"), (0, 2, 4), strict=True):
        assert sample["label"] == 2**24 + n
        assert np.array_equal(sample["image"], picture(n))


def test_awkward_file_names_keep_to_one_line_of_the_lst(tmp_path):
    names = sorted(
        ["tab\t.jpg", "line\n.jpg", os.fsdecode(b"bytes\xff.jpg"), "back\\u0041.jpg", " space.jpg"]
    )
    converter.convert(
        write_files(tmp_path / "in", dict.fromkeys(names, encode(picture(0)))), tmp_path / "a.rec"
    )
    assert [line.count("\t") for line in (tmp_path / "a.lst").read_text().splitlines()] == [2] * len(names)
    data = converter.open(tmp_path / "a.rec")
    assert [data.key(index) for index in range(len(data))] == names
