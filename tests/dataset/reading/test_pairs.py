import numpy as np
import pytest

import converter
from tests.every_command import run_every_command
from tests.support import encode, picture, write_files

NUMBERS = (1, 2, 10)


def photograph(number, scale=1):
    return encode(picture(number, 24 // scale, 32 // scale), "PNG")


def ids(number, dtype=np.uint8):
    return encode(np.full((24, 32), number, dtype), "PNG")


def paired(image, other, make=ids, splits=("train", "val")):
    files = {}
    for split in splits:
        for number in NUMBERS:
            files |= {
                image.format(split, number): photograph(number),
                other.format(split, number): make(number),
            }
    return files


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}/{}.png", "masks/{}/{}.png"),
        ("{}/images/{}.jpg", "{}/labels/{}.png"),
        ("images/{}/a_{}.png", "annotations/{}/a_{}.png"),
        ("{}/{}.png", "{}annot/{}.png"),
        ("{}/{}.jpg", "{}/{}_mask.png"),
        ("{}/{}_sat.jpg", "{}/{}_mask.png"),
        ("{}_images/image_{}.png", "{}_masks/mask_{}.png"),
        ("{}/img/{}.png", "{}/gt/{}_segmentation.png"),
        ("leftImg8bit/{}/ulm/ulm_{}_leftImg8bit.png", "gtFine/{}/ulm/ulm_{}_gtFine_labelIds.png"),
    ],
)
def test_images_with_masks(saved, image, mask):
    data = converter.open(saved(paired(image, mask)), split="val")
    assert (str(data.schema), len(data), data.warnings) == ("image: image, mask: mask", 3, [])
    for sample in data:
        np.testing.assert_array_equal(sample["image"], picture(int(sample["mask"][0, 0]), 24, 32))


def test_depth_keeps_its_sixteen_bits(tmp_path):
    root = write_files(
        tmp_path / "in", paired("rgb/{1}.png", "depth/{1}.png", lambda n: ids(1000 * n, np.uint16), [""])
    )
    data = converter.open(converter.convert(root, tmp_path / "out.beton", max_side=16).dest)
    assert [(each["depth"].shape, each["depth"].max()) for each in data] == [
        ((12, 16), n) for n in (1000, 10000, 2000)
    ]


def test_high_and_low_resolution(saved):
    files = {}
    for scale in (2, 4):
        small = f"DIV2K_{{}}_LR_bicubic/X{scale}/{{:04}}x{scale}.png"
        files |= paired(
            "DIV2K_{}_HR/{:04}.png", small, lambda n, scale=scale: photograph(n, scale), ("train", "valid")
        )
    shapes = {name: each.shape for name, each in converter.open(saved(files), split="valid")[0].items()}
    assert shapes == {"image": (24, 32, 3), "lr_bicubic_x_2": (12, 16, 3), "lr_bicubic_x_4": (6, 8, 3)}


def test_equal_names_alone_prove_no_pairs(tmp_path):
    plain = converter.open(
        write_files(tmp_path / "a", paired("with_mask/{1}.png", "without_mask/{1}.png", photograph))
    )
    assert (plain.classes, plain.warnings) == (["with_mask", "without_mask"], [])
    root = write_files(tmp_path / "b", paired("sharp/{1}.png", "blur/{1}.png", photograph))
    with pytest.raises(converter.DataError, match="--from pairs"):
        converter.open(root)
    assert str(converter.open(root, from_="pairs").schema) == "image: image, blur: image"


def test_files_without_their_pair_are_named(tmp_path):
    files = paired("images/{1}.png", "masks/{1}.png") | {"images/3.png": photograph(3), "masks/4.png": ids(4)}
    data = converter.open(write_files(tmp_path, files))
    assert "'images/3.png'" in data.warnings[0] and data.source.account.unread == ("masks/4.png",)
    with pytest.raises(converter.SampleError, match=r"images/3\.png.*no file for 'mask'"):
        data[3]


def test_every_command(tmp_path):
    run_every_command(write_files(tmp_path / "in", paired("images/{1}.png", "masks/{1}.png")), 3, tmp_path)


def test_the_further_masks_of_cityscapes(tmp_path):
    files = {}
    for kind in ("color", "instanceIds", "labelIds"):
        for city in ("ulm", "bonn"):
            name = f"{{0}}/{city}/{city}_{{1}}"
            files |= paired(f"leftImg8bit/{name}_leftImg8bit.png", f"gtFine/{name}_gtFine_{kind}.png")
    data = converter.open(write_files(tmp_path, files), split="val")
    assert (str(data.schema), data.warnings) == (
        "image: image, mask: mask, color: mask, instance_ids: mask",
        [],
    )


def test_lists_give_the_splits(saved, tmp_path):
    files = paired("images/cat_{1}.png", "annotations/trimaps/cat_{1}.png")
    files |= {"annotations/trainval.txt": "cat_10 7 1\ncat_1 5 1\n", "annotations/test.txt": "cat_2 6 1\n"}
    report = converter.convert(saved(files), tmp_path / "{split}.beton", parts=2)
    found = {
        split: [
            (each["mask"][0, 0], each["column_2"]) for each in converter.open(tmp_path / f"{split}.beton")
        ]
        for split in ("trainval", "test")
    }
    assert (found, report.warnings) == ({"trainval": [(10, 7), (1, 5)], "test": [(2, 6)]}, ())


def test_a_list_that_differs_from_the_images(tmp_path):
    files = paired("images/{1}.png", "masks/{1}.png") | {"train.txt": "2\n5\n1\n"}
    data = converter.open(write_files(tmp_path, files))
    assert (data[0]["mask"][0, 0], data[2]["mask"][0, 0]) == (2, 1)
    assert "in the labels were left out: 'images/10.png'" in data.warnings[1]
    with pytest.raises(converter.SampleError, match=r"'5'.*train\.txt, line 2"):
        data[1]
