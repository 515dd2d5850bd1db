"""The Dask engine: a task for each part, and one for the assembly."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from converter.errors import ConverterError, UsageError, require
from converter.jobs.cluster.assembling import assemble
from converter.jobs.cluster.folder import Job
from converter.jobs.cluster.working import work
from converter.options import Options


@contextmanager
def connected(options: Options) -> Iterator[Any]:
    """A Client, or None for the other engines. The user's own is left open."""
    if options.engine != "dask":
        yield None
        return
    distributed = require("distributed", "dask", "--engine dask")
    address = options.scheduler
    if address is None:
        try:
            address = distributed.default_client()
        except ValueError:
            address = os.environ.get("DASK_SCHEDULER_ADDRESS")
    if not address:
        raise UsageError("--engine dask needs a cluster. Give --scheduler ADDRESS, or create a Client first.")
    if not isinstance(address, str):
        yield address
        return
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConverterError(f"Cannot reach the Dask scheduler {address}: {error}. Check it.") from error
    with client:
        yield client


def slots(client: Any) -> int:
    """Enough parts that all threads have work until near the end."""
    return 4 * max(1, int(sum(client.nthreads().values())))


@contextmanager
def submitted(client: Any, job: Job, parts: list[int], options: Options) -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether all has ended, and raises the first error."""
    name = f"{job.id[:8]}{os.urandom(4).hex()}"
    # Dask runs as many tasks as it has threads, so each takes one CPU.
    futures = [
        client.submit(_work, job.location, part, options.workers or 1, key=(f"converter-work-{name}", part))
        for part in parts
    ]
    futures.append(client.submit(_assemble, job.location, *futures, key=f"converter-assemble-{name}"))

    def has_ended() -> bool:
        for part, future in zip([*parts, None], futures, strict=True):
            if future.status in ("error", "cancelled"):
                _raise(future, "The assembly" if part is None else f"Part {part}", job)
        return bool(futures[-1].status == "finished")

    try:
        yield has_ended
    finally:
        if client.status == "running":
            client.cancel(futures)


def _raise(future: Any, what: str, job: Job) -> None:
    try:
        future.result()
    except ConverterError:
        raise
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            raise
        raise ConverterError(
            f"{what} failed on Dask ({type(error).__name__}: {error}). Each worker needs converter, enough "
            f"memory, the source and {job.location}. The same command goes on with what is missing."
        ) from error


def _work(job: str, part: int, workers: int) -> None:
    work(job, part, workers=workers, quiet=True)


def _assemble(job: str, *parts: None) -> None:
    assemble(job, quiet=True)
