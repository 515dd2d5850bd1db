"""The pages are whole: each command has a test that runs it, and each link leads somewhere."""

import re
from importlib import import_module
from pathlib import Path

import pytest

from tests.docs.pages import BLOCKS, FENCE, PAGES
from tests.support import ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", FENCE.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_block_is_given_to_a_test():
    modules = [import_module(f"tests.docs.{file.stem}") for file in Path(__file__).parent.glob("test_*.py")]
    tests = [test for module in modules for name, test in vars(module).items() if name.startswith("test_")]
    marks = [mark for test in tests for mark in getattr(test, "pytestmark", [])]
    given = {
        block for mark in marks if mark.args[:1] == ("blocks",) for page in mark.args[1] for block in page
    }
    assert [block for block in BLOCKS if block not in given] == []


@each_page
def test_no_block_escapes_the_parser(page):
    text = page.read_text()
    assert {language for _, language, _ in FENCE.findall(text)} <= {"sh", "python", "text", "toml", "yaml"}
    assert not re.findall(r"```|~~~|<pre|\n\n {4}\S|<!-- \w[\w ]*:", FENCE.sub("", text))


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", FENCE.sub("", page.read_text())):
        target = page.parent / (file or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_source_names_pages_that_exist():
    files = [file for folder in ("converter", "fuzz", "scripts") for file in (ROOT / folder).rglob("*.py")]
    named = {name for file in files for name in re.findall(r"docs/(\w+\.md)", file.read_text())}
    assert "recipes.md" in named and named <= {page.name for page in PAGES}


def test_the_readme_shows_a_real_summary(read):
    (shown,) = (code for _, language, code in FENCE.findall(PAGES[0].read_text()) if language == "text")
    seconds = re.compile(r"in [\d.]+ s")
    assert seconds.sub("", shown) in seconds.sub("", read([BLOCKS[1]]))


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text())) == {page.name for page in PAGES[1:]}
