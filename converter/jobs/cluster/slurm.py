"""The Slurm engine: job arrays for the parts, and a job that assembles once they have ended."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from converter import storage
from converter.errors import ConverterError, UsageError
from converter.jobs.cluster.folder import Job, runs
from converter.jobs.cluster.status import status_of
from converter.jobs.local import warn
from converter.options import Options
from converter.schema.manifest import fingerprint

_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
}
"""A task in any other state may still run."""
_HELD = ("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD")
_FLAGS = {
    "partition": "partition",
    "account": "account",
    "time": "time",
    "memory": "mem",
    "cpus": "cpus-per-task",
}
_MOST_FAILED_LOOKS = 10


class _SlurmTask(NamedTuple):
    job: str
    part: int | None
    """None for the assembly."""
    is_pending: bool
    remedy: str
    """The command without which it will not go on, if there is one."""


def check_available() -> None:
    for program in ("sbatch", "squeue", "scontrol", "scancel"):
        if shutil.which(program) is None:
            raise UsageError(
                f"--engine slurm needs {program}, which is not on PATH. Run this on a login node."
            )


class SlurmQueue:
    """A job's tasks. They are known by their names in the queue, so nothing is lost if this process dies."""

    def __init__(self, job: Job, options: Options) -> None:
        self._job, self._options = job, options
        self._name = f"converter-{fingerprint([job.location, job.id])[:10]}"
        self._logs = os.path.abspath(f"{self._name}-logs") if storage.is_url(job.location) else job.at("logs")
        self._failed_looks = 0
        self._advised: set[str] = set()
        try:
            self._flags = [word for flags in options.sbatch for word in shlex.split(flags)]
        except ValueError as error:
            raise UsageError(f"--sbatch cannot be split into flags: {error}.") from None

    def submit(self, parts: list[int]) -> list[str]:
        """Submit those of the parts that are not in the queue, and the assembly. Returns all job ids."""
        os.makedirs(self._logs, exist_ok=True)
        tasks = self._tasks()
        awaited = list(dict.fromkeys(task.job for task in tasks if task.part is not None))
        # A task may have finished its part between the caller's look and that at the queue.
        state = status_of(self._job)
        missing = sorted(set(parts).intersection(state.unfinished).difference(task.part for task in tasks))
        limit = array_limit(_run("scontrol", "show", "config")) if missing else 1
        for block, group in groupby(missing, lambda part: part // max(limit, 1)):
            offset = block * max(limit, 1)
            array = [f"--array={','.join(runs(part - offset for part in group))}"] if limit else []
            awaited.append(self._sbatch(str(offset), self._work_command(offset), array))
        assemblies = [task for task in tasks if task.part is None]
        if assemblies and not missing:
            return [*awaited, assemblies[0].job]
        if waiting := [task.job for task in assemblies if task.is_pending]:
            _run("scancel", *waiting)
        # After `afterok` and one failed task, it would wait for ever. This way it runs, and names the parts.
        after = [f"--dependency=afterany:{':'.join(awaited)}"] if awaited else []
        return [*awaited, self._sbatch("assemble", self._command("assemble"), after)]

    def has_ended(self) -> bool:
        try:
            tasks = self._tasks()
        except ConverterError:
            # A busy controller times out now and then.
            self._failed_looks += 1
            if self._failed_looks > _MOST_FAILED_LOOKS:
                raise
            return False
        self._failed_looks = 0
        return not tasks

    def check_success(self) -> None:
        state = status_of(self._job)
        if state.assembled:
            return
        cause = state.what_is_left if state.unfinished else f"the assembly failed. {self._last_words()}"
        raise ConverterError(
            f"Slurm's tasks have ended, but {cause} The logs are in {self._logs}. "
            "The same command submits what is missing."
        )

    def _last_words(self) -> str:
        logs = sorted(Path(self._logs).glob("assemble-*.log"), key=os.path.getmtime)
        return logs[-1].read_text(errors="replace").strip().rpartition("\n")[2] if logs else ""

    def _tasks(self) -> list[_SlurmTask]:
        # Asked for certain states, squeue would hide a task that is also held or stopped.
        listed = _run(
            "squeue", "-h", "-r", "-a", f"--user={os.getuid()}", "--states=all", "-o", "%F %K %T %j %r"
        )
        tasks = []
        for job, index, state, kind, reason in re.findall(
            rf"^(\d+) (\S+) (\S+) {self._name}-(\w+) (.*)$", listed, re.M
        ):
            if state not in _ENDED:
                part = int(kind) + (int(index) if index.isdigit() else 0) if kind.isdigit() else None
                is_pending = state == "PENDING" or state in _HELD
                tasks.append(_SlurmTask(job, part, is_pending, _remedy(job, state, reason)))
        new = sorted({task.remedy for task in tasks if task.remedy} - self._advised)
        warn(f"Slurm has held or stopped a task, and the job waits for it. To go on: {each}" for each in new)
        self._advised.update(new)
        return tasks

    def _command(self, name: str) -> str:
        return shlex.join([sys.executable, "-m", "converter", name, self._job.location])

    def _work_command(self, offset: int) -> str:
        command = f'{self._command("work")} --part "$(({offset} + ${{SLURM_ARRAY_TASK_ID:-0}}))"'
        # Not every cluster confines a task to the CPUs that it was given.
        return command + ' --workers "${SLURM_CPUS_ON_NODE:-1}"' * (self._job.options.workers is None)

    def _sbatch(self, kind: str, command: str, own_flags: list[str]) -> str:
        flags = [
            f"--{flag}={value}" for name, flag in _FLAGS.items() if (value := getattr(self._options, name))
        ]
        log = "assemble-%j.log" if kind == "assemble" else f"parts-from-{kind}-%a.log"
        output = f"{self._logs.replace('%', '%%')}/{log}"
        if "\\" in output:
            # Slurm cannot name such a file.
            output = os.devnull
            command += f' >>{shlex.quote(self._logs)}/{kind}-"$SLURM_JOB_ID".log 2>&1'
        answer = _run(
            "sbatch",
            *("--requeue", "--nodes=1", "--ntasks=1", "--open-mode=append", f"--output={output}"),
            *flags,
            *self._flags,
            *("--parsable", f"--job-name={self._name}-{kind}", *own_flags),
            # sbatch reads #SBATCH lines up to the first command, so no line of a path counts as one.
            script=f"#!/bin/sh\nset -e\nexec {command}\n",
        )
        found = re.search(r"^(\d+)(;.*)?$", answer, re.M)
        if found is None:
            raise ConverterError(f"sbatch gave no job id, but: {answer.strip()}. Check --sbatch.")
        return found[1]


def _remedy(job: str, state: str, reason: str) -> str:
    if state == "STOPPED":
        return f"scancel --signal=CONT {job}"
    return f"scontrol release {job}" if state in _HELD or "held" in reason.lower() else ""


def array_limit(configuration: str) -> int:
    """How many tasks an array may have, by what `scontrol show config` prints. 0: there are no arrays."""
    limits = re.findall(r"\b(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", configuration)
    return min(map(int, limits), default=1001)


def _run(*command: str, script: str = "") -> str:
    # Filters that a user has set for their own view of the queue would hide tasks, and the index of an
    # array task that runs this would pass to the jobs that it submits.
    hidden = ("SQUEUE_", "SCANCEL_", "SLURM_ARRAY_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    done = subprocess.run(
        command, input=os.fsencode(script), capture_output=True, env=environment, check=False
    )
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split()).rstrip(".")
        raise ConverterError(
            f"{command[0]} failed: {said}. Check the Slurm options, then repeat the command."
        )
    return done.stdout.decode(errors="replace")
