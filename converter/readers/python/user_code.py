"""Running the user's own code: in processes of its own, with seeded random numbers, and named when it fails.

It is kept out of the calling process, where a crash would name no sample, and where a file or a GPU that
it opens would be of no use to the workers that are forked later.
"""

from __future__ import annotations

import contextlib
import copy
import fcntl
import os
import random
import stat
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import numpy as np
import xxhash

from converter.errors import ConverterError
from converter.storage.cores import can_fork
from converter.storage.workers import WORKER_THREAD, Watch, Worker, flush_printing, outcome_of, started

Result = TypeVar("Result")

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(__file__) + os.sep)
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1", "TOKENIZERS_PARALLELISM": "false"}

_has_own_process = False
_turn = threading.RLock()


def can_run_in_process() -> bool:
    """Like a DataLoader, this forks beside the threads of a notebook or of Dask.

    Python code is fast only in processes, and those threads would draw from the seeded generators.
    """
    torch = sys.modules.get("torch")
    holds_gpu = torch is not None and torch.cuda.is_initialized()
    is_worker = threading.current_thread().name == WORKER_THREAD
    return not is_worker and not holds_gpu and can_fork(beside_threads=True)


def has_own_process() -> bool:
    return _has_own_process


def enter_own_process() -> None:
    """In a new fork. Thread pools do not survive one, and the workers already fill the cores."""
    global _has_own_process
    _has_own_process = True
    _unshare_file_positions()
    os.environ.update(_ONE_THREAD)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(0)


def _unshare_file_positions() -> None:
    """Forks share the position of each open file, so one's `seek` would move another's `read`."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
            is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
            if is_file and mode in (os.O_RDONLY, os.O_RDWR) and descriptor not in (1, 2):
                own = os.open(f"/proc/self/fd/{descriptor}", mode)
                os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, descriptor, os.get_inheritable(descriptor))
                os.close(own)


def run_in_process(task: Callable[[Watch], Result], key_of: Callable[[int], str]) -> Result:
    """The result of `task`, from a process of its own where that is possible."""
    with results_from_processes([lambda watch: [task(watch)]], key_of) as [results]:
        return next(results)


@contextlib.contextmanager
def results_from_processes(
    tasks: Sequence[Callable[[Watch], Iterable[Result]]], key_of: Callable[[int], str]
) -> Iterator[list[Iterator[Result]]]:
    """Each task's results as they come, from a process for each where that is possible.

    Take no more than a task gives. The processes end with the block.
    """
    if _has_own_process or not can_run_in_process():
        yield [iter(task(lambda row: None)) for task in tasks]
        return
    # NumPy imports this on first use, which would be once in each fork.
    np.random.get_state()
    with started([partial(_serve, task) for task in tasks], fork=True) as workers:
        yield [_results(worker, key_of) for worker in workers]
        for worker in workers:
            worker.connection.close()
        # Killed midway, the user's code might leave a file half written.
        for worker in workers:
            worker.stop(kill=False)


def _serve(task: Callable[[Watch], Iterable[Any]], connection: Connection, watch: Watch) -> None:
    def send_results() -> None:
        for result in task(watch):
            connection.send((result, None))

    enter_own_process()
    if error := outcome_of(send_results):
        connection.send((None, error))


def _results(worker: Worker, key_of: Callable[[int], str]) -> Iterator[Any]:
    while True:
        try:
            result, error = worker.connection.recv()
        except (EOFError, OSError):
            raise crash(worker.stop(), f"at sample {key_of(worker.row)!r}") from None
        if isinstance(error, MemoryError):
            raise ConverterError(
                f"Memory ran out at sample {key_of(worker.row)!r}. Give your code more memory."
            )
        if error:
            raise error
        yield result


def crash(ending: str, whereabouts: str) -> ConverterError:
    return ConverterError(
        f"A worker {ending} {whereabouts}, while it ran your code. If memory ran out, give fewer --workers; "
        "if it happens there again, fix the code or leave that sample out with --exclude-keys."
    )


@contextlib.contextmanager
def taking_turns() -> Iterator[None]:
    """Threads share the random generators, so one at a time may seed them. The caller gets its own back."""
    if _has_own_process:
        yield
        flush_printing()
        return
    with _turn:
        torch = sys.modules.get("torch")
        states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            if torch:
                torch.set_rng_state(states[2])


def seed_generators(purpose: str, seed: int, position: int, own: Sequence[Any] = (), salt: str = "") -> None:
    """Seed the global generators of Python, NumPy and PyTorch for one sample, and the code's `own`."""
    for place, generator in enumerate(own):
        _seed(generator, xxhash.xxh64_intdigest(f"{purpose} {seed} {position} {place} {salt}".encode()))
    number = xxhash.xxh32_intdigest(f"{purpose} {seed} {position}".encode())
    random.seed(number)
    if opencv := sys.modules.get("cv2"):
        opencv.setRNGSeed(number >> 1)
    np.random.seed(number)
    if torch := sys.modules.get("torch"):
        # torch.manual_seed would note a stack trace for each kind of device that is not in use.
        torch.default_generator.manual_seed(number)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(number)


def _seed(generator: Any, number: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(number).state
    elif isinstance(generator, np.random.RandomState):
        generator.seed(divmod(number, 1 << 32))
    elif hasattr(generator, "manual_seed"):
        generator.manual_seed(number)
    else:
        generator.seed(number)


def state_of(generators: Sequence[Any]) -> str:
    """A digest of what these generators would draw. The global ones do not count."""
    torch = sys.modules.get("torch")
    shared = random.random.__self__, np.random.random.__self__, torch and torch.default_generator  # type: ignore[attr-defined]
    own = [each for each in generators if all(each is not other for other in shared)]
    return xxhash.xxh64_hexdigest(repr(list(map(_next_number, own))).encode())


def _next_number(generator: Any) -> Any:
    if hasattr(generator, "manual_seed"):
        return generator.initial_seed()
    return copy.deepcopy(generator).random()


def is_library(file: str | None) -> bool:
    """Whether a source file is installed, and so not one that the user edits."""
    return not file or file.startswith((*_LIBRARY_FOLDERS, "<frozen")) or f"-packages{os.sep}" in file


def described(error: BaseException) -> str:
    """An exception, with the last line of the user's own that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((each for each in reversed(frames) if not is_library(each.filename)), frames[-1])
    return f"{type(error).__name__}: {error} ({os.path.basename(frame.filename)}, line {frame.lineno})"
