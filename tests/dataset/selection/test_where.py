"""`--where`."""

import numpy as np
import pytest
from PIL import Image

import converter
from converter import Field
from converter.storage.formats.image_size import size_in_head
from tests import detection
from tests.dataset.selection.tools import DATA, column, keys, rows
from tests.support import decode, encode, picture, run_cli, write_files

SCHEMA = [Field("label", "class", classes=("cat", "dog", "é")), Field("meta", "json")]
ROWS = rows(
    id=[0, 1, 2, 3],
    score=[float(np.float32(0.7)), 0.2, None, 0.9],
    kind=["a", "b", "ab", None],
    label=[0, 1, 2, -1],
    good=[True, False, True, False],
    vector=[np.array([n, 1]) for n in range(4)],
    meta=[{"size": 1, "tags": ["x"]}, {"size": 5, "a b": 2}, {"size": None}, None],
    **{"class": list("pqrs"), "my name": [3, 2, 1, 0]},
)


def passing(expression, source=ROWS, **options):
    options = {"schema": SCHEMA, "fields": ["id", "label"]} | options
    return column(converter.open(source, where=expression, **options), "id")


@pytest.mark.parametrize(
    ("expression", "ids"),
    [
        ("score >= 0.7", [0, 3]),
        ("score in (0.7, 5)", [0]),
        ("not score >= 0.7", [1]),
        ("score is None or kind is None", [2, 3]),
        ("score >= 0.5 and kind != 'b'", [0]),
        ("score > 5 or id == 2", [2]),
        ("0 < id <= 2", [1, 2]),
        ("id % 2 == 1 and -id < -1", [3]),
        ("6 / id > 2", [1, 2]),
        ("abs(id - 2) == 1 and min(id, 2) == 2", [3]),
        ("good", [0, 2]),
        ("good == False", [1, 3]),
        ("'a' in kind and len(kind) == 2", [2]),
        ("kind not in ['a', 'ab']", [1]),
        ("label == 'dog'", [1]),
        ("label in ('cat', 'e\u0301')", [0, 2]),
        ("label != 'cat'", [1, 2]),
        ("label is None", [3]),
        ("label >= 1", [1, 2]),
        ("vector[0] > vector[-1] and sum(vector) < 4", [2]),
        ("3 in vector", [3]),
        ("meta.size > 2", [1]),
        ("meta.size * 2 == 2 or meta.size is None", [0, 2, 3]),
        ("vector[0] in (0, 3) and 0.7 == score", [0]),
        ("'x' in meta.tags or meta['a b'] == 2", [0, 1]),
        ("`class` == 'q' or `my name` == 0 or kind == '`'", [1, 3]),
        (["id > 0", "good"], [2]),
    ],
)
def test_what_passes(expression, ids):
    assert passing(expression) == passing(expression, iter(ROWS)) == ids


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("scor > 1", "not a field. Did you mean 'score'"),
        ("label == cow", "Put quotes around a text"),
        ("label == 'cow'", "'cow', which is not a class"),
        ("label in ('cat', 'cow')", "'cow', which is not a class"),
        ("label < 'dog'", "no order"),
        ("score == 'high'", "cannot compare 'score', which is a number"),
        ("kind > 3", "cannot compare 'kind', which is text"),
        ("kind in (1, 2)", "cannot compare"),
        ("vector > 1", "which is a list"),
        ("score", "needs a condition"),
        ("kind * 1000 == 'a'", "needs a number"),
        ("score.width > 1", "no such part"),
        ("meta.sise > 1 or good", "'meta.sise', which no sample has"),
        ("id = 1", "Compare with =="),
        ("id > 0 & good", "cannot use"),
        ("id ** 2 > 1", "cannot use"),
        ("print(id)", "cannot use"),
        ("kind.upper() == 'A'", "cannot use"),
        ("[each for each in vector]", "cannot use"),
        ("not " * 200 + "good", "nested|not an expression"),
        ("", "not an expression"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_expression_is_refused_before_any_work(expression, complaint, tmp_path):
    with pytest.raises(converter.UsageError, match=complaint):
        converter.convert(ROWS, tmp_path / "a.beton", schema=SCHEMA, where=expression)
    assert not list(tmp_path.iterdir())


def test_close_numbers_stay_apart():
    source = rows(id=[0, 1], time=[1.7e9, 1.7e9 + 1], score=[0.5, 0.50000001])
    assert passing(["time > 1.7e9", "score > 0.5"], source, schema=None, fields=None) == [1]


def test_a_fill_comes_first_and_nothing_left_is_an_error():
    assert passing("kind == 'z'", fields=["id", "kind"], fill="kind=z") == [3]
    with pytest.raises(converter.DataError, match="No sample is left after --where"):
        passing("id > 9")


def test_a_number_is_not_compared_with_classes_that_are_named_by_other_numbers():
    options = {"schema": [Field("label", "class", classes=("1", "10", "2")), SCHEMA[1]]}
    with pytest.raises(converter.UsageError, match="Put quotes"):
        passing("label == 2", **options)
    assert passing("label == '2'", **options) == [2]


def test_joined_sources_and_an_endless_one():
    sources = [converter.open(ROWS, schema=SCHEMA)] * 2
    assert passing("kind == 'b'", sources, schema=None) == [1, 1]
    endless = ({"id": number} for number in range(10**12))
    assert passing("id % 1000 == 7", endless, schema=None, fields=None, limit=2) == [7, 1007]


def test_boxes_are_counted_after_keep_class():
    def ids(expression, **options):
        data = converter.open(detection.samples(), schema=detection.SCHEMA, where=expression, **options)
        return column(data, "image_id")

    assert ids("'blue' in labels") == [0, 2] and ids("len(boxes) == 0") == [1]
    assert ids("labels[0] == 'green'") == [3] and ids("boxes[0][2] == 16 and max(iscrowd) > 1") == [0]
    assert ids("len(boxes) == 1", keep_class="green,blue") == [2, 3]


@pytest.mark.parametrize("form", [list, iter])
def test_a_sample_on_which_it_cannot_be_decided_is_bad(form, tmp_path):
    source = rows(id=[0, 1, 2], meta=[{"size": 3}, {"size": "large"}, {"size": 0}])
    options = {"where": "meta.size > 1", "fields": ["id"], "schema": SCHEMA[1:]}
    with pytest.raises(converter.SampleError, match=r"sample '1'.*--where cannot be decided.*'large'"):
        converter.convert(form(source), tmp_path / "a.beton", **options)
    report = converter.convert(form(source), tmp_path / "a.beton", on_error="skip", **options)
    assert (report.samples, report.skipped) == (1, 1)


def _turned(format, padding=0):
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "x" * padding
    return encode(picture(0, 30, 20), format, exif=exif)


FILES = {
    "wide.jpg": encode(picture(0, 20, 30)),
    "wide-progressive.jpg": encode(picture(0, 20, 30), progressive=True),
    "wide-turned.jpg": _turned("JPEG"),
    "wide-turned-long.jpg": _turned("JPEG", 30_000),
    "wide-turned-too.png": _turned("PNG"),
    "wide-png.png": encode(picture(0, 20, 30), "PNG"),
    "wide-webp.webp": encode(picture(0, 20, 30), "WEBP"),
    "tall.jpg": encode(picture(0, 30, 20)),
    "square.png": encode(picture(0, 20, 20), "PNG"),
}


@pytest.mark.parametrize("name", ["in", "a.beton", "a.rec", "a.parquet"])
def test_sizes_are_the_upright_ones(name, tmp_path):
    write_files(tmp_path / "in", FILES)
    if name != "in":
        converter.convert(tmp_path / "in", tmp_path / name)
    data = converter.open(tmp_path / name, where="image.width == 30 and image.height == 20")
    assert keys(data) == sorted(name for name in FILES if name.startswith("wide"))


def test_a_head_gives_the_right_size_or_none():
    for name, data in FILES.items():
        size = (20, 30) if name.startswith("wide") else decode(data).shape[:2]
        assert {size_in_head(data[:end]) for end in range(0, len(data) + 1, 1 + len(data) // 2000)} <= {
            None,
            size,
        }


def test_only_the_start_of_a_jpeg_is_read(tmp_path, monkeypatch):
    folder = write_files(tmp_path, {name: data for name, data in FILES.items() if name.endswith(".jpg")})
    monkeypatch.setattr("converter.dataset.selection.where.sizes.sizes_of_cells", None)
    assert len(converter.open(folder, where="image.width > image.height")) == 4


def test_the_choices_work_on_a_job_and_are_verified(tmp_path):
    write_files(tmp_path, {"in/square/broken.jpg": b"no image", "wanted.txt": "square\ncircle\n"})
    write_files(
        tmp_path / "in",
        {str(each.relative_to(DATA / "shapes")): each.read_bytes() for each in DATA.glob("shapes/*/*")},
    )
    write_files(tmp_path, {"out.txt": "circle/00.jpg\n"})
    lists = ["--keep-class", "wanted.txt", "--exclude-keys", "out.txt"]
    choices = [*lists, "--where", "image.width > 1", "--per-class", "9", "--on-error", "skip"]
    run_cli("plan", "in", "job.beton", "--job", "job", "--parts", "2", *choices, cwd=tmp_path)
    for part in range(2):
        converter.work(tmp_path / "job", part)
    report = converter.assemble(tmp_path / "job")
    assert (report.samples, report.skipped) == (15, 1)
    run_cli("convert", "in", "local.beton", *choices, cwd=tmp_path)
    stored = (tmp_path / "local.beton").read_bytes()
    assert stored == (tmp_path / "job.beton").read_bytes() and str(tmp_path).encode() not in stored

    given = {"keep_class": tmp_path / "wanted.txt", "exclude_keys": tmp_path / "out.txt"}
    assert converter.verify(tmp_path / "job.beton", source=tmp_path / "in", **given).ok
    for name in given:
        with pytest.raises(converter.UsageError, match=f"Give --{name.replace('_', '-')} again"):
            converter.verify(tmp_path / "job.beton", source=tmp_path / "in", **given | {name: None})
