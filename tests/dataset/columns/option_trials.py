"""For each option of reading: a value for it, and how to see that it has acted."""

import numpy as np

import converter
from converter.options import READING, SAMPLES, names_in
from tests.support import write_files


def _column(data, name):
    return [sample[name] for sample in data]


def _keys(data):
    return [data.key(index) for index in range(len(data))]


def trials(plain, folder):
    """`plain` is the source without options. It has 4 samples, with `id`, and a `label` of 3 classes."""
    ids = _column(plain, "id")
    table = "id,height\n" + "".join(
        f"{each},{10 + place}\n" for place, each in reversed(list(enumerate(ids)))
    )
    write_files(folder, {"heights.csv": table, "classes.txt": "žula\nelm\noak\népicéa".encode("cp1250")})
    as_class = {"fields": ["*", "label:class"]}
    found = {
        "from_": ({"from_": "recordio" if plain.format == "beton" else "beton"}, None),
        "split": ({"split": "nowhere"}, None),
        "config": ({"config": "other"}, None),
        "schema": ({"schema": {"id": "json"}}, lambda data: data.schema["id"].type == "json"),
        "labels": (
            {"labels": folder / "heights.csv"},
            lambda data: _column(data, "height") == [10, 11, 12, 13],
        ),
        "files": ({"files": "image=nowhere/*"}, None),
        "ignore": ({"ignore": "nowhere"}, None),
        "group": ({"group": True}, lambda data: _column(data, "id") == [[each] for each in ids]),
        "encoding": (
            {"classes": folder / "classes.txt", "encoding": "cp1250", **as_class},
            lambda data: (
                data.classes[0] == "žula" and not any("--encoding" in each for each in data.warnings)
            ),
        ),
        "fields": ({"fields": ["name=id"]}, lambda data: list(data) == [{"name": each} for each in ids]),
        "no_labels": ({"no_labels": True}, lambda data: "label" not in data.schema),
        "classes": (
            {"classes": ["épicéa", "oak", "elm"]},
            lambda data: _column(data, "label") == [1, 2, 1, 0],
        ),
        "mask_classes": ({"mask_classes": folder / "absent.csv"}, None),
        "rename_classes": (
            {"rename_classes": ["oak=ash"], **as_class},
            lambda data: data.classes[data[0]["label"]] == "ash",
        ),
        "constants": ({"constants": ["task=7"]}, lambda data: _column(data, "task") == [7] * 4),
        "source_field": ({"source_field": "source"}, lambda data: _column(data, "source") == [0] * 4),
        "fill": ({"fill": ["nothing=1"]}, None),
        "keep_classes": (
            {"keep_classes": ["oak"], **as_class},
            lambda data: _column(data, "id") == ids[0::2],
        ),
        "keys": ({"keys": _keys(plain)[1:3]}, lambda data: _column(data, "id") == ids[1:3]),
        "exclude_keys": ({"exclude_keys": _keys(plain)[1:3]}, lambda data: _column(data, "id") == ids[0::3]),
        "where": (
            {"where": "label != 'oak' and image.width > 1"},
            lambda data: _column(data, "id") == ids[1::2],
        ),
        "per_class": (
            {"per_class": 1},
            lambda data: len(data) == len(set(_column(data, "label"))) == 3,
        ),
        "drop_duplicates": (
            {"drop_duplicates": True, "fields": ["label"]},
            lambda data: len(data) == 3,
        ),
        "val_share": ({"val_share": 0.5, "split": None}, None),
        "split_by": ({"split_by": "id"}, None),
        "shuffle": (
            {"shuffle": 1},
            lambda data: ids != _column(data, "id") and sorted(_column(data, "id")) == ids,
        ),
        "download": ({"download": True}, None),
        "allow_private_urls": ({"allow_private_urls": True}, None),
        "limit": ({"limit": 2}, lambda data: _column(data, "id") == ids[:2]),
    }
    # One only permits, and the other only seeds other options.
    assert {*found, "allow_outside_paths", "seed"} == set(names_in(READING, SAMPLES))
    return found


def outcome(source, options, has_acted):
    """`acted`, `refused` or `ignored`."""
    try:
        data = converter.open(source, **options)
        np.testing.assert_equal(len(list(data)), len(data))
    except converter.ConverterError:
        return "refused"
    return "acted" if has_acted and has_acted(data) else "ignored"
