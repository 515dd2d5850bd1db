"""Downloads that follow a convention of their own, which says more than their content does."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from converter.dataset.columns.requests import Requests
from converter.dataset.detect import files as named
from converter.dataset.detect.label_patterns import patterns_for
from converter.dataset.detect.names import words_of
from converter.dataset.detect.namesakes import parts_of
from converter.dataset.detect.proposals import Proposal
from converter.dataset.detect.splits import is_split, kind_of
from converter.dataset.detect.survey import Survey
from converter.dataset.reading.labels import glimpse
from converter.dataset.reading.patterns import SPLIT, literal, one_of
from converter.errors import counted, field_option, quote_names
from converter.readers.base import choose_config
from converter.schema.decisions import Decision

_VOC_MASKS = {"mask": "SegmentationClass/", "instance_mask": "SegmentationObject/"}
_VOC_LISTS = {"detection": "ImageSets/Main/", "segmentation": "ImageSets/Segmentation/"}
_VOC_PARTS = ("Annotations/", "ImageSets/", "Segmentation", "JPEGImages/")
_BATCH = re.compile("[0-9]{5,}")


def _names_in(survey: Survey, path: str) -> list[str]:
    at = survey.listing.folder_numbers.get(path)
    return (
        []
        if at is None
        else survey.listing.names_of(range(survey.listing.bounds[at], survey.listing.bounds[at + 1]))
    )


def voc(survey: Survey) -> Proposal | None:
    """VOCdevkit, with a dataset for each year and lists for each task."""
    roots = [
        path.removesuffix("JPEGImages/")
        for path in survey.listing.folders
        if parts_of(path)[-1:] == ("JPEGImages",)
    ]
    if any(map(kind_of, (name for root in roots for name in parts_of(root)))) and len(roots) > 1:
        return None
    configs = {}
    for root in filter(lambda root: _names_in(survey, f"{root}JPEGImages/"), roots):
        year = "".join(parts_of(root)[-1:]) if len(roots) > 1 else ""
        if any(name.lower().endswith(".xml") for name in _names_in(survey, f"{root}Annotations/")):
            configs[year or "detection"] = root, "detection"
        if _names_in(survey, root + _VOC_MASKS["mask"]):
            configs[f"{year}/segmentation".lstrip("/")] = root, "segmentation"
    if not configs:
        return None
    wanted = survey.options.config or ("detection" if "detection" in configs else None)
    root, task = configs[choose_config(survey.folder.tree.name(""), list(configs), wanted)]
    top, requests = literal(root), Requests(survey.options)
    masks = [name for name in _VOC_MASKS if requests.names(name) or (name, task) == ("mask", "segmentation")]
    files = [
        f"{name}={top}{_VOC_MASKS[name]}{{id}}.*"
        for name in masks
        if _names_in(survey, root + _VOC_MASKS[name])
    ]
    lists = [
        name
        for name in _names_in(survey, root + _VOC_LISTS[task])
        if name.endswith(".txt") and is_split(name[:-4])
    ]
    if not lists and list(configs) == ["detection"] and not survey.options.config:
        # Nothing is left of the convention but the folders' names.
        return None
    # Tools write an empty list for a split that has no images.
    lists = [name for name in lists if glimpse(survey.folder, root + _VOC_LISTS[task] + name).strip()]
    labels = [f"{top}Annotations/{{id}}.xml"] if task == "detection" else []
    labels += patterns_for(survey.listing, [root + _VOC_LISTS[task] + name for name in lists], [])
    reading = survey.stated.replace(files=(f"image={top}JPEGImages/{{id}}.*", *files), labels=tuple(labels))
    parts = tuple(
        each + part for each in roots for part in _VOC_PARTS if (each, part) != (root, "JPEGImages/")
    )
    proposal = Proposal("voc", reading, lambda path: path.startswith(parts), takes_config=True)
    if len(configs) > 1 and not survey.options.config:
        evidence, option = (
            f"the configs are {quote_names(configs)}",
            f"--config NAME, or {field_option('mask')}",
        )
        proposal.decisions.append(Decision("The annotations are boxes", evidence, option))
    return proposal


def img2dataset(survey: Survey) -> Proposal | None:
    """Its numbered folders are batches of a download, and no classes."""
    listing, loose = survey.listing, set(survey.loose)
    paths = [listing.folders[at] for at in survey.folders if parts_of(listing.folders[at])[-1:] != ("_tmp",)]
    if not paths or not all(path and _BATCH.fullmatch(parts_of(path)[-1]) for path in paths):
        return None
    records = [link for link in survey.sidecars if link.theirs.suffix == ".json" and link.is_beside]
    first = listing.names_of(listing.images_in(survey.folders[0]))[:4]
    is_named_for_it = records and all(name.startswith(parts_of(paths[0])[-1]) for name in first)
    if not is_named_for_it and not {f"{paths[0][:-1]}_stats.json", f"{paths[0][:-1]}.parquet"} & loose:
        return None
    reading = survey.reading(survey.folders, with_classes=False, more=dict.fromkeys(records, "json"))
    proposal = Proposal("img2dataset", reading, lambda path: path.endswith(("_stats.json", ".parquet")))
    if failed := sum(_failed(survey, path) for path in loose if path.endswith("_stats.json")):
        proposal.warnings.append(
            f"By img2dataset's records, {counted(failed, 'download')} failed. They have no file, and are "
            "no samples."
        )
    return proposal


def _failed(survey: Survey, path: str) -> int:
    try:
        record = json.loads(survey.folder.read(path))
        return int(record["count"]) - int(record["successes"])
    except (ValueError, KeyError, TypeError):
        return 0


def listed_split(survey: Survey) -> Proposal | None:
    """Class folders for training, and a list for a split without them, as ImageNet and Tiny ImageNet have."""
    folders = [at for at in survey.folders if at in survey.split_of]
    by_split = {
        split: [at for at in folders if survey.split_of[at] == split] for split in survey.label_files.splits
    }
    train = next((own for split, own in by_split.items() if kind_of(split) == "train" and len(own) > 1), None)
    if not train or survey.pairs or survey.options.no_labels:
        return None
    classes = {name for at in train for name in parts_of(survey.listing.folders[at])}
    flat = [split for split, own in by_split.items() if len(own) == 1]
    lists = {split: path for split in flat if (path := next(_lists_for(survey, split, classes), None))}
    if not lists:
        return None
    labels = [_for_split(path, split) for split, path in lists.items()]
    labels += [literal(path) for path in survey.loose if named.is_order_of_classes(path)][:1]
    reading = survey.reading(folders, with_classes=True, labels=labels)
    return Proposal("lists", reading, lambda path: named.suffix(path) in (".txt", ".csv", ".xml", ".mat"))


def _lists_for(survey: Survey, split: str, classes: set[str]) -> Iterator[str]:
    """Names come before numbers, whose order must be looked up or assumed."""
    paths = [
        path
        for path in survey.loose
        if named.suffix(path) in (".txt", ".csv", ".tsv")
        and (kind_of(named.bare_name(path)) == kind_of(split) or split in parts_of(path))
        and not words_of(path) & {"blacklist", "submission"}
        and "ImageSets" not in path
    ]
    texts = {path: glimpse(survey.folder, path, 4096).replace('"', "").strip() for path in paths}
    last = {path: re.split(r"[\s,;]+", text.splitlines()[-1].strip()) for path, text in texts.items() if text}
    yield from (path for path, cells in last.items() if set(cells[:2]) & classes)
    yield from (path for path, cells in last.items() if len(cells) <= 2 and cells[-1].isdecimal())


def _for_split(path: str, split: str) -> str:
    """The pattern of one file, which says that it is for this split."""
    word = next(
        (
            each
            for each in re.findall("[A-Za-z]+", path)[::-1]
            if kind_of(each) == kind_of(split) and is_split(each)
        ),
        None,
    )
    head, found, tail = path.rpartition(word or "\0")
    return literal(head) + one_of(SPLIT, [found]) + literal(tail) if found else literal(path)


CONVENTIONS = [voc, img2dataset, listed_split]
