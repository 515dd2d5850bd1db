"""Whether the files that a reading leaves unread look like part of the dataset."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.dataset.detect import annotated
from converter.dataset.detect import files as named
from converter.dataset.detect.class_folders import linked_folders
from converter.dataset.detect.mentions import count_of_names, may_hold_text, mentions_images
from converter.dataset.detect.pictures import are_flat, looks, spread
from converter.dataset.detect.proposals import Offer, Proposal
from converter.dataset.detect.survey import Survey, is_rows_of_numbers
from converter.dataset.reading.engine import Engine
from converter.dataset.reading.labels import glimpse
from converter.dataset.reading.patterns import LABEL, literal
from converter.errors import DataError, quote_names
from converter.storage.formats.matlab import plain_bytes

_FEW = 8
_SMALL_SHARE = 0.05
"""So few unread images, or so small a share, are the pictures of a README."""
_WORDS = re.compile(r"[^\s,;]+")
_MOST_JUDGED = 64
_MOST_BYTES = 8 << 20


class Leftover(NamedTuple):
    paths: list[str]
    files: int
    reason: str
    offers: list[Offer]


def find(survey: Survey, proposal: Proposal, engine: Engine) -> list[Leftover]:
    listing, unread = survey.listing, engine.unread()
    pieces = [[not proposal.is_spare(path) for path in paths] for _, paths in listing.in_pieces(unread)]
    unread = unread[np.array([each for piece in pieces for each in piece], bool)]
    are_images = listing.are_images(unread)
    judge = _Judge(survey, proposal, engine)
    return [*judge.images(unread[are_images]), *judge.others(unread[~are_images]), *judge.records()]


class _Judge:
    def __init__(self, survey: Survey, proposal: Proposal, engine: Engine) -> None:
        self._survey, self._proposal, self._engine = survey, proposal, engine
        self._samples, self._reading = len(engine.samples), proposal.reading
        is_bare = not (self._reading.labels or engine.further or LABEL in engine.samples.placeholders)
        self._has_no_labels = is_bare or (
            LABEL in engine.samples.placeholders
            and len(engine.samples.classes()) == 1
            and not self._reading.labels
        )

    def _are_many(self, count: int, least: int) -> bool:
        return count >= self._samples or (count >= least and count >= _SMALL_SHARE * self._samples)

    def images(self, files: Any) -> Iterator[Leftover]:
        listing = self._survey.listing
        # A mask without its image is a fault of one sample, which the run names.
        claimed = np.concatenate(
            [files[:0], *(matches.files for matches, _ in self._engine.further.values())]
        )
        files = files[~np.isin(files, claimed)] if 2 * np.isin(claimed, files).sum() < len(claimed) else files
        files = files[~np.isin(listing.folder_of(files), list(self._survey.overlays))]
        namesakes = 0
        if len(files) and self._samples <= _FEW / _SMALL_SHARE:
            own = set(map(named.bare_name, listing.paths(self._engine.samples.files)))
            namesakes = sum(named.bare_name(path) in own for path in listing.paths(files[:_MOST_JUDGED]))
        # Beside annotated images, a few photographs without annotations are no samples. Masks may be.
        is_annotated = bool(self._reading.labels) and len(files) < self._samples
        are_many = self._are_many(len(files), _FEW) and not (
            is_annotated and self._are_other_photographs(files)
        )
        if len(files) and (are_many or 2 * namesakes > self._samples):
            firsts = np.unique(listing.folder_of(files), return_index=True)[1]
            offers = self._proposal.offers or [
                *self._class_folders(len(files)),
                Offer(
                    "all images, without labels",
                    self._reading.replace(files=("image=**",), labels=(), group=False, mask_classes=None),
                ),
            ]
            yield Leftover(listing.paths(files[firsts[:5]]), len(files), "they are images too", offers)

    def _class_folders(self, unread: int) -> list[Offer]:
        """Where a short list would take the place of most images."""
        if unread < self._samples or self._survey.pairs:
            return []
        reading = self._survey.reading(self._survey.folders, with_classes=True)
        return [Offer("the folders as classes", reading)] if "{label}" in reading.files[0] else []

    def _are_other_photographs(self, files: Any) -> bool:
        listing = self._survey.listing
        linked = {
            at
            for link in self._survey.doubts
            for own, (other, _) in link.folders.items()
            for at in (own, other)
        }
        folders = listing.folder_of(files)
        kinds = (files[folders == at] for at in spread(np.unique(folders), _FEW))
        return not linked & set(folders.tolist()) and not any(
            are_flat(looks(self._survey.folder, spread(each, 3))) for each in kinds if len(each) >= _FEW
        )

    def others(self, files: Any) -> Iterator[Leftover]:
        survey, listing = self._survey, self._survey.listing
        unread, judged = set(files.tolist()), set[str]()
        for link in survey.sidecars:
            own = [other for _, other in link.examples if other in unread]
            share = survey.coverage([link]) * len(own) / len(link.examples)
            if share >= 0.5 or (len(own) > 1 and share >= _SMALL_SHARE):
                count = sum(
                    link.theirs.core(listing.name(file)) is not None
                    for at in {at for at, _ in link.folders.values()}
                    for file in link.theirs.files(listing, at)
                    if file in unread
                )
                judged |= {named.parent(path) + named.suffix(path) for path in listing.paths(np.array(own))}
                yield Leftover(
                    listing.paths(np.array(own[:3])),
                    count,
                    "they are named after the images",
                    list(self._for_sidecars(link)),
                )
        tables, loose = {each.path: each for each in survey.tables}, set(survey.loose)
        kinds: dict[str, list[str]] = defaultdict(list)
        for _, paths in listing.in_pieces(files):
            for path in paths:
                if not named.is_for_people(path):
                    kinds[named.parent(path) + named.suffix(path)].append(path)
        opened = 0
        for kind, paths in kinds.items():
            if kind in judged:
                continue
            if (
                2 * len(paths) >= self._samples
                and len(paths) > 2
                and self._hold_data(paths)
                and not set(paths) & tables.keys()
            ):
                yield Leftover(paths[:3], len(paths), "there are about as many of them as images", [])
                continue
            for path in [each for each in paths if each in loose][: max(0, _MOST_JUDGED - opened)]:
                opened += 1
                if path in tables and len(tables[path].files) >= min(2, self._samples):
                    family = annotated.family_of(survey, tables[path])
                    offer = Offer(
                        f"the samples in {quote_names(each.path for each in family)}",
                        annotated.with_tables(survey, family).reading,
                        is_sound=True,
                    )
                    yield Leftover([path], 1, "it names the images", [offer])
                elif reason := self._reason(path):
                    offer = Offer(
                        f"the labels in {path!r}",
                        self._reading.replace(labels=(*self._reading.labels, literal(path))),
                    )
                    yield Leftover([path], 1, reason, [offer])

    def _for_sidecars(self, link: Any) -> Iterator[Offer]:
        survey = self._survey
        links = [each for each in survey.sidecars if each.theirs == link.theirs]
        texts, suffix = survey.texts_of(link), (link.theirs.suffix or "").lower()
        with_classes = LABEL in self._engine.samples.placeholders and link.is_beside
        folders, labels = linked_folders(survey, links), self._reading.labels
        if survey.parser_of(link):
            yield Offer("their objects", survey.reading(folders, with_classes=False, annotations=links))
        elif suffix in (".txt", ".csv") and is_rows_of_numbers(texts):
            reading = survey.reading(folders, with_classes=with_classes, annotations=links).replace(
                group=True
            )
            yield Offer(
                "the cells on their lines as column_1, column_2 and so on, which --field makes into boxes",
                reading,
            )
        is_text = bool(texts) and not any("\ufffd" in each or "\0" in each for each in texts)
        name = "json" if suffix in (".json", ".xml") else "text" if is_text else "annotation"
        reading = survey.reading(
            folders, with_classes=with_classes, labels=labels, more=dict.fromkeys(links, name)
        ).replace(group=self._reading.group)
        example = survey.listing.path(link.examples[0][1])
        yield Offer(f"their content as the field {name!r}, from files like {quote_names([example])}", reading)

    def _hold_data(self, paths: Sequence[str]) -> bool:
        if named.suffix(paths[0]) in named.BINARY_DATA:
            return True
        return may_hold_text(paths[0]) and all(
            self._records(paths[at]) for at in spread(range(len(paths)), 3)
        )

    def _records(self, path: str) -> int:
        """About how many a file has, and none if it is prose."""
        size = self._survey.folder.open(path).size
        text = glimpse(self._survey.folder, path)
        scale = max(1, size / max(len(text.encode(errors="replace")), 1)) if size > 1 << 19 else 1
        if text.lstrip()[:1] in ("{", "["):
            try:
                return _longest(json.loads(text))
            except (ValueError, RecursionError):
                return int(scale * text.count("{"))
        if text.lstrip()[:1] == "<":
            return int(scale * max(Counter(re.findall(r"<(\w+)", text)).values(), default=0))
        lines = [line for line in text.splitlines() if line.strip()]
        widths = Counter(
            len(re.split(r"[,;\t]" if named.suffix(path) != ".txt" else r"[\s,;]+", line.strip()))
            for line in lines
        )
        is_regular = (
            bool(lines)
            and 2 * max(widths.values()) > len(lines)
            and (max(widths, key=widths.__getitem__) <= 2 or named.suffix(path) != ".txt")
        )
        return int(scale * len(lines)) if is_regular or is_rows_of_numbers([text]) else 0

    def _reason(self, path: str) -> str | None:
        folder, samples = self._survey.folder, self._samples
        try:
            if named.suffix(path) in named.BINARY_DATA:
                data = (
                    plain_bytes(folder.read(path))
                    if folder.open(path).size < _MOST_BYTES
                    else folder.ends(path, 1 << 18)
                )
                text = re.sub(rb"[^ -~]+", b" ", data.replace(b"\0", b"")).decode()
                if count_of_names(text) >= min(2, samples) and mentions_images(folder, text, False):
                    return "it names the images"
                return "it may hold the labels, and nothing else does" if self._has_no_labels else None
            if (
                not may_hold_text(path)
                or named.suffix(path) in (".yaml", ".yml")
                or named.names_classes(path)
            ):
                return None
            text, records = glimpse(folder, path), self._records(path)
        except DataError:
            return None
        names = count_of_names(text)
        if names >= min(
            samples, max(2 if records else 4, _SMALL_SHARE * min(samples, 2000))
        ) and mentions_images(folder, text, False):
            return "it names the images, and was not understood"
        if records >= max(2, samples / 2) and self._has_no_labels:
            return "it may hold the labels"
        if (
            records >= max(4, _SMALL_SHARE * samples)
            and len(_WORDS.findall(text[:4096])) > 1.5 * min(records, text[:4096].count("\n"))
            and mentions_images(folder, text) > 1
        ):
            return "it may hold the labels"
        return "it has a line for each image" if samples > _FEW and records - samples in (0, 1) else None

    def records(self) -> Iterator[Leftover]:
        outputs = self._survey.listing.outputs
        foreign = [
            each for each in outputs if each.endswith(".rec") and f"{each[:-4]}.manifest.json" not in outputs
        ]
        if foreign and self._has_no_labels:
            yield Leftover(
                foreign, len(foreign), "it is a dataset of its own, which can be given as SOURCE", []
            )


def _longest(value: Any, depth: int = 3) -> int:
    inner = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else None
    if inner is None or not depth:
        return 0
    # A few settings are no records.
    own = len(inner) if isinstance(value, list) or (len(set(map(type, inner))) == 1 and len(inner) > 3) else 0
    return max([own, *(_longest(each, depth - 1) for each in inner[:32])])
