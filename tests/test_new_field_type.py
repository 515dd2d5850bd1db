"""A field type that is defined here alone works with every reader, writer, loader and command."""

import dataclasses
import json
import struct

import numpy as np
import pytest

import converter
from converter.schema.types import FieldType
from tests.every_command import run_every_command
from tests.loaders.each import KINDS, Loading
from tests.readers.containers.files import write_hdf5, write_tfrecord
from tests.support import encode, write_files
from tests.test_contract import TARGETS


@dataclasses.dataclass
class Arrow:
    x0: float
    y0: float
    x1: float
    y1: float


class ArrowType(FieldType):
    name, value_class, lies_on_image = "arrow", Arrow, True

    def check(self, cell):
        numbers = dataclasses.astuple(cell) if isinstance(cell, Arrow) else cell
        if np.shape(numbers) != (4,):
            raise converter.SampleError("it is no arrow", "Give x0, y0, x1 and y1.")
        return Arrow(*map(float, numbers))

    def parse(self, text):
        return [float(number) for end in text.split("->") for number in end.split()]

    def pack(self, value):
        return struct.pack("<4d", *dataclasses.astuple(value))

    def unpack(self, data):
        return Arrow(*struct.unpack("<4d", data))

    def follow(self, value, move):
        return Arrow(*move.points(np.reshape(dataclasses.astuple(value), (2, 2))).ravel().tolist())


ARROWS = [Arrow(0, 8 + 2 * n, 24, 4 * n) for n in range(4)]
NUMBERS = [[float(number) for number in dataclasses.astuple(each)] for each in ARROWS]
TEXTS = ["{} {} -> {} {}".format(*each) for each in NUMBERS]
JPEGS = [encode(np.full((32, 48, 3), 50 * n, np.uint8)) for n in range(4)]
TYPED = {"fields": ["image", "gaze:arrow"]}


def objects(folder):
    return [{"image": jpeg, "gaze": arrow} for jpeg, arrow in zip(JPEGS, ARROWS, strict=True)], {}


def plain_values(folder):
    return zip(JPEGS, NUMBERS, strict=True), {"schema": {"image": "image", "gaze": "arrow"}}


def a_function(folder):
    return range(4), {"map": lambda n: {"image": JPEGS[n], "gaze": ARROWS[n]}}


def a_table(folder):
    rows = "".join(f"{n}.jpg,{text}\n" for n, text in enumerate(TEXTS))
    files = {f"{n}.jpg": jpeg for n, jpeg in enumerate(JPEGS)} | {"metadata.csv": f"file_name,gaze\n{rows}"}
    return write_files(folder / "in", files), TYPED


def hugging_face(folder):
    import datasets

    data = datasets.Dataset.from_dict({"image": JPEGS, "gaze": NUMBERS})
    data.cast_column("image", datasets.Image()).save_to_disk(folder / "in")
    return folder / "in", TYPED


def tfrecord(folder):
    rows = [{"image/encoded": jpeg, "gaze": text} for jpeg, text in zip(JPEGS, TEXTS, strict=True)]
    return write_tfrecord(folder / "in.tfrecord", rows), TYPED


def hdf5(folder):
    return write_hdf5(folder / "in.h5", {"image": JPEGS, "gaze": np.array(NUMBERS)}), TYPED


def arrows_in(path, **options):
    data = converter.open(path, **options)
    assert str(data.schema) == "image: image, gaze: arrow"
    return [sample["gaze"] for sample in data]


def halved(arrows):
    return [Arrow(*(np.array(dataclasses.astuple(each)) / 2)) for each in arrows]


@pytest.mark.parametrize("make", [objects, plain_values, a_function, a_table, hugging_face, tfrecord, hdf5])
def test_every_reader_gives_it_and_it_follows_its_image(tmp_path, make):
    source, options = make(tmp_path)
    converter.convert(source, tmp_path / "d.beton", max_side=24, **options)
    assert arrows_in(tmp_path / "d.beton") == halved(ARROWS)


@pytest.mark.parametrize("target", TARGETS)
def test_every_writer_keeps_it(tmp_path, target):
    (name, options), (source, typed) = TARGETS[target], a_table(tmp_path)
    converter.convert(source, tmp_path / name, **options, **typed)
    assert arrows_in(tmp_path / name) == ARROWS
    assert converter.verify(tmp_path / name, source=source).ok
    write_files(source, {"metadata.csv": (source / "metadata.csv").read_text().replace("24", "25")})
    assert not converter.verify(tmp_path / name, source=source).ok
    if target != "folder":
        converter.convert(objects(tmp_path)[0][::-1], tmp_path / name, append=True, allow_repeats=True)
        assert arrows_in(tmp_path / name) == ARROWS + ARROWS[::-1]


def test_beside_an_array_in_a_npy(tmp_path):
    converter.convert([{"features": np.ones(3), "gaze": each} for each in ARROWS], tmp_path / "d.npy")
    lines = (tmp_path / "d.fields.jsonl").read_text().splitlines()
    assert [ArrowType(None).from_json(json.loads(line)["gaze"]) for line in lines] == ARROWS


def test_options_and_errors(tmp_path):
    samples = objects(tmp_path)[0]
    with pytest.raises(converter.SampleError, match="sample '4': field 'gaze': it is no arrow"):
        converter.convert([*samples, {"image": JPEGS[0], "gaze": 7}], tmp_path / "d.rec")
    samples.append({"image": JPEGS[0], "gaze": None})
    assert arrows_in(samples, fill=f"gaze={TEXTS[1]}")[4] == ARROWS[1]
    assert arrows_in(samples, where="gaze is not None") == ARROWS
    assert len(converter.open([{"gaze": each} for each in ARROWS * 2], drop_duplicates=True)) == 4
    converter.convert(samples[:4], tmp_path / "d.rec")
    converter.convert(tmp_path / "d.rec", tmp_path / "e.rec", map=lambda sample: sample, max_side=24)
    assert arrows_in(tmp_path / "e.rec") == halved(ARROWS)
    with pytest.raises(converter.UsageError, match="returns 'gaze' as it was"):
        converter.convert(
            tmp_path / "d.rec", tmp_path / "f.rec", map=lambda s: {**s, "image": s["image"][9:]}
        )


def test_every_command(tmp_path):
    converter.convert(objects(tmp_path)[0], tmp_path / "in.beton")
    run_every_command(tmp_path / "in.beton", 4, tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_every_loader_batches_it_and_moves_it(tmp_path, kind):
    converter.convert(objects(tmp_path)[0], tmp_path / "d.beton")
    found = [arrow for _, arrow in Loading(kind, tmp_path / "d.beton", size=(16, 24), flip=1.0).samples()]
    assert found == [Arrow(24 - each.x0, each.y0, 24 - each.x1, each.y1) for each in halved(ARROWS)]
