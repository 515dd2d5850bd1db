"""The readings of images with annotations, in whatever folders and under whatever names they lie."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from converter.dataset.columns.requests import Requests
from converter.dataset.detect import class_lists
from converter.dataset.detect import files as named
from converter.dataset.detect.box_columns import label_column
from converter.dataset.detect.describing import around
from converter.dataset.detect.label_files import DEFAULT_CONFIG, LabelCandidate, split_in
from converter.dataset.detect.label_patterns import patterns_for
from converter.dataset.detect.namesakes import Link, parts_of
from converter.dataset.detect.proposals import PLAIN, Offer, Proposal, UnclearReading
from converter.dataset.detect.rival_tables import choose_tables
from converter.dataset.detect.splits import kind_of
from converter.dataset.detect.survey import Survey, is_rows_of_numbers
from converter.dataset.reading.labels import COCO
from converter.dataset.reading.matches import repeats
from converter.errors import field_option, quote_names
from converter.readers.annotations.base import Parser
from converter.readers.base import choose_config
from converter.schema.decisions import Decision
from converter.storage.formats.loose import FOLDER_MANIFEST

_COCO_TASKS = {"captions", "person_keypoints", "image_info", "stuff", "panoptic"}
_MOST_OFFERS = 6
_LEAST_COVERAGE = 0.5


@dataclass
class _AnnotationSet:
    """One set of annotations, such as all the XML files."""

    layout: str
    links: list[Link] = field(default_factory=list)
    files: list[LabelCandidate] = field(default_factory=list)
    spare: list[LabelCandidate] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)


def propose(survey: Survey) -> list[Proposal]:
    """One for each set of annotations. They are rivals."""
    known = survey.label_files.splits
    tables, spare, rivals = choose_tables([each for each in survey.tables if not each.has_objects], known)
    sets = [*_of_each_image(survey), *_of_whole_files(survey)]
    if rivals:
        rest, families = [each for each in tables if each not in rivals], defaultdict(list)
        for each in rivals:
            families[_without_split(survey, each)].append(each)
        first = next(iter(sets), _AnnotationSet("lists"))
        raise UnclearReading(
            f"{quote_names(each.path for each in rivals)} in {survey.folder.tree.name('')} each give other "
            "labels.",
            [
                Offer(
                    f"the labels in {quote_names(each.path for each in own)}",
                    _proposal(survey, first, [*rest, *own], []).reading,
                )
                for own in list(families.values())[:_MOST_OFFERS]
            ],
        )
    tables = tables if _cover_enough(survey, tables) else []
    return [
        _proposal(survey, each, tables, spare) for each in sets or [_AnnotationSet("lists")] * bool(tables)
    ]


def family_of(survey: Survey, table: LabelCandidate) -> list[LabelCandidate]:
    """With the tables whose paths differ from its own only in the name of their split."""
    return [each for each in survey.tables if _without_split(survey, each) == _without_split(survey, table)]


def _without_split(survey: Survey, table: LabelCandidate) -> str:
    return table.path.replace(split_in(table.path, survey.label_files.splits), "")


def with_tables(survey: Survey, tables: list[LabelCandidate]) -> Proposal:
    """For tables that are not taken unasked."""
    objects = _AnnotationSet("lists", files=[each for each in tables if each.has_objects])
    return _proposal(survey, objects, [each for each in tables if not each.has_objects], [])


def _of_each_image(survey: Survey) -> Iterator[_AnnotationSet]:
    by_format: dict[str, list[Link]] = defaultdict(list)
    has_settings = bool(class_lists.settings(survey))
    for link in survey.sidecars:
        if parser := survey.parser_of(link):
            by_format[parser.name].append(link)
        elif (
            has_settings
            and link.theirs.suffix == ".txt"
            and (not link.is_beside or is_rows_of_numbers(survey.texts_of(link)) or not survey.texts_of(link))
        ):
            by_format["yolo"].append(link)
    for name, links in by_format.items():
        if all(link.is_beside for link in links) and survey.coverage(links) < _LEAST_COVERAGE / (
            1 + 4 * (name == "yolo")
        ):
            continue
        # Several folders of annotations for the same images, as of two annotators, are rivals.
        sets: list[list[Link]] = []
        for link in links:
            free = (
                own
                for own in sets
                if not any(
                    each.folders.keys() & link.folders.keys()
                    and each.theirs.suffix == link.theirs.suffix
                    and (each.new != link.new or each.theirs.ending[:1] != ".")
                    for each in own
                )
            )
            if (own := next(free, None)) is None:
                sets.append(own := [])
            own.append(link)
        yield from (_AnnotationSet(name, own) for own in sets)


def _of_whole_files(survey: Survey) -> Iterator[_AnnotationSet]:
    by_format: dict[str, list[LabelCandidate]] = defaultdict(list)
    for each in survey.tables:
        if each.has_objects:
            by_format[each.parser.name if isinstance(each.parser, Parser) else each.parser or "lists"].append(
                each
            )
    for name, files in by_format.items():
        spare, decisions = list[LabelCandidate](), list[Decision]()
        if name == COCO:
            files, spare, decisions = _of_one_config(survey, files)
        for own, repeated in _without_overlap(survey, files):
            yield _AnnotationSet(name, files=own, spare=[*spare, *repeated], decisions=decisions)


def _of_one_config(
    survey: Survey, files: list[LabelCandidate]
) -> tuple[list[LabelCandidate], list[LabelCandidate], list[Decision]]:
    """COCO has files for several tasks, of which `--config` chooses one."""
    configs, wanted = sorted({each.config for each in files}), survey.options.config
    wanted = "person_keypoints" if wanted == "keypoints" and wanted not in configs else wanted
    if wanted:
        chosen = {choose_config(survey.folder.tree.name(""), configs, wanted)}
    else:
        chosen = set(configs) - _COCO_TASKS or set(configs) - {"image_info"} or set(configs)
    others = [each for each in configs if each not in chosen]
    decision = Decision(
        f"The annotations are {DEFAULT_CONFIG if len(chosen) > 1 else min(chosen)!r}",
        f"there are also {quote_names(others)}",
        "--config NAME",
    )
    own = [each for each in files if each.config in chosen]
    return own, [each for each in files if each not in own], [decision] if others and not wanted else []


def _without_overlap(
    survey: Survey, files: list[LabelCandidate]
) -> Iterator[tuple[list[LabelCandidate], list[LabelCandidate]]]:
    """Sets of files in which no split has an image twice, each with the files that it makes needless."""
    split = {each: split_in(each.path, survey.label_files.splits) for each in files}
    whole = [each for each in files if not split[each]]
    parts = [each for each in files if split[each]]
    named_files = np.concatenate([np.arange(0), *(each.files for each in parts)])
    is_split_up = len({kind_of(split[each]) for each in parts}) > 1
    spare = [
        each for each in whole if is_split_up and np.isin(each.files, named_files).mean() > _LEAST_COVERAGE
    ]
    sets: list[list[LabelCandidate]] = []
    for file in [each for each in files if each not in spare]:

        def clashes(other: LabelCandidate, file: LabelCandidate = file) -> bool:
            is_same_split = (
                not split[file] or not split[other] or kind_of(split[file]) == kind_of(split[other])
            )
            return is_same_split and bool(np.isin(file.files, other.files).any())

        if (own := next((each for each in sets if not any(map(clashes, each))), None)) is None:
            sets.append(own := [])
        own.append(file)
    yield from ((own, spare) for own in sets)


def _folders_named(survey: Survey, files: Sequence[LabelCandidate]) -> set[int]:
    return {at for each in files for at in np.unique(survey.listing.folder_of(each.files)).tolist()}


def _cover_enough(survey: Survey, tables: Sequence[LabelCandidate]) -> bool:
    """A list of a few images, such as the hard ones, must not take the place of the dataset."""
    if not tables:
        return False
    used = _folders_named(survey, tables) & set(survey.folders)
    splits = {survey.split_of.get(at) for at in used}
    folders = [at for at in around(survey.listing, used, survey.folders) if survey.split_of.get(at) in splits]
    links = [links.listed for each in tables for links in each.sheet.links.values()]
    share = 1 / (1 + len({link.theirs for link in survey.pairs if link.is_beside}))
    # Where the folders are the classes, an image without a row is a sample all the same.
    is_extra = all(each.columns for each in tables) and _lacks_labels(survey, tables, folders) and share == 1
    least = 1 if is_extra and not survey.pairs else _LEAST_COVERAGE * share
    return len(np.unique(np.concatenate(links))) >= least * survey.count(folders) > 0


def _proposal(
    survey: Survey, objects: _AnnotationSet, tables: Sequence[LabelCandidate], spare: Sequence[LabelCandidate]
) -> Proposal:
    listing, known = survey.listing, survey.label_files.splits
    settings = class_lists.settings(survey) if objects.layout == "yolo" else None
    listed = class_lists.lists_in(survey, settings)
    if objects.layout == "yolo":
        class_lists.refuse_several(survey, objects.links)
    spare = [
        *spare,
        *objects.spare,
        *(each for each in tables if each.path in listed or (settings and listed and not each.columns)),
    ]
    tables = [each for each in tables if each not in spare]
    if objects.links or objects.files:
        # Beside objects, several tables of values are other tasks, of which the user must choose.
        valued = [each for each in tables if each.columns]
        is_plain = len({each.columns for each in valued}) <= 1 and not any(
            repeats(each.files) for each in valued
        )
        described = np.concatenate(
            [np.arange(0), *(each.files for each in objects.files if each.parser != COCO)]
        )
        apart = [each for each in valued if len(described) and not np.isin(each.files, described).any()]
        tables = [each for each in tables if (is_plain and each not in apart) or each not in valued]
    linked = {at for link in (*objects.links, *survey.pairs) for at in link.folders}
    used = {at for link in objects.links for at in link.folders} | _folders_named(
        survey, [*objects.files, *tables]
    )
    # Where a table names pictures of two kinds, it pairs them itself.
    used |= {
        at
        for each in tables
        for links in each.sheet.links.values()
        for at in listing.folder_of(links.listed[links.listed >= 0]).tolist()
    }
    if any(link.is_shared for link in objects.links) or any(each.parser == COCO for each in objects.files):
        used |= _beside(survey, used)
    folders = around(listing, (used & set(survey.folders)) or linked, survey.folders)
    labels = patterns_for(listing, [each.path for each in objects.files], known, objects.layout == COCO)
    labels += patterns_for(listing, [each.path for each in tables], known)
    has_text = _has_text(tables)
    has_objects = bool(objects.links or objects.files)
    with_classes = (
        _wants_classes(survey) if has_objects or survey.pairs else _lacks_labels(survey, tables, folders)
    )
    reading = survey.reading(
        folders,
        with_classes=with_classes,
        annotations=objects.links,
        labels=labels,
        with_captions=not has_text,
    )
    if any(each.has_boxes_in_rows for each in objects.files):
        reading = reading.replace(group=True)
    if settings:
        reading = reading.replace(labels=(*reading.labels, settings))
    reading = class_lists.completed(
        survey, reading, [*objects.files, *tables], objects.links if objects.layout == "yolo" else []
    )
    paths = {each.path for each in spare}
    layout = "pairs" if survey.pairs and not has_objects else objects.layout
    return Proposal(
        layout,
        reading,
        lambda path: path in paths or survey.is_caption(path),
        decisions=objects.decisions,
        takes_config=objects.layout == COCO,
    )


def _has_text(tables: Sequence[LabelCandidate]) -> bool:
    """Then the files of captions only repeat the table."""
    return any(not each.parser and "text" in each.columns for each in tables)


def _beside(survey: Survey, used: set[int]) -> set[int]:
    """The folders in the same folder as these, of which only some were tried."""
    parents = {
        parts_of(survey.listing.folders[at])[:-1]
        for at in used
        if len(parts_of(survey.listing.folders[at])) > 1
    }
    return {at for at in survey.folders if parts_of(survey.listing.folders[at])[:-1] in parents}


def _wants_classes(survey: Survey) -> bool:
    """Beside annotations, folders are as often shards or patients as classes."""
    return Requests(survey.options).names("label")


def _lacks_labels(survey: Survey, tables: Sequence[LabelCandidate], folders: Sequence[int]) -> bool:
    """Whether the folders are the classes although there are tables: in all splits, or in one that they
    leave out.
    """
    labelled = [
        each
        for each in tables
        if label_column(each.sheet.values) or len(each.sheet.linked) > 1 or _has_ids(survey, each)
    ]
    return _has_folders_beyond(survey, labelled, folders)


def _has_folders_beyond(survey: Survey, tables: Sequence[LabelCandidate], folders: Sequence[int]) -> bool:
    """Whether a split that these tables do not describe has several folders."""
    splits = {survey.split_of.get(at) for at in _folders_named(survey, tables)}
    rest = [survey.split_of.get(at) for at in folders if survey.split_of.get(at) not in splits]
    return len(rest) > len(set(rest))


def _has_ids(survey: Survey, table: LabelCandidate) -> bool:
    return (
        "id" in table.columns
        and not table.sheet.table.has_header
        and any("label" in named.bare_name(path) for path in survey.loose)
    )


def stated_tables(survey: Survey) -> Proposal:
    """For `--labels` without `--files`, and for files called `metadata.csv` and the like."""
    listing, stated = survey.listing, survey.stated.labels
    found = (
        []
        if stated
        else [path for path in survey.loose if named.base_name(path).lower() in named.METADATA_NAMES]
    )
    if twice := [
        path for path in found if sum(named.parent(path) == named.parent(each) for each in found[:64]) > 1
    ]:
        raise UnclearReading(
            f"There are several metadata files: {quote_names(twice)}. Choose one with --labels."
        )
    own = [
        survey.label_files.judge(each, is_stated=True)
        for each in stated
        if not set(each) & set("{*") or each.startswith("/")
    ]
    files = [each for each in own if each and each.parser]
    folders = survey.folders
    if files and len(files) == len(stated):
        used = _folders_named(survey, files)
        folders = sorted(used | _beside(survey, used) if not survey.split_of else used)
    labels = stated or patterns_for(listing, found, survey.label_files.splits)
    tables = [each for each in own if each] or list(filter(None, map(survey.label_files.judge, found[:1])))
    has_labels = (
        any(each.has_objects or {"label", "labels"} & each.columns for each in tables) or survey.stated.group
    )
    with_classes = survey.wants_classes and not has_labels
    # ImageNet's training images have class folders, and its validation images a list.
    with_classes |= bool(
        stated and survey.split_of and not files and _has_folders_beyond(survey, tables, folders)
    )
    # A table that names the masks pairs them itself.
    pairs = [] if any(len(each.sheet.linked) > 1 for each in tables if not each.parser) else survey.pairs
    folders = folders if pairs or not survey.pairs else survey.folders_without([])
    reading = survey.reading(
        folders, with_classes=with_classes, labels=labels, pairs=pairs, with_captions=not _has_text(tables)
    )
    reading = class_lists.completed(survey, reading, tables, [], is_stated=True)
    layout = next((each.parser.name if isinstance(each.parser, Parser) else COCO for each in files), PLAIN)
    proposal = Proposal(layout, reading, survey.is_caption)
    if (
        found
        and not (has_labels or with_classes or survey.options.fields)
        and _has_class_folders(survey, folders)
    ):
        proposal.warnings.append(
            "There is no label column, so there are no labels. To take them from the images' folders, "
            f"give {field_option('label')}."
        )
    return proposal


def _has_class_folders(survey: Survey, folders: Sequence[int]) -> bool:
    is_converted = survey.listing.find(FOLDER_MANIFEST) is not None or survey.options.no_labels
    return (
        not is_converted
        and 0 not in folders
        and len(folders) > max(1, len(survey.label_files.splits))
        and not any(len(each.sheet.linked) > 1 for each in survey.tables[:1])
    )
