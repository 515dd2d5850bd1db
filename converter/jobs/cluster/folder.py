"""The job folder: plain data, on a shared disk or in object storage. docs/formats.md gives its format."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from converter import storage
from converter.dataset.format_table import writer_class
from converter.dataset.selection.spool import Reorder
from converter.errors import DataError, UsageError
from converter.jobs.plan import JOB_VERSION, Plan, PlanFactory, differences
from converter.jobs.shards.names import ShardNames
from converter.jobs.targets import targets_of
from converter.options import Options
from converter.process.mapping.opened_files import LOG, changes_in
from converter.readers.wrappers import Picked
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.schema.manifest import fingerprint
from converter.storage.formats.shards import SHARD_INDEX
from converter.storage.writing import read_if_present, write_file

FORMAT = "converter job"


class Piece(NamedTuple):
    """Consecutive positions of one output: a whole shard, or about a gigabyte. A part is a few of them."""

    part: int
    number: int
    output: int
    start: int
    stop: int


@dataclass(frozen=True)
class JobOutput:
    dest: str
    split: str | None
    identity: dict[str, Any]
    shard_bounds: list[int]
    listing: str | None
    """The checksum of the saved listing, if the source has one."""
    beside_dest: bool = False
    """Whether its shards are made beside DEST, because they could not move there from the job folder."""


@dataclass(frozen=True)
class Job:
    """A planned job, as its `job.json` records it."""

    location: str
    sources: list[str]
    dest: str
    options: Options
    factory: tuple[str, dict[str, Any]]
    outputs: list[JobOutput]
    parts: list[list[Piece]]
    version: int = JOB_VERSION

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> Job:
        job = cls.find(storage.absolute(os.fsdecode(location)))
        if job is None:
            raise DataError(f"{os.fsdecode(location)} holds no job.json. Make a job with `converter plan`.")
        if job.version != JOB_VERSION:
            raise DataError(f"{job.location} is from another version of converter. Plan it again.")
        return job

    @classmethod
    def find(cls, location: str) -> Job | None:
        path = storage.join(location, "job.json")
        try:
            data = read_if_present(path, MAX_MANIFEST_BYTES)
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error}. Check the path and its permissions.") from error
        if data is None:
            return None
        try:
            content = json.loads(data)
            if content["format"] != FORMAT:
                raise ValueError("it is another program's")
            if content["version"] > JOB_VERSION:
                raise DataError(f"{path} is from a later version of converter. Upgrade converter.")
            job = cls(
                location,
                list(map(str, content["sources"])),
                str(content["dest"]),
                Options.parse(content["options"]),
                (str(content["recipe"]["name"]), dict(content["recipe"]["settings"])),
                [JobOutput(**output) for output in content["outputs"]],
                [
                    [Piece(part, number, *piece) for number, piece in enumerate(pieces)]
                    for part, pieces in enumerate(content["parts"])
                ],
                int(content["version"]),
            )
            if job.version == JOB_VERSION:
                job._check_cover()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise DataError(f"{path} is damaged ({error}). Plan the job again, in a new folder.") from error
        return job

    def _check_cover(self) -> None:
        ends = [0] * len(self.outputs)
        for piece in self.pieces():
            if any(type(each) is not int or each < 0 for each in piece) or piece.start >= piece.stop:
                raise ValueError(f"part {piece.part} has no range")
            if piece.start != ends[piece.output]:
                raise ValueError(f"part {piece.part} does not follow the one before it")
            ends[piece.output] = piece.stop
        if not ends or ends != [output.identity["samples"] for output in self.outputs]:
            raise ValueError("its parts do not cover its samples")
        for number, output in enumerate(self.outputs):
            stops = [piece.stop for piece in self.pieces() if piece.output == number]
            if output.shard_bounds != [0, *(stops if self.makes_shards else stops[-1:])]:
                raise ValueError("its parts do not cover its shards")

    def save(self) -> None:
        content = {
            "format": FORMAT,
            "version": self.version,
            "sources": self.sources,
            "dest": self.dest,
            "options": self.options.to_json(),
            "recipe": dict(zip(("name", "settings"), self.factory, strict=True)),
            "outputs": list(map(vars, self.outputs)),
            "parts": [[piece[2:] for piece in pieces] for pieces in self.parts],
        }
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        write_file(self.at("job.json"), f"{{\n{lines}\n}}\n".encode())

    @cached_property
    def id(self) -> str:
        """Changes with the outputs' bytes and with the cuts, and with nothing else."""
        content = [[[each.identity, each.shard_bounds] for each in self.outputs], self.parts]
        return fingerprint([*content, self.version])

    @property
    def makes_shards(self) -> bool:
        """Whether each piece is a whole shard, which its worker finishes."""
        return bool(self.options.shard_size)

    @property
    def samples(self) -> int:
        return sum(piece.stop - piece.start for piece in self.pieces())

    def pieces(self) -> Iterator[Piece]:
        return (piece for pieces in self.parts for piece in pieces)

    def at(self, name: str) -> str:
        return storage.join(self.location, name)

    def part_folder(self, part: int) -> str:
        return self.at(f"parts/{part:05}")

    def files_folder(self, part: int, output: int) -> str:
        """Where a part's pieces of an output lie. Their marks are always in `part_folder`."""
        if self.outputs[output].beside_dest:
            return f"{self.folder_beside_dest(output)}/{part:05}"
        return self.part_folder(part)

    def folder_beside_dest(self, output: int) -> str:
        parent, name = os.path.split(targets_of(self.outputs[output].dest, self.options).dest)
        return f"{parent}/.{name}.{self.id[:12]}.partial"

    def shard_names(self, piece: Piece) -> list[str]:
        return self._shard_names[piece.output].at(piece.start)

    @cached_property
    def _shard_names(self) -> list[ShardNames]:
        writer = writer_class(self.dest, self.options.to)
        return [ShardNames(output.dest, writer, output.shard_bounds) for output in self.outputs]

    def note_gathering(self) -> None:
        """From now on a finished shard may have left its piece's folder, and only the assembly can tell."""
        write_file(self.at("parts/gathering.json"), json.dumps({"job": self.id}).encode())

    def is_gathering(self) -> bool:
        return self.makes_shards and read_json(self.at("parts/gathering.json")) == {"job": self.id}

    def changed_files(self, part: int | None = None) -> list[str]:
        """In words: whether a file has changed since the function of `--map` read it, for any or one part."""
        if self.options.map is None or not storage.exists(self.at(LOG)):
            return []
        names = [entry.name for entry in storage.scan(self.at(LOG))]
        logs = [self.at(f"{LOG}/{name}") for name in names if part is None or name.startswith(f"{part}-")]
        return next(filter(None, (changes_in(read_if_present(log, 1 << 40) or b"") for log in logs)), [])

    def refuse_changes(self, changes: list[str]) -> None:
        if changes:
            raise DataError(f"Since {self.location} was planned, {'; '.join(changes)}. Plan it again.")

    def remake_plan(self, number: int, scratch: Path, reorder: Reorder = Picked, **run_options: Any) -> Plan:
        """The plan of an output, from the saved listing. It must be the plan that was saved."""
        output = self.outputs[number]
        options = self.options.replace(split=output.split, **run_options)
        plan = self._restored_factory.make(
            list(self.sources),
            output.dest,
            options,
            listing=self._listing(number),
            scratch=str(scratch),
            reorder=reorder,
        )
        self.refuse_changes(differences(output.identity, json.loads(json.dumps(plan.identity()))))
        return plan

    @cached_property
    def _restored_factory(self) -> PlanFactory:
        """One for all outputs, which so share a model."""
        return PlanFactory.restore(*self.factory)

    def _listing(self, number: int) -> bytes | None:
        checksum, path = self.outputs[number].listing, self.at(f"listing-{number}")
        if checksum is None:
            return None
        listing = storage.read_file(path, 1 << 40) if storage.exists(path) else b""
        if listing_checksum(listing) != checksum:
            raise DataError(f"{path} is missing or damaged. Plan the job again; finished parts are kept.")
        return listing

    def check_part(self, part: object) -> None:
        if isinstance(part, bool) or not isinstance(part, int) or not 0 <= part < len(self.parts):
            raise UsageError(f"There is no part {part!r}: this job has the parts 0 to {len(self.parts) - 1}.")

    def record_assembly(self, reports: list[dict[str, Any]]) -> None:
        record = {"job": self.id, "outputs": self._stamps(), "reports": reports}
        write_file(self.at("assembled.json"), json.dumps(record).encode())

    def assembly(self) -> list[dict[str, Any]] | None:
        """The reports of the assembly, as long as the outputs are the ones that it made."""
        record = read_json(self.at("assembled.json"))
        try:
            if record and record["job"] == self.id and record["outputs"] == self._stamps():
                return list(record["reports"])
        except (FileNotFoundError, KeyError, TypeError):
            pass
        return None

    def _stamps(self) -> list[list[Any]]:
        dests = [output.dest for output in self.outputs]
        files = [storage.join(dest, SHARD_INDEX) for dest in dests] if self.options.shard_size else dests
        return [list(storage.stamp(file)) for file in files]


def listing_checksum(listing: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(listing)


def read_json(location: str) -> dict[str, Any] | None:
    """None if the file is absent, and an empty object if it is damaged."""
    data = read_if_present(location, MAX_MANIFEST_BYTES)
    try:
        content = None if data is None else json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return content if data is None or isinstance(content, dict) else {}


def runs(numbers: Iterable[int]) -> list[str]:
    """Such as `["0-3", "7"]`."""
    groups = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in group] for _, group in groups)
    return [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]


def parts_are(numbers: Iterable[int], state: str) -> str:
    """Such as "part 3 is missing", or "parts 0-3, 7 are missing"."""
    named = set(numbers)
    return (
        f"part{'s' * (len(named) > 1)} {', '.join(runs(named))} {'are' if len(named) > 1 else 'is'} {state}"
    )
