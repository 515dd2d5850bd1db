"""The folders of a dataset of pairs: which split each belongs to, and which holds the main images."""

from collections import defaultdict
from typing import NamedTuple

from converter.dataset.detect.names import is_image_folder, named_like_mask
from converter.dataset.detect.splits import is_split, split_rank, split_words, splits_among
from converter.dataset.layouts.annotation_files import first_images
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.pair_names import names_mask_or_depth, words_in

_MOST_ROLES = 6
_MOST_SPLITS = 4
_MAIN_WORDS = {"hr", "input", "source", "sharp", "high", "clean", "left", "a"}
"""Of two images, that which comes first."""
_CERTAIN_PAIRS = ({"hr", "lr"}, {"input", "target"}, {"input", "gt"}, {"source", "target"})


class Role(NamedTuple):
    """One folder of a split."""

    words: tuple[str, ...]
    """Its name, without the split's and without what all the names share."""
    path: str

    @property
    def name(self) -> str:
        return "_".join(self.words)

    @property
    def holds_photographs(self) -> bool:
        return not self.words or any(map(is_image_folder, (*self.words, "".join(self.words))))


def are_named_as_pair(main: Role, other: Role) -> bool:
    """Class folders may hold equal names too, so the folders' own names must tell."""
    if any(pair & set(main.words) and pair & set(other.words) for pair in _CERTAIN_PAIRS):
        return True
    # Cityscapes has `gtFine`.
    is_mask = names_mask_or_depth(other.name) or named_like_mask("".join(other.words).removesuffix("fine"))
    return main.holds_photographs and is_mask


def roles_by_split(folder: Folder) -> dict[str, list[Role]]:
    """Each split's folders of images, the main one first."""
    found: defaultdict[str, list[Role]] = defaultdict(list)
    tops = folder.look("").folders
    if len(tops) <= _MOST_SPLITS * _MOST_ROLES:
        for name in tops:
            for split, role in _roles_in(folder, name):
                found[split].append(role)
    roles = {
        split: _in_order(folder, found[split])
        for split in sorted(found, key=split_rank)
        if len(found[split]) <= _MOST_ROLES
    }
    roles = {split: each for split, each in roles.items() if each and (split or len(roles) == 1)}
    return roles or {"": [Role((), "")]}


def _roles_in(folder: Folder, name: str) -> list[tuple[str, Role]]:
    """Those at or below one top folder, each with its split."""
    words, glance = words_in(name), folder.look(f"{name}/")
    split = next(filter(is_split, words), "")
    rest = tuple(word for word in words if word != split)
    if split and all(map(str.isdigit, rest)):  # train/images, or train alone
        inner = [] if glance.images else glance.folders
        if 1 < len(inner) <= _MOST_ROLES or any(map(is_image_folder, inner)):
            return [(name, Role(tuple(words_in(each)), f"{name}/{each}/")) for each in inner]
        return [(name, Role((), f"{name}/"))]
    if not split and (inner := splits_among(glance.folders)):  # images/train
        return [(each, Role(rest, f"{name}/{each}/")) for each in inner]
    return [(next(iter(split_words(name)), split), Role(rest, f"{name}/"))]  # train_images, or images alone


def _in_order(folder: Folder, roles: list[Role]) -> list[Role]:
    roles = [role for role in roles if first_images(folder, role.path)[1]]
    shared = set.intersection(*(set(role.words) for role in roles)) if len(roles) > 1 else set()
    roles = [role._replace(words=tuple(word for word in role.words if word not in shared)) for role in roles]

    def rank(role: Role) -> tuple[bool, bool, bool, str]:
        is_main = bool(_MAIN_WORDS & set(role.words))
        return names_mask_or_depth(role.name), not role.holds_photographs, not is_main, role.path

    return sorted(roles, key=rank)
