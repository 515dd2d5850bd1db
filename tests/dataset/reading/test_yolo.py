import numpy as np
import pytest

import converter
from tests.dataset.reading.detection import BOX, objects, scene
from tests.every_command import run_every_command
from tests.support import encode, picture, write_files

LINE = "1 0.5 0.5 0.5 0.5\n"
NAMES = "names: [kite, no]\n"


def dataset(image, label, line=LINE):
    files = {image.format(split, n): scene(BOX) for split, n in (("train", 0), ("train", 1), ("val", 2))}
    return files | {label.format("train", 0): line, label.format("val", 2): ""}


ULTRALYTICS = dataset("images/{}/{}.png", "labels/{}/{}.txt")
LAYOUTS = {
    "ultralytics": ULTRALYTICS
    | {
        "data.yaml": "path: /elsewhere\ntrain: images/train\nval: images/val\ntest:\n"
        "names:\n  0: kite\n  1: no\ndownload: |\n  import os\n"
    },
    "roboflow": dataset("{}/images/{}.png", "{}/labels/{}.txt")
    | {"data.yaml": f"train: ../train/images\nval: ../val/images\nnc: 2\n{NAMES}"},
    "lists": ULTRALYTICS
    | {
        "coco.yaml": f"train: a.txt\nval: [images/val]\n{NAMES}",
        "a.txt": "./images/train/0.png\n./images/train/1.png\n",
    },
    "no yaml": ULTRALYTICS | {"classes.txt": "kite\r\nno\r\n"},
    "darknet": dataset("obj/{1}.png", "obj/{1}.txt")
    | {
        "obj.names": "kite\nno\n",
        "train.txt": "data/obj/0.png\ndata/obj/1.png\n",
        "val.txt": "data/obj/2.png\n",
    },
    "roboflow's darknet": dataset("{}/{}.png", "{}/{}.txt")
    | {f"{split}/_darknet.labels": "kite\nno" for split in ("train", "val")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(saved, layout):
    source = saved(LAYOUTS[layout])
    train, val = (converter.open(source, split=split) for split in ("train", "val"))
    assert (objects(train), objects(val)) == ([[("no", BOX)], []], [[]])
    assert train.classes == val.classes == ["kite", "no"] and train.schema == val.schema


def test_polygons_give_boxes_and_on_request_masks(tmp_path):
    root = write_files(tmp_path, {"0.png": scene(BOX), "0.txt": "3 .25 .25 .75 .25 .75 .75 .25 .75"})
    sample = converter.open(root, fields=["*", "mask"])[0]
    assert (sample["boxes"].tolist(), sample["labels"].tolist()) == ([BOX], [3])
    np.testing.assert_array_equal(sample["mask"], 4 * (sample["image"][..., 0] > 0))


def test_keypoints(tmp_path):
    files = {"images/0.png": scene(BOX), "labels/0.txt": LINE.strip() + " 0.25 0.5 2 0.5 0.5 0"}
    data = converter.open(
        write_files(tmp_path, files | {"data.yaml": f"kpt_shape: [2, 3]\nflip_idx: [1, 0]\n{NAMES}"})
    )
    assert data[0]["keypoints"].tolist() == [[[20, 30, 2], [0, 0, 0]]]
    assert data.schema["keypoints"].mirrored == (1, 0)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("5 .5 .5 .5 .5", "not one of the 2 classes"),
        ("0 40 30 40 30", "not shares"),
        ("0 .5 .5", "neither a box"),
        ("kite 1 1 1 1", "line 1"),
    ],
)
def test_a_bad_line_names_its_sample(tmp_path, line, complaint):
    data = converter.open(
        write_files(tmp_path, LAYOUTS["ultralytics"] | {"labels/train/0.txt": line}), split="train"
    )
    with pytest.raises(
        converter.SampleError, match=rf"images/train/0\.png.*labels/train/0\.txt.*{complaint}"
    ):
        data[0]
    assert len(data[1]["boxes"]) == 0


def test_captions_and_a_yaml_for_classification_are_not_yolo(tmp_path):
    files = {
        "train/a/0.png": scene(),
        "train/a/0.txt": "1 kite in 2 trees",
        "train/b/0.png": scene(),
        "data.yaml": f"train: train\n{NAMES}",
    }
    assert converter.open(write_files(tmp_path, files)).schema.names == ("image", "label", "text")


def test_a_changed_label_file_is_noticed(tmp_path):
    root = write_files(tmp_path, LAYOUTS["ultralytics"])
    before = converter.open(root, split="train").source.fingerprint
    write_files(root, {"labels/train/1.txt": LINE})
    assert converter.open(root, split="train").source.fingerprint != before


def test_every_command(saved, tmp_path):
    run_every_command(saved({"images/0.png": scene(BOX), "labels/0.txt": LINE}), 1, tmp_path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_that_were_read_are_not_called_passed_over(tmp_path, layout):
    assert converter.open(write_files(tmp_path / "data", LAYOUTS[layout]), split="train").warnings == []


def test_a_label_file_without_its_image_is_named(tmp_path):
    root = write_files(tmp_path, LAYOUTS["ultralytics"] | {"labels/train/9.txt": LINE})
    assert converter.open(root, split="train").warnings == [
        "Annotations without an image were left out: 'labels/train/9.txt'."
    ]


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    root = write_files(tmp_path, {"0.png": scene(BOX), "0.txt": LINE.strip() + " .3 .3 2 .4 .4 0"})
    with pytest.raises(converter.SampleError, match="need kpt_shape"):
        converter.open(root)[0]


def test_masks_need_outlines(tmp_path):
    files = {"0.png": scene(BOX), "0.txt": LINE}
    with pytest.raises(converter.DataError, match="every mask would be empty"):
        converter.open(write_files(tmp_path, files), fields=["*", "mask"])
    write_files(tmp_path, {"1.png": scene(BOX), "1.txt": "3 .25 .25 .75 .25 .75 .75"})
    [warning] = converter.open(tmp_path, fields=["*", "mask"]).warnings
    assert "missing from the masks of '0.png'" in warning


def test_the_images_alone_as_source_point_to_their_labels(tmp_path):
    inner = write_files(tmp_path, ULTRALYTICS) / "images/train"
    assert f"give {tmp_path} as SOURCE" in converter.open(inner).warnings[0]
    assert converter.open(inner, no_labels=True).warnings == []


def test_a_box_outside_its_image_is_named(tmp_path):
    files = {"0.png": scene(BOX), "0.txt": LINE, "1.png": scene(), "1.txt": "0 0.9 0.5 0.5 0.5"}
    [warning] = converter.open(write_files(tmp_path, files)).warnings
    assert warning.endswith("1 in '1.png'.")


def test_the_yaml_as_source_and_val_share_point_to_the_whole_folder(tmp_path):
    files = {f"{split}/images/0.jpg": encode(picture(0)) for split in ("train", "valid")}
    write_files(tmp_path, files | {"train/labels/0.txt": "0 0.5 0.5 0.2 0.2", "data.yaml": "names: [cat]"})
    with pytest.raises(converter.DataError, match="give the folder that holds it"):
        converter.open(tmp_path / "data.yaml")
    with pytest.raises(converter.UsageError, match="First convert it alone"):
        converter.open(tmp_path, val_share=0.5, split="train")
