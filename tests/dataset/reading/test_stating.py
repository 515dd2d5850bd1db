"""`--files`, `--labels` and `--ignore`."""

import json
import os
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import converter
from converter.dataset.reading.patterns import Pattern, literal
from tests.dataset.reading.detection import objects
from tests.dataset.reading.helpers import images, jpeg
from tests.dataset.reading.layouts import BOX, LAYOUTS, Samples, mask, photograph
from tests.support import write_files

SAMPLES = Samples(0)


def column(data, name):
    return [sample[name] for sample in data]


@pytest.mark.parametrize(
    ("pattern", "taken", "left"),
    [
        ("*", ["a.jpg"], ["x/a.jpg"]),
        ("**", ["a.jpg", "x/y/a.jpg"], []),
        ("x/**/*.png", ["x/a.png", "x/y/z/a.png"], ["a.png", "x/a.jpg"]),
        ("{a}/{a}_*", ["x/x_1.jpg"], ["x/y_1.jpg"]),
        ("{split=train,val}/*.{jpg,png}", ["val/1.png"], ["test/1.png", "val/1.gif"]),
        ("[a] (b)+?.jpg", ["[a] (b)+?.jpg"], ["a b.jpg"]),
        ("café/*", ["cafe\u0301/1.jpg"], []),
        (literal("{a}*.jpg"), ["{a}*.jpg"], ["{a}b.jpg", "x.jpg"]),
    ],
)
def test_patterns(pattern, taken, left):
    assert list(filter(Pattern(pattern).matches, [*taken, *left])) == taken


@pytest.mark.parametrize("pattern", ["/a/*", "../*", "a**", "**/x/**/*", "{a", "{}", "{1}", "*a" * 9])
def test_a_faulty_pattern_is_refused_by_name(tmp_path, pattern):
    with pytest.raises(converter.UsageError, match="The pattern"):
        converter.open(write_files(tmp_path, images("a.jpg")), files=f"image={pattern}")


def test_labels_and_columns_in_the_names(saved):
    source = saved(images("0007_cam1_00.jpg", "0007_cam2_01.jpg", "0031_cam1_02.jpg", "other.jpg"))
    data = converter.open(source, files="image={label}_cam{camera}_*.jpg")
    assert (data.classes, column(data, "label"), column(data, "camera")) == (
        ["0007", "0031"],
        [0, 0, 1],
        [1, 2, 1],
    )
    assert data.source.account.unread == ("other.jpg",)
    assert "There are no labels" in str(converter.inspect(source))


def test_files_are_joined_on_what_they_share(saved):
    files = {
        f"{scene}/shots/{n}.jpg": photograph([n, len(scene)]) for scene in ("east", "north") for n in (1, 2)
    }
    files |= {
        f"drawn/{scene}-{n}.png": mask(0, n + len(scene)) for scene in ("east", "north") for n in (2, 1)
    }
    files |= {f"{scene}/about.txt": f"In the {scene}." for scene in ("east", "north")}
    stated = ["image={scene}/shots/{n}.jpg", "mask=drawn/{scene}-{n}.png", "text={scene}/about.txt"]
    data = converter.open(saved(files), files=stated)
    assert [(each["mask"].max(), each["text"]) for each in data] == [
        (5, "In the east."), (6, "In the east."), (6, "In the north."), (7, "In the north."),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        (["image=nowhere/*"], "matches no file"),
        (["image=a/*", "mask=b/*"], "share no placeholder"),
        (["image=a/{id}.jpg", "mask=b/{id}"], "differ in value"),
        (["image=a/{id}.jpg", "mask=b/{id}.*"], "'b/1.gif', 'b/1.png' belong to the same sample"),
        (["image={split}/1.jpg", "image=b/*"], "Only some patterns"),
        (["a/*"], "NAME=PATTERN"),
    ],
)
def test_what_cannot_be_joined_is_refused(tmp_path, files, complaint):
    with pytest.raises(converter.ConverterError, match=complaint):
        converter.open(write_files(tmp_path, images("a/1.jpg", "b/1.png", "b/1.gif")), files=files)


def test_several_tables_side_by_side_and_end_to_end(saved):
    tables = {
        "a.csv": "file,label\n1.jpg,oak\n",
        "b.csv": "file,label\n2.jpg,elm\n",
        "c.csv": "id,age\n2,70\n1,30\n",
    }
    data = converter.open(saved(images("1.jpg", "2.jpg") | tables), files="image=*", labels=list(tables))
    assert (column(data, "label"), column(data, "age")) == ([1, 0], [30, 70])


def test_a_table_for_each_folder_of_namesakes(saved):
    tables = {f"{top}.csv": f"id,label\n1,{label}\n" for top, label in (("east", "oak"), ("west", "elm"))}
    source = saved(images("east/1.jpg", "west/1.jpg") | tables)
    assert column(converter.open(source, files="image={side}/*", labels="{side}.csv"), "label") == [1, 0]
    assert column(converter.open(source), "label") == [1, 0]


def test_a_column_tells_namesakes_in_splits_apart(tmp_path):
    table = "name,set,label\n1.jpg,val,oak\n1.jpg,train,elm\n"
    write_files(tmp_path, images("train/1.jpg", "val/1.jpg") | {"all.csv": table})
    assert [converter.open(tmp_path, split=split)[0]["label"] for split in ("train", "val")] == [0, 1]


def test_the_classes_of_a_data_yaml(tmp_path):
    write_files(tmp_path, LAYOUTS["ultralytics"](SAMPLES))
    stated = {"files": "image=images/{split}/{id}.*", "labels": "labels/{split}/{id}.txt", "split": "train"}
    assert objects(converter.open(tmp_path, **stated))[1] == [(1, BOX)]
    assert objects(converter.open(tmp_path, classes=tmp_path / "data.yaml", **stated))[1] == [("oak", BOX)]


def test_ignored_files_are_neither_read_nor_named(saved):
    source = saved(images("a/1.jpg", "a/1_old.jpg", "b/2.jpg", "drafts/3.jpg") | {"b/list.bin": "?"})
    data = converter.open(source, ignore=["drafts", "**/*_old.jpg", "**/*.bin"])
    assert (data.classes, len(data), data.source.account.unread) == (["a", "b"], 2, ())
    with pytest.raises(converter.UsageError, match="'draft' matches nothing"):
        converter.open(source, ignore="draft")


def test_the_summary_shows_the_reading_and_names_what_was_not_read(tmp_path):
    source = write_files(tmp_path / "in", LAYOUTS["two folders"](SAMPLES) | {"LICENSE": "MIT"})
    report = converter.convert(source, tmp_path / "a.beton")
    assert (
        report.reading
        == report.to_json()["reading"]
        == ["--files", "image=shots/{id}.*", "--files", "mask=drawn/{id}.*"]
    )
    assert "  reading  --files 'image=shots/{id}.*' --files 'mask=drawn/{id}.*'\n  not read 'LICENSE'" in str(
        report
    )


def test_verify_replays_the_reading_and_detects_nothing(tmp_path, monkeypatch):
    source = write_files(tmp_path / "in", LAYOUTS["a table of ids"](SAMPLES))
    converter.convert(source, tmp_path / "a.beton")
    monkeypatch.chdir(write_files(tmp_path / "elsewhere", {"answers.csv": "id,label\nx,y\n"}))
    write_files(source, {"second.csv": "id,label\n" + SAMPLES.lines("{name},ash")})
    assert converter.verify(tmp_path / "a.beton", source=source).ok


def test_a_printed_reading_is_not_misled_by_the_working_folder(tmp_path, monkeypatch):
    source = write_files(tmp_path / "in", LAYOUTS["a table of ids"](SAMPLES))
    monkeypatch.chdir(write_files(tmp_path / "elsewhere", {"answers.csv": "id,label\nx,y\n"}))
    assert converter.inspect(source).reading[-1] == str(source / "answers.csv")


def test_tables_that_are_read_one_by_one_number_their_classes_alike(tmp_path):
    tables = {
        "train.csv": "file,label\n0.jpg,ash\n1.jpg,elm\n2.jpg,oak\n",
        "val.csv": "file,label\n3.jpg,ash\n4.jpg,oak\n",
    }
    write_files(tmp_path, images(*(f"shots/{n}.jpg" for n in range(5))) | tables)
    assert column(converter.open(tmp_path / "shots", labels=tmp_path / "val.csv"), "label") == [0, 2]


def test_a_caption_that_links_out_of_the_source_is_not_copied(tmp_path):
    write_files(tmp_path, images("in/1.jpg", "store/2") | {"secret": "a key", "store/3": "An oak."})
    for link, target in {"1.txt": "secret", "2.jpg": "store/2", "2.txt": "store/3"}.items():
        os.symlink(tmp_path / target, tmp_path / "in" / link)
    data = converter.open(tmp_path / "in")
    with pytest.raises(converter.SampleError, match=r"1\.txt is a link.*--allow-outside-paths"):
        data[0]
    assert data[1]["text"] == "An oak."
    assert converter.open(tmp_path / "in", allow_outside_paths=True)[0]["text"] == "a key"


@pytest.mark.parametrize(
    ("name", "line", "text"),
    [
        ("gt.txt", '{0}.jpg, "W,{0}"', "W,0"),
        ("gt.txt", "{0}.jpg\tW{0}", "W0"),
        ("gt.txt", "{0}.jpg one, two and word {0}", "one, two and word 0"),
        ("gt.csv", "{0}.jpg,00{0}", "000"),
    ],
)
def test_transcriptions_are_text(tmp_path, name, line, text):
    files = {f"{n}.jpg": jpeg(0) for n in range(20)} | {name: "\n".join(map(line.format, range(20)))}
    data = converter.open(write_files(tmp_path, files))
    assert (str(data.schema), data[0]["text"]) == ("image: image, text: text", text)


def test_a_label_that_is_each_samples_own_is_text_unless_asked_for(tmp_path):
    table = "file,label\n" + "".join(f"{n}.jpg,W{n}\n" for n in range(20))
    write_files(tmp_path, {f"{n}.jpg": jpeg(0) for n in range(20)} | {"words.csv": table})
    assert converter.open(tmp_path)[3]["label"] == "W3"
    assert len(converter.open(tmp_path, fields=["*", "label:class"]).classes) == 20


@pytest.mark.parametrize("form", ["json", "parquet"])
def test_lists_of_images(tmp_path, form):
    def source(*lengths):
        lists = [[f"shots/{n}.jpg" for n in range(length)] for length in lengths]
        if form == "json":
            rows = json.dumps([{"question": "What?", "images": each} for each in lists])
            return (
                write_files(tmp_path, images("shots/0.jpg", "shots/1.jpg") | {"talks.json": rows})
                / "talks.json"
            )
        cells = [[{"bytes": jpeg(n), "path": None} for n in range(length)] for length in lengths]
        pq.write_table(pa.table({"images": cells}), tmp_path / "talks.parquet")
        return tmp_path / "talks.parquet"

    first = converter.open(source(1, 1))[0]["image"]
    picked = converter.open(source(1, 2), fields="a=images.0:image")
    np.testing.assert_array_equal(column(picked, "a"), [first, first])
    with pytest.raises(converter.SampleError):
        list(converter.open(source(1, 2)))


def test_a_rec_among_other_files(tmp_path):
    records = (struct.pack("<IfQQ", 0, n, n, 0) + jpeg(n) for n in range(3))
    rec = b"".join(
        struct.pack("<II", 0xCED7230A, len(each)) + each + bytes(-len(each) % 4) for each in records
    )
    source = write_files(tmp_path, {"train.rec": rec, "property": "3,24,16", "pairs.bin": bytes(16)})
    assert column(converter.open(source), "label") == [0, 1, 2]


def test_a_split_whose_list_has_no_labels(saved):
    tables = {
        "Training_set.csv": "filename,label\n1.jpg,oak\n2.jpg,elm\n",
        "Testing_set.csv": "filename\n3.jpg\n",
    }
    source = saved(images("train/1.jpg", "train/2.jpg", "test/3.jpg") | tables)
    assert [converter.open(source, split=split).schema.names for split in ("train", "test")] == [
        ("image", "label"),
        ("image",),
    ]
