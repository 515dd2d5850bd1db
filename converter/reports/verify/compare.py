"""Comparing a dataset with what it was made from, sample by sample."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from converter import storage
from converter.dataset.format_table import formats_called, writer_class
from converter.dataset.view import open_view
from converter.errors import ConverterError, UsageError, counted, quote_names
from converter.options import Options
from converter.reports.verify.checks import BATCH_BYTES, Faults
from converter.reports.verify.expectation import Expectation
from converter.reports.verify.exports import apply_record
from converter.reports.verify.files import File
from converter.reports.verify.recorded import RecordedOptions
from converter.reports.verify.result import Findings
from converter.reports.verify.stored import KEYS_AT_ONCE, ONE_PASS, StoredDataset, keys_of
from converter.schema.batches import Batch, ImageEncodings, Indices
from converter.schema.fields import Field, Schema

_TRIAL_SAMPLES = 32
_ROUNDING_OF_TEXT = 0.01
_GIVE_OPTIONS = (
    "If the conversion had options that choose fields or samples, such as --field or --keep-class, "
    "give them here too"
)
_CHECK_SOURCE = "Check that the source is the one that it was made from, and has not changed"
_IN_ORDER = "It has no keys in common with the source, so samples are compared in order."
_IN_STEPS = (
    "A dataset records the options of its last conversion only. If it was made in several steps, "
    "verify each step against its own source"
)
_RENAMED = (
    "converter changes a file's path when it is unsafe, taken or outside its class's folder, and a folder "
    "does not record the keys. Such files can be paired only in order, with all of the source's samples: "
    "check that the source has not gained or lost any, and give --keys again if it was used"
)


class Comparison:
    """Compares one stored dataset with its source."""

    def __init__(self, stored: StoredDataset, origins: list[Any], given: Options, scratch: str) -> None:
        self._exported = apply_record(stored)
        self._stored, manifest = stored, stored.manifest
        recorded = RecordedOptions(manifest, given, origins, stored.keys)
        self._source = recorded.open(scratch)
        self._options = recorded.options
        self._remedy = _CHECK_SOURCE if manifest else _GIVE_OPTIONS
        if self._source.length is None:
            raise UsageError(ONE_PASS)
        self.shareable = self._source.shareable
        self._encodings: ImageEncodings | None = None
        if manifest and formats_called(manifest.format):
            self._encodings = writer_class("", manifest.format).encodings
        self.warnings = recorded.warnings
        self._skipped = _skipped_keys(stored)
        self._advice = f"{self._remedy}. {_IN_STEPS}" if manifest else self._remedy
        self._partners = self._match_samples(self._source.length)
        """For each stored sample, its position in the source, or -1."""
        if stored.keys is not None:
            if manifest and manifest.format == "imagefolder" and self._unknown_keys():
                self._match_renamed()
            elif self._options.limit:
                self._check_limit(origins, scratch)
        self._columns = self._match_fields()
        """For each stored field that is compared, the source's field."""

    def _match_samples(self, available: int) -> Indices:
        stored = self._stored.length
        if self._stored.keys is not None:
            positions: dict[str, int] = {}
            # Keys may repeat, as in joined sources. Each position leads to the next of the same key.
            following = np.full(available, -1, np.int64)
            for position, key in zip(
                range(available - 1, -1, -1), list(keys_of(self._source))[::-1], strict=True
            ):
                following[position], positions[key] = positions.get(key, -1), position
            partners = np.full(stored, -1, np.int64)
            for index, key in enumerate(self._stored.keys):
                if (position := positions.get(key, -1)) >= 0:
                    partners[index], positions[key] = position, int(following[position])
            if (partners >= 0).any():
                return partners
        self.warnings.append(_IN_ORDER)
        return np.where(np.arange(stored) < available, np.arange(stored), -1)

    def _unknown_keys(self) -> set[str]:
        return set(self._stored.keys or ()).difference(keys_of(self._source))

    def _match_renamed(self) -> None:
        """A folder's keys are the paths that its writer chose, but its table keeps the source's order."""
        kept = np.flatnonzero([key not in self._skipped for key in keys_of(self._source)])
        if len(kept) != len(self._partners):
            self._advice = f"{_RENAMED}. {_IN_STEPS}"
            return
        self._partners = kept
        if _IN_ORDER not in self.warnings:
            self.warnings.append(
                "Some of its paths are not the source's keys, so samples are compared in order."
            )

    def _check_limit(self, origins: list[Any], scratch: str) -> None:
        """From a source that has gained or lost a sample, --limit takes others, which are not damage."""
        others = self._unknown_keys()
        if not others:
            return
        whole = open_view(origins, self._options.replace(limit=None, shuffle=None), scratch=scratch)
        if others == others.intersection(keys_of(whole)):
            raise UsageError(
                f"The source has {quote_names([min(others)])}, but not among the samples that --limit "
                f"{self._options.limit} takes from it now. {self._remedy}."
            )

    def _match_fields(self) -> dict[str, str]:
        """By name, and a renamed field by its first values."""
        stored, source = self._stored.schema, self._source.schema
        if self._exported is not None:
            if left := [name for name in stored.names if name not in self._exported]:
                self.warnings.append(f"Not compared, as the export made or changed them: {', '.join(left)}.")
            return {name: name for name in self._exported if name in source}
        tokens = {each.name for each in stored if each.pad_id is not None}
        tokens |= {f"{each.follows}_len" for each in stored if each.name in tokens}
        columns = {name: name for name in stored.names if name in source}
        # Images come first, because masks and boxes are compared as their image moves them.
        for each in sorted(stored, key=lambda each: each.type != "image"):
            if each.name not in columns and each.name not in tokens:
                free = [other for other in source if other.name not in columns.values()]
                if partner := self._renamed(each, free, columns):
                    columns[each.name] = partner
        columns = {name: columns[name] for name in stored.names if name in columns}
        if not columns:
            raise UsageError(
                f"The source has none of its fields ({', '.join(stored.names)}). {self._remedy}."
            )
        if left := [name for name in stored.names if name not in columns]:
            remedy = "" if self._stored.manifest else f" {_GIVE_OPTIONS}."
            self.warnings.append(f"Not compared, as the source has no such field: {', '.join(left)}.{remedy}")
        return columns

    def _renamed(self, field: Field, free: list[Field], known: dict[str, str]) -> str | None:
        matched = np.flatnonzero(self._partners >= 0)
        indices = matched[:: max(len(matched) // _TRIAL_SAMPLES, 1)].astype(np.int64)
        if not free or not len(indices):
            return None
        leaders = {name: known[name] for name in known if self._stored.schema[name].type == "image"}
        trials = list(self._stored.read_some(indices, [field.name, *leaders]))
        column = [cell for _, _, batch in trials for cell in batch.columns[field.name]]
        differing = {}
        for other in free:
            with suppress(ConverterError):
                columns = (leaders if _follows_image(field) else {}) | {field.name: other.name}
                differing[other.name] = sum(
                    len(self._differences(self._expectation(schema, columns), some, batch))
                    for schema, some, batch in trials
                )
        best = min(differing, key=differing.__getitem__, default=None)
        if best is not None and 2 * differing[best] < len(column):
            return best
        # A field that is wrong throughout must not pass for one that the source lacks, as a constant does.
        alike = [other.name for other in free if other.type == field.type and other.name in differing]
        is_constant = (field.kind.scalar or field.type == "text") and len(set(map(str, column))) == 1
        if len(alike) != 1 or is_constant:
            return None
        self.warnings.append(
            f"The source has no {quote_names([field.name])}, so it was compared with {quote_names(alike)}. "
            f"{self._remedy}."
        )
        return alike[0]

    def _expectation(self, schema: Schema, columns: dict[str, str]) -> Expectation:
        rounding = 0 if self._exported is None else _ROUNDING_OF_TEXT
        return Expectation(self._source, schema, columns, self._options, self._encodings, rounding)

    def of_file(self, file: File, schema: Schema) -> Callable[[Indices, Batch, Faults], Faults]:
        """Tells how the rows without a known fault differ. Each file may have class names of its own."""
        start, expected = self._stored.positions[file].start, self._expectation(schema, self._columns)

        def compare(indices: Indices, batch: Batch, known: Faults) -> Faults:
            # The file may also hold samples of an earlier or a later append.
            are_ours = (start + indices >= 0) & (start + indices < self._stored.length)
            rows = [row for row in np.flatnonzero(are_ours).tolist() if row not in known]
            found = self._differences(expected, start + indices[rows], batch.take(rows))
            return {rows[row]: reason for row, reason in found.items()}

        return compare

    def _differences(self, expected: Expectation, indices: Indices, batch: Batch) -> Faults:
        partners = self._partners[indices]
        faults = dict.fromkeys(np.flatnonzero(partners < 0).tolist(), "the source has no such sample")
        rows = np.flatnonzero(partners >= 0)
        while len(rows):
            some, rows = np.split(rows, [self._source.count_within(partners[rows], BATCH_BYTES)])
            found = expected.differences(partners[some], batch.take(some))
            faults |= {int(some[row]): reason for row, reason in found.items()}
        return faults

    def report_differing(self, count: int, findings: Findings) -> None:
        if count:
            differ = counted(count, "sample differs", "samples differ")
            findings.warnings.append(f"{differ} from the source. {self._advice}.")

    def report_missing(self, findings: Findings) -> None:
        """A sample of the source may be absent only if it was recorded as skipped, or cannot be converted."""
        assert self._source.length is not None
        absent = np.setdiff1d(np.arange(self._source.length), self._partners).astype(np.int64)
        expected = self._expectation(self._stored.schema, self._columns)
        excused = missing = 0
        for start in range(0, len(absent), KEYS_AT_ONCE):
            positions = absent[start : start + KEYS_AT_ONCE]
            for position, key in zip(positions, self._source.read(positions, []).keys, strict=True):
                # Once many good samples are missing, the verdict no longer rests on decoding the others.
                if key in self._skipped or (missing < _TRIAL_SAMPLES and expected.is_bad(position)):
                    excused += 1
                else:
                    missing += 1
                    findings.fail_sample(key, None, "it is in the source, and missing here")
        if missing:
            some = counted(missing, "sample of the source is", "samples of the source are")
            findings.fail(f"{some} missing. {self._advice}.")
        if excused:
            some = counted(excused, "bad sample of the source was", "bad samples of the source were")
            findings.warnings.append(f"{some} skipped.")


def comparisons_of(
    stored: StoredDataset, origins: list[Any], given: Options, scratch: str
) -> list[Comparison]:
    """The last sources are those of the appends, one for each."""
    first, *appended = stored.by_append()
    if len(origins) <= len(appended):
        raise UsageError(
            f"The dataset has had {counted(len(appended), 'append')}. Give --source for what it was first "
            "made from, and again for what each append added, in that order."
        )
    cut = len(origins) - len(appended)
    pairs = zip([first, *appended], [origins[:cut], *([each] for each in origins[cut:])], strict=True)
    return [Comparison(part, its_origins, given, scratch) for part, its_origins in pairs]


def _follows_image(field: Field) -> bool:
    return field.kind.lies_on_image


def _skipped_keys(stored: StoredDataset) -> set[str]:
    keys = set()
    for dest in {file.set_folder or file.location for file in stored.positions}:
        if dest and storage.exists(rejects := dest.rstrip("/") + ".rejects.jsonl"):
            for line in storage.read_file(rejects).splitlines():
                with suppress(ValueError, KeyError, TypeError, RecursionError):
                    keys.add(str(json.loads(line)["key"]))
    return keys
