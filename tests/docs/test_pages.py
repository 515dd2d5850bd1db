"""The pages are whole: each command has a test that runs it, and each link leads somewhere."""

import re
from importlib import import_module
from pathlib import Path

import pytest

from tests.docs.pages import BLOCKS, FENCE, PAGES

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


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
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", FENCE.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text())) == {page.name for page in PAGES[1:]}
