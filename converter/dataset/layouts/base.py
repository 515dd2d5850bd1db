"""What a layout is, and what it is given."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import xxhash

from converter import storage
from converter.dataset.columns.tables import MAX_TABLE_BYTES, read_table_file
from converter.dataset.layouts.file_names import is_hidden
from converter.dataset.layouts.listing import Listing
from converter.dataset.layouts.split_folders import split_folders
from converter.dataset.layouts.walk import Walk
from converter.errors import DataError
from converter.options import Options
from converter.readers.base import Source
from converter.schema.manifest import fingerprint
from converter.storage.formats.signatures import IMAGE_SUFFIXES
from converter.storage.text import decode_text
from converter.storage.trees.base import Tree

PLAIN = "imagefolder"
"""The name of the layouts that any folder of images has: class folders, or a table that names the images."""


class Glance(NamedTuple):
    """The names in one folder, sorted, without hidden ones."""

    folders: list[str]
    images: list[str]
    others: list[str]


@dataclass
class Folder:
    """A tree that is being read, with what has been found out about it so far."""

    tree: Tree
    options: Options
    saved: Listing | None = None
    """In the workers of a job: the images that the plan listed."""
    table: str | None = None
    """The location of the table that the user gave for it."""
    split: str = ""
    """The chosen one, once the layout reads."""
    warnings: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    """Of the files that were read whole, which the source's fingerprint must cover."""
    _walks: dict[str, Walk] = field(default_factory=dict)
    _glances: dict[str, Glance] = field(default_factory=dict)

    @property
    def top(self) -> str:
        """The folder of the chosen split, where splits are folders at the top."""
        return f"{self.split}/" if self.split else ""

    @property
    def is_plain(self) -> bool:
        """Whether the user asked for the reading that torchvision has."""
        return self.options.from_ in (PLAIN, "folder")

    @cached_property
    def split_folders(self) -> list[str]:
        return split_folders(self.tree, only_plain=self.is_plain)

    def look(self, path: str) -> Glance:
        """A folder that does not exist is empty."""
        if path not in self._glances:
            try:
                folders, files, _ = self.tree.contents(path)
            except (FileNotFoundError, NotADirectoryError):
                folders, files = [], []
            images = [
                name for name in files if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")
            ]
            others = [] if len(images) == len(files) else set(files).difference(images)
            self._glances[path] = Glance(
                sorted(name for name in folders if not is_hidden(name)),
                sorted(images),
                sorted(name for name in others if not name.startswith(".")),
            )
        return self._glances[path]

    def walk(self, top: str, annotations: tuple[str, ...] = ()) -> Walk:
        """`annotations` are the suffixes of files that the layout reads by itself."""
        self._glances.clear()
        if top not in self._walks:
            self._walks[top] = Walk(self.tree, top, annotations)
        return self._walks[top]

    def below(self, path: str) -> Folder:
        return replace(self, tree=self.tree.below(path), _glances={}, _walks={})

    def forget(self) -> None:
        """Once the layout has read. A walk is used up when it has become a listing."""
        self._walks.clear()
        self._glances.clear()
        self.tree.forget()

    def remember(self, listing: Listing, topic: str, find: Callable[[], Any]) -> Any:
        """What `find` gives, which must be plain JSON. The workers of a job get it with the listing."""
        if topic not in listing.found:
            earlier = len(self.warnings)
            listing.found[topic] = find()
            listing.warnings += self.warnings[earlier:]
        self.digests.append(fingerprint(listing.found[topic]))
        return listing.found[topic]

    def peek(self, path: str) -> bytes:
        """A whole file, which the result does not depend on."""
        file = self.tree.open(path)
        if file.size > MAX_TABLE_BYTES:
            raise DataError(
                f"{self.tree.name(path)} is past the limit of {MAX_TABLE_BYTES:,} bytes. Split it."
            )
        return file.read(0, file.size)

    def peek_at_table(self) -> bytes:
        assert self.table
        # A table within an archive has no location of its own.
        is_member = not storage.exists(self.table) and self.tree.holds(self.table)
        return self.peek(self.table) if is_member else read_table_file(self.table)

    def noted(self, data: bytes) -> bytes:
        self.digests.append(xxhash.xxh3_128_hexdigest(data))
        return data

    def read(self, path: str) -> bytes:
        return self.noted(self.peek(path))

    def read_text(self, path: str) -> str:
        return self.decode(self.read(path), self.tree.name(path))

    def decode(self, data: bytes, name: str) -> str:
        return decode_text(data, name, self.options.encoding)


class Layout(NamedTuple):
    name: str
    """What `--from` calls it."""
    recognise: Callable[[Folder], str | None]
    """The evidence that a folder has this layout, if there is any."""
    read: Callable[[Folder], Source]
    """The table of the chosen split, usually an `ImageTable`."""
    splits: Callable[[Folder], list[str]] = lambda folder: folder.split_folders
    takes: Collection[str] = ()
    """Whether it acts on `config` and `group`, and on `labels`, which is otherwise joined to its table."""
    needs_walk: bool = False
    """Whether recognising it lists every file. Such a layout is not asked while splits are looked for."""
