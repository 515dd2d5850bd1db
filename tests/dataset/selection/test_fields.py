import math
import pickle

import numpy as np
import pytest

import converter
from converter import DataError, Field, SampleError, UsageError
from tests.dataset.selection.tools import DATA, column, rows, shaped
from tests.support import encode, picture

AWKWARD = {"a.b": [1], "x:int": [2], "Lung Opacity": [3], "p=q": [4], "u,v": [5], "Id": [6], "ID": [7]}


def test_choose_order_and_rename():
    data = shaped({"a": [1], "b": ["x"], "c": [0.5]}, "c", "z=a", "again=a")
    assert list(data[0].items()) == [("c", 0.5), ("z", 1), ("again", 1)]


@pytest.mark.parametrize(
    ("spec", "sample"),
    [
        ("a.b", {"a.b": 1}),
        ("x:int", {"x:int": 2}),
        ("y=x:int:text", {"y": "2"}),
        ("y = lung  opacity : float", {"y": 3.0}),
        ("lung_opacity", {"lung_opacity": 3}),
        ("p=q", {"p=q": 4}),
        ("y=p=q", {"y": 4}),
        ("y=u,v", {"y": 5}),
        ("y=ID", {"y": 7}),
    ],
)
def test_column_names_may_hold_anything(spec, sample):
    assert shaped(AWKWARD, spec)[0] == sample


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("y=Lung Opacty", "Did you mean 'Lung Opacity'.*columns are 'a.b', 'x:int'"),
        ("y=a.b,nope", "names 'nope'"),
        ("y=id", "any of 'Id', 'ID'"),
        ("y=ID:number", "unknown type 'number'"),
        ("=ID", "no name"),
        ("y=ID..a.b", "backwards"),
        ("y=ID,ID", "twice"),
        ("ID:image", "cannot become image"),
    ],
)
def test_a_wrong_field_names_the_choices(spec, words):
    with pytest.raises(UsageError, match=words):
        shaped(AWKWARD, spec)


def test_a_bare_pattern_takes_the_remaining_columns():
    data = shaped({"a": [1], "b": [2], "c": [3]}, "*", "label=b:text")
    assert data[0] == {"a": 1, "c": 3, "label": "2"}


@pytest.mark.parametrize(
    ("cells", "kind", "described", "expected"),
    [
        (["007", " -2 ", "3.0"], "int", "int", [7, -2, 3]),
        (["9007199254740993"], "int", "int", [2**53 + 1]),
        (["1e3", "-.5"], "float", "float", [1000.0, -0.5]),
        (["Yes", "false", "1"], "bool", "bool", [True, False, True]),
        ([7, -1], "text", "text", ["7", "-1"]),
        ([0.1], "text", "text", ["0.1"]),
        ([2**24 + 1], "float32", "float", [2.0**24]),
        (["é"], "bytes", "bytes", [b"\xc3\xa9"]),
        (['{"a": 1}'], "json", "json", [{"a": 1}]),
        ([[1, 2]], "json", "json", [[1, 2]]),
        ([[1, 2]], "uint8", "array uint8[2]", [[1, 2]]),
        ([[3], [4]], "int", "int", [3, 4]),
        ([3, 4], "array", "array int64[1]", [[3], [4]]),
        (["[1, 2.5]"], "float32", "array float32[2]", [[1, 2.5]]),
        ([[1], [], [2, 3]], "ragged", "ragged int64[*]", [[1], [], [2, 3]]),
        ([[1], [2, 3]], "ragged:float16", "ragged float16[*]", [[1], [2, 3]]),
        ([[[1, 2, 3, 4]], []], "xywh", "ragged float32[*, 4]", [[[1, 2, 3, 4]], []]),
        ([[1, 2, 3, 4]], "xyxy", "ragged float32[*, 4]", [[[1, 2, 3, 4]]]),
    ],
)
def test_retyping(cells, kind, described, expected):
    data = shaped({"x": cells}, f"x:{kind}")
    assert str(data.schema) == f"x: {described}"
    assert column(pickle.loads(pickle.dumps(data)), "x") == expected


@pytest.mark.parametrize(
    ("cells", "kind", "words"),
    [
        (["1", "one"], "int", "'one' is not a number"),
        (["1", "1_000"], "int", "not a number"),
        (["1", " "], "int", "--fill x="),
        ([1.0, 2.5], "int", "2.5 is not a whole number"),
        ([[1], [300]], "uint8", "300 does not fit uint8"),
    ],
)
def test_retyping_changes_no_value(cells, kind, words):
    with pytest.raises(SampleError, match=f"sample '1': field 'x'.*{words}"):
        column(shaped({"x": cells}, f"x:{kind}"), "x")


def test_box_layouts_are_converted():
    schema = [Field("b", "ragged", "float32", (-1, 4), boxes="xywh")]
    data = shaped({"b": [np.array([[1, 2, 10, 20]], np.float32)]}, "b:xyxy", schema=schema)
    assert (data.schema["b"].boxes, column(data, "b")) == ("xyxy", [[[1, 2, 11, 22]]])


def test_a_path_into_json():
    objects = [{"bbox": [[0, 0, 2, 2]], "id": 1}, {"bbox": [], "id": 2}]
    people = [[{"name": "a"}, {"name": "b"}], []]
    data = shaped(
        {"objects": objects, "p": people},
        "boxes=objects.bbox:xywh",
        "objects.id:int",
        "n=p.name",
        "o=p.0.name",
    )
    assert column(data, "boxes") == [[[0, 0, 2, 2]], []]
    assert column(data, "objects.id") == [1, 2]
    assert (column(data, "n"), column(data, "o")) == ([["a", "b"], []], ["a", None])
    with pytest.raises(UsageError, match=r"nothing at 'box'.*'bbox', 'id'"):
        shaped({"objects": objects}, "objects.box")


@pytest.mark.parametrize("columns", ["f1,f2,f3", "f1..f3", "f?", "F*", "f1, f2..f3"])
def test_gathering(columns):
    data = shaped({"id": [5, 6], "f1": [1, None], "f2": [-1.0, 0.5], "f3": ["", "2"]}, f"label={columns}")
    assert (str(data.schema), data.classes) == ("label: array float32[3]", ["f1", "f2", "f3"])
    np.testing.assert_array_equal(column(data, "label"), [[1, -1, math.nan], [math.nan, 0.5, 2]])


def test_gathered_blanks_are_counted_or_filled(tmp_path):
    table = rows(a=[1, None, 0], b=[None, -1, 1])
    report = converter.convert(table, tmp_path / "a.beton", fields=["label=a,b"], shuffle=0)
    assert report.counts["nulls_as_nan"] == 2
    assert column(converter.open(table, fields=["y=a,b:int8"], fill="y=0"), "y") == [[1, 0], [0, -1], [0, 1]]


def test_gathering_rounds_no_whole_number_unasked():
    table = {"a": [2**24 + 1, 1], "b": ["1", "n/a"]}
    with pytest.raises(SampleError, match="column 'a', float32 would change 16777217"):
        shaped(table, "y=a,b")[0]
    with pytest.raises(SampleError, match="column 'b', 'n/a' is not a number"):
        shaped(table, "y=a,b")[1]
    assert shaped(table, "y=a,b:float64")[0]["y"].tolist() == [2**24 + 1, 1]


@pytest.mark.parametrize("columns", ["finding_*", "finding_01..finding_14"])
def test_findings_from_a_table(columns):
    data = converter.open(DATA / "xrays", labels=DATA / "xrays.csv", fields=["image", f"label={columns}"])
    table = np.genfromtxt(DATA / "xrays.csv", delimiter=",", skip_header=1, usecols=range(1, 15))
    assert np.isnan(table).any() and (table == -1).any()
    np.testing.assert_array_equal(column(data, "label"), table)


@pytest.mark.parametrize("source", [list, iter])
def test_images_as_arrays_masks_and_bytes(source):
    deep = np.arange(90, dtype=np.uint16).reshape(9, 10) * 700
    file = encode(deep, "PNG")
    fields = ["a=image:array", "r=image:ragged", "m=image:mask", "b=image:bytes", "f=image:float32"]
    data = converter.open(source([{"image": file}] * 2), fields=fields)
    assert (
        str(data.schema)
        == "a: array uint16[9, 10], r: ragged uint16[*, *], m: mask, b: bytes, f: array float32[9, 10]"
    )
    _, sample = data
    assert sample["b"] == file and all(np.array_equal(sample[name], deep) for name in "armf")


def test_images_of_mixed_sizes_are_no_array():
    with pytest.raises(UsageError, match="ragged"):
        converter.open(DATA / "shapes", fields=["image:array"])
    with pytest.raises(DataError, match="do not show the shape"):
        shaped({"x": [b"no image"]}, "x:array")


def test_a_mask_keeps_to_its_image():
    columns = {"one": [picture(0)], "two": [picture(1)], "mask": [np.zeros((40, 56), np.uint8)]}
    assert shaped(columns, "two", "photo=one", "mask").schema["mask"].follows == "photo"
    assert shaped(columns, "mask").schema["mask"].follows is None
    with pytest.raises(UsageError, match="belongs to the image 'one'"):
        shaped(columns, "two", "mask")


@pytest.mark.parametrize("name", ["shapes", "shapes.rec", "shapes.beton", "captions.parquet"])
def test_no_labels(name):
    data = converter.open(DATA / name, no_labels=True)
    assert data.classes is None and set(data[0]) - {"text"} == {"image"}
    with pytest.raises(UsageError, match="without its labels"):
        converter.open(DATA / name, no_labels=True, fields=["label"])


def test_a_label_that_float32_would_change_can_be_cast(tmp_path):
    table = rows(image=[picture(0)], label=[0.1])
    converter.convert(table, tmp_path / "a.rec", fields=["image", "label:float32"])
    assert converter.open(tmp_path / "a.rec")[0]["label"] == float(np.float32(0.1))
