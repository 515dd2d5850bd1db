"""What a converted file says about itself."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from typing import Any

import xxhash

from converter.errors import DataError, UsageError
from converter.schema.fields import Schema

FORMAT_VERSION = 1
APPENDS = "appends"
"""In `about`: for each `--append`, the position of its first sample as `start`, and its `options`."""
APPENDS_OF_SET = "appends_of_set"
"""The same in a shard, where the positions are those of its set."""
MASK_IDS = "mask_ids"
"""In `about`: for each mask field, the ids that this file holds."""


@dataclass(frozen=True)
class Manifest:
    """The schema, the options and the checksums that a converted file records."""

    format: str
    samples: int
    schema: Schema
    options: dict[str, Any] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)
    """Facts from the steps that made the file, such as the tokenizer or the model."""
    layout: dict[str, Any] = field(default_factory=dict)
    """Where this format keeps things, with their checksums."""

    @property
    def appends(self) -> list[dict[str, Any]]:
        return list(self.about.get(APPENDS, ()))

    def for_set(self, samples: int) -> Manifest:
        """What a set's latest shard says of the whole set."""
        about = {APPENDS if name == APPENDS_OF_SET else name: value for name, value in self.about.items()}
        # One shard does not know the ids in the others.
        about |= {MASK_IDS: {}} if MASK_IDS in about else {}
        return replace(self, samples=samples, about=about, layout={})

    def to_bytes(self) -> bytes:
        content = {
            "format": self.format,
            "format_version": FORMAT_VERSION,
            "samples": self.samples,
            "fields": self.schema.to_json(),
            "options": self.options,
            "about": self.about,
            "layout": self.layout,
        }
        return json.dumps(content | {"checksum": fingerprint(content)}, indent=1).encode() + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes, location: str) -> Manifest:
        try:
            content = json.loads(data)
            if content["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{location} has format version {content['format_version']}, and this converter "
                    f"reads up to {FORMAT_VERSION}. Upgrade converter."
                )
            if content.pop("checksum") != fingerprint(content):
                raise ValueError("its checksum does not match")
            return cls(
                str(content["format"]),
                int(content["samples"]),
                Schema.from_json(content["fields"]),
                *(dict(content[part]) for part in ("options", "about", "layout")),
            )
        except (UsageError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise DataError(
                f"The manifest of {location} is damaged or was edited ({error}). Copy or convert it again."
            ) from error


def fingerprint(content: object) -> str:
    """A checksum of a JSON value that does not depend on spacing or key order."""
    return xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True).encode())
