"""Image or mask: a name raises the question, and the content settles it."""

import json

import numpy as np
import pytest
from PIL import Image

import converter
from tests.dataset.columns.containers import mask, write_tar
from tests.support import encode, picture, write_files

PHOTO = picture(1, 24, 32)
CONTENT = {
    "photograph": encode(PHOTO, "PNG"),
    "grey photograph": encode(np.array(Image.fromarray(PHOTO).convert("L")), "PNG"),
    "ids": encode(mask(1), "PNG"),
    "depth": encode(PHOTO[..., 0].astype(np.uint16) * 99, "PNG"),
    "colours": encode(np.dstack([mask(1) * 90, mask(3) * 50, mask(1)]), "PNG"),
}


def in_table(top, name, content):
    row = {"file_name": "a.png", f"{name}_file_name": "b.png"}
    return write_files(
        top, {"a.png": CONTENT["photograph"], "b.png": content, "metadata.jsonl": json.dumps(row)}
    )


def in_webdataset(top, name, content):
    return write_tar(
        top / "a.tar",
        {
            f"{n}.{part}": data
            for n in range(2)
            for part, data in (("png", CONTENT["photograph"]), (f"{name}.png", content))
        },
    )


def in_python(top, name, content):
    return [{"image": CONTENT["photograph"], name: content}]


@pytest.mark.parametrize("saved", [in_table, in_webdataset, in_python])
@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("target", "photograph", "image"),
        ("gt", "grey photograph", "image"),
        ("instance", "photograph", "image"),
        ("target", "ids", "mask"),
        ("target", "depth", "mask"),
        ("mask", "grey photograph", "mask"),
        ("annotation", "colours", "mask"),
        ("edges", "ids", "image"),
    ],
)
def test_image_or_mask(tmp_path, saved, name, content, expected):
    found = converter.inspect(saved(tmp_path, name, CONTENT[content]))
    assert found.schema[name].type == expected
    assert not found.warnings
    shown = [each for each in found.decisions if not each.obvious and "--mask-classes" not in each.option]
    assert [f"{name}:" in each.option for each in shown] == ([] if name == "edges" else [True])


@pytest.mark.parametrize("option", [{"fields": ["*", "target:mask"]}, {"schema": {"target": "mask"}}])
def test_the_option_overrides_it_and_no_decision_is_shown(tmp_path, option):
    found = converter.inspect(in_table(tmp_path, "target", CONTENT["grey photograph"]), **option)
    assert found.schema.names == ("image", "target") and found.schema["target"].type == "mask"
    assert not [each for each in found.decisions if "target" in each.what]


def test_a_further_image_leaves_the_first_one_an_image(tmp_path):
    files = {
        "a.png": CONTENT["photograph"],
        "b.png": CONTENT["ids"],
        "metadata.csv": "left,right\na.png,b.png\n",
    }
    data = converter.open(write_files(tmp_path, files), fields=["*", "right:image"])
    assert str(data.schema) == "image: image, right: image"
    np.testing.assert_array_equal(data[0]["image"], PHOTO)
