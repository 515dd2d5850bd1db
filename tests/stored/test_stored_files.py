"""Files of each format version open, whole, in every later release. They are never rewritten.

For a new version, run `python -m tests.stored.test_stored_files`, which writes a new folder.
"""

from pathlib import Path

import numpy as np
import pytest

import converter
from converter import Field
from converter.schema import manifest
from tests.test_contract import TARGETS

HERE = Path(__file__).parent
SCHEMA = [
    Field("image", "image"),
    Field("label", "class", classes=("ant", "bée")),
    Field("a rather long name", "int"),
    Field("score", "float"),
    Field("flag", "bool"),
    Field("text", "text"),
    Field("blob", "bytes"),
    Field("vector", "array", "float16", (2,)),
    Field("facts", "json"),
    Field("mask", "mask"),
    Field("points", "ragged", "int32", (-1, 2)),
]
SAMPLES = [
    {
        "image": np.arange(36, dtype=np.uint8).reshape(3, 4, 3) * (number + 1),
        "label": number - 1,
        "a rather long name": 2**62 + number,
        "score": number / 3,
        "flag": number == 1,
        "text": "图\0🐝" * number,
        "blob": b"\x0a\x23\xd7\xce" * number,
        "vector": np.array([number, 0.5], np.float16),
        "facts": {"list": [number, None]},
        "mask": np.arange(12, dtype=np.uint16).reshape(3, 4) * 300 * number,
        "points": np.full((number, 2), 7, np.int32),
    }
    for number in range(3)
]


@pytest.mark.parametrize("version", range(1, manifest.FORMAT_VERSION + 1))
@pytest.mark.parametrize("target", TARGETS)
def test_a_stored_file_opens_whole(version, target):
    path = HERE / f"v{version}" / target / TARGETS[target][0]
    data = converter.open(path)
    assert list(data.schema) == SCHEMA
    np.testing.assert_equal(list(data), SAMPLES)
    assert converter.verify(path, deep=True).ok


@pytest.mark.parametrize(("name", "options"), TARGETS.values())
def test_a_file_from_a_later_version_is_refused(name, options, tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(manifest, "FORMAT_VERSION", manifest.FORMAT_VERSION + 1)
        converter.convert(SAMPLES, tmp_path / name, schema=SCHEMA, **options)
    with pytest.raises(converter.DataError, match="Upgrade converter"):
        converter.open(tmp_path / name)


if __name__ == "__main__":
    for target, (name, options) in TARGETS.items():
        converter.convert(
            SAMPLES, HERE / f"v{manifest.FORMAT_VERSION}" / target / name, schema=SCHEMA, **options
        )
