"""Small tools that many tests share."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared" / "data"


def missing(reason):
    """Skip for want of a tool or of data. In CI that is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def picture(seed, height=40, width=56):
    """Smooth RGB pixels that differ for each seed and survive JPEG well."""
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def encode(pixels, format="JPEG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format, **({"quality": 92} if format == "JPEG" else {}) | options)
    return buffer.getvalue()


def decode(data):
    """Pillow's view of an image file, independent of the product's decoder."""
    return np.array(Image.open(io.BytesIO(data)).convert("RGB"))


def mean_error(one, other):
    assert one.shape == other.shape
    return np.abs(one.astype(float) - other.astype(float)).mean()


def write_files(root, files):
    """Create `{relative path: bytes or text}` below `root`."""
    for name, content in files.items():
        path = Path(root) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(root)


def run_cli(*arguments, expect=0, **options):
    """Run the real command and check its exit status."""
    command = [sys.executable, "-m", "converter", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == expect, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert "Traceback" not in done.stderr or "--debug" in command, done.stderr
    return done
