"""COCO, judged by pycocotools."""

import json
import random

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import converter
from tests.dataset.columns.containers import write_zip
from tests.dataset.reading.detection import BOX, HEIGHT, WIDTH, objects, red_extent, scene
from tests.every_command import run_every_command
from tests.support import write_files

CATEGORIES = [{"id": 38, "name": "kite"}, {"id": 9, "name": "bird"}]
KITE = {"category_id": 38, "bbox": [20, 15, 40, 30]}


def annotations(names, *found, categories=CATEGORIES, **sizes):
    """`found` are annotations of the first image, unless they name another."""
    size = {"height": HEIGHT, "width": WIDTH} | sizes
    images = [{"id": 70 + place, "file_name": name, **size} for place, name in enumerate(names)]
    listed = [{"id": place, "image_id": 70, **each} for place, each in enumerate(found)]
    return json.dumps({"images": images, "annotations": listed, "categories": categories})


def official(*found, **more):
    return {
        "train2017/0.png": scene(BOX),
        "train2017/1.png": scene(),
        "annotations/instances_train2017.json": annotations(["0.png", "1.png"], *found, **more),
    }


def test_the_official_layout(saved):
    files = official(KITE, {"category_id": 9, "bbox": [5, 5, 0, 0], "iscrowd": 1})
    files["annotations/instances_val2017.json"] = annotations(["2.png"])
    files["annotations/captions_train2017.json"] = annotations(
        ["0.png", "1.png"], {"caption": "a"}, {"caption": "é"}
    )
    source = saved(files)
    data = converter.open(source)
    assert objects(data) == [[("kite", BOX), ("bird", [5, 5, 5, 5])], []]
    assert (data.classes, data.key(0), data.warnings) == (["bird", "kite"], "train2017/0.png", [])
    first, second = data
    assert (first["iscrowd"].tolist(), first["image_id"], second["boxes"].shape) == ([0, 1], 70, (0, 4))
    assert (first["boxes"].dtype, first["labels"].dtype) == (np.float32, np.int64)
    assert [each["captions"] for each in converter.open(source, config="captions")] == [["a", "é"], []]
    assert converter.open(source, no_labels=True).schema.names == ("image",)


@pytest.mark.parametrize(
    ("file", "image", "name"),
    [
        ("train/_annotations.coco.json", "train/0.png", "0.png"),
        ("annotations/instances_train.json", "images/train/0.png", "0.png"),
        ("annotations/instances_default.json", "images/0.png", "0.png"),
        ("annotations.json", "0.png", "0.png"),
        ("result.json", "images/0.png", "images\\0.png"),
        ("train.json", "data/0.png", "/home/somebody/data/0.png"),
        ("train/labels.json", "train/data/0.png", "0.png"),
    ],
)
def test_other_layouts(saved, file, image, name):
    assert objects(converter.open(saved({file: annotations([name], KITE), image: scene(BOX)}))) == [
        [("kite", BOX)]
    ]


def test_roboflows_splits_share_classes_without_its_parent(tmp_path):
    parent = {"id": 0, "name": "things", "supercategory": "none"}
    kite, bird = (
        {"id": at, "name": name, "supercategory": "things"} for at, name in ((1, "kite"), (2, "bird"))
    )
    files = {f"{split}/0.png": scene(BOX) for split in ("train", "valid")}
    files["train/_annotations.coco.json"] = annotations(
        ["0.png"], KITE | {"category_id": 1}, categories=[parent, kite, bird]
    )
    files["valid/_annotations.coco.json"] = annotations(
        ["0.png"], KITE | {"category_id": 1}, categories=[parent, bird | {"id": 1}]
    )
    converter.convert(write_files(tmp_path / "in", files), tmp_path / "{split}.beton")
    valid = converter.open(tmp_path / "valid.beton")
    assert (valid.classes, objects(valid)) == (["kite", "bird"], [[("bird", BOX)]])


def test_the_file_as_source_as_table_and_in_zips(tmp_path):
    root = write_files(tmp_path / "in", official(KITE))
    file = root / "annotations/instances_train2017.json"
    (tmp_path / "zips").mkdir()
    for top in ("train2017", "annotations"):
        members = {name: (root / name).read_bytes() for name in official() if name.startswith(top)}
        write_zip(tmp_path / f"zips/{top}-download.zip", members)
    for data in (
        converter.open(file),
        converter.open(root / "train2017", labels=file),
        converter.open(tmp_path / "zips"),
    ):
        assert objects(data) == [[("kite", BOX)], []]


def test_pycocotools_agrees_on_boxes_and_masks(tmp_path):
    chance, found = random.Random(0), []
    for number in range(30):
        outline = [
            [chance.uniform(-3, 83) for _ in range(2 * chance.randint(3, 7))]
            for _ in range(chance.randint(1, 2))
        ]
        encoded = coco_mask.merge(coco_mask.frPyObjects(outline, HEIGHT, WIDTH))
        if number % 3 == 1:
            outline = {"size": [HEIGHT, WIDTH], "counts": encoded["counts"].decode()}
        elif number % 3 == 2:
            outline = {
                "size": [HEIGHT, WIDTH],
                "counts": [100 * number, 70, HEIGHT * WIDTH - 100 * number - 70],
            }
        box = [chance.uniform(0, 40) for _ in range(4)]
        found.append(
            {
                "image_id": 70 + number % 2,
                "category_id": chance.choice([9, 38]),
                "bbox": box,
                "segmentation": outline,
            }
        )
    root = write_files(tmp_path / "in", official(*found))
    judge = COCO(root / "annotations/instances_train2017.json")
    dest = converter.convert(root, tmp_path / "out.beton", fields=["*", "mask", "instance_mask"]).dest
    for sample in converter.open(dest):
        theirs = judge.loadAnns(judge.getAnnIds(sample["image_id"]))
        expected = np.zeros((2, HEIGHT, WIDTH), int)
        for number, each in enumerate(theirs, 1):
            expected[:, judge.annToMask(each) > 0] = [
                [sorted(judge.cats).index(each["category_id"]) + 1],
                [number],
            ]
        boxes = np.array([each["bbox"] for each in theirs])
        np.testing.assert_allclose(
            sample["boxes"], np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), atol=1e-4
        )
        np.testing.assert_array_equal([sample["mask"], sample["instance_mask"]], expected)
    assert any("outlines are left out" in each.what for each in converter.inspect(root).decisions)


def test_keypoints(tmp_path):
    person = [{"id": 1, "name": "person", "keypoints": ["nose", "left_eye", "right_eye"]}]
    found = KITE | {"category_id": 1, "keypoints": [30, 20, 2, 0, 0, 0, 40, 22, 1]}
    data = converter.open(write_files(tmp_path, official(found, categories=person)))
    assert data[0]["keypoints"].tolist() == [[[30, 20, 2], [0, 0, 0], [40, 22, 1]]]
    assert data[1]["keypoints"].shape == (0, 3, 3) and data.schema["keypoints"].mirrored == (0, 2, 1)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_annotations_of_the_stored_pixels_are_turned_with_them(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    outline = [[10, 5, 30, 5, 30, 15, 10, 15]]
    files = official({"category_id": 9, "bbox": [10, 5, 20, 10], "segmentation": outline})
    files["train2017/0.png"] = scene([10, 5, 30, 15], format="JPEG", exif=exif, subsampling=0)
    sample = converter.open(write_files(tmp_path, files), fields=["*", "mask"])[0]
    assert sample["boxes"].tolist() == [red_extent(sample["image"])]
    np.testing.assert_array_equal(sample["mask"] > 0, sample["image"][..., 0] > 127)


@pytest.mark.parametrize(
    ("found", "more", "complaint"),
    [
        (KITE, {"width": 160, "height": 120}, "annotated at 160 by 120 pixels, and has 80 by 60"),
        (KITE | {"category_id": 5}, {}, "category that is not listed"),
        ({"category_id": 9}, {}, "no bbox"),
        (KITE | {"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, {}, "far outside"),
        (KITE | {"segmentation": {"size": [HEIGHT, WIDTH], "counts": [1, 10**9]}}, {}, "do not add up"),
    ],
)
def test_a_bad_annotation_names_its_sample(tmp_path, found, more, complaint):
    data = converter.open(
        write_files(tmp_path, official(found, **more)),
        fields=["*", "mask"] if "segmentation" in found else ["*"],
    )
    with pytest.raises(converter.SampleError, match=rf"train2017/0\.png.*{complaint}"):
        data[0]


def test_everything_is_accounted_for(tmp_path):
    files = official(KITE, KITE | {"image_id": 5}) | {"train2017/2.png": scene()}
    del files["train2017/1.png"]
    said = " ".join(converter.open(write_files(tmp_path, files)).warnings)
    assert (
        "1.png'" in said.partition("Rows without a file")[2]
        and "1 annotation of images" in said
        and "'train2017/2.png'" in said
    )


def test_a_file_that_is_cut_short(tmp_path):
    files = official(KITE)
    files["annotations/instances_train2017.json"] = files["annotations/instances_train2017.json"][:-30]
    with pytest.raises(converter.DataError, match=r"instances_train2017\.json.*cut short"):
        converter.open(write_files(tmp_path, files))


def test_every_command(saved, tmp_path):
    run_every_command(saved(official(KITE)), 2, tmp_path)


def test_boxes_outside_their_image_are_counted_and_named(tmp_path):
    boxes = ([70, 0, 10.5, 60], [70, 0, 30, 10], [-9, 0, 20, 10], [0, 50, 10, 25])
    data = converter.open(write_files(tmp_path, official(*(KITE | {"bbox": box} for box in boxes))))
    assert data.warnings == [
        "Boxes that reach outside their images are kept as they are: 3 in 'train2017/0.png'."
    ]
    assert data[0]["boxes"][1].tolist() == [70, 0, 100, 10]
