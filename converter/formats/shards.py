"""The index of a folder of shards. Each shard is a complete dataset of its own."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from converter.errors import DataError
from converter.formats.manifest import fingerprint

VERSION = 1
SHARD_INDEX = "converter.shards.json"
"""Marks a folder of shards, whatever their format."""


class Shard(NamedTuple):
    name: str
    samples: int
    bytes: int


def pack_index(format: str, shards: Sequence[Shard]) -> bytes:
    content = {"format": format, "format_version": VERSION, "shards": [shard._asdict() for shard in shards]}
    return json.dumps(content | {"checksum": fingerprint(content)}, indent=1).encode() + b"\n"


def parse_index(data: bytes, location: str) -> list[Shard]:
    try:
        content = json.loads(data)
        if content["format_version"] > VERSION:
            raise DataError(f"{location} is from a later version of converter. Upgrade converter.")
        if content.pop("checksum") != fingerprint(content):
            raise ValueError("its checksum does not match")
        shards = [Shard(each["name"], int(each["samples"]), int(each["bytes"])) for each in content["shards"]]
        if not shards or any(re.fullmatch(r"\.*|.*[/\0].*", shard.name, re.DOTALL) for shard in shards):
            raise ValueError("it must name files in its own folder")
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise DataError(
            f"{location} is damaged or was edited ({error}). Copy or convert it again."
        ) from error
    return shards
