"""Asking every detector, and choosing the one reading that explains a tree, or stopping."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from converter.dataset.detect import annotated, class_folders, doubts, leftovers
from converter.dataset.detect import files as named
from converter.dataset.detect.class_lists import with_mask_classes
from converter.dataset.detect.conventions import CONVENTIONS
from converter.dataset.detect.proposals import PLAIN, Offer, Proposal, UnclearReading
from converter.dataset.detect.survey import Survey
from converter.dataset.reading.building import build
from converter.dataset.reading.engine import Engine
from converter.dataset.reading.folder import Folder
from converter.dataset.reading.labels import COCO
from converter.dataset.reading.options import Reading
from converter.errors import ConverterError, DataError, counted, quote_names
from converter.readers.annotations.parsers import PARSERS
from converter.storage.formats.signatures import has_image_suffix

DETECTORS: list[Callable[[Survey], Proposal | None]] = [*CONVENTIONS]
"""Those that know a convention. What they propose comes before what the files' content suggests."""

_MOST_OFFERS = 6
_MOST_SHOWN = 4
_NEARLY_ALL = 0.9


def layouts() -> list[str]:
    """What `--from` may name."""
    return list(dict.fromkeys(["coco", "pairs", "lists", "img2dataset", *(each.name for each in PARSERS)]))


def detect(folder: Folder, stated: Reading) -> tuple[Proposal, Engine]:
    survey = Survey(folder, stated)
    proposals = _proposals(survey)
    for each in proposals:
        each.reading = with_mask_classes(survey, each.reading)
    options = folder.options
    is_settled = bool(stated.labels or options.from_ or options.no_labels)
    proposal = proposals[0] if len(proposals) == 1 else _among_rivals(survey, proposals, options.no_labels)
    engine = Engine(folder, proposal.reading)
    if not is_settled and options.classes is None:
        _refuse_pairs(survey, proposal, engine)
        doubts.refuse_twins(survey, proposal, engine)
        doubts.refuse_unlike_sets(survey, proposal, engine)
    if not is_settled and (found := leftovers.find(survey, proposal, engine)):
        raise _stop(survey, proposal, found)
    return proposal, engine


def _proposals(survey: Survey) -> list[Proposal]:
    wanted = survey.options.from_
    if survey.stated.labels or any(
        named.base_name(path).lower() in named.METADATA_NAMES for path in survey.loose
    ):
        proposal = annotated.stated_tables(survey)
        if survey.stated.labels or survey.is_plain or (not wanted and _names_images(survey)):
            return [proposal]
    if survey.is_plain:
        return [class_folders.propose(survey)]
    wanted = wanted if wanted in layouts() else None
    for detector in DETECTORS:
        if (found := detector(survey)) and wanted in (None, found.layout):
            return [found]
    if rivals := [each for each in annotated.propose(survey) if wanted in (None, each.layout)]:
        return rivals
    proposal = class_folders.propose(survey)
    if wanted not in (None, proposal.layout):
        raise DataError(
            f"{survey.folder.tree.name('')} does not have the layout {wanted}. Leave out --from, or say "
            "how it is read with --files and --labels."
        )
    return [proposal]


def _refuse_pairs(survey: Survey, proposal: Proposal, engine: Engine) -> None:
    """Unless annotations tell them apart, photographs of one name may be one sample or two."""
    listed = [each.images.listed for each in engine.sheets.loaded if each.chooses] if survey.doubts else []
    own = [
        engine.samples.files[rows >= 0] for _, rows in (*engine.further.values(), *engine.sheets.own_files)
    ]
    # Only some of the images that COCO's files name are known, so their folders stand for them.
    known = [each.files for each in survey.tables if each.parser == COCO] if survey.doubts else []
    folders = survey.listing.folder_of(np.concatenate([np.arange(0), *known]))
    listed += (
        [engine.samples.files[np.isin(survey.listing.folder_of(engine.samples.files), folders)]]
        if known
        else []
    )
    for link in survey.doubts:
        pairs = np.array(link.examples)
        is_described = np.isin(pairs, np.concatenate([np.arange(0), *listed, *own])).mean() > 0.9
        if (
            np.isin(pairs, engine.samples.files).mean() > 0.9
            and not is_described
            and proposal.layout != "voc"
        ):
            paired = Survey(survey.folder, survey.stated, takes_doubtful=True)
            as_pairs = _proposals(paired)[0]
            more = _working(survey, leftovers.find(paired, as_pairs, Engine(survey.folder, as_pairs.reading)))
            has_classes = "{label}" in proposal.reading.files[0]
            raise UnclearReading(
                f"Files of one name in {survey.folder.tree.name('')}, such as "
                f"{quote_names(survey.listing.paths(pairs[0]))}, may be pairs that show one scene, or "
                "samples of their own.",
                [
                    *(
                        Offer(f"pairs, with {each.gives}", each.reading)
                        for each in more
                        if len(each.reading.fields()) > 1
                    ),
                    Offer("pairs (as --from pairs gives them)", as_pairs.reading),
                    Offer(
                        "the folders as classes" if has_classes else "each image as a sample",
                        proposal.reading,
                    ),
                ],
            )


def _names_images(survey: Survey) -> bool:
    """A file called `metadata.csv` may also describe a study, or the classes."""
    paths = [path for path in survey.loose if named.base_name(path).lower() in named.METADATA_NAMES]
    texts = (survey.folder.ends(path, 4096) for path in paths[:1])
    return any(each.path in paths for each in survey.tables) or any(
        b"file_name" in each.replace(b"\0", b"") for each in texts
    )


def _objects_by_image(engine: Engine) -> dict[int, int]:
    counts: dict[int, int] = {}
    for split in engine.splits or [""]:
        rows = engine.rows(split, engine.files(engine.samples.files[engine.members(split)]))
        files, found = rows.images.listed.tolist(), Counter(rows.images.listed.tolist())
        for stack, own in zip(rows.stacks, rows.rows, strict=True):
            if objects := stack.objects(own):
                found = Counter(dict(zip(files, objects.counts.tolist(), strict=True)))
        counts |= {file: count for file, count in found.items() if count and file >= 0}
    return counts


def _among_rivals(survey: Survey, proposals: list[Proposal], takes_any: bool) -> Proposal:
    """Datasets often come in two formats. If those agree, the one that says most is read."""
    counts, engines, faults = {}, {}, []
    for at, proposal in enumerate(proposals):
        try:
            engines[at] = Engine(survey.folder, proposal.reading)
            counts[at] = _objects_by_image(engines[at])
        except DataError as error:
            faults.append(error)
    if not counts:
        raise faults[0]

    def rank(at: int) -> tuple[int, ...]:
        sheets = engines[at].sheets
        has_names = not any(each.objects and each.objects.classes is None for each in sheets.loaded)
        return (
            bool(sheets.stated),
            len(engines[at].splits),
            len(counts[at]),
            has_names,
            not proposals[at].reading.group,
        )

    best = max(counts, key=rank)

    def agrees(own: dict[int, int]) -> bool:
        # What a data.yaml states need only cover the other's images.
        same = [
            file in counts[best] and (counts[best][file] == count or rank(best)[0])
            for file, count in own.items()
        ]
        return bool(np.mean(same or [True]) >= 0.98)

    if not takes_any and (faults or not all(map(agrees, counts.values()))):
        offers = [
            Offer(
                f"{counted(sum(counts[at].values()), 'object')} in {counted(len(counts[at]), 'image')}, "
                f"read as {proposals[at].layout}",
                proposals[at].reading,
            )
            for at in sorted(counts, key=rank, reverse=True)
        ]
        fault = f" One of them cannot be read: {faults[0]}" if faults else ""
        paths = quote_names(each.reading.labels[0] for each in proposals)
        raise UnclearReading(
            f"{survey.folder.tree.name('')} has several sets of annotations that differ: {paths}.{fault}",
            offers[:_MOST_OFFERS],
        )
    chosen, own = proposals[best], proposals[best].is_spare
    unread = [
        set(survey.listing.paths(np.setdiff1d(engines[best].unread(), each.unread())))
        for each in engines.values()
    ]
    spare = set[str]().union(*unread)
    chosen.is_spare = lambda path: path in spare or any(each(path) for each in (own, *others))
    others = [each.is_spare for each in proposals if each is not chosen]
    return chosen


def _tried(survey: Survey, offer: Offer) -> tuple[Offer, float]:
    """The offer, and the share of its first split's samples that have their image."""
    try:
        engine = Engine(survey.folder, offer.reading)
        table = build(engine, next(iter(engine.splits), ""))
    except ConverterError:
        return offer, 0
    return doubts.without_twins(survey, offer, engine), 1 - len(table.images.others) / max(table.length, 1)


def _working(survey: Survey, found: Sequence[leftovers.Leftover]) -> list[Offer]:
    """Those that lack many images are offered only where there is no other."""
    offers = {offer.reading: offer for each in found for offer in each.offers}
    tried = [_tried(survey, each) for each in list(offers.values())[:_MOST_OFFERS]]
    return [offer for offer, share in tried if share > _NEARLY_ALL] or [
        offer._replace(gives=f"{offer.gives}, of which some {1 - share:.0%} have no file")
        for offer, share in tried
        if offer.is_sound and share > 1 - _NEARLY_ALL
    ]


def _stop(survey: Survey, proposal: Proposal, found: Sequence[leftovers.Leftover]) -> UnclearReading:
    lines = [f"\n  {quote_names(each.paths, each.files)}: {each.reason}" for each in found[:_MOST_SHOWN]]
    lines += [f"\n  and {counted(len(found) - _MOST_SHOWN, 'other')}"] if len(found) > _MOST_SHOWN else []
    working = [each for each in _working(survey, found) if each.reading != proposal.reading]
    if survey.pairs and any(has_image_suffix(each.paths[0]) for each in found):
        paired = _proposals(Survey(survey.folder, survey.stated, takes_doubtful=True))[0].reading
        if len(paired.fields()) > len(proposal.reading.fields()):
            offer, share = _tried(survey, Offer("all pictures of one name as one sample", paired))
            working = [offer, *working] if share > _NEARLY_ALL else working
    has_classes = "{label}" in proposal.reading.files[0]
    what = (
        "the annotations that were found"
        if proposal.layout != PLAIN
        else "the folders as classes"
        if has_classes
        else "the images"
    )
    return UnclearReading(
        f"{survey.folder.tree.name('')} has files that look like part of the dataset, and would not be "
        f"read:{''.join(lines)}",
        [*working, Offer(f"{what}, without those files", proposal.reading)],
    )
