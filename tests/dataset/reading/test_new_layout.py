"""A detector and a parser that are defined here alone work in every tree, command and option."""

import re

import pytest

import converter
from converter.dataset.detect.proposals import Proposal
from converter.dataset.detect.readings import DETECTORS
from converter.readers.annotations.base import Annotated, Parser, Shape, having
from converter.readers.annotations.parsers import PARSERS
from tests.dataset.columns.containers import LABELS, row, write_tar, write_zip
from tests.dataset.columns.option_trials import outcome, trials
from tests.dataset.reading.detection import BOX, objects, scene
from tests.every_command import run_every_command
from tests.support import write_files


def labels_in_names(survey):
    names = survey.listing.names_of(survey.listing.images_in(0))
    if names and all(re.fullmatch(r"tree-\d+@\w+\.png", name) for name in names):
        return Proposal("named", survey.stated.replace(files=("image={id}@{label}.png",)))
    return None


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
    DETECTORS.insert(0, labels_in_names)
    yield TREES[request.param](tmp_path, {f"tree-{n}@{LABELS[n]}.png": row(n)["image"] for n in range(4)})
    DETECTORS.remove(labels_in_names)


def test_it_is_detected_and_shown(source):
    found = converter.inspect(source)
    assert (found.format, found.classes) == ("named", ["elm", "oak", "épicéa"])
    assert "reading  --files 'image={id}@{label}.png'" in str(found)
    assert converter.open(source, from_="imagefolder").schema.names == ("image",)


def test_every_option(source, tmp_path):
    for name, (options, has_acted) in trials(converter.open(source), tmp_path).items():
        if name not in ("labels", "group"):
            assert outcome(source, options, has_acted) == ("acted" if has_acted else "refused"), name


def test_every_command(source, tmp_path):
    run_every_command(source, 4, tmp_path)


def test_a_parser_is_found_beside_each_image(tmp_path):
    def parse(text, _):
        found = re.findall(r"@(\w+) at (.+)", text)
        return [Annotated(shapes=[Shape(name, list(map(float, sides.split()))) for name, sides in found])]

    parser = Parser("at-signs", having("@", " at "), parse)
    PARSERS.append(parser)
    try:
        data = converter.open(write_files(tmp_path, {"a.png": scene(BOX), "a.marks": "@kite at 20 15 60 45"}))
        assert (data.format, objects(data)) == ("at-signs", [[("kite", BOX)]])
    finally:
        PARSERS.remove(parser)
