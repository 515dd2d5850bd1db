"""Readings that leave no file unread, and may still put together what does not belong together."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from converter.dataset.detect import files as named
from converter.dataset.detect.namesakes import Link
from converter.dataset.detect.pairs import naming_of
from converter.dataset.detect.proposals import Offer, Proposal, UnclearReading
from converter.dataset.detect.survey import Survey
from converter.dataset.reading.engine import Engine
from converter.dataset.reading.labels import glimpse
from converter.dataset.reading.options import Reading
from converter.dataset.reading.patterns import literal
from converter.errors import counted, quote_names

_MOST_TWINS = 50
_MOST_SETS = 4


def refuse_unlike_sets(survey: Survey, proposal: Proposal, engine: Engine) -> None:
    """Pairs of folders that are named in different ways may be the truth and a model's answers."""
    if proposal.layout != "pairs" or proposal.reading.labels:
        return
    listing = survey.listing
    read = set(np.unique(listing.folder_of(engine.samples.files)).tolist()) if survey.pairs else set()
    links_of = {at: [link for link in survey.pairs if at in link.folders] for at in sorted(read)}
    sets: dict[str | None, dict[frozenset[str], list[int]]] = defaultdict(lambda: defaultdict(list))
    for at, links in links_of.items():
        if links:
            sets[survey.split_of.get(at)][frozenset(map(naming_of, links))].append(at)
    for own in sets.values():
        if len(own) > 1 and not frozenset.intersection(*own):
            groups = sorted(own.values(), key=survey.count, reverse=True)[:_MOST_SETS]
            rest = sorted(read.difference(*own.values()))
            raise UnclearReading(
                f"{quote_names(listing.folders[each[0]] or '.' for each in groups)} in "
                f"{survey.folder.tree.name('')} each have their own partners, which are named in different "
                "ways. They may be parts of one dataset, or some may be a model's output.",
                [*(_only(survey, each, rest) for each in groups), Offer("all of them", proposal.reading)],
            )


def _only(survey: Survey, folders: list[int], of_other_splits: list[int]) -> Offer:
    chosen = {*folders, *of_other_splits}
    links: list[Link] = [link for link in survey.pairs if chosen & link.folders.keys()]
    names = quote_names(survey.listing.folders[at] or "." for at in folders)
    return Offer(f"only {names}", survey.reading(sorted(chosen), with_classes=False, pairs=links))


def _twins(survey: Survey, engine: Engine) -> dict[str, list[str]]:
    """The files that belong to several images which differ only in their suffix, with those images."""
    found: dict[str, list[str]] = {}
    for matches, rows in [*engine.further.values(), *engine.sheets.own_files]:
        shared = np.flatnonzero(np.isin(rows, np.flatnonzero(np.bincount(rows[rows >= 0]) > 1)))
        by_stem = defaultdict(list)
        for row, path in zip(rows[shared], survey.listing.paths(engine.samples.files[shared]), strict=True):
            by_stem[int(matches.files[row]), named.stem(path)].append(path)
        found |= {survey.listing.path(file): paths for (file, _), paths in by_stem.items() if len(paths) > 1}
    return found


def _keeping(reading: Reading, twins: dict[str, list[str]], kept: list[str]) -> Reading:
    others = sorted({path for own in twins.values() for path in own}.difference(kept))
    return reading.replace(ignore=(*reading.ignore, *map(literal, others)))


def _twin_offers(survey: Survey, reading: Reading, twins: dict[str, list[str]]) -> list[Offer]:
    if len(twins) > _MOST_TWINS:
        return []
    texts = {file: glimpse(survey.folder, file) for file in twins}
    stated = [[path for path in own if named.base_name(path) in texts[file]] for file, own in twins.items()]
    if all(len(each) == 1 for each in stated):
        return [Offer("the one that each file names", _keeping(reading, twins, [each[0] for each in stated]))]
    offers = []
    for suffix in sorted({named.suffix(path) for path in next(iter(twins.values()))}):
        kept = [min(own, key=lambda path: named.suffix(path) != suffix) for own in twins.values()]
        offers.append(Offer(f"the {suffix} of each", _keeping(reading, twins, kept)))
    return offers


def refuse_twins(survey: Survey, proposal: Proposal, engine: Engine) -> None:
    """`1.json` was drawn on `1.jpg` or on `1.png`, and the other may be another picture."""
    if twins := _twins(survey, engine):
        file, paths = next(iter(twins.items()))
        raise UnclearReading(
            f"Images in {survey.folder.tree.name('')} differ only in their suffix, such as "
            f"{quote_names(paths)}, which share {quote_names([file])}. Leave one of each out with --ignore.",
            [*_twin_offers(survey, proposal.reading, twins), Offer("both with that file", proposal.reading)],
        )


def without_twins(survey: Survey, offer: Offer, engine: Engine) -> Offer:
    """A reading that is stated is not doubted, so one that is suggested must be safe already."""
    twins = _twins(survey, engine)
    if not twins:
        return offer
    doubt = f"where images differ only in their suffix ({counted(len(twins), 'case')})"
    safe = next(iter(_twin_offers(survey, offer.reading, twins)), Offer("all of them", offer.reading))
    return offer._replace(gives=f"{offer.gives} and, {doubt}, {safe.gives}", reading=safe.reading)
