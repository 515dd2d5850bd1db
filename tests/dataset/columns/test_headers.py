"""A header that does not line up with its rows is never accepted."""

import pytest

import converter
from tests.dataset.reading.helpers import folder


def labelled(tmp_path, table):
    root = folder(tmp_path, "1.jpg", "2.jpg", **{"table.txt": table})
    return converter.open(root, labels=root / "table.txt")


@pytest.mark.parametrize(
    "table",
    [
        "2\nRound Red Shiny \n1.jpg  1 -1 -1\n2.jpg -1  1 -1\n",
        "Round Red Shiny\r\n1.jpg 1 -1 -1 \r\n2.jpg -1 1 -1 \r\n",
        "Round\tRed\tShiny\n1.jpg\t1\t-1\t-1\n2.jpg\t-1\t1\t-1\n",
        "Round\tRed\tShiny\t\n1.jpg\t1\t-1\t-1\n2.jpg\t-1\t1\t-1\n",
        ",Round,Red,Shiny\n1.jpg,1,-1,-1\n2.jpg,-1,1,-1\n",
        "image_id Round Red Shiny\n1.jpg 1 -1 -1\n2.jpg -1 1 -1\n",
    ],
)
def test_values_stand_under_their_own_names(tmp_path, table):
    first = labelled(tmp_path, table)[0]
    assert {name: first[name] for name in first if name != "image"} == {"Round": 1, "Red": -1, "Shiny": -1}


@pytest.mark.parametrize(
    "table",
    [
        "Round,Red,Shiny\n1.jpg,1,-1,-1\n2.jpg,-1,1,-1\n",
        "Round,Red,Shiny,\n1.jpg,1,-1,-1\n2.jpg,-1,1,-1\n",
        "file,label,\n0,1.jpg,oak\n1,2.jpg,elm\n",
        "id,file_name,label\n1.jpg,oak\n2.jpg,elm\n",
        "file Big Nose Red\n1.jpg 1 -1\n2.jpg -1 1\n",
        "file Round Red\n1.jpg 1 -1\n2.jpg 1\n",
    ],
)
def test_other_misfits_are_refused(tmp_path, table):
    with pytest.raises(converter.DataError, match="does not line up"):
        labelled(tmp_path, table)


def test_a_huge_cell_is_not_blamed_on_quotes(tmp_path):
    with pytest.raises(converter.DataError, match="line 2: a cell is past the limit"):
        labelled(tmp_path, f"file_name,text\n1.jpg,{'a' * (17 << 20)}\n")


def test_names_that_differ_only_in_unicode_form_are_one(tmp_path):
    with pytest.raises(converter.DataError, match="2 columns called"):
        labelled(tmp_path, "file_name,âge,a\u0302ge\n1.jpg,1,2\n")
    assert labelled(tmp_path, "file_name,label\n1.jpg,bée\n2.jpg,be\u0301e\n").classes == ["bée"]
    root = folder(tmp_path / "folders", "train/bée/1.jpg", "train/cat/1.jpg", "val/be\u0301e/1.jpg")
    data = converter.open(root, split="val")
    assert (data.classes, data[0]["label"], data.warnings) == (["bée", "cat"], 0, [])
