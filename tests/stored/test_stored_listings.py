"""Jobs that the first release planned, one for each kind of saved listing. None is ever rewritten."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import converter

STORED = Path(__file__).with_name("v1_listings")
NAMES = sorted(os.listdir(STORED / "jobs"))
MODIFIED = 10**18


@pytest.fixture(params=NAMES)
def job(request, tmp_path):
    top = shutil.copytree(STORED, tmp_path / "stored")
    for file in top.glob("sources/**/*"):
        os.utime(file, ns=(MODIFIED, MODIFIED))
    file = top / "jobs" / request.param / "job.json"
    file.write_text(file.read_text().replace("/stored", str(top)))
    return file.parent, json.loads(file.read_text())


def test_it_is_finished_from_its_listing(job):
    folder, planned = job
    converter.work(folder, 0)
    converter.assemble(folder)
    written, source = (
        converter.open(planned["dest"]),
        converter.open(planned["sources"], **planned["options"]),
    )
    assert len(written) == 2 and written.schema.to_json() == planned["outputs"][0]["identity"]["fields"]
    np.testing.assert_equal(list(written), list(source))


def test_a_new_listing_has_the_same_identity_so_unfinished_work_is_kept(job, tmp_path):
    _, planned = job
    converter.plan(planned["sources"], planned["dest"], job=tmp_path / "new", **planned["options"])
    again = json.loads((tmp_path / "new/job.json").read_text())
    assert again["outputs"][0]["identity"] == planned["outputs"][0]["identity"]
