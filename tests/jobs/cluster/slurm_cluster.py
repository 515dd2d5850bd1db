"""A real Slurm with two nodes on this host, on loopback and in a scratch folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.jobs.cluster.support import reserved_port, running, wait_until
from tests.support import missing

ARRAY_LIMIT = 2

_CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={top}/munge.sock,cred_expire=10
StateSaveLocation={top}/state
SlurmdSpoolDir={top}/spool-%n
SlurmctldPidFile={top}/controller.pid
SlurmdPidFile={top}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=2
MaxArraySize={limit}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2 RealMemory=4000
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2 RealMemory=4000
PartitionName=main Nodes=n1,n2 Default=YES
PartitionName=cpu Nodes=n1,n2
"""
# The daemons listen on the address of the host's name, so they get a name of their own.
_AS_LOCALHOST = ("unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh")


def with_retries(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def queue(columns="%i"):
    return with_retries("squeue", "-h", "-r", "-o", columns).splitlines()


@contextmanager
def slurm_cluster(patch):
    patch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin")
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged", "unshare"))):
        missing("Slurm is not installed: apt-get install slurmctld slurmd slurm-client munge")
    if os.geteuid() or subprocess.run([*_AS_LOCALHOST, "true"], capture_output=True).returncode:
        missing("starting Slurm needs root")
    with ExitStack() as stack:
        # A socket's path must be short.
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
        ports = [stack.enter_context(reserved_port()) for _ in range(3)]
        (top / "slurm.conf").write_text(_CONFIGURATION.format(top=top, ports=ports, limit=ARRAY_LIMIT))
        patch.setenv("SLURM_CONF", str(top / "slurm.conf"))
        log = stack.enter_context((top / "log").open("w"))
        daemons = []

        def start(*command):
            daemons.append(stack.enter_context(running(*_AS_LOCALHOST, *command, stdout=log, stderr=log)))

        def are_idle():
            assert all(daemon.poll() is None for daemon in daemons), (top / "log").read_text()
            states = subprocess.run(
                ["sinfo", "-h", "-p", "main", "-o", "%D %t"], capture_output=True, text=True
            )
            return states.stdout.strip() == "2 idle"

        with_retries("mungekey", "--create", f"--keyfile={top}/munge.key")
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start(
            "munged",
            "--foreground",
            "--force",
            *(f"--{flag}={top}/munge.{end}" for flag, end in files.items()),
        )
        wait_until((top / "munge.sock").exists, "munged")
        start("slurmctld", "-D", "-c")
        for node in ("n1", "n2"):
            start("slurmd", "-D", "-N", node)
        wait_until(are_idle, "two idle nodes")
        try:
            yield
        finally:
            with_retries("scancel", "--user=root")
            wait_until(lambda: not queue(), "an empty queue")
