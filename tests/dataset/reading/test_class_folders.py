import os
import pickle
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import converter
from converter.dataset.folders import find_in_tree
from converter.dataset.opening import list_splits, open_source
from converter.dataset.reading import listing, matches, walk
from converter.errors import DataError, SampleError, UsageError
from converter.options import Options
from converter.storage.trees.base import Contents, Tree
from converter.storage.trees.folders import LocalTree
from tests.dataset.reading.helpers import contents, folder, images, jpeg, opened, read, warning
from tests.support import encode, picture, write_files

NAMES = st.sampled_from(["a", "B", "a b", "a-b", "a.b", "10", "2", "é", "_"])


@given(st.sets(st.lists(NAMES, min_size=2, max_size=4).map("/".join), min_size=1, max_size=12))
def test_order_and_labels_follow_torchvisions_rule(tmp_path_factory, stems):
    root = write_files(tmp_path_factory.mktemp("order"), {f"{stem}.jpg": b"" for stem in stems})
    classes = sorted(os.listdir(root))
    expected = [
        (os.path.relpath(os.path.join(parent, name), root), label)
        for label, top in enumerate(classes)
        for parent, _, names in sorted(os.walk(root / top))
        for name in sorted(names)
    ]
    source = opened(root, from_="imagefolder")
    found = contents(source)
    assert source.schema.classes == classes
    assert list(zip(found["key"], found["label"], strict=True)) == expected


def test_a_folder_larger_than_one_run_keeps_its_order_and_captions(tmp_path, monkeypatch):
    for module in (walk, listing, matches):
        monkeypatch.setattr(module, "FILES_AT_ONCE", 3)
    files = images(*(f"{kind}/{number}.jpg" for kind in "ab" for number in range(8)))
    found = read(write_files(tmp_path, files | {f"{path[:-4]}.txt": path for path in list(files)[4:]}))
    assert found["image"] == list(files.values())
    assert found["text"] == [None] * 4 + list(files)[4:]
    assert found["label"] == [0] * 8 + [1] * 8


def test_a_flat_folder_has_no_label(tmp_path):
    (folder(tmp_path, "b.jpg", "a.JPG") / "empty").mkdir()
    assert read(tmp_path) == {"image": [jpeg(1), jpeg(0)], "key": ["a.JPG", "b.jpg"]}


def test_numbered_classes_keep_text_order_with_a_warning(tmp_path):
    source = opened(folder(tmp_path, "1/a.jpg", "2/a.jpg", "10/a.jpg"))
    assert source.schema.classes == ["1", "10", "2"]
    assert "'10' has label 1" in warning(source, "--classes numeric")
    assert [sample["label"] for sample in converter.open(tmp_path, classes="numeric")] == [1, 10, 2]
    assert not opened(tmp_path, classes="numeric").warnings


def test_classes_numbered_from_zero_need_no_warning(tmp_path):
    assert not opened(folder(tmp_path, "0/a.jpg", "1/a.jpg", "2/a.jpg")).warnings


def test_hidden_things_are_no_data_and_empty_classes_keep_their_number(tmp_path):
    folder(
        tmp_path,
        "a/1.jpg",
        "c/1.jpg",
        "a/._1.jpg",
        ".ipynb_checkpoints/1.jpg",
        "__MACOSX/a/1.jpg",
        "c/.x/1.jpg",
    )
    (tmp_path / "b").mkdir()
    source = opened(tmp_path)
    assert (contents(source)["key"], contents(source)["label"]) == (["a/1.jpg", "c/1.jpg"], [0, 2])
    assert "'b'" in warning(source, "keep their numbers")
    assert "__MACOSX" in warning(source, "Hidden")
    assert source.ignored_files == 1


def test_splits_share_one_class_list(tmp_path):
    folder(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "val/b/1.jpg", "test/1.jpg")
    assert list_splits(str(tmp_path), Options()) == ["train", "val", "test"]
    val = opened(tmp_path, split="val")
    assert val.schema.classes == ["a", "b"]
    assert contents(val) == {"image": [jpeg(2)], "label": [1], "key": ["val/b/1.jpg"]}
    assert opened(tmp_path, split="test").schema.names == ("image",)
    with pytest.raises(UsageError, match="train, val, test"):
        opened(tmp_path)


@pytest.mark.parametrize("lacking", ["train", "val"])
def test_splits_that_are_read_one_by_one_number_their_classes_alike(tmp_path, lacking):
    paths = (f"{split}/{name}/{split}.jpg" for split in ("train", "val") for name in "abc")
    folder(tmp_path, *(path for path in paths if not path.startswith(f"{lacking}/a")), "test/unknown/1.jpg")
    data = converter.open(tmp_path / lacking)
    assert (data.classes, [sample["label"] for sample in data]) == (["a", "b", "c"], [1, 2])
    assert converter.open(tmp_path / lacking, classes=["c", "b"])[0]["label"] == 1


@pytest.mark.parametrize("other", ["bullet_train", "train"])
def test_a_class_that_sounds_like_a_split_is_a_class(tmp_path, other):
    source = opened(folder(tmp_path, "car/test_1.jpg", f"{other}/1.jpg"))
    assert (source.schema.classes, source.length, source.warnings) == (sorted(["car", other]), 2, [])


def test_torchvisions_reading_takes_any_top_folder_for_a_class(tmp_path):
    folder(tmp_path, "train/a/1.jpg", "val/a/1.jpg", "extra/1.jpg")
    assert list_splits(str(tmp_path), Options()) == ["train", "val", "extra"]
    assert opened(tmp_path, from_="imagefolder").schema.classes == ["extra", "train", "val"]


def test_loose_images_are_named_or_refused(tmp_path):
    source = opened(folder(tmp_path, "a/1.jpg", "b/1.jpg", "cover.jpg"))
    assert (contents(source)["label"], source.account.unread) == ([0, 1], ("cover.jpg",))
    with pytest.raises(DataError, match="--no-labels"):
        opened(folder(tmp_path, "second.jpg"))
    assert read(tmp_path, no_labels=True)["key"] == ["cover.jpg", "second.jpg", "a/1.jpg", "b/1.jpg"]


def test_links_are_followed_and_loops_are_not(tmp_path):
    folder(tmp_path, "data/a/1.jpg", "elsewhere/2.jpg")
    for link, target in {"b": "../elsewhere", "a/back": "..", "a/above": "../..", "Self": "."}.items():
        (tmp_path / "data" / link).symlink_to(target)
    source = opened(tmp_path / "data")
    assert contents(source) == {"image": [jpeg(0), jpeg(1)], "label": [0, 1], "key": ["a/1.jpg", "b/2.jpg"]}
    assert "Self" in warning(source, "lead back")


def test_broken_links_and_pipes_fail_as_samples(tmp_path):
    (folder(tmp_path, "a.jpg") / "b.jpg").symlink_to("nowhere")
    (tmp_path / "c.jpg").symlink_to("c.jpg")
    os.mkfifo(tmp_path / "d.jpg")
    os.mkfifo(tmp_path / "pipe")
    assert [type(cell) for cell in read(tmp_path)["image"]] == [bytes, SampleError, SampleError, SampleError]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF"])
def test_images_are_recognised_by_content(tmp_path, kind):
    data = encode(picture(0), kind)
    source = opened(
        write_files(tmp_path, {"scan": data, "x.dcm": b"BM is no bitmap" * 4, "README.md": "hello"})
    )
    assert (contents(source), source.ignored_files) == ({"image": [data], "key": ["scan"]}, 2)
    assert source.account.unread == ("x.dcm", "README.md")


def test_a_file_with_an_image_suffix_that_is_none_fails_by_name(tmp_path):
    write_files(tmp_path / "in", {"a.jpg": jpeg(0), "b.jpg": "<html>404</html>"})
    with pytest.raises(SampleError, match=r"b\.jpg"):
        converter.convert(tmp_path / "in", tmp_path / "out.beton")


def test_a_folder_without_images_says_what_it_holds(tmp_path):
    with pytest.raises(DataError, match=r"no images.*scan\.bin"):
        opened(write_files(tmp_path, {"scan.bin": "x"}))


@pytest.mark.parametrize(
    "dest", ["x.beton", "x.rec", "out/x.beton", "out/x.rec", "out/x.tar", "copy", "out/copy"]
)
@pytest.mark.parametrize("top", ["", "train/"])
def test_outputs_inside_the_source_change_nothing(tmp_path, dest, top):
    before = opened(folder(tmp_path, f"{top}a/1.jpg", f"{top}z/1.jpg"))
    converter.convert(tmp_path, tmp_path / dest, to=None if "." in dest else "folder", workers=1)
    write_files(tmp_path, {"next/.y.beton.partial/folder/a/1.jpg": jpeg(5)})
    after = opened(tmp_path)
    assert (after.fingerprint, after.schema, contents(after)) == (
        before.fingerprint,
        before.schema,
        contents(before),
    )


def test_the_fingerprint_follows_content_and_not_place(tmp_path):
    root = folder(tmp_path / "one", "a/1.jpg", "b/1.jpg", **{"a/1.txt": "x", "b/1.txt": "y"})
    seen = {opened(root).fingerprint}
    root = root.rename(tmp_path / "two")
    assert opened(root).fingerprint in seen
    for change in (
        lambda: os.utime(root / "a/1.jpg", ns=(1, 1)),
        lambda: (root / "a/1.txt").write_text("longer"),
        lambda: (root / "b/1.jpg").rename(root / "b/2.jpg"),
        lambda: (root / "aa").mkdir(),
    ):
        change()
        assert opened(root).fingerprint not in seen
        seen.add(opened(root).fingerprint)


def test_a_listing_stands_in_for_the_walk(tmp_path):
    source = opened(folder(tmp_path, "a/1\t\n.jpg", os.fsdecode(b"b/\xff.jpg")))
    folder(tmp_path, "c/later.jpg")
    again = open_source(str(tmp_path), Options(), source.listing())
    assert contents(again) == contents(pickle.loads(pickle.dumps(source))) == contents(source)
    assert contents(again)["image"] == [jpeg(0), jpeg(1)]
    assert (again.fingerprint, again.schema) == (source.fingerprint, source.schema)
    with pytest.raises(DataError, match="damaged"):
        open_source(str(tmp_path), Options(), source.listing()[:-3])


def test_a_url_reads_like_a_folder(tmp_path):
    files = images("train/a/1.jpg", "train/b/1", "val/b/1.jpg")
    memory = fsspec.filesystem("memory")
    memory.pipe({f"/{tmp_path.name}/{path}": data for path, data in files.items()})
    try:
        assert read(f"memory://{tmp_path.name}", split="train") == read(
            write_files(tmp_path, files), split="train"
        )
    finally:
        memory.rm(f"/{tmp_path.name}", recursive=True)


@pytest.mark.parametrize("method", ["contents", "_look_up_each"])
def test_slow_storage_is_asked_about_many_folders_at_once(tmp_path, monkeypatch, method):
    folder(tmp_path, *(f"c{number}/1.jpg" for number in range(20)))
    quick, threads = getattr(LocalTree, method), set()

    def slow(tree, path):
        threads.add(threading.current_thread())
        time.sleep(0.02)
        return quick(tree, path)

    monkeypatch.setattr(LocalTree, method, slow)
    assert read(tmp_path)["label"] == list(range(20))
    assert len(threads) > 2


class Generated(Tree):
    location = "generated"

    def contents(self, folder):
        if not folder:
            return Contents([f"n{number:08}" for number in range(400)], [])
        return Contents([], [f"{folder[:-1]}_{number:05}.JPEG" for number in range(250)])

    def look_up(self, paths):
        return [(100_000, 1, 0)] * len(paths)

    head = read = None


def test_the_listing_is_packed():

    tracemalloc.start()
    source = find_in_tree(Generated(), Options(), None).open("", {})
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert source.read(np.array([99_999]), []).keys == ["n00000399/n00000399_00249.JPEG"]
    assert held < 50 * source.length
    assert peak < 70 * source.length + (4 << 20)


def test_a_plain_folder_imports_nothing_heavy(tmp_path):
    code = (
        "import sys; from converter.dataset.opening import open_source; from converter.options import "
        "Options;open_source(sys.argv[1], Options());print([m for m in ('pyarrow', 'PIL', 'fsspec') if m "
        "in sys.modules])"
    )
    command = [sys.executable, "-c", code, folder(tmp_path, "a/1.jpg")]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_captions_are_read_as_editors_save_them(tmp_path, encoding):
    caption = "Un café\u00a0» – “äöüß”\r\n007\r\n".encode(encoding)
    folder(tmp_path, "a.jpg", "b.v2.png", "c.jpg", **{"a.txt": caption, "b.v2.png.TXT": "NA", "c.txt": ""})
    assert read(tmp_path)["text"] == ["Un café\u00a0» – “äöüß”\n007", "NA", ""]


def test_a_caption_that_is_not_text_is_an_error(tmp_path):
    data = "café\0 au lait.".encode()
    [cell] = read(folder(tmp_path, "a.jpg", **{"a.txt": data}))["text"]
    assert isinstance(cell, SampleError)
    assert "a.txt" in str(cell) and "--encoding" in str(cell)


def test_missing_and_stray_captions_are_reported(tmp_path):
    folder(tmp_path, "a.jpg", "b.jpg", "c.jpg", **{"a.txt": "one"})
    assert "--fill text=" in warning(opened(tmp_path), "Only some")
    assert [sample["text"] for sample in converter.open(tmp_path, fill="text=")] == ["one", "", ""]
    source = opened(write_files(tmp_path, {"b.txt": "two"}))
    assert contents(source)["text"] == ["one", "two", None]
    assert "c.jpg" in warning(source, "a null text")


def test_links_that_multiply_a_folder_are_refused_quickly(tmp_path):
    folder(tmp_path, "level-40/1.jpg")
    for level in range(40):
        (tmp_path / f"level-{level}").mkdir()
        for name in "ab":
            (tmp_path / f"level-{level}" / name).symlink_to(f"../level-{level + 1}")
    with pytest.raises(DataError, match="more than 256 paths"):
        opened(tmp_path / "level-0")


def test_past_a_number_of_files_no_size_is_asked_for(tmp_path, monkeypatch):
    names = [f"{name}/{number:02}" for name in "abc" for number in range(20)]
    root = folder(
        tmp_path / "in", *(f"{name}.jpg" for name in names), **{f"{name}.txt": name for name in names}
    )
    expected = converter.convert(root, tmp_path / "all.beton")
    monkeypatch.setattr(listing, "_MOST_LOOKED_UP", 20)
    monkeypatch.setattr(listing, "FILES_AT_ONCE", 20)
    look_up, asked = LocalTree.look_up, []
    monkeypatch.setattr(LocalTree, "look_up", lambda tree, paths: asked.extend(paths) or look_up(tree, paths))
    converter.convert(root, tmp_path / "few.beton", parts=2)
    # Some are opened to see whether the folders are pairs.
    assert 22 <= len({path for path in asked if path.endswith(".jpg")}) < 40
    assert (tmp_path / "few.beton").read_bytes() == Path(expected.dest).read_bytes()
    assert opened(root).estimated_bytes(np.arange(60)).min() > 500


def test_a_folder_of_annotations_is_no_class_whatever_its_name(tmp_path):
    root = write_files(
        tmp_path, images("image_2/7.png") | {"label_2/7.txt": "Car 0.0 0 -1.5 587 173 614 200"}
    )
    with pytest.raises(DataError, match=r"label_2/7\.txt.*named after the images"):
        opened(root)
