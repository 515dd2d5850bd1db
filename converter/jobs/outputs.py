"""The outputs of one conversion: one, or one for each split."""

from dataclasses import replace
from typing import Any

from converter.dataset.selection.overlap import same_files
from converter.dataset.view import Leaks, View, view_splits
from converter.errors import UsageError
from converter.jobs.plan import Plan, PlanFactory
from converter.jobs.targets import dest_of_split, names_splits
from converter.options import Options
from converter.readers.base import Source


def with_leak_warnings(factory: PlanFactory, dest: str) -> PlanFactory:
    """The same factory, whose plans warn of splits that are the same files, or that share duplicates."""
    if not names_splits(dest):
        return factory
    leaks, sources = Leaks(), dict[str, Source]()

    def make(*arguments: Any, **keywords: Any) -> Plan:
        plan = factory.make(*arguments, **keywords)
        if split := plan.options.split:
            source = sources[split] = plan.source
            if isinstance(source, View):
                source.compare(split, leaks)
            source.warnings = [*source.warnings, *same_files(sources, split)]
        return plan

    return replace(factory, make=make)


def outputs_of(origins: list[Any], dest: str, options: Options) -> dict[str, Options]:
    """Each DEST with its options: one for each split if `dest` holds `{split}`."""
    if not names_splits(dest):
        return {dest: options}
    splits = (
        [options.split]
        if options.split and options.val_share is None
        else view_splits(origins, options, in_columns=True)
    )
    if not splits:
        raise UsageError(
            "DEST holds {split}, but the source has no splits. Leave it out, or give --val-share."
        )
    return {dest_of_split(dest, split): options.replace(split=split) for split in splits}
