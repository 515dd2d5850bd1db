"""Opening one SOURCE: its format reads it, and then it is interpreted."""

import copy
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from converter import storage
from converter.dataset.columns.downloads import naming_failed_downloads
from converter.dataset.columns.image_lists import with_listed_images
from converter.dataset.columns.interpret import interpret
from converter.dataset.detect import containers as detection
from converter.dataset.detect.box_columns import label_column
from converter.dataset.detect.neighbours import are_same_classes
from converter.dataset.detect.splits import ALL, choose_split, group_files, split_column
from converter.dataset.format_table import FORMATS, Format, formats_called
from converter.dataset.selection.one_split import all_together, by_split_column, lists_all_splits
from converter.dataset.selection.spool import Spool
from converter.dataset.siblings import siblings_of
from converter.dataset.sources import Head
from converter.errors import ConverterError, DataError, UsageError, printable, quote_names
from converter.options import SELECTING, Options
from converter.readers.base import Inventory, OpenedDataset, Source
from converter.readers.shard_set import ShardSet
from converter.storage.formats.shards import SHARD_INDEX
from converter.storage.patterns import expand, is_pattern
from converter.storage.text import EncodingError

_CAPTIONS_PROBED = 16


def format_of(origin: Any, forced: str | None = None) -> Format:
    """The format that `--from` names, or else the one that the content shows."""
    is_many = isinstance(origin, str) and is_pattern(origin)
    probe = detection.Probe(expand(origin)[0] if is_many else origin)
    candidates = _named(forced) if forced else FORMATS
    if (
        not probe.path
        and forced
        and not any(each.reads_objects and each.recognise(probe) for each in candidates)
    ):
        if not isinstance(origin, str) and forced == "python":
            return candidates[0]
        if not (detection.is_huggingface(probe) and forced == "parquet"):
            raise UsageError(f"{_name(origin)} cannot be read as {forced}. Leave out --from.")
    if len(candidates) == 1:
        return candidates[0]
    for each in candidates:
        # The tars of a pattern are shards, even if they hold nothing but images.
        if each.recognise(probe) or (
            is_many and each.reads_patterns and origin.endswith(each.suffix or "\0")
        ):
            return each
    if forced:
        return candidates[0]
    raise detection.refusal(probe)


def _named(name: str) -> list[Format]:
    if found := [each for each in formats_called(name) if each.reader]:
        return found
    from converter.dataset.detect.readings import layouts

    if name in layouts():
        return formats_called("imagefolder")
    names = dict.fromkeys([*(each.name for each in FORMATS if each.reader), *layouts()])
    raise UsageError(f"There is no source format {name!r}. Choose from: {', '.join(names)}.")


def without_patterns(origins: list[Any], options: Options) -> list[Any]:
    """Each file of a brace pattern is a SOURCE, unless its format reads them all as one."""
    found: list[Any] = []
    for origin in origins:
        with _reading(origin):
            paths = expand(origin) if isinstance(origin, str) and is_pattern(origin) else []
            is_one = not paths or (
                not storage.is_folder(paths[0]) and format_of(origin, options.from_).reads_patterns
            )
        found += [origin] if is_one else paths
    return found


def list_splits(origin: Any, options: Options, in_columns: bool = False) -> list[str]:
    """`in_columns` also looks for a column that names splits, which means opening the source."""
    with _reading(origin):
        names = [name for name in _inventory(origin, options, None).splits if name]
    # Opening a one-pass iterable would use it up.
    if len(names) > 1 or not in_columns or not hasattr(origin, "__len__"):
        return names
    column = split_column(open_source(origin, options.replace(split=ALL)))
    return list(column.rows) if column and len(column.rows) > len(names) else names


def open_source(
    origin: Any, options: Options, listing: bytes | None = None, scratch: str | None = None
) -> Source:
    """A location or a live object, at the split that `options` names. `listing` is `Source.listing()`."""
    if lists_all_splits(listing):
        return _all_splits(origin, options, [], listing)
    with _reading(origin):
        inventory = _inventory(origin, options, listing)
        names = [name for name in inventory.splits if name]
        if options.split == ALL and ALL not in names and len(names) > 1:
            return _all_splits(origin, options, names, listing)
        # A column may divide a source's only split, so that choice is checked further down.
        split = choose_split(_name(origin), names, options.split if names[1:] else None, inventory.decisions)
        raw = inventory.open(split, inventory.splits)
        raw.warnings, raw.decisions = (
            [*inventory.warnings, *raw.warnings],
            [*inventory.decisions, *raw.decisions],
        )
        options = options.replace(group=True) if inventory.is_grouped else options
        others = (
            partial(_other_splits, inventory, split)
            if names[1:]
            else partial(_siblings, origin, options, raw)
        )
        source = interpret(raw, options, others, partial(_copied, options, scratch))
        source = with_listed_images(naming_failed_downloads(source), options)
        if "encoding" in inventory.takes and listing is None:
            _look_at_captions(source)
        takes = set(inventory.takes)
        if options.labels and "labels" not in takes:
            from converter.dataset.columns.join import join_table

            for location in options.labels:
                source = join_table(source, location, split, options)
            takes.add("group")
        if inventory.files and listing is None and not names[1:]:
            _refuse_unread_labels(_name(origin), inventory, source, options)
        if listing is None or options.split:
            source = by_split_column(_name(origin), source, names, options.split)
        if inventory.is_grouped:
            from converter.dataset.columns.groups import group_rows

            source = group_rows(source, raw.row_columns)
        _check_schema(origin, source, options)
        source.options_taken = takes
        return source


def _copied(options: Options, scratch: str | None, source: Source) -> Source:
    """An iterable may be endless, so no more is taken than a plain `--limit` keeps."""
    if options.limit and not options.given(*SELECTING, "shuffle"):
        source = Head(source, options.limit)
    return Spool(source, scratch)


def _all_splits(origin: Any, options: Options, names: list[str], listing: bytes | None) -> Source:
    return all_together(
        names, lambda name, own: open_source(origin, options.replace(split=name), own), listing
    )


def _inventory(origin: Any, options: Options, listing: bytes | None) -> Inventory:
    if isinstance(origin, (OpenedDataset, Source)):
        if options.from_:
            raise UsageError("This dataset is open already. Leave out from_.")
        return Inventory(lambda *_: copy.copy(origin.source if isinstance(origin, OpenedDataset) else origin))
    origin = os.fsdecode(origin) if isinstance(origin, os.PathLike) else origin
    if isinstance(origin, str) and _holds_shards(origin):
        of_shards = Options(from_=options.from_, allow_outside_paths=options.allow_outside_paths)
        return Inventory(lambda *_: ShardSet(origin, partial(open_source, options=of_shards)))
    format = format_of(origin, options.from_)
    assert format.reader
    inventory = format.reader()(origin, options, listing)
    if inventory.files:
        _account_for_tables(origin, inventory, options)
        group_files(origin, inventory, options.config)
    return inventory


def _holds_shards(origin: str) -> bool:
    if origin.startswith((detection.HUB, "http://", "https://")):
        return False
    try:
        return storage.exists(storage.join(origin, SHARD_INDEX))
    except PermissionError:
        # Without the right to list a bucket, that is S3's answer for a key that does not exist.
        return False


def _account_for_tables(folder: str, inventory: Inventory, options: Options) -> None:
    if options.labels:
        given = set(map(storage.absolute, options.labels))
        others = [
            each for each in inventory.files if storage.absolute(storage.join(folder, each)) not in given
        ]
        inventory.files = others or inventory.files
    elif tables := _unread_tables(folder, inventory):
        inventory.warnings.append(
            f"Tables were not read: {quote_names(tables)}. To join one, give it with --labels."
        )


def _unread_tables(folder: str, inventory: Inventory) -> list[str]:
    names = {each.name for each in storage.scan(folder) if each.name.endswith((".csv", ".tsv", ".jsonl"))}
    return sorted(names - set(inventory.files))


def _refuse_unread_labels(folder: str, inventory: Inventory, source: Source, options: Options) -> None:
    """Stop if the samples have no labels, and a table beside their files would give them some."""
    if options.given("labels", "no_labels", "fields") or label_column(source.schema.names):
        return
    for name in _unread_tables(folder, inventory):
        from converter.dataset.columns.join import join_table

        location = storage.join(folder, name)
        try:
            joined = join_table(source, location, "", options.replace(group=True))
        except ConverterError:
            continue
        if label_column(joined.schema.names):
            raise DataError(
                f"The samples in {printable(folder)} have no labels, and {quote_names([name])} has some for "
                f"them. To read those, give --labels {printable(shlex.quote(location))}. To go without, give "
                "--no-labels."
            )


def _other_splits(inventory: Inventory, chosen: str) -> Iterator[Source]:
    return (inventory.open(name, inventory.splits) for name in inventory.splits if name != chosen)


def _siblings(origin: Any, options: Options, raw: Source) -> Iterator[Source]:
    """The splits beside a SOURCE that has only one, if their labels are from the same classes."""
    column = label_column(raw.schema.names)
    if column is None or options.classes is not None or options.labels:
        return
    for location, its_options in siblings_of(origin, options):
        try:
            inventory = _inventory(location, its_options, None)
            source = inventory.open(next(iter(inventory.splits), ""), inventory.splits)
            if column not in source.schema or not are_same_classes(
                *(_texts(each, column) for each in (raw, source))
            ):
                continue
        except (ConverterError, OSError):
            continue
        yield source


def _texts(source: Source, column: str) -> set[str]:
    cells = (cell for batch in source.stream([column]) for cell in batch.columns[column])
    return {cell for cell in cells if isinstance(cell, str)}


def _look_at_captions(source: Source) -> None:
    """So that a missing --encoding stops the run before the work. The run itself notices the rest."""
    names = [field.name for field in source.schema.of_type("text")]
    if names and source.length and source.manifest is None:
        rows = np.unique(np.linspace(0, source.length - 1, _CAPTIONS_PROBED).astype(np.int64))
        try:
            source.read(rows, names)
        except EncodingError:
            raise
        except ConverterError:
            return


def _check_schema(origin: Any, source: Source, options: Options) -> None:
    if unknown := [field.name for field in options.schema or () if field.name not in source.schema]:
        raise UsageError(
            f"The schema names {quote_names(unknown)}, which {_name(origin)} lacks. "
            f"It has {quote_names(source.schema.names, most=30)}."
        )


def _name(origin: Any) -> str:
    return os.fsdecode(origin) if isinstance(origin, (str, os.PathLike)) else f"The {type(origin).__name__}"


@contextmanager
def _reading(origin: Any) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot read {_name(origin)}: {error}. Check the path and its permissions."
        ) from error
