"""`converter.inspect`: what a dataset holds, from its tables and a few of its samples."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from typing_extensions import Unpack

from converter import storage
from converter.dataset.masks.ids import MaskIds, ids_of, summary_of
from converter.dataset.memo import remembering
from converter.dataset.selection.overlap import repeats, same_files
from converter.dataset.view import as_origins, split_views
from converter.errors import SampleError, counted, printable
from converter.jobs.report import in_units
from converter.jobs.snippets import loading_code
from converter.options import REPORT_OPTIONS, flag, listing_options, parse_for
from converter.options.keywords import ReportKeywords
from converter.readers.base import Source
from converter.readers.shard_set import ShardSet
from converter.readers.wrappers import Picked
from converter.reports.labels import counted_label
from converter.reports.sampling import SAMPLES_WEIGHED, ImageSizes, count_classes, image_sizes, spread
from converter.schema.account import Account
from converter.schema.decisions import Decision, summary_lines
from converter.schema.fields import Schema

_CLASSES_SHOWN = 10


@dataclass(frozen=True)
class Inspection:
    """With several splits, counts are totals, and the fields, images and code are those of `split`.

    A sample that lies in several splits counts once.
    """

    path: str | None
    """None for a Python object, and for several sources."""
    format: str
    schema: Schema
    samples: int | None
    """None for a one-pass iterable, which is not read."""
    bytes: int | None = None
    """A file's size, or about how much the samples of anything else take."""
    split: str | None = None
    splits: Mapping[str, int | None] = field(default_factory=dict)
    class_counts: Mapping[int, int] | None = None
    """By label; -1 is unlabelled. Where the classes are those of boxes, it counts objects."""
    class_counts_estimated: bool = False
    images: Mapping[str, ImageSizes] = field(default_factory=dict)
    options: Mapping[str, Any] | None = None
    """Those that converter wrote the file with, or None if it did not write it."""
    about: Mapping[str, Any] = field(default_factory=dict)
    opened_with: Mapping[str, Any] = field(default_factory=dict)
    """The options that it was inspected with, which the loading code repeats."""
    ignored_files: int = 0
    warnings: tuple[str, ...] = ()
    decisions: tuple[Decision, ...] = ()
    mask_ids: Mapping[str, MaskIds] = field(default_factory=dict)
    """For each mask field: all that a converted file holds, or else those of a few masks."""
    account: Account = field(default_factory=Account)

    @property
    def reading(self) -> list[str]:
        """The command-line words that read a folder in the same way, with no guess."""
        return list(self.account.reading)

    @property
    def classes(self) -> list[str] | None:
        return self.schema.classes

    @property
    def code(self) -> str | None:
        """A few lines of Python that load the dataset."""
        if self.path is None:
            return None
        return loading_code(self.path, self.format, self.schema, split=self.split, options=self.opened_with)

    def to_json(self) -> dict[str, Any]:
        plain = (
            "path",
            "format",
            "samples",
            "bytes",
            "classes",
            "split",
            "options",
            "about",
            "ignored_files",
        )
        counts = self.class_counts
        return {
            **{name: getattr(self, name) for name in plain},
            "fields": self.schema.to_json(),
            "splits": dict(self.splits),
            "class_counts": None if counts is None else {str(label): n for label, n in counts.items()},
            "class_counts_estimated": self.class_counts_estimated,
            "mask_ids": {name: ids.to_json() for name, ids in self.mask_ids.items()},
            "images": {name: asdict(sizes) for name, sizes in self.images.items()},
            "warnings": list(self.warnings),
            "decisions": [decision.to_json() for decision in self.decisions],
            **self.account.to_json(),
            "code": self.code,
        }

    def __str__(self) -> str:
        size = f", {in_units(self.bytes)}" if self.bytes else ""
        samples = "uncounted samples" if self.samples is None else counted(self.samples, "sample")
        lines = [f"{self.path or 'The source'}: {self.format}, {samples}{size}"]
        details = [("splits", ", ".join(f"{name} ({_count(n)})" for name, n in self.splits.items()))]
        for position, each in enumerate(self.schema):
            sizes = f", {self.images[each.name]}" if each.name in self.images else ""
            details.append(("" if position else "fields", f"{each}{sizes}"))
        details.append(("classes", self._classes()))
        details += summary_of(self.schema, self.mask_ids)
        details.append(("options", " ".join(map(_as_flag, (self.options or {}).items()))))
        details += [*self.account.summary_lines(), *summary_lines(self.decisions)]
        details += [("warning", warning) for warning in self.warnings]
        lines += [f"  {name:<9}{text}" for name, text in details if text]
        if self.code:
            lines += ["", "Load it with:", "", *(f"    {line}".rstrip() for line in self.code.splitlines())]
        return "\n".join(map(printable, lines))

    def _classes(self) -> str:
        counts = self.class_counts
        names = dict(enumerate(self.classes or ())) or {n: str(n) for n in counts or () if n >= 0}
        about = "about " * self.class_counts_estimated
        shown = [
            name if counts is None else f"{name} ({about}{counts.get(label, 0):,})"
            for label, name in list(names.items())[:_CLASSES_SHOWN]
        ]
        text = f"{len(names):,}: {', '.join(shown)}{', ...' * (len(names) > _CLASSES_SHOWN)}" if names else ""
        if counts and counts.get(-1):
            text = f"{text}; {about}{counts[-1]:,} unlabelled".lstrip("; ")
        label = counted_label(self.schema)
        if counts is not None and label and label.type == "ragged":
            text = f"{text}; {about}{counted(sum(counts.values()), 'object')} in all".lstrip("; ")
        return text


@listing_options(REPORT_OPTIONS)
@remembering()
def inspect(source: Any, **options: Unpack[ReportKeywords]) -> Inspection:
    """Describe anything that `convert` reads, with the options that choose fields and samples.

    It reads no more than a few samples of a file, however large. `verify` reads them all.
    """
    parsed, origins = parse_for("converter.inspect", REPORT_OPTIONS, options), as_origins(source)
    path = origins[0] if len(origins) == 1 and isinstance(origins[0], str) else None
    views = {name: open_split() for name, open_split in split_views(origins, parsed).items()}
    if "" in views:
        return replace(_describe(path, views[""], None), opened_with=parsed.output_affecting())
    splits = {name: view.length for name, view in views.items()}
    main, *rest = sorted(views, key=lambda name: name != "train")
    whole, others = _describe(path, views[main], main), []
    for name, are_known in zip(rest, repeats([views[each] for each in (main, *rest)])[1:], strict=True):
        view = Picked(views[name], np.flatnonzero(~are_known)) if are_known.any() else views[name]
        others.append(_describe(path, view, name, images=False))
    parts = [whole, *others]
    counts = sum((Counter(part.class_counts or {}) for part in parts), Counter[int]())
    is_file = path is not None and _is_file(path)
    return replace(
        whole,
        opened_with=parsed.output_affecting(),
        splits=splits,
        options=_shared_options(parts) if others else whole.options,
        samples=None if None in splits.values() else sum(part.samples or 0 for part in parts),
        bytes=whole.bytes if is_file else sum(part.bytes or 0 for part in parts) or None,
        class_counts=None if whole.class_counts is None else dict(sorted(counts.items())),
        class_counts_estimated=any(part.class_counts_estimated for part in parts),
        decisions=tuple(dict.fromkeys(each for part in parts for each in part.decisions)),
        ignored_files=sum(part.ignored_files for part in parts),
        warnings=(
            *dict.fromkeys(warning for part in parts for warning in part.warnings),
            *(warning for name in views for warning in same_files(views, name)),
        ),
    )


def _shared_options(parts: list[Inspection]) -> dict[str, Any] | None:
    """Each split records its own options, and its name among them."""
    first, *others = (part.options for part in parts)
    if first is None:
        return None
    return {
        name: value
        for name, value in first.items()
        if all((each or {}).get(name) == value for each in others)
    }


def _describe(path: str | None, source: Source, split: str | None, images: bool = True) -> Inspection:
    manifest, length = source.manifest, source.length
    known = Inspection(
        path,
        source.format,
        source.schema,
        length,
        split=split,
        options=manifest.options if manifest else None,
        about=manifest.about if manifest else {},
        ignored_files=source.ignored_files,
        account=source.account,
        warnings=tuple(source.warnings),
        decisions=tuple(source.decisions),
    )
    if not length:
        return known
    if path is not None and _is_file(path):
        size = storage.stamp(path)[0]
    elif isinstance(source, ShardSet):
        size = sum(size for size, _ in storage.gather(storage.stamp, source.shards))
    else:
        size = round(float(source.estimated_bytes(spread(length, SAMPLES_WEIGHED)).mean()) * length)
    label, faults = counted_label(source.schema), list[SampleError]()
    counts, is_estimate = None, False
    if label and label.type in ("class", "ragged"):
        counts, is_estimate = count_classes(source, label, length)
    sizes = image_sizes(source, length, faults) if images else {}
    warnings = (
        [f"Not every sample can be read; `converter verify` names them. The first is {faults[0]}"]
        if faults
        else []
    )
    return replace(
        known,
        bytes=size,
        class_counts=counts,
        class_counts_estimated=is_estimate,
        images=sizes,
        mask_ids={each.name: ids_of(source, each.name) for each in source.schema.of_type("mask") if images},
        warnings=(*known.warnings, *warnings),
    )


def _is_file(path: str) -> bool:
    return not path.startswith("hf://") and (
        os.path.isfile(path) or (storage.is_url(path) and not storage.is_folder(path))
    )


def _count(number: int | None) -> str:
    return "uncounted" if number is None else f"{number:,}"


def _as_flag(option: tuple[str, Any]) -> str:
    name, value = option
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(f"{flag(name)} {shlex.quote(item)}" for item in value)
    if isinstance(value, list):
        value = ("x" if name == "size" else ",").join(map(str, value))
    return flag(name) if value is True else f"{flag(name)} {value}"
