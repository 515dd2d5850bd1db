"""Saying what a conversion would do."""

from converter.errors import UsageError
from converter.jobs.estimate import THOROUGH, estimate
from converter.jobs.local import warn
from converter.jobs.plan import Plan
from converter.jobs.report import Report


def dry_run(plan: Plan) -> Report:
    if plan.source.length is None:
        raise UsageError("A dry run needs the number of samples, and an iterable has none. Pass a sequence.")
    guess = estimate(plan, THOROUGH)
    warnings = list(dict.fromkeys(plan.warnings))
    if guess.rejects:
        key, reason = guess.rejects[0]
        stops = " The run would stop there, unless you give --on-error skip." * (
            plan.options.on_error == "stop"
        )
        warnings.append(
            f"{len(guess.rejects):,} of the samples tried are bad. The first, '{key}': {reason}.{stops}"
        )
    warn(warnings)
    return Report(
        dest=plan.dest,
        format=plan.writer.format,
        schema=plan.writer.schema,
        samples=guess.samples,
        skipped=guess.bad,
        bytes=guess.bytes,
        seconds=guess.seconds,
        ignored_files=plan.source.ignored_files,
        account=plan.source.account,
        counts=guess.counts,
        warnings=tuple(warnings),
        decisions=tuple(plan.decisions),
        dry_run=True,
    )
