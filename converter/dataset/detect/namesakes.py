"""Finding files that are named after images: in which folders, and how their names differ.

A few files of a few folders are looked for in the folders near them. Each find is a rule, such as
"`masks` for `images`, and `_seg` before the suffix", which is then tried on all folders.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from converter.dataset.detect.files import is_camera_raw, is_for_people, names_classes, stem
from converter.dataset.detect.names import words_in
from converter.dataset.detect.pictures import spread
from converter.dataset.detect.splits import is_split, kind_of
from converter.dataset.reading.listing import Listing
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.formats.values import pack_key

Parts = tuple[str, ...]
_FOLDERS_PROBED = 40
_COMPARISONS = 100_000
_MOST_IN_A_TIER = 8
"""More folders than this at one distance are classes or scenes, and no partners."""
_NEAREST = 24
_HITS = 24
_NAMES_TRIED = 48
_ENDING = re.compile(r"(?:[-_. ][A-Za-z][A-Za-z0-9]*(?:[-_ ][0-9]{1,2})?|(?<=[0-9])[A-Za-z]+[0-9]?)$")
_PREFIX = re.compile(r"[A-Za-z][-_A-Za-z]*?[-_. ]?(?=[0-9])|[A-Za-z]+[-_]")


class Side(NamedTuple):
    """How the files of one kind are named around what they share with their partners."""

    prefix: str = ""
    ending: str = ""
    suffix: str | None = None
    """None for images of any format."""
    is_image: bool = True

    def core(self, name: str) -> str | None:
        head = stem(name) if self.suffix is None else name.removesuffix(self.suffix)
        fits = self.suffix in (None, name[len(stem(name)) :]) and len(head) > len(self.prefix + self.ending)
        fits = fits and head.startswith(self.prefix) and head.endswith(self.ending)
        return head[len(self.prefix) : len(head) - len(self.ending)] if fits else None

    def files(self, listing: Listing, folder: int) -> range:
        return listing.images_in(folder) if self.is_image else listing.others_in(folder)

    def occurs(self, listing: Listing, folder: int) -> bool:
        files = self.files(listing, folder)
        if not files or self == Side():
            return bool(files)
        if self.prefix:
            return any(
                self.core(name) for _, name in islice(listing.beginning_with(files, self.prefix), _HITS)
            )
        start, end = listing.starts[files.start], listing.starts[files.stop]
        wanted = self.ending + ("." if self.suffix is None else self.suffix + "\0")
        return listing.names.find(pack_key(wanted), start, end) >= 0

    def find(self, listing: Listing, folder: int, core: str) -> int | None:
        start = self.prefix + core + self.ending
        found = listing.beginning_with(
            self.files(listing, folder), start + ("." if self.suffix != "" else "")
        )
        return next((file for file, name in islice(found, _HITS) if self.core(name) == core), None)


@dataclass(eq=False)
class Link:
    """Images named as `ours` have partners named as `theirs`, in the folder that has `new` in place of
    `old`.
    """

    old: Parts
    new: Parts
    ours: Side
    theirs: Side
    folders: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each folder of such images: that of the partners, and the depth at which `old` begins."""
    examples: list[tuple[int, int]] = field(default_factory=list)
    is_shared: bool = False
    """Whether one folder holds the partners for several."""

    def flipped(self) -> Link:
        folders = {other: (own, depth) for own, (other, depth) in self.folders.items()}
        return Link(
            self.new, self.old, self.theirs, self.ours, folders, [each[::-1] for each in self.examples]
        )

    @property
    def is_beside(self) -> bool:
        return self.old == self.new


def parts_of(folder: str) -> Parts:
    return tuple(folder.split("/")[:-1])


def _difference(one: Parts, other: Parts) -> tuple[int, Parts, Parts]:
    """The depth at which two paths part, and what each has until they agree again."""
    start = end = 0
    shortest = min(len(one), len(other))
    while start < shortest and one[start] == other[start]:
        start += 1
    while end < shortest - start and one[-1 - end] == other[-1 - end]:
        end += 1
    return start, one[start : len(one) - end], other[start : len(other) - end]


def _kinds(parts: Parts) -> set[str]:
    return set(filter(None, (kind_of("_".join(words_in(name))) for name in parts)))


def find_links(listing: Listing) -> list[Link]:
    """The nearest first. A link between pictures may still point the wrong way."""
    parts = list(map(parts_of, listing.folders))
    rules: dict[tuple[Parts, Parts, Side, Side], None] = {}
    for is_image in (True, False):
        side = Side(is_image=is_image)
        for folder in _probed([at for at in range(len(parts)) if side.files(listing, at)], parts):
            near = _near(listing, parts, folder, is_image)
            for name in _names_probed(listing, side.files(listing, folder), is_image):
                for other, ours, theirs in _partners(listing, name, is_image, folder, near):
                    _, old, new = _difference(parts[folder], parts[other])
                    rule = (old, new, ours, theirs) if is_image else (new, old, theirs, ours)
                    if (rule[1], rule[0], rule[3], rule[2]) not in rules:
                        rules[rule] = None
    links = (_tried(listing, parts, Link(*rule)) for rule in rules)
    return sorted(filter(None, links), key=lambda link: len(link.old) + len(link.new))


def _probed(folders: list[int], parts: list[Parts]) -> list[int]:
    count = max(4, min(_FOLDERS_PROBED, _COMPARISONS // len(parts)))
    if len(folders) <= count:
        return folders
    # A small split or a lone folder of masks must not drown among the classes.
    for depth in (3, 2, 1):
        if len(firsts := {parts[at][:depth]: at for at in folders}) <= count:
            return sorted({*firsts.values(), *spread(folders, count // 4)})
    return spread(folders, count // 4)


def _near(listing: Listing, parts: list[Parts], folder: int, is_image: bool) -> list[tuple[int, bool]]:
    """The folders to look in, each with whether to look among its images."""
    tiers: dict[tuple[int, int, bool], list[int]] = defaultdict(list)
    has_images, has_others = listing.image_ends > listing.bounds[:-1], listing.image_ends < listing.bounds[1:]
    for among_images, has_such in ((True, has_images), *([(False, has_others)] if is_image else [])):
        for other in has_such.nonzero()[0].tolist():
            depth, old, new = _difference(parts[folder], parts[other])
            tiers[len(old) + len(new), -depth, among_images].append(other)
    near = []
    for key in sorted(tiers):
        if len(tiers[key]) <= _MOST_IN_A_TIER or not is_image:
            ours = _kinds(parts[folder])
            # The same name in another split is another image.
            near += [(at, key[2]) for at in tiers[key] if not ours or _kinds(parts[at]) in (ours, set())]
    return near[:_NEAREST]


def _names_probed(listing: Listing, files: range, is_image: bool) -> list[str]:
    middle = len(files) // 2
    names = map(
        listing.name, {*spread(files, 3 if len(files) < _COMPARISONS else 1), *files[middle : middle + 3]}
    )
    return sorted(name for name in names if is_image or _may_annotate(name))


def _may_annotate(name: str) -> bool:
    return not (is_for_people(name) or is_camera_raw(name) or names_classes(name))


def _cuts(name: str) -> Iterator[tuple[str, str, str]]:
    """A prefix, a core and an ending, the longest core first."""
    heads = [stem(name)]
    while len(heads) < 3 and (ending := _ENDING.search(heads[-1])) and ending.start():
        heads.append(heads[-1][: ending.start()])
    for head in heads:
        yield "", head, stem(name)[len(head) :]
    for head in heads:
        if (prefix := _PREFIX.match(head)) and prefix.end() < len(head):
            yield prefix[0], head[prefix.end() :], stem(name)[len(head) :]


def _partners(
    listing: Listing, name: str, is_image: bool, folder: int, near: list[tuple[int, bool]]
) -> Iterator[tuple[int, Side, Side]]:
    for other, among_images in near:
        files, seen = Side(is_image=among_images).files(listing, other), {name if other == folder else ""}
        for prefix, core, ending in _cuts(name):
            if not core or is_split(core):
                continue
            hits = [each for each in _holding(listing, files, core) if each[0] not in seen]
            for found, at in hits:
                seen.add(found)
                if among_images or _may_annotate(found):
                    theirs = Side(
                        found[:at], stem(found)[at + len(core) :], found[len(stem(found)) :], among_images
                    )
                    ours = Side(prefix, ending, name[len(stem(name)) :], is_image)
                    # Images of one name in one folder differ by their suffixes alone.
                    if not (other == folder and is_image and among_images and ours[:2] == theirs[:2]):
                        ours, theirs = (
                            each._replace(suffix=None) if each.is_image else each for each in (ours, theirs)
                        )
                    yield other, *_shortened(ours, theirs)
            if hits and other != folder:
                break


def _shortened(one: Side, other: Side) -> tuple[Side, Side]:
    """What both add to their core belongs to it."""
    ending = _shared_words(one.ending, other.ending)
    prefix = _shared_words(one.prefix[::-1], other.prefix[::-1])[::-1]
    one, other = (
        each._replace(prefix=each.prefix.removesuffix(prefix), ending=each.ending.removeprefix(ending))
        for each in (one, other)
    )
    return one, other


def _shared_words(one: str, other: str) -> str:
    """How both begin, up to the end of a word."""
    ends = (at for at in range(min(len(one), len(other)), 0, -1) if one[:at] == other[:at])
    return next((one[:at] for at in ends if not (one[at : at + 1] + other[at : at + 1]).strip("-_. ")), "")


def _holding(listing: Listing, files: range, core: str) -> Iterator[tuple[str, int]]:
    """The names that hold `core` as a word of its own, each with where it begins."""

    def kind(character: str) -> bytes:
        return b"[0-9]" if character.isdigit() else b"[0-9A-Za-z]" if character.isalpha() else b"\\x01"

    word = re.escape(pack_key(core))
    # Looking behind after the word keeps the search as quick as that for plain text.
    expression = re.compile(b"%s(?<!%s%s)(?!%s)" % (word, kind(core[0]), word, kind(core[-1])))
    span = int(listing.starts[files.start]), int(listing.starts[files.stop])
    for hit in islice(expression.finditer(listing.names, *span), _HITS):
        file = listing.file_at(hit.start())
        name, before = listing.name(file), bytes(listing.names[listing.starts[file] : hit.start()])
        at = len(before.decode(errors="replace"))
        if at + len(core) <= len(stem(name)) and not re.search(
            "[0-9]{3}", name[:at] + stem(name)[at + len(core) :]
        ):
            yield name, at


def _tried(listing: Listing, parts: list[Parts], link: Link) -> Link | None:
    """The link with the folders in which it holds."""
    old, new = link.old, link.new
    for folder, own in enumerate(parts):
        if not link.ours.files(listing, folder):
            continue
        for depth in reversed(range(len(own) - len(old) + 1)) if old != new else [len(own)]:
            if own[depth : depth + len(old)] == old:
                path = "".join(f"{name}/" for name in (*own[:depth], *new, *own[depth + len(old) :]))
                other = listing.folder_numbers.get(path)
                if (
                    other is not None
                    and link.theirs.occurs(listing, other)
                    and link.ours.occurs(listing, folder)
                ):
                    link.folders[folder] = other, depth
                    break
    tried = spread(list(link.folders), _MOST_IN_A_TIER)
    shares = [
        share_with_partner(listing, each, tried_folders)
        for each, tried_folders in ((link, tried), (link.flipped(), [link.folders[at][0] for at in tried]))
    ]
    link.examples = list(dict.fromkeys([*shares[0][1], *(each[::-1] for each in shares[1][1])]))
    # Names that differ and match once do so by chance, unless there is no other.
    is_chance = (
        link.ours[:2] != link.theirs[:2]
        and not has_image_suffix(link.theirs.ending)
        and len({other for _, other in link.examples}) == 1
    )
    is_chance &= any(len(link.ours.files(listing, at)) > 1 + link.theirs.is_image for at in tried)
    return link if max(shares[0][0], shares[1][0]) >= 0.5 and not is_chance else None


def share_with_partner(
    listing: Listing, link: Link, folders: Sequence[int], other_kinds: Sequence[Side] = ()
) -> tuple[float, list[tuple[int, int]]]:
    """Of some files named as `ours` and not as `other_kinds`: the share that has a partner, and those
    pairs.
    """
    count, pairs = 0, []
    if (
        link.is_beside
        and link.theirs.is_image == link.ours.is_image
        and len(link.theirs.prefix + link.theirs.ending) > len(link.ours.prefix + link.ours.ending)
    ):
        other_kinds = [*other_kinds, link.theirs]
    for folder in folders:
        for file in spread(link.ours.files(listing, folder), _NAMES_TRIED):
            name = listing.name(file)
            if (core := link.ours.core(name)) is None or any(each.core(name) for each in other_kinds):
                continue
            if link.ours.is_image or _may_annotate(name):
                count += 1
                partner = (
                    link.theirs.find(listing, link.folders[folder][0], core)
                    if folder in link.folders
                    else None
                )
                pairs += [] if partner in (None, file) else [(file, partner)]
    return len(pairs) / max(count, 1), pairs
