"""`converter.audit`: what a person should know before training."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from converter.dataset.opening import without_patterns
from converter.dataset.selection.key_lists import Scope, split_read
from converter.dataset.view import as_origins, split_views
from converter.errors import UsageError, counted
from converter.jobs.local import warn
from converter.jobs.targets import check_apart
from converter.options import REPORT_OPTIONS, Options, listing_options, parse_for
from converter.options.keywords import ReportKeywords
from converter.readers.base import Source
from converter.reports.audit.duplicates import groups_of
from converter.reports.audit.exclusion import DatasetKeys, check_replaceable, write_exclusions
from converter.reports.audit.pictures import TRAITS
from converter.reports.audit.result import Audit, DatasetAudit, Group, Member, Outlier, Spread
from converter.reports.audit.survey import Measurements, details, survey
from converter.reports.labels import UNLABELLED
from converter.schema.batches import Indices

__all__ = ["Audit", "audit"]

_ODD_AREA, _ODD_SHAPE = 10, 3
"""By what factor an outlier's pixels, or its proportions, differ from the median's."""


@listing_options(REPORT_OPTIONS)
def audit(
    *sources: Any, exclude_list: str | os.PathLike[str] | None = None, **options: Unpack[ReportKeywords]
) -> Audit:
    """Decode every sample of each source, and compare the samples with one another.

    Each source, and each split of one, is a dataset of its own. The options are those of `converter.open`.
    `exclude_list` is a file to write for `exclude_keys`: the bad samples, and all copies but one.
    """
    if not sources:
        raise UsageError("Give audit at least one dataset.")
    parsed = parse_for("converter.audit", REPORT_OPTIONS, options)
    origins = [origin for source in sources for origin in as_origins(source)]
    opened = list(_datasets(origins, parsed))
    datasets = {each.name: each.view for each in opened}
    if exclude_list is not None:
        _check_exclude_list(Path(exclude_list), origins, opened, parsed)
    warn(dict.fromkeys(warning for source in datasets.values() for warning in source.warnings))
    surveys = {name: survey(name, source, parsed) for name, source in datasets.items()}
    traits = {name: np.concatenate([np.zeros(0, TRAITS), *each.traits]) for name, each in surveys.items()}
    summaries = (_summary(name, source, surveys[name], traits[name]) for name, source in datasets.items())
    # Samples with neither an image nor a text have nothing to be compared by.
    compared = {name: source for name, source in datasets.items() if source.schema.of_type("image", "text")}
    found = Audit(tuple(summaries), tuple(_duplicates(compared, surveys, traits, parsed)))
    if exclude_list is None:
        return found
    surveyed = {each.name: _surveyed(each, surveys[each.name], traits[each.name]) for each in opened}
    count = write_exclusions(Path(exclude_list), found, surveyed)
    return replace(
        found, _listed=f"{os.fspath(exclude_list)} lists {counted(count, 'key')} for --exclude-keys."
    )


class _AuditedDataset(NamedTuple):
    name: str
    origin: Any
    options: Options
    view: Source


def _check_exclude_list(
    path: Path, origins: list[Any], opened: list[_AuditedDataset], options: Options
) -> None:
    if options.val_share is not None:
        raise UsageError("--exclude-list names samples of the source's own splits. Leave out --val-share.")
    if len(origins) > 1 and not all(isinstance(origin, str) for origin in origins):
        raise UsageError("exclude_list tells datasets apart by their paths. Convert Python objects first.")
    if len({Scope.of(origin, None) for origin in origins}) < len(origins):
        raise UsageError("--exclude-list tells datasets apart by their paths. Give each PATH once.")
    if path.exists():
        check_apart([str(path)], [each for dataset in opened for each in dataset.view.paths])
    check_replaceable(path)


def _surveyed(dataset: _AuditedDataset, found: Measurements, traits: NDArray[Any]) -> DatasetKeys:
    pixels = (traits["height"].astype(np.int64) * traits["width"]).tolist()
    split = split_read(without_patterns([dataset.origin], dataset.options)[0], dataset.options)
    return DatasetKeys(Scope.of(dataset.origin, split), dict(zip(found.keys, pixels, strict=True)))


def _datasets(origins: list[Any], options: Options) -> Iterator[_AuditedDataset]:
    for position, origin in enumerate(origins):
        is_named = isinstance(origin, str) and not any(
            isinstance(o, str) and o == origin for o in origins[:position]
        )
        name = origin if is_named else f"dataset {position + 1}"
        views = split_views([origin], options)
        # Training data comes first, since its mean and deviation are the ones to normalise by.
        for split in sorted(views, key=lambda split: split != "train"):
            own = options.replace(split=split or None)
            yield _AuditedDataset(name + f" [{split}]" * bool(split), origin, own, views[split]())


def _summary(name: str, source: Source, found: Measurements, traits: NDArray[Any]) -> DatasetAudit:
    mean = std = heights = widths = None
    outliers: list[Outlier] = []
    if found.histogram.any():
        shares = found.histogram.reshape(3, 256) / found.histogram[:256].sum()
        levels = np.arange(256) / 255
        means = shares @ levels
        mean = tuple(means.tolist())
        std = tuple(np.sqrt((shares * (levels - means[:, None]) ** 2).sum(axis=1)).tolist())
        heights, widths = (_spread(Counter(traits[side].tolist())) for side in ("height", "width"))
        outliers = [
            Outlier(found.keys[n], int(traits["height"][n]), int(traits["width"][n])) for n in _odd(traits)
        ]
    counts = Counter(label for labels in found.labels for label in labels)
    texts = {field: lengths for field, lengths in found.text_lengths.items() if lengths}
    return DatasetAudit(
        name=name,
        samples=len(found.keys),
        mean=mean,
        std=std,
        class_counts=dict.fromkeys(source.schema.classes or (), 0) | counts,
        heights=heights,
        widths=widths,
        size_outliers=tuple(outliers),
        text_lengths={field: _spread(lengths) for field, lengths in texts.items()},
        empty_texts={field: lengths[0] for field, lengths in texts.items()},
        unreadable=tuple((str(error.key), error.reason) for error in found.unreadable),
    )


def _spread(counts: Counter[int]) -> Spread:
    values = sorted(counts)
    middle = np.searchsorted(np.cumsum([counts[value] for value in values]), counts.total() / 2)
    return Spread(values[0], values[middle], values[-1])


def _odd(traits: NDArray[Any]) -> list[int]:
    """The size outliers, oddest first."""
    height, width = np.log(traits["height"]), np.log(traits["width"])
    area, shape = height + width, np.abs(height - width)
    oddness = np.maximum(
        np.abs(area - np.median(area)) / np.log(_ODD_AREA),
        np.abs(shape - np.median(shape)) / np.log(_ODD_SHAPE),
    )
    odd = np.flatnonzero(oddness > 1)
    ranked: list[int] = odd[np.argsort(-oddness[odd], kind="stable")].tolist()
    return ranked


def _duplicates(
    sources: Mapping[str, Source],
    surveys: Mapping[str, Measurements],
    traits: Mapping[str, NDArray[Any]],
    options: Options,
) -> Iterator[Group]:
    names = list(sources)
    starts = np.cumsum([0, *(len(traits[name]) for name in names)])
    if not starts[-1]:
        return

    def member(index: int) -> Member:
        place = int(np.searchsorted(starts, index, side="right")) - 1
        found, row = surveys[names[place]], index - starts[place]
        label = ", ".join(name for name in found.labels[row] if name != UNLABELLED)
        return Member(names[place], found.keys[row], label or None)

    def details_of(samples: Indices) -> NDArray[Any]:
        parts = np.split(samples, np.searchsorted(samples, starts[1:-1]))
        return np.concatenate(
            [
                details(name, sources[name], surveys[name], part - start, options)
                for name, part, start in zip(names, parts, starts[:-1], strict=True)
            ]
        )

    groups, content = groups_of(np.concatenate([traits[name] for name in names]), details_of)
    for group in groups:
        yield Group(bool((content[group] == content[group[0]]).all()), tuple(map(member, group.tolist())))
