import contextlib
import random
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from converter.errors import SampleError
from converter.storage.formats import jpeg
from converter.storage.formats.jpeg import parse_jpeg
from tests.process.images.jpegs import (
    END,
    copyable,
    exif,
    flat,
    insert,
    mutants,
    not_copyable,
    segment,
    without,
)
from tests.support import encode, picture

COPYABLE, NOT_COPYABLE = copyable(), not_copyable()
PLAIN = encode(picture(0))


@pytest.mark.parametrize("name", [*COPYABLE, *NOT_COPYABLE])
def test_size_and_verdict(name):
    header = parse_jpeg((COPYABLE | NOT_COPYABLE)[name])
    assert (header.height, header.width, header.orientation, header.ended) == (40, 56, 1, True)
    assert header.portable == (name in COPYABLE)
    assert header.progressive == (name == "progressive")


@pytest.mark.parametrize("name", ["420", "grey", "progressive", "restarts", "three-scans", "thumbnail"])
def test_no_prefix_passes_as_whole(name):
    data = COPYABLE[name]
    for length in range(len(data)):
        with contextlib.suppress(SampleError):
            assert not parse_jpeg(data[:length]).ended, length


def test_a_cut_file_is_not_mended_by_a_picture_behind_it():
    with pytest.raises(SampleError, match=r"truncated|damaged"):
        parse_jpeg(PLAIN[:-100] + PLAIN + b"trailer")


def test_a_missing_component_is_truncation():
    data = COPYABLE["three-scans"]
    with pytest.raises(SampleError, match="truncated"):
        parse_jpeg(data[: data.rindex(b"\xff\xda")] + END)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("kind", [3, 4])
def test_orientation(order, kind):
    found = [
        parse_jpeg(insert(PLAIN, segment(0xE1, exif(value, order, kind)))).orientation for value in range(10)
    ]
    assert found == [1, 1, 2, 3, 4, 5, 6, 7, 8, 1]


def test_cut_exif_is_ignored():
    block = exif(6)
    for length in range(len(block) - 6):
        assert parse_jpeg(insert(PLAIN, segment(0xE1, block[:length]))).orientation == 1


def resized_header(height, width):
    at = PLAIN.index(b"\xff\xc0") + 5
    return PLAIN[:at] + struct.pack(">HH", height, width) + PLAIN[at + 4 :]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (without(PLAIN, 0xDB), "quantisation table is missing"),
        (without(PLAIN, 0xC0), "before the frame header"),
        (PLAIN.replace(b"\xff\xc0", b"\xff\xc5"), "hierarchical"),
        (PLAIN.replace(b"\x00\x00\x01\x05\x01", b"\x00\x05\x01\x00\x01", 1), "Huffman table is invalid"),
        (resized_header(0, 56), "no size"),
        (resized_header(16000, 16000), "truncated"),
        (flat([(1, 1)] * 2), "number of components"),
        (insert(PLAIN, segment(0xFE, b"") * 70_000), "segments"),
        (COPYABLE["progressive"][:-2] + segment(0xDA, b"\1\1\0\1\x3f\x10") * 500 + END, "scans"),
        (b"\xff\xd8" + END, "no image data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(data, cause):
    with pytest.raises(SampleError, match=cause):
        parse_jpeg(data)


def outcome(data):
    try:
        return parse_jpeg(data)
    except SampleError as error:
        return error.cause


def test_mutants_raise_only_sample_errors_and_the_short_cut_changes_no_verdict(monkeypatch):
    assert jpeg._read_common(PLAIN, 20) == (40, 56, 623)
    files = list(mutants([*COPYABLE.values(), *NOT_COPYABLE.values()], random.Random(0), 6000))
    quick = list(map(outcome, files))
    monkeypatch.setattr(jpeg, "_read_common", lambda data, position: None)
    assert quick == list(map(outcome, files))
    assert 1000 < sum(isinstance(each, str) for each in quick) < 5000


@given(
    st.lists(st.tuples(st.sampled_from(b"\xc0\xc2\xc3\xc4\xc9\xcc\xda\xdb\xdd\xe1"), st.binary(max_size=30)))
)
def test_arbitrary_segments_are_refused(segments):
    with pytest.raises(SampleError):
        parse_jpeg(b"\xff\xd8" + b"".join(segment(*each) for each in segments) + END)
