import gzip
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import converter
from converter.storage.formats.tfrecord import parse_example
from tests.every_command import run_every_command
from tests.readers.containers.files import write_tfrecord
from tests.support import decode, encode, picture, write_files

pytestmark = pytest.mark.needs("tfrecord")

JPEGS = [encode(picture(seed, 40, 80)) for seed in range(6)]
LABEL_MAP = """# Ids have gaps.
item { name: "/m/01" id: 1 display_name: "kite" }
item {
  id: 7
  name: 'caf\\303\\251'
  keypoints { id: 0 label: "nose" }
}
item { id: 3, name: "dog" }
"""


def imagenet(number, label):
    return {
        "image/encoded": JPEGS[number],
        "image/height": 40,
        "image/width": 80,
        "image/format": "JPEG",
        "image/colorspace": "RGB",
        "image/filename": f"n0{label}_{number}.JPEG",
        "image/class/label": label,
        "image/class/synset": f"n0{label}",
        "image/class/text": "crane",
    }


def detection(number, objects, image=None, size=(40, 80)):
    """`objects` are ids, names and corners as shares."""
    ids, names, *sides = zip(*objects, strict=True) if objects else [()] * 6
    return {
        "image/encoded": JPEGS[number] if image is None else image,
        "image/height": size[0],
        "image/width": size[1],
        "image/filename": f"/home/someone/{number}.jpg",
        "image/source_id": str(number),
        "image/object/class/label": ids,
        "image/object/class/text": names,
        "image/object/difficult": [1] * len(ids),
        **{f"image/object/bbox/{n}": s for n, s in zip(("xmin", "ymin", "xmax", "ymax"), sides, strict=True)},
    }


KITE, DOG = (1, "kite", 0.25, 0.5, 0.5, 0.75), (3, "dog", 0.0, 0.0, 1.0, 0.25)


@pytest.mark.parametrize("packed", [False, True])
def test_imagenets_shards(tmp_path, packed):
    shards = {
        "train-00000-of-00002": [imagenet(0, 2), imagenet(1, 1)],
        "train-00001-of-00002": [imagenet(2, 3)],
        "validation-00000-of-00001": [imagenet(3, 2)],
    }
    for name, records in shards.items():
        path = write_tfrecord(tmp_path / "in" / name, records)
        path.write_bytes(gzip.compress(path.read_bytes()) if packed else path.read_bytes())
    report = converter.convert(tmp_path / "in", tmp_path / "{split}.beton")
    assert report.counts["kept"] == 4 and not report.warnings
    train, val = (converter.open(tmp_path / f"{split}.beton") for split in ("train", "validation"))
    assert str(train.schema) == "image: image, label: class"
    assert train.classes == val.classes == ["n01", "n02", "n03"]
    assert [each["label"] for each in (*train, *val)] == [1, 0, 2, 1]
    assert train.key(2) == "n03_2.JPEG"
    np.testing.assert_allclose(train[2]["image"], decode(JPEGS[2]), atol=3)
    assert len(converter.open(tmp_path / "in/train-{00000..00001}-of-00002")) == 3
    (tmp_path / "in/train-00000-of-00002").unlink()
    rest = converter.open(tmp_path / "in", split="train", fields=["label", "id=image/class/label"])
    assert "Only 1 of the 2 shards" in rest.warnings[0]
    assert list(rest) == [{"label": 2, "id": 3}]


def test_boxes_with_a_label_map(tmp_path):
    write_tfrecord(tmp_path / "train.record", [detection(0, [DOG, KITE]), detection(1, [])])
    write_tfrecord(tmp_path / "test.record", [detection(2, [])])
    write_files(tmp_path, {"label_map.pbtxt": LABEL_MAP})
    data = converter.open(tmp_path, split="train")
    assert data.schema.names == ("image", "boxes", "labels", "difficult", "source_id")
    assert data.classes == converter.open(tmp_path, split="test").classes == ["kite", "dog", "café"]
    assert data[0]["boxes"].tolist() == [[0, 0, 80, 10], [20, 20, 40, 30]]
    assert (data[0]["labels"].tolist(), data[1]["boxes"].shape, data.key(1)) == ([1, 0], (0, 4), "1.jpg")
    kites = converter.open(tmp_path, split="train", keep_classes=["kite"])
    assert kites[0]["difficult"].tolist() == [1]
    write_tfrecord(tmp_path / "train.record", [detection(0, [(1, "dog", *DOG[2:])])])
    with pytest.raises(converter.DataError, match="give 'dog' the id 1, and the label map does not"):
        converter.open(tmp_path, split="train")


@pytest.mark.parametrize(
    ("objects", "classes", "labels"),
    [
        ([DOG, KITE], ["kite", "2", "dog"], [2, 0]),
        ([(0, *DOG[1:]), KITE], ["dog", "kite"], [0, 1]),
        ([(1, *DOG[1:]), KITE], ["dog", "kite"], [0, 1]),
    ],
)
def test_classes_that_only_the_records_name(tmp_path, objects, classes, labels):
    data = converter.open(write_tfrecord(tmp_path / "a.tfrecord", [detection(0, objects)]))
    assert (data.classes, data[0]["labels"].tolist()) == (classes, labels)


def test_boxes_in_pixels_and_those_of_tfds(tmp_path):
    in_pixels = write_tfrecord(tmp_path / "a.tfrec", [detection(0, [(1, "kite", 20.0, 20.0, 40.0, 30.0)])])
    record = {"image": JPEGS[0], "objects/bbox": [0.5, 0.25, 0.75, 0.5], "objects/label": [4]}
    tfds = write_tfrecord(tmp_path / "voc-train.tfrecord-00000-of-00001", [record])
    for path in (in_pixels, tfds):
        assert converter.open(path)[0]["boxes"].tolist() == [[20, 20, 40, 30]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_turn_with_their_photograph(tmp_path, orientation):
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[20:30, 20:40] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    (tmp_path / "a.jpg").write_bytes(jpeg := encode(pixels, exif=exif))
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")).point(lambda value: value > 127)
    data = converter.open(write_tfrecord(tmp_path / "a.tfrecord", [detection(0, [KITE], jpeg)]))
    assert data[0]["boxes"].tolist() == [list(upright.getbbox())]


def test_other_features_get_their_types_from_all_records(tmp_path):
    grey = picture(0, 8, 9)[..., 0]
    plain = {"image_raw": grey.tobytes(), "height": 8, "width": 9, "label": 3, "tags": [1], "name": "é"}
    last = plain | {"tags": [-2, 1 << 40], "late": 0.5, "blob": b"\xff\0", "words": ["a", "b"]}
    records = [each | {"vector": [1.5, 2.5]} for each in [plain] * 2000 + [last]]
    data = converter.open(write_tfrecord(tmp_path / "a.tfrecord", records))
    assert str(data.schema) == (
        "image: image, label: class, blob: bytes, late: float, name: text, tags: ragged int64[*], "
        "vector: array float32[2], words: json"
    )
    np.testing.assert_array_equal(data[2000]["image"][..., 0], grey)
    assert [data[2000][name] for name in ("late", "blob", "words")] == [0.5, b"\xff\0", ["a", "b"]]
    assert data[2000]["tags"].tolist() == [-2, 1 << 40]


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1), st.lists(st.binary(), min_size=1))
def test_values_are_those_that_protobuf_wrote(numbers, strings):
    from tfrecord import TFRecordWriter

    example = parse_example(
        TFRecordWriter.serialize_tf_example({"a": (numbers, "int"), "b": (strings, "byte")})
    )
    assert (example["a"].tolist(), list(example["b"])) == (numbers, strings)


def test_every_command(tmp_path):
    source = write_tfrecord(tmp_path / "a.tfrecord", [detection(n, [KITE]) for n in range(4)])
    run_every_command(source, 4, tmp_path)


@pytest.mark.parametrize("length", [0x10002, 0x4B50, 0x088B1F])
def test_a_length_that_looks_like_another_format(tmp_path, length):
    """A .beton, a zip and gzip."""
    path = tmp_path / "a"
    excess = write_tfrecord(path, [{"blob": bytes(length)}]).stat().st_size - 16 - length
    assert write_tfrecord(path, [{"blob": bytes(length - excess)}]).read_bytes()[:3] == length.to_bytes(
        3, "little"
    )
    assert len(converter.open(path)[0]["blob"]) == length - excess


def test_damage(tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", [imagenet(n, 1) for n in range(3)])
    data = path.read_bytes()
    second = 16 + int.from_bytes(data[:8], "little")

    def flipped(at):
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    for content, complaint in [
        (data[:-1], "is cut short at byte"),
        (data[: second + 5], f"is cut short at byte {second:,}"),
        (flipped(second), f"is damaged at byte {second:,}"),
        (flipped(0), "does not begin as a TFRecord"),
        (gzip.compress(data)[:-20], "cut short"),
    ]:
        path.write_bytes(content)
        with pytest.raises(converter.DataError, match=complaint) as caught:
            converter.convert(path, tmp_path / "out.beton", on_error="skip")
        assert not isinstance(caught.value, converter.SampleError)
    path.write_bytes(flipped(second + 200))
    with pytest.raises(converter.SampleError, match=r"sample '1'.*checksum"):
        converter.convert(path, tmp_path / "out.beton")
    assert converter.convert(path, tmp_path / "out.beton", on_error="skip").samples == 2


def test_refusals(tmp_path):
    from tfrecord import TFRecordWriter

    with pytest.raises(converter.DataError, match="'a' holds float32, and earlier records hold int64"):
        converter.open(write_tfrecord(tmp_path / "a.tfrecord", [{"a": 1}, {"a": 1.5}]))
    writer = TFRecordWriter(str(tmp_path / "b.tfrecord"))
    writer.write({"a": (1, "int")}, {"frames": ([[1], [2]], "int")})
    writer.close()
    with pytest.raises(converter.DataError, match="SequenceExample"):
        converter.open(tmp_path / "b.tfrecord")


def test_another_writers_files_without_pixels(shared_data):
    source = shared_data / "layouts/tfrecord"
    with pytest.raises(converter.DataError, match="hold no pixels") as caught:
        converter.open(source, split="val")
    data = converter.open(source, split="val", fields=re.findall(r"--field (\w+)", str(caught.value)))
    assert data.classes == ["label_0", "label_1"] and data[0]["labels"].tolist() == [0, 1]
    np.testing.assert_allclose(data[0]["boxes"], [[0, 0, 1, 2], [0, 0, 9, 1]], atol=1e-6)
