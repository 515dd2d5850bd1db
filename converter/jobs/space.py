"""Refusing to start on a disk that is plainly too small."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from converter import storage
from converter.errors import OutputError
from converter.jobs.estimate import THOROUGH, Estimate, estimate
from converter.jobs.parts import Span
from converter.jobs.plan import Plan
from converter.jobs.report import in_units

_SMALLER_IMAGES = "store smaller images (--max-side, --image-format jpeg)"


def check_room(
    plan: Plan, folder: Path, need: Callable[[Estimate], float], within: Span | None = None
) -> tuple[Estimate, int] | None:
    """Where room is ample, one sample settles it. Returns the estimate and the free bytes, if known."""
    usage = shutil.disk_usage(folder)
    # Some network and FUSE file systems report no size at all.
    # Trying a download would fetch its images twice.
    if not plan.source.length or not usage.total or plan.options.download:
        return None
    for tries, margin in ((1, 10.0), (16, 2.0), (THOROUGH, 0.9)):
        guess = estimate(plan, tries, within)
        if need(guess) * margin <= usage.free:
            return guess, usage.free
    place = folder if storage.is_url(plan.dest) else "its disk"
    raise OutputError(
        f"{plan.dest} needs about {in_units(need(guess))} more, and {place} has "
        f"{in_units(usage.free)} free. {_remedy(plan)}"
    )


def _remedy(plan: Plan) -> str:
    is_remote = storage.is_url(plan.dest)
    usual = f"Free some space, choose another {'TMPDIR' if is_remote else 'disk'}, or {_SMALLER_IMAGES}."
    if plan.options.shard_size:
        return f"{usual} Smaller shards need less." if is_remote else usual
    if is_remote:
        return f"{usual} With --shard-size only the shards in hand take room here."
    if plan.writer.copies_samples:
        way_out = "A .tar" if plan.writer.is_folder else "--shard-size"
        return f"This format is made from a working copy of the same size. {way_out} avoids that. {usual}"
    return usual


def check_room_for_file(plan: Plan, folder: Path, share_left: float = 1.0) -> None:
    check_room(plan, folder, lambda guess: guess.work_bytes * share_left + guess.finish_bytes)


def room_for_shards(plan: Plan, folder: Path, spans: Sequence[Span], written: int = 0, most: int = 1) -> int:
    """How many shards, up to `most`, may be in hand at once while `spans` are converted into `folder`.

    `written` bytes of them are there already.
    """
    length, size = plan.source.length or 1, plan.options.shard_size
    samples = sum(span.stop - span.start for span in spans)
    is_sent = storage.is_url(plan.dest)

    def while_open(guess: Estimate) -> float:
        """What a shard takes only until it is finished."""
        share = size / length if isinstance(size, int) else int(str(size)[:-1]) / max(guess.bytes, 1)
        staying = 0 if is_sent else guess.lasting_bytes
        return min(share, samples / length) * (guess.work_bytes + guess.finish_bytes - staying)

    def lasting(guess: Estimate) -> float:
        return (0 if is_sent else guess.lasting_bytes * samples / length) - written

    found = check_room(
        plan, folder, lambda guess: lasting(guess) + while_open(guess), Span(spans[0].start, spans[-1].stop)
    )
    if found is None:
        return most
    guess, free = found
    # Shards differ, and the estimate may rest on few samples.
    return max(1, min(most, int((free - lasting(guess)) / max(2 * while_open(guess), 1))))
