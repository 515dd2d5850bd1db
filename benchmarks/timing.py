"""Timing whole commands in turn, and measuring their memory."""

import contextlib
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

from benchmarks.inputs import Inputs

Job = TypeVar("Job")
Run = Callable[[], float]
"""Does a job once and gives its seconds."""


@dataclass
class Bench:
    inputs: Inputs
    out: Path
    """On a tmpfs, and emptied before each run."""
    workers: int
    repeats: int
    is_trial: bool = False
    """Whether it only checks that the benchmark runs. Nearly all its time is then the start of processes."""

    def jobs(self, alike: Sequence[Job]) -> Sequence[Job]:
        return alike[:1] if self.is_trial else alike

    def memory_run(self, command: Sequence[Any]) -> dict[str, float]:
        """For a command that is timed as well."""
        return {"rss": 0, "pss": 0} if self.is_trial else self.peak_memory(command)

    def clear(self) -> None:
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir(parents=True)

    def touch_free_memory(self) -> None:
        """A hypervisor takes idle pages back, and the first tool to need them would pay for their return."""
        scratch, zeros = self.out / "zeros", bytes(150_000)
        with scratch.open("wb") as file:
            file.writelines([zeros] * self.inputs.web_images)
        scratch.unlink()

    def command(self, *arguments: Any) -> list[Any]:
        return [Path(sys.executable).with_name("converter"), *arguments]

    def convert(self, source: str | Path, dest: str | Path, *options: str, workers: int = 0) -> list[Any]:
        return self.command(
            "convert", source, self.out / dest, "--workers", str(workers or self.workers), *options
        )

    def script(self, module: str, *arguments: Any) -> list[Any]:
        return [sys.executable, "-m", f"benchmarks.{module}", *arguments, "--workers", str(self.workers)]

    def alternate(self, runs: Mapping[str, Run]) -> dict[str, dict[str, Any]]:
        """For each run: the median of its seconds, all of them, and the size of its largest output."""
        results: dict[str, dict[str, Any]] = {name: {"runs": []} for name in runs}
        for _ in range(1 if self.is_trial else self.repeats):
            for name, run in runs.items():
                self.clear()
                self.touch_free_memory()
                results[name]["runs"].append(round(run(), 3))
                results[name]["bytes"] = max(map(_size, self.out.iterdir()), default=0)
        self.clear()
        for name, result in results.items():
            result["seconds"] = statistics.median(result["runs"])
            print(f"  {name}: {result}", flush=True)
        return results

    def peak_memory(self, command: Sequence[Any], clear: bool = True, **options: Any) -> dict[str, float]:
        """The peak over all of a command's processes. It has its own run, since looking costs time."""
        if clear:
            self.clear()
        started = time.perf_counter()
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
        resident = proportional = 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                usage = [each.memory_full_info() for each in (process, *process.children(recursive=True))]
                resident = max(resident, sum(each.rss for each in usage))
                proportional = max(proportional, sum(each.pss for each in usage))
            time.sleep(min(0.2, 0.01 + (time.perf_counter() - started) / 50))
        if process.returncode:
            raise RuntimeError(f"{command} failed")
        return {"rss": resident, "pss": proportional, "seconds": round(time.perf_counter() - started, 2)}


def _size(path: Path) -> int:
    return sum(map(_size, path.iterdir())) if path.is_dir() else path.stat().st_size


def output_of(command: Sequence[Any], **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def timed(command: Sequence[Any], **options: Any) -> Run:
    def run() -> float:
        started = time.perf_counter()
        output_of(command, **options)
        return time.perf_counter() - started

    return run


def self_timed(command: Sequence[Any], **options: Any) -> Run:
    """For a command whose last line is the seconds that count."""
    return lambda: float(output_of(command, **options).split()[-1])
