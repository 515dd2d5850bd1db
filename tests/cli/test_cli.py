"""The command line as people and scripts meet it."""

import contextlib
import dataclasses
import json
import os
import pty
import re
import subprocess
import sys

import pytest

import converter
from converter.cli.commands.convert import command
from converter.options import Options, flag
from tests.support import ROOT, encode, picture, run_cli, write_files

SAMPLES = ROOT / "samples" / "data"


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "converter", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, set(re.findall(r"\| +(\w+)", done.stderr))


def test_help_has_examples_and_imports_nothing_heavy():
    text, modules = imported_by("--help")
    assert "converter convert photos/ train.beton" in text
    assert "click" in modules
    assert not modules & {"numpy", "PIL", "pyarrow", "datasets", "rich", "fsspec"}


@pytest.mark.parametrize("source", ["shapes", "shapes.rec", "captions"])
def test_converting_imports_no_framework(source, tmp_path):
    _, modules = imported_by("convert", SAMPLES / source, tmp_path / "a.beton")
    assert "numpy" in modules
    assert not modules & {"ffcv", "mxnet", "torch", "datasets", "pandas"}


def test_flags_keywords_and_docs_agree():
    keywords = {option.name for option in dataclasses.fields(Options)}
    flags = {parameter.name: parameter.opts[0] for parameter in command.params if parameter.name}
    assert flags.keys() - keywords <= {"paths", "as_json", "debug"}
    assert keywords - flags.keys() == {"schema", "parallel"}
    documented = (ROOT / "docs" / "options.md").read_text()
    for name in keywords & flags.keys():
        assert flags[name] == flag(name)
        assert re.search(f"`{flag(name)}[` ]", documented), name


def test_the_summary(tmp_path):
    done = run_cli("convert", SAMPLES / "shapes", tmp_path / "a.beton", "--max-side", 96)
    assert re.search(r"Wrote 24 samples to .*a\.beton: \d+\.\d kB in", done.stdout)
    kept, resized = map(int, re.search(r"(\d+) kept, (\d+) resized, 0 transcoded", done.stdout).groups())
    assert resized == sum(sample["image"].shape[1] > 96 for sample in converter.open(SAMPLES / "shapes")) > 0
    assert kept + resized == 24
    assert "--shuffle" in done.stdout
    assert "ffcv.loader(" in done.stdout
    assert "--shuffle" not in str(converter.convert(SAMPLES / "shapes", tmp_path / "b.beton", shuffle=0))


def test_json_is_one_object_and_warnings_go_to_standard_error(tmp_path):
    source = write_files(tmp_path / "in", {f"{name}/a.jpg": encode(picture(0)) for name in (1, 2, 10)})
    done = run_cli("convert", source, tmp_path / "a.rec", "--json", "--quiet")
    result = json.loads(done.stdout)
    assert (result["samples"], result["skipped"], result["resumed"]) == (3, 0, 0)
    assert result["bytes"] == (tmp_path / "a.rec").stat().st_size
    assert result["seconds"] > 0
    assert done.stderr == f"warning: {result['warnings'][0]}\n"


def test_all_splits_at_once(tmp_path):
    done = run_cli("convert", SAMPLES / "splits", tmp_path / "a.beton", expect=2)
    assert "train, val" in done.stderr
    report = converter.convert(SAMPLES / "splits", tmp_path / "{split}.beton")
    assert (report.samples, [output.samples for output in report.outputs]) == (12, [9, 3])
    assert sorted(os.listdir(tmp_path)) == ["train.beton", "val.beton"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["nowhere", "a.beton"], 1, "nowhere does not exist"),
        ([SAMPLES / "shapes", "a.txt"], 2, "--to"),
        ([SAMPLES / "shapes", "a.beton", "--quality", "0"], 2, "from 1 to 100"),
        ([SAMPLES / "shapes", "a.beton", "--size", "big"], 2, "HEIGHTxWIDTH"),
        ([SAMPLES / "shapes", "a.beton", "--size", "9", "--max-side", "9"], 2, "contradict"),
        ([SAMPLES / "shapes", "{split}.beton"], 2, "no splits"),
        ([SAMPLES / "shapes", SAMPLES / "xrays.csv" / "a.beton"], 1, "Cannot write"),
    ],
)
def test_mistakes_get_their_status_and_a_remedy(arguments, status, words, tmp_path):
    assert words in run_cli("convert", *arguments, expect=status, cwd=tmp_path).stderr
    assert os.listdir(tmp_path) == []


def test_debug_shows_the_traceback(tmp_path):
    assert "Traceback" in run_cli("convert", "nowhere", tmp_path / "a.rec", "--debug", expect=1).stderr


def test_a_misspelt_keyword_gets_a_suggestion(tmp_path):
    with pytest.raises(converter.UsageError, match="Did you mean 'max_side'"):
        converter.convert(SAMPLES / "shapes", tmp_path / "a.rec", max_size=5)


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    source = write_files(
        tmp_path / "in", {"\x1b[2Jcat/a.jpg": encode(picture(0)), "dog/\x1b]0;x\x07\n.jpg": b"bad"}
    )
    stopped = run_cli("convert", source, tmp_path / "a.beton", expect=1)
    skipped = run_cli("convert", source, tmp_path / "a.beton", "--on-error", "skip")
    assert r"dog/\x1b]0;x\x07\n.jpg" in stopped.stderr
    assert r"\x1b[2Jcat" in skipped.stdout
    assert not re.search("[\x07\x1b]", stopped.stderr + skipped.stdout + skipped.stderr)


SLOW_SAMPLES = """
import sys, time, converter
class Slow:
    def __len__(self): return 400
    def __getitem__(self, index):
        time.sleep(0.002)
        return {"x": index}
converter.convert(Slow(), sys.argv[1])
"""


def test_a_terminal_gets_a_bar_with_rate_and_time_left(tmp_path):
    ours, theirs = pty.openpty()
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [sys.executable, "-c", SLOW_SAMPLES, tmp_path / "[red].beton"], stderr=theirs, env=terminal
    ):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while more := screen.read(4096):
                shown += more
    assert re.search(r"\[red\]\.beton .*━.* of 400 samples, [\d,]+/s, .* left", shown.decode())


def test_a_filter_that_is_given_twice_is_refused(tmp_path):
    filters = ["--exclude-keys", "a.txt", "--exclude-keys", "b.txt"]
    said = run_cli("convert", SAMPLES / "shapes", tmp_path / "a.beton", *filters, expect=2).stderr
    assert "--exclude-keys is given 2 times" in said
