"""Layouts that can be read in several ways stop the run, and each command that it suggests keeps its word."""

import json
import shlex

import numpy as np
import pytest

import converter
from converter.dataset.detect.proposals import UnclearReading
from tests.dataset.reading.detection import objects
from tests.dataset.reading.helpers import offers
from tests.dataset.reading.layouts import BOX, LAYOUTS, Samples, coco_json, photograph, voc_xml
from tests.support import encode, picture, run_cli, write_files

SAMPLES = Samples(0)
COUNT = len(SAMPLES.all)


def suggested(source, *phrases):
    """The dataset that each offer gives, by a phrase of its promise."""
    with pytest.raises(UnclearReading) as stop:
        converter.open(source)
    found = offers(stop.value)
    assert len(found) == len(phrases), found
    return [
        converter.open(source, **next(found[each] for each in found if phrase in each)) for phrase in phrases
    ]


def pairs_of_photographs():
    return {
        f"{name}/{n}.jpg": photograph(n, brighter=more)
        for name, more in (("dry", 0), ("wet", 40))
        for n in range(4)
    }


def test_photographs_of_one_scene_are_pairs_or_classes(saved):
    source = saved(pairs_of_photographs())
    pairs, classes = suggested(source, "pairs", "classes")
    assert (len(pairs), str(pairs.schema)) == (4, "image: image, wet: image")
    assert (len(classes), classes.classes) == (8, ["dry", "wet"])
    assert converter.open(source, from_="pairs").schema == pairs.schema


def test_namesakes_that_show_other_scenes_are_classes(saved):
    files = {f"{name}/{n}.jpg": photograph([n, len(name)]) for name in ("cat", "horse") for n in range(6)}
    found = converter.inspect(saved(files))
    assert (found.classes, found.warnings, "reading" in str(found)) == (["cat", "horse"], (), False)


def test_the_stop_comes_before_any_work_and_its_words_run_in_a_shell(tmp_path):
    source = write_files(tmp_path / "in", pairs_of_photographs())
    said = run_cli("convert", source, tmp_path / "a.beton", "--on-error", "skip", expect=1).stderr
    assert "--on-error" not in said and [each.name for each in tmp_path.iterdir()] == ["in"]
    words = shlex.split(said.splitlines()[2])
    report = json.loads(run_cli("convert", source, tmp_path / "a.beton", *words, "--json").stdout)
    assert (report["samples"], report["reading"]) == (4, words)


def test_two_levels_of_folders(tmp_path):
    paths = [f"{time}/{kind}/{time}{kind}.jpg" for time in ("day", "night") for kind in ("elm", "oak")]
    inner, outer = suggested(
        write_files(tmp_path, {path: photograph(n) for n, path in enumerate(paths)}), "inner", "outer"
    )
    assert (inner.classes, outer.classes) == (["elm", "oak"], ["day", "night"])
    assert [each["folder"] for each in inner] == ["day", "night"] * 2


def test_as_many_images_beside_the_classes_as_in_them(tmp_path):
    paths = ["a/1.jpg", "b/2.jpg", "3.jpg", "4.jpg", "5.jpg"]
    source = write_files(tmp_path, {path: photograph(n) for n, path in enumerate(paths)})
    assert list(map(len, suggested(source, "all images", "at the top", "as classes"))) == [5, 3, 2]


def test_tables_that_disagree(saved):
    tables = {f"{name}.csv": "file,label\n" + SAMPLES.lines("{name}.jpg," + name) for name in ("ann", "bob")}
    found = suggested(saved(SAMPLES.images("{name}.jpg") | tables), "ann.csv", "bob.csv")
    assert [each.classes for each in found] == [["ann"], ["bob"]]


def test_a_copy_of_a_file_is_no_rival(tmp_path):
    files = LAYOUTS["createml"](SAMPLES)
    write_files(tmp_path, files | {"train/boxes - Copy.json": files["train/boxes.json"]})
    assert converter.inspect(tmp_path).samples == COUNT


def test_a_table_of_a_few_images_does_not_replace_the_classes(tmp_path):
    files = {f"{'ab'[n % 2]}/{n}.jpg": photograph(n) for n in range(12)} | {"hard.txt": "a/0.jpg\nb/1.jpg\n"}
    assert list(map(len, suggested(write_files(tmp_path, files), "hard.txt", "as classes"))) == [2, 12]


def test_two_formats_that_agree_are_one_and_two_that_differ_are_rivals(tmp_path):
    files = SAMPLES.images("{name}.jpg") | {"all.json": coco_json(SAMPLES.rows())}
    write_files(tmp_path, files | SAMPLES.files("{name}.xml", lambda each: voc_xml(each["label"])))
    assert objects(converter.open(tmp_path))[0] == [("elm", BOX)]
    twice = voc_xml("elm").replace("</annotation>", voc_xml("oak").removeprefix("<annotation>"))
    write_files(tmp_path, SAMPLES.files("{name}.xml", lambda each: twice))
    voc, coco = suggested(
        tmp_path, f"{2 * COUNT} objects", f"{COUNT} objects in {COUNT} images, read as coco"
    )
    assert (len(voc[0]["boxes"]), len(coco[0]["boxes"])) == (2, 1)


def test_folders_with_class_lists_of_their_own(tmp_path):
    for top, names in (("a", "elm\noak\n"), ("b", "ash\nyew\n")):
        write_files(tmp_path / top, LAYOUTS["darknet"](SAMPLES) | {"obj.names": names})
    assert [each.classes for each in suggested(tmp_path, "'a' alone", "'b' alone")] == [
        ["elm", "oak"],
        ["ash", "yew"],
    ]


def test_rows_of_text_for_each_image_become_boxes_by_options(saved):
    rows = {"label_2/7.txt": "Van 0.0 0 -1 12 8 36 24\nCar 0.5 0 -1 1 2 3 4\n", "label_2/8.txt": ""}
    source = saved({f"image_2/{n}.png": photograph(n, "PNG") for n in (7, 8, 9)} | rows)
    cells, text, bare = suggested(source, "column_1", "'text'", "without those files")
    assert (cells[0]["column_1"], cells[2]["column_1"]) == (["Van", "Car"], [])
    assert text[0]["text"].startswith("Van 0.0") and bare.schema.names == ("image",)
    fields = ["image", "boxes=column_5..column_8:xyxy", "labels=column_1"]
    data = converter.open(
        source, files="image=image_2/{id}.png", labels="label_2/{id}.txt", group=True, fields=fields
    )
    assert objects(data) == [[("Van", BOX), ("Car", [1, 2, 3, 4])], [], []]


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("json", '{"box": [{"l": 12, "t": 8, "r": 36, "b": 24}]}'),
        ("xml", '<page><box l="12" t="8" r="36" b="24"/></page>'),
    ],
)
def test_nested_records_for_each_image_become_boxes_by_options(tmp_path, suffix, content):
    write_files(tmp_path, SAMPLES.images("{name}.jpg") | SAMPLES.files("{name}." + suffix, lambda _: content))
    whole, _ = suggested(tmp_path, "'json'", "without those files")
    assert whole[0]["json"] == {"box": [{"l": 12, "t": 8, "r": 36, "b": 24}]}
    fields = ["image", "boxes=json.box.l,json.box.t,json.box.r,json.box.b:xyxy"]
    data = converter.open(tmp_path, files=["image={id}.jpg", "json={id}." + suffix], fields=fields)
    np.testing.assert_array_equal(data[0]["boxes"], [BOX])


def test_a_workbook_beside_images_without_labels(tmp_path):
    [bare] = suggested(
        write_files(tmp_path, SAMPLES.images("{name}.jpg") | {"labels.xlsx": b"PK\3\4"}), "without"
    )
    assert len(bare) == COUNT and bare.source.account.unread == ("labels.xlsx",)


@pytest.mark.parametrize(
    ("settings", "line", "complaint"),
    [
        ("names: [elm, oak]", "{more} 0.5 0.5 0.5 0.5", "seem to count from 1"),
        ("names: [elm]\nkpt_shape: [2, 2]\nflip_idx: [0, 0]", "0 .5 .5 .5 .5 0 0 1 1", "flip_idx"),
        ("names: [elm]\nkpt_shape: [2, 2]\nflip_idx: left", "0 .5 .5 .5 .5 0 0 1 1", "flip_idx"),
        ("names: [elm]\nkpt_shape: [2]", "0 .5 .5 .5 .5 0 0 1 1", "kpt_shape"),
        ("names: [elm]", "0 .5 .5 .5 .5 .3 .3 2 .4 .4 0", "need kpt_shape"),
    ],
)
def test_a_fault_of_the_whole_dataset_is_no_bad_sample(tmp_path, settings, line, complaint):
    labels = SAMPLES.files("labels/{name}.txt", lambda each: line.format(more=each["number"] + 1))
    source = write_files(
        tmp_path / "in", SAMPLES.images("images/{name}.jpg") | labels | {"data.yaml": settings}
    )
    with pytest.raises(converter.DataError, match=complaint) as stop:
        converter.convert(source, tmp_path / "a.beton", on_error="skip")
    assert not isinstance(stop.value, converter.SampleError)


def test_two_pictures_of_one_stem_do_not_share_annotations_unasked(saved):
    files = {f"{n}.jpg": photograph(n) for n in range(6)} | {"0.png": photograph(77)}
    shape = {"label": "elm", "points": [BOX[:2], BOX[2:]], "shape_type": "rectangle"}
    source = saved(files | {f"{n}.json": json.dumps({"shapes": [shape]}) for n in range(6)})
    found = suggested(source, "the .jpg", "the .png", "both")
    assert [[each.key(n) for n in range(len(each) - 5)] for each in found] == [
        ["0.jpg"],
        ["0.png"],
        ["0.jpg", "0.png"],
    ]


def test_a_rec_among_other_files(saved, tmp_path):
    converter.convert(
        [{"label": n} | {"image": photograph(n)} for n in range(3)], tmp_path / "made/train.rec"
    )
    files = {each.name: each.read_bytes() for each in (tmp_path / "made").iterdir()}
    source = saved(files | {"property": "3,24,32"})
    assert [each["label"] for each in converter.open(source)] == [0, 1, 2]
    assert converter.convert(source, tmp_path / "a.beton", parts=2).samples == 3


def test_records_that_refer_to_their_image_are_joined_to_it(saved):
    document = {
        "images": [{"image_name": f"{n}.jpg", "image_id": n} for n in range(3)],
        "faces": [{"image_id": n, "bbox": [12, 8, 24, 16], "person_id": n // 2} for n in (0, 2)],
        "persons": [{"person_id": 0, "name": "elm"}, {"person_id": 1, "name": "oak"}],
    }
    source = saved({f"{n}.jpg": photograph(n) for n in range(3)} | {"faces.json": json.dumps(document)})
    data = converter.open(source, fields=["image", "boxes=faces.bbox:xywh", "faces"])
    assert [each["boxes"].tolist() for each in data] == [[[12, 8, 24, 16]], [], [[12, 8, 24, 16]]]
    assert data.schema["boxes"].boxes == "xywh"
    assert data[2]["faces"][0]["name"] == "oak"


def test_the_folder_beside_train_with_its_classes_is_a_split(saved):
    paths = [f"{top}/{name}/{top}{name}.jpg" for top in ("train", "check") for name in ("elm", "oak")]
    found = converter.inspect(saved({path: photograph(n) for n, path in enumerate(paths)}))
    assert (found.splits, found.classes) == ({"train": 2, "check": 2}, ["elm", "oak"])


def test_a_coco_object_without_a_box_gets_that_of_its_points(saved):
    found = [{"keypoints": [12, 8, 2, 36, 24, 1, 0, 0, 0]}, {"segmentation": [[12, 8, 36, 8, 36, 24]]}]
    document = {
        "images": [{"id": 0, "file_name": "0.jpg"}],
        "annotations": [{"image_id": 0, "category_id": 1, **each} for each in found],
        "categories": [{"id": 1, "name": "elm"}],
    }
    data = converter.open(saved({"0.jpg": photograph(0), "a.json": json.dumps(document)}))
    assert data[0]["boxes"].tolist() == [list(BOX)] * 2


def flat(value):
    return encode(np.pad(np.full((16, 24), value, np.uint8), ((8, 8), (12, 12))), "PNG")


def test_a_models_masks_do_not_join_the_true_ones(saved):
    files = {f"images/{n}.jpg": photograph(n) for n in range(6)} | {
        f"masks/{n}.png": flat(1) for n in range(6)
    }
    files |= {f"tried/{n}.jpg": photograph(n) for n in range(70, 73)}
    files |= {f"answers/mask_{n}.png": flat(2) for n in range(70, 73)}
    found = suggested(saved(files), "only 'images'", "only 'tried'", "all of them")
    assert [(len(data), {int(each["mask"].max()) for each in data}) for data in found] == [
        (6, {1}),
        (3, {2}),
        (9, {1, 2}),
    ]


def test_batches_of_pairs_that_are_named_alike_are_one_dataset(saved):
    files = {f"images_{n // 3}/{n}.jpg": photograph(n) for n in range(6)}
    data = converter.open(saved(files | {f"masks_{n // 3}/{n}.png": flat(1) for n in range(6)}))
    assert (len(data), str(data.schema)) == (6, "image: image, mask: mask")


def test_a_suggested_reading_gives_no_image_the_boxes_of_its_twin(saved):
    files = {f"{n}.jpg": photograph(n) for n in range(9)} | {"0.png": photograph(77)}
    box = "<bndbox><xmin>13</xmin><ymin>9</ymin><xmax>36</xmax><ymax>24</ymax></bndbox>"
    for n in range(3):
        own = f"<filename>{n}.jpg</filename><object><name>elm</name>{box}</object>"
        files[f"{n}.xml"] = f"<annotation>{own}</annotation>"
    data, *_ = suggested(saved(files), "their objects", "their content", "without those files")
    assert [data.key(n) for n in range(len(data)) if len(data[n]["boxes"])] == ["0.jpg", "1.jpg", "2.jpg"]


def test_lists_with_many_missing_files_are_offered_together(saved):
    files = {f"{name}/{name}{n}.jpg": photograph(n) for name in ("elm", "oak") for n in range(10)}
    for split, numbers in (("train", (0, 1, 90, 91)), ("validate", (2, 92))):
        files[f"{split}_list.txt"] = "".join(f"elm/elm{n}.jpg 1\n" for n in numbers)
    source = saved(files)
    with pytest.raises(UnclearReading, match="50% have no file") as stop:
        converter.open(source)
    listed = next(iter(offers(stop.value).values()))
    assert converter.inspect(source, **listed).splits == {"train": 4, "validate": 2}


def test_a_table_of_all_splits_adds_no_columns_by_its_row_numbers(saved):
    rows = [f"{n},{n}.jpg,{('elm', 'oak')[n % 2]}\n" for n in range(6)]
    files = {f"{n}.jpg": photograph(n) for n in range(6)} | {"all.csv": ",file,tree\n" + "".join(rows)}
    for split, own in (("train", rows[:4]), ("test", rows[4:])):
        files[f"{split}.csv"] = "Unnamed: 0,file,tree\n" + "".join(own)
    assert list(converter.open(saved(files), split="test").schema.names) == ["image", "Unnamed: 0", "tree"]


def test_copies_of_flat_drawings_are_not_the_masks_of_their_variants(saved):
    drawings = {f"{top}/{n}.png": flat(n + 1) for top in ("drawn", "more") for n in range(12)}
    variants = {f"varied/noisy_{n}.jpg": photograph(n) for n in range(20, 24)}
    drawings |= {f"more/{n}.png": flat(n) for n in range(20, 24)}
    table = "file,label\n" + "".join(f"drawn/{n}.png,{n % 2}\n" for n in range(12))
    data = converter.open(saved(drawings | variants | {"drawn.csv": table}), labels="drawn.csv")
    assert (len(data), list(data.schema.names)) == (12, ["image", "label"])


@pytest.mark.parametrize("scale", [(1, 1), (48, 32)], ids=["shares", "pixels"])
@pytest.mark.parametrize("is_centre", [True, False])
def test_a_bare_x_and_y_are_what_keeps_the_boxes_in_their_images(saved, scale, is_centre):
    corners = np.array([[0, 0, 0.5, 0.25], [0.25, 0.5, 1, 1], [0.5, 0, 1, 1], [0, 1, 0.5, 1]])
    sizes = corners[:, 2:] - corners[:, :2]
    cells = np.hstack([corners[:, :2] + is_centre * sizes / 2, sizes]) * (scale * 2)
    table = "".join(f"{n}.jpg,{','.join(map(str, row))},elm\n" for n, row in enumerate(cells.tolist()))
    files = {f"{n}.jpg": encode(picture(n, 32, 48)) for n in range(4)}
    data = converter.open(saved(files | {"boxes.csv": "file,x,y,w,h,class\n" + table}))
    assert [each["boxes"][0].tolist() for each in data] == (corners * ((48, 32) * 2)).tolist()


def test_a_table_with_the_rows_of_all_splits_is_not_joined_to_theirs(saved):
    rows = [(f"{n // 2}.jpg,caption {n}", n) for n in range(8)]
    files = {f"{n}.jpg": photograph(n) for n in range(4)}
    files["all.csv"] = "file,text,number\n" + "".join(f"{row},{n}\n" for row, n in rows)
    for split, own in (("train", rows[:6]), ("val", rows[6:])):
        files[f"{split}.csv"] = "file,text\n" + "".join(f"{row}\n" for row, _ in own)
    assert converter.inspect(saved(files)).splits == {"train": 6, "val": 2}


def test_class_folders_are_offered_beside_a_short_list(saved):
    files = {f"{name}/{name}{n}.jpg": photograph(n) for name in ("ash", "elm", "oak") for n in range(6)}
    source = saved(files | {"words.txt": "".join(f"ash{n}\n" for n in range(6))})
    classes, *_ = suggested(source, "as classes", "all images", "without those files")
    assert (len(classes), classes.classes) == (18, ["ash", "elm", "oak"])


def test_a_table_beside_that_of_a_split_is_not_lost(saved):
    files = {f"{n}.jpg": photograph(n) for n in range(8)}
    for name, numbers in (("final", range(6)), ("val", (6, 7))):
        files[f"{name}_labels.csv"] = "file,text\n" + "".join(f"{n}.jpg,word {n}\n" for n in numbers)
    source = saved(files)
    with pytest.raises(converter.DataError, match="none of the splits") as stop:
        converter.open(source)
    pattern = str(stop.value).split("'")[-2]
    assert converter.inspect(source, labels=pattern).splits == {"final": 6, "val": 2}
