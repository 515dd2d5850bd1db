"""Labels in lists: ImageNet, Tiny ImageNet, CUB, CelebA and Kaggle."""

import struct
import zlib

import pytest

import converter
from tests.dataset.reading.helpers import images
from tests.every_command import run_every_command
from tests.support import write_files

WORDNET = ["n01440764", "n02119789", "n02100735"]
TRAIN = images(*(f"train/{name}/0.JPEG" for name in WORDNET))
VAL = images("val/val_1.JPEG", "val/val_2.JPEG")


def meta(names):
    body = zlib.compress(b"".join(b"\x10\0\0\0" + name.encode("utf-16-le") + b"\x0e\0" for name in names))
    return b"MATLAB 5.0".ljust(128) + struct.pack("<II", 15, len(body)) + body


FORMS = {
    "ids": {"imagenet_2012_validation_synset_labels.txt": "n02119789\nn01440764\n"},
    "kaggle": {
        "LOC_val_solution.csv": "ImageId,PredictionString\nval_2,n01440764 1 2 3 4 \n"
        "val_1,n02119789 1 2 3 4 n02119789 5 6 7 8\n",
        "LOC_synset_mapping.txt": "n01440764 tench\n",
    },
    "devkit": {
        "devkit/data/ILSVRC2012_validation_ground_truth.txt": "1\n3\n",
        "devkit/data/meta.mat": meta(["n02119789", "n02100735", "n01440764", "n00001740"]),
    },
    "caffe": {"val.txt": "val_1.JPEG 2\nval_2.JPEG 0\n"},
}


def labels(data):
    return [sample["label"] for sample in data]


@pytest.mark.parametrize("form", FORMS)
def test_imagenets_validation_set_has_the_numbers_of_its_training_folders(saved, form):
    source = saved(TRAIN | VAL | FORMS[form])
    train, val = (converter.open(source, split=split) for split in ("train", "val"))
    assert train.classes == val.classes == sorted(WORDNET)
    assert (labels(train), labels(val), val.warnings) == ([0, 1, 2], [2, 0], [])


@pytest.mark.parametrize("form", ["ids", "kaggle", "devkit"])
def test_the_list_may_be_given_for_val_alone(tmp_path, form):
    root = write_files(tmp_path / "in", TRAIN | VAL)
    table = write_files(tmp_path / "lists", FORMS[form]) / next(iter(FORMS[form]))
    assert labels(converter.open(root / "val", labels=table)) == [2, 0]
    assert labels(converter.open(root, labels=table, split="val")) == [2, 0]


def test_kaggles_nested_folders(saved):
    files = {f"ILSVRC/Data/CLS-LOC/{name}": each for name, each in (TRAIN | VAL).items()}
    source = saved(files | FORMS["kaggle"] | {"ILSVRC/Annotations/CLS-LOC/val/val_1.xml": "<annotation/>"})
    assert [labels(converter.open(source, split=split)) for split in ("train", "val")] == [[0, 1, 2], [2, 0]]


@pytest.mark.parametrize(
    ("text", "complaint"), [("1\n3\n", r"meta\.mat"), ("n01440764\n", "each of 1 images.*there are 2")]
)
def test_doubt_stops_it(tmp_path, text, complaint):
    with pytest.raises(converter.DataError, match=complaint):
        converter.open(write_files(tmp_path, TRAIN | VAL | {"val_labels.txt": text}), split="val")


def test_tiny_imagenet(saved, tmp_path):
    files = images(
        "train/n01/images/0.jpg",
        "train/n02/images/0.jpg",
        "val/images/v0.jpg",
        "val/images/v1.jpg",
        "test/images/t.jpg",
    )
    files |= {
        "val/val_annotations.txt": "v0.jpg\tn02\t1\t2\t3\t4\nv1.jpg\tn01\t5\t5\t9\t9\n",
        "wnids.txt": "n02\nn01\n",
    }
    converter.convert(saved(files), tmp_path / "{split}.beton", parts=3)
    train, val, test = (converter.open(tmp_path / f"{split}.beton") for split in ("train", "val", "test"))
    assert (train.classes, val.classes, labels(val), test.schema.names) == (
        ["n01", "n02"],
        ["n01", "n02"],
        [1, 0],
        ("image",),
    )


CUB = images("images/001.Wren/a.jpg", "images/001.Wren/b.jpg", "images/002.Tern/c.jpg") | {
    "images.txt": "1 001.Wren/a.jpg\n2 001.Wren/b.jpg\n3 002.Tern/c.jpg\n",
    "classes.txt": "1 001.Wren\n2 002.Tern\n",
    "image_class_labels.txt": "3 2\n2 1\n1 1\n",
    "train_test_split.txt": "1 1\n2 0\n3 1\n",
    "bounding_boxes.txt": "1 1.0 2.0 3.0 4.0\n2 1.0 1.0 1.0 1.0\n3 5.0 6.0 7.0 8.0\n",
    "parts/part_locs.txt": "1 1 0.0 0.0 0\n1 2 3.0 4.0 1\n",
    "README": "Birds",
}


def test_cub(saved, tmp_path):
    report = converter.convert(
        saved(CUB), tmp_path / "{split}.beton", max_side=12, fields=["*", "bounding_boxes:array"]
    )
    train, test = (converter.open(tmp_path / f"{split}.beton") for split in ("train", "test"))
    assert (labels(train), labels(test), test.classes) == ([0, 1], [0], ["001.Wren", "002.Tern"])
    assert (test.key(0), train[1]["bounding_boxes"].tolist()) == ("images/001.Wren/b.jpg", [5, 6, 7, 8])
    assert ["'bounding_boxes' keep their coordinates" in each for each in report.warnings] == [True]


@pytest.mark.parametrize(
    "tables",
    [
        {
            "Anno/list_attr_celeba.txt": "3\nBald Young \n1.jpg -1  1\n2.jpg  1 -1\n3.jpg  1  1\n",
            "Anno/identity_CelebA.txt": "1.jpg 7\n2.jpg 8\n3.jpg 7\n",
            "Eval/list_eval_partition.txt": "1.jpg 0\n2.jpg 1\n3.jpg 2\n",
        },
        {
            "list_attr_celeba.csv": "image_id,Bald,Young\n1.jpg,-1,1\n2.jpg,1,-1\n3.jpg,1,1\n",
            "identity.csv": "image_id,identity\n3.jpg,7\n2.jpg,8\n1.jpg,7\n",
            "list_eval_partition.csv": "image_id,partition\n1.jpg,0\n2.jpg,1\n3.jpg,2\n",
        },
    ],
)
def test_celeba(saved, tables):
    source = saved(images(*(f"img_align_celeba/{n}.jpg" for n in (1, 2, 3))) | tables)
    assert converter.inspect(source).splits == {"train": 1, "val": 1, "test": 1}
    [sample] = converter.open(source, split="val")
    assert {name: sample[name] for name in sample if name != "image"} == {
        "Bald": 1,
        "Young": -1,
        "identity": 8,
    }


def test_tables_that_are_named_for_splits(saved):
    files = images("images/pie/1.jpg", "images/soup/2.jpg", "images/soup/3.jpg")
    test = converter.open(
        saved(files | {"meta/train.txt": "pie/1\nsoup/2\n", "meta/test.txt": "soup/3\n"}), split="test"
    )
    assert (test.classes, labels(test), test.warnings) == (["pie", "soup"], [1], [])


def test_flat_splits_with_a_table_for_one(saved):
    files = images("train/a1.jpg", "train/b2.jpg", "test/c3.jpg")
    source = saved(
        files
        | {"train_labels.csv": "id,label\nb2,oak\na1,elm\n", "sample_submission.csv": "id,label\nc3,elm\n"}
    )
    train, test = (converter.open(source, split=split) for split in ("train", "test"))
    assert (train.key(0), labels(train), test.schema.names) == ("train/b2.jpg", [1, 0], ("image",))


def test_every_command(tmp_path):
    files = {name: each for name, each in CUB.items() if not name.startswith(("train_test", "bounding"))}
    run_every_command(write_files(tmp_path / "in", files), 3, tmp_path)


def test_a_wrapped_download_whose_train_has_class_folders(tmp_path):
    root = write_files(
        tmp_path / "in", {f"imagenet/{name}": each for name, each in (TRAIN | VAL | FORMS["ids"]).items()}
    )
    converter.convert(root, tmp_path / "{split}.beton", parts=2)
    assert [labels(converter.open(tmp_path / f"{split}.beton")) for split in ("train", "val")] == [
        [0, 1, 2],
        [2, 0],
    ]


def test_lists_with_several_lines_for_an_image_are_not_joined(tmp_path):
    several = "".join(f"{image} {number} 0 3\n" for image in (1, 2, 3) for number in (1, 2))
    more = {"parts/part_locs.txt": several, "attributes/image_attribute_labels.txt": several}
    data = converter.open(write_files(tmp_path, CUB | more), split="train")
    assert (data.schema.names, labels(data)) == (("image", "bounding_boxes", "label"), [0, 1])


def partitioned(tmp_path, *values):
    rows = "".join(f"{number}.jpg,{value}\n" for number, value in enumerate(values))
    files = images(*(f"img/{number}.jpg" for number in range(len(values))))
    return write_files(tmp_path, files | {"list_eval_partition.csv": f"image_id,partition\n{rows}"})


def test_a_partition_may_be_spelled_as_a_spreadsheet_does(tmp_path):
    source = partitioned(tmp_path, "0.0", "0", "1.0", "2E+00")
    assert converter.inspect(source).splits == {"train": 2, "val": 1, "test": 1}


def test_a_slip_in_a_partition_does_not_merge_the_splits(tmp_path):
    with pytest.raises(converter.DataError, match="'#REF!', which stands for none"):
        converter.open(partitioned(tmp_path, "0", "1", "2", "#REF!"))
