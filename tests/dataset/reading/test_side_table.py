import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import converter
from converter.errors import ConverterError, DataError, SampleError
from tests.dataset.reading.helpers import contents, folder, jpeg, opened, read, warning
from tests.support import encode, write_files

CLEAN = "file_name,label,score,code,note\nx/a.jpg,émeu,0.5,007,NA\nb.jpg,cat,-1234.25,12,ok\n"
EXPECTED = {
    "image": [jpeg(0), jpeg(1)],
    "label": [1, 0],
    "score": [0.5, -1234.25],
    "code": ["007", "12"],
    "note": ["NA", "ok"],
    "key": ["x/a.jpg", "b.jpg"],
}
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace("0.5", "0,5").replace("1234.25", "1.234,25"),
    "thousands": CLEAN.replace("-1234.25", '"-1,234.25"'),
    "true minus": CLEAN.replace("-", "−"),
    "excel hint": "sep=|\n" + CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "backslashes": CLEAN.replace("x/", ".\\x\\"),
    "windows case": CLEAN.replace("x/a.jpg", "X/A.JPG"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "title": "Export of May, 2020\n\n" + CLEAN,
    "padded title": "My labels,,,,\nFile,labels.xlsx,,,\n" + CLEAN,
    "header case": CLEAN.replace("file_name,label", " File Name , LABEL "),
    "spaces": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace("cat", '"cat" '),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "repeated header": CLEAN.replace("b.jpg", CLEAN.splitlines()[0] + "\nb.jpg"),
    "macos accents": CLEAN.replace("x/a.jpg,é", "x/a.jpg,e\u0301"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")},
}


def labelled(tmp_path, table, name="labels.csv", files=("a.jpg", "b.jpg"), **options):
    write_files(tmp_path, {name: table})
    return opened(folder(tmp_path / "images", *files), labels=tmp_path / name, **options)


@pytest.mark.parametrize("saved", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, saved):
    source = opened(folder(tmp_path, "x/a.jpg", "b.jpg", **{"metadata.csv": SAVED[saved]}))
    assert (contents(source), source.schema.classes) == (EXPECTED, ["cat", "émeu"])
    assert not source.warnings


@pytest.mark.parametrize("form", ["jsonl", "list", "parquet"])
def test_typed_tables_read_like_csv(tmp_path, form):
    rows = [row | {"score": float(row["score"])} for row in csv.DictReader(io.StringIO(CLEAN))]
    folder(tmp_path, "x/a.jpg", "b.jpg")
    if form == "parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "metadata.parquet")
    else:
        text = json.dumps(rows, indent=1) if form == "list" else "\r\n\r\n".join(map(json.dumps, rows))
        write_files(tmp_path, {"metadata.jsonl": text.encode("utf-8-sig")})
    assert read(tmp_path) == EXPECTED


TEXT = st.text(
    st.characters(codec="utf-8", exclude_categories=["Cc"]) | st.sampled_from(',;"\t|\n'), max_size=12
)


@given(st.lists(TEXT, min_size=2, max_size=2), st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_ALL, 0]))
def test_any_caption_survives(tmp_path_factory, texts, delimiter, quoting):
    table = io.StringIO()
    rows = [("file_name", "text"), ("a.jpg", f"<{texts[0]}>"), ("b.jpg", f"<{texts[1]}>")]
    csv.writer(table, delimiter=delimiter, quoting=quoting).writerows(rows)
    source = labelled(tmp_path_factory.mktemp("text"), table.getvalue())
    assert contents(source)["text"] == [rows[1][1], rows[2][1]]


@given(st.sampled_from(["t.csv", "t.jsonl", "t.lst"]), st.data())
def test_a_damaged_table_never_crashes(tmp_path_factory, name, data):
    pieces = st.sampled_from(
        ["a.jpg", "file_name", '{"file_name":', "label", *',;\t\n\n"{}[]-.10\\', "nan", "../"]
    )
    try:
        source = labelled(
            tmp_path_factory.mktemp("damaged"), "".join(data.draw(st.lists(pieces, max_size=14))), name
        )
    except ConverterError as error:
        assert name in str(error)
    else:
        assert jpeg(0) in contents(source)["image"]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "-1"], "int", [1, -1]),
        (["1", ""], "int", [1, None]),
        (["1.5", "NA"], "float", [1.5, None]),
        (["1e-3", "2"], "float", [0.001, 2.0]),
        (["0,125", "1,250"], "float", [0.125, 1.25]),
        (["1,234,567", "1,234"], "int", [1234567, 1234]),
        (["TRUE", "false"], "bool", [True, False]),
        (["NA", "NA"], "text", ["NA", "NA"]),
        (["1" * 30, "2"], "text", ["1" * 30, "2"]),
        (["1_000", "2"], "text", ["1_000", "2"]),
    ],
)
def test_column_types(tmp_path, cells, kind, values):
    source = labelled(tmp_path, "path;v\na.jpg;{}\nb.jpg;{}\n".format(*cells))
    assert (source.schema["v"].type, contents(source)["v"]) == (kind, values)


@pytest.mark.parametrize("mark", ",.")
def test_an_ambiguous_number_is_not_guessed(tmp_path, mark):
    table = f"path;v\na.jpg;1{mark}234\nb.jpg;12\n"
    with pytest.raises(DataError, match=r"'v'.*1\.234.*1234.*--field"):
        labelled(tmp_path, table)
    for kind, value in {"float": 1.234, "int": 1234, "text": f"1{mark}234"}.items():
        data = converter.open(tmp_path / "images", labels=tmp_path / "labels.csv", fields=[f"v=v:{kind}"])
        assert data[0] == {"v": value}
    assert contents(labelled(tmp_path, table, fields=["image"]))["image"] == [jpeg(0), jpeg(1)]


def test_another_column_settles_the_decimal_mark(tmp_path):
    assert contents(labelled(tmp_path, "path;v;w\na.jpg;1,234;0,5\n"))["v"] == [1.234]


@pytest.mark.parametrize(
    ("name", "table"), [("t.csv", "path,v\na.jpg,1.50"), ("t.jsonl", '{"path":"a.jpg","v":1.50}')]
)
def test_a_column_retyped_as_text_keeps_its_spelling(tmp_path, name, table):
    assert contents(labelled(tmp_path, table, name, fields=["v=V:text"]))["v"] == ["1.50"]


def test_findings_are_gathered_with_blanks_and_minus_one(tmp_path):
    labelled(tmp_path, "Path;Sex;F 1;F 2;F 3\nimages/a.jpg;m;1,0;;-1\nimages/b.jpg;f;;0;1\n")
    fields = ["image=Path", "label=F 1..F 3"]
    data = converter.open(tmp_path / "images", labels=tmp_path / "labels.csv", fields=fields)
    np.testing.assert_array_equal([sample["label"] for sample in data], [[1, np.nan, -1], [np.nan, 0, 1]])


def test_a_blank_label_is_no_zero_and_minus_one_stays(tmp_path):
    source = labelled(tmp_path, "path,label\na.jpg,dog\nb.jpg,\nc.jpg,-1", files=["a.jpg", "b.jpg", "c.jpg"])
    assert (source.schema.classes, contents(source)["label"]) == (["dog"], [0, None, -1])
    with pytest.raises(SampleError, match=r"b\.jpg.*--fill"):
        converter.convert(tmp_path / "images", tmp_path / "out.beton", labels=tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("t.csv", "b.jpg,7\na.jpg,3\n"),
        ("t.txt", "b.jpg 7\na.jpg 3\n"),
        ("t.csv", "label,picture\n7,b.jpg\n3,a.jpg\n"),
        ("t.csv", "id,label\nb,7\na,3\n"),
        ("t.csv", "Name,my list\nid,label\nb,7\na,3\n"),
        ("t.csv", "path,label\nset/images/in/b.jpg,7\nset/images/in/a.jpg,3\n"),
        ("t.csv", "path,label\nD:\\old\\in\\b.jpg,7\nD:\\old\\in\\a.jpg,3\n"),
        ("t.lst", "5\t7.000000\tin/b.jpg\r\n2\t3.000000\tin/a.jpg\r\n"),
        ("t.json", '{"b.jpg": 7, "a.jpg": 3}'),
    ],
)
def test_the_files_of_a_table_are_found(tmp_path, name, table):
    found = contents(labelled(tmp_path, table, name, files=["in/a.jpg", "in/b.jpg"]))
    assert found == {"image": [jpeg(1), jpeg(0)], "label": [7, 3], "key": ["in/b.jpg", "in/a.jpg"]}


def test_a_row_is_not_taken_for_the_header(tmp_path):
    source = labelled(tmp_path, "id,kind\na,image\nb,text\n")
    assert contents(source)["kind"] == ["image", "text"]


def test_row_numbers_are_not_taken_for_file_names(tmp_path):
    source = labelled(tmp_path, ",image_id,label\n0,1,5\n1,0,6\n", files=["0.jpg", "1.jpg"])
    assert contents(source)["key"] == ["1.jpg", "0.jpg"]


def test_a_row_never_gets_another_file_of_the_same_name(tmp_path):
    table = "path,label\ntrain/1.jpg,a\nval/1.jpg,b\n"
    write_files(tmp_path, {"t.csv": table})
    found = read(folder(tmp_path / "val", "1.jpg"), labels=tmp_path / "t.csv")
    assert (type(found["image"][0]), found["image"][1]) == (SampleError, jpeg(0))
    with pytest.raises(DataError, match="No row"):
        opened(folder(tmp_path / "test", "1.jpg"), labels=tmp_path / "t.csv")
    with pytest.raises(DataError, match=r"several files match '1\.jpg'"):
        labelled(tmp_path, "path,label\n1.jpg,a\n", files=["x/1.jpg", "y/1.jpg"])


def test_lst_vectors_and_boxes(tmp_path):
    vectors = contents(labelled(tmp_path, "0\t1\t0.5\ta.jpg\n1\t0\t2\tb.jpg\n", "t.lst"))["label"]
    assert np.array(vectors).tolist() == [[1, 0.5], [0, 2]]
    source = labelled(tmp_path, "0\t2\t5\t3\t0\t0\t1\t0.5\ta.jpg\n1\t2\t5\tb.jpg\n", "t.lst")
    assert source.schema["label"].boxes == "mxnet"
    assert [boxes.tolist() for boxes in contents(source)["label"]] == [[[3, 0, 0, 1, 0.5]], []]


def test_rows_and_files_that_do_not_pair_are_reported(tmp_path):
    source = labelled(tmp_path, "path,label\na.jpg,x\ngone.jpg,y\na.jpg,y\n")
    assert "gone.jpg" in warning(source, "Rows without a file")
    assert "b.jpg" in warning(source, "without a row")
    assert "a.jpg" in warning(source, "duplicate rows")
    assert source.ignored_files == 1
    arguments = tmp_path / "images", tmp_path / "out.rec"
    with pytest.raises(SampleError, match=r"gone\.jpg.*labels\.csv, line 3"):
        converter.convert(*arguments, labels=tmp_path / "labels.csv")
    report = converter.convert(*arguments, labels=tmp_path / "labels.csv", on_error="skip")
    assert (report.samples, report.skipped) == (2, 1)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("path,text\na.jpg,one, two\nb.jpg,x\n", "line 2 has 3 cells"),
        ('path,text\na.jpg,"never closed\nb.jpg,x\n', "line 2: a quoted cell"),
        ("path,v,v\na.jpg,1,2\n", "2 columns called 'v'"),
        ("path,label\n", "no rows"),
        ("one,two\nx,y\n", "Give it a column file_name"),
        ('{"file_name": "a.jpg"}\n{"file_name": "b.j', "line 2 is not JSON"),
        ('{"file_name": "a.jpg", "v": ' + "[" * 100_000, "nested too deeply"),
        (b"PK\x03\x04 a workbook", "Save the sheet as CSV"),
        ('path,label\na.jpg,"1,2"\n', "label:float, or .*label:multihot"),
    ],
    ids=range(9),
)
def test_an_unusable_table_is_refused_with_the_cause(tmp_path, table, message):
    with pytest.raises(DataError, match=message):
        labelled(tmp_path, table)


def test_tab_separated_captions_may_begin_with_a_quotation(tmp_path):
    source = labelled(tmp_path, 'path\ttext\na.jpg\t"Hi" she said\nb.jpg\tplain\n')
    assert contents(source)["text"] == ['"Hi" she said', "plain"]


@pytest.mark.parametrize(
    "path", ["../other/a.jpg", "x/../../other/a.jpg", "..\\other\\a.jpg", "{}/other/a.jpg"]
)
def test_paths_stay_in_the_folder_unless_allowed(tmp_path, path):
    write_files(tmp_path, {"other/a.jpg": jpeg(9)})
    table = f"file_name\n{path.format(tmp_path)}\n"
    with pytest.raises(DataError, match="--allow-outside-paths"):
        labelled(tmp_path, table)
    [cell, _] = contents(labelled(tmp_path, table + "b.jpg"))["image"]
    assert "--allow-outside-paths" in str(cell)
    found = contents(labelled(tmp_path, table, allow_outside_paths=True))
    assert found == {"image": [jpeg(9)], "key": ["../other/a.jpg"]}


def test_absolute_paths_within_the_folder_need_no_permission(tmp_path):
    assert contents(labelled(tmp_path, f"file_name\n{tmp_path}/images/b.jpg\n"))["key"] == ["b.jpg"]


def test_further_images_and_masks(tmp_path):
    mask = encode(np.eye(16, 24, dtype=np.uint8), "PNG")
    row = {
        "mask_file_name": "m.png",
        "file_name": "a.jpg",
        "depth_file_name": "b.jpg",
        "box": [1, 2],
        "more": {"a": 1},
    }
    source = opened(folder(tmp_path, "a.jpg", "b.jpg", **{"m.png": mask, "metadata.jsonl": json.dumps(row)}))
    assert str(source.schema) == "image: image, depth: image, mask: mask, box: array int64[2], more: json"
    found = contents(source)
    assert (found["depth"], found["mask"], found["more"], source.warnings) == (
        [jpeg(1)],
        [mask],
        [{"a": 1}],
        [],
    )


@pytest.mark.parametrize(
    "tables",
    [
        {"metadata.csv": "file_name,label,v\ntrain/1.jpg,a,0.5\ntrain/2.jpg,b,1\nval/1.jpg,b,2\n"},
        {
            "train/metadata.csv": "file_name,label,v\n1.jpg,a,0.5\n2.jpg,b,1\n",
            "val/metadata.csv": "file_name,Label,v\n1.jpg,b,2\n",
        },
    ],
)
def test_splits_agree_on_classes_and_types(tmp_path, tables):
    folder(tmp_path, "train/1.jpg", "train/2.jpg", "val/1.jpg", **tables)
    val = opened(tmp_path, split="val")
    assert contents(val) == {"image": [jpeg(2)], "label": [1], "v": [2.0], "key": ["val/1.jpg"]}
    assert (val.schema, val.warnings) == (opened(tmp_path, split="train").schema, [])


def test_folders_beside_a_table_become_labels_on_request(tmp_path):
    folder(tmp_path, "a/1.jpg", "b/1.jpg", **{"metadata.csv": "file_name,text\nb/1.jpg,x\na/1.jpg,y\n"})
    assert "--field '*' --field label" in warning(opened(tmp_path), "no label column")
    data = converter.open(tmp_path, fields=["*", "label"])
    assert ([(each["text"], each["label"]) for each in data], data.classes) == (
        [("x", 1), ("y", 0)],
        ["a", "b"],
    )


def test_editing_the_table_changes_the_fingerprint(tmp_path):
    before = labelled(tmp_path, "path,label\na.jpg,1\n").fingerprint
    write_files(tmp_path, {"labels.csv": "path,label\na.jpg,2\n"})
    assert opened(tmp_path / "images", labels=tmp_path / "labels.csv").fingerprint != before
