"""The commands of the README and the docs, and the mark that hands them to a test.

`<!-- needs: NAME -->` on the line before a block gives it to the test marked `@runs("NAME")`.
"""

import re
from dataclasses import dataclass
from itertools import takewhile

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^(?:<!-- needs: ([^\n]+) -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

_PROGRAM = r"(?:converter|python3?|pip|pytest|source|export|git|sudo|apt-get|micromamba|conda|sbatch) "
_IN_PROSE = re.compile(rf"`({_PROGRAM}[^`]+)`")
_IN_TEXT = re.compile(rf"(?:^|\$ |: |&& )({_PROGRAM}[^&\n]+)", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\[?[A-Z_]{2,}\b")
_NEED_OF_PROGRAM = {"source": "activation", "pytest": "pytest"}


@dataclass(frozen=True)
class Block:
    page: str
    need: str | None
    language: str
    code: str

    @property
    def commands(self):
        return self.code.replace("\\\n", "").splitlines()


def _fenced(page):
    return [Block(page.name, need or None, *rest) for need, *rest in FENCE.findall(page.read_text())]


def _mentioned(page):
    """Commands in the prose and in `text` blocks, as words up to the first placeholder."""
    found = _IN_PROSE.findall(FENCE.sub("", page.read_text()))
    found += [
        line for block in _fenced(page) if block.language == "text" for line in _IN_TEXT.findall(block.code)
    ]
    return [list(takewhile(lambda word: not _PLACEHOLDER.match(word), line.split())) for line in found]


def _blocks():
    """Every block but `text`, and each mentioned command that begins no command of a block."""
    blocks = [block for page in PAGES for block in _fenced(page) if block.language != "text"]
    shown = [line.split() for block in blocks if block.language == "sh" for line in block.commands]
    return blocks + [
        Block(page.name, _NEED_OF_PROGRAM.get(words[0]), "sh", " ".join(words))
        for page in PAGES
        for words in _mentioned(page)
        if not any(line[: len(words)] == words for line in shown)
    ]


BLOCKS = _blocks()


def runs(need):
    """Call the test with the `blocks` that have this need, once for each page."""
    pages = {block.page: [] for block in BLOCKS if block.need == need}
    for block in BLOCKS:
        if block.need == need:
            pages[block.page].append(block)
    assert pages, f"no block needs {need}"
    return pytest.mark.parametrize("blocks", list(pages.values()), ids=list(pages))
