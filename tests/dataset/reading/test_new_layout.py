"""A layout defined here alone, and entered in the table, works in every tree, command and option."""

import re

import numpy as np
import pytest

import converter
from converter.dataset.layouts.base import Layout
from converter.dataset.layouts.image_table import Files, ImageTable
from converter.dataset.layouts.images import list_images
from converter.dataset.layouts.table import LAYOUTS
from converter.readers.base import Untyped
from converter.readers.tables.table import Cells
from tests.dataset.columns.containers import LABELS, row, write_tar, write_zip
from tests.dataset.columns.option_trials import outcome, trials
from tests.every_command import run_every_command
from tests.support import write_files

NAME = re.compile(r"(?P<id>tree-\d+)@(?P<label>\w+)\.png")


def recognise(folder):
    files = folder.tree.contents("").files
    return "each file's name holds a label" if files and all(map(NAME.fullmatch, files)) else None


def read(folder):
    images = Files(folder.tree, list_images(folder, ""))
    table = ImageTable(folder, images)
    names = list(map(NAME.fullmatch, images.keys(np.arange(len(images)))))
    for column in NAME.groupindex:
        cells = Cells.of([name[column] for name in names])
        table.add(column, Untyped(cells.values), cells)
    return table


TREES = {
    "folder": lambda top, files: write_files(top / "trees", files),
    "url": lambda top, files: f"file://{write_files(top / 'trees', files)}",
    "zip": lambda top, files: write_zip(
        top / "trees.zip", {f"top/{name}": each for name, each in files.items()}
    ),
    "tar": lambda top, files: write_tar(top / "trees.tar", files),
}


@pytest.fixture(params=TREES)
def source(request, tmp_path):
    layout = Layout("named", recognise, read)
    LAYOUTS.insert(0, layout)
    yield TREES[request.param](tmp_path, {f"tree-{n}@{LABELS[n]}.png": row(n)["image"] for n in range(4)})
    LAYOUTS.remove(layout)


def test_it_is_recognised_and_interpreted(source):
    found = converter.inspect(source)
    assert (found.format, found.classes) == ("named", ["elm", "oak", "épicéa"])
    assert "The layout is named: each file's name holds a label" in str(found)
    assert converter.open(source, from_="named").schema == found.schema
    assert converter.open(source, from_="imagefolder").schema.names == ("image",)


def test_every_option(source, tmp_path):
    for name, (options, has_acted) in trials(converter.open(source), tmp_path).items():
        assert outcome(source, options, has_acted) == (
            "acted" if has_acted and name != "group" else "refused"
        ), name


def test_every_command(source, tmp_path):
    run_every_command(source, 4, tmp_path)
