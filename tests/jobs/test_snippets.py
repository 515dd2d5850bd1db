"""The code that `convert` and `inspect` print runs, and yields the dataset."""

import textwrap

import numpy as np
import pytest
from click.testing import CliRunner

import converter
from converter.cli.commands import convert, inspect
from converter.jobs.snippets import loading_code
from converter.options import Options
from tests.loaders import data
from tests.support import ROOT, picture

DATA = ROOT / "samples" / "data"
AWKWARD = ["class", "loader", 'it\'s "x"\nraise SystemExit', "ﬁ"]
KINDS = {
    "labelled": ([{"image": picture(n, 20 + n), "label": n} for n in range(3)], {}),
    "label-free": ([{"image": picture(n, 20 + n)} for n in range(3)], {}),
    "captions": ([{"image": picture(n), "text": "a" * n} for n in range(3)], {}),
    "tokens": ([{"image": picture(n), "text": "a" * n} for n in range(3)], {"tokenizer": data.BERT}),
    "vectors": ([{"features": np.full(4, n, "f2"), "label": n} for n in range(3)], {}),
    "text alone": ([{"text": "a" * n} for n in range(3)], {}),
    "numbers alone": ([{"x": n / 2} for n in range(3)], {}),
    "awkward names": ([dict.fromkeys(AWKWARD, n) for n in range(3)], {}),
    "every type": (data.every_type_rows(), {"schema": data.EVERY_TYPE}),
}
TARGETS = [pytest.param(".beton", marks=pytest.mark.ffcv), pytest.param(".rec", marks=pytest.mark.gluon)]


def run(printed):
    """Run the code at the end of some output, and give the items of its first batch."""
    code = textwrap.dedent(printed.rpartition("Load it with:")[2])
    variables = {}
    exec(code, variables)
    if "loader" not in variables:
        return [[value] for value in variables["sample"].values()]
    batch = next(iter(variables["loader"]))
    is_bare = len(getattr(variables.get("data"), "fields", "..")) == 1
    return [batch] if is_bare else batch


def printed_by(command, *arguments):
    result = CliRunner().invoke(command.command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("suffix", TARGETS)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_schema(tmp_path, kind, suffix):
    rows, options = KINDS[kind]
    path = tmp_path / f'it\'s a \\ "name"{suffix}'
    report = converter.convert(rows, path, workers=1, quiet=True, **options)
    for printed in (report.code, printed_by(inspect, path)):
        assert [len(item) for item in run(printed)] == [len(rows)] * len(report.schema)


@pytest.mark.parametrize("suffix", TARGETS)
def test_what_convert_prints(tmp_path, suffix):
    images, labels = run(printed_by(convert, DATA / "shapes", tmp_path / f"a{suffix}", "--workers", 1))
    assert tuple(images.shape) == (24, 3, 224, 224)
    assert sorted(data.plain(labels)) == [0] * 8 + [1] * 8 + [2] * 8


@pytest.mark.needs("torch")
@pytest.mark.parametrize("suffix", [".beton", ".rec"])
@pytest.mark.parametrize("installed", [["torch"], []])
def test_without_ffcv_or_mxnet_the_code_needs_only_torch(tmp_path, monkeypatch, suffix, installed):
    monkeypatch.setattr("converter.jobs.snippets.find_spec", installed.__contains__)
    printed = printed_by(convert, DATA / "shapes", tmp_path / f"a{suffix}", "--workers", 1)
    assert ("pip install torch" in printed, "torch.loader(" in printed) == (not installed, True)
    assert tuple(run(printed)[0].shape) == (24, 3, 224, 224)


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    ("arguments", "lengths"),
    [
        (["shapes"], [24, 24]),
        (["unlabelled"], [10]),
        (["splits", "--split", "val"], [3, 3]),
        (["captions"], [14, 14, 14]),
        (["captions.parquet"], [14, 14, 14]),
    ],
)
def test_sources_that_are_not_converted(arguments, lengths):
    assert list(map(len, run(printed_by(inspect, DATA / arguments[0], *arguments[1:])))) == lengths


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    ("fields", "shapes"),
    [(["image", "y=finding_*"], [(7, 3, 224, 224), (7, 14)]), (["y=finding_*"], [(1, 14)])],
)
def test_the_options_of_reading_are_carried(fields, shapes):
    options = Options.parse({"labels": DATA / "xrays.csv", "fields": fields, "fill": {"y": 0}}).to_json()
    opened = converter.open(DATA / "xrays", **options)
    items = run(loading_code(DATA / "xrays", opened.format, opened.schema, options=options))
    assert [tuple(np.shape(item)) for item in items] == shapes


@pytest.mark.parametrize("format", ["beton", "recordio", "parquet"])
def test_images_with_boxes_are_not_cropped(format):
    assert loading_code("a", format, converter.Schema(data.EVERY_TYPE)).count("fit='letterbox'") == 1
    assert "letterbox" not in loading_code("a", format, converter.Schema(data.EVERY_TYPE[:2]))
