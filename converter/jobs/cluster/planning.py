"""`converter.plan`."""

from __future__ import annotations

import json
import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from converter import storage
from converter.dataset.view import as_origins
from converter.errors import OutputError, UsageError
from converter.jobs.cluster.cuts import cut, share_out_shards
from converter.jobs.cluster.folder import Job, JobOutput, listing_checksum
from converter.jobs.cluster.pieces import remove_pieces
from converter.jobs.cluster.shuffling import Shuffling
from converter.jobs.cluster.status import JobStatus, status_of
from converter.jobs.local import explaining_failed_writes, staging_for, warn
from converter.jobs.outputs import outputs_of, with_leak_warnings
from converter.jobs.parts import Span
from converter.jobs.plan import Plan, PlanFactory, differences
from converter.jobs.shards.bounds import shard_bounds
from converter.jobs.space import check_room, check_room_for_file, room_for_shards
from converter.jobs.targets import check_apart, targets_of
from converter.options import (
    ENGINE,
    JOB,
    NOT_PATHS,
    OPTIONS,
    PLAN_OPTIONS,
    Options,
    listing_options,
    names_in,
    parse_for,
)
from converter.options.keywords import PlanKeywords
from converter.process.mapping.opened_files import LOG
from converter.storage.writing import remove, write_file


@listing_options(PLAN_OPTIONS)
def plan(source: Any, dest: str | os.PathLike[str], **options: Unpack[PlanKeywords]) -> JobStatus:
    """List `source` once, and cut its conversion into `parts` in the folder `job`.

    The other options are those of `convert`. Any machine that reaches the source and the job folder can
    then call `work` for a part, and `assemble` writes `dest`. A repeated call keeps the finished parts,
    unless the source or an option has changed.
    """
    parsed = parse_for("converter.plan", PLAN_OPTIONS, options)
    dest = os.fsdecode(dest)
    job, _ = make_job(
        as_origins(source, parsed.map is not None), dest, parsed, with_leak_warnings(PlanFactory(), dest)
    )
    return status_of(job)


def make_job(
    origins: list[Any], dest: str, options: Options, factory: PlanFactory, least_parts: int = 1
) -> tuple[Job, list[Plan]]:
    if factory.settings is None or not all(isinstance(origin, str) for origin in origins):
        raise UsageError(
            "Other machines cannot reach a Python object. Save it and give its path, or convert it here. "
            "A list of paths or ids can be a text file, with --from items."
        )
    sources, dest = list(map(storage.absolute, origins)), storage.absolute(dest)
    location = storage.absolute(options.job or _default_location(dest)).rstrip("/")
    count, options = options.parts, _portable(options)
    with explaining_failed_writes(location):
        old = _earlier_job(location, dest)
        outputs = outputs_of(sources, dest, options)
        if old is None:
            _check_replaceable(list(outputs), options)
        shuffling = Shuffling()
        make = partial(factory.make, scratch=tempfile.gettempdir(), reorder=shuffling)
        plans = [_checked(make(sources, one, its_options), location) for one, its_options in outputs.items()]
        listings = [each.source.listing() for each in plans]
        described = list(map(_described, plans, listings))
        job = Job(location, sources, dest, options, (factory.name, factory.settings), described, [])
        changes = _changes(old, job) if old else []
        goes_on = old is not None and not changes and _has_the_cuts(old, count)
        if old and goes_on:
            kept = [
                replace(new, beside_dest=its.beside_dest)
                for new, its in zip(described, old.outputs, strict=True)
            ]
            job = replace(job, outputs=kept, parts=old.parts)
        if old and not goes_on:
            _end_assembly(old)
        if old and not (goes_on and job.assembly()):
            _check_replaceable(list(outputs), options)
        if not goes_on:
            if changes and storage.exists(job.at("parts")):
                warn([f"The unfinished work in {location} is discarded: {'; '.join(changes)}."])
            job = _with_parts(job, plans, count, least_parts)
            if old:
                remove(old.at("assembled.json"))
                remove_pieces(old, are_published=False)
                remove(old.at(LOG))
            _check_room(plans, location, sum(each.copy_bytes for each in shuffling.sources))
        warn(dict.fromkeys(warning for each in plans for warning in each.warnings))
        for number, listing in enumerate(listings):
            if listing is not None:
                write_file(job.at(f"listing-{number}"), listing)
        job.save()
    return job, plans


def _with_parts(job: Job, plans: list[Plan], count: int | None, least: int) -> Job:
    if not job.makes_shards:
        return replace(job, parts=cut(plans, count, least))
    parts = share_out_shards(plans, [output.shard_bounds for output in job.outputs], count, least)
    if not parts[-1]:
        warn(
            [
                f"Each shard is written by one task, so only {sum(map(bool, parts)):,} of the {len(parts):,} "
                "parts have work. A smaller --shard-size gives work to all."
            ]
        )
    outputs = [replace(output, beside_dest=_is_out_of_reach(output.dest, job)) for output in job.outputs]
    return replace(job, outputs=outputs, parts=parts)


def _is_out_of_reach(dest: str, job: Job) -> bool:
    """Whether a file cannot be renamed from the job folder to DEST's disk. Only trying tells."""
    if storage.is_url(dest) or storage.is_url(job.location):
        return not storage.is_url(dest)
    here, there = (
        _existing_folder(job.location),
        _existing_folder(os.path.dirname(targets_of(dest, job.options).dest)),
    )
    with (
        tempfile.TemporaryDirectory(prefix=".", dir=here) as origin,
        tempfile.TemporaryDirectory(prefix=".", dir=there) as goal,
    ):
        Path(origin, "probe").touch()
        try:
            os.rename(Path(origin, "probe"), Path(goal, "probe"))
        except OSError:
            return True
    return False


def _existing_folder(location: str) -> Path:
    return next(filter(Path.exists, (Path(location), *Path(location).parents)))


def _default_location(dest: str) -> str:
    """Hidden, beside DEST or beside the first folder that `{split}` names."""
    head, split, tail = dest.rstrip("/").partition("{split}")
    folder, _, name = head.rpartition("/")
    return f"{folder}/.{name}{'splits' if split else ''}{tail.replace('/', '.')}.job.partial"


def _portable(options: Options) -> Options:
    """The options as any machine, in any working folder, must understand them."""
    plain = {name: value for name, value in options.to_json().items() if name not in names_in(JOB, ENGINE)}
    plain.pop("quiet", None)
    if options.map is not None:
        from converter.process.mapping.function import importable_name

        plain["map"] = importable_name(options.map)
    for name in [name for name in plain if OPTIONS[name].is_path]:
        # The others are words, such as `numeric`, or names on the Hub.
        if (
            isinstance(value := plain.get(name), str)
            and (name, value) not in NOT_PATHS
            and os.path.exists(value)
        ):
            plain[name] = storage.absolute(value)
    if options.labels:
        plain["labels"] = [
            storage.absolute(each) if os.path.exists(each) else each for each in options.labels
        ]
    return Options.parse(plain)


def _earlier_job(location: str, dest: str) -> Job | None:
    old = Job.find(location)
    if old is None and storage.exists(storage.join(location, "parts")):
        raise OutputError(f"{location} holds `parts` and is not a job folder. Choose another --job.")
    if old and old.dest != dest and storage.exists(old.at("parts")):
        raise OutputError(f"{location} holds the unfinished job for {old.dest}. Choose another --job.")
    return old


def _check_replaceable(dests: list[str], options: Options) -> None:
    for dest in dests:
        targets = targets_of(dest, options)
        staging = staging_for(targets, options.overwrite)
        with explaining_failed_writes(dest):
            staging.check_replaceable()
            staging.check_writable()


def _end_assembly(job: Job) -> None:
    """An interrupted assembly may have moved the old DEST away, and needs the job's uploads to end."""
    for output in job.outputs:
        staging = staging_for(targets_of(output.dest, job.options), job.options.overwrite)
        if staging.is_publishing or (staging.holds_work() and job.changed_files()):
            with staging:
                if staging.is_publishing:
                    staging.complete_publication()
                staging.remove()


def _checked(plan: Plan, location: str) -> Plan:
    if plan.source.length is None or plan.source.fingerprint is None:
        raise UsageError("This source can only be read once, from start to end. Convert it on one machine.")
    targets = targets_of(plan.dest, plan.options)
    check_apart(targets, plan.source.paths)
    if f"{location}/".startswith(f"{targets.dest}/"):
        raise UsageError(f"The job folder {location} would be replaced by DEST. Choose another --job.")
    return plan


def _described(plan: Plan, listing: bytes | None) -> JobOutput:
    identity = json.loads(json.dumps(plan.identity()))
    checksum = None if listing is None else listing_checksum(listing)
    return JobOutput(plan.dest, plan.options.split, identity, shard_bounds(plan), checksum)


def _changes(old: Job, new: Job) -> list[str]:
    changes = [
        change
        for before, now in zip(old.outputs, new.outputs, strict=False)
        for change in differences(before.identity, now.identity)
    ]
    were, are = ([(each.dest, each.shard_bounds) for each in job.outputs] for job in (old, new))
    if not changes and were != are:
        return ["the splits or the shards have changed"]
    return list(dict.fromkeys(changes)) or old.changed_files()


def _has_the_cuts(old: Job, count: int | None) -> bool:
    parts = len(old.parts)
    if count not in (None, parts) and storage.exists(old.at("parts")):
        raise UsageError(
            f"{old.location} has work in {parts} parts. Give --parts {parts} to go on with it, or delete it."
        )
    return count in (None, parts)


def _check_room(plans: list[Plan], location: str, copy_bytes: float) -> None:
    """`copy_bytes` are those of the copy that shuffling puts into the job folder."""
    for each in plans:
        dest = targets_of(each.dest, each.options).dest
        if not storage.is_url(dest):
            if each.options.shard_size:
                room_for_shards(each, _existing_folder(dest), [Span(0, each.source.length or 0)])
            else:
                check_room_for_file(each, _existing_folder(dest))
        if not storage.is_url(location) and not each.options.shard_size:
            check_room(each, _existing_folder(location), lambda guess: guess.work_bytes + copy_bytes)
        elif not storage.is_url(location) and copy_bytes:
            check_room(each, _existing_folder(location), lambda guess: copy_bytes)
