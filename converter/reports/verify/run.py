"""Checking files one after another, each with all the workers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from converter import storage
from converter.errors import DataError, counted
from converter.jobs.progress import showing_progress
from converter.options import Options
from converter.readers.base import Source
from converter.reports.scanning import scan
from converter.reports.verify.checks import Checks, Faults
from converter.reports.verify.compare import Comparison, comparisons_of
from converter.reports.verify.files import File
from converter.reports.verify.result import Findings
from converter.reports.verify.stored import datasets_of
from converter.schema.batches import Batch, Indices
from converter.schema.manifest import Manifest
from converter.storage.cores import usable_cpus

_DECODES_AT_ONCE = 64
_NOT_COMPARED = "It was not compared with the source, as a file is damaged. Fix that, and verify again."

_Outcome = tuple[int, list[tuple[str, int, str]], Counter[str], int]
"""How many were checked; each bad one's key, position and fault; the checks' counts; how many differ."""


class Verifier:
    """Runs the checks over the files of a PATH."""

    def __init__(
        self, title: str, deep: bool, options: Options, findings: Findings, names_files: bool
    ) -> None:
        self._title, self._options, self._names_files = title, options, names_files
        self._deep = deep
        self._opened: dict[File, Checks | DataError] = {}
        self._manifest_of_set: dict[str | None, tuple[int, Manifest]] = {}
        self._differing = 0
        self._findings, self.samples = findings, 0
        self.formats: dict[str, None] = {}
        self.checked = {"structure"}

    def _open(self, file: File) -> Checks:
        """Closes the one before, since a set may have more shards than a process can hold open."""
        if file not in self._opened:
            self._opened.clear()
            try:
                self._opened[file] = file.open(self._deep)
            except DataError as error:
                self._opened[file] = error
        if isinstance(opened := self._opened[file], DataError):
            raise opened
        return opened

    def compare(self, files: list[File], origins: list[Any], scratch: str) -> None:
        """Check the files, and compare each dataset among them with the source."""
        try:
            datasets = datasets_of(files, self._open)
        except DataError as error:
            self.check(files)
            if not self._findings.of_file:
                self._findings.fail(error)
            self._findings.warnings.append(_NOT_COMPARED)
            return
        for stored in datasets:
            comparisons, self._differing = comparisons_of(stored, origins, self._options, scratch), 0
            self.check(list(stored.positions), comparisons)
            comparisons[0].report_differing(self._differing, self._findings)
            for comparison in comparisons:
                self._findings.warnings += comparison.warnings
                comparison.report_missing(self._findings)
            self.checked.add("source")

    def check(self, files: list[File], comparisons: Sequence[Comparison] = ()) -> None:
        findings, before = self._findings, self.samples
        with showing_progress(self._title, self._total(files), 0, self._options.quiet) as show:
            for file in files:
                findings.split, findings.file = file.split, file.location if self._names_files else None
                try:
                    self._check_file(file, comparisons, lambda: show(self.samples - before))
                except DataError as error:
                    findings.fail(error)
        findings.file = None

    def _total(self, files: list[File]) -> int | None:
        if all(file.listed for file in files):
            return sum(file.listed.samples for file in files if file.listed)
        try:
            return self._open(files[0]).source.length if len(files) == 1 else None
        except DataError:
            return None

    def _check_file(self, file: File, comparisons: Sequence[Comparison], show: Callable[[], None]) -> None:
        checks = self._open(file)
        self.formats[checks.source.format] = None
        checks.before(self._findings)
        if cause := self._unlike_its_set(file, checks.source):
            self._findings.fail(
                f"The shard {file.location} is damaged or from another set: {cause}. Copy the set again."
            )
        self._check_samples(file, checks, comparisons, show)
        if checks.has_checksums:
            self.checked.add("checksums")
        if self._deep:
            self.checked.add("decoding")

    def _unlike_its_set(self, file: File, source: Source) -> str | None:
        if file.listed is None:
            return None
        if (size := storage.stamp(file.origin)[0]) != file.listed.bytes:
            return f"it has {size:,} bytes, not {file.listed.bytes:,}"
        if source.length != file.listed.samples:
            return f"it has {counted(source.length or 0, 'sample')}, not {file.listed.samples:,}"
        if source.manifest is None:
            return "it has no manifest"
        append, first = self._manifest_of_set.setdefault(
            file.set_folder, (file.listed.append, source.manifest)
        )
        if file.listed.append != append and source.schema.extends(first.schema):
            # An append may add classes.
            first = replace(first, schema=source.schema)
            self._manifest_of_set[file.set_folder] = file.listed.append, first
        if (source.schema, source.manifest.options) != (first.schema, first.options):
            return "its fields or options differ from the first shard's"
        return None

    def _check_samples(
        self, file: File, checks: Checks, comparisons: Sequence[Comparison], show: Callable[[], None]
    ) -> None:
        source, before, all_counts = checks.source, self.samples, Counter[str]()
        compares = [comparison.of_file(file, source.schema) for comparison in comparisons]

        def check(indices: Indices, batch: Batch) -> _Outcome:
            counts = Counter[str]()
            faults = checks.samples(indices, batch, counts)
            differing: Faults = {}
            for compare in compares:
                differing |= compare(indices, batch, faults)
            faults |= differing
            bad = [(batch.keys[row], int(indices[row]), faults[row]) for row in sorted(faults)]
            return len(batch), bad, counts, len(differing)

        is_shareable = all(comparison.shareable for comparison in comparisons)
        workers = (self._options.workers or usable_cpus()) if is_shareable else 1
        most = _DECODES_AT_ONCE if checks.deep or comparisons else 4096
        try:
            for count, bad, counts, differing in scan(source, source.schema.names, check, workers, most):
                all_counts += counts
                self._differing += differing
                for key, index, reason in bad:
                    self._findings.fail_sample(key, file.start + index, reason)
                self.samples += count
                show()
        except DataError as error:
            self._findings.fail(f"Checking stopped after {counted(self.samples - before, 'sample')}. {error}")
        checks.after(self._findings, all_counts)
