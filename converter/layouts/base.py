"""What a layout is, and what it is given."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import xxhash

from converter.layouts.listing import Listing
from converter.layouts.split_folders import split_folders
from converter.layouts.walk import Walk
from converter.options import Options
from converter.readers.base import Source
from converter.storage.text import GuessedText, decode_text, encoding_warning
from converter.trees.base import Tree


@dataclass
class Folder:
    """A tree that is being read, with what has been found out about it so far."""

    tree: Tree
    options: Options
    saved: Listing | None = None
    """In the workers of a job: the images that the plan listed."""
    split: str = ""
    """The chosen one, once the layout reads."""
    warnings: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    """Of the files that were read whole, which the source's fingerprint must cover."""
    _walks: dict[str, Walk] = field(default_factory=dict)

    @property
    def top(self) -> str:
        """The folder of the chosen split, where splits are folders at the top."""
        return f"{self.split}/" if self.split else ""

    @cached_property
    def split_folders(self) -> list[str]:
        return split_folders(self.tree, only_plain=self.options.from_ in ("imagefolder", "folder"))

    def walk(self, top: str) -> Walk:
        if top not in self._walks:
            self._walks[top] = Walk(self.tree, top)
        return self._walks[top]

    def noted(self, data: bytes) -> bytes:
        self.digests.append(xxhash.xxh3_128_hexdigest(data))
        return data

    def read(self, path: str) -> bytes:
        return self.noted(self.tree.read_one(path))

    def read_text(self, path: str) -> str:
        text = decode_text(self.read(path), self.tree.name(path), self.options.encoding)
        if isinstance(text, GuessedText):
            self.warnings.append(encoding_warning(self.tree.name(path)))
        return text


class Layout(NamedTuple):
    name: str
    """What `--from` calls it."""
    recognise: Callable[[Folder], str | None]
    """The evidence that a folder has this layout, if there is any."""
    read: Callable[[Folder], Source]
    """The table of the chosen split, usually an `ImageTable`."""
    splits: Callable[[Folder], list[str]] = lambda folder: folder.split_folders
    takes: Collection[str] = ()
    """Whether it acts on `config`, and on `labels`, which is otherwise joined to its table."""
    needs_walk: bool = False
    """Whether recognising it lists every file. Such a layout is not asked while splits are looked for."""
