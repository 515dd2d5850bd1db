"""Public names, parameters, defaults, flags and JSON keys keep working in every later release.

`pinned/` lists them, and no line ever leaves it. To add new ones, run these tests with PIN_SURFACE=1.
"""

import os
from pathlib import Path

import pytest

from tests.stored import surface


@pytest.mark.parametrize(
    "part",
    [
        "library",
        "command_line",
        "json_keys",
        pytest.param("torch_classes", marks=pytest.mark.needs("torch")),
        pytest.param("ffcv_classes", marks=pytest.mark.ffcv),
        pytest.param("gluon_classes", marks=pytest.mark.gluon),
    ],
)
def test_the_surface_only_grows(part, tmp_path):
    file = Path(__file__).with_name("pinned") / f"{part}.txt"
    pinned = set(file.read_text().splitlines())
    now = set(surface.json_keys(tmp_path) if part == "json_keys" else getattr(surface, part)())
    assert not pinned - now, "Users rely on these:\n" + "\n".join(sorted(pinned - now))
    if os.environ.get("PIN_SURFACE"):
        file.write_text("".join(f"{fact}\n" for fact in sorted(now)))
    else:
        new = "\n".join(sorted(now - pinned))
        assert not new, f"If these are to be public for good, run this test with PIN_SURFACE=1:\n{new}"
