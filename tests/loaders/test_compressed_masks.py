"""`--compress-masks`: a smaller `.beton` with the same masks."""

import numpy as np
import pytest

import converter
from tests.loaders.each import KINDS, Loading
from tests.support import encode, picture

ROWS = [
    {
        "image": encode(picture(n, 96, 128)),
        "mask": np.kron(np.eye(4, dtype=kind) * top, np.ones((24, 32), kind)),
    }
    for n, (kind, top) in enumerate([("u1", 255), ("u2", 300), ("i4", 1 << 24)])
]
SCHEMA = {"image": "image", "mask": "mask"}


def write(path, **options):
    return converter.convert(ROWS, path, schema=SCHEMA, workers=1, quiet=True, **options)


def test_the_file_is_smaller_and_the_summary_offers_it(tmp_path):
    raw, compact = write(tmp_path / "raw.beton"), write(tmp_path / "a.beton", compress_masks=True)
    assert compact.bytes < raw.bytes / 4
    assert "3 masks are stored uncompressed. --compress-masks" in str(raw)
    assert "--compress-masks" not in f"{compact}{write(tmp_path / 'a.rec')}"
    np.testing.assert_equal(list(converter.open(compact.dest)), list(converter.open(raw.dest)))
    assert converter.verify(compact.dest, deep=True, source=raw.dest).ok


@pytest.mark.parametrize("kind", KINDS)
def test_every_loader_reads_it(kind, tmp_path):
    found = Loading(kind, write(tmp_path / "a.beton", compress_masks=True).dest, size=None).samples()
    assert [mask.tolist() for _, mask in found] == [row["mask"].tolist() for row in ROWS]
