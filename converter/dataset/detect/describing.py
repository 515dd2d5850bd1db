"""Patterns for folders of images and their partners, with the splits and the classes in their paths."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from converter.dataset.detect.names import is_image_folder
from converter.dataset.detect.namesakes import Link, Parts, Side, parts_of
from converter.dataset.detect.splits import is_split, kind_of, split_rank, split_words, splits_among
from converter.dataset.reading.listing import Listing
from converter.dataset.reading.patterns import SPLIT, Pattern, can_be_listed, literal, one_of

_MOST_FURTHER_SPLITS = 3
_ANY_SPLIT = "{split}"


class SplitPlace(NamedTuple):
    depth: int
    name: str


def split_places(listing: Listing, folders: Sequence[int], only_plain: bool = False) -> dict[int, SplitPlace]:
    """For the folders that lie in a split.

    `only_plain` takes none unless each top folder is just a split's name.
    """
    found: dict[int, SplitPlace] = {}
    level: dict[Parts, list[int]] = {(): list(folders)}
    parts = {at: parts_of(listing.folders[at]) for at in folders}
    while level:
        below: dict[Parts, list[int]] = defaultdict(list)
        for top, members in level.items():
            for at in members:
                if len(parts[at]) > len(top):
                    below[parts[at][: len(top) + 1]].append(at)
        names: dict[Parts, list[str]] = defaultdict(list)
        for path in below:
            names[path[:-1]].append(path[-1])
        for top, own in names.items():
            for name in _splits(own, only_plain, is_alone=len(names) == 1):
                found |= dict.fromkeys(below.pop((*top, name)), SplitPlace(len(top), name))
        level = {} if only_plain else below
    # Below the top, a few folders among many may be called so by chance.
    counts = [sum(len(listing.images_in(at)) for at in each) for each in (found, folders)]
    return found if 2 * counts[0] > counts[1] else {}


def _splits(names: list[str], only_plain: bool, is_alone: bool) -> list[str]:
    kinds = list(map(kind_of, names))
    if not any(kinds):
        return []
    named = [name for name in splits_among(names) if is_split(name) or not only_plain]
    if len(named) == len(names) or only_plain:
        return named if len(named) == len(names) else []
    if named and all(kinds) and len(set(kinds)) > 1:
        return names
    # Among many classes there may well be a `train` and a `test`.
    is_mostly = len(set(map(kind_of, named))) > 1 and len(names) - len(named) <= _MOST_FURTHER_SPLITS
    return (names if is_alone else named) if is_mostly else []


class Patterns(NamedTuple):
    samples: list[str]
    partners: dict[Link, list[str]]
    classes: dict[str, set[str]]
    """The folders that `{label}` stands for, in each split."""


class _Describer:
    def __init__(
        self,
        listing: Listing,
        folders: Sequence[int],
        links: Sequence[Link],
        places: dict[int, SplitPlace],
        is_plain: bool,
    ) -> None:
        self._listing, self._links, self._is_plain = listing, links, is_plain
        self._parts = {at: parts_of(listing.folders[at]) for at in folders}
        self._places = places | {
            at: place
            for link in links
            for at in link.folders
            if at not in places and (place := self._named_split(link, at))
        }
        self._is_by_word = any(
            self._needs_word(link, at) for link in links for at in link.folders if at in self._places
        )
        self.groups: dict[str, list[int]] = defaultdict(list)
        for at in folders:
            self.groups[self._split(at)].append(at)
        self._own_links: dict[int, list[Link]] = defaultdict(list)
        for link in links:
            for at in link.folders:
                self._own_links[at].append(link)
        self.tops: dict[str, int] = {}
        """For each split, the depth of the folders that all its images share."""
        self._classes: set[str] = set()
        for split in sorted(self.groups, key=split_rank):
            self.tops[split] = top = self._top(split)
            self._classes |= {self._parts[at][top] for at in self.groups[split] if len(self._parts[at]) > top}

    def _named_split(self, link: Link, at: int) -> SplitPlace | None:
        """As in `train_images` beside `train_masks`, where no other split shows that it is one."""
        if at not in self._parts or len(link.old) != 1 or not kind_of(link.old[0]):
            return None
        return (
            SplitPlace(link.folders[at][1], link.old[0])
            if kind_of(link.old[0]) in map(kind_of, link.new)
            else None
        )

    def _needs_word(self, link: Link, at: int) -> bool:
        name = self._places[at].name
        return name in link.old and any(map(kind_of, link.new)) and not any(name in each for each in link.new)

    def _split(self, at: int) -> str:
        name = self._places[at].name if at in self._places else ""
        return next(iter(split_words(name)), name) if self._is_by_word else name

    def _top(self, split: str) -> int:
        members = [self._parts[at] for at in self.groups[split]]
        depth = min(
            (self._places[at].depth + 1 for at in self.groups[split] if at in self._places), default=0
        )
        others = np.flatnonzero(self._listing.image_ends < self._listing.bounds[1:]).tolist()
        has_files = any(at not in self._parts for at in others)
        while (
            not self._is_plain
            and all(len(each) > depth for each in members)
            and len({each[depth] for each in members}) == 1
        ):
            name, has_more = members[0][depth], any(len(each) > depth + 1 for each in members)
            is_class = name in self._classes or any(
                parts_of(path)[:depth] == members[0][:depth] and len(parts_of(path)) == depth + 1
                for path in self._listing.empty
            )
            # A lone folder of images is one class, as in torchvision, unless something says otherwise.
            is_wrapper = (
                has_more
                or is_image_folder(name)
                or name == split
                or has_files
                or (depth > 0 and not split)
                or (len(self._classes) > 1 and name.lower() == "unknown")
            )
            if is_class or not is_wrapper:
                break
            depth += 1
        return depth

    def _sides(self, at: int) -> tuple[Side, list[Link]]:
        """A folder without partners is read like the others of its split."""
        links = self._own_links.get(at) or []
        shared = [
            link
            for link in self._links
            if link.is_shared
            and link not in links
            and self._split(next(iter(link.folders))) == self._split(at)
        ]
        sides = [link.ours for link in links or shared]
        return max(
            sides, key=lambda side: len(side.prefix + side.ending + (side.suffix or "")), default=Side()
        ), [*links, *shared]

    def describe(self, with_classes: bool) -> Patterns:
        samples: dict[str, set[str]] = defaultdict(set)
        partners: dict[Link, dict[str, set[str]]] = {link: defaultdict(set) for link in self._links}
        classes: dict[str, set[str]] = defaultdict(set)
        for split, members in self.groups.items():
            templates = {at: self._head(at, split, with_classes) for at in members}
            is_deep = {tuple(head): False for head in templates.values()}
            for at, head in templates.items():
                is_deep[tuple(head)] |= len(self._parts[at]) > len(head)
            for at, head in templates.items():
                side, links = self._sides(at)
                tail = ["**"] if is_deep[tuple(head)] else []
                if with_classes and tail and "{label}" not in head:
                    tail.insert(0, "{label}")
                if "{label}" in (whole := [*head, *tail]) and len(self._parts[at]) > whole.index("{label}"):
                    classes[split].add(self._parts[at][whole.index("{label}")])
                if self._links:
                    samples["/".join([*whole, _name(side)])].add(split)
                else:
                    samples["/".join(whole if tail else [*whole, "*"])].add(split)
                for link in links:
                    own = self._partner_folder(link, at, split, head, tail)
                    partners[link]["/".join([*own, _name(_widened(link, side))])].add(split)
        # A pattern for the folders without partners need not stand beside one that takes them too.
        return Patterns(
            self._restricted(samples),
            {link: self._restricted(each, False) for link, each in partners.items()},
            classes,
        )

    def _head(self, at: int, split: str, with_classes: bool) -> list[str]:
        """The pattern of a folder's first parts, up to where only classes and the like follow."""
        parts, links = (
            self._parts[at],
            [link for link in self._own_links.get(at, ()) if not link.is_beside and not link.is_shared],
        )
        anchors = {
            depth
            for link in links
            for depth in range(link.folders[at][1], link.folders[at][1] + len(link.old))
        }
        ends = [link.folders[at][1] + len(link.old) for link in links]
        place = self._places.get(at)
        length = max(
            [
                *ends,
                place.depth + 1 if place else 0,
                *([] if any(not link.old for link in links) else [self.tops[split]]),
            ]
        )
        head: list[str] = []
        for depth, name in enumerate(parts[:length]):
            if place and depth == place.depth:
                head.append(_with_split(name, split))
            elif depth in anchors or self._is_constant(split, depth, bool(place) and depth < place.depth):  # type: ignore[union-attr]
                head.append(literal(name))
            elif with_classes and "{label}" not in head and length == len(parts):
                head.append("{label}")
            else:
                head.append(f"{{folder{depth + 1}}}" if self._own_links.get(at) else "*")
        return head

    def _is_constant(self, split: str, depth: int, in_all_splits: bool) -> bool:
        key = None if in_all_splits else split, depth
        found = vars(self).setdefault("_constant", {})
        if key not in found:
            members = self._parts if in_all_splits else self.groups[split]
            found[key] = len({self._parts[at][depth : depth + 1] for at in members}) == 1
        return bool(found[key])

    def _partner_folder(self, link: Link, at: int, split: str, head: list[str], tail: list[str]) -> list[str]:
        if link.is_beside:
            return [*head, *tail]
        if link.is_shared:
            other = link.folders.get(at) or next(iter(link.folders.values()))
            return [_with_split(name, split) for name in parts_of(self._listing.folders[other[0]])]
        depth = link.folders[at][1]
        return [
            *head[:depth],
            *(_with_split(name, split) for name in link.new),
            *head[depth + len(link.old) :],
            *tail,
        ]

    def _restricted(self, templates: dict[str, set[str]], is_for_samples: bool = True) -> list[str]:
        """`{split}` is spelled out where it would take folders that are not meant."""
        found = []
        for template, splits in templates.items():
            if _ANY_SPLIT in template and is_for_samples and all(map(can_be_listed, splits)):
                pattern, listing = Pattern(template), self._listing
                values = (
                    pattern.folder(path) for at, path in enumerate(listing.folders) if listing.images_in(at)
                )
                if any(each and each[SPLIT] not in splits for each in values):
                    template = template.replace(_ANY_SPLIT, one_of(SPLIT, sorted(splits, key=split_rank)))
            found.append(template)
        return found


def _with_split(name: str, split: str) -> str:
    if split and (
        split == name or (kind_of(split) and split in name and (kind_of(name) or name.startswith(split)))
    ):
        return _ANY_SPLIT.join(map(literal, name.split(split, 1)))
    if split and kind_of(split) and kind_of(name) == kind_of(split):
        word = split_words(name)[0]
        return one_of(SPLIT, [word]).join(map(literal, name.split(word, 1)))
    return literal(name)


def _widened(link: Link, side: Side) -> Side:
    """How the partners are named around a core that is shorter than the link's own."""
    prefix, ending = side.prefix.removeprefix(link.ours.prefix), side.ending.removesuffix(link.ours.ending)
    return link.theirs._replace(prefix=link.theirs.prefix + prefix, ending=ending + link.theirs.ending)


def _name(side: Side) -> str:
    suffix = ".*" if side.suffix is None else literal(side.suffix)
    return f"{literal(side.prefix)}{{id}}{literal(side.ending)}{suffix}"


def describe(
    listing: Listing,
    folders: Sequence[int],
    links: Sequence[Link] = (),
    *,
    with_classes: bool,
    is_plain: bool = False,
) -> Patterns:
    """`is_plain` asks for torchvision's reading, in which the top folders are the classes."""
    places = split_places(listing, folders, is_plain)
    folders = [at for at in folders if at in places] if places else folders
    return _Describer(listing, folders, links, places, is_plain).describe(with_classes)


def around(listing: Listing, used: Collection[int], candidates: Sequence[int]) -> list[int]:
    """The folders that hold images of the same dataset as `used`: those among them, and other splits."""
    places = split_places(listing, candidates)
    tops: dict[str, Parts] = {}
    for at in used:
        split, parts = places[at].name if at in places else "", parts_of(listing.folders[at])
        tops[split] = _shared(tops.get(split, parts), parts)
    depths = {len(parts_of(listing.folders[at])) for at in used}

    above = {parts_of(listing.folders[at])[: places[at].depth] for at in used if at in places}

    def belongs(at: int) -> bool:
        split, parts = places[at].name if at in places else "", parts_of(listing.folders[at])
        if split not in tops:
            # Beside an annotated `train`, a bare `train_img` is more likely a copy than a split.
            return kind_of(split) not in (None, *map(kind_of, tops)) and parts[: places[at].depth] in above
        return len(used) > 1 and parts[: len(tops[split])] == tops[split] and len(parts) in depths

    return [at for at in candidates if at in used or belongs(at)]


def _shared(one: Parts, other: Parts) -> Parts:
    return one[
        : next(
            (at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]),
            min(len(one), len(other)),
        )
    ]


def without_repeats(patterns: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(patterns))
