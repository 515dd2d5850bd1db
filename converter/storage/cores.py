"""How many CPUs and open files this process may use, and how it may fork to use them."""

import contextlib
import math
import os
import resource
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path


def can_fork(beside_threads: bool = False) -> bool:
    # A lock that another thread holds at the fork would stay locked for ever in the child.
    # The idle monitor that tqdm's bars leave behind holds none that a worker takes. Nor do fsspec's event
    # loop and its look-ups of host names: they rest unless a thread waits for them, and a fork gets its own.
    threads = [
        thread
        for thread in threading.enumerate()
        if type(thread).__name__ != "TMonitor" and not thread.name.startswith(("fsspecIO", "asyncio_"))
    ]
    uses_tbb = "numba.np.ufunc.tbbpool" in sys.modules
    return (
        sys.platform == "linux"
        and (beside_threads or len(threads) == 1)
        and not (uses_tbb and tbb_would_hang())
    )


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Take Ctrl-C and SIGTERM only after the block. It starts a process or a thread.

    Python drops an exception that is raised in a fork's hooks, and a half-started thread cannot be joined.
    Blocking the signals would not do: a library's own thread would receive them in our place.
    """
    received: list[int] = []
    handlers = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    handlers[number] = handler
                    signal.signal(number, lambda number, frame: received.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def open_file_share() -> int:
    """How many files each of these may hold open: reads in flight, open sources, and workers' pipes."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(2, (1 << 16 if limit == resource.RLIM_INFINITY else limit) // 4)


def tbb_would_hang() -> bool:
    """On one CPU, numba's TBB pool, which FFCV starts, never lets a process exit that has forked."""
    return _cpus_by_affinity() == 1


def _cpus_by_affinity() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cpus() -> int:
    """The CPUs that this process may use, by its affinity and the quotas of its control groups."""
    quotas = cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return min([_cpus_by_affinity(), *map(math.ceil, quotas)])


def cgroup_quotas(membership: Path, mount: Path) -> Iterator[float]:
    """The CPU quota of each control group, version 1 or 2, that this process is in or below."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for level in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):
                text = " ".join((mount / controllers / level / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
