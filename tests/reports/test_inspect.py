import json

import pytest

import converter
from tests import detection
from tests.readers.binary.files import JPEGS, convert, record, write_rec
from tests.support import ROOT, encode, picture, run_cli, write_files

SAMPLES = ROOT / "samples/data"


@pytest.mark.parametrize(
    ("name", "format"),
    [("shapes", "imagefolder"), ("shapes.rec", "recordio"), ("shapes.beton", "beton")],
)
def test_one_dataset_reads_alike_in_each_format(name, format):
    found = converter.inspect(SAMPLES / name)
    assert (found.format, found.samples, found.classes) == (format, 24, ["circle", "square", "triangle"])
    assert found.class_counts == {0: 8, 1: 8, 2: 8} and not found.class_counts_estimated
    assert found.images["image"].encodings == {"jpeg": 24} and repr(str(SAMPLES / name)) in found.code


def test_splits_are_described_together_or_alone(tmp_path):
    files = {
        "train/a/0.png": encode(picture(0, 10, 90), "PNG"),
        "train/b/1.jpg": JPEGS[1],
        "test/b/2.jpg": JPEGS[2],
    }
    found = converter.inspect(write_files(tmp_path, files))
    assert (found.samples, found.splits, found.class_counts) == (3, {"train": 2, "test": 1}, {0: 1, 1: 2})
    assert found.bytes >= sum(map(len, files.values())) and "split='train'" in found.code
    sizes = found.images["image"]
    assert (sizes.heights[::2], sizes.widths[::2], sizes.encodings) == (
        (10, 16),
        (24, 90),
        {"png": 1, "jpeg": 1},
    )
    assert converter.inspect(tmp_path, split="test").samples == 1


def test_a_large_dataset_is_sampled_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("converter.reports.sampling._LABELS_READ", 1000)
    write_rec(tmp_path / "data.rec", [record(-1 if n < 1000 else 4, n, b"text") for n in range(4000)])
    found = converter.inspect(tmp_path / "data.rec")
    assert found.class_counts == {-1: 1000, 4: 3000} and "4 (about 3,000); about 1,000 unlabelled" in str(
        found
    )


def test_bad_images_are_a_warning(tmp_path):
    found = converter.inspect(write_files(tmp_path, {"a.jpg": JPEGS[0], "b.jpg": JPEGS[1][:200]}))
    assert found.samples == 2 and "sample 'b.jpg'" in found.warnings[-1] and found.classes is None


def test_a_one_pass_iterable_is_not_counted():
    found = converter.inspect({"x": n} for n in range(5))
    assert found.samples is None and found.code is None and "uncounted" in str(found)


def test_the_command(tmp_path):
    folder = write_files(tmp_path / "in", {"\x1b[2J/0.jpg": JPEGS[0], "b/1.jpg": JPEGS[1]})
    path = convert(folder, tmp_path / "data.beton", size="8x12", shuffle=0)
    answer = json.loads(run_cli("inspect", path, "--json").stdout)
    assert (answer["format"], answer["samples"], answer["classes"]) == ("beton", 2, ["\x1b[2J", "b"])
    assert [(each["name"], each["type"]) for each in answer["fields"]] == [
        ("image", "image"),
        ("label", "class"),
    ]
    assert answer["bytes"] == path.stat().st_size
    shown = run_cli("inspect", path).stdout
    assert (
        "--size 8x12" in shown and "--shuffle 0" in shown and "ffcv.loader(" in shown and "\x1b" not in shown
    )


def test_the_loading_code_repeats_the_options_that_the_labels_depend_on():
    data = ROOT / "samples/data"
    code = converter.inspect(data / "xrays", labels=data / "xrays.csv").code
    assert f"labels={[str(data / 'xrays.csv')]!r}" in code


def test_a_npy_of_ours_is_an_array_whose_side_files_are_named(tmp_path):
    converter.convert([{"vector": [1.0, 2.0]}], tmp_path / "a.npy", fields=["vector:array"])
    data = converter.open(tmp_path / "a.npy")
    assert data[0]["data"].tolist() == [1.0, 2.0] and "a.keys.txt" in data.warnings[0]


def test_several_splits_show_only_the_options_that_they_share(tmp_path):
    for split in ("train", "val"):
        converter.convert(SAMPLES / "shapes", tmp_path / split, to="imagefolder", val_share=0.25, split=split)
    assert converter.inspect(tmp_path).options == {"val_share": 0.25}
    assert converter.inspect(tmp_path, split="val").options == {"val_share": 0.25, "split": "val"}


@pytest.mark.parametrize("name", ["a.rec", "a.beton"])
def test_objects_are_counted_by_class(name, tmp_path):
    converter.convert(detection.samples([0, 0, 2], [], [2]), tmp_path / name, schema=detection.SCHEMA)
    found = converter.inspect(tmp_path / name)
    assert found.class_counts == {0: 2, 2: 2} and not found.class_counts_estimated
    assert "3: red (2), green (0), blue (2); 4 objects in all" in str(found)
    assert converter.audit(tmp_path / name).datasets[0].class_counts == {"red": 1, "green": 0, "blue": 2}
