"""The index of a folder of shards. Each shard is a complete dataset of its own."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from converter.errors import DataError
from converter.schema.manifest import fingerprint

VERSION = 2
"""Of a set that was appended to, whose last shard may know more classes than the others. Any other has 1."""
SHARD_INDEX = "converter.shards.json"
"""Marks a folder of shards, whatever their format."""


class Shard(NamedTuple):
    name: str
    samples: int
    bytes: int
    append: int = 0
    """The number of the append that added it, from 1."""


def head_of(shards: Sequence[Shard]) -> str | None:
    """The name of a file without samples that an append may add. It sorts before all shards."""
    first = re.fullmatch(r"(.*)-\d+-of-\d+(.*)", shards[0].name)
    return f"{first[1]}-00000-of-00000{first[2]}" if first else None


def pack_index(format: str, shards: Sequence[Shard]) -> bytes:
    listed = [shard._asdict() for shard in shards]
    for entry in listed:
        if not entry["append"]:
            del entry["append"]
    content = {"format": format, "format_version": VERSION if shards[-1].append else 1, "shards": listed}
    return json.dumps(content | {"checksum": fingerprint(content)}, indent=1).encode() + b"\n"


def parse_index(data: bytes, location: str) -> list[Shard]:
    try:
        content = json.loads(data)
        if content["format_version"] > VERSION:
            raise DataError(f"{location} is from a later version of converter. Upgrade converter.")
        if content.pop("checksum") != fingerprint(content):
            raise ValueError("its checksum does not match")
        shards = [
            Shard(each["name"], int(each["samples"]), int(each["bytes"]), int(each.get("append", 0)))
            for each in content["shards"]
        ]
        if not shards or any(re.fullmatch(r"\.*|.*[/\0].*", shard.name, re.DOTALL) for shard in shards):
            raise ValueError("it must name files in its own folder")
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise DataError(
            f"{location} is damaged or was edited ({error}). Copy or convert it again."
        ) from error
    return shards
