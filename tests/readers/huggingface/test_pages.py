"""Large values in Parquet, which converter reads page by page. pyarrow writes them and is the judge."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from converter.errors import ConverterError
from converter.readers.huggingface import page_bytes, pages
from tests.readers.huggingface.helpers import cells, jpeg, opened, write_parquet

RANDOM = np.random.default_rng(0)
FILES = [jpeg(number) + RANDOM.bytes(int(RANDOM.integers(5000, 90_000))) for number in range(40)]
ORDER = [39, 0, 17, 18, 19, 3, 3, 38, 7]


def columns(size=None):
    files = [data[:size] for data in FILES]
    images = [{"path": f"{number}.jpg", "bytes": data} for number, data in enumerate(files)]
    images[3], images[7], images[18] = None, {"path": None, "bytes": None}, images[17]
    texts = [f"é{number}" * 3000 for number in range(40)]
    return {
        "image": images,
        "blob": [None, b"", *(data[1:] for data in files[2:])],
        "text": texts,
        "n": range(40),
    }


@pytest.fixture(autouse=True)
def large_pages(monkeypatch):
    monkeypatch.setattr(page_bytes, "_SMALL_PAGE", 100_000)
    monkeypatch.setattr(pages, "_LEAST_CHUNK_BYTES", 1)


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip", "lz4"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "write_page_checksum": True, "row_group_size": 25},
        {
            "data_page_version": "2.0",
            "write_batch_size": 4,
            "data_page_size": 1,
            "dictionary_pagesize_limit": 300_000,
        },
        {"data_page_version": "2.0", "use_dictionary": False, "write_page_checksum": True},
        {"use_dictionary": False, "column_encoding": {"blob": "DELTA_LENGTH_BYTE_ARRAY"}},
    ],
)
def test_every_way_of_writing_pages(tmp_path, compression, options):
    path = write_parquet(tmp_path / "data.parquet", columns(), compression=compression, **options)
    expected = pq.read_table(path).to_pydict()
    expected["image"] = [image and image["bytes"] for image in expected["image"]]
    source = opened(path)
    assert cells(source, ORDER) == {name: [values[row] for row in ORDER] for name, values in expected.items()}
    assert cells(source) == expected
    assert source.read(np.array([5]), ["blob"]).columns == {"blob": [expected["blob"][5]]}


def test_a_column_that_cannot_be_null(tmp_path):
    schema = pa.schema([pa.field("image", pa.binary(), nullable=False)])
    pq.write_table(pa.table({"image": FILES}, schema), tmp_path / "data.parquet")
    assert cells(opened(tmp_path / "data.parquet")) == {"image": FILES}


@pytest.mark.parametrize(
    "options", [{}, {"compression": "none", "data_page_version": "2.0"}, {"compression": "zstd"}]
)
def test_damaged_pages_give_only_converter_errors(tmp_path, options):
    path = write_parquet(tmp_path / "data.parquet", {"blob": columns(5000)["blob"]}, **options)
    whole, chunk = path.read_bytes(), pq.read_metadata(path).row_group(0).column(0)
    refused = 0
    for at in [*range(4, 30), *range(chunk.data_page_offset, chunk.data_page_offset + 40)]:
        for value in (0, 0x1C, 0xFF):
            path.write_bytes(whole[:at] + bytes([value]) + whole[at + 1 :])
            try:
                cells(opened(path))
            except ConverterError:
                refused += 1
    assert refused > 30


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_memory_does_not_follow_the_size_of_a_page(tmp_path):
    path = write_parquet(tmp_path / "data.parquet", {"blob": [RANDOM.bytes(100_000) for _ in range(800)]})
    script = """if True:
        import re, sys, pyarrow.parquet, converter.dataset.opening, converter.readers.huggingface
        def peak():
            return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
        before = peak()
        source = converter.dataset.opening.open_source(sys.argv[1], converter.options.Options())
        assert sum(map(len, source.stream(["blob"]))) == 800
        print(peak() - before)
    """
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert int(done.stdout) < path.stat().st_size


def test_a_damaged_footer_gives_only_converter_errors(tmp_path):
    """pyarrow aborts the process when it is simply asked for such a column's metadata."""
    blobs = {"blob": columns(5000)["blob"]}
    path = write_parquet(tmp_path / "data.parquet", blobs, store_schema=False, write_statistics=False)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole) - 8 - pq.read_metadata(path).serialized_size, len(whole) - 8):
        for value in (0, 0x7F):
            path.write_bytes(whole[:at] + bytes([value]) + whole[at + 1 :])
            try:
                cells(opened(path))
            except ConverterError:
                refused += 1
    assert refused > 30
