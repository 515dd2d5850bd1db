"""Progress on standard error: a bar on a terminal, and now and then a line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from converter.errors import printable
from converter.jobs.report import in_time

_LOG_SECONDS = 10


@contextmanager
def showing_progress(
    title: str, total: int | None, done: int, quiet: bool
) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the number done so far. It starts no thread, so workers can fork."""
    if quiet or sys.stderr is None:
        yield lambda now_done: None
        return
    started = shown = time.monotonic()
    is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
    with (_bar if is_live else _lines)(printable(title), total) as show:

        def update(now_done: int) -> None:
            nonlocal shown
            now = time.monotonic()
            if now - shown >= (0.1 if is_live else _LOG_SECONDS):
                shown = now
                show(now_done, _status(now_done, total, (now_done - done) / (now - started)))

        yield update


def _status(done: int, total: int | None, rate: float) -> str:
    if total is None:
        return f"{done:,} samples, {rate:,.0f}/s"
    left = f", {in_time((total - done) / rate)} left" if rate else ""
    return f"{done:,} of {total:,} samples, {rate:,.0f}/s{left}"


@contextmanager
def _lines(title: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    yield lambda done, status: print(f"{title}: {status}", file=sys.stderr, flush=True)


@contextmanager
def _bar(title: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(30),
        TextColumn("{task.fields[status]}"),
    )
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(title, total=total, status="")
        yield lambda done, status: bar.update(task, completed=done, status=status, refresh=True)
