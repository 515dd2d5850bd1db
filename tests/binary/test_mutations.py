"""Seeded damage to files: it is rejected wherever the format can show it, and it crashes nothing."""

import operator
import pickle
import random
import re
import struct
import tarfile
import zipfile
from itertools import takewhile

import numpy as np
import pytest

import converter
from converter.storage.formats.beton import FOOTER_MAGIC
from fuzz.seeds import SEEDS
from fuzz.targets import TARGETS
from tests.readers.binary.files import JPEGS, MAGIC, write_beton, write_beton_images, write_photos

WORDS = [
    bytes(4),
    b"\xff" * 4,
    b"\xff" * 8,
    b"\0\0\0\x80",
    b"\0\0\xc0\x7f",
    b"\x0a\x23\xd7\xce",
    b"-1",
    b"\t",
    b"\n",
]


def mutated(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 4])):
        # Most of a .beton's descriptors is padding, where a change would show nothing.
        at = max(
            (generator.randrange(len(data) or 1) for _ in range(8)), key=lambda at: any(data[at : at + 8])
        )
        word = generator.choice([*WORDS, *[generator.randbytes(1)] * len(WORDS)])
        kind = generator.randrange(10)
        if kind == 0:
            del data[at : at + generator.choice([1, 4, len(data)])]
        else:
            data[at : at + len(word) * (kind > 1)] = word
    return bytes(data)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "runs"),
    [("beton", 400), ("rec", 600), ("idx", 500), ("jpeg", 5000), ("tfrecord", 300), ("lmdb", 1000)],
)
def test_nothing_but_converter_errors(tmp_path, name, runs):
    seeds, generator = SEEDS[name](tmp_path), random.Random(0)
    for run in range(runs):
        TARGETS[name](mutated(seeds[run % len(seeds)], generator), tmp_path)


def write_ours(path, **options):
    """Numbers lie in a sample's row or header, and the rest in its data. The images are tiny."""
    samples = [
        {
            "image": np.full((2, 3, 3), n, "u1"),
            "label": n % 2,
            "text": "é" * n,
            "half": np.full(2, n, "f2"),
            "weight": n / 3,
        }
        for n in range(4)
    ]
    converter.convert(samples, path, workers=1, quiet=True, **options)
    return path


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        for n, image in enumerate(JPEGS[:3]):
            archive.writestr(zipfile.ZipInfo(f"{n % 2}/{n}.jpg"), image)


def content(path):
    """The fields and samples in a form that compares exactly, or None if reading them is an error."""
    try:
        data = converter.open(path, quiet=True)
        return data.schema, [pickle.dumps(value) for sample in data for value in sample.values()]
    except converter.ConverterError:
        return None


def keys(path):
    data = converter.open(path, quiet=True)
    return [data.key(n) for n in range(len(data))]


def passes(path):
    return converter.verify(path, workers=1, quiet=True).ok


def damaging(file, changed_versions):
    """Writes each version that differs from the file, and yields words for where it does."""
    sound = file.read_bytes()
    for data in changed_versions:
        if data != sound:
            file.write_bytes(data)
            same = sum(1 for _ in takewhile(bool, map(operator.eq, data, sound)))
            yield f"{len(data)} of {len(sound)} bytes, changed from {same}"


def mutations(file, count):
    data, generator = file.read_bytes(), random.Random(0)
    return damaging(file, (mutated(data, generator) for _ in range(count)))


@pytest.mark.parametrize(
    ("name", "damaged", "count"),
    [
        ("data.beton", "data.beton", 600),
        ("data.rec", "data.rec", 500),
        ("data.rec", "data.idx", 100),
        ("data.rec", "data.lst", 100),
        ("data.rec", "data.manifest.json", 100),
        ("set.beton", "set.beton/set-00001-of-00002.beton", 100),
        ("set.rec", "set.rec/set-00001-of-00002.rec", 100),
    ],
)
def test_every_change_to_a_file_of_ours_fails_verify_and_none_is_read_in_silence(
    tmp_path, name, damaged, count
):
    path = write_ours(tmp_path / name, shard_size=2 if "/" in damaged else None)
    sound = content(path)
    assert sound and passes(path)
    for change in mutations(tmp_path / damaged, count):
        assert not passes(path), change
        found = content(path)
        if found not in (None, sound):
            # An .idx may list some of the records, and a manifest may be left from an earlier file.
            assert name == "data.rec" and converter.open(path).warnings, change
            assert len(converter.open(path)) < 4, change


def test_a_change_to_the_index_of_a_set_fails_verify_or_changes_no_sample(tmp_path):
    path = write_ours(tmp_path / "set.rec", shard_size=2)
    sound = content(path)
    for change in mutations(path / "converter.shards.json", 100):
        assert content(path) == (sound if passes(path) else None), change


def test_a_change_to_the_pages_of_our_parquet_fails_verify_or_changes_no_sample(tmp_path):
    """The format has no checksum for its footer."""
    data = (path := write_ours(tmp_path / "data.parquet")).read_bytes()
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    sound, generator = (content(path), keys(path)), random.Random(0)
    for change in damaging(path, (mutated(data[:footer], generator) + data[footer:] for _ in range(300))):
        assert not passes(path) or (content(path), keys(path)) == sound, change


@pytest.mark.parametrize("lost", [5, 16, 24, 200])
def test_a_beton_of_ours_that_lost_its_mark_does_not_pass_for_ffcvs(tmp_path, lost):
    data = (path := write_ours(tmp_path / "data.beton")).read_bytes()
    end = data.index(FOOTER_MAGIC) + len(FOOTER_MAGIC)
    path.write_bytes(data[: end - lost] + b"\xff" * lost + data[end:])
    assert not passes(path) and content(path) is None


def test_a_beton_of_ffcvs_may_hold_one_of_ours(tmp_path):
    inner = write_ours(tmp_path / "inner.beton").read_bytes()
    row, allocation = struct.pack("<QQ", 4096, len(inner)), (0, 4096, len(inner))
    path = write_beton(tmp_path / "data.beton", [(3, b"file", b"")], [row], [allocation], inner)
    assert passes(path) and converter.open(path)[0]["file"] == inner


WRITERS = {
    "ours.beton": write_ours,
    "ours.rec": write_ours,
    "ours.parquet": write_ours,
    "ours.tar": write_ours,
    "ffcv.beton": lambda path: write_beton_images(path, JPEGS[:3]),
    "im2rec.rec": write_photos,
    "photos.zip": write_zip,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_is_rejected(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    data, sound = path.read_bytes(), content(path)
    assert sound and passes(path)
    # A cut between two records or members leaves a file that looks whole.
    borders = [found.start() for found in re.finditer(re.escape(MAGIC), data)] + list(
        range(0, len(data), 512)
    )
    lengths = {*borders, *random.Random(0).sample(range(len(data)), 60), len(data) - 1}
    for change in damaging(path, (data[:length] for length in sorted(lengths))):
        # The zeros that end a tar or pad a record hold nothing.
        if any(data[path.stat().st_size :]) or content(path) != sound:
            assert not passes(path) and content(path) is None, change


def flips(data, positions):
    return (data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in positions)


def test_damage_to_the_frames_of_another_writers_rec_is_rejected(tmp_path):
    offsets = write_photos(path := tmp_path / "data.rec")
    sound = content(path)
    positions = [offset + at for offset in offsets for at in range(8)]
    for change in damaging(path, flips(path.read_bytes(), positions)):
        assert not passes(path), change
        assert content(path) in (None, sound), change


def test_damage_to_the_tables_of_another_writers_beton_is_rejected(tmp_path):
    data = write_beton_images(path := tmp_path / "data.beton", JPEGS[:3]).read_bytes()
    # The header but for its page size, and each allocation's sample and pointer.
    positions = [*range(4), *range(8, 24), *(len(data) - 24 * n + at for n in (1, 2, 3) for at in range(16))]
    for change in damaging(path, flips(data, positions)):
        assert not passes(path) and content(path) is None, change


def test_damage_to_a_header_in_a_tar_is_rejected(tmp_path):
    data = write_ours(path := tmp_path / "data.tar").read_bytes()
    with tarfile.open(path) as archive:
        # In each member's name, size and checksum.
        positions = [member.offset + at for member in archive for at in (0, 133, 152)]
    for change in damaging(path, flips(data, positions)):
        assert not passes(path) and content(path) is None, change


def test_damage_to_a_file_in_a_zip_is_rejected(tmp_path):
    write_zip(path := tmp_path / "data.zip")
    data = path.read_bytes()
    positions = [data.index(image) + at for image in JPEGS[:3] for at in range(0, len(image), 50)]
    for change in damaging(path, flips(data, positions)):
        assert not passes(path) and content(path) is None, change
