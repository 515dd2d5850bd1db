"""Seeded property tests: any values of any schema come back exactly from every target."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import converter
from converter import Field
from converter.storage.formats.recordio import MAGIC_BYTES
from tests.support import picture
from tests.test_contract import TARGETS

DTYPES = st.sampled_from(["bool", "uint8", "int16", "uint32", "int64", "float16", "float32", "float64"])
SIDES = st.integers(1, 5)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**70), 2**70)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
SIMPLE = {
    "int": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(),
    "bool": st.booleans(),
    "text": st.text(),
    "bytes": st.lists(st.binary(max_size=5) | st.just(MAGIC_BYTES), max_size=4).map(b"".join),
    "json": JSON,
    "image": arrays.arrays("uint8", st.tuples(SIDES, SIDES, st.just(3))),
    "mask": arrays.arrays(st.sampled_from(["uint8", "uint16"]), st.tuples(SIDES, SIDES)),
}


@st.composite
def columns(draw, name):
    kind = draw(st.sampled_from([*SIMPLE, "class", "array", "ragged"]))
    if kind in SIMPLE:
        return Field(name, kind), SIMPLE[kind]
    if kind == "class":
        classes = draw(st.lists(st.text(min_size=1, max_size=4), min_size=1, max_size=3, unique=True))
        return Field(name, kind, classes=classes), st.integers(-1, len(classes) - 1)
    dtype, shape = draw(DTYPES), draw(arrays.array_shapes(max_side=3))
    if kind == "array":
        return Field(name, kind, dtype, shape), arrays.arrays(dtype, shape)
    return Field(name, kind, dtype, (-1, *shape)), arrays.arrays(
        dtype, st.integers(0, 3).map(lambda n: (n, *shape))
    )


@st.composite
def datasets(draw):
    names = draw(st.lists(st.text("abcé图._ ", min_size=1, max_size=20), min_size=1, max_size=4, unique=True))
    fields, values = zip(*(draw(columns(name)) for name in names), strict=True)
    samples = draw(
        st.lists(st.fixed_dictionaries(dict(zip(names, values, strict=True))), min_size=1, max_size=5)
    )
    return fields, samples


def has_no_mask_to_fit(dataset):
    return not {"mask", "image"} <= {field.type for field in dataset[0]}


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=50)
@example(((Field("a", "image"), Field("b", "image")), [{"a": picture(0), "b": picture(1, 9, 7)}]), False)
@given(datasets().filter(has_no_mask_to_fit), st.booleans())
def test_values_come_back_exactly(target, dataset, as_iterator):
    fields, samples = dataset
    name, options = TARGETS[target]
    if target == "folder" and not any(field.type == "image" for field in fields):
        fields = (*(field for field in fields if field.type != "mask"), Field("image", "image"))
        samples = [{field.name: sample.get(field.name, picture(0)) for field in fields} for sample in samples]
    with tempfile.TemporaryDirectory() as folder:
        source = iter(samples) if as_iterator else samples
        converter.convert(source, Path(folder) / name, schema=fields, workers=1, **options)
        data = converter.open(Path(folder) / name)
        assert data.schema.fields == fields
        for got, wanted in zip(data, samples, strict=True):
            for field in fields:
                if field.type in ("float", "array", "ragged", "image", "mask"):
                    np.testing.assert_array_equal(
                        got[field.name], wanted[field.name], strict=field.type != "mask"
                    )
                else:
                    assert got[field.name] == wanted[field.name]
                    assert type(got[field.name]) is type(wanted[field.name])
