"""What version 1 stored beside single datasets: shard sets and features.

Each is made from the stored `.beton`, whose fingerprint is the same on every machine. None is ever rewritten.
"""

import numpy as np
import pytest

import converter
from converter.schema.manifest import Manifest
from converter.storage.formats import shards
from tests.stored.test_stored_files import HERE, SAMPLES, SCHEMA

V1 = HERE / "v1"
SOURCE = V1 / "beton/out.beton"


def mean_colour(batch):
    return batch.mean(axis=(2, 3))


def write_features(dest):
    fields = ["image", "label", "text", "blob", "facts", "points"]
    converter.extract_features(SOURCE, dest, mean_colour, input_size=(3, 4), mean=0, std=1, fields=fields)


@pytest.mark.parametrize("name", ["out.beton", "out.rec"])
def test_a_shard_set_opens_whole(name):
    data = converter.open(V1 / "shards" / name)
    assert list(data.schema) == SCHEMA
    np.testing.assert_equal(list(data), SAMPLES)
    assert converter.verify(V1 / "shards" / name, deep=True).ok


@pytest.mark.parametrize("name", ["set.rec", "out.beton"])
def test_what_was_appended_to_opens_whole(name):
    path = HERE / "v2-appended" / name
    data = converter.open(path)
    assert data.classes == ["ant", "bée", "wasp"]
    assert [(data.key(at), each["label"]) for at, each in enumerate(data)] == [
        ("0", -1),
        ("1", 0),
        ("+1:0", 2),
    ]
    added = [{"label": "wasp"}]
    assert converter.verify(path, source=[SOURCE, added]).ok


def test_a_shard_set_from_a_later_version_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(shards, "VERSION", shards.VERSION + 1)
        converter.convert(SOURCE, tmp_path / "out.beton", shard_size=2)
        converter.convert(SOURCE, tmp_path / "out.beton", append=True, allow_repeats=True)
    with pytest.raises(converter.DataError, match="Upgrade converter"):
        converter.open(tmp_path / "out.beton")


def test_recorded_options_keep_their_meaning():
    path = V1 / "recorded/out.beton"
    assert list(converter.open(path)) == [{"kind": 0, "caption": SAMPLES[2]["text"], "task": 7}]
    result = converter.verify(path, source=SOURCE)
    assert result.ok and not result.warnings


def test_features_are_written_as_they_were(tmp_path):
    """Users' own code reads these files, so it is the writer that must not change."""
    write_features(tmp_path / "out.npy")
    stored, new = (np.load(folder / "out.npy", mmap_mode="r") for folder in (V1 / "npy", tmp_path))
    assert (new.dtype, new.shape) == (stored.dtype, stored.shape)
    np.testing.assert_allclose(new, stored, atol=1e-6)
    for name in ("out.keys.txt", "out.fields.jsonl"):
        assert (tmp_path / name).read_bytes() == (V1 / "npy" / name).read_bytes()
    stored, new = (
        Manifest.from_bytes((folder / "out.npy.manifest.json").read_bytes(), "")
        for folder in (V1 / "npy", tmp_path)
    )
    assert (new.format, new.samples, new.schema) == (stored.format, stored.samples, stored.schema)
    assert stored.layout.keys() <= new.layout.keys() and stored.about.keys() <= new.about.keys()
