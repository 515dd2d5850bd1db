"""What a conversion did."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from converter.dataset.format_table import is_read_back, writer_class
from converter.dataset.masks.ids import MaskIds, summary_of, take_ids, united
from converter.errors import FILTERED, counted, printable
from converter.jobs.snippets import loading_code
from converter.schema.account import Account
from converter.schema.decisions import Decision, summary_lines
from converter.schema.fields import Schema
from converter.storage.web.failures import CAUSES

_IMAGE_COUNTS = ("kept", "resized", "transcoded")
_ADVICE = {
    "progressive": "# [JPEG is|JPEGs are] progressive, which slows every epoch. --reencode makes [it|them] "
    "baseline.",
    "very_large": "# [image has|images have] over 4 megapixels, which slows every epoch and takes much "
    "memory in FFCV. A --max-side of 2000 or less shrinks [it|them]; 512 is ample for crops of 224.",
    "stored_raw": "# [image is|images are] stored uncompressed. --image-format jpeg makes [it|them] far "
    "smaller.",
    "raw_masks": "# [mask is|masks are] stored uncompressed. --compress-masks makes [it|them] far smaller, "
    "without loss.",
    "clipped": "# [image has|images have] values outside --pixel-range, which became black or white.",
    "nulls_as_nan": "In # [value|values], missing numbers became NaN.",
    "filled": "# missing [value was|values were] filled in.",
    "masks_taken_as_upright": "# [mask belongs to an image|masks belong to images] that EXIF turns, and "
    "[was|were] taken as already upright. Check with converter preview.",
    "boxes_without_area": "# [box has|boxes have] no area, in the source or after a crop, and [is|are] kept.",
    "without_objects": "# [image has|images have] no object, and [is|are] kept.",
    "boxes_outside": "# [image has a box|images have boxes] that [reaches outside it|reach outside them]. "
    "If that surprises you, check with converter preview whether the boxes are xyxy or xywh.",
    "marked_keys": "# new [key was|keys were] taken in DEST, so [it begins|they begin] with the number of "
    "this append, as in '+1:'.",
    "truncated_texts": "# [text has|texts have] more tokens than were stored. --max-tokens sets the length.",
}


@dataclass(frozen=True)
class Report:
    """With `{split}` in DEST the numbers are totals, and `outputs` has a report for each file."""

    dest: str
    format: str
    schema: Schema
    samples: int
    bytes: int
    """The size of DEST."""
    seconds: float
    skipped: int = 0
    resumed: int = 0
    """Samples taken over from an interrupted run."""
    ignored_files: int = 0
    counts: Mapping[str, int] = field(default_factory=dict)
    """Each image is one of `kept`, `resized` and `transcoded`."""
    warnings: tuple[str, ...] = ()
    sorted_by_class: bool = False
    dry_run: bool = False
    """If so, `bytes`, `seconds` and `counts` are estimates."""
    outputs: tuple[Report, ...] = ()
    submitted: tuple[str, ...] = ()
    """After `detach`: the scheduler's ids of the jobs that will write DEST, which does not exist yet."""
    job: str | None = None
    """After `detach`: the job folder."""
    decisions: tuple[Decision, ...] = ()
    """What was inferred about the source, each with its evidence and the option that overrides it."""
    samples_before: int = 0
    """Those that DEST had before an append. `samples` counts the added ones."""
    splits: Sequence[str] = ()
    """Those within a COCO or YOLO folder."""
    mask_ids: Mapping[str, MaskIds] = field(default_factory=dict)
    """For each mask field, the ids in the samples that were written."""
    account: Account = field(default_factory=Account)
    _waited_for_dataset: bool = field(default=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Receipts count the ids among their other counts.
        ids, counts = take_ids(self.counts)
        object.__setattr__(self, "mask_ids", united(self.mask_ids, ids))
        object.__setattr__(self, "counts", counts)

    @classmethod
    def total(cls, dest: str, outputs: list[Report]) -> Report:
        sums: dict[str, Any] = {
            name: sum(getattr(output, name) for output in outputs)
            for name in (
                "samples",
                "bytes",
                "seconds",
                "skipped",
                "resumed",
                "ignored_files",
                "samples_before",
            )
        }
        return cls(
            dest,
            outputs[0].format,
            outputs[0].schema,
            counts=dict(sum((Counter(output.counts) for output in outputs), Counter())),
            warnings=tuple(dict.fromkeys(warning for output in outputs for warning in output.warnings)),
            decisions=tuple(dict.fromkeys(each for output in outputs for each in output.decisions)),
            sorted_by_class=any(output.sorted_by_class for output in outputs),
            _waited_for_dataset=any(output._waited_for_dataset for output in outputs),
            dry_run=outputs[0].dry_run,
            outputs=tuple(outputs),
            mask_ids=united(*(output.mask_ids for output in outputs)),
            account=Account.total(output.account for output in outputs),
            **sums,
        )

    @property
    def reading(self) -> list[str]:
        """The command-line words that read a folder in the same way, with no guess."""
        return list(self.account.reading)

    @property
    def notes(self) -> list[str]:
        """What is worth knowing before training, each with the option that helps."""
        notes = [
            _filled_in(advice, self.counts[name]) for name, advice in _ADVICE.items() if self.counts.get(name)
        ]
        if self.counts.get("without_objects") and self.format == "recordio":
            notes.append(
                "In a .rec an image with no object has one box of class -1: ImageDetIter leaves the image "
                "out, and GluonCV passes that box on."
            )
        if self.sorted_by_class and writer_class(self.dest, self.format).needs_shuffling:
            notes.append(
                "The samples are sorted by class, which mixes badly under FFCV's QUASI_RANDOM and "
                "MXNet's ImageRecordIter. --shuffle 0 stores them in a random order."
            )
        if self._waited_for_dataset:
            notes.append(
                "The workers waited for your dataset, which one thread reads. With parallel=True they all "
                "call its __getitem__, as a DataLoader's do."
            )
        return notes

    @property
    def code(self) -> str:
        """A few lines of Python that load the result. Empty for a format that converter only writes."""
        first = (self.outputs or (self,))[0]
        if not is_read_back(self.format):
            return ""
        if first.splits:
            # The folder is read back with the fields of its format, so the code names none.
            return loading_code(first.dest, self.format, Schema([]), split=first.splits[0] or None)
        return loading_code(first.dest, self.format, self.schema)

    def to_json(self) -> dict[str, Any]:
        plain = ("dest", "format", "samples", "skipped", "resumed", "ignored_files", "bytes", "dry_run")
        return {
            **{name: getattr(self, name) for name in plain},
            "samples_before": self.samples_before,
            "seconds": round(self.seconds, 3),
            "fields": self.schema.to_json(),
            "classes": self.schema.classes,
            "mask_ids": {name: ids.to_json() for name, ids in self.mask_ids.items()},
            "counts": dict.fromkeys(_IMAGE_COUNTS, 0) | dict(sorted(self.counts.items())),
            "warnings": list(self.warnings),
            "decisions": [decision.to_json() for decision in self.decisions],
            **self.account.to_json(),
            "notes": self.notes,
            "code": self.code,
            **({"job": self.job, "submitted": list(self.submitted)} if self.submitted else {}),
            "outputs": [output.to_json() for output in self.outputs],
        }

    def __str__(self) -> str:
        if self.submitted:
            return "\n".join(map(printable, self._announcement()))
        lines = [output._headline() for output in self.outputs or (self,)]
        details = [("fields", str(self.schema))]
        if any(self.splits):
            details.append(("splits", ", ".join(self.splits)))
        if classes := self.schema.classes:
            details.append(
                ("classes", f"{len(classes):,}: {', '.join(classes[:6])}{', ...' * (len(classes) > 6)}")
            )
        details += summary_of(self.schema, self.mask_ids)
        if self.schema.image:
            details.append(
                ("images", ", ".join(f"{self.counts.get(name, 0):,} {name}" for name in _IMAGE_COUNTS))
            )
        details += [*self.account.summary_lines(), *summary_lines(self.decisions)]
        if self.resumed:
            details.append(("resumed", f"{counted(self.resumed, 'sample')} from an interrupted run"))
        if dropped := self.counts.get("dropped"):
            details.append(("dropped", f"{counted(dropped, 'sample')}, by the function"))
        if filtered := self.counts.get(FILTERED):
            details.append(("dropped", f"{counted(filtered, 'sample')} once fetched, by --where"))
        if self.skipped:
            listed = "" if self.dry_run else f", listed in {self.dest}.rejects.jsonl"
            details.append(("skipped", counted(self.skipped, "bad sample") + listed))
        if causes := [
            f"{words}: {self.counts[kind]:,}" for kind, words in CAUSES.items() if self.counts.get(kind)
        ]:
            details.append(("", "; ".join(causes)))
        if self.warnings:
            details.append(("warnings", f"{len(self.warnings)}, shown above"))
        details += [("note", note) for note in self.notes]
        lines += [f"  {name:<9}{text}" for name, text in details]
        if not self.dry_run and self.code:
            lines += ["", "Load it with:", "", *(f"    {line}".rstrip() for line in self.code.splitlines())]
        return "\n".join(map(printable, lines))

    def _announcement(self) -> list[str]:
        from shlex import quote

        return [
            f"Submitted {self.samples:,} samples for {self.dest} as the jobs {', '.join(self.submitted)}",
            f"Follow it with: converter status {quote(str(self.job))}",
        ]

    def _headline(self) -> str:
        size, time = in_units(self.bytes), in_time(self.seconds)
        samples = counted(self.samples, "sample")
        if self.samples_before and self.dry_run:
            before = f"the {self.samples_before:,} of {self.dest}"
            return f"Would add {samples} to {before}: about {size}, in about {time}"
        if self.samples_before:
            total = self.samples_before + self.samples
            return f"Added {samples} to {self.dest} in {time}. It now has {total:,}, in {size}"
        if self.dry_run:
            return f"Would write {samples} to {self.dest}: about {size}, in about {time}"
        return f"Wrote {samples} to {self.dest}: {size} in {time}"


def _filled_in(words: str, count: int) -> str:
    """`words` with the count for `#`, and the fitting half of each `[one|several]`."""
    return re.sub(r"\[(.*?)\|(.*?)]", r"\1" if count == 1 else r"\2", words).replace("#", f"{count:,}")


def in_units(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.95 or unit == "TB":
            break
        size /= 1000
    return f"{size:.0f} bytes" if unit == "bytes" else f"{size:.1f} {unit}"


def in_time(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
