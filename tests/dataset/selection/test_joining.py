import numpy as np
import pytest

import converter
from converter import UsageError
from converter.dataset.view import as_origins
from tests.dataset.selection.tools import DATA, column, folder, keys, names, rows
from tests.support import picture


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    root = tmp_path_factory.mktemp("pets")
    return [
        folder(root / "a", "dog/1.jpg", "eel/1.jpg"),
        folder(root / "b", "cat/1.jpg", "eel/1.jpg", seed=5),
    ]


def test_what_counts_as_several_sources():
    for samples in ([{"a": 1}] * 2, [(1, 2)] * 2, [picture(0)] * 2, [[1, 2]] * 2, ["a.jpg", "b.png"], []):
        assert len(as_origins(samples)) == 1
    assert as_origins((DATA, "b")) == [str(DATA), "b"]
    assert len(as_origins([[{"a": 1}], iter([]), "c"])) == 3


def test_classes_merge_by_name_and_the_first_keeps_its_labels(pets):
    data = converter.open(pets, source_field="task")
    assert (data.classes, names(data)) == (["dog", "eel", "cat"], ["dog", "eel", "cat", "eel"])
    assert column(data, "task") == [0, 0, 1, 1]
    assert keys(data) == ["0:dog/1.jpg", "0:eel/1.jpg", "1:cat/1.jpg", "1:eel/1.jpg"]


def test_a_shuffled_join_keeps_each_sample_whole():
    parts = [
        rows(n=range(start, start + 9), x=[str(n) for n in range(start, start + 9)]) for start in (0, 9, 18)
    ]
    samples = list(converter.open(parts, shuffle=1, source_field="task"))
    assert sorted(each["n"] for each in samples) == list(range(27)) != [each["n"] for each in samples]
    assert all((each["x"], each["task"]) == (str(each["n"]), each["n"] // 9) for each in samples)


def test_joining_copies_images_untouched(tmp_path):
    converter.convert([DATA / "shapes.beton", DATA / "shapes.rec"], tmp_path / "both.beton")
    stored = converter.open(tmp_path / "both.beton").source.read(np.array([0, 24]), ["image"])
    assert stored.columns["image"] == [(DATA / "shapes/circle/00.jpg").read_bytes()] * 2


def test_fields_in_another_order_and_an_iterable():
    data = converter.open([rows(a=[1], b=["x"]), iter(rows(b=["y"], a=[2]))])
    assert [list(each.items()) for each in data] == [[("a", 1), ("b", "x")], [("a", 2), ("b", "y")]]


def test_mismatches_are_named_before_any_work(tmp_path):
    with pytest.raises(UsageError, match=r"shapes lacks 'text'.*--constant text="):
        converter.convert([DATA / "shapes", DATA / "captions.parquet"], tmp_path / "a.beton")
    assert not (tmp_path / "a.beton").exists()
    with pytest.raises(UsageError, match=r"has a: int.*has a: float.*a:float"):
        converter.open([rows(a=[1]), rows(a=[0.5])])
    assert column(converter.open([rows(a=[1]), rows(a=[0.5])], fields=["a:float"]), "a") == [1, 0.5]


def test_numbers_are_not_taken_for_named_classes():
    parts = [rows(label=["b", "a"]), rows(label=[1])]
    assert names(converter.open(parts, classes=["a", "b"])) == ["b", "a", "b"]
    with pytest.raises(UsageError, match="merged by name"):
        converter.open(parts, fields=["label:class"])


def test_multi_hot_labels_merge_by_name():
    data = converter.open([rows(label=[["b"]]), rows(label=[["a", "c"]])], fields=["label:class"])
    assert column(data, "label") == [[0, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("-3", "int", -3),
        ("0.5", "float", 0.5),
        ("True", "bool", True),
        ("007", "text", "007"),
        ("1e5", "text", "1e5"),
        ("a=b", "text", "a=b"),
        ("", "text", ""),
        ("[1, 2]", "array", [1, 2]),
        ('{"a": 1}', "json", {"a": 1}),
    ],
)
def test_a_constant_is_typed_by_its_look(text, kind, value):
    data = converter.open(rows(a=[1, 2]), constants=[f"c={text}"])
    assert (data.schema["c"].type, column(data, "c")) == (kind, [value] * 2)


def test_a_constant_for_each_source(pets):
    assert column(converter.open(pets, constants=["task=3", "task=7"]), "task") == [3, 3, 7, 7]
    with pytest.raises(UsageError, match="3 values, for 2 SOURCEs"):
        converter.open(pets, constants=["task=1"] * 3)


def test_a_constant_fills_only_the_source_that_lacks_the_field(pets):
    data = converter.open([rows(x=[1]), rows(x=[2], task=[5])], constants={"task": 0})
    assert list(data) == [{"x": 1, "task": 0}, {"x": 2, "task": 5}] and "not applied" in data.warnings[0]
    labelled = converter.open([pets[0], DATA / "unlabelled"], constants={"label": "other"})
    assert names(labelled)[:3] == ["dog", "eel", "other"]
    assert converter.open([pets[0], DATA / "unlabelled"], constants={"label": -1})[-1]["label"] == -1


def test_an_added_field_replaces_none_silently(pets):
    for options in ({"constants": "label=1"}, {"source_field": "label"}):
        with pytest.raises(UsageError, match="a field already"):
            converter.open(pets, **options)
        assert converter.open(pets, fields=["image"], **options)[-1]["label"] == 1


def test_splits_of_several_sources():
    both = [DATA / "splits", DATA / "shapes"]
    assert len(converter.open(both, split="val")) == 3 + 24
    with pytest.raises(UsageError, match="different splits"):
        converter.open(both)
    with pytest.raises(UsageError, match="train, val"):
        converter.open([DATA / "splits"] * 2)


def test_a_finding_that_one_table_lacks_is_unknown_there():
    data = converter.open([rows(f1=[1], f2=[0]), rows(f2=[-1], f3=[1])], fields=["label=f*"])
    np.testing.assert_array_equal(column(data, "label"), [[1, 0, np.nan], [np.nan, -1, 1]])
    assert data.classes == ["f1", "f2", "f3"] and len(data.warnings) == 2
