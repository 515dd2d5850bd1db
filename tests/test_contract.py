"""Every reader with every writer: each sample's pixels, label and text come back as they went in."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import converter
from tests.judges import ffcv_rows, ffcv_text, gluon_rows, import_mxnet
from tests.readers.containers.files import write_hdf5, write_lmdb, write_tfrecord
from tests.support import decode, encode, mean_error, picture, run_cli, write_files

CLASSES = ["ant", "bee", "cat"]
LABELS = [0, 0, 0, 1, 1, 2, 2]
TEXTS = ["a long first caption " * 9, "", "naïve café", "图像 🐝", "007", 'a "quote", a\ttab', "x"]
SIZES = [(40, 56), (56, 40), (48, 48), (33, 71), (40, 56), (64, 17), (40, 56)]
JPEGS = [encode(picture(seed, *size)) for seed, size in enumerate(SIZES)]
PIXELS = [decode(jpeg) for jpeg in JPEGS]
NAMES = [f"{CLASSES[label]}/{number}.jpg" for number, label in enumerate(LABELS)]
# FFCV decodes with the fast DCT. Two different samples are ten times further apart than this.
DECODER_NOISE = 2.0


@dataclass
class Case:
    source: object
    labels: bool = True
    classes: bool = True
    texts: bool = True
    keeps_jpegs: bool = True


def class_folders(folder):
    return Case(write_files(folder / "images", dict(zip(NAMES, JPEGS, strict=True))), texts=False)


def flat_folder(folder):
    files = {f"{number}.jpg": jpeg for number, jpeg in enumerate(JPEGS)}
    return Case(write_files(folder / "images", files), labels=False, classes=False, texts=False)


def captioned_folders(folder):
    rows = [
        json.dumps({"file_name": name, "label": name[:3], "text": text})
        for name, text in zip(NAMES, TEXTS, strict=True)
    ]
    root = write_files(class_folders(folder).source, {"metadata.jsonl": "\n".join(rows)})
    return Case(root)


def bare_recordio(folder):
    content = b""
    for number, (label, jpeg) in enumerate(zip(LABELS, JPEGS, strict=True)):
        record = struct.pack("<IfQQ", 0, label, number, 0) + jpeg
        content += struct.pack("<II", 0xCED7230A, len(record)) + record + bytes(-len(record) % 4)
    return Case(write_files(folder, {"bare.rec": content}) / "bare.rec", classes=False, texts=False)


def hugging_face_dataset():
    import datasets

    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=CLASSES),
        "text": datasets.Value("string"),
    }
    columns = {"image": [{"bytes": jpeg, "path": None} for jpeg in JPEGS], "label": LABELS, "text": TEXTS}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def saved_dataset(folder):
    hugging_face_dataset().save_to_disk(folder / "saved", num_shards=2)
    return Case(folder / "saved")


def parquet_file(folder):
    hugging_face_dataset().to_parquet(folder / "rows.parquet", batch_size=3)
    return Case(folder / "rows.parquet")


def tfrecord_shards(folder):
    rows = zip(JPEGS, LABELS, TEXTS, strict=True)
    records = [
        {"image/encoded": jpeg, "image/class/label": n + 1, "image/class/text": CLASSES[n], "text": text}
        for jpeg, n, text in rows
    ]
    write_tfrecord(folder / "shards/a-00000-of-00002", records[:3])
    return Case(write_tfrecord(folder / "shards/a-00001-of-00002", records[3:]).parent)


def hdf5_file(folder):
    datasets = {"images": JPEGS, "labels": LABELS, "text": TEXTS}
    return Case(write_hdf5(folder / "rows.h5", datasets, {"classes": CLASSES}))


def lmdb_folder(folder):
    return Case(write_lmdb(folder / "photos", dict(zip(NAMES, JPEGS, strict=True))), texts=False)


def live_dataset(folder):
    return Case(hugging_face_dataset())


def iterable_dataset(folder):
    return Case(hugging_face_dataset().to_iterable_dataset())


def list_of_dicts(folder):
    rows = zip(PIXELS, LABELS, TEXTS, strict=True)
    samples = [
        {"image": Image.fromarray(pixels), "label": label, "text": text} for pixels, label, text in rows
    ]
    return Case(samples, classes=False, keeps_jpegs=False)


def generator_of_tuples(folder):
    return Case((row for row in zip(PIXELS, LABELS, TEXTS, strict=True)), classes=False, keeps_jpegs=False)


TARGETS = {
    "beton": ("out.beton", {}),
    "recordio": ("out.rec", {}),
    "parquet": ("out.parquet", {}),
    "webdataset": ("out.tar", {}),
    "folder": ("out", {"to": "folder"}),
}


def our_own(target):
    def make(folder):
        name, options = TARGETS[target]
        converter.convert(hugging_face_dataset(), folder / "first" / name, **options)
        return Case(folder / "first" / name)

    make.__name__ = f"our_{target}"
    return make


ON_DISK = [class_folders, flat_folder, captioned_folders, bare_recordio, saved_dataset, parquet_file]
CONTAINERS = [tfrecord_shards, hdf5_file, lmdb_folder]
LIVE = [live_dataset, iterable_dataset, list_of_dicts, generator_of_tuples]
SOURCES = [*ON_DISK, *CONTAINERS, *LIVE, *map(our_own, TARGETS)]
every_source = pytest.mark.parametrize("make", SOURCES, ids=lambda make: make.__name__)
main_sources = pytest.mark.parametrize(
    "make", [class_folders, bare_recordio, saved_dataset], ids=lambda make: make.__name__
)


def check_opened(case, path):
    data = converter.open(path)
    assert len(data) == len(JPEGS)
    assert set(data.schema.names) == {"image"} | ({"label"} if case.labels else set()) | (
        {"text"} if case.texts else set()
    )
    assert data.classes == (CLASSES if case.classes else None)
    for index, sample in enumerate(data):
        assert mean_error(sample["image"], PIXELS[index]) <= (0.5 if case.keeps_jpegs else 0)
        assert sample.get("label") == (LABELS[index] if case.labels else None)
        assert sample.get("text") == (TEXTS[index] if case.texts else None)


def check_in_ffcv(case, path, **options):
    rows = ffcv_rows(path, **options)
    assert sorted(row["#"] for row in rows) == list(range(len(JPEGS)))
    for row in rows:
        index = row["#"]
        assert mean_error(row["image"], PIXELS[index]) <= (DECODER_NOISE if case.keeps_jpegs else 0)
        assert ("label" in row, "text" in row) == (case.labels, case.texts)
        if case.labels:
            assert row["label"].tolist() == [LABELS[index]]
        if case.texts:
            assert ffcv_text(row["text"]) == TEXTS[index]


def check_in_gluon(case, path):
    rows = gluon_rows(path)
    labels = LABELS if case.labels else [0] * len(JPEGS)
    assert [label for _, label in rows] == labels
    for (pixels, _), expected in zip(rows, PIXELS, strict=True):
        assert mean_error(pixels, expected) <= (DECODER_NOISE if case.keeps_jpegs else 0)

    batches = import_mxnet().io.ImageRecordIter(
        path_imgrec=str(path),
        data_shape=(3, 16, 16),
        batch_size=len(JPEGS),
        preprocess_threads=1,
        verbose=False,
    )
    batch = next(iter(batches))
    assert batch.label[0].asnumpy().tolist() == labels
    for crop, expected in zip(batch.data[0].asnumpy(), PIXELS, strict=True):
        top, left = ((side - 16) // 2 for side in expected.shape[:2])
        assert (
            mean_error(crop.transpose(1, 2, 0), expected[top : top + 16, left : left + 16]) <= DECODER_NOISE
        )
    check_opened(case, path)


@every_source
@pytest.mark.parametrize("target", TARGETS)
def test_open_gives_back_the_source(make, target, tmp_path):
    case = make(tmp_path)
    name, options = TARGETS[target]
    report = converter.convert(case.source, tmp_path / name, **options)
    assert (report.samples, report.skipped) == (len(JPEGS), 0)
    check_opened(case, tmp_path / name)
    if case.keeps_jpegs:
        assert report.counts["kept"] == len(JPEGS)


@pytest.mark.ffcv
@every_source
def test_stock_ffcv_reads_it(make, tmp_path):
    case = make(tmp_path)
    converter.convert(case.source, tmp_path / "out.beton")
    from ffcv.loader import OrderOption

    check_in_ffcv(case, tmp_path / "out.beton")
    check_in_ffcv(case, tmp_path / "out.beton", os_cache=False, order=OrderOption.QUASI_RANDOM, seed=1)


@pytest.mark.gluon
@every_source
def test_stock_gluon_reads_it(make, tmp_path):
    case = make(tmp_path)
    converter.convert(case.source, tmp_path / "out.rec")
    check_in_gluon(case, tmp_path / "out.rec")


@pytest.mark.ffcv
@main_sources
def test_command_line_to_compiled_ffcv(make, tmp_path):
    case = make(tmp_path)
    run_cli("convert", case.source, tmp_path / "out.beton")
    check_in_ffcv(case, tmp_path / "out.beton", compiled=True, os_cache=make is not saved_dataset)


@pytest.mark.gluon
@main_sources
def test_command_line_to_gluon(make, tmp_path):
    case = make(tmp_path)
    run_cli("convert", case.source, tmp_path / "out.rec")
    check_in_gluon(case, tmp_path / "out.rec")


def test_a_tour_of_all_formats_returns_the_same_files(tmp_path):
    source = captioned_folders(tmp_path).source
    for name in ("a.beton", "b.rec", "c.parquet", "d.tar"):
        converter.convert(source, tmp_path / name)
        source = tmp_path / name
    converter.convert(source, tmp_path / "back", to="folder")

    rows = [json.loads(line) for line in (tmp_path / "back/metadata.jsonl").read_text().splitlines()]
    assert [(tmp_path / "back" / row["file_name"]).read_bytes() for row in rows] == JPEGS
    assert [row["text"] for row in rows] == TEXTS
    check_opened(Case(None), tmp_path / "back")


def real_samples(name, root):
    """The images and labels of a real dataset, read without the product."""
    if name == "hf/pusht/train":
        import pyarrow as pa

        table = pa.ipc.open_stream(next((root / name).glob("*.arrow")).read_bytes()).read_all()
        return [cell["bytes"] for cell in table["observation.image"].to_pylist()], None, table
    paths = sorted(map(str, (root / name).rglob("*.jpg")))
    classes = sorted({Path(path).parent.name for path in paths})
    labels = [classes.index(Path(path).parent.name) for path in paths] if name == "photos" else None
    return [Path(path).read_bytes() for path in paths], labels, None


real_datasets = pytest.mark.parametrize("name", ["photos", "camera", "hf/pusht/train"])


def close_to(pixels, file):
    return mean_error(pixels[::5, ::5], decode(file)[::5, ::5]) <= DECODER_NOISE


@pytest.mark.ffcv
@real_datasets
def test_real_datasets_in_ffcv(name, shared_data, tmp_path):
    images, labels, table = real_samples(name, shared_data)
    run_cli("convert", shared_data / name, tmp_path / "out.beton")
    rows = ffcv_rows(tmp_path / "out.beton", os_cache=False, batch_size=1)
    stored = [list(row.values())[1:] for row in rows]
    assert all(close_to(values[0], image) for values, image in zip(stored, images, strict=True))
    if labels:
        assert [row["label"].item() for row in rows] == labels
    for position, column in enumerate(table.columns[1:] if table else [], start=1):
        expected = np.array(column.to_pylist()).reshape(len(rows), -1)
        assert np.array_equal([values[position] for values in stored], expected)


@pytest.mark.gluon
@real_datasets
def test_real_datasets_in_gluon(name, shared_data, tmp_path):
    images, labels, table = real_samples(name, shared_data)
    run_cli("convert", shared_data / name, tmp_path / "out.rec")
    rows = gluon_rows(tmp_path / "out.rec")
    assert all(close_to(pixels, image) for (pixels, _), image in zip(rows, images, strict=True))
    assert [label for _, label in rows] == (labels or [0] * len(rows))
    samples = list(converter.open(tmp_path / "out.rec")) if table else []
    for column in table.column_names[1:] if table else []:
        assert np.array_equal([sample[column] for sample in samples], table[column].to_pylist())
