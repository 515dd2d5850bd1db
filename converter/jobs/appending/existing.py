"""DEST as it is before the append, and the options that the new samples inherit from it."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from converter import storage
from converter.dataset.format_table import writer_class
from converter.errors import DataError, OutputError, UsageError
from converter.jobs.appending.stored import STORED_FILES, StoredFile
from converter.jobs.ownership import files_below
from converter.jobs.targets import stamp_of, targets_of
from converter.options import OPTIONS, PREPARING, Options, flag, names_in
from converter.process.tokens import load_tokenizer
from converter.readers.base import Source
from converter.readers.shard_set import ShardSet
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.schema.manifest import Manifest
from converter.storage.formats.shards import SHARD_INDEX, Shard, parse_index
from converter.storage.writing import read_if_present

_INHERITED = [name for name in names_in(PREPARING) if OPTIONS[name].recorded and name != "max_tokens"]
_USUAL_SHARD_BYTES = 10**9


def is_set(dest: str) -> bool:
    return storage.is_folder(dest) and storage.exists(storage.join(dest.rstrip("/"), SHARD_INDEX))


def holds_data(dest: str) -> bool:
    return next(files_below(dest), None) is not None if storage.is_folder(dest) else storage.exists(dest)


class Existing:
    """The dataset that is appended to."""

    source: Source
    manifest: Manifest
    shards: list[Shard]
    """Empty for a single file."""
    last_file: StoredFile

    def __init__(self, dest: str, options: Options) -> None:
        self.dest, kind = dest, writer_class(dest, options.to)
        if kind.format not in STORED_FILES:
            raise UsageError(
                f"--append cannot add to {dest}, as the format {kind.format} cannot grow in one step. "
                "Give it and SOURCE together as the sources of a new DEST, or keep the dataset as a .tar."
            )
        # Side files lie beside the file that a link leads to, if they do not lie beside the link.
        targets = targets_of(dest, options.replace(shard_size=None))
        is_named_well = kind.side_files(targets.dest) == targets.sides[:-1]
        location, open_file = targets.dest if is_named_well else dest, STORED_FILES[kind.format]
        self.stamp = stamp_of(targets.dest)
        self.shards = _listed_shards(location, kind.format) if is_set(location) else []
        if self.shards:
            self.source = ShardSet(location, lambda shard: open_file(shard).source)
            self.last_file = open_file(self.source.shards[-1])
        else:
            _check_single_file(location, options)
            self.last_file = open_file(location)
            self.source = self.last_file.source
        if self.source.manifest is None:
            raise DataError(
                f"converter did not write {dest}, or its manifest is gone, so its keys and classes are not "
                "known. Convert it to a new file, and append to that."
            )
        self.manifest, self.samples = self.source.manifest, self.source.manifest.samples

    def inherited_options(self, options: Options) -> Options:
        """`options` with the image and token options that DEST was made with."""
        recorded = {name: self.manifest.options[name] for name in _INHERITED if name in self.manifest.options}
        made_with = Options.parse(recorded)
        for name, value in options.given(*_INHERITED).items():
            if value != getattr(made_with, name):
                raise self._contradiction(name, recorded.get(name))
        options = options.replace(**made_with.given(*_INHERITED))
        return self._with_tokenizer(options)

    def _with_tokenizer(self, options: Options) -> Options:
        recorded = self.manifest.about.get("tokenizer")
        if recorded is None:
            # DEST may have been converted from a dataset that had tokens already.
            has_tokens = any(field.pad_id is not None for field in self.manifest.schema)
            for name in () if has_tokens else options.given("tokenizer", "max_tokens"):
                raise self._contradiction(name, None)
            return options
        if options.max_tokens not in (None, recorded["max_tokens"]):
            raise self._contradiction("max_tokens", recorded["max_tokens"])
        name = options.tokenizer or recorded["name"]
        again = f"{self.dest} was made with the tokenizer {recorded['name']!r}"
        # A manifest holds a name on the Hub, or the last part of a path. It may not lead anywhere else.
        if not options.tokenizer and not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
            raise UsageError(f"{again}. Give --tokenizer again.")
        try:
            checksum = load_tokenizer(name).checksum
        except UsageError as error:
            if options.tokenizer:
                raise
            raise UsageError(f"{again}, which is not found by that name. Give --tokenizer again.") from error
        if checksum != recorded["checksum"]:
            raise UsageError(f"{again}, and {name} differs from that. Give the same one with --tokenizer.")
        max_tokens = self.manifest.options.get("max_tokens", options.max_tokens)
        return options.replace(tokenizer=name, max_tokens=max_tokens)

    def _contradiction(self, name: str, recorded: Any) -> UsageError:
        made = f"without {flag(name)}" if recorded is None else f"with {flag(name)} {recorded}"
        return UsageError(
            f"{self.dest} was made {made}, and appended samples are stored alike. Leave out {flag(name)}."
        )

    def shard_size(self) -> int:
        """In samples. A set does not record it, but shows it wherever a shard was filled."""
        largest = max(self.shards, key=lambda shard: shard.samples)
        if len(self.shards) > len({shard.append for shard in self.shards}):
            return largest.samples
        return max(largest.samples, largest.samples * _USUAL_SHARD_BYTES // largest.bytes)


def _listed_shards(folder: str, format: str) -> list[Shard]:
    location = storage.join(folder, SHARD_INDEX)
    index = storage.read_file(location, MAX_MANIFEST_BYTES)
    shards = parse_index(index, location)
    if (found := json.loads(index)["format"]) != format:
        raise UsageError(f"The shards of {folder} are not of the format {format}. Give --to {found}.")
    return shards


def _check_single_file(location: str, options: Options) -> None:
    if storage.is_folder(location):
        raise OutputError(
            f"{location} is a folder, but not a set of shards that converter wrote. Choose another DEST."
        )
    if options.shard_size:
        raise UsageError(
            f"{location} is a single file. Leave out --shard-size, or first convert it to a set of shards."
        )
    folder, name = os.path.split(storage.absolute(location))
    index = storage.join(folder, SHARD_INDEX)
    if storage.exists(index) and json.dumps(name).encode() in (
        read_if_present(index, MAX_MANIFEST_BYTES) or b""
    ):
        raise UsageError(f"{location} is one shard of a set. Give the set as DEST: {folder}")
