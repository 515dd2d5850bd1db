"""The files that describe many images each: which they are, which split each is for, and which are rivals."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.detect import files as named
from converter.dataset.detect.box_columns import box_columns
from converter.dataset.detect.names import words_of
from converter.dataset.detect.splits import is_split, kind_of, split_rank, split_words
from converter.dataset.reading.folder import Folder
from converter.dataset.reading.labels import COCO, Sheet, format_of, glimpse, load_sheet
from converter.dataset.reading.listing import Listing
from converter.dataset.reading.matches import match, repeats
from converter.dataset.reading.paths import Matcher
from converter.dataset.reading.patterns import SPLIT, literal, one_of
from converter.errors import DataError
from converter.readers.annotations.base import Parser
from converter.readers.annotations.parsers import parser_for
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.formats.values import pack_key
from converter.storage.text import EncodingError

_TEXT_SUFFIXES = (
    "",
    ".txt",
    ".csv",
    ".tsv",
    ".json",
    ".jsonl",
    ".ndjson",
    ".xml",
    ".lst",
    ".list",
    ".dat",
    ".data",
    ".yaml",
    ".yml",
    ".odgt",
    ".manifest",
    ".tab",
)
_WORDS_TRIED = 12
_HITS = 64
_MOST_LISTED = 6
_WORD = re.compile(r"""[^\s,;|"'<>=\[\]{}:]+""")
_IMAGE_NAME = re.compile(r"""(?<![^\s,;|"'<>=\[\]{}:/\\])[^\s,;|"'<>=\[\]{}:/\\]{1,255}\.[A-Za-z]{3,4}\b""")
_COCO_NAME = re.compile(r'"(?:file_name|coco_url)"\s*:\s*("(?:[^"\\]|\\.)*")')
_SPLIT_IN_NAME = re.compile(
    r"(.*?)[-_. ]*(?<![a-z])((?:train|val|test)(?:ing|id|idation|val)?(?![a-z]).*)", re.I
)
_ANSWER_WORDS = words_of("results predictions preds outputs")
DEFAULT_CONFIG = "instances"


def may_hold_text(path: str) -> bool:
    return named.suffix(path) in _TEXT_SUFFIXES and not named.is_for_people(path)


def _is_image(listing: Listing, word: str) -> bool:
    """Whether some image is called so, with any suffix. It searches the packed names, and needs no index."""
    core = named.bare_name(word) if has_image_suffix(word) else named.base_name(word)
    wanted, at = pack_key(core + "."), -1
    for _ in range(_HITS if core else 0):
        if (at := listing.names.find(wanted, at + 1)) < 0:
            break
        file = listing.file_at(at)
        own = named.stem(listing.name(file))
        is_same = (
            own == core
            or own.lstrip("0") == core
            or own.endswith(f" {core}")
            or (len(core) > 8 and own.endswith(core))
        )
        if is_same and listing.are_images(np.array([file]))[0]:
            return True
    return False


def _image_names(text: str) -> list[str]:
    return list(dict.fromkeys(filter(has_image_suffix, _IMAGE_NAME.findall(text[:200_000] + text[-50_000:]))))


def count_of_names(text: str) -> int:
    return len(_image_names(text))


def mentions_images(folder: Folder, text: str, also_bare: bool = True) -> int:
    """How many of a few words in the text are the names of images, perhaps without their suffixes."""
    names = _image_names(text)
    names = names[:: len(names) // _WORDS_TRIED + 1]
    plain = [re.sub("^[0-9a-f]{8}-", "", name) for name in names]
    found = sum(
        any(_is_image(folder.listing, each) for each in {a, b, a.lower()})
        for a, b in zip(names, plain, strict=True)
    )
    lines = [line for line in text[:200_000].replace("\\", "/").splitlines() if line.strip()]
    count = 3 if len(lines) > 3 else _WORDS_TRIED
    words = (word for line in lines[len(lines) // 2 :][:4] for word in _WORD.findall(line[:2000])[:count])
    return found or sum(_is_image(folder.listing, word) for word in dict.fromkeys(words) if also_bare)


@dataclass(eq=False)
class LabelCandidate:
    """A file whose rows name images."""

    folder: Folder
    path: str
    matcher: Matcher
    parser: Parser | str | None

    @cached_property
    def sheet(self) -> Sheet:
        return load_sheet(self.folder, self.path, self.matcher)

    @cached_property
    def files(self) -> NDArray[Any]:
        """The images that it names. Of COCO's large files, only some."""
        if self.parser != COCO:
            return (
                self.sheet.images.listed[self.sheet.images.listed >= 0] if self.sheet.linked else np.arange(0)
            )
        names = _COCO_NAME.findall(glimpse(self.folder, self.path)) or _COCO_NAME.findall(
            self.folder.text(self.path)
        )
        base = "" if self.path.startswith("/") else named.parent(self.path)
        values = [json.loads(each, strict=False) for each in names]
        found = self.matcher.find(
            [named.base_name(each) if "://" in each else each for each in values], base, []
        )
        return np.array([each for each in found if isinstance(each, int)], np.int64)

    @cached_property
    def has_boxes_in_rows(self) -> bool:
        if self.parser:
            return False
        table = self.sheet.table
        return bool(box_columns(list(table.columns))) or (repeats(self.files) and "bbox" in table.columns)

    @property
    def has_objects(self) -> bool:
        return bool(self.parser) or self.has_boxes_in_rows or "boxes" in self.sheet.table.fields

    @property
    def columns(self) -> frozenset[str]:
        """Without the row numbers that pandas saves."""
        numbers = ("unnamed: 0", *(["column_1"] if self.sheet.table.has_header else []))
        return frozenset(name.lower() for name in self.sheet.values).difference(numbers)

    @property
    def config(self) -> str:
        """What the name of a COCO file says beside its split."""
        name = named.bare_name(self.path).removesuffix(".coco").removesuffix("_default")
        name = found[1] if (found := _SPLIT_IN_NAME.fullmatch(name)) else name
        return re.sub(r"[-_.]*(coco|annotations?|labels)[-_.]*", "", name, flags=re.I) or DEFAULT_CONFIG


def split_in(path: str, known: Sequence[str], is_coco: bool = False) -> str:
    """The split that a file's path names, spelled as there. `known` are those of the images' folders."""
    *folders, name = path.split("/")
    name = named.stem(name)
    if found := [each for each in folders if each in known]:
        return found[-1]
    if kind_of(name) and len(set(split_words(name))) == 1 and "partition" not in words_of(name):
        if found := [
            each
            for each in known
            if kind_of(each) == kind_of(name) and re.search(f"{re.escape(each)}(?![a-z0-9])", name)
        ]:
            return max(found, key=len)
        if is_coco and not known and (match := _SPLIT_IN_NAME.fullmatch(name.removesuffix(".coco"))):
            return re.sub(r"[-_.]+(coco|annotations?|labels)$", "", match[2])
        return split_words(name)[0]
    return "" if "partition" in words_of(name) else next(filter(is_split, reversed(folders)), "")


class LabelFiles:
    """Judges files against the images that may be samples."""

    def __init__(
        self,
        folder: Folder,
        folders: Sequence[int],
        split_of: dict[int, str],
        samples_in: Callable[[int], NDArray[Any]],
    ) -> None:
        """`split_of` has the split of each of these folders of images that lies in one."""
        self._folder, self._folders, self._split_of = folder, folders, split_of
        self._samples_in = samples_in
        self.splits = sorted(set(split_of.values()), key=split_rank)
        self._matchers: dict[str, Matcher] = {}

    def _matcher(self, kind: str) -> Matcher:
        folders = [at for at, split in self._split_of.items() if kind == split]
        folders = folders or [at for at, split in self._split_of.items() if kind == kind_of(split)]
        kind = kind if folders else ""
        if kind not in self._matchers:
            files = np.concatenate([np.arange(0), *map(self._samples_in, folders or self._folders)])
            self._matchers[kind] = Matcher(self._folder, files)
        return self._matchers[kind]

    def judge(self, path: str, is_stated: bool = False) -> LabelCandidate | None:
        """None unless it is a table of these images, in a format that can be read."""
        folder = self._folder
        if not (is_stated or named.suffix(path) == ".parquet" or _speaks_of_images(folder, path)):
            return None
        try:
            if named.suffix(path) in (".yaml", ".yml") or named.names_classes(path):
                return None
            if (
                named.suffix(path) == ".txt"
                and not (is_stated or format_of(folder, path))
                and parser_for([glimpse(folder, path)])
            ):
                # The objects of one image, whose classes are numbers as the images' names may be.
                return None
            split = split_in(path, self.splits)
            for kind in dict.fromkeys([split if split in self.splits else kind_of(split) or "", ""]):
                found = LabelCandidate(folder, path, self._matcher(kind), format_of(folder, path))
                if not found.parser and isinstance(found.sheet.refusal, EncodingError):
                    raise found.sheet.refusal
                if len(found.files) and (found.parser or _has_a_row_on_each_line(found)):
                    return found
        except EncodingError:
            raise
        except DataError:
            if is_stated or (
                may_hold_text(path) and folder.listing.find(path) is not None and format_of(folder, path)
            ):
                raise
        return None


def _speaks_of_images(folder: Folder, path: str) -> bool:
    try:
        return may_hold_text(path) and bool(mentions_images(folder, glimpse(folder, path)))
    except DataError:  # A pipe or a broken link is no table.
        return False


def _has_a_row_on_each_line(file: LabelCandidate) -> bool:
    """Some of its images may be missing, but lines of numbers between the names are another format."""
    table = file.sheet.table
    values = table.columns[next(iter(file.sheet.linked))].take(np.arange(min(len(table), 200)))
    suffixed = sum(isinstance(each, str) and has_image_suffix(each) for each in values)
    if suffixed:
        return suffixed > 0.8 * sum(each is not None for each in values) or 4 * len(file.files) > 3 * len(
            table
        )
    return 4 * len(file.files) >= len(table)


def patterns_for(
    listing: Listing, paths: Iterable[str], known: Sequence[str], is_coco: bool = False
) -> list[str]:
    """Few patterns that match just these files, with `{split}` where a path names one."""
    templates: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        split = split_in(path, known, is_coco)
        word = re.compile(f"(?<![a-z]){re.escape(split)}(?![a-z])")
        templates["{split}".join(map(literal, word.split(path))) if split else literal(path)][path] = split
    found = []
    for template, own in templates.items():
        is_exact = "{split}" not in template or _matched(listing, template) == set(own)
        found.append(
            template
            if is_exact
            else template.replace("{split}", one_of(SPLIT, sorted(set(own.values()), key=split_rank)))
        )
    if len(found) > _MOST_LISTED:
        every = {path for own in templates.values() for path in own}
        # As for a table in each class folder.
        for general in (
            {re.sub("[0-9]+", "*", each) for each in found},
            {re.sub("[^/{}]+/(?=[^/]*$)", "*/", each) for each in found},
        ):
            if (
                len(general) <= _MOST_LISTED
                and set().union(*(_matched(listing, each) for each in general)) == every
            ):
                return sorted(general)
    return found


def _matched(listing: Listing, pattern: str) -> set[str]:
    return set(listing.paths(match(listing, [[pattern]], images=False)[0].files))


def choose_tables(
    tables: Sequence[LabelCandidate], known: Sequence[str]
) -> tuple[list[LabelCandidate], list[LabelCandidate], list[LabelCandidate]]:
    """Those that are joined, those that repeat what the others say, and rivals, of which at most one is
    meant.
    """
    split = {each: split_in(each.path, known) for each in tables}
    exact = {
        named.parent(each.path)
        for each in tables
        if is_split(named.bare_name(each.path)) and not each.columns
    }
    spare = [each for each in tables if "submission" in words_of(each.path) or _says_nothing(each)]
    # A model's answers lie beside the true ones in the same form.
    answers = [each for each in tables if words_of(named.bare_name(each.path)) & _ANSWER_WORDS]
    spare += [
        each
        for each in answers
        if any(other not in answers and other.columns == each.columns for other in tables)
    ]
    # Beside `train.txt`, lists such as `cat_train.txt` are for one class or one fold.
    spare += [
        each
        for each in tables
        if named.parent(each.path) in exact
        and split[each]
        and not is_split(named.bare_name(each.path))
        and named.suffix(each.path) == ".txt"
        and len(each.columns) <= 1
    ]
    kept: list[LabelCandidate] = []
    rivals: list[LabelCandidate] = []
    for table in sorted(
        (each for each in tables if each not in spare),
        key=lambda each: (not split[each], -len(each.columns), -len(each.files)),
    ):
        if not split[table] and _is_covered(table, [each for each in kept if _may_repeat(table, each)]):
            spare.append(table)
            continue
        same = [
            each
            for each in kept
            if kind_of(split[each]) == kind_of(split[table]) and np.isin(table.files, each.files).any()
        ]
        if any(_say_the_same(table, each) for each in same):
            spare.append(table)
        elif clashing := [each for each in same if _clash(table, each)] or [
            # Other columns for other images are another dataset.
            each
            for each in kept
            if each not in same
            and split[each] == split[table]
            and each.columns != table.columns
            and each.columns
            and table.columns
        ]:
            rivals += [*clashing, table]
        else:
            kept.append(table)
    order = {each: at for at, each in enumerate(tables)}
    return sorted(kept, key=order.__getitem__), spare, list(dict.fromkeys(rivals))


def _may_repeat(whole: LabelCandidate, part: LabelCandidate) -> bool:
    """With several rows for an image it cannot be joined to the part, so further columns do not count."""
    columns = whole.columns - {"split"}
    return columns <= part.columns or (
        bool(part.columns) and part.columns <= columns and repeats(whole.files)
    )


def _says_nothing(table: LabelCandidate) -> bool:
    """As a tool's list of the files that are done, each with a 1."""
    columns = [table.sheet.table.columns[name] for name in table.sheet.values]
    return (
        len(table.files) > _WORDS_TRIED
        and not split_in(table.path, [])
        and [set(map(str, each.values)) for each in columns] == [{"1"}]
        and not table.sheet.table.has_header
    )


def _is_covered(table: LabelCandidate, others: Sequence[LabelCandidate]) -> bool:
    """Whether tables for the splits hold all that this one does."""
    others = [each for each in others if each.columns or not table.columns]
    is_alike = any(each.sheet.table.has_header == table.sheet.table.has_header for each in others)
    is_split_up = len(others) > 1 or not table.columns
    return (
        is_alike
        and is_split_up
        and np.isin(table.files, np.concatenate([each.files for each in others])).mean() > 0.95
    )


def _values(table: LabelCandidate, column: str) -> list[tuple[int, str]]:
    sheet = table.sheet
    name = next(each for each in sheet.values if each.lower() == column)
    cells = sheet.table.columns[name].take(np.arange(len(sheet.table)))
    return sorted(zip(sheet.images.listed.tolist(), map(str, cells), strict=True))


def _say_the_same(table: LabelCandidate, other: LabelCandidate) -> bool:
    if not table.columns <= other.columns or set(table.files.tolist()) != set(other.files.tolist()):
        return False
    return all(_values(table, column) == _values(other, column) for column in table.columns)


def _clash(table: LabelCandidate, other: LabelCandidate) -> bool:
    is_alike = table.columns == other.columns or "label" in table.columns & other.columns
    return is_alike or (repeats(table.files) and repeats(other.files)) or not (table.columns or other.columns)
