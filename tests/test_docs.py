"""Every `sh` and `python` block of the README and the docs is run, page by page, from the top.

A comment on the line before a block changes that: `<!-- needs: ffcv -->` or `<!-- needs: gluon -->` runs it
where that framework is, and `<!-- not run: reason -->` leaves it out.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- (not run|needs): ([^\n]+) -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL
)
READER = """
import json, subprocess, sys
names = {"__name__": "__main__"}
for language, code in json.loads(sys.argv[1]):
    print(code, flush=True)
    if language == "sh":
        subprocess.run(["bash", "-eo", "pipefail", "-c", code], check=True)
    else:
        exec(code, names)
"""


def readings(page):
    """One reading of the page for each framework that it needs."""
    blocks = [
        (need.split()[0] if kind else None, language, code)
        for kind, need, language, code in BLOCK.findall(page.read_text())
        if kind != "not run" and language in ("sh", "python")
    ]
    needs = {need for need, _, _ in blocks}
    for framework in sorted(needs - {None}) or list(needs):
        chosen = [(language, code) for need, language, code in blocks if need in (None, framework)]
        marks = [getattr(pytest.mark, framework)] if framework else []
        yield pytest.param(chosen, marks=marks, id=f"{page.name}-{framework or 'plain'}")


@pytest.mark.parametrize("blocks", [reading for page in PAGES for reading in readings(page)])
def test_the_examples_run(blocks, tmp_path):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, "-c", READER, json.dumps(blocks)]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_blocks_name_their_language(page):
    text = page.read_text()
    assert {language for _, _, language, _ in BLOCK.findall(text)} <= {
        "sh",
        "python",
        "text",
        "toml",
        "yaml",
        "json",
    }
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", text)):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text())) == {page.name for page in PAGES[1:]}
