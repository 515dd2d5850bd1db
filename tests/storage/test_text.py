"""Bytes as text, and YAML as values."""

import re
import tarfile
import zipfile

import pytest

import converter
from converter.storage.text import decode_text, load_yaml
from tests.dataset.reading.helpers import folder, jpeg
from tests.support import write_files

SHORT = ["a", "café", "ÄÖÜ", "€5", "“hi” — ok", "£$%^&*()!!!"]


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_never_garbled_however_short(saved_as):
    for text in [*SHORT, "猫", "∑∫√≈ ±", "🙂", ""]:
        for stated in (None, "cp1250", "gbk"):
            assert decode_text(text.encode(saved_as), "a.txt", stated) == text


@pytest.mark.parametrize("saved_as", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark(saved_as):
    assert decode_text("café au lait".encode(saved_as), "a.txt", None) == "café au lait"
    assert decode_text("猫がいる".encode(saved_as), "a.txt", saved_as) == "猫がいる"
    assert decode_text("\ufeffcafé".encode(saved_as), "a.txt", "utf-16") == "café"


@pytest.mark.parametrize(
    ("name", "label"), [("cp1252", "café"), ("gbk", "松树"), ("cp1251", "кошка"), ("shift_jis", "ねこ")]
)
def test_other_text_stops_and_the_message_shows_which_encoding_is_right(tmp_path, name, label):
    table = f"file_name,label\r\n0.jpg,oak\r\n1.jpg,{label}\r\n".encode(name)
    source = folder(tmp_path, "0.jpg", "1.jpg", **{"metadata.csv": table})
    with pytest.raises(converter.DataError, match=r"metadata\.csv, line 3, is not Unicode") as caught:
        converter.open(source)
    offered = dict(re.findall(r"--encoding (\w+) reads '(.*?)'", str(caught.value)))
    assert offered[name] == f"1.jpg,{label}" and next(iter(offered)) == "cp1252"
    assert set(converter.open(source, encoding=name).classes) == {"oak", label}


def test_a_stray_byte_in_utf8_is_to_be_fixed_and_not_read_in_another_encoding():
    with pytest.raises(converter.DataError, match=r"line 2, .* Fix this line"):
        decode_text("松树\n".encode() + b"it\x92s\n" + "竹子\n".encode(), "a.csv", None)


@pytest.mark.parametrize(
    "name", ["cp1250", "cp1251", "gbk", "shift_jis", "euc_kr", "koi8_r", "latin1", "big5"]
)
def test_stated_encodings(tmp_path, name):
    text = "žlutý kůň, кошка, 竹子, 고양이".encode(name, "ignore").decode(name)
    data = converter.open(folder(tmp_path, "a.jpg", **{"a.txt": text.encode(name)}), encoding=name)
    assert (data[0]["text"], data.warnings) == (text.strip(), [])


@pytest.mark.parametrize("data", [b"\x9dava", b"\xff\xfea\x00b", b"\xef\xbb\xbfcaf\xe9", b"abc\0def"])
def test_what_fits_no_encoding_is_refused(data):
    with pytest.raises(converter.DataError, match=r"a\.txt(, line 1,| is not text)"):
        decode_text(data, "a.txt", "cp1252")


@pytest.mark.parametrize("odd", [[37], range(100)])
@pytest.mark.parametrize("kind", ["folder", "webdataset"])
def test_captions_in_another_encoding_cannot_be_skipped(tmp_path, odd, kind):
    files = {f"{n:03}.jpg": jpeg(0) for n in range(100)}
    files |= {f"{n:03}.txt": "café".encode("cp1252" if n in odd else "utf-8") for n in range(100)}
    source, dest = write_files(tmp_path / "in", files), tmp_path / "out.beton"
    if kind == "webdataset":
        with tarfile.open(source := tmp_path / "in.tar", "w") as archive:
            for name in sorted(files):
                archive.add(tmp_path / "in" / name, name)
    with pytest.raises(converter.DataError, match="--encoding cp1252") as caught:
        converter.convert(source, dest, from_=kind, on_error="skip")
    assert not isinstance(caught.value, converter.SampleError) and not dest.exists()
    converter.convert(source, dest, from_=kind, encoding="cp1252")
    assert [sample["text"] for sample in converter.open(dest)] == ["café"] * 100


def test_annotation_files_in_another_encoding_cannot_be_skipped(tmp_path):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>4</ymax></bndbox>"
    xml = f"<annotation><object><name>松树</name>{box}</object></annotation>"
    source = folder(tmp_path, "a.jpg", "b.jpg", **{"a.xml": xml, "b.xml": xml.encode("gbk")})
    with pytest.raises(converter.DataError, match=r"b\.xml, line 1, .*--encoding gbk"):
        converter.open(source)
    assert converter.open(source, encoding="gbk").classes == ["松树"]


def test_yaml_keeps_its_spelling_and_its_aliases():
    assert load_yaml("a: &x [no, 007]\nb: *x", "a.yaml") == {"a": ["no", "007"], "b": ["no", "007"]}


UNFOLDS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(8))


@pytest.mark.parametrize(
    "text",
    [UNFOLDS, f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "a: &a [*a]", "[" * 100_000, "a: *b"],
    ids=["unfolds", "long text", "circle", "deep", "no anchor"],
)
def test_yaml_past_a_limit_is_refused(tmp_path, text):
    files = {"data.yaml": f"{text}\nnames: [a]", "labels/a.txt": "0 0.5 0.5 0.5 0.5"}
    with pytest.raises(
        converter.DataError, match=r"data\.yaml (is not valid YAML|repeat more than the limit)"
    ):
        converter.open(folder(tmp_path, "images/a.jpg", **files))


def test_names_in_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("AAAA", "BBBB"):
            archive.writestr(f"{name}/0.jpg", jpeg(0))
    data = (tmp_path / "a.zip").read_bytes()
    # The first is valid UTF-8 by chance.
    data = data.replace(b"AAAA/", "学校/".encode("gbk")).replace(b"BBBB/", "竹子/".encode("gbk"))
    (tmp_path / "a.zip").write_bytes(data)
    with pytest.raises(converter.DataError, match=r"--encoding cp437 .* --encoding gbk reads '竹子/0"):
        converter.open(tmp_path / "a.zip")
    named = converter.open(tmp_path / "a.zip", encoding="gbk")
    assert (named.classes, named.warnings) == (["学校", "竹子"], [])


def test_an_unknown_encoding_is_refused():
    with pytest.raises(converter.UsageError, match="--encoding cannot be 'base64'"):
        converter.open("anything", encoding="base64")
