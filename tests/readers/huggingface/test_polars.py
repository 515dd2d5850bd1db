"""Files that the real Polars wrote, with its view types and categoricals."""

import numpy as np
import pytest

import converter
from tests.readers.huggingface.helpers import cells, jpeg, opened, types

pytestmark = pytest.mark.needs("polars")

COUNT = 60
WRITERS = {
    "parquet": lambda frame, path: frame.write_parquet(path, row_group_size=25),
    "file": lambda frame, path: frame.write_ipc(path),
    "compressed": lambda frame, path: frame.write_ipc(path, compression="zstd"),
    "stream": lambda frame, path: frame.write_ipc_stream(path),
    "sink": lambda frame, path: frame.lazy().sink_ipc(path),
}


def frame_of(numbers):
    import polars as pl

    def column(make, dtype=None):
        return pl.Series([None if number % 7 == 3 else make(number) for number in numbers], dtype=dtype)

    texts = pl.Series([f"a caption of café number {number}" for number in numbers])
    return pl.DataFrame(
        {
            "image": [{"bytes": jpeg(number), "path": f"{number}.jpg"} for number in numbers],
            "short": column(str),
            # These nulls keep the views of the values that they hide.
            "long": texts.set(pl.Series([number % 5 == 0 for number in numbers]), None),
            "blob": column(bytes),
            "category": column(lambda number: f"the category {number // 9}", pl.Categorical),
            "size": column(lambda number: "SML"[number % 3], pl.Enum(["L", "M", "S"])),
            "words": column(lambda number: [f"word number {number}"] * (number % 3)),
            "tags": column(lambda number: ["a", f"t{number}"][: number % 3], pl.List(pl.Categorical)),
            "pair": column(lambda number: ["x", str(number)], pl.Array(pl.String, 2)),
            "about": column(lambda number: {"by": f"the author {number}", "year": number}),
            "vector": pl.Series([[number, 0.5] for number in numbers], dtype=pl.Array(pl.Float32, 2)),
        }
    )


@pytest.mark.parametrize("form", WRITERS)
def test_every_column_reads_as_polars_has_it(tmp_path, form):
    import polars as pl

    frame = pl.concat([frame_of(range(35)), frame_of(range(35, COUNT))], rechunk=False)
    WRITERS[form](frame, tmp_path / "data")
    expected = frame.to_dict(as_series=False) | {"image": list(map(jpeg, range(COUNT)))}
    source = opened(tmp_path / "data")
    assert list(types(source).values()) == [
        *("image", "text", "text", "bytes", "text", "text"),
        *("json", "json", "json", "json", "array"),
    ]
    assert cells(source) == expected
    random = np.random.default_rng(0)
    for rows in [range(9, 44), [59], *(random.integers(COUNT, size=8) for _ in range(10))]:
        assert cells(source, rows) == {name: [each[row] for row in rows] for name, each in expected.items()}


@pytest.mark.parametrize("form", ["parquet", "file"])
def test_a_conversion(tmp_path, form):
    frame = frame_of(range(3)).select("image", "category")
    WRITERS[form](frame, tmp_path / "data")
    converter.convert(tmp_path / "data", tmp_path / "out.beton", fields=["image", "label=category:class"])
    data = converter.open(tmp_path / "out.beton")
    assert (len(data), data.classes) == (3, ["the category 0"])


@pytest.mark.parametrize("form", ["parquet", "file"])
def test_a_row_does_not_weigh_its_whole_dictionary(tmp_path, form):
    import polars as pl

    names = pl.Series("name", [f"the category {number}" for number in range(20_000)], pl.Categorical)
    frame = names.to_frame()
    frame.write_parquet(tmp_path / "data") if form == "parquet" else frame.write_ipc(tmp_path / "data")
    assert opened(tmp_path / "data").estimated_bytes(np.array([0]))[0] < 200


def test_lists_that_differ_only_late_are_not_an_array(tmp_path):
    import polars as pl

    pl.DataFrame({"text": ["a"] * 3000, "ids": [[1, 2]] * 2999 + [[1]]}).write_ipc(tmp_path / "data")
    assert types(opened(tmp_path / "data"))["ids"] == "json"
