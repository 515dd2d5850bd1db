"""`converter.verify`: is a dataset whole, do its loaders read it right, and does it match its source?"""

from __future__ import annotations

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from converter import storage
from converter.cores import usable_cpus
from converter.errors import DataError, UsageError
from converter.jobs.progress import showing_progress
from converter.options import Options
from converter.readers import list_splits
from converter.readers.detect import detect_format
from converter.records import Batch, Indices
from converter.reports.scanning import scan
from converter.reports.verify.beton import BetonChecks
from converter.reports.verify.checks import Checks
from converter.reports.verify.compare import Comparison
from converter.reports.verify.recordio import RecordIOChecks
from converter.reports.verify.result import Findings, Problem, Verification
from converter.views import as_origins, open_view
from converter.wording import counted

__all__ = ["Problem", "Verification", "verify"]

_CHECKS: dict[str, Callable[[str, bool], Checks]] = {"beton": BetonChecks, "recordio": RecordIOChecks}
_FORMAT_OF_SUFFIX = {".beton": "beton", ".rec": "recordio"}
_DECODES_AT_ONCE = 64

_Outcome = tuple[int, list[tuple[str, int, str]], Counter[str], int]
"""How many were checked; each bad one's key, position and fault; what was noted; and how many differ."""


def verify(path: Any, *, deep: bool = False, source: Any = None, **options: Any) -> Verification:
    """Read every sample of `path`, which is anything that `convert` reads. Damage is reported, not raised.

    `deep` decodes every image. `source` is what `path` was made from, to compare it with; the options that
    choose fields and samples then apply to `source`, and otherwise to `path`.
    """
    started, parsed = time.perf_counter(), Options.parse(options)
    (origin, *more), findings = as_origins(path), Findings()
    if more:
        raise UsageError("verify takes one dataset at a time.")
    location = origin if isinstance(origin, str) else None
    if location and not location.startswith("hf://") and not storage.exists(location):
        raise DataError(f"{location} does not exist. Check the path.")
    checked, samples, format = {"structure": None}, 0, None
    with tempfile.TemporaryDirectory() as scratch:
        for checks in _opened(origin, parsed if source is None else Options(), deep, findings):
            format = checks.source.format
            checks.before(findings)
            comparison = (
                None if source is None else Comparison(checks, location, as_origins(source), parsed, scratch)
            )
            samples += _check_samples(checks, comparison, parsed, location or "verify", findings)
            if comparison:
                findings.warnings += comparison.warnings
                comparison.report_missing(findings)
            steps = {"checksums": checks.has_checksums, "decoding": deep, "source": comparison}
            checked |= {step: None for step, was_done in steps.items() if was_done}
    problems = (*findings.of_file, *findings.of_samples)
    warnings = tuple(dict.fromkeys(findings.warnings))
    seconds = time.perf_counter() - started
    return Verification(
        location, format, samples, findings.damaged, problems, warnings, tuple(checked), seconds
    )


def _opened(origin: Any, options: Options, deep: bool, findings: Findings) -> Iterator[Checks]:
    """The checks of each split. What cannot be opened is a finding."""
    try:
        format = _format_of(origin, options)
        if format in _CHECKS:
            yield _CHECKS[format](origin, deep)
            return
        splits = [options.split] if options.split else list_splits(origin, options)
        for split in [*splits] if splits else (None,):
            findings.split = split if len(splits) > 1 else None
            yield Checks(open_view([origin], options.replace(split=split)), deep)
    except DataError as error:
        findings.fail(error)


def _format_of(origin: Any, options: Options) -> str:
    try:
        return detect_format(origin, options.from_)
    except DataError:
        # Damage to its first bytes hides a file's format. Its own reader can say more.
        for suffix, format in _FORMAT_OF_SUFFIX.items():
            if str(origin).lower().endswith(suffix):
                return format
        raise


def _check_samples(
    checks: Checks, comparison: Comparison | None, options: Options, title: str, findings: Findings
) -> int:
    source, done, all_noted, all_differing = checks.source, 0, Counter[str](), 0

    def check(indices: Indices, batch: Batch) -> _Outcome:
        noted = Counter[str]()
        faults = checks.samples(indices, batch, noted)
        differing = comparison.samples(indices, batch, faults) if comparison else {}
        faults |= differing
        bad = [(batch.keys[row], int(indices[row]), faults[row]) for row in sorted(faults)]
        return len(batch), bad, noted, len(differing)

    is_shareable = comparison is None or comparison.shareable
    workers = (options.workers or usable_cpus()) if is_shareable else 1
    most = _DECODES_AT_ONCE if checks.deep or comparison else 4096
    with showing_progress(title, source.length, 0, options.quiet) as show:
        try:
            for count, bad, noted, differing in scan(source, source.schema.names, check, workers, most):
                all_noted += noted
                all_differing += differing
                for key, index, reason in bad:
                    findings.fail_sample(key, index, reason)
                show(done := done + count)
        except DataError as error:
            findings.fail(f"Checking stopped after {counted(done, 'sample')}. {error}")
    checks.after(findings, all_noted)
    if comparison:
        comparison.report_differing(all_differing, findings)
    return done
