import json
import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converter import Field, SampleError, Schema, UsageError
from converter.process.values import coerce, parse_fills
from converter.schema.limits import MAX_NESTING

INT, FLOAT, BOOL = Field("x", "int"), Field("x", "float"), Field("x", "bool")
TEXT, BYTES, JSON = Field("x", "text"), Field("x", "bytes"), Field("x", "json")
FLOAT32 = Field("x", "float", "float32")
CLASS = Field("x", "class", classes=("a", "b"))
PAIR, BYTE_PAIR = Field("x", "array", "float32", (2,)), Field("x", "array", "uint8", (2,))
ROWS = Field("x", "ragged", "int32", (-1, 2))
GOOD = {"text": "a", "bytes": b"a", "json": {}, "array": [1, 2], "ragged": [[1, 2]]}


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def filled(field, column, text):
    return coerce(field, column, parse_fills(Schema([field]), [f"x={text}"])["x"])


@pytest.mark.parametrize(
    ("field", "cells", "expected"),
    [
        (INT, [1, 2.0, True, np.int8(-3), np.array(4), Decimal(5)], [1, 2, 1, -3, 4, 5]),
        (INT, [2**63 - 1, 1.0, -(2**63)], [2**63 - 1, 1, -(2**63)]),
        (INT, np.array([3.0, -1.0], np.float32), [3, -1]),
        (FLOAT, [1, 0.1, 2**53, math.inf], [1.0, 0.1, 2.0**53, math.inf]),
        (FLOAT32, [0.1, 2**24 + 1], [float(np.float32(0.1)), 2.0**24]),
        (BOOL, [True, 0, 1.0], [True, False, True]),
        (CLASS, [0, -1, "b", 1.0], [0, -1, 1, 1]),
        (PAIR, [[1, 2], np.array([0.5, 4], ">f8"), (5, 6)], [[1, 2], [0.5, 4], [5, 6]]),
        (Field("x", "array", "uint64", (2,)), [[2**64 - 1, 1], [0, 2.0]], [[2**64 - 1, 1], [0, 2]]),
    ],
)
def test_numbers_get_their_dtype(field, cells, expected):
    result = coerce(field, cells)
    assert not result.errors
    assert result.column.tolist() == expected
    scalars = {"int": "int64", "class": "int64", "float": "float64", "bool": "bool"}
    assert result.column.dtype == scalars.get(field.type, field.dtype)


def test_text_bytes_and_json():
    texts = ["", "a\0b", "😀漢", "é".encode(), np.str_("x")]
    assert coerce(TEXT, texts).column == ["", "a\0b", "😀漢", "é", "x"]
    assert coerce(BYTES, [b"", bytearray(b"a"), memoryview(b"b"), "é"]).column == [
        b"",
        b"a",
        b"b",
        b"\xc3\xa9",
    ]
    cells = [None, {"1": [np.int64(2), np.ones(1)]}, "漢", nested(MAX_NESTING)]
    result = coerce(JSON, cells)
    assert not result.errors
    assert list(map(json.loads, result.column)) == [None, {"1": [2, [1.0]]}, "漢", nested(MAX_NESTING)]


def test_an_empty_list_is_a_ragged_with_no_rows():
    empty, full = coerce(ROWS, [[], [[1, 2]]]).column
    assert (empty.shape, empty.dtype, full.tolist()) == ((0, 2), np.int32, [[1, 2]])


@pytest.mark.parametrize(
    ("field", "cell", "words"),
    [
        (INT, 2.5, "2.5 is not a whole number"),
        (INT, math.inf, "not a whole number"),
        (INT, 2**63, "does not fit int64"),
        (INT, 2.0**63, "does not fit int64"),
        pytest.param(INT, 10**5000, "does not fit int64", id="huge"),
        (INT, "3", "is text"),
        (INT, [1], "shape"),
        (INT, {}, "not a real number"),
        (INT, None, "--fill x=VALUE"),
        (INT, math.nan, "--fill x=VALUE"),
        (FLOAT, 2**53 + 1, "would change"),
        (FLOAT, 1j, "not a real number"),
        (FLOAT32, 1e39, "does not fit float32"),
        (BOOL, 2, "neither true nor false"),
        (CLASS, 2, "not one of the 2 classes"),
        (CLASS, -2, "not one of the 2 classes"),
        (CLASS, "c", "not one of the 2 classes"),
        (CLASS, None, "--fill x=-1"),
        (TEXT, "a\ud800", "surrogate"),
        (TEXT, b"caf\xe9", "not UTF-8"),
        (TEXT, 7, "not text"),
        (TEXT, None, "--on-error skip"),
        (BYTES, 7, "no bytes"),
        (PAIR, [1, 2, 3], "x:ragged"),
        (PAIR, [[1], [1, 2]], "not a regular array"),
        (PAIR, ["1", "2"], "not a real number"),
        (BYTE_PAIR, [1, 256], "does not fit uint8"),
        (BYTE_PAIR, np.array([-1, 0]), "does not fit uint8"),
        (BYTE_PAIR, [1, None], "holds a null"),
        (ROWS, [[1, 2, 3]], "does not fit"),
        (ROWS, [[1, 2.5]], "not a whole number"),
        (ROWS, None, "--fill x=[]"),
        (JSON, {"a": b"x"}, "type bytes"),
        (JSON, {1: "a"}, "key 1"),
        (JSON, ["\udc80"], "surrogate"),
        pytest.param(JSON, nested(MAX_NESTING + 1), "nested", id="deep"),
        (JSON, SampleError("unreadable"), "unreadable"),
    ],
)
def test_a_value_that_would_change_is_rejected_alone(field, cell, words):
    good = GOOD.get(field.type, 1)
    result = coerce(field, [good, good, cell, good, good])
    assert list(result.errors) == [2]
    assert words in str(result.errors[2]) and result.errors[2].field == "x"
    assert np.array_equal(result.column[4], coerce(field, [good]).column[0])


def test_json_that_holds_itself_is_rejected():
    loop = []
    loop.append(loop)
    assert "nested" in str(coerce(JSON, [loop]).errors[0])


def test_null_floats_become_nan():
    scalars = coerce(FLOAT, [1.0, None, math.nan])
    assert np.isnan(scalars.column).tolist() == [False, True, True] and scalars.nans == {1}
    arrays = coerce(PAIR, [[1, None], [3, 4], None])
    np.testing.assert_array_equal(arrays.column, [[1, np.nan], [3, 4], [np.nan, np.nan]])
    assert arrays.nans == {0, 2} and not arrays.errors


@pytest.mark.parametrize(
    ("field", "cells", "text", "expected"),
    [
        (INT, [None, 2], "0", [0, 2]),
        (FLOAT, [None, 2.0, math.nan], "0.5", [0.5, 2, 0.5]),
        (BOOL, [None, True], "false", [False, True]),
        (CLASS, [None, 0], "b", [1, 0]),
        (CLASS, [None, 0], "-1", [-1, 0]),
        (TEXT, [None, "a"], "", ["", "a"]),
        (TEXT, [None, "a"], "a=007", ["a=007", "a"]),
        (JSON, [None, 1], "[]", ["[]", "1"]),
        (BYTE_PAIR, [[1, None], [3, 4], None], "9", [[1, 9], [3, 4], [9, 9]]),
        (PAIR, [None, [3, 4]], "[1, 2]", [[1, 2], [3, 4]]),
        (ROWS, [None, [[3, 4]]], "[]", [[], [[3, 4]]]),
    ],
)
def test_fill(field, cells, text, expected):
    result = filled(field, cells, text)
    assert [np.asarray(cell).tolist() for cell in result.column] == expected
    assert result.filled == set(range(len(cells))) - {1} and not result.errors and not result.nans


@pytest.mark.parametrize("item", ["x=2.5", "x=", "y=1", "x", "x=abc"])
def test_a_fill_that_does_not_suit_is_wrong_usage(item):
    with pytest.raises(UsageError, match="--fill"):
        parse_fills(Schema([INT]), [item])


def test_the_readers_column_is_left_alone():
    cells, array = [None, 1.0], np.array([math.nan, 1.0])
    filled(FLOAT, cells, "0"), filled(FLOAT, array, "0")
    assert cells[0] is None and math.isnan(array[0])


@given(
    st.sampled_from([INT, FLOAT, BOOL]),
    st.lists(
        st.none() | st.booleans() | st.integers(-(2**65), 2**65) | st.floats(allow_nan=False), max_size=9
    ),
)
def test_a_cell_is_exact_or_rejected_whatever_its_neighbours(field, cells):
    result = coerce(field, cells)
    for row, cell in enumerate(cells):
        assert (row in result.errors) == bool(coerce(field, [cell]).errors)
        if row not in result.errors and cell is not None:
            assert result.column[row].item() == cell
