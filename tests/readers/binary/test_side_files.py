"""The `.idx` and `.lst` beside other people's files."""

import pytest

from converter import DataError
from tests.readers.binary.files import JPEGS, column, keys, opened, record, write_idx, write_photos, write_rec

PATHS = ["cat/0.jpg", "cat/1.jpg", "dog/2.jpg", "dog/3.jpg", "émeu/4.jpg", "émeu/5 b.jpg"]
LST = "".join(f"{n}\t{n // 2}.000000\t{path}\n" for n, path in enumerate(PATHS))

SAVED_AS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "cp1252": lambda text: text.replace("/", "\\").encode("cp1252"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\t\n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "semicolons": lambda text: text.replace("\t", ";").replace(".000", ",000").encode(),
    "title": lambda text: ("key\tvalue\n" + text).encode(),
    "quoted": lambda text: ('"' + text.rstrip().replace("\t", '","').replace("\n", '"\n"') + '"').encode(),
}


@pytest.fixture
def rec(tmp_path):
    return tmp_path / "data.rec"


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_a_shuffled_index_and_its_list_however_they_are_saved(rec, saved_as):
    offsets, order = write_photos(rec), [4, 0, 5, 2, 1, 3]
    rec.with_suffix(".idx").write_bytes(SAVED_AS[saved_as]("".join(f"{n}\t{offsets[n]}\n" for n in order)))
    rec.with_suffix(".lst").write_bytes(SAVED_AS[saved_as](LST))
    if saved_as == "cp1252":
        with pytest.raises(DataError, match=r"data\.lst, line .* --encoding cp1252"):
            opened(rec)
    source = opened(rec, encoding="cp1252" if saved_as == "cp1252" else None)
    assert not source.warnings
    assert source.schema.classes == ["cat", "dog", "émeu"]
    assert column(source, "image") == [JPEGS[n] for n in order] and keys(source) == [PATHS[n] for n in order]


def test_a_subset_is_followed_with_a_warning(rec):
    offsets = write_photos(rec)
    write_idx(rec, [(1, offsets[1]), (4, offsets[4])])
    assert column(opened(rec), "image") == [JPEGS[1], JPEGS[4]] and keys(opened(rec)) == ["1", "4"]
    assert "lists 2 of the 6 records" in opened(rec).warnings[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda offsets: enumerate([0, *(offset + 4 for offset in offsets[1:])]), "no record starts"),
        (lambda offsets: enumerate([*offsets, 10**6]), "past the end"),
        (lambda offsets: enumerate(offsets[:4]), "only the first 4 of 6"),
        (lambda offsets: enumerate([*offsets[:5], offsets[4]]), "twice"),
        (lambda offsets: [(7, offset) for offset in offsets], "same key"),
        (lambda offsets: [], "only the first 0"),
        (lambda offsets: enumerate(["", *offsets[1:]]), "line 1 is not a key and an offset"),
        (lambda offsets: enumerate([*offsets[:5], -8]), "line 6"),
        (lambda offsets: enumerate([*offsets[:5], 10**30]), "line 6"),
    ],
)
def test_a_wrong_index_loses_no_record(rec, change, words):
    write_idx(rec, change(write_photos(rec)))
    source = opened(rec)
    assert column(source, "image") == JPEGS and column(source, "label") == [0, 0, 1, 1, 2, 2]
    assert words in source.warnings[0] and "data.idx" in source.warnings[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LST.replace("3\t1.0", "3\t2.0"), "for id 3 it has the label 2, and the record has 1"),
        (LST.replace("5\t2", "6\t2"), "no line for the record with id 5"),
        (LST + LST, "ids repeat"),
        ("0\t0\t\n1\t0\t\n", "line 1"),
        ("", "lists nothing"),
    ],
)
def test_a_list_that_disagrees_changes_no_label_and_names_nothing(rec, text, words):
    write_photos(rec)
    rec.with_suffix(".lst").write_text(text, "utf-8")
    source = opened(rec)
    assert column(source, "label") == [0, 0, 1, 1, 2, 2] and keys(source) == list("012345")
    assert words in source.warnings[0] and source.schema.classes is None


def test_lines_are_found_by_id_and_those_without_a_record_are_reported(rec):
    write_rec(rec, [record(n // 2, n, JPEGS[n]) for n in (5, 0, 1)], [5, 0, 1])
    rec.with_suffix(".lst").write_text(LST.replace("\tcat", "\t/cat"), "utf-8")
    source = opened(rec)
    assert keys(source) == [PATHS[5], PATHS[0], PATHS[1]]
    assert "lists 6 images" in source.warnings[0] and source.schema.classes == ["cat", "dog", "émeu"]


def test_records_without_ids_go_by_the_keys_of_the_index(rec):
    write_rec(rec, [record(n // 2, 0, JPEGS[n]) for n in range(6)])
    rec.with_suffix(".lst").write_text(LST.replace("dog/3", "cat/3"), "utf-8")
    assert keys(opened(rec))[2:4] == ["dog/2.jpg", "cat/3.jpg"] and opened(rec).schema.classes is None


def test_a_long_list_is_parsed_in_blocks(rec, monkeypatch):
    monkeypatch.setattr("converter.readers.recordio.names._BLOCK", 30)
    write_photos(rec)
    rec.with_suffix(".lst").write_text(LST.replace("dog/3.jpg", '"dog/3.jpg"\n'), "utf-8")
    assert keys(opened(rec)) == PATHS
    rec.with_suffix(".lst").write_text(LST + "rubbish\n", "utf-8")
    assert "line 7" in opened(rec).warnings[0]
