"""Which namesakes belong to an image, which of the two is the image, and what the other is called."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto

from converter.dataset.detect import pictures
from converter.dataset.detect.mentions import count_of_names, may_hold_text
from converter.dataset.detect.names import (
    can_only_name_a_mask,
    is_image_folder,
    named_like_mask,
    names_depth,
    words_in,
)
from converter.dataset.detect.namesakes import Link, Side, find_links, parts_of, share_with_partner
from converter.dataset.detect.pictures import spread
from converter.dataset.detect.splits import is_split, kind_of
from converter.dataset.reading.folder import Folder
from converter.dataset.reading.labels import glimpse
from converter.dataset.reading.listing import Listing
from converter.errors import DataError

_PAIRS_JUDGED = 6
_MOST_JUDGED = 48
_STRAY_SHARE = 0.05
_MAIN_WORDS = {"hr", "input", "source", "sharp", "high", "clean", "left", "a"}
"""Of two photographs, that which comes first."""
_CERTAIN_PAIRS = ({"hr", "lr"}, {"input", "target"}, {"input", "gt"}, {"source", "target"})
_PAIR_WORDS = {
    "sharp",
    "blur",
    "blurry",
    "noisy",
    "clean",
    "hazy",
    "clear",
    "low",
    "high",
    "left",
    "right",
    "gt",
}


class _PairVerdict(Enum):
    PAIRS = auto()
    PERHAPS = auto()
    UNRELATED = auto()


def find_partners(folder: Folder, is_plain: bool, takes_doubtful: bool) -> tuple[list[Link], list[Link]]:
    """The links that lead from the images to their files, and those between photographs that may be pairs."""
    listing, found = folder.listing, find_links(folder.listing)
    found = [link for link in _without_strays(listing, found) if not (is_plain and link.theirs.is_image)]
    judged = [
        _judged(folder, link, takes_doubtful)
        for link in [each for each in found if each.theirs.is_image][:_MOST_JUDGED]
    ]
    sure = [
        link
        for link, verdict in judged
        if verdict is _PairVerdict.PAIRS or (verdict is _PairVerdict.PERHAPS and takes_doubtful)
    ]
    sure = _without_copies_of_samples(folder, sure, [link for link, _ in judged if link not in sure])
    kept: list[Link] = []
    partners = {other for link in sure if not link.is_beside for other, _ in link.folders.values()}

    def rank(link: Link) -> tuple[int, ...]:
        """Links between two partners of one image come last, when both have found it."""
        return _are_flat(folder, link, 0), link.folders.keys() <= partners, len(link.old) + len(link.new)

    for link in sorted(sure, key=rank):
        samples = {at for each in kept for at in each.folders}
        link.folders = {own: to for own, to in link.folders.items() if link.is_beside or to[0] not in samples}
        kept += _from_samples([link], kept)
    sure = _nearest(listing, _from_samples(kept, kept))
    doubtful = [link for link, verdict in judged if verdict is _PairVerdict.PERHAPS]
    doubtful = [each for each in _from_samples(doubtful, sure) if _from_samples([each.flipped()], sure)]
    others = [each for each in found if not each.theirs.is_image and not _are_tables(folder, each)]
    for link in others:
        # What lies among other images belongs to those.
        link.folders = {
            own: to
            for own, to in link.folders.items()
            if own == to[0] or not _holds_samples(listing, to[0], link, sure)
        }
    others = _nearest(listing, _from_samples(others, sure))
    return [*sure, *others], _nearest(listing, _from_samples(doubtful, doubtful))


def _without_strays(listing: Listing, links: list[Link]) -> list[Link]:
    """Beside a dataset lie a repository's plots, whose names match by chance."""
    counts = listing.image_ends - listing.bounds[:-1]
    sizes = {link: int(counts[list(link.folders)].sum()) for link in links}
    main = max(links, key=sizes.__getitem__, default=None)

    def is_stray(link: Link) -> bool:
        paths = (listing.folders[at] for own, (other, _) in link.folders.items() for at in (own, other))
        return (
            main is not None
            and sizes[link] < _STRAY_SHARE * sizes[main]
            and link.theirs != main.theirs
            and not link.folders.keys() & main.folders.keys()
            and not any(kind_of(name) for path in paths for name in parts_of(path))
            and not named_like_mask("_".join(_words(link.flipped(), only_folders=True)))
        )

    return [link for link in links if not is_stray(link)]


def _without_copies_of_samples(folder: Folder, sure: list[Link], others: list[Link]) -> list[Link]:
    """Drawings are as flat as masks. Those that also lie among the samples, byte for byte, are samples."""
    partners = {other for link in sure for other, _ in link.folders.values()}
    copies = {
        own
        for link in others
        for each in (link, link.flipped())
        for own, (other, _) in each.folders.items()
        if own in partners and other not in partners and _are_copies(folder, each)
    }
    for link in [each for each in sure if not each.is_beside]:
        link.folders = {own: to for own, to in link.folders.items() if to[0] not in copies}
    return [link for link in sure if link.folders]


def _are_copies(folder: Folder, link: Link) -> bool:
    return all(_are_equal(folder, *link.examples[at]) for at in spread(range(len(link.examples)), 3))


def _are_flat(folder: Folder, link: Link, side: int) -> bool:
    examples = [link.examples[at] for at in spread(range(len(link.examples)), _PAIRS_JUDGED)]
    return pictures.are_flat(pictures.looks(folder, [pair[side] for pair in examples]))


def overlays_among(folder: Folder, links: Sequence[Link]) -> list[Link]:
    """Folders that are named for masks and show the scene itself, beside one that holds the masks."""
    masked = {at for link in links if _are_flat(folder, link, 1) for at in link.folders}
    named = [
        each
        for each in links
        if not each.is_beside and can_only_name_a_mask("_".join(_words(each.flipped())))
    ]
    return [each for each in named if masked & each.folders.keys() and not _are_flat(folder, each, 1)]


def _are_tables(folder: Folder, link: Link) -> bool:
    """As `part1.csv` and `part2.csv` are, beside `1.jpg` and `2.jpg`."""
    paths = [folder.listing.path(other) for _, other in link.examples[:2]]
    return link.ours[:2] != link.theirs[:2] and all(
        may_hold_text(each) and count_of_names(glimpse(folder, each)) > 1 for each in paths
    )


def _holds_samples(listing: Listing, folder: int, link: Link, pairs: Sequence[Link]) -> bool:
    is_partners = any(
        other == folder for each in pairs if not each.is_beside for other, _ in each.folders.values()
    )
    return (
        not is_partners
        and 2 * len(listing.images_in(folder)) >= len(listing.others_in(folder))
        and len(link.old) == len(link.new)
    )


def _from_samples(links: Sequence[Link], pairs: Sequence[Link]) -> list[Link]:
    """Without those that begin at files which are another image's partners."""
    taken: dict[int, list[Side]] = defaultdict(list)
    for link in pairs:
        for other, _ in link.folders.values():
            taken[other].append(link.theirs if link.is_beside else Side())

    def is_partner(side: Side, folder: int) -> bool:
        return any(
            side.prefix.startswith(each.prefix)
            and side.ending.endswith(each.ending)
            and each.suffix in (None, side.suffix)
            for each in taken.get(folder, ())
        )

    for link in links:
        link.folders = {own: other for own, other in link.folders.items() if not is_partner(link.ours, own)}
    return [link for link in links if link.folders]


def _nearest(listing: Listing, links: list[Link]) -> list[Link]:
    """Each kind of file in a folder belongs to the nearest images, or to several folders of other names."""
    claims: dict[tuple[int, Side], list[tuple[Link, int]]] = defaultdict(list)
    kept: dict[int, set[Link]] = defaultdict(set)
    for link in sorted(
        links,
        key=lambda each: (
            len(each.old) + len(each.new),
            not _holds_photographs(each),
            len(each.ours.prefix + each.ours.ending),
        ),
    ):
        for own, (other, _) in list(link.folders.items()):
            if any(
                _explains(listing, each, link, other)
                for each in kept.get(other, ())
                if each.theirs != link.theirs
            ):
                del link.folders[own]
                continue
            rivals = claims[other, link.theirs]
            if any(
                own == theirs or _share_names(listing, link, own, rival.ours, theirs)
                for rival, theirs in rivals[:2]
            ):
                del link.folders[own]
            else:
                rivals.append((link, own))
                kept[other].add(link)
    for (other, _), rivals in claims.items():
        for link, own in rivals:
            # Images in the folders beside these may have their partners there too.
            is_larger = len(link.theirs.files(listing, other)) > 2 * len(link.ours.files(listing, own))
            link.is_shared |= not link.is_beside and (
                len(rivals) > 1 or (is_larger and len(link.old) > len(link.new))
            )
    return [link for link in links if link.folders]


def _explains(listing: Listing, nearer: Link, link: Link, folder: int) -> bool:
    """Whether the link's partners in this folder have their image by the nearer one."""
    names = map(listing.name, spread(link.theirs.files(listing, folder), _MOST_JUDGED))
    cores = [nearer.theirs.core(name) for name in names if link.theirs.core(name)]
    owners = [own for own, (other, _) in nearer.folders.items() if other == folder]
    found = [
        core and any(nearer.ours.find(listing, own, core) is not None for own in owners) for core in cores
    ]
    return 2 * sum(map(bool, found)) > len(found)


def _share_names(listing: Listing, link: Link, own: int, side: Side, other: int) -> bool:
    trial = Link((), ("",), link.ours, side, {own: (other, 0)})
    return share_with_partner(listing, trial, [own])[0] > 0


def _words(link: Link, only_folders: bool = False) -> list[str]:
    """What the images' side is called, without what both sides share."""
    ours = words_in(" ".join([*link.old, *([] if only_folders else link.ours[:2])]))
    for word in words_in(" ".join([*link.new, *link.theirs[:2]])):
        if word in ours:
            ours.remove(word)
    return [word for word in ours if not is_split(word)]


def naming_of(link: Link) -> str:
    """How the images and their partners are told apart, without the numbers of scenes or batches."""
    sides = ([word for word in _words(each) if not word.isdecimal()] for each in (link, link.flipped()))
    return " and ".join("_".join(word.removesuffix("s") for word in words) for words in sides)


def _holds_photographs(link: Link) -> bool:
    words = _words(link)
    return not words or any(map(is_image_folder, (*words, "".join(words), "".join(words[:4]))))


def _names_a_target(link: Link) -> bool:
    """Whether the partners are called masks or depths. Cityscapes has `gtFine`."""
    name = "_".join(_words(link.flipped()))
    return named_like_mask(name) or names_depth(name)


def _judged(folder: Folder, link: Link, is_asked: bool) -> tuple[Link, _PairVerdict]:
    """The link from the image to the other picture, by content, and by names where that does not tell."""
    examples = [link.examples[at] for at in spread(range(len(link.examples)), _PAIRS_JUDGED)]
    seen = (pictures.looks(folder, pair) for pair in examples)
    pairs = [(one, other) for one, other in seen if one and other]
    scale = pictures.scale_between(pairs) if pairs else None
    flat = [pictures.are_flat([pair[side] for pair in pairs]) for side in (0, 1)]
    both = link, link.flipped()
    named = [_holds_photographs(each) and _names_a_target(each) for each in both]
    if scale and flat[0] != flat[1] and not named[flat[0] is False]:
        return both[flat[0]], _PairVerdict.PAIRS
    if named[0] != named[1]:
        return both[named[1]], _PairVerdict.PAIRS
    words = [set(_words(each)) for each in both]
    main = both[
        bool(words[1] & _MAIN_WORDS) > bool(words[0] & _MAIN_WORDS)
        or _holds_photographs(both[1]) > _holds_photographs(link)
    ]
    is_one_scene = pictures.show_one_scene(pairs)
    if any(pair & words[0] and pair & words[1] for pair in _CERTAIN_PAIRS):
        return main, _PairVerdict.PAIRS
    if scale and not 0.7 < scale < 1.4 and (is_one_scene or "lr" in words[0] | words[1]):
        return both[scale < 1], _PairVerdict.PAIRS
    if scale and all(flat) and _names_a_target(link) != _names_a_target(both[1]):
        return both[_names_a_target(both[1])], _PairVerdict.PAIRS
    is_named = all(each & _PAIR_WORDS for each in words) or (
        sorted(map(list, words)) == [["a"], ["b"]] and _have_case(link)
    )
    # Beside their originals in class folders, augmented copies are samples.
    is_copy = link.is_beside and not all(words) and len(link.folders) > 1
    is_copy |= link.is_beside and all(_are_equal(folder, *pair) for pair in examples[:2])
    # An ending that every image has a second file with is no chance, whatever that file shows.
    if (
        link.is_beside
        and link.ours.prefix == link.theirs.prefix
        and re.search("[A-Za-z]", link.ours.ending + link.theirs.ending)
    ):
        shares = [
            share_with_partner(folder.listing, each, spread(list(each.folders), _PAIRS_JUDGED))[0]
            for each in both
        ]
        is_one_scene |= min(shares) > 0.9 and len(link.examples) > _PAIRS_JUDGED
    return main, _PairVerdict.PERHAPS if (
        is_one_scene and not is_copy
    ) or is_named or is_asked else _PairVerdict.UNRELATED


def _are_equal(folder: Folder, one: int, other: int) -> bool:
    try:
        return len({folder.ends(folder.listing.path(at), 4096) for at in (one, other)}) == 1
    except DataError:
        return False


def _have_case(link: Link) -> bool:
    """pix2pix's folders end in A and B."""
    return all(parts and parts[-1][-1].isupper() for parts in (link.old, link.new)) and len(link.examples) > 1


def field_names(folder: Folder, links: Sequence[Link]) -> dict[Link, str]:
    """For links between pictures. Those of one kind in several splits get one name."""
    names = {}
    for link in links:
        words = _words(link.flipped())
        own = _words(link.flipped(), only_folders=True)
        # An ending counts where it tells the kinds in one folder apart.
        is_alone = own and not any(each.new == link.new and each.theirs != link.theirs for each in links)
        names[link] = "_".join(dict.fromkeys(own if is_alone else words)).removeprefix("gt_fine_") or "other"
        names[link] = re.sub(r"^([0-9]+)_(st|nd|rd|th)(?=_|$)", r"\1\2", names[link])
        names[link] = "other_" * names[link][0].isdigit() + names[link]
        names[link] = {"depths": "depth", "targets": "target"}.get(names[link], names[link])
    # Of Cityscapes' masks, `labelIds` is the one to train on.
    ranked = sorted(
        links, key=lambda link: ("label" not in names[link], "class" not in names[link], names[link])
    )
    mask = next((names[link] for link in ranked if _is_main_mask(folder, link, names[link])), None)
    if "mask" in names.values():
        mask = "mask"
    renamed = {
        link: "mask" if names[link] == mask else names[link] + "_" * (names[link] in ("image", "label"))
        for link in ranked
    }
    for link in ranked:
        # Other folders of the dataset may call their masks otherwise.
        masked = {at for each in ranked if renamed[each] == "mask" for at in each.folders}
        if mask and not masked & link.folders.keys() and _is_main_mask(folder, link, names[link]):
            renamed[link] = "mask"
    return dict(sorted(renamed.items(), key=lambda item: (item[1] != "mask", item[1])))


def _is_main_mask(folder: Folder, link: Link, name: str) -> bool:
    is_for_viewing = "color" in name and not can_only_name_a_mask(name)
    if names_depth(name) or is_for_viewing:
        return False
    is_unlike = not _are_flat(folder, link, 0) or _names_a_target(link)
    return (_are_flat(folder, link, 1) and is_unlike) or (can_only_name_a_mask(name) and "_" not in name)
