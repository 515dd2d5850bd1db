"""`converter.verify`: is a dataset whole, do its loaders read it right, and does it match its source?"""

from __future__ import annotations

import tempfile
import time
from typing import Any

from typing_extensions import Unpack

from converter.dataset.view import as_origins
from converter.errors import DataError
from converter.options import OPEN_OPTIONS, OPTIONS, VERIFY_OPTIONS, Options, flag, listing_options
from converter.options.keywords import VerifyKeywords
from converter.reports.verify.files import File, expanded, files_of, is_missing
from converter.reports.verify.result import Findings, Problem, Verification
from converter.reports.verify.run import Verifier

__all__ = ["Problem", "Verification", "verify"]

_ALWAYS_USED = ("from_", "encoding", "allow_outside_paths", "workers", "quiet")
_STEPS = ("structure", "checksums", "decoding", "source")


@listing_options(VERIFY_OPTIONS)
def verify(
    path: Any, *, deep: bool = False, source: Any = None, **options: Unpack[VerifyKeywords]
) -> Verification:
    """Read every sample of `path`. Damage is reported, not raised.

    `path` is anything that `convert` reads, a brace pattern, or a list of several. `deep` decodes every
    image. `source` is what `path` was made from, to compare it with. The options then apply to `source`,
    and take the place of those that `path` records. Otherwise they say how to read `path`.
    """
    started, parsed, origins = time.perf_counter(), Options.parse(options), as_origins(path)
    location = origins[0] if len(origins) == 1 and isinstance(origins[0], str) else None
    origins = expanded(origins)
    if all(map(is_missing, origins)):
        raise DataError(f"{location or origins[0]} does not exist. Check the path.")
    files, findings = [], Findings()
    for origin in origins:
        try:
            files += files_of(origin, parsed if source is None else Options())
        except DataError as error:
            findings.fail(error)
    if unused := _unused(parsed, files, source is not None):
        findings.warnings.append(f"These options have no effect here: {', '.join(unused)}.")

    names_files = len(origins) > 1 or any(file.listed for file in files)
    run = Verifier(location or "verify", deep, parsed, findings, names_files)
    if source is None:
        run.check(files)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            run.compare(files, as_origins(source), scratch)
    return Verification(
        location,
        "+".join(run.formats) or None,
        run.samples,
        findings.damaged,
        (*findings.of_file, *findings.of_samples),
        tuple(dict.fromkeys(findings.warnings)),
        tuple(step for step in _STEPS if step in run.checked),
        time.perf_counter() - started,
    )


def _unused(options: Options, files: list[File], has_source: bool) -> list[str]:
    """They are not refused, so that all the options of a conversion can be passed on."""
    used: tuple[str, ...] = OPEN_OPTIONS
    if has_source:
        used = VERIFY_OPTIONS
    elif all(file.is_whole for file in files):
        used = ()
    return [flag(name) for name in options.given(*OPTIONS) if name not in (*used, *_ALWAYS_USED)]
