"""Running every command on one source, in this process, so that what a test has registered counts."""

import json

import numpy as np
from click.testing import CliRunner

import converter
from converter.cli import program


def _run(*arguments):
    result = CliRunner().invoke(program, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else None


def run_every_command(source, samples, folder):
    small, planned, job = folder / "small.beton", folder / "planned.beton", folder / "job"
    assert _run("inspect", source, "--json")["samples"] == samples
    assert _run("convert", source, small, "--dry-run", "--json")["samples"] == samples
    assert _run("convert", source, small, "--max-side", 16, "--json")["counts"]["resized"] == samples
    assert _run("verify", source, "--deep", "--json")["samples"] == samples
    assert _run("verify", small, "--source", source, "--json")["ok"]
    assert _run("audit", source, "--json")["datasets"][0]["samples"] == samples
    _run("preview", source, folder / "page.html")
    assert (folder / "page.html").read_text().count("data:image/") >= samples
    _run("plan", source, planned, "--max-side", 16, "--job", job, "--parts", 2)
    for part in range(2):
        _run("work", job, "--part", part)
    assert _run("status", job, "--json")["samples_done"] == samples
    _run("assemble", job)
    assert planned.read_bytes() == small.read_bytes()
    settings = {"input_size": 8, "mean": 0, "std": 1}
    converter.extract_features(source, folder / "out.npy", lambda batch: batch.mean(axis=(2, 3)), **settings)
    assert np.load(folder / "out.npy").shape == (samples, 3)
