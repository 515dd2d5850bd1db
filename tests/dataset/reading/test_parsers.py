"""The files of labelling tools, beyond the plain boxes that test_properties.py reads."""

import json

import numpy as np
import pytest

import converter
from tests.dataset.reading.detection import BOX, HEIGHT, WIDTH, objects, scene
from tests.support import write_files

CORNERS = [[20, 15], [60, 15], [60, 45], [20, 45]]
TURNED = [[55, 10], [55, 50], [25, 50], [25, 10]]
"""BOX, turned by a quarter about its centre."""


def labelme(kind, points):
    return {"a.json": json.dumps({"shapes": [{"label": "kite", "shape_type": kind, "points": points}]})}


def cvat(shape):
    image = f'<image name="a.png" width="{WIDTH}" height="{HEIGHT}">{shape}</image>'
    return {"annotations.xml": f"<annotations><version>1.1</version>{image}</annotations>"}


def via(shape):
    region = {
        "shape_attributes": shape,
        "region_attributes": {"hidden": {"no": True}, "name": {"kite": True}},
    }
    return {
        "via.json": json.dumps({"_via_img_metadata": {"a": {"filename": "a.png", "regions": {"0": region}}}})
    }


def label_studio(value):
    result = {"from_name": "label", "original_width": WIDTH, "original_height": HEIGHT, "value": value}
    task = {"data": {"image": "/data/local-files/?d=shots/a.png"}, "annotations": [{"result": [result]}]}
    return {"export.json": json.dumps([task])}


def sample(tmp_path, files, **options):
    return converter.open(write_files(tmp_path, {"a.png": scene(BOX)} | files), **options)


VIA_CSV = (
    "filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes\n"
    'a.png,1,"{}",1,0,"{""name"":""rect"",""x"":20,""y"":15,""width"":40,""height"":30}","{""k"":""kite""}"\n'
)
OUTLINES = {
    "labelme": labelme("polygon", CORNERS),
    "labelme's rectangle": labelme("rectangle", [[60, 15], [20, 45]]),
    "cvat": cvat('<polygon label="kite" points="20,15;60,15;60,45;20,45"/>'),
    "cvat's brush": cvat('<mask label="kite" left="20" top="15" width="40" height="30" rle="0, 1200"/>'),
    "via": via({"name": "polygon", "all_points_x": [20, 60, 60, 20], "all_points_y": [15, 15, 45, 45]}),
    "via's CSV": {"via.csv": VIA_CSV},
    "label studio": label_studio(
        {"points": [[25, 25], [75, 25], [75, 75], [25, 75]], "polygonlabels": ["kite"]}
    ),
}


@pytest.mark.parametrize("tool", OUTLINES)
def test_outlines_give_boxes_and_on_request_masks(tmp_path, tool):
    data = sample(tmp_path, OUTLINES[tool], fields=["*", "mask"])
    assert (objects(data), data.schema["mask"].classes) == ([[("kite", BOX)]], ("background", "kite"))
    np.testing.assert_array_equal(data[0]["mask"], data[0]["image"][..., 0] > 0)


ROBNDBOX = "<robndbox><cx>40</cx><cy>30</cy><w>40</w><h>30</h><angle>1.5707963</angle></robndbox>"
ROTATED = {
    "cvat": cvat('<box label="kite" xtl="20" ytl="15" xbr="60" ybr="45" rotation="90"/>'),
    "label studio": label_studio(
        {"x": 68.75, "y": 100 / 6, "width": 50, "height": 50, "rotation": 90, "rectanglelabels": ["kite"]}
    ),
    "labelme": labelme("rotation", TURNED),
    "voc": {"a.xml": f"<annotation><object><name>kite</name>{ROBNDBOX}</object></annotation>"},
    "dota": {"a.txt": "imagesource:x\ngsd:1\n55 10 55 50 25 50 25 10 kite 1\n"},
    "yolo": {"a.txt": "0 " + " ".join(f"{x / WIDTH} {y / HEIGHT}" for x, y in TURNED), "classes.txt": "kite"},
}


@pytest.mark.parametrize("tool", ROTATED)
def test_rotated_boxes_keep_their_corners_which_follow_the_image(tmp_path, tool):
    source = write_files(tmp_path / "in", {"a.png": scene(BOX)} | ROTATED[tool])
    data = converter.open(converter.convert(source, tmp_path / "a.beton", max_side=WIDTH // 2).dest)
    assert objects(data) == [[("kite", [12.5, 5, 27.5, 25])]]
    np.testing.assert_allclose(data[0]["corners"], np.array([TURNED]) / 2, atol=1e-3)


@pytest.mark.parametrize(
    "files",
    [
        labelme("circle", [[40, 30], [40, 45]]),
        cvat('<ellipse label="kite" cx="40" cy="30" rx="15" ry="15"/>'),
        via({"name": "circle", "cx": 40, "cy": 30, "r": 15}),
    ],
)
def test_circles(tmp_path, files):
    assert objects(sample(tmp_path, files)) == [[("kite", [25, 15, 55, 45])]]


@pytest.mark.parametrize("files", [cvat('<tag label="kite"/>'), label_studio({"choices": ["kite"]})])
def test_a_tag_of_the_whole_image_is_its_label(tmp_path, files):
    data = sample(tmp_path, files)
    assert (data.schema.names, data.classes) == (("image", "label"), ["kite"])


def test_a_skeleton_is_keypoints(tmp_path):
    points = '<points label="a" points="20,15"/><points label="b" outside="1" points="1,1"/>'
    data = sample(
        tmp_path,
        cvat(f'<skeleton label="kite">{points}<points label="c" occluded="1" points="60,45"/></skeleton>'),
    )
    assert (objects(data), data[0]["keypoints"].tolist()) == (
        [[("kite", BOX)]],
        [[[20, 15, 2], [0, 0, 0], [60, 45, 1]]],
    )


def test_paddleocrs_words(tmp_path):
    data = sample(
        tmp_path, {"Label.txt": "a.png\t" + json.dumps([{"transcription": "K 1", "points": CORNERS}])}
    )
    assert (data[0]["texts"], data[0]["corners"].tolist()) == (["K 1"], [CORNERS])


def test_a_trackers_rows_are_boxes_and_a_triangle_is_none(tmp_path):
    tracked = sample(tmp_path / "a", {"a.txt": "0 0.5 0.5 0.5 0.5 0.75 1\n"})[0]
    assert [tracked[name].tolist() for name in ("boxes", "score", "track_id")] == [[BOX], [0.75], [1]]
    assert sample(tmp_path / "b", {"a.txt": "0 0.25 0.25 0.75 0.25 0.5 0.75\n"})[0]["boxes"].tolist() == [BOX]


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        (cvat('<box label="kite" xtl="20"/>'), r"annotations\.xml cannot be read as cvat: it lacks 'ytl'"),
        (label_studio({"rle": [1], "brushlabels": ["kite"]}), "export those as PNG"),
        ({"via.json": via({"name": "rect"})["via.json"][:-9]}, r"via\.json cannot be read as via"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, files, complaint):
    with pytest.raises(converter.DataError, match=complaint):
        sample(tmp_path, files)
