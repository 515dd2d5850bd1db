"""`--per-class`, `--exclude-keys`, and `--keep-class` from a file."""

from collections import Counter

import pytest

import converter
from converter import Field
from converter.writers.beton import BetonWriter
from tests import detection
from tests.dataset.selection.tools import DATA, column, keys, rows
from tests.support import run_cli, write_files

SHAPES = DATA / "shapes"
LABELS = [0] * 200 + [1] * 50 + [2] * 3
ROWS = rows(id=range(len(LABELS)), label=LABELS)


@pytest.mark.parametrize(("amount", "counts"), [(5, [5, 5, 3]), ("10%", [20, 5, 1]), ("0.5%", [1, 1, 1])])
def test_each_class_gets_its_number_or_share(amount, counts):
    for source in (ROWS, iter(ROWS)):
        data = converter.open(source, per_class=amount)
        assert list(Counter(column(data, "label")).values()) == counts
        assert bool(data.warnings) == (amount == 5)


def test_subsets_are_seeded_and_nested_and_come_after_the_filters():
    def ids(**options):
        return set(column(converter.open(ROWS, **options), "id"))

    assert ids(per_class="10%") < ids(per_class="50%") != ids(per_class="50%", seed=1)
    assert len(ids(per_class=10, where="id % 2 == 0")) == 22
    for split in ("train", "val"):
        assert ids(per_class=2, val_share=0.5, split=split) < ids(val_share=0.5, split=split)


def test_a_share_needs_no_label_and_a_number_does():
    assert len(converter.open(ROWS, fields=["id"], per_class="10%")) == 25
    with pytest.raises(converter.UsageError, match="--per-class N needs a label"):
        converter.open(ROWS, fields=["id"], per_class=3)


@pytest.mark.parametrize("amount", [0, "0%", "101%", 0.01, "0.5", True, "ten"])
def test_a_wrong_amount_is_refused(amount):
    with pytest.raises(converter.UsageError, match="--per-class cannot be"):
        converter.open(ROWS, per_class=amount)


def test_every_class_of_objects_gets_its_images():
    source = detection.samples(*[[0]] * 20, *[[0, 1]] * 10, *[[1, 2]] * 10)
    for seed in range(3):
        found = column(converter.open(source, schema=detection.SCHEMA, per_class=4, seed=seed), "labels")
        assert len(found) <= 12 and all(sum(label in each for each in found) >= 4 for label in range(3))
    assert len(converter.open(source, schema=detection.SCHEMA, per_class="10%")) == 4


def test_excluded_keys_are_left_out_and_unknown_ones_are_named(tmp_path):
    every = keys(converter.open(SHAPES))
    write_files(tmp_path, {"out.txt": f"{every[0]}\r\n{SHAPES}/{every[5]}\r\nnowhere.jpg\r\n"})
    report = converter.convert(SHAPES, tmp_path / "a.rec", exclude_keys=tmp_path / "out.txt")
    assert keys(converter.open(tmp_path / "a.rec")) == every[1:5] + every[6:]
    assert "1 of the keys in --exclude-keys: 'nowhere.jpg'" in report.warnings[0]
    result = converter.verify(tmp_path / "a.rec", source=SHAPES)
    assert result.ok and "made with --exclude-keys" in result.warnings[0]


def test_classes_come_from_a_file_but_a_name_stays_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"two.txt": "triangle\ncircle\n", "circle": "square\n"}))
    data = converter.open(SHAPES, keep_class="two.txt", classes="two.txt")
    assert (data.classes, Counter(column(data, "label"))) == (["triangle", "circle"], {0: 8, 1: 8})
    assert [
        set(column(converter.open(SHAPES, keep_class=each), "label")) for each in ("circle", "./circle")
    ] == [{0}, {1}]
    schema = [Field("label", "class", classes=(".txt", ".csv", "x"))]
    assert len(converter.open(ROWS, schema=schema, keep_class=".csv")) == 50
    with pytest.raises(converter.UsageError, match="A file of names must exist"):
        converter.open(SHAPES, keep_class="tow.txt")


@pytest.mark.parametrize(
    ("option", "lines"),
    [("keep_class", ("circle", "square")), ("exclude_keys", ("circle/00.jpg", "circle/01.jpg"))],
)
@pytest.mark.parametrize("is_edited", [False, True])
def test_work_is_resumed_only_while_a_list_stays_the_same(option, lines, is_edited, tmp_path, monkeypatch):
    options = {option: write_files(tmp_path, {"list.txt": lines[0]}) / "list.txt", "per_class": "50%"}
    with monkeypatch.context() as broken:
        broken.setattr(BetonWriter, "finish", None)
        with pytest.raises(TypeError):
            converter.convert(SHAPES, tmp_path / "a.beton", where="image.width > 1", **options)
    write_files(tmp_path, {"list.txt": lines[is_edited]})
    report = converter.convert(SHAPES, tmp_path / "a.beton", where="image.width > 1", **options)
    assert report.resumed == (0 if is_edited else report.samples)


def test_a_job_file_and_the_looking_commands_take_the_filters(tmp_path):
    job = f'source = "{SHAPES}"\ndest = "a.rec"\nkeep-class = "one.txt"\n'
    write_files(tmp_path, {"one.txt": "circle\n", "job.toml": job})
    assert converter.convert(**converter.read_job_file(tmp_path / "job.toml")).samples == 8
    assert "8 samples" in run_cli("inspect", SHAPES, "--where", "label == 'circle'").stdout
    assert "3 samples" in run_cli("preview", SHAPES, tmp_path / "a.png", "--per-class", "1").stdout
