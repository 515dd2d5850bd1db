"""Tables of boxes, and `--group`."""

import pytest

import converter
from tests.dataset.reading.detection import BOX, objects, scene
from tests.support import write_files

TABLES = {
    "corners": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    "0.png,80,60,kite,20,15,60,45\n1.png,80,60,,,,,\n0.png,80,60,bird,0,0,8,6\n",
    "sizes": "file;Roi.X;Roi.Y;Roi.W;Roi.H;label\n0.png;20;15;40;30;kite\n0.png;0;0;8;6;bird\n1.png;;;;;\n",
    "shares": "ImageID,LabelName,XMin,XMax,YMin,YMax\n"
    "0,kite,0.25,0.75,0.25,0.75\n0,bird,0,0.1,0,0.1\n1,,,,,\n",
    "one column": 'image,bbox,category\n0.png,"[20, 15, 40, 30]",kite\n0.png,"[0, 0, 8, 6]",bird\n1.png,,\n',
}
EXPECTED = [[("kite", BOX), ("bird", [0, 0, 8, 6])], []]


def dataset(tmp_path, table):
    root = write_files(tmp_path / "in", {"0.png": scene(BOX), "1.png": scene(), "boxes.txt": table})
    return root, {"labels": root / "boxes.txt"}


@pytest.mark.parametrize("form", ["corners", "sizes", "shares"])
def test_a_row_for_each_box(tmp_path, form):
    root, options = dataset(tmp_path, TABLES[form])
    data = converter.open(root, group=True, **options)
    assert (objects(data), data.warnings) == (EXPECTED, [])
    report = converter.convert(root, tmp_path / "out.beton", group=True, max_side=40, parts=2, **options)
    assert objects(converter.open(report.dest))[0][0] == ("kite", [10, 7.5, 30, 22.5]) and not report.warnings


def test_one_column_of_boxes_must_show_its_layout(tmp_path):
    root, options = dataset(tmp_path, TABLES["one column"])
    with pytest.raises(converter.DataError, match="may end in corners"):
        converter.open(root, group=True, **options)
    root, options = dataset(tmp_path, TABLES["one column"].replace("[0, 0, 8, 6]", "[9, 0, 8, 6]"))
    assert objects(converter.open(root, group=True, **options))[0] == [("kite", BOX), ("bird", [9, 0, 17, 6])]


@pytest.mark.parametrize("form", TABLES)
def test_boxes_that_a_crop_would_leave_unmoved_stop_the_run(tmp_path, form):
    root, options = dataset(tmp_path, TABLES[form])
    with pytest.raises(converter.UsageError, match=r"would keep their coordinates.*--(group|field)"):
        converter.convert(root, tmp_path / "out.beton", size=40, dry_run=True, **options)


def test_all_boxes_on_one_line(tmp_path):
    root, options = dataset(tmp_path, "0.png 20,15,60,45,1 0,0,8,6,0\n1.png\n")
    assert objects(converter.open(root, **options)) == [[(1, BOX), (0, [0, 0, 8, 6])], []]


def test_an_image_with_several_captions_is_stored_once(tmp_path):
    root, options = dataset(tmp_path, "image,caption,score\n0.png,a,1\n1.png,b,2\n0.png,c,3\n")
    data = converter.open(root, group=True, **options)
    assert [(each["caption"], each["score"].tolist()) for each in data] == [
        (["a", "c"], [1, 3]),
        (["b"], [2]),
    ]


def test_a_table_of_boxes_joined_to_a_converted_file(tmp_path):
    root, options = dataset(tmp_path, TABLES["corners"])
    dest = converter.convert(root, tmp_path / "out.rec").dest
    assert objects(converter.open(dest, group=True, **options)) == EXPECTED


@pytest.mark.parametrize(
    ("files", "group"),
    [
        ({"_annotations.csv": TABLES["corners"]}, True),
        ({"_annotations.csv": "0.png,20,15,60,45,kite\n0.png,0,0,8,6,bird\n1.png,,,,,\n"}, True),
        ({"_annotations.txt": "0.png 20,15,60,45,1 0,0,8,6,0\n1.png\n", "_classes.txt": "bird\nkite"}, False),
    ],
)
def test_roboflows_tables_are_found_in_their_splits(tmp_path, files, group):
    files = files | {"0.png": scene(BOX), "1.png": scene()}
    splits = ("train", "valid")
    root = write_files(
        tmp_path / "in", {f"{split}/{name}": files[name] for split in splits for name in files}
    )
    report = converter.convert(root, tmp_path / "{split}.beton", group=group, parts=2)
    assert (objects(converter.open(tmp_path / "valid.beton")), report.warnings) == (EXPECTED, ())
    assert converter.open(root, split="valid", from_="imagefolder").schema.names == ("image",)


def test_a_side_that_is_no_number_does_not_lose_the_boxes(tmp_path):
    root, options = dataset(tmp_path, TABLES["corners"].replace("kite,20", "kite,#DIV/0!"))
    with pytest.raises(converter.DataError, match=r"'xmin'.*'#DIV/0!' for '0\.png'"):
        converter.open(root, group=True, **options)
    root, options = dataset(tmp_path, TABLES["corners"].replace("kite,20", "kite,inf"))
    with pytest.raises(converter.SampleError, match="lacks a number"):
        converter.open(root, group=True, **options)[0]


def test_lines_of_boxes_are_grouped_already(tmp_path):
    root, options = dataset(tmp_path, "0.png 20,15,60,45,1 0,0,8,6,0\n1.png\n")
    with pytest.raises(converter.UsageError, match="Leave out --group"):
        converter.open(root, group=True, **options)
