"""Arrow files and streams, on disk and in remote storage. pyarrow writes them and is the judge."""

import os
import subprocess
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pytest

from converter import storage
from converter.errors import ConverterError, DataError, SampleError
from converter.readers.huggingface import ipc
from tests.readers.huggingface.helpers import cells, opened, types, write_arrow

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture(params=["local", "remote"])
def place(request, tmp_path):
    """Gives the location at which a local file is to be read."""
    return (lambda path: path) if request.param == "local" else request.getfixturevalue("upload")


@pytest.fixture
def upload(tmp_path):
    system = fsspec.filesystem("memory")

    def upload(path):
        system.pipe(str(path), path.read_bytes())
        return f"memory://{path}"

    yield upload
    system.rm(str(tmp_path), recursive=True)


def columns(count):
    def column(make):
        return [None if number % 7 == 3 else make(number) for number in range(count)]

    return {
        "blob": column(lambda number: bytes([number]) * 500 * (number % 5)),
        "flag": column(lambda number: number % 3 == 0),
        "number": column(int),
        "nested": column(lambda number: [{"é": ["x" * number, None], "on": number % 2 == 0}] * (number % 3)),
        "pairs": pa.array(column(lambda number: ["a", str(number)]), pa.list_(pa.large_string(), 2)),
        "nothing": [None] * count,
    }


@pytest.mark.parametrize("compression", [None, "lz4"])
@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_any_rows_of_any_file(tmp_path, monkeypatch, place, new, compression):
    monkeypatch.setattr(ipc, "_REGION_BYTES", 2000)
    expected = pa.table(columns(100)).to_pydict()
    source = opened(place(write_arrow(tmp_path / "data", columns(100), 37, new, compression=compression)))
    assert source.cheap_to_shuffle == (compression is None)
    assert cells(source) == expected
    random = np.random.default_rng(0)
    for rows in [range(30, 81), *(random.integers(100, size=size) for size in (1, 3, 10, 40, 200))]:
        assert cells(source, rows) == {name: [each[row] for row in rows] for name, each in expected.items()}


@pytest.mark.parametrize("deltas", [False, True])
def test_a_stream_whose_dictionary_changes(tmp_path, place, deltas):
    dictionaries = ["ab", "ab", "abc", "abc", "abcd"] if deltas else ["ab", "ab", "xy", "xy", "ba"]
    parts = [pa.DictionaryArray.from_arrays([len(each) - 1, 0], list(each)) for each in dictionaries]
    table = pa.table({"name": pa.chunked_array(parts)})
    source = opened(place(write_arrow(tmp_path / "data", table, emit_dictionary_deltas=deltas)))
    for rows in ([8], [6], [2, 9], range(10)):
        assert cells(source, rows)["name"] == [table["name"][row].as_py() for row in rows]


def test_lists_of_one_shape_are_told_by_the_headers(tmp_path, place):
    lists = {"even": [[1, 2]] * 2999 + [None], "odd": [[1, 2]] * 2999 + [[1]]}
    assert types(opened(place(write_arrow(tmp_path / "data", lists, 500)))) == {
        "even": "array",
        "odd": "json",
    }


def test_text_that_is_not_utf8_spoils_only_its_sample(tmp_path, place):
    path = write_arrow(tmp_path / "data", {"text": ["one", "two", "three"]})
    path.write_bytes(path.read_bytes().replace(b"two", b"t\xffo"))
    first, second, third = cells(opened(place(path)))["text"]
    assert (first, type(second), third) == ("one", SampleError, "three")


def test_a_stream_that_lacks_its_last_batch_is_refused(tmp_path, place):
    path = write_arrow(tmp_path / "data", {"x": [0] * 8}, 4)
    whole = pa.BufferReader(path.read_bytes())
    pa.ipc.open_stream(whole).read_next_batch()
    os.truncate(path, whole.tell())
    with pytest.raises(DataError, match="end marker"):
        opened(place(path))


@pytest.mark.parametrize("rows", [[0, 1, 2], [1, 3]])
@pytest.mark.parametrize("offset", [-9, 1, 2**31 - 1])
@pytest.mark.parametrize("values", [[b"abc"] * 5, [["a", "b", "c"]] * 5], ids=["bytes", "lists"])
def test_a_damaged_offset_is_an_error(tmp_path, place, values, offset, rows):
    path = write_arrow(tmp_path / "data", {"x": values})
    source = opened(place(path))
    sound, bad = (np.array([0, 3, third, 9], "<i4").tobytes() for third in (6, offset))
    path.write_bytes(path.read_bytes().replace(sound, bad))
    with pytest.raises(DataError, match="damaged"):
        cells(opened(place(path), source.listing()), rows)


def test_a_damaged_view_behind_a_null_is_an_error(tmp_path):
    views = pa.array(["a text that is stored apart"] * 2, pa.string_view()).buffers()
    numbers = np.frombuffer(views[1], "<i4").copy()
    numbers[6] = 2**30  # The number of the buffer that the second view points into.
    buffers = [pa.py_buffer(b"\1"), pa.py_buffer(numbers), views[2]]
    path = write_arrow(tmp_path / "data", {"x": pa.Array.from_buffers(pa.string_view(), 2, buffers)})
    with pytest.raises(DataError, match="damaged"):
        opened(path)


def test_damage_in_remote_storage_gives_only_converter_errors(tmp_path, upload):
    path = write_arrow(
        tmp_path / "data", {name: each[:6] for name, each in columns(6).items() if name != "blob"}
    )
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(300):
        data = bytearray(whole)
        data[random.integers(len(data))] = random.choice([0, 1, 0x7F, 0xFF])
        path.write_bytes(data)
        try:
            cells(opened(upload(path), from_="hf"))
        except ConverterError:
            refused += 1
    assert refused > 50


def test_only_the_wanted_rows_are_fetched(tmp_path, monkeypatch, upload):
    blobs = [bytes([number]) * 100_000 for number in range(200)]
    url, fetched = upload(write_arrow(tmp_path / "data", {"blob": blobs}, 100)), []
    read = storage.RandomFile.read
    monkeypatch.setattr(storage.RandomFile, "read", lambda *given: fetched.append(given[2]) or read(*given))
    source = opened(url)
    assert sum(fetched) < 5_000_000
    fetched.clear()
    assert cells(source, [150, 3, 70])["blob"] == [blobs[150], blobs[3], blobs[70]]
    assert 300_000 < sum(fetched) < 330_000


def test_a_file_that_cannot_be_mapped_is_read_by_range(tmp_path, monkeypatch):
    def refuse(path):
        raise OSError("No such device")

    monkeypatch.setattr(pa, "memory_map", refuse)
    source = opened(write_arrow(tmp_path / "data", {"x": range(9)}, 4))
    assert (source.cheap_to_shuffle, cells(source, [8, 1])) == (True, {"x": [8, 1]})


@needs_proc
def test_no_file_stays_open_or_mapped(tmp_path):
    for number in range(30):
        write_arrow(tmp_path / f"{number:02}.arrow", {"x": [number]})
    source = opened(tmp_path, from_="hf")
    assert cells(source) == {"x": list(range(30))}
    held = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    with open("/proc/self/maps") as maps:
        assert str(tmp_path) not in "".join([*held, *maps])


@needs_proc
@pytest.mark.parametrize("kind", [pa.binary(), pa.binary_view()], ids=str)
def test_memory_does_not_follow_the_size_of_a_batch(tmp_path, kind):
    path = write_arrow(tmp_path / "data", {"blob": pa.array([bytes(100_000)] * 2000, kind)})
    script = """if True:
        import re, sys, numpy, pyarrow.compute
        import converter.dataset.opening, converter.options, converter.readers.huggingface
        def peak():
            return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
        before = peak()
        source = converter.dataset.opening.open_source(sys.argv[1], converter.options.Options())
        assert sum(map(len, source.stream(["blob"]))) == 2000
        assert len(source.read(numpy.arange(0, 2000, 20), ["blob"])) == 100
        print(peak() - before)
    """
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert int(done.stdout) < path.stat().st_size / 2
