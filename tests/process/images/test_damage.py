"""A JPEG with a lost disk block is a bad sample wherever it is read, and a sound one is not decoded."""

import numpy as np
import pytest
from PIL import Image

import converter
from converter.process.images import storing
from converter.process.images.jpeg import JpegPicture
from tests.process.images.preparing import prepare, saved
from tests.support import write_files

NOISE = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
KINDS = {
    "baseline": {},
    "optimised": {"optimize": True},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_rows": 1},
}
FILLERS = {
    "zeros": bytes(4096),
    "noise": np.random.default_rng(1).bytes(4096),
    "erased flash": b"\xff" * 4096,
    "text": ("the quick brown fox, 敏捷的狐狸, быстрая лиса. " * 99).encode()[:4096],
    "one sector": bytes(512),
}


def sound(kind="baseline"):
    return saved(Image.fromarray(NOISE), "JPEG", quality=90, **KINDS[kind])


def with_block(data, filler, at=12288):
    return data[:at] + filler + data[at + len(filler) :]


@pytest.mark.parametrize("options", [{}, {"max_side": 50}], ids=["copied", "resized"])
@pytest.mark.parametrize("filler", FILLERS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_lost_block_is_found_by_default(kind, filler, options):
    files = [with_block(sound(kind), FILLERS[filler], at) for at in (4096, 12288, 20001)]
    assert sorted(prepare([sound(kind), *files], **options).rejects) == [1, 2, 3]


def test_sound_files_are_copied_without_decoding(monkeypatch):
    picture = Image.fromarray(NOISE)
    files = [*map(sound, KINDS), sound() + b"\xff\x01 a video", saved(picture.resize((900, 900)), "JPEG")]
    files.append(saved(picture, "MPO", save_all=True, append_images=[picture]))
    monkeypatch.delattr(JpegPicture, "check")
    assert [image.data for image in prepare(files).batch.columns["image"]] == files


def test_sound_files_that_look_damaged_are_copied():
    flat = saved(Image.new("L", (2000, 2000), 128), "JPEG", optimize=True)
    files = [flat, sound()[:-2] + bytes(5000) + b"\xff\xd9"]
    assert all(bytes(4096) in data for data in files)
    assert [image.data for image in prepare(files).batch.columns["image"]] == files


@pytest.mark.parametrize("name", ["out.beton", "out.rec", "out.parquet"])
def test_verify_finds_what_was_copied_unchecked(tmp_path, monkeypatch, name):
    files = {"0.jpg": sound(), "1.jpg": with_block(sound(), FILLERS["zeros"])}
    with monkeypatch.context() as unchecked:
        unchecked.setattr(storing, "is_doubtful", lambda *_: False)
        converter.convert(write_files(tmp_path / "in", files), tmp_path / name)
    result = converter.verify(tmp_path / name)
    assert not result.ok and "1.jpg" in str(result) and "0.jpg" not in str(result)
    with pytest.raises(converter.SampleError, match="the JPEG is damaged"):
        converter.open(tmp_path / name)[1]
