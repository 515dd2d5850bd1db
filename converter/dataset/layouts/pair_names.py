"""Which file belongs to which image, judged by their names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from converter.dataset.detect.names import named_like_mask
from converter.dataset.layouts.walk import bare_name, stem
from converter.schema.class_lists import composed

_DEPTH_WORDS = {"depth", "disparity", "disp"}

Matches = dict[str, dict[int, int]]
"""For each ending that the other files add to the images' names: the place of each image's file."""


def words_in(name: str) -> list[str]:
    # CamVid has `trainannot`.
    name = re.sub(r"^(train|val|test)(annot)", r"\1_\2", name)
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name)]


def names_depth(name: str) -> bool:
    return bool(_DEPTH_WORDS & set(words_in(name)))


def names_mask_or_depth(name: str) -> bool:
    return named_like_mask(name) or names_depth(name)


def mask_ending(path: str) -> str | None:
    """The `_mask` of `x_mask.png`, or the `_depth` of `x_depth.png`."""
    match = re.search(r"[-_. ]([A-Za-z]+)([-_ ]?[0-9]{1,2})?$", stem(path))
    return match[0] if match and names_mask_or_depth(match[1]) else None


def match_names(images: Sequence[str], others: Sequence[str]) -> Matches:
    """Whole names are tried first, and then without what all of one side share, as `image_` or `_sat`."""
    if not images or not others:
        return {}
    ours, theirs = ([composed(bare_name(path)) for path in paths] for paths in (images, others))
    if found := _match(images, ours, others, theirs):
        return found
    start, end, their_start = _common_start(ours), _common_end(ours), _common_start(theirs)
    ours = [name.removeprefix(start).removesuffix(end) for name in ours]
    return _match(images, ours, others, [name.removeprefix(their_start) for name in theirs])


def _match(images: Sequence[str], ours: list[str], others: Sequence[str], theirs: list[str]) -> Matches:
    needs_folder = len(set(ours)) < len(ours)

    def scope(path: str) -> str:
        return path.rpartition("/")[0] if needs_folder else ""

    rows = {(scope(path), name): row for row, (path, name) in enumerate(zip(images, ours, strict=True))}
    found: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for place, (path, name) in enumerate(zip(others, theirs, strict=True)):
        for cut in _cuts(name):
            row, ending = rows.get((scope(path), name[:cut])), name[cut:]
            if row is not None:
                # Two files for one image, as in `X2/1.png` and `X4/1.png`, are told apart by their folders.
                if row in found[ending]:
                    ending = path.rpartition("/")[0] + ending
                found[ending][row] = place
                break
    return dict(found)


def _cuts(name: str) -> Iterator[int]:
    """Where an ending may begin, the shortest first: at a separator, or at a letter after a digit."""
    yield len(name)
    starts = [each.start() for each in re.finditer("(?=[-_. ][A-Za-z])|(?<=[0-9])(?=[A-Za-z])", name)]
    yield from reversed(starts)


def _shared_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def _common_start(names: Sequence[str]) -> str:
    """Such as `image_` before a number."""
    match = re.match("[A-Za-z]+[-_ ]?", _shared_start(names))
    return match[0] if match and all(re.match("[0-9]", each[match.end() :]) for each in names[:8]) else ""


def _common_end(names: Sequence[str]) -> str:
    """Such as `_leftImg8bit`."""
    match = re.search("[-_. ][A-Za-z][A-Za-z0-9]*$", _shared_start([each[::-1] for each in names])[::-1])
    return match[0] if match else ""
