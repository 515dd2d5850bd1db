"""Bytes as text, and the one warning where they were not Unicode."""

import logging
import zipfile

import pytest

import converter
from converter.storage.text import GuessedText, decode_text
from tests.dataset.reading.helpers import folder, jpeg
from tests.support import write_files

SHORT = ["a", "café", "ÄÖÜ", "€5", "“hi” — ok", "£$%^&*()!!!"]


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_never_garbled_however_short(saved_as):
    for text in [*SHORT, "猫", "∑∫√≈ ±", "🙂", ""]:
        for stated in (None, "cp1250", "gbk"):
            decoded = decode_text(text.encode(saved_as), "a.txt", stated)
            assert (decoded, type(decoded)) == (text, str)


@pytest.mark.parametrize("saved_as", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark(saved_as):
    assert decode_text("café au lait".encode(saved_as), "a.txt", None) == "café au lait"
    assert decode_text("猫がいる".encode(saved_as), "a.txt", saved_as) == "猫がいる"
    assert decode_text("\ufeffcafé".encode(saved_as), "a.txt", "utf-16") == "café"


def test_windows_1252_is_a_guess_unless_it_is_stated():
    for text in SHORT[1:]:
        guessed, stated = (decode_text(text.encode("cp1252"), "a.txt", name) for name in (None, "cp1252"))
        assert (guessed, type(guessed), stated, type(stated)) == (text, GuessedText, text, str)


@pytest.mark.parametrize(
    "name", ["cp1250", "cp1251", "gbk", "shift_jis", "euc_kr", "koi8_r", "latin1", "big5"]
)
def test_stated_encodings(tmp_path, name):
    text = "žlutý kůň, кошка, 竹子, 고양이".encode(name, "ignore").decode(name)
    data = converter.open(folder(tmp_path, "a.jpg", **{"a.txt": text.encode(name)}), encoding=name)
    assert (data[0]["text"], data.warnings) == (text.strip(), [])


@pytest.mark.parametrize("data", [b"\x9dava", b"\xff\xfea\x00b", b"\xef\xbb\xbfcaf\xe9", b"abc\0def"])
def test_what_fits_no_encoding_is_refused(data):
    with pytest.raises(converter.DataError, match=r"a\.txt .*--encoding"):
        decode_text(data, "a.txt", None)


@pytest.mark.parametrize("odd", [[37], range(100)])
def test_captions_get_one_warning_wherever_they_lie(tmp_path, caplog, odd):
    files = {f"{n:03}.jpg": jpeg(0) for n in range(100)}
    files |= {f"{n:03}.txt": "café".encode("cp1252" if n in odd else "utf-8") for n in range(100)}
    with caplog.at_level(logging.WARNING, "converter"):
        report = converter.convert(write_files(tmp_path / "in", files), tmp_path / "out.beton")
    assert ["--encoding" in each for each in report.warnings] == [True]
    assert caplog.messages == list(report.warnings)
    assert {sample["text"] for sample in converter.open(report.dest)} == {"café"}
    data = converter.open(tmp_path / "in")
    assert type(data[37]["text"]) is str and data.warnings == list(report.warnings)


def test_names_in_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("AAAA", "BBBB"):
            archive.writestr(f"{name}/0.jpg", jpeg(0))
    data = (tmp_path / "a.zip").read_bytes()
    # The first is valid UTF-8 by chance.
    data = data.replace(b"AAAA/", "学校/".encode("gbk")).replace(b"BBBB/", "竹子/".encode("gbk"))
    (tmp_path / "a.zip").write_bytes(data)
    assert "--encoding" in converter.open(tmp_path / "a.zip").warnings[0]
    named = converter.open(tmp_path / "a.zip", encoding="gbk")
    assert (named.classes, named.warnings) == (["学校", "竹子"], [])


def test_an_unknown_encoding_is_refused():
    with pytest.raises(converter.UsageError, match="--encoding cannot be 'base64'"):
        converter.open("anything", encoding="base64")
