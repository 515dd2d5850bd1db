"""Images with masks, depth maps or other images of the same scene, matched by name."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.class_lists import composed
from converter.decisions import Decision
from converter.errors import DataError, SampleError
from converter.interpret import masks
from converter.interpret.names import can_only_name_a_mask, is_image_folder, named_like_mask
from converter.interpret.splits import is_split, split_rank, split_words, splits_among
from converter.layouts.annotation_files import first_images
from converter.layouts.base import Folder
from converter.layouts.class_folders import add_labels_on_request
from converter.layouts.image_table import Files, ImageTable
from converter.layouts.images import list_images
from converter.layouts.listing import Listing
from converter.layouts.walk import stem
from converter.schema import Field
from converter.wording import field_option, some

_MOST_ROLES = 6
_NAMES_PROBED = 2000
_DEPTH_WORDS = {"depth", "disparity", "disp"}
_MAIN_WORDS = ("hr", "input", "source", "sharp", "high", "clean", "left", "a")
"""Of two images, that which comes first."""
_CERTAIN_PAIRS = ({"hr", "lr"}, {"input", "target"}, {"input", "gt"}, {"source", "target"})


class _Role(NamedTuple):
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


def recognise(folder: Folder) -> str | None:
    is_asked = folder.options.from_ == "pairs" or folder.saved is not None
    for main, *others in _roles(folder).values():
        place, names = first_images(folder, main.path)
        if not others and (suffix := _suffix_in_one_folder(names[:_NAMES_PROBED])):
            return f"images have files that end in {some([suffix])} beside them"
        for other in others:
            if (is_asked or _are_certain(main, other)) and have_like_names(folder, place, other.path):
                return f"the names in {some([main.path, other.path])} match"
    return None


def _are_certain(main: _Role, other: _Role) -> bool:
    """Class folders may hold equal names too, so the folders' own names must tell."""
    is_map = _names_a_map(other.name) or named_like_mask("".join(other.words).removesuffix("fine"))
    is_pair = any(pair & set(main.words) and pair & set(other.words) for pair in _CERTAIN_PAIRS)
    return is_pair or (main.holds_photographs and is_map)


def _names_a_map(name: str) -> bool:
    return named_like_mask(name) or bool(_DEPTH_WORDS & set(_words(name)))


def have_like_names(folder: Folder, one: str, other: str) -> bool:
    ours, theirs = first_images(folder, one)[1], first_images(folder, other)[1]
    found = _match(ours, theirs[:_NAMES_PROBED])
    return any(2 * len(rows) >= min(len(ours), len(theirs), _NAMES_PROBED) / 2 for rows in found.values())


def _words(name: str) -> list[str]:
    # CamVid has `trainannot`.
    name = re.sub(r"^(train|val|test)(annot)", r"\1_\2", name)
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name)]


def _roles(folder: Folder) -> dict[str, list[_Role]]:
    """Each split's folders of images, the main one first. Splits may lie above, below or in their names."""
    found: defaultdict[str, list[_Role]] = defaultdict(list)
    tops = folder.look("").folders
    for name in tops if len(tops) <= 4 * _MOST_ROLES else ():
        words, below = _words(name), folder.look(f"{name}/").folders
        split = next(filter(is_split, words), "")
        rest = tuple(word for word in words if word != split)
        if split and all(map(str.isdigit, rest)):
            inner = [each for each in below if not folder.look(f"{name}/").images]
            has_roles = 1 < len(inner) <= _MOST_ROLES or any(map(is_image_folder, inner))
            found[name] += (
                [_Role(tuple(_words(each)), f"{name}/{each}/") for each in inner]
                if has_roles
                else [_Role((), f"{name}/")]
            )
        elif inner := ([] if split else splits_among(below)):
            for each in inner:
                found[each].append(_Role(rest, f"{name}/{each}/"))
        else:
            found[(split_words(name) or [split])[0]].append(_Role(rest, f"{name}/"))
    roles = {
        split: _in_order(folder, found[split])
        for split in sorted(found, key=split_rank)
        if len(found[split]) <= _MOST_ROLES
    }
    roles = {split: each for split, each in roles.items() if each and (split or len(roles) == 1)}
    return roles or {"": [_Role((), "")]}


def _in_order(folder: Folder, roles: list[_Role]) -> list[_Role]:
    roles = [role for role in roles if first_images(folder, role.path)[1]]
    shared = set.intersection(*(set(role.words) for role in roles)) if len(roles) > 1 else set()
    roles = [role._replace(words=tuple(word for word in role.words if word not in shared)) for role in roles]

    def rank(role: _Role) -> tuple[bool, bool, bool, str]:
        return (
            _names_a_map(role.name),
            not role.holds_photographs,
            not set(role.words) & set(_MAIN_WORDS),
            role.path,
        )

    return sorted(roles, key=rank)


def _ending(path: str) -> str | None:
    """The `_mask` of `x_mask.png`."""
    match = re.search(r"[-_. ]([A-Za-z]+)([-_ ]?[0-9]{1,2})?$", stem(path))
    return match[0] if match and _names_a_map(match[1]) else None


def _suffix_in_one_folder(names: Sequence[str]) -> str | None:
    others = [name for name in names if _ending(name)]
    main = [name for name in names if not _ending(name)] if others else []
    matched = max(map(len, _match(main, others).values()), default=0)
    return _ending(others[0]) if matched and 2 * matched >= len(main) else None


def _shared_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def _common_start(stems: Sequence[str]) -> str:
    """Such as `image_` before a number."""
    match = re.match("[A-Za-z]+[-_ ]?", _shared_start(stems))
    return match[0] if match and all(re.match("[0-9]", each[match.end() :]) for each in stems[:8]) else ""


def _common_end(stems: Sequence[str]) -> str:
    """Such as `_leftImg8bit`."""
    match = re.search("[-_. ][A-Za-z][A-Za-z0-9]*$", _shared_start([each[::-1] for each in stems])[::-1])
    return match[0] if match else ""


def _match(main: Sequence[str], others: Sequence[str]) -> dict[str, dict[int, int]]:
    """For each ending that `others` add to the names of `main`: the place in `others` of each main file's."""
    (folders, stems), (their_folders, theirs) = (
        (
            [path.rpartition("/")[0] for path in paths],
            [composed(stem(path.rpartition("/")[2])) for path in paths],
        )
        for paths in (main, others)
    )
    if not stems or not theirs:
        return {}
    found: defaultdict[str, dict[int, int]] = defaultdict(dict)
    needs_folder = len(set(stems)) < len(stems)
    for start, their_start, end in (
        ("", "", ""),
        (_common_start(stems), _common_start(theirs), _common_end(stems)),
    ):
        keys = (each.removeprefix(start).removesuffix(end) for each in stems)
        rows = {
            (folder if needs_folder else "", key): row
            for row, (folder, key) in enumerate(zip(folders, keys, strict=True))
        }
        for place, (folder, name) in enumerate(zip(their_folders, theirs, strict=True)):
            name, folder = name.removeprefix(their_start), folder if needs_folder else ""
            cut = next((cut for cut in _cuts(name) if (folder, name[:cut]) in rows), None)
            if cut is not None:
                # Two files for one image, as in `X2/1.png` and `X4/1.png`, are told apart by their folders.
                is_taken = rows[folder, name[:cut]] in found[name[cut:]]
                found[their_folders[place] + name[cut:] if is_taken else name[cut:]][
                    rows[folder, name[:cut]]
                ] = place
        if found:
            break
    return dict(found)


def _cuts(name: str) -> Iterator[int]:
    """Where an ending may begin, the shortest first: at a separator, or at a letter after a digit."""
    yield len(name)
    yield from reversed(
        [each.start() for each in re.finditer("(?=[-_. ][A-Za-z])|(?<=[0-9])(?=[A-Za-z])", name)]
    )


def splits(folder: Folder) -> list[str]:
    return list(filter(None, _roles(folder)))


def read(folder: Folder) -> ImageTable:
    main, *others = _roles(folder)[folder.split]
    paths = [role.path for role in (main, *others)]
    top = _shared_start(paths).rpartition("/")[0]
    top += "/" if top else ""
    runs = (
        None
        if folder.saved
        else [run for run in folder.walk(top).runs if run.folder.startswith(tuple(paths))]
    )
    files = list_images(folder, top, runs)
    every = files.paths(np.arange(len(files)))
    groups = {
        role: [at for at, path in enumerate(every) if path.startswith(role.path)] for role in (main, *others)
    }
    own = groups.pop(main)
    if not others:
        groups[main] = [at for at in own if _ending(every[at])]
        own = [at for at in own if not _ending(every[at])]
    images = Files(folder.tree, files, np.array(own, np.int64))
    table, used = ImageTable(folder, images), set(own)
    for role, places in groups.items():
        found = _match(
            [every[at][len(main.path) :] for at in own], [every[at][len(role.path) :] for at in places]
        )
        most = max(map(len, found.values()), default=0)
        found = {ending: rows for ending, rows in found.items() if 2 * len(rows) >= most}
        for ending in sorted(found, key=lambda each: ("labelid" not in each.lower(), each)):
            rows = {row: places[place] for row, place in found[ending].items()}
            words = _words(ending) if role == main or len(found) > 1 else []
            _add(table, folder, "_".join([*(() if role == main else role.words), *words]) or "other", rows)
            used.update(rows.values())
    _account(table, folder, files, [path for at, path in enumerate(every) if at not in used])
    add_labels_on_request(table, folder, main.path)
    return table


def _add(table: ImageTable, folder: Folder, name: str, rows: dict[int, int]) -> None:
    files = table.images.listing
    missing = SampleError(f"no file in {name!r} matches its name", "Add the file, or remove the image.")
    column = Files.of(folder.tree, files, [rows.get(row, missing) for row in range(table.length)])
    field = _field(name, column.take(np.array(sorted(rows)[:4], np.int64)), table)
    table.add(field.name, field, column)
    if lacking := [row for row in range(table.length) if row not in rows]:
        keys = table.images.keys(np.array(lacking[:3], np.int64))
        table.warnings.append(
            f"Images without a file for {field.name!r} are bad samples: {some(keys, len(lacking))}."
        )


def _field(name: str, examples: list[Any], table: ImageTable) -> Field:
    is_depth = bool(_DEPTH_WORDS & set(name.split("_")))
    verdict = masks.judge("mask" if is_depth else name, examples, may_have_colours=not is_depth)
    is_mask = verdict.is_mask and (_names_a_map(name) or "gt" in name)
    if (
        is_mask
        and not is_depth
        and "mask" not in table.columns
        and ("color" not in name or can_only_name_a_mask(name))
    ):
        name = "mask"
    name = name.removesuffix("s") if name in ("depths", "targets") else name
    while name in table.columns:
        name += "_"
    if is_mask:
        evidence = "depths must not be blended or rounded" if is_depth else verdict.evidence
        table.decisions.append(
            Decision(f"{name!r} is a mask", evidence, field_option(f"{name}:image"), not is_depth)
        )
    return Field(name, "mask" if is_mask else "image")


def _account(table: ImageTable, folder: Folder, files: Listing, unused: list[str]) -> None:
    if len(table.columns) == 1:
        if unused and not folder.split:
            raise DataError(
                f"No names in {folder.tree.name('')} match, such as {some(unused)}. "
                "Pair the files in a table, and give it with --labels."
            )
        table.warnings.append(
            "The images of this split have no masks or other files, unlike those of another."
        )
    if unused:
        table.ignored_files += len(unused)
        table.warnings.append(f"Files that match no image were left out: {some(unused)}.")
    twice = Counter(stem(key) for key in table.images.keys(np.arange(table.length)))
    if repeated := [name for name, count in twice.items() if count > 1]:
        table.warnings.append(
            f"Several images have one name, and only the last has its pair: {some(repeated)}."
        )
