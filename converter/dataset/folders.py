"""Opening a folder, an archive or the folder around a table: list it, find its reading, and read it."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

from converter import storage
from converter.dataset import memo
from converter.dataset.columns.interpret import interpret
from converter.dataset.detect import files as named
from converter.dataset.detect import trees
from converter.dataset.detect.neighbours import Beside
from converter.dataset.detect.proposals import PLAIN, Proposal
from converter.dataset.detect.readings import detect
from converter.dataset.reading.building import build
from converter.dataset.reading.engine import Engine
from converter.dataset.reading.folder import Folder
from converter.dataset.reading.listing import Listing
from converter.dataset.reading.options import Reading, is_outside
from converter.dataset.reading.patterns import has_wildcards, literal, within_source
from converter.dataset.reading.walk import walk
from converter.errors import DataError, printable
from converter.options import READING, Options, names_in
from converter.readers.base import Inventory, Source
from converter.schema.account import Account
from converter.schema.decisions import Decision
from converter.storage.trees.base import Tree
from converter.storage.trees.folders import folder_tree
from converter.storage.trees.opening import tree_at
from converter.storage.trees.tar_files import find_tars
from converter.storage.trees.tars import TarTree

_UNREAD_NAMED = 100
_STATING = ("files", "labels", "no_labels")
_DECIDING = (
    *(name for name in names_in(READING) if name != "split"),
    "fill",
    "keep_classes",
    "keys",
    "exclude_keys",
)
"""The options on which a reading may depend."""


def find_in_folder(origin: str, options: Options, listing: bytes | None) -> Inventory:
    return find_in_tree(trees.with_zips_opened(tree_at(origin, options.encoding), options), options, listing)


def find_in_archive(origin: str, options: Options, listing: bytes | None) -> Inventory:
    tree = (
        TarTree(origin, find_tars(origin)) if storage.is_folder(origin) else tree_at(origin, options.encoding)
    )
    return find_in_tree(trees.with_zips_opened(tree, options), options, listing)


def find_in_table(origin: str, options: Options, listing: bytes | None) -> Inventory:
    location = storage.absolute(origin)
    if source := trees.table_without_images(location, options):
        return Inventory(lambda *_: source, takes={"encoding"})
    top = posixpath.dirname(location)
    top = posixpath.dirname(top) if trees.lies_apart(location) else top
    options = options.replace(from_=None, labels=(location, *options.labels))
    return find_in_tree(trees.with_zips_opened(folder_tree(top), options), options, listing)


def find_in_tree(tree: Tree, options: Options, listing: bytes | None) -> Inventory:
    if listing:
        return _of_job(tree, options, Listing.from_bytes(listing)).inventory()
    key = (tree.location, repr(options.given(*_DECIDING)))
    found = memo.once(key, partial(_found, tree, options, True))
    return found if isinstance(found, Inventory) else found.inventory()


@dataclass
class _OpenedTree:
    proposal: Proposal
    engine: Engine
    root: str
    saved: dict[str, Any] | None = None
    """In the workers of a job."""

    def inventory(self) -> Inventory:
        splits = [self.saved["split"]] if self.saved else self.engine.splits
        takes = {"encoding", "files", "ignore", "labels", *(["config"] if self.proposal.takes_config else [])}
        takes |= {"group"} if self.proposal.reading.labels else set()
        inventory = Inventory(self._open, dict.fromkeys(filter(None, splits), ()), takes=takes)
        inventory.is_grouped = self.proposal.reading.group
        return inventory

    def _open(self, split: str, _: Any) -> Source:
        proposal, folder = self.proposal, self.engine.folder
        table = build(self.engine, self.saved["split"] if self.saved else split)
        table.format = "archive" if folder.tree.is_archive and proposal.layout == PLAIN else proposal.layout
        table.decisions += proposal.decisions
        table.warnings += proposal.warnings
        table.account = self._account
        table.ignored_files += table.account.unread_count + folder.listing.hidden_files
        if folder.options.no_labels and proposal.layout not in (PLAIN, "pairs", "img2dataset"):
            table.keep_only(table.schema.names[:1])
        if path := proposal.reading.mask_classes:
            from converter.dataset.masks.tables import mask_classes_in

            table.mask_classes = mask_classes_in(folder.text(path), folder.name(path))
        table.saved = {
            "split": split,
            "root": self.root,
            "layout": proposal.layout,
            "config": proposal.takes_config,
            "reading": proposal.reading.options(),
            "account": asdict(table.account),
            "decisions": list(map(asdict, proposal.decisions)),
            "warnings": proposal.warnings,
        }
        return table

    @cached_property
    def _account(self) -> Account:
        if self.saved:
            return Account.from_json(self.saved["account"])
        folder, reading = self.engine.folder, self.proposal.reading
        unread = self.engine.unread()
        paths = folder.listing.paths(unread[:: len(unread) // 10_000 + 1])
        firsts = {(named.parent(path), named.suffix(path)): path for path in reversed(paths)}
        shown = sorted(firsts.values(), key=lambda path: (named.is_for_people(path), path.count("/"), path))
        is_shown = not self.proposal.is_quiet
        return Account(
            tuple(_unmistakable(reading, folder.tree).words()),
            reading.options() if is_shown and not folder.options.given(*_STATING) else {},
            is_shown and not folder.options.files,
            tuple(dict.fromkeys([*shown, *paths]))[:_UNREAD_NAMED],
            len(unread),
        )


def _unmistakable(reading: Reading, tree: Tree) -> Reading:
    """A plain path is looked for in the working folder first, where another file may have its name."""

    def whole(path: str) -> str:
        location = storage.join(tree.location, path)
        is_shadowed = not has_wildcards(path) and os.path.exists(path) and storage.absolute(path) != location
        return (
            (within_source(path) if tree.is_archive else location)
            if is_shadowed and not is_outside(path)
            else path
        )

    return reading.replace(labels=tuple(map(whole, reading.labels)))


def _of_job(tree: Tree, options: Options, listing: Listing) -> _OpenedTree:
    saved = listing.saved
    folder = Folder(tree.below(saved["root"]) if saved["root"] else tree, listing, options)
    reading, decisions = Reading.of(saved["reading"]), [Decision(**each) for each in saved["decisions"]]
    proposal = Proposal(
        saved["layout"],
        reading,
        decisions=decisions,
        warnings=saved["warnings"],
        takes_config=saved["config"],
    )
    return _OpenedTree(proposal, Engine(folder, reading, saved=saved["engine"]), saved["root"], saved)


def _found(tree: Tree, options: Options, has_neighbours: bool) -> _OpenedTree | Inventory:
    root = trees.wrapper(tree, options)
    tree = tree.below(root) if root else tree
    listing = memo.once(
        (tree.location, root, options.ignore, options.encoding), partial(walk, tree, options.ignore)
    )
    folder = Folder(tree, listing, options)
    stated = Reading(
        options.files, tuple(_located(folder, each) for each in options.labels), options.ignore, options.group
    )
    if (
        isinstance(options.classes, str)
        and named.suffix(options.classes) in (".yaml", ".yml")
        and stated.labels
    ):
        stated = stated.replace(labels=(*stated.labels, _located(folder, options.classes)))
    if (
        options.mask_classes
        and not storage.exists(options.mask_classes)
        and listing.find(options.mask_classes) is not None
    ):
        stated = stated.replace(mask_classes=options.mask_classes)
    if options.files:
        proposal, engine = Proposal(PLAIN, stated), Engine(folder, stated)
    elif other := trees.other_dataset(folder):
        return other
    else:
        proposal, engine = detect(folder, stated)
    if has_neighbours:
        engine.neighbours = Beside(folder, proposal.reading.labels, partial(_classes_in, options))
    return _OpenedTree(proposal, engine, root)


def _located(folder: Folder, label: str) -> str:
    """A pattern within the tree, or the whole location of a file outside it."""
    if storage.exists(label) and not (has_wildcards(label) and storage.is_url(label)):
        location, top = storage.absolute(label), storage.join(folder.tree.location, "")
        is_within = location.startswith(top) and folder.listing.find(location[len(top) :]) is not None
        return literal(location[len(top) :]) if is_within else location
    path = label.removeprefix("./")
    if not is_outside(label) and (has_wildcards(label) or folder.listing.find(path) is not None):
        return path
    raise DataError(
        f"{printable(label)} does not exist, neither here nor in {folder.tree.name('')}. Check the path."
    )


def _classes_in(options: Options, location: str) -> Sequence[str] | None:
    found = _found(
        tree_at(location, options.encoding),
        replace(options, labels=tuple(filter(has_wildcards, options.labels))),
        False,
    )
    inventory = found if isinstance(found, Inventory) else found.inventory()
    schema = interpret(inventory.open(next(iter(inventory.splits), ""), inventory.splits), options).schema
    return next((field.classes for field in schema if field.classes and field.type != "mask"), None)
