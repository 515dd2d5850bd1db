"""File locks, which end with the last process that holds them."""

import contextlib
import fcntl
import os
from pathlib import Path


class Lock:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_real = True
        """False on a file system without locks, where everybody gets it."""

    def try_acquire(self) -> bool:
        try:
            self._open()
        except (FileNotFoundError, FileExistsError):
            # The holder before us removed the folder this moment.
            self._open()
        try:
            is_ours = self._lock() and os.path.samestat(os.fstat(self._descriptor), self.path.stat())
        except FileNotFoundError:
            is_ours = False
        except BaseException:
            self.release()
            raise
        if not is_ours:
            self.release()
            return False
        with contextlib.suppress(OSError):
            os.pwrite(self._descriptor, f"{os.getpid():<12}{os.uname().nodename:<256}".encode(), 0)
        return True

    def _open(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)

    def _lock(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            # Where flock is made of POSIX locks, as on SMB, "held" may be EACCES.
            return False
        except OSError:
            # Each file system has its own number for "not supported": ENOSYS, ENOLCK, Linux's inner 524.
            self.is_real = False
        return True

    def release(self) -> None:
        os.close(self._descriptor)

    def is_orphaned(self) -> bool:
        """Whether the process that took it ran on this machine and has died."""
        try:
            pid, host = self.path.read_text().split()
            return host == os.uname().nodename and os.path.isdir("/proc/self") and not _is_running(int(pid))
        except (OSError, ValueError):
            return False


def _is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError:
        return False
