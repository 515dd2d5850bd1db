import numpy as np
import pytest

import converter
from tests.dataset.reading.detection import BOX, HEIGHT, WIDTH, objects, scene
from tests.every_command import run_every_command
from tests.support import encode, write_files

HEAD = (
    "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
)
MASK = np.zeros((HEIGHT, WIDTH), np.uint8)
MASK[15:45, 20:60], MASK[0] = 15, 255


def xml(*names, difficult=0):
    box = "<bndbox><xmin>21</xmin><ymin>16.0</ymin><xmax>60</xmax><ymax>45</ymax></bndbox>"
    found = (
        f"<object>{HEAD}<name>{name}</name><difficult>{difficult}</difficult>{box}</object>" for name in names
    )
    size = "<size><width>500</width><height>0</height></size>"
    declaration = '<?xml version="1.0" encoding="utf-8"?>\n'
    return f"{declaration}<annotation><filename>wrong.jpg</filename>{size}{''.join(found)}</annotation>"


def devkit(top="VOCdevkit/VOC2012/"):
    files = {f"JPEGImages/2008_{n}.jpg": scene(BOX, format="JPEG") for n in range(3)}
    files |= {"Annotations/2008_0.xml": xml("person", difficult=1), "Annotations/2008_1.xml": xml()}
    files |= {"Annotations/2008_2.xml": xml("train"), "SegmentationClass/2008_2.png": encode(MASK, "PNG")}
    lists = {
        "train": "2008_0\n2008_1\n",
        "val": "2008_2\n",
        "trainval": "2008_0\n2008_1\n2008_2\n",
        "train_val": "2008_2  1\n",
    }
    files |= {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    return {
        top + name: each for name, each in (files | {"ImageSets/Segmentation/val.txt": "2008_2\n"}).items()
    }


def test_voc_with_its_splits_and_masks(saved):
    source = saved(devkit())
    assert converter.inspect(source).splits == {"train": 2, "trainval": 3, "val": 1}
    train = converter.open(source, split="train")
    assert (train.classes, objects(train), train.warnings) == (
        ["person", "train"],
        [[("person", BOX)], []],
        [],
    )
    assert train[0]["difficult"].tolist() == [1] and train.key(0).endswith("2008_0.jpg")
    masks = converter.open(source, config="segmentation")
    assert masks.schema.names == ("image", "mask")
    np.testing.assert_array_equal(masks[0]["mask"], MASK)
    np.testing.assert_array_equal(converter.open(source, split="val", fields=["*", "mask"])[0]["mask"], MASK)


def test_several_years_are_configs(tmp_path):
    root = write_files(tmp_path, devkit() | devkit("VOCdevkit/VOC2007/"))
    with pytest.raises(converter.UsageError, match=r"--config.*VOC2007, VOC2007/segmentation, VOC2012"):
        converter.open(root, split="val")
    assert objects(converter.open(root, split="val", config="VOC2007")) == [[("train", BOX)]]


@pytest.mark.parametrize(
    ("image", "annotation"),
    [
        ("{}.png", "{}.xml"),
        ("images/{}.png", "annotations/{}.xml"),
        ("{}.png", "annotations/{}.XML"),
        ("dogs/{}.png", "dogs/{}.xml"),
    ],
)
def test_xml_beside_any_images(saved, image, annotation):
    files = {}
    for split, name in (("train", "dog"), ("test", "cat")):
        files |= {f"{split}/{image.format(0)}": scene(BOX), f"{split}/{annotation.format(0)}": xml(name)}
    data = converter.open(saved(files), split="train")
    assert (data.classes, objects(data), data.warnings) == (["cat", "dog"], [[("dog", BOX)]], [])


def test_a_stray_xml_leaves_class_folders_as_they_are(tmp_path):
    files = {f"{name}/{n}.png": scene() for name in ("cat", "dog") for n in range(3)} | {
        "cat/0.xml": xml("cat")
    }
    assert converter.open(write_files(tmp_path, files)).schema.names == ("image", "label")


def test_missing_and_damaged_files_are_named(tmp_path):
    files = {f"{n}.png": scene() for n in range(3)} | {"0.xml": xml("cat"), "1.xml": xml("cat")[:-9]}
    data = converter.open(write_files(tmp_path, files))
    assert "without annotations have no objects: '2.png'" in data.warnings[0]
    with pytest.raises(converter.SampleError, match=r"sample '1\.png'.*1\.xml cannot be read"):
        data[1]


def test_every_command(tmp_path):
    run_every_command(write_files(tmp_path / "in", {"0.png": scene(BOX), "0.xml": xml("cat")}), 1, tmp_path)


def test_spaces_within_a_name_make_no_class_of_their_own(tmp_path):
    files = {"0.png": scene(BOX), "0.xml": xml("tv set", "tv\u00a0set", "tv\n set")}
    assert converter.open(write_files(tmp_path, files)).classes == ["tv set"]


def test_an_empty_list_is_no_split(tmp_path):
    root = write_files(tmp_path, devkit("") | {"ImageSets/Main/val.txt": ""})
    assert list(converter.inspect(root).splits) == ["train", "trainval"]
    with pytest.raises(converter.DataError, match=r"val\.txt is empty"):
        converter.open(
            root, files="image=JPEGImages/*", labels="ImageSets/Main/{split=train,val}.txt", split="val"
        )


def test_entities_are_not_expanded(tmp_path):
    text = xml("&a;").replace("<annotation>", '<!DOCTYPE annotation [<!ENTITY a "cat">]><annotation>')
    with pytest.raises(converter.SampleError, match=r"0\.xml.*entities"):
        converter.open(write_files(tmp_path, {"0.png": scene(BOX), "0.xml": text}))[0]
