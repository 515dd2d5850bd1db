"""Loaded by every Python that a gated test starts. See `Gate` in tests/jobs/cluster/support.py."""

import os
import sys
import time


def _wait_at_the_gate(event, arguments):
    if event == "open" and arguments[0] == _FILE and os.path.exists(f"{_FOLDER}/shut"):
        os.close(os.open(f"{_FOLDER}/waiting-{os.getpid()}", os.O_CREAT))
        while os.path.exists(f"{_FOLDER}/shut"):
            time.sleep(0.02)


_FOLDER, _FILE = os.environ["GATE_FOLDER"], os.environ["GATE_FILE"]
sys.addaudithook(_wait_at_the_gate)
