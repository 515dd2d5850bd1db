"""The files that complete a reading: names for numbered classes, lists that go by id, and colours of
masks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from converter import storage
from converter.dataset.detect import files as named
from converter.dataset.detect.box_columns import label_column
from converter.dataset.detect.label_files import LabelCandidate
from converter.dataset.detect.mentions import may_hold_text
from converter.dataset.detect.names import words_of
from converter.dataset.detect.namesakes import Link
from converter.dataset.detect.pictures import looks, spread
from converter.dataset.detect.proposals import Offer, UnclearReading
from converter.dataset.detect.survey import Survey
from converter.dataset.reading.engine import Engine
from converter.dataset.reading.matches import match
from converter.dataset.reading.numbering import is_index
from converter.dataset.reading.options import Reading, is_outside
from converter.dataset.reading.patterns import literal
from converter.dataset.reading.settings import stated_splits
from converter.errors import DataError, quote_names
from converter.readers.annotations.class_names import read_class_list, read_settings
from converter.storage.text import EncodingError

_MOST_TRIED = 24
_MOST_BYTES = 4 << 20
_CLASS_WORDS = words_of("class classes label name category categories map mapping synset descriptions")


def settings(survey: Survey) -> str | None:
    """The path of a `data.yaml`."""

    def find() -> str | None:
        paths = [path for path in survey.loose if named.suffix(path) in (".yaml", ".yml")][:_MOST_TRIED]
        found: list[tuple[bool, int, str]] = []
        for path in sorted(paths, key=lambda path: not named.base_name(path).lower().startswith("data")):
            try:
                content = read_settings(survey.folder.text(path), survey.folder.name(path))
            except DataError:
                if named.base_name(path).lower().startswith("data") or b"names" in survey.folder.read(path):
                    raise
                continue
            if content and (content.names or content.keypoint_shape):
                found.append(
                    (not any(stated_splits(survey.listing, path, content).values()), len(found), path)
                )
        # A repository of training code holds the settings of other datasets too.
        return (
            min(found)[2]
            if found and (len(found) == 1 or not min(found)[0] or "/" not in min(found)[2])
            else None
        )

    return survey.folder.once("settings", find)


def refuse_several(survey: Survey, links: Sequence[Link]) -> None:
    """Folders that number their classes by lists of their own are datasets of their own."""
    folders = {
        survey.listing.folders[at]
        for link in links
        for own, (other, _) in link.folders.items()
        for at in (own, other)
    }
    found: dict[tuple[str, ...], str] = {}
    for path in survey.loose:
        is_settings = named.suffix(path) in (".yaml", ".yml")
        if (
            named.parent(path)
            and (is_settings or named.names_classes(path))
            and any(each.startswith(named.parent(path)) for each in folders)
        ):
            with suppress(DataError):
                names = (read_settings if is_settings else read_class_list)(survey.folder.text(path), path)
                found.setdefault(tuple((names and names.names) or ()), path)
    # A tool that adds classes as it goes leaves the start of the list in earlier folders.
    longest = max(found, key=len, default=())
    paths = [path for names, path in found.items() if names == longest or names != longest[: len(names)]]
    tops = list(dict.fromkeys(map(named.parent, paths)))
    if len(tops) > 1:
        ignoring = {top: [literal(other[:-1]) for other in tops if not top.startswith(other)] for top in tops}
        raise UnclearReading(
            f"{quote_names(paths)} in {survey.folder.tree.name('')} name different classes, so one number "
            "means different things. To merge them by name, give each folder as a SOURCE.",
            [
                Offer(f"{quote_names([top])} alone", Reading(ignore=tuple(others)))
                for top, others in ignoring.items()
                if others
            ],
        )


def lists_in(survey: Survey, path: str | None) -> set[str]:
    """The folders and lists that a `data.yaml` names."""
    content = path and read_settings(survey.folder.text(path), path)
    return (
        {each for own in stated_splits(survey.listing, path, content).values() for each in own}
        if path and content
        else set()
    )


def completed(
    survey: Survey,
    reading: Reading,
    tables: Sequence[LabelCandidate],
    numbered: Sequence[Link],
    is_stated: bool = False,
) -> Reading:
    """`numbered` are annotations that have numbers for classes."""
    taken = {each.path for each in survey.tables} if not is_stated else set()
    rest = [
        path
        for path in survey.loose
        if path not in taken and (may_hold_text(path) or named.names_classes(path))
    ]
    plain = [each for each in tables if not each.parser]
    if not is_stated and any(is_index(each.sheet) or "id" in " ".join(each.columns) for each in plain):
        for path in rest[:_MOST_TRIED]:
            if not named.names_classes(path) and _has_as_many_lines(survey, path, plain):
                reading = _with(survey, reading, path) or reading
    has_settings = any(named.suffix(each) in (".yaml", ".yml") for each in reading.labels)
    if numbered and not has_settings:
        # A tool that adds classes as it goes leaves a shorter list in earlier folders.
        lists = list(_class_lists(survey, rest))
        found = max(
            filter(named.names_classes, lists),
            key=lambda path: survey.folder.open(path).size,
            default=next(iter(lists), None),
        )
        return reading.replace(labels=(*reading.labels, literal(found))) if found else reading
    boxed = [
        each for each in plain if "labels" in each.sheet.table.fields and not each.sheet.table.is_declared
    ]
    if boxed and (found := next(filter(named.names_classes, rest), None)):
        return reading.replace(labels=(*reading.labels, literal(found)))
    if is_stated:
        return reading.replace(labels=(*reading.labels, *_orders(survey, reading.labels)))
    if any(label_column(each.sheet.values) or is_index(each.sheet) for each in plain):
        unused = (path for path in _class_lists(survey, rest) if literal(path) not in reading.labels)
        return next(filter(None, (_with(survey, reading, path) for path in unused)), reading)
    return reading


def _has_as_many_lines(survey: Survey, path: str, tables: Sequence[LabelCandidate]) -> bool:
    """CUB's list of attributes has millions of lines, which need not be parsed to see that they are too
    many.
    """
    longest = max(len(each.sheet.table) for each in tables)
    return (
        survey.folder.open(path).size < 1000 * longest
        and survey.folder.read(path).count(b"\n") <= 2 * longest + 2
    )


def _class_lists(survey: Survey, paths: Sequence[str]) -> Iterator[str]:
    likely = [
        path for path in paths if named.names_classes(path) or words_of(named.bare_name(path)) & _CLASS_WORDS
    ]
    for path in sorted(likely, key=lambda path: not named.names_classes(path))[:_MOST_TRIED]:
        if survey.folder.open(path).size < _MOST_BYTES and named.suffix(path) not in (
            ".yaml",
            ".yml",
            ".xml",
        ):
            # A file that is called a list of classes must be readable.
            with suppress(*([] if named.names_classes(path) else [DataError])):
                names = read_class_list(survey.folder.text(path), path)
                if names and all(len(each) < 200 for each in names.names or ()):
                    yield path


def _with(survey: Survey, reading: Reading, path: str) -> Reading | None:
    """The reading with this file too, if that can be joined to its tables."""
    wider = reading.replace(labels=(*reading.labels, literal(path)))
    try:
        return None if any(each.is_in_order for each in Engine(survey.folder, wider).sheets.loaded) else wider
    except EncodingError:
        raise
    except DataError:
        return None


def _orders(survey: Survey, labels: Sequence[str]) -> list[str]:
    """A devkit's order of the classes, in the tree or beside the list."""
    inside = [literal(path) for path in survey.loose if named.is_order_of_classes(path)]
    beside = (
        named.parent(each) + name for each in filter(is_outside, labels) for name in named.ORDERS_OF_CLASSES
    )
    return inside or list(filter(storage.exists, beside))


def with_mask_classes(survey: Survey, reading: Reading) -> Reading:
    """With the table of colours or values that lies beside the masks, if there is just one."""
    if survey.options.mask_classes or "mask" not in reading.fields():
        return reading
    from converter.dataset.detect.mask_tables import MAX_TABLE_BYTES, parse_mask_classes

    found: dict[object, str] = {}
    for path in [
        path for path in survey.loose if may_hold_text(path) and literal(path) not in reading.labels
    ][:_MOST_TRIED]:
        if survey.folder.open(path).size <= MAX_TABLE_BYTES and not any(
            each.path == path for each in survey.tables
        ):
            with suppress(DataError):
                table = parse_mask_classes(survey.folder.text(path), path)
                if table and (table.has_colours or words_of(named.bare_name(path)) & _CLASS_WORDS):
                    found.setdefault((table.names, table.colours, table.values), path)
    paths = list(found.values()) or [path for path in survey.loose if _names_the_ids(survey, reading, path)]
    return reading.replace(mask_classes=paths[0]) if len(paths) == 1 else reading


def _names_the_ids(survey: Survey, reading: Reading, path: str) -> bool:
    """Whether a bare list of classes has as many names as a few masks have ids."""
    if not named.names_classes(path) or literal(path) in reading.labels:
        return False
    names = read_class_list(survey.folder.text(path), path)
    [masks] = match(survey.listing, [reading.fields()["mask"]])
    seen = [each for each in looks(survey.folder, spread(masks.files, _MOST_TRIED)) if each]
    if not names or names.ids or not seen or not all(each.is_exact_grey for each in seen):
        return False
    # A list that lacks the background would shift every name by one.
    return max(each.largest for each in seen) == len(names.names or ()) - 1
