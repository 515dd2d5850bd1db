"""What tells a dataset from another of the same length. A copy elsewhere has the same identity."""

from __future__ import annotations

import posixpath
from contextlib import suppress

import numpy as np
import xxhash

from converter.dataset.samples import Samples
from converter.errors import DataError
from converter.loaders._shards import layers, stored_positions
from converter.loaders._source import all_values
from converter.readers.shard_set import ShardSet

_PROBES = 16


def identity_of(data: Samples) -> str:
    """A source's fingerprint will not do, since it holds the times of the files."""
    stored = layers(data.source)[-1]
    digest = xxhash.xxh3_64(np.array(stored_positions(data.source, np.arange(len(data)))).data)
    if isinstance(stored, ShardSet):
        # Opening more shards would cost requests to a bucket.
        facts: list[object] = [files[0].size for files in stored.files()]
        manifest = stored.part(0).manifest
    else:
        facts, manifest = _probed(data), stored.manifest
    digest.update(repr(facts).encode() + (manifest.to_bytes() if manifest else b""))
    return digest.hexdigest()


def _probed(data: Samples) -> list[object]:
    """The names and labels of a few samples. A user's own object is not asked: it may answer at random."""
    facts: list[object] = []
    if len(data) and data.source.shareable:
        positions = np.unique(np.linspace(0, len(data) - 1, _PROBES).astype(np.int64))
        # A damaged sample is reported when its batch is loaded.
        with suppress(DataError):
            facts += map(posixpath.basename, data.source.read(positions, []).keys)
            if (label := data.schema.label) and label.kind.scalar:
                facts += all_values(data, label, positions).tolist()
    return facts
