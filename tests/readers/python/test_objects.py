"""Python sequences and iterables."""

import collections
import dataclasses
import datetime
import io
import pickle

import numpy as np
import pytest
from PIL import Image

import converter
from converter.errors import DataError, SampleError, UsageError
from tests.readers.huggingface.helpers import cells, jpeg, opened, types
from tests.support import decode, encode, picture, write_files

PIXELS = picture(0, 16, 24)
IDS = np.arange(16 * 24).reshape(16, 24) % 5
Pair = collections.namedtuple("Pair", "photo kind")


@dataclasses.dataclass
class Row:
    text: str
    weight: float


class Pets(list):
    classes = ("cat", "dog")


def late(first, last):
    """An iterable whose last sample lies past those that inference sees."""
    return iter([first] * 300 + [last])


@pytest.mark.parametrize(
    ("sample", "schema"),
    [
        (PIXELS, "image: image"),
        (Image.fromarray(PIXELS), "image: image"),
        (jpeg(0), "image: image"),
        ("a caption", "text: text"),
        (b"\0", "data: bytes"),
        (np.float32(1.5), "value: float"),
        ([1, 2], "data: array int64[2]"),
        ((PIXELS, np.int64(3), "cat"), "image: image, label: int, text: text"),
        ([PIXELS, True], "image: image, label: bool"),
        ((PIXELS[:, :, 0], 1), "image: image, label: int"),
        ((PIXELS, PIXELS, PIXELS), "image: image, image_2: image, image_3: image"),
        ((PIXELS, IDS), "image: image, mask: mask"),
        ((PIXELS, Image.fromarray(PIXELS).convert("P")), "image: image, mask: mask"),
        ((PIXELS, [{"bbox": [1, 2]}]), "image: image, target: json"),
        ((np.zeros(5, "f4"), 0.5), "data: array float32[5], label: float"),
        ({"mask": IDS, "image": PIXELS}, "mask: mask, image: image"),
        (Pair(PIXELS, 1), "photo: image, kind: int"),
        (Row("a", 1.0), "text: text, weight: float"),
        ({"image": np.zeros((9, 9, 4), "u1")}, "image: array uint8[9, 9, 4]"),
        ({"image": np.zeros((9, 9), "u2")}, "image: array uint16[9, 9]"),
        ({"table": np.zeros((9, 9), "u1"), "big": 2**70}, "table: array uint8[9, 9], big: json"),
        ({"image": PIXELS, "attention_mask": [1, 0]}, "image: image, attention_mask: array int64[2]"),
    ],
)
def test_inferred_schemas(sample, schema):
    assert str(opened([sample] * 2).schema) == str(opened(iter([sample])).schema) == schema


def test_more_than_the_first_sample_is_looked_at():
    samples = [{"x": 1, "y": None, "z": np.ones((1, 4)), "list": [1]}] * 5000
    samples.append({"x": 0.5, "y": "a", "z": np.ones((3, 4)), "list": [1, 2], "more": True})
    source = opened(samples)
    assert str(source.schema) == "x: float, y: text, z: ragged float64[*, 4], list: json, more: bool"
    assert cells(source, [0])["more"] == [None]


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        ({"x": 1}, {"x": 0.5}, "schema={'x': 'float'}"),
        ({"x": 0.5}, {"x": 2**53 + 1}, "cannot hold exactly"),
        ({"x": True}, {"x": 2}, "cannot hold exactly"),
        ({"x": "a"}, {"x": 1}, "cannot hold exactly"),
        ({"x": [1, 2]}, {"x": [1, 2.5]}, "int64 would change"),
        ({"x": np.ones(2, "u1")}, {"x": np.array([1, -1], "i1")}, "uint8 would change"),
        ({"x": [1, 2]}, {"x": [1]}, "'ragged'"),
        ({"x": 1}, {"x": 1, "y": 2}, "the key 'y'"),
        ({"x": 1, "y": 2}, {"x": 1}, "field 'y'"),
        ((1, 2), (1, 2, 3), "3 items"),
        ({"x": 1}, None, "it is None"),
        ({"x": 1}, {"x": object()}, "object cannot be stored"),
    ],
)
def test_a_later_sample_is_never_changed_to_fit(tmp_path, first, last, message):
    with pytest.raises(SampleError) as caught:
        converter.convert(late(first, last), tmp_path / "out.beton", workers=1)
    assert caught.value.key == "300"
    assert message in str(caught.value)


def test_a_given_schema_names_types_and_drops_nothing():
    assert (
        cells(opened(late({"x": 1, "y": "a"}, {"x": 0.5, "y": "b"}), schema={"x": "float"}))["x"][-1] == 0.5
    )
    assert types(opened([{"y": "a", "x": 1}], schema={"x": "float"})) == {"y": "text", "x": "float"}
    assert types(opened([(1, 2)], schema={"a": "class", "b": "float"})) == {"a": "class", "b": "float"}
    with pytest.raises(UsageError, match="image, label"):
        opened([(PIXELS, 2)], schema={"a": "class"})


def test_classes():
    source = opened(Pets([(PIXELS, 1), (PIXELS, -1)]))
    assert (source.schema.classes, cells(source)["label"]) == (["cat", "dog"], [1, -1])
    assert cells(opened(Pets([{"label": "dog"}]))) == {"label": [1]}
    remapped = opened(Pets([(PIXELS, 7)]))
    assert remapped.schema.classes is None
    assert "--classes" in remapped.warnings[0]


def test_generators_that_reuse_buffers_are_read_once_and_whole(tmp_path):
    made = []

    def generate():
        row = {"array": np.zeros(2, int), "meta": {"seen": [0]}, "image": Image.new("RGB", (2, 2))}
        for number in range(600):
            row["array"][:] = row["meta"]["seen"][0] = number
            row["image"].putpixel((0, 0), (number % 256, 0, 0))
            made.append(number)
            yield row

    converter.convert(generate(), tmp_path / "out.beton", workers=2)
    rows = converter.open(tmp_path / "out.beton")
    found = [(row["array"][0], row["meta"]["seen"][0], row["image"][0, 0, 0]) for row in rows]
    assert found == [(number, number, number % 256) for number in range(600)]
    assert made == list(range(600))


def test_peeking_is_bounded_and_a_second_pass_is_an_error():
    numbers = iter(range(40))
    source = opened(np.zeros(1 << 21, "u1") for _ in numbers)
    assert next(numbers) < 10
    source.stream([])
    with pytest.raises(UsageError, match="only once"):
        source.stream([])


def test_only_an_untouched_pil_image_moves_as_its_file(tmp_path):
    path = write_files(tmp_path, {"a.jpg": jpeg(0)}) / "a.jpg"
    frames = [Image.fromarray(picture(seed)) for seed in (0, 1)]
    frames[0].save(tmp_path / "two.tiff", save_all=True, append_images=frames[1:])
    with Image.open(path) as closed:
        pass
    with Image.open(path) as fresh, Image.open(path) as drafted, Image.open(tmp_path / "two.tiff") as second:
        edited = Image.open(io.BytesIO(jpeg(0)))
        edited.putpixel((0, 0), (1, 2, 3))
        drafted.draft("RGB", (12, 8))
        second.seek(1)
        source = opened([fresh, closed, Image.open(io.BytesIO(jpeg(1))), path, edited, drafted, second])
        found = pickle.loads(pickle.dumps(cells(source)))["image"]
        assert (np.array(fresh) == decode(jpeg(0))).all()
    assert found[:4] == [jpeg(0), jpeg(0), jpeg(1), jpeg(0)]
    assert found[4].getpixel((0, 0)) == (1, 2, 3)
    assert found[5].size == (12, 8)
    assert (np.array(found[6]) == picture(1)).all()


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize(
    ("info", "second"),
    [({}, [0, 0, 200]), ({"transparency": 1}, [255, 255, 255]), ({"transparency": 200}, [0, 0, 200])],
    ids=["in the palette", "in the info too", "past the palette's end"],
)
def test_a_palette_keeps_its_transparency_on_the_way_to_a_worker(tmp_path, parallel, info, second):
    image = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    image.putpalette([200, 0, 0, 0, 0, 0, 200, 255, 0, 0, 0, 128], "RGBA")
    image.info.update(info)
    samples = [{"image": image, "mask": image}] * 100
    schema = {"image": "image", "mask": "mask"}
    converter.convert(samples, tmp_path / "a.beton", schema=schema, workers=2, parallel=parallel)
    stored = list(converter.open(tmp_path / "a.beton"))
    assert [each["image"].tolist() for each in stored] == [[[[255] * 3, second, [127] * 3]]] * 100
    assert [each["mask"].tolist() for each in stored] == [[[0, 1, 2]]] * 100
    assert (image.palette.mode, image.info) == ("RGBA", info)


def test_paths(tmp_path):
    path = write_files(tmp_path, {"a.png": encode(PIXELS, "PNG")}) / "a.png"
    found = cells(opened([(path, 0), (tmp_path / "gone.png", 1)]))["image"]
    assert found[0] == path.read_bytes()
    assert "gone.png" in str(found[1])
    for samples in ([{"image": str(path)}], [(str(path), 0)]):
        assert "schema=" in opened(samples).warnings[0]
    assert cells(opened([{"image": str(path)}], schema={"image": "image"})) == {"image": [path.read_bytes()]}


def test_json_loses_nothing():
    value = {
        "b": b"\xff",
        "when": datetime.date(2024, 2, 29),
        "by": {1: np.arange(2)},
        "t": (np.int8(1), None),
    }
    expected = {"b": {"$base64": "/w=="}, "when": "2024-02-29", "by": [[1, [0, 1]]], "t": [1, None]}
    assert cells(opened([{"meta": value}])) == {"meta": [expected]}


def test_an_exception_in_getitem_names_the_sample(tmp_path):
    class Flaky:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return {"x": 6 // index}

    with pytest.raises(SampleError, match=r"sample '0'.*ZeroDivisionError.*test_objects.py, line"):
        converter.convert(Flaky(), tmp_path / "out.beton")
    assert converter.convert(Flaky(), tmp_path / "out.beton", on_error="skip").skipped == 1
    assert [row["x"] for row in converter.open(tmp_path / "out.beton")] == [6, 3, 2]


def test_an_exception_in_a_generator_is_never_skipped(tmp_path):
    with pytest.raises(DataError, match=r"sample '400'.*ZeroDivisionError"):
        converter.convert((1 / (400 - n) for n in range(500)), tmp_path / "out.beton", on_error="skip")
    assert not (tmp_path / "out.beton").exists()


@pytest.mark.parametrize("origin", [{"x": [1]}, 3, lambda: [1], [], iter([]), [{}]])
def test_what_holds_no_samples_is_refused(origin):
    with pytest.raises(converter.ConverterError):
        opened(origin)


def test_an_empty_sequence_is_not_taken_for_a_spent_generator():
    with pytest.raises(DataError, match=r"The Pets has no samples\.$"):
        opened(Pets())
    with pytest.raises(DataError, match="read only once"):
        opened(iter([]))


def test_floats_are_an_image_only_if_that_loses_nothing():
    exact = PIXELS.transpose(2, 0, 1).astype("f4") / 255
    source = opened([(exact, 0), (exact[:1], 0)])
    assert cells(source)["image"] == [PIXELS.tolist(), PIXELS[:, :, 0].tolist()]
    assert "ToTensor" in source.warnings[0]
    normalised = opened([((exact - 0.5) / 0.25, 0)])
    assert cells(normalised)["image"] == [((exact - 0.5) / 0.25).tolist()]
    assert "stored exactly" in normalised.warnings[0]
    assert isinstance(cells(opened(late(exact, exact * 0.999)))["image"][-1], SampleError)


@pytest.mark.parametrize("shape", [(1, 12, 9), (12, 9, 1)])
def test_floats_of_one_channel_come_back_as_they_were(tmp_path, shape):
    grey = np.arange(108, dtype="f4").reshape(shape) / 255
    converter.convert([(grey, 0), (np.zeros_like(grey), 1)], tmp_path / "d.beton")
    np.testing.assert_array_equal(converter.open(tmp_path / "d.beton")[0]["image"], grey, strict=True)


@pytest.mark.needs("torch")
def test_pytorch():
    import torch
    from torch.utils import data

    images = torch.from_numpy(np.stack([picture(seed) for seed in range(3)])).permute(0, 3, 1, 2)
    dataset = data.TensorDataset(
        images / 255, torch.tensor([0, 1, 0]), torch.ones(3, 2, requires_grad=True).bfloat16()
    )
    dataset.classes = ["cat", "dog"]
    source = opened(data.Subset(dataset, [1, 2]))
    assert str(source.schema) == "image: image, label: class, label_2: array float32[2]"
    assert cells(source, [0]) == {"image": [picture(1).tolist()], "label": [1], "label_2": [[1, 1]]}

    class Stream(data.IterableDataset):
        def __len__(self):
            return 3

        def __iter__(self):
            return iter(images)

    assert cells(opened(Stream()))["image"] == [picture(seed).tolist() for seed in range(3)]
    with pytest.raises(UsageError, match="batches"):
        opened(data.DataLoader(dataset))


@pytest.mark.gluon
def test_gluon():
    from tests.judges import import_mxnet

    mx = import_mxnet()
    dataset = mx.gluon.data.ArrayDataset(
        mx.nd.array(PIXELS[None], dtype="uint8"), mx.nd.array([2], dtype="int32")
    )
    assert cells(opened(dataset)) == {"image": [PIXELS.tolist()], "label": [2]}
