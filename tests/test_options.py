"""The table of options, and what is made from it."""

import pydoc
import runpy
import subprocess
import sys

import pytest

import converter
from converter.options import OPEN_OPTIONS, OPTIONS, PLAN_OPTIONS, VERIFY_OPTIONS, flag
from converter.process.features.settings import KEYWORDS
from tests.support import ROOT, run_cli

SHAPES = ROOT / "samples/data/shapes"


def test_the_typed_keywords_are_those_of_the_table():
    script = runpy.run_path(str(ROOT / "scripts/write_keywords.py"))
    assert script["TARGET"].read_text() == script["source"](), "Run python scripts/write_keywords.py"


@pytest.mark.needs("mypy")
def test_mypy_checks_keywords(tmp_path):
    lines = [
        "import converter",
        "converter.convert('a', 'b.beton', max_side=5, field=['x'], on_error='skip', from_='rec')",
        "converter.convert('a', 'b.beton', max_sid=5)",
        "converter.plan('a', 'b.beton', max_side='5')",
        "converter.open('a', engine='slurm')",
        "converter.verify('a', deep=True, source='b', labels='c.csv', quality=80, workers=2)",
        "converter.verify('a', label='c.csv')",
        "converter.extract_features('a', 'b.npy', 'm', l2=True, mean=(0, 0, 0), limit=3)",
        "converter.extract_features('a', 'b.npy', 'm', pool='sum')",
    ]
    (tmp_path / "user.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert {line.split(":")[1] for line in said.splitlines() if ": error" in line} == {
        "3",
        "4",
        "5",
        "7",
        "9",
    }


@pytest.mark.parametrize(
    ("function", "names"),
    [
        ("convert", OPTIONS),
        ("plan", PLAN_OPTIONS),
        ("open", OPEN_OPTIONS),
        ("verify", VERIFY_OPTIONS),
        ("extract_features", [*OPTIONS, *KEYWORDS]),
    ],
)
def test_help_lists_what_a_function_takes(function, names):
    text = pydoc.render_doc(getattr(converter, function))
    assert {name for name in (*OPTIONS, *KEYWORDS) if f"      {name}=" in text} == set(names)


def test_the_command_lists_every_flag_with_the_everyday_ones_first():
    text = run_cli("convert", "--help").stdout
    assert all(f"{flag(name)} " in text for name, option in OPTIONS.items() if option.has_flag)
    everyday = text.partition("Everyday options:")[2].partition("Reading the source:")[0]
    assert "--max-side" in everyday and "--overwrite" in everyday and "--sbatch" not in everyday


def test_the_docs_describe_every_option():
    text = (ROOT / "docs/options.md").read_text()
    assert [name for name in OPTIONS if f"`{flag(name)}" not in text] == []


@pytest.mark.parametrize("option", [{"engine": "slurm"}, {"shard_size": 3}, {"job": "j"}, {"max_side": 8}])
@pytest.mark.parametrize("function", ["open", "inspect", "audit"])
def test_reading_refuses_the_options_of_converting(function, option):
    with pytest.raises(converter.UsageError, match=f"does not take {next(iter(option))}"):
        getattr(converter, function)(SHAPES, **option)
