import unicodedata

import pytest

import converter
from converter import DataError, Field, SampleError, UsageError
from tests.dataset.selection.tools import DATA, column, folder, names, rows, shaped

CLASSES = ["zebra", "café", "dog, big"]


@pytest.fixture(scope="module")
def animals(tmp_path_factory):
    return folder(tmp_path_factory.mktemp("animals"), "café/1.jpg", "dog, big/1.jpg")


@pytest.mark.parametrize("source", [list, iter])
def test_text_becomes_classes_in_order_of_name(source):
    table = rows(label=["dog", "cat", "-1", "dog ", ""])
    data = converter.open(source(table), fields=["label:class"], fill="label=-1")
    assert (data.classes, column(data, "label")) == (["cat", "dog"], [1, 0, -1, 1, -1])


def test_whole_numbers_stay_their_own_labels():
    data = shaped({"y": [3, -1, 1]}, "label=y:class")
    assert (data.classes, column(data, "label"), data.warnings) == (["0", "1", "2", "3"], [3, -1, 1], [])


def test_ids_are_numbered_in_their_order_with_a_warning():
    data = shaped({"label": [10**9, 20, -1]}, "label:class")
    assert (data.classes, column(data, "label")) == (["20", "1000000000"], [1, 0, -1])
    assert "--classes numeric" in data.warnings[0]
    assert column(shaped({"label": [10**9, 20]}, classes="numeric"), "label") == [10**9, 20]


def test_all_splits_share_scanned_classes(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    (tmp_path / "data").mkdir()
    for split, labels in {"train": ["b", "a", "c"], "test": ["c"]}.items():
        pq.write_table(pa.table({"label": labels}), tmp_path / "data" / f"{split}-00000-of-00001.parquet")
    data = converter.open(tmp_path, split="test", fields=["label:class"])
    assert (data.classes, column(data, "label")) == (["a", "b", "c"], [2])


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([["c", "a"], [], ["b b"]], "class"),
        (['["c", "a"]', "[]", "['b b']"], "class"),
        (["['c' 'a']", "[]", "['b b']"], "class"),
        (["c|a", "", "b b"], "multihot"),
        (["c, a", "", "b b"], "multihot"),
    ],
)
def test_lists_become_multi_hot(cells, kind):
    data = shaped({"label": cells}, f"label:{kind}")
    assert (str(data.schema), data.classes) == ("label: array float32[3]", ["a", "b b", "c"])
    assert column(data, "label") == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


def test_lists_of_labels_keep_their_class_list():
    def opened(classes, labels):
        return converter.open(rows(label=labels), schema=[Field("label", "json", classes=classes)])

    first, second = opened(("z", "y", "x"), [[0], [0, 2]]), opened(("x", "w"), [[0, 1]])
    hot = converter.open(first, fields=["label:class"])
    assert (hot.classes, column(hot, "label")) == (["z", "y", "x"], [[1, 0, 0], [1, 0, 1]])
    assert column(converter.open([first, second]), "label") == [[0], [0, 2], [2, 3]]


def test_class_to_text_and_to_int():
    data = converter.open(DATA / "shapes", fields=["name=label:text", "n=label:int"])
    assert data[-1] == {"name": "triangle", "n": 2} and data.classes is None


@pytest.mark.parametrize(
    "content",
    [
        "zebra\ncafé\ndog, big".encode(),
        "zebra\r\ncafé\r\ndog, big\r\n\r\n".encode("utf-8-sig"),
        "zebra\r\ncafé\r\ndog, big\r\n".encode("utf-16"),
        "\nzebra \r\tcafé\r\rdog, big".encode(),
        'sep=,\nzebra,,\n"café",,\n"dog, big",,\n,,\n'.encode(),
        "# animals\nzebra\ncafé\ndog, big\n".encode(),
        b'["zebra", "caf\\u00e9", "dog, big"]',
    ],
)
def test_a_class_list_as_people_save_it(animals, tmp_path, content):
    (tmp_path / "classes").write_bytes(content)
    data = converter.open(animals, classes=tmp_path / "classes")
    assert (data.classes, column(data, "label")) == (CLASSES, [1, 2])
    assert "'zebra'" in data.warnings[-1]


def test_names_from_macos_match(animals):
    decomposed = [unicodedata.normalize("NFD", name) for name in CLASSES]
    assert column(converter.open(animals, classes=decomposed), "label") == [1, 2]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Café\ndog, big", "lacks 'café'. It has 'Café'"),
        ("café\ndog, big\ncafé", "'café' more than once"),
        ("Class name\ncafé\ndog, big", "heading"),
        ("My animals\n\ncafé\ndog, big", "heading"),
        ("\n \n", "is empty"),
        ('{"café": 0}', "not a JSON list"),
        (None, "not a file"),
    ],
)
def test_a_wrong_class_list_names_its_fault(animals, tmp_path, content, words):
    if content is not None:
        (tmp_path / "classes.txt").write_text(content, "utf-8")
    with pytest.raises(DataError, match=words):
        converter.open(animals, classes=tmp_path / "classes.txt")


@pytest.mark.parametrize("train", ["shapes.beton", "shapes.rec", "splits"])
def test_val_alone_takes_its_classes_from_a_dataset(tmp_path, train):
    val = folder(tmp_path / "val", "circle/1.jpg", "triangle/1.jpg")
    data = converter.open(val, classes=DATA / train)
    assert (data.classes, column(data, "label")) == (["circle", "square", "triangle"], [0, 2])


def test_numeric_folders(tmp_path):
    data = converter.open(folder(tmp_path, "1/a.jpg", "10/a.jpg", "02/a.jpg"), classes="numeric")
    assert (column(data, "label"), names(data), data.warnings) == ([2, 1, 10], ["02", "1", "10"], [])
    with pytest.raises(DataError, match="would merge the classes '02', '2'"):
        converter.open(folder(tmp_path, "2/a.jpg"), classes="numeric")
    with pytest.raises(DataError, match="unlike 'cat'"):
        converter.open(folder(tmp_path, "cat/a.jpg"), classes="numeric")


def test_a_list_names_bare_numbers_by_place():
    data = shaped({"label": [1, -1, 2]}, classes=["a", "b"])
    assert (data.classes, data[0], data[1]) == (["a", "b"], {"label": 1}, {"label": -1})
    with pytest.raises(SampleError, match="2 is not one of the 2 classes"):
        data[2]
    assert column(shaped({"label": [30, 10]}, classes=[10, 20, 30]), "label") == [2, 0]


def test_a_list_for_an_iterable_needs_no_copy():
    data = converter.open(iter(rows(label=["b", "a", "c"])), classes=["a", "b"])
    assert data.source.length is None
    samples = iter(data)
    assert [next(samples), next(samples)] == [{"label": 1}, {"label": 0}]
    with pytest.raises(SampleError, match="'c' is not in the class list"):
        next(samples)


def test_a_list_reorders_a_vector_label():
    assert column(shaped({"a": [1], "b": [-1]}, "label=a,b", classes=["b", "a"]), "label") == [[-1, 1]]


def test_classes_need_a_label():
    with pytest.raises(UsageError, match="needs a label"):
        converter.open(DATA / "unlabelled", classes=["a"])


def test_a_vector_of_flags_is_no_list_of_classes():
    flags = {"label": [[0, 1, 0], [1, 1, 0]]}
    with pytest.raises(UsageError, match="vectors of 0 and 1"):
        shaped(flags, "label:class")
    with pytest.raises(UsageError, match="one name for each place"):
        shaped(flags, classes=["a", "b"])
    data = shaped(flags, classes=["c", "b", "a"])
    assert (data.classes, column(data, "label")) == (["c", "b", "a"], flags["label"])
