"""Every feature, in every form that a dataset comes in."""

import base64
import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import converter
from converter.errors import DataError, SampleError
from tests.readers.huggingface.helpers import (
    NAMES,
    cells,
    image_struct,
    jpeg,
    opened,
    photos,
    types,
    write_arrow,
    write_parquet,
)
from tests.support import encode, picture


@pytest.fixture(params=["live", "saved", "parquet", "iterable"])
def stored(request, tmp_path):
    def store(dataset):
        if request.param == "saved":
            dataset.save_to_disk(tmp_path / "saved", num_shards=2)
            return tmp_path / "saved"
        if request.param == "parquet":
            dataset.to_parquet(tmp_path / "data.parquet", batch_size=2)
            return tmp_path / "data.parquet"
        return dataset.to_iterable_dataset() if request.param == "iterable" else dataset

    return store


def test_ordinary_features_give_what_datasets_gives(stored):
    import datasets as ds

    grid = np.arange(3 * 24).reshape(3, 24)
    table = {
        "image": (ds.Image(), "image", [image_struct(jpeg(0)), None, image_struct(jpeg(2))]),
        "label": (ds.ClassLabel(names=NAMES), "class", [2, -1, None]),
        "small": (ds.Value("int8"), "int", [-128, None, 5]),
        "large": (ds.Value("uint64"), "int", [2**63 - 1, 0, 1]),
        "half": (ds.Value("float32"), "float", [0.1, None, float("inf")]),
        "flag": (ds.Value("bool"), "bool", [True, None, False]),
        "a.b": (ds.Value("string"), "text", ["", "图形", None]),
        "long": (ds.Value("large_string"), "text", ["a", "b", "c"]),
        "blob": (ds.Value("binary"), "bytes", [b"\0", b"", None]),
        "fixed": (ds.List(ds.Value("int32"), length=2), "array", [[1, 2], [3, 4], [5, 6]]),
        "even": (ds.List(ds.Value("float32")), "array", [[0.5, 1], None, [2, 3]]),
        "nested": (ds.List(ds.List(ds.Value("int64"))), "array", grid.reshape(3, 4, 6).tolist()),
        "a2": (ds.Array2D((4, 6), "int16"), "array", grid.reshape(3, 4, 6).tolist()),
        "a5": (ds.Array5D((1, 2, 3, 2, 2), "float64"), "array", grid.reshape(3, 1, 2, 3, 2, 2).tolist()),
        "rows": (ds.Array2D((None, 2), "int32"), "ragged", [[[1, 2]], [[3, 4], [5, 6]], [[7, 8]]]),
        "uneven": (ds.List(ds.Value("int64")), "json", [[1], [], [2, 3]]),
        "words": (ds.List(ds.Value("string")), "json", [["a"], ["b"], [None]]),
        "tags": (ds.List(ds.ClassLabel(names=NAMES)), "json", [[0], [2], [1]]),
        "struct": ({"x": ds.List(ds.Value("int8"))}, "json", [{"x": [1]}, None, {"x": None}]),
        "nothing": (ds.Value("null"), "json", [None] * 3),
    }
    features = ds.Features({name: feature for name, (feature, _, _) in table.items()})
    dataset = ds.Dataset.from_dict(
        {name: values for name, (_, _, values) in table.items()}, features=features
    )
    source = opened(stored(dataset))
    assert list(types(source).items()) == [(name, kind) for name, (_, kind, _) in table.items()]
    assert source.schema.classes == NAMES
    assert [str(source.schema[name]) for name in ("fixed", "even", "a2", "rows")] == [
        "fixed: array int32[2]",
        "even: array float32[2]",
        "a2: array int16[4, 6]",
        "rows: ragged int32[*, 2]",
    ]
    expected = dataset.remove_columns("image")[:]
    assert cells(source) == expected | {"image": [jpeg(0), None, jpeg(2)]}


def test_json_feature_is_parsed(stored):
    import datasets as ds

    if not hasattr(ds, "Json"):
        pytest.skip("this version of datasets has no Json feature")
    values = [{"a": [1, "b"]}, [1.5, None]]
    source = opened(stored(ds.Dataset.from_dict({"x": values}, features=ds.Features({"x": ds.Json()}))))
    assert (types(source), cells(source)) == ({"x": "json"}, {"x": values})


@pytest.mark.parametrize("write", [write_arrow, write_parquet])
def test_what_json_lacks_is_stored_without_loss(tmp_path, write):
    columns = {
        "when": (
            pa.array([1_700_000_000_123_456_789], pa.timestamp("ns", "Asia/Tokyo")),
            "2023-11-14T22:13:20.123456789Z",
        ),
        "naive": (pa.array([1500], pa.timestamp("ms")), "1970-01-01T00:00:01.500"),
        "day": (pa.array([datetime.date(2024, 2, 29)]), "2024-02-29"),
        "time": (pa.array([datetime.time(1, 2, 3, 4)]), "01:02:03.000004"),
        "wait": (pa.array([-1500], pa.duration("ms")), "-PT1.500S"),
        "price": (pa.array([decimal.Decimal("12345678901234567890.10")]), "12345678901234567890.10"),
        "audio": (
            pa.array([{"bytes": b"RIFF\xff", "path": "a.wav"}]),
            {"bytes": {"$base64": base64.b64encode(b"RIFF\xff").decode()}, "path": "a.wav"},
        ),
        "map": (pa.array([[(1, "a")]], pa.map_(pa.int8(), pa.string())), [{"key": 1, "value": "a"}]),
    }
    path = write(tmp_path / "data", {name: array for name, (array, _) in columns.items()})
    converter.convert(path, tmp_path / "out.beton", workers=1)
    assert converter.open(tmp_path / "out.beton")[0] == {name: value for name, (_, value) in columns.items()}


@pytest.mark.parametrize("write", [write_arrow, write_parquet])
def test_dictionary_and_view_types(tmp_path, write):
    columns = {
        "kind": pa.array(["b", None, "a", "b"]).dictionary_encode(),
        "view": pa.array(["short", "more than twelve bytes", None, ""], pa.string_view()),
        "digest": pa.array([b"ab", b"cd", None, b"ef"], pa.binary(2)),
        "half": pa.array(np.array([0.5, 1, 2, 3], "f2")),
    }
    source = opened(write(tmp_path / "data", columns))
    assert types(source) == {"kind": "text", "view": "text", "digest": "bytes", "half": "float"}
    assert cells(source, [3, 0, 1]) == {
        "kind": ["b", "b", None],
        "view": ["", "short", "more than twelve bytes"],
        "digest": [b"ef", b"ab", b"cd"],
        "half": [3, 0.5, 1],
    }


@pytest.mark.parametrize("form", ["live", "arrow", "parquet"])
@pytest.mark.parametrize(("last", "kind"), [([1, 2], "array"), (None, "array"), ([1], "json"), ([], "json")])
def test_a_list_of_another_length_far_from_the_start_is_seen(tmp_path, form, last, kind):
    import datasets

    columns = {"x": [[1, 2]] * 3000 + [last]}
    write = {"arrow": write_arrow, "parquet": write_parquet}.get(form)
    source = opened(write(tmp_path / "data", columns) if write else datasets.Dataset.from_dict(columns))
    assert (types(source), cells(source)) == ({"x": kind}, columns)


def test_lengths_that_cancel_out_are_an_error_with_a_remedy_that_works(tmp_path):
    columns = {"x": [[1, 2]] * 3000 + [[1], [1, 2, 3]]}
    path = write_parquet(tmp_path / "data.parquet", columns)
    with pytest.raises(SampleError, match=r"sample '3000'.*--field x:ragged"):
        converter.convert(path, tmp_path / "out.beton", workers=1)
    converter.convert(path, tmp_path / "out.beton", workers=1, fields=["x:ragged"])
    assert converter.open(tmp_path / "out.beton")[3001]["x"].tolist() == [1, 2, 3]


def test_images_without_metadata_are_told_by_content(tmp_path):
    columns = {
        "first": [None, image_struct(jpeg(0))],
        "jpg": [jpeg(1), b"damaged"],
        "other": [image_struct(b"no image")] * 2,
        "blob": [b"a", b"b"],
    }
    source = opened(write_parquet(tmp_path / "data.parquet", columns))
    assert types(source) == {"first": "image", "jpg": "image", "other": "json", "blob": "bytes"}
    assert cells(source)["first"] == [None, jpeg(0)]


def test_lists_of_classes_can_become_multi_hot():
    import datasets as ds

    features = ds.Features({"tags": ds.List(ds.ClassLabel(names=NAMES))})
    data = converter.open(ds.Dataset.from_dict({"tags": [[0, 2], []]}, features), fields=["tags:class"])
    assert [row["tags"].tolist() for row in data] == [[1, 0, 1], [0, 0, 0]]
    assert data.schema["tags"].classes == tuple(NAMES)


def test_masks_are_told_by_name_and_mode(stored):
    import datasets as ds

    ids = np.arange(16 * 24, dtype=np.uint8).reshape(16, 24) % 5
    files = {"image": jpeg(0), "annotation": encode(ids, "PNG"), "depth": encode(ids, "PNG")}
    files["seg_colours"] = encode(picture(0, 16, 24), "PNG")
    features = ds.Features({name: ds.Image() for name in files})
    dataset = ds.Dataset.from_dict({name: [image_struct(data)] * 2 for name, data in files.items()}, features)
    source = opened(stored(dataset))
    assert types(source) == {"image": "image", "annotation": "mask", "depth": "image", "seg_colours": "mask"}
    assert len(source.warnings) == 1
    assert "--field seg_colours:image" in source.warnings[0]


def test_boxes_are_not_left_behind_by_a_resize_in_silence(stored, tmp_path):
    def viewed(origin, **options):
        return converter.convert(origin, tmp_path / "a.beton", overwrite=True, **options)

    origin = stored(photos(2).add_column("objects", [{"bbox": [[4.0, 4, 8, 8]], "id": [1]}] * 2))
    assert not viewed(origin).warnings
    for fields in ([], ["image", "objects"]):
        with pytest.raises(converter.ConverterError, match=r"--field boxes=objects\.bbox:xywh"):
            viewed(origin, max_side=12, fields=fields)
    assert not viewed(origin, max_side=12, fields=["image", "label"]).warnings
    assert not viewed(origin, max_side=12, fields=["image", "boxes=objects.bbox:xywh"]).warnings


def test_the_remedy_for_boxes_moves_them(tmp_path):
    dataset = photos(2).add_column("objects", [{"bbox": [[4.0, 4, 8, 8]], "id": [1]}] * 2)
    fields = ["image", "boxes=objects.bbox:xywh"]
    converter.convert(dataset, tmp_path / "out.beton", max_side=12, fields=fields, workers=1)
    assert converter.open(tmp_path / "out.beton")[1]["boxes"].tolist() == [[2, 2, 4, 4]]


def test_nesting_past_the_limit_is_refused(tmp_path):
    value = 1
    for _ in range(70):
        value = {"a": value}
    with pytest.raises(DataError, match="nested more than 64"):
        opened(write_parquet(tmp_path / "data.parquet", {"x": [value]}, store_schema=False))


_LEAVES = st.sampled_from(
    [
        (pa.int16(), st.integers(-99, 99)),
        (pa.bool_(), st.booleans()),
        (pa.string(), st.text(max_size=3)),
        (pa.large_string(), st.text(max_size=3)),
        (pa.null(), st.none()),
    ]
)


def _containers(inner):
    def wrap(how, leaf):
        kind, values = leaf[0], st.none() | leaf[1]
        return {
            "list": (pa.list_(kind), st.lists(values, max_size=3)),
            "large": (pa.large_list(kind), st.lists(values, max_size=3)),
            "fixed": (pa.list_(kind, 2), st.lists(values, min_size=2, max_size=2)),
            "struct": (pa.struct({"a": kind, "b": kind}), st.fixed_dictionaries({"a": values, "b": values})),
        }[how]

    return st.builds(wrap, st.sampled_from(["list", "large", "fixed", "struct"]), inner)


@given(st.data(), st.recursive(_LEAVES, _containers, max_leaves=4), st.integers(1, 12))
def test_any_rows_of_any_nested_type_match_pyarrow(tmp_path_factory, data, typed, batch_rows):
    values = data.draw(st.lists(st.none() | typed[1], min_size=1, max_size=20))
    indices = data.draw(st.lists(st.integers(0, len(values) - 1), max_size=20))
    columns = {"x": pa.array(values, typed[0]), "after": list(range(len(values)))}
    source = opened(write_arrow(tmp_path_factory.mktemp("arrow") / "data", columns, batch_rows))
    assert cells(source, indices) == {"x": [values[index] for index in indices], "after": indices}
    assert cells(source)["x"] == values
