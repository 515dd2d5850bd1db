"""Which members of a tar make up one sample."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import NamedTuple

from converter import storage
from converter.storage.formats import tar
from converter.storage.formats.loose import TAR_MARK
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.unpacking import decompressed

_MEMBERS_PROBED = 48
_MOST_ARRAYS = 8
# A sample's name ends in its number, and that of an array of all samples does not.
_WHOLE_ARRAY = re.compile(r"(^|/)[^./]*[^0-9./]\.np[yz]$|-ubyte(\.gz)?$")


class NamedMember(NamedTuple):
    key: str
    part: str
    """What follows the key, such as `jpg` or `seg.png`."""
    member: tar.TarMember


def split_name(member: tar.TarMember) -> NamedMember | None:
    """By WebDataset's rule, the key ends at the first dot. None for what is no part of a sample."""
    path = member.name
    folder, slash, name = path.removeprefix("./").rpartition("/")
    key, _, part = name.partition(".")
    is_reserved = (folder or name).startswith("__") and re.match(r"__[^/]*__(/|$)|__MACOSX/", path)
    if not key or not part or is_reserved or member.kind == "folder":
        return None
    return NamedMember(folder + slash + key, part, member)


def samples_of(members: Iterable[NamedMember]) -> Iterator[list[NamedMember]]:
    """The members of each sample. Names with dots of their own, such as `scan.v1.jpg`, keep them."""
    groups = (list(group) for _, group in groupby(members, key=lambda named: named.key))
    first = list(islice(groups, _MEMBERS_PROBED))
    parts = [{named.part for named in group} for group in first]
    # Parts such as `left.jpg` recur in every sample, and pieces of names do not.
    dots_name_parts = len(first) > 1 and any("." in part for part in set.intersection(*parts))
    for group in chain(first, groups):
        if dots_name_parts or not all("." in named.part for named in group):
            yield group
        else:
            yield from _by_longer_keys(group)


def _by_longer_keys(group: list[NamedMember]) -> list[list[NamedMember]]:
    stems = {named.part.rpartition(".")[0] for named in group}
    samples: dict[str, list[NamedMember]] = {}
    for key, part, member in group:
        stem = next(part[: dot.start()] for dot in re.finditer(r"\.", part) if part[: dot.start()] in stems)
        samples.setdefault(stem, []).append(NamedMember(f"{key}.{stem}", part[len(stem) + 1 :], member))
    are_whole = 2 * sum(len(sample) > 1 for sample in samples.values()) > len(samples)
    return list(samples.values()) if are_whole else [group]


def holds_samples(location: str) -> bool:
    """Whether a tar is a WebDataset shard rather than a folder of images, judged by its first members."""
    members = list(islice(tar.members(decompressed(storage.RandomFile(location))), _MEMBERS_PROBED))
    if members and members[0].name == TAR_MARK:
        return True
    named = [each for member in members if member.kind == "file" and (each := split_name(member))]
    samples = list(map(_kinds, samples_of(named)))
    if len(members) == _MEMBERS_PROBED and len(samples) > 1:
        samples.pop()
    kinds = set[str]().union(*samples)
    if "cls" in kinds:
        return True
    holds_datasets = any(kind.endswith(("tar", "rec")) for kind in kinds)
    if not samples or not set.intersection(*samples) or holds_datasets:
        return False
    has_folders = any(member.kind == "folder" for member in members)
    if not any(kind.endswith("image") for kind in kinds):
        are_whole_arrays = len(samples) <= _MOST_ARRAYS and all(
            _WHOLE_ARRAY.search(each.member.name) for each in named
        )
        return not has_folders and not are_whole_arrays and kinds != {"xml"}
    # Class folders with captions or annotations beside the images must keep their labels.
    if any("/" in each.key for each in named) and (has_folders or kinds <= {"image", "txt", "xml"}):
        return False
    return max(map(len, samples)) > 1 and (len(samples) > 1 or "image" in kinds)


def _kinds(sample: Sequence[NamedMember]) -> set[str]:
    parts = (named.part.lower() for named in sample)
    return {
        re.sub("[^.]*$", "image", part, count=1) if has_image_suffix(f".{part}") else part for part in parts
    }
