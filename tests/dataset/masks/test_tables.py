import json

import pytest

from converter.dataset.detect.mask_tables import parse_mask_classes, read_mask_classes
from converter.errors import DataError

NAMES = ("sky", "dirt road", "grass")
COLOURS = [[0, 0, 190], [9, 9, 9], [90, 210, 0]]
HEX = ["#0000be", "#090909", "#5AD200"]


def lines(form, head=""):
    rows = zip(NAMES, COLOURS, HEX, strict=True)
    return head + "".join(
        form.format(id=id, name=name, r=r, g=g, b=b, hex=hex, bare=hex[1:]) + "\n"
        for id, (name, (r, g, b), hex) in enumerate(rows)
    )


@pytest.mark.parametrize(
    "text",
    [
        lines("{name},{r},{g},{b}", "name,r,g,b\n"),
        lines("{name}, {r}, {g}, {b}", "\ufeffname, r, g, b\n").replace("\n", "\r\n"),
        lines("{b};{g};{r};{name};7", "sep=;\nOur classes;;;\n\nBlue;Green;Red;Klasse;count\n") + ";;;\n",
        lines("{name},{r},{g},{b}"),
        lines("{id} {r} {g} {b} {name}"),
        lines("{id} {name} {r} {g} {b} 0", "#No. Label R G B A\n"),
        lines("{r} {g} {b} 255 {name}"),
        lines("{r} {g} {b}\t\t{name}"),
        lines("{name}:{r},{g},{b}::", "# label:color_rgb:parts:actions\n"),
        lines("{name}:{r},{g},{b}:head,hand:"),
        lines("{name}: ({r}, {g}, {b})"),
        lines('{name},"{r},{g},{b}"', "class,colour\n"),
        lines("{hex} {name}"),
        lines("{id},{name},{bare}", "id,label,hex\n"),
        lines('  {id}  {r}  {g}  {b}   1  1  1  "{name}"', "####\n# ITK-SnAP\n"),
        json.dumps(dict(zip(NAMES, COLOURS, strict=True))),
        json.dumps(dict(zip(HEX, NAMES, strict=True))),
        json.dumps({"classes": NAMES, "palette": COLOURS}),
        json.dumps({"label_map": dict(enumerate(NAMES)), "colors": COLOURS, "background_label": "0"}),
        json.dumps({"classes": [{"title": NAMES[n], "shape": "bitmap", "color": HEX[n]} for n in range(3)]}),
        json.dumps([{"readable": str(n) * 2 + "x", "name": NAMES[n], "color": COLOURS[n]} for n in range(3)]),
        json.dumps({NAMES[n]: {"id": n, "color": COLOURS[n]} for n in (2, 0, 1)}),
    ],
)
def test_tables_of_colours_in_any_form(text):
    table = read_mask_classes(text, "table")
    assert table.names == NAMES and table.has_colours
    assert dict(table.colours) == {0x0000BE: 0, 0x090909: 1, 0x5AD200: 2}
    assert dict(table.values) == {0: 0, 1: 1, 2: 2}


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("0 sky\n255 road\n", ("sky", "road"), {0: 0, 255: 1}),
        ("name,grey\nsky,0\nroad,128\ncar,255\n", ("sky", "road", "car"), {0: 0, 128: 1, 255: 2}),
        ("1: road\n0: sky\n255: void\n", ("sky", "road"), {0: 0, 1: 1, 255: 255}),
        ("road=1\ncar=3\n", ("background", "road", "2", "car"), {0: 0, 1: 1, 2: 2, 3: 3}),
        ('{"id2label": {"0": "sky", "1": "road"}, "size": 3}', ("sky", "road"), {0: 0, 1: 1}),
        ('{"sky": 10, "road": 20, "plate": -1}', ("sky", "road"), {10: 0, 20: 1}),
    ],
)
def test_values_that_count_up_stay_and_others_are_numbered(text, names, values):
    table = read_mask_classes(text, "table")
    assert (table.names, dict(table.values), table.has_colours) == (names, values, False)


def test_colours_of_one_name_are_one_class():
    table = read_mask_classes("sky,#000001\nroad,#000002\nsky,#000003\n", "table")
    assert (table.names, dict(table.colours)) == (("sky", "road"), {1: 0, 2: 1, 3: 0})


@pytest.mark.parametrize(
    "text",
    [
        "",
        "sky\nroad\n",
        '["sky", "road"]',
        "a.jpg,0\nb.jpg,1\n",
        "id,label\nfirst,0\nsecond,1\nthird,1\n",
        "0 0.5 0.5 0.1 0.1\n1 0.5 0.5 0.2 0.2\n",
        "1 2 3\n4 5 6\n",
        "name,x,y,width\nkite,1,2,3\nbird,4,5,6\n",
        "This set has 3 classes.\nSee the paper of 2019 for more.\nThanks!\n",
        '{"images": [], "categories": [{"id": 1, "name": "kite", "color": [1, 2, 3]}]}',
        "{" * 5000,
    ],
)
def test_other_texts_are_no_table(text):
    assert parse_mask_classes(text, "table") is None


@pytest.mark.parametrize("row", ["road,9,9", "road,9,x,9", "road,9,999,9", "road", ",9,9,9"])
@pytest.mark.parametrize("header", ["", "name,r,g,b\n"])
def test_a_faulty_row_is_never_passed_over(header, row):
    with pytest.raises(DataError, match=r"colours\.csv is not a table of mask classes"):
        read_mask_classes(f"{header}sky,0,0,190\n{row}\ngrass,90,210,0\n", "colours.csv")
