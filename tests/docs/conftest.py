import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.docs.pages import BLOCKS
from tests.docs.shell import call, path_with
from tests.support import ROOT

_READER = """
import json, subprocess, sys
names = {"__name__": "__main__"}
for language, code in json.loads(sys.argv[1]):
    print(code, flush=True)
    if language == "sh":
        subprocess.run(["bash", "-eo", "pipefail", "-c", code], check=True)
    else:
        exec(code, names)
"""


def step(block):
    if block.language == "toml":
        # Its first line is a comment with the file's name.
        return "sh", f"printf %s {shlex.quote(block.code)} > {block.code.split()[1]}"
    if block.language == "yaml":
        # There is no Kubernetes here, so this runs each pod's command with the index that it would get.
        job = yaml.safe_load(block.code)["spec"]
        (container,) = job["template"]["spec"]["containers"]
        command = shlex.join(container["command"])
        return "sh", "\n".join(f"JOB_COMPLETION_INDEX={n} {command}" for n in range(job["completions"]))
    return block.language, block.code


@pytest.fixture
def read(tmp_path):
    """Run blocks in one Python, with the unmarked ones above them, on which they may build."""
    shutil.copytree(ROOT / "samples", tmp_path / "samples")

    def run(blocks, **variables):
        above = [block for block in BLOCKS[: BLOCKS.index(blocks[-1])] if block.page == blocks[0].page]
        steps = [step(block) for block in [*above, blocks[-1]] if block.need is None or block in blocks]
        path = path_with(Path(sys.executable).parent)
        return call(sys.executable, "-c", _READER, json.dumps(steps), cwd=tmp_path, PATH=path, **variables)

    return run
