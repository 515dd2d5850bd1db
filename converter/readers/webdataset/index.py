"""Where the members of each sample lie."""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from converter import storage
from converter.errors import DataError, printable, quote_names
from converter.readers.webdataset.members import NamedMember, samples_of, split_name
from converter.schema.batches import Indices
from converter.schema.limits import MAX_FIELDS, MAX_MANIFEST_BYTES
from converter.schema.manifest import Manifest
from converter.storage.formats import loose, tar
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.formats.values import pack_key, unpack_key
from converter.storage.trees.tar_files import TarFiles

ABSENT = -2
"""In place of a member's size."""

IMAGE = "*"
"""In place of any image suffix, since one field may be `jpg` in one sample and `png` in the next."""


@dataclass
class MemberIndex:
    parts: list[str]
    """What follows the key in the members' names."""
    members: Indices
    """For each sample and part, a place and a size."""
    key_ends: Indices
    keys: bytes
    manifest: str | None
    warnings: list[str]
    ignored_files: int
    has_dotted_keys: bool = False

    def key_list(self, indices: Indices) -> list[str]:
        bounds = zip(self.key_ends[indices].tolist(), self.key_ends[indices + 1].tolist(), strict=True)
        return [unpack_key(self.keys[start:end]) for start, end in bounds]

    def to_bytes(self) -> bytes:
        header = [len(self.members), self.parts, self.manifest, self.warnings, self.ignored_files]
        header.append(self.has_dotted_keys)
        arrays = (each.astype("<i8").tobytes() for each in (self.members, self.key_ends))
        return b"".join([json.dumps(header).encode(), b"\n", *arrays, self.keys])

    @classmethod
    def from_bytes(cls, data: bytes) -> MemberIndex:
        try:
            at = data.index(b"\n") + 1
            count, parts, *rest = json.loads(data[:at])
            numbers = np.frombuffer(data, "<i8", 2 * count * len(parts) + count + 1, at).astype(np.int64)
            members = numbers[: -count - 1].reshape(count, len(parts), 2)
            return cls(parts, members, numbers[-count - 1 :], data[at + numbers.nbytes :], *rest)
        except (ValueError, TypeError) as error:
            raise DataError(f"The saved list of samples is damaged ({error}). Plan the job again.") from error


class _IndexedTar:
    def __init__(self, shards: TarFiles, number: int) -> None:
        self.file = shards.open(number)
        self.name = printable(self.file.location)
        self.parts: dict[str, array[int]] = {}
        """For each member: its sample, its place and its size."""
        self.others: dict[str, tar.TarMember] = {}
        self.ignored = 0
        self.has_dotted_keys = False
        keys: list[str] = []
        for sample in samples_of(self._named_members()):
            keys.append(sample[0].key)
            self.has_dotted_keys |= "." in keys[-1].rpartition("/")[2]
            seen: set[str] = set()
            for _, part, member in sample:
                part = part.lower()
                any_image = part[: part.rfind(".") + 1] + IMAGE
                if has_image_suffix(f".{part}") and any_image not in seen:
                    part = any_image
                if part in seen:
                    raise DataError(
                        f"{self.name} holds '{printable(member.name)}' twice. Make the shard again."
                    )
                seen.add(part)
                size = member.size if member.kind == "file" else -1
                place = shards.place(number, member.offset)
                self.parts.setdefault(part, array("q")).extend((len(keys) - 1, place, size))
            _check_count(len(self.parts), self.name)
        self._check_adjacent(keys)
        self.manifest = self._manifest(len(keys))
        packed = list(map(pack_key, self._own_keys(len(keys)) if self.manifest else keys))
        self.keys, self.key_sizes = b"".join(packed), array("q", map(len, packed))
        del self.file

    def _named_members(self) -> Iterator[NamedMember]:
        for member in tar.members(self.file):
            if named := split_name(member):
                yield named
            elif member.name in (loose.TAR_MARK, loose.TAR_KEYS, loose.TAR_MANIFEST):
                self.others[member.name] = member
            elif member.kind != "folder":
                self.ignored += 1

    def _check_adjacent(self, keys: list[str]) -> None:
        """Files of one sample that lie apart would become two samples, each with half the fields."""
        if len(set(keys)) < len(keys) and any(len(found) != 3 * len(keys) for found in self.parts.values()):
            raise DataError(
                f"In {self.name} the files of a sample do not follow one another, as WebDataset requires. "
                "Make it again with tar --sort=name, or read it as a folder with --from archive."
            )

    def _read(self, name: str, limit: int) -> bytes:
        member = self.others.get(name)
        if member is None or member.size > limit:
            raise DataError(f"{self.name} has lost its member {name}. Copy or convert it again.")
        return self.file.read(member.offset, member.size)

    def _manifest(self, samples: int) -> Manifest | None:
        if loose.TAR_MARK not in self.others:
            return None
        manifest = Manifest.from_bytes(self._read(loose.TAR_MANIFEST, MAX_MANIFEST_BYTES), self.name)
        if manifest.samples != samples:
            raise DataError(
                f"{self.name} has {samples:,} samples and was written with {manifest.samples:,}. "
                "Convert it again. To join shards, give them all as SOURCE."
            )
        return manifest

    def _own_keys(self, samples: int) -> list[str]:
        try:
            keys: list[Any] = json.loads(
                b"[%s]" % self._read(loose.TAR_KEYS, self.file.size)[:-1].replace(b"\n", b",")
            )
        except (ValueError, RecursionError):
            keys = []
        if len(keys) != samples or not all(isinstance(key, str) for key in keys):
            raise DataError(f"The keys in {self.name} are damaged. Copy or convert it again.")
        return keys


def _check_count(parts: int, name: str) -> None:
    if parts > MAX_FIELDS:
        raise DataError(
            f"{name} has over {MAX_FIELDS:,} kinds of member. If it is a folder, give --from archive."
        )


def index_shards(shards: TarFiles) -> MemberIndex:
    found = storage.gather(lambda number: _IndexedTar(shards, number), range(len(shards.locations)))
    warnings = []
    if empty := [shard.name for shard in found if not shard.key_sizes]:
        warnings.append(f"Shards without samples: {quote_names(empty)}.")
    found = [shard for shard in found if shard.key_sizes]
    if not found:
        raise DataError(
            f"There are no WebDataset samples in {quote_names(empty)}. If it is a folder, give --from "
            "archive."
        )
    first = found[0]
    for shard in found:
        if (shard.manifest and shard.manifest.schema) != (first.manifest and first.manifest.schema):
            raise DataError(
                f"{first.name} and {shard.name} differ in fields or classes. Give them as separate SOURCEs."
            )

    parts = list(dict.fromkeys(part for shard in found for part in shard.parts))
    count = sum(len(shard.key_sizes) for shard in found)
    if count * len(parts) > 64 * sum(len(each) // 3 for shard in found for each in shard.parts.values()):
        raise DataError(
            f"The samples in {first.name} share no fields. If it is a folder, give --from archive."
        )
    _check_count(len(parts), first.name)
    members = np.full((count, len(parts), 2), ABSENT, np.int64)
    start = 0
    for shard in found:
        for part, triples in shard.parts.items():
            table = np.frombuffer(triples, np.int64).reshape(-1, 3)
            members[start + table[:, 0], parts.index(part)] = table[:, 1:]
        start += len(shard.key_sizes)
    key_ends = np.cumsum(np.concatenate([np.zeros(1, np.int64), *(shard.key_sizes for shard in found)]))
    manifest = first.manifest.to_bytes().decode() if first.manifest else None
    keys = b"".join(shard.keys for shard in found)
    ignored, dotted = sum(shard.ignored for shard in found), any(shard.has_dotted_keys for shard in found)
    return MemberIndex(parts, members, key_ends, keys, manifest, warnings, ignored, dotted)
