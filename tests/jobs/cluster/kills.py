"""SIGKILL for a real conversion, just before a chosen one of its calls to the operating system."""

import itertools
import mmap
import os
import signal
import sys
import threading
import time
import traceback

from converter.jobs import parts, store
from converter.storage import uploads

PHASES = ("writing", "finishing", "publishing")
CHUNK = 4
LAG = 3 * CHUNK
"""The samples that may be written and not yet have their receipts on the disk."""

_PHASE_OF = {
    "fill": 0,
    "run_spans": 0,
    "finish": 1,
    "gather_set": 1,
    "mark_ready": 1,
    "hand_in": 1,
    "publish": 2,
}
_CALLS = {
    "write",
    "pwrite",
    "pwritev",
    "fsync",
    "truncate",
    "ftruncate",
    "replace",
    "unlink",
    "rmdir",
    "open",
}


def run_until(call, phase=None, moment=None, whole_group=True, or_at_its_end=False):
    """Run `call` in a child, and kill that before its `moment`th system call in `phase`.

    Their number depends a little on timing. With `or_at_its_end`, a phase that has fewer ends with the kill.
    Returns whether it was killed, how many such calls it made in each phase, and the samples it had done.
    """
    shared = memoryview(mmap.mmap(-1, 32)).cast("q")
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            _run_watched(call, phase and PHASES.index(phase), moment, whole_group, or_at_its_end, shared)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL), f"the child ended with {code}"
    return code != 0, dict(zip(PHASES, shared[:3], strict=True)), shared[3]


def dying_after(step, count, call):
    """Run `call` in a child, which is killed once `count` uploads have taken this step."""

    def run():
        real, calls = getattr(uploads.Upload, step), itertools.count(1)

        def fatal(*arguments):
            real(*arguments)
            if next(calls) == count:
                os.killpg(0, signal.SIGKILL)

        setattr(uploads.Upload, step, fatal)
        call()

    assert run_until(run)[0]


def pace(count=lambda samples: None):
    """Make a short conversion like a long one: many chunks, whose receipts reach the disk a little late."""
    parts._MOST_SAMPLES, store._FLUSH_SECONDS = CHUNK, 0.002
    commit = store.Store.commit

    def paced_commit(self, receipt, offsets):
        while len(self._unflushed) >= LAG // CHUNK and not self._failure:
            time.sleep(0.001)
        commit(self, receipt, offsets)
        count(len(offsets))

    store.Store.commit = paced_commit


def _run_watched(call, phase, moment, whole_group, or_at_its_end, shared):
    own_pid, now = os.getpid(), None

    def count(samples):
        shared[3] += samples

    def kill():
        os.kill(-own_pid if whole_group else own_pid, signal.SIGKILL)

    def watch(frame, event, function):
        nonlocal now
        thread = threading.current_thread()
        # How often receipts are flushed depends on timing alone.
        if os.getpid() != own_pid or thread.name == "flusher":
            sys.setprofile(None)
            return
        name = frame.f_code.co_name if event == "call" else None
        if name in _PHASE_OF and "converter/jobs" in frame.f_code.co_filename:
            # Shards are finished by threads, while the writing goes on.
            if thread is threading.main_thread():
                now = _PHASE_OF[name]
                if or_at_its_end and now > phase:
                    kill()
        elif now is not None and event == "c_call" and function.__name__ in _CALLS:
            if now == phase and shared[now] >= moment:
                kill()
            shared[now] += 1

    pace(count)
    threading.setprofile(watch)
    sys.setprofile(watch)
    call()
    if or_at_its_end:
        kill()
