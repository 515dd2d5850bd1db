import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import converter
from converter.dataset.opening import format_of, open_source
from converter.errors import ConverterError, DataError, SampleError
from converter.options import Options
from tests.dataset.reading.helpers import contents, images, jpeg, opened, read, tar_of, warning
from tests.support import encode, write_files


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


PACKERS = {
    "zip": zip_of,
    "stored zip": lambda files: zip_of(files, zipfile.ZIP_STORED),
    "bzip2 zip": lambda files: zip_of(files, zipfile.ZIP_BZIP2),
    "pax tar": tar_of,
    "gnu tar": lambda files: tar_of(files, tarfile.GNU_FORMAT),
    "ustar": lambda files: tar_of(files, tarfile.USTAR_FORMAT),
}
LONG = "é" * 30 + "/" + "x" * 80
LAYOUTS = {
    "classes": images("b/2.jpg", "b/10.jpg", f"{LONG}.jpg", "a/no suffix", "a/._1.jpg", "__MACOSX/a/1.jpg"),
    "flat": images("z.jpg", "a.1.jpg", "a.2.jpg"),
    "splits": images("train/a/1.jpg", "train/b/1.jpg", "val/b/1.jpg"),
    "captions": {"a/1.jpg": jpeg(0), "a/1.txt": "one", "b/1.jpg": jpeg(1), "b/1.txt": "two"},
    "table": images("1.jpg", "2.jpg") | {"metadata.csv": "file_name,label\n2.jpg,x\n1.jpg,y\n"},
}


def saved(tmp_path, data):
    return write_files(tmp_path, {"archive": data}) / "archive"


@pytest.mark.parametrize("wrapper", ["", "./", "my data/"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("packer", PACKERS)
def test_an_archive_reads_like_its_folder(tmp_path, packer, layout, wrapper):
    files = LAYOUTS[layout]
    options = Options(split="val" if layout == "splits" else None)
    plain = open_source(str(write_files(tmp_path / "folder", files)), options)
    location = str(saved(tmp_path, PACKERS[packer]({wrapper + name: data for name, data in files.items()})))
    source = open_source(location, options)
    for each in (
        source,
        pickle.loads(pickle.dumps(source)),
        open_source(location, options, source.listing()),
    ):
        assert (each.schema, contents(each)) == (plain.schema, contents(plain))


@pytest.mark.parametrize("unpacked_once", [False, True])
def test_imagenets_class_tars(tmp_path, unpacked_once):
    tars = {"n02.tar": tar_of(images("n02_2.JPEG", "n02_1.JPEG")), "n01.tar": tar_of({"n01_1.JPEG": jpeg(2)})}
    source = opened(write_files(tmp_path, tars) if unpacked_once else saved(tmp_path, tar_of(tars)))
    assert source.schema.classes == ["n01", "n02"]
    assert (contents(source)["image"], contents(source)["label"]) == ([jpeg(2), jpeg(1), jpeg(0)], [0, 1, 1])


def test_a_table_within_an_archive(tmp_path):
    files = images("set/in/1.jpg", "set/in/2.jpg") | {"set/train.csv": "id,label\n2,5\n1,6\n"}
    found = read(f"file://{saved(tmp_path, zip_of(files))}", labels="train.csv")
    assert (found["image"], found["label"]) == ([jpeg(1), jpeg(0)], [5, 6])


def test_a_stray_tar_among_images_is_named_and_not_read(tmp_path):
    files = images("a/1.jpg", "b/1.jpg") | {"b/old.tar": tar_of(images("2.jpg"))}
    source = opened(saved(tmp_path, tar_of(files)))
    assert contents(source)["key"] == ["a/1.jpg", "b/1.jpg"]
    assert source.account.unread == ("b/old.tar",)


def test_links_in_a_tar_lead_to_its_members_only(tmp_path):
    write_files(tmp_path, {"outside.jpg": jpeg(9)})
    links = {"b/hard.jpg": (tarfile.LNKTYPE, "a/1.jpg"), "b/soft.jpg": (tarfile.SYMTYPE, "../a/1.jpg")}
    links["b/to outside.jpg"] = (tarfile.SYMTYPE, str(tmp_path / "outside.jpg"))
    *inside, outside = read(saved(tmp_path, tar_of(images("a/1.jpg") | links)))["image"]
    assert (inside, type(outside)) == ([jpeg(0)] * 3, SampleError)


def test_a_link_to_a_folder_in_a_tar_loses_no_class(tmp_path):
    assert (
        len(read(saved(tmp_path, tar_of(images("a/1.jpg") | {"a/up": (tarfile.SYMTYPE, "..")})))["key"]) == 1
    )
    with pytest.raises(DataError, match=r"links to folders.*'b'.*Unpack"):
        read(saved(tmp_path, tar_of(images("a/1.jpg") | {"b": (tarfile.SYMTYPE, "a")})))


def test_tars_joined_end_to_end_are_read_whole_and_the_last_of_a_name_wins(tmp_path):
    source = opened(saved(tmp_path, tar_of(images("1.jpg", "2.jpg")) + tar_of({"1.jpg": jpeg(5)})))
    assert contents(source)["image"] == [jpeg(5), jpeg(1)]
    assert warning(source, "twice")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tar, _: gzip.compress(tar)[:-12], "cut short"),
        (lambda tar, _: tar[:2000], "cut short"),
        (lambda tar, _: tar[: tar.index(b"b/1.jpg")], "cut short after 'a/1.jpg'"),
        (lambda tar, _: tar.replace(b"b/1.jpg", b"c/1.jpg"), "damaged header"),
        (lambda _, zipped: zipped[:-30], "cut short"),
        (lambda _, zipped: zipped.replace(b"\x14\x03\x14\x00\x00", b"\x14\x03\x14\x00\x01"), "password"),
    ],
)
def test_an_unreadable_archive_is_refused_with_the_cause(tmp_path, damage, message):
    files = images("a/1.jpg", "b/1.jpg")
    with pytest.raises(DataError, match=message):
        opened(saved(tmp_path, damage(tar_of(files), zip_of(files))))


def test_a_flipped_byte_in_a_zip_fails_its_sample(tmp_path):
    data = bytearray(zip_of(images("1.jpg", "2.jpg"), zipfile.ZIP_STORED))
    data[300] ^= 1
    first, second = read(saved(tmp_path, bytes(data)))["image"]
    assert (type(first), second) == (SampleError, jpeg(1))


@given(
    st.sampled_from(["zip", "pax tar"]),
    st.lists(st.tuples(st.integers(0, 1 << 20), st.integers(0, 255)), max_size=4),
)
def test_a_damaged_archive_never_crashes(tmp_path_factory, packer, changes):
    data = bytearray(PACKERS[packer]({"é/1.jpg": b"one", "b/1.jpg": b"two"}))
    for place, value in changes:
        data[place % min(len(data), 3000)] = value
    try:
        found = read(saved(tmp_path_factory.mktemp("damaged"), bytes(data)))
    except ConverterError as error:
        assert changes, error
    else:
        assert changes or found["image"] == [b"two", b"one"]


SHARD = tar_of({"0.jpg": jpeg(0), "0.cls": "1"})


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"data/train-00000-of-00001.parquet": "", "README.md": ""}, "parquet"),
        ({"en/train/0000.parquet": ""}, "parquet"),
        ({"data/train.parquet": "", "README.md": "", "teaser.png": ""}, "parquet"),
        ({"state.json": "", "cover.png": ""}, "huggingface"),
        ({"labels.parquet": "", "a/1.jpg": ""}, "imagefolder"),
        ({"labels.parquet": "", "README.md": "", "1.jpg": ""}, "imagefolder"),
        ({"train/metadata.parquet": "", "train/1.jpg": ""}, "imagefolder"),
        ({"backup.tar": SHARD, "a/b/1.jpg": ""}, "imagefolder"),
        ({"00000.tar": SHARD, "00000.parquet": "", "00000_stats.json": ""}, "webdataset"),
        ({"train/0.tar": SHARD}, "webdataset"),
    ],
)
def test_folders_are_told_apart(tmp_path, files, expected):
    write_files(tmp_path, files)
    assert format_of(str(tmp_path)).name == format_of(f"file://{tmp_path}").name == expected


@pytest.mark.parametrize(
    ("name", "data", "remedy"), [("a.jpg", jpeg(0), "folder"), ("t.xlsx", "PK", "as CSV")], ids=range(2)
)
def test_a_file_that_is_no_dataset_gets_a_remedy(tmp_path, name, data, remedy):
    with pytest.raises(DataError, match=remedy):
        opened(write_files(tmp_path, {name: data}) / name)


@pytest.mark.parametrize("wrapper", ["one/", "data/one/"])
def test_a_lone_class_within_the_top_folder_keeps_its_label(tmp_path, wrapper):
    source = opened(saved(tmp_path, tar_of(images(f"{wrapper}cat/1.jpg", f"{wrapper}cat/2.jpg"))))
    assert source.schema.classes == ["cat"]
    assert any("there is one class" in each for each in source.warnings)


@pytest.mark.parametrize("megabytes", [5, 20])
@pytest.mark.parametrize("row", [b"\n", b",\r\n"])
def test_a_zipped_table_of_blank_lines_is_refused_unread(tmp_path, row, megabytes):
    table = b"file_name,label\na.jpg,1\n" + row * ((megabytes << 20) // len(row))
    (tmp_path / "a.zip").write_bytes(zip_of({"a.jpg": jpeg(0), "metadata.csv": table}))
    with pytest.raises(DataError, match=r"metadata\.csv: it is text that unpacks .* limit is 200 times"):
        open_source(str(tmp_path / "a.zip"), Options())


def test_so_are_the_blank_lines_of_any_other_text(tmp_path):
    write_files(tmp_path, {"a.jpg": jpeg(0), "metadata.csv": "file_name,label\na.jpg,1" + "\n" * (3 << 20)})
    with pytest.raises(DataError, match=r"metadata\.csv has blank lines .* limit of 1,048,576"):
        open_source(str(tmp_path), Options())


def test_a_blank_image_may_pack_as_well_as_it_can(tmp_path):
    (tmp_path / "a.zip").write_bytes(zip_of({"a.bmp": encode(np.zeros((1500, 1500, 3), np.uint8), "BMP")}))
    assert converter.open(tmp_path / "a.zip")[0]["image"].shape == (1500, 1500, 3)
