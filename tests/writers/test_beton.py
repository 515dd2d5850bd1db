"""Each trap of the format, judged by the stock FFCV Loader."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import converter
from converter import Field
from converter.storage.formats.beton import stored_names
from converter.writers.beton import PagedLayout
from tests.judges import ffcv_rows, ffcv_text
from tests.support import picture

MIB = 1 << 20


@given(
    st.lists(st.one_of(st.integers(1, 4000), st.integers(1, 70 * MIB)), min_size=1),
    st.integers(0, 9 * MIB),
    st.data(),
)
def test_no_sample_crosses_a_page_however_samples_are_grouped(sizes, start, data):
    sizes = np.array(sizes)
    whole, pieces = PagedLayout(start), PagedLayout(start)
    offsets = whole.place(sizes)
    cut = data.draw(st.integers(0, len(sizes)))
    assert np.array_equal(np.concatenate([pieces.place(sizes[:cut]), pieces.place(sizes[cut:])]), offsets)
    assert np.array_equal(offsets // whole.page, (offsets + sizes - 1) // whole.page)
    assert offsets[0] >= start
    assert (offsets[1:] >= (offsets + sizes)[:-1]).all()


@given(st.lists(st.text("abé图 .\0", min_size=1, max_size=20), unique=True))
def test_stored_names_are_unique_and_fit(names):
    stored = stored_names(names)
    assert len(set(stored)) == len(names)
    assert all(0 < len(name.encode("ascii")) <= 16 and "\0" not in name for name in stored)


def test_a_tiny_dataset_is_a_tiny_file(tmp_path):
    assert converter.convert([{"text": "a"}, {"text": "b"}], tmp_path / "a.beton").bytes < 3000


@pytest.mark.ffcv
@pytest.mark.parametrize("os_cache", [True, False])
def test_samples_on_many_pages_of_growing_size(os_cache, tmp_path):
    from ffcv.loader import OrderOption

    random = np.random.default_rng(0)
    sizes = [700_000] * 14 + [9 * MIB] + [2 * MIB] * 9 + [5]
    samples = [{"blob": random.bytes(size), "text": f"number {number}"} for number, size in enumerate(sizes)]
    converter.convert(samples, tmp_path / "a.beton")
    options = {"os_cache": os_cache, "order": OrderOption.QUASI_RANDOM, "seed": 3, "batch_size": 1}
    rows = ffcv_rows(tmp_path / "a.beton", **options)
    assert sorted(row["#"] for row in rows) == list(range(len(sizes)))
    for row in rows:
        assert row["blob"][: sizes[row["#"]]].tobytes() == samples[row["#"]]["blob"]
        assert ffcv_text(row["text"]) == f"number {row['#']}"


@pytest.mark.ffcv
def test_an_empty_value_does_not_spoil_the_next(tmp_path):
    samples = [{"blob": b"x" * (number % 2), "vector": np.full(5, number + 1)} for number in range(40)]
    converter.convert(samples, tmp_path / "a.beton")
    assert [row["vector"].tolist() for row in ffcv_rows(tmp_path / "a.beton")] == [
        [n + 1] * 5 for n in range(40)
    ]
    assert [sample["blob"] for sample in converter.open(tmp_path / "a.beton")] == [b"", b"x"] * 20


@pytest.mark.ffcv
def test_every_type_in_the_compiled_loader(tmp_path):
    from ffcv.fields import JSONField

    samples = [
        {
            "image": picture(number),
            "count": 2**62 + number,
            "score": number / 3,
            "flag": number % 2 == 0,
            "half": np.full(3, number + 0.5, np.float16),
            "big_endian": np.arange(4, dtype=">i4").reshape(2, 2) + number,
            "no_axes": np.array(number),
            "facts": {"é": [number, None]},
        }
        for number in range(4)
    ]
    converter.convert(samples, tmp_path / "a.beton")
    for row, sample in zip(ffcv_rows(tmp_path / "a.beton", compiled=True), samples, strict=True):
        row["half"] = row["half"].view(np.float16)
        assert JSONField.unpack(row["facts"]) == sample["facts"]
        for name in sample.keys() - {"facts"}:
            assert np.array_equal(np.squeeze(row[name]), sample[name]), name


@pytest.mark.ffcv
def test_scalars_alone_load_without_the_os_cache(tmp_path):
    converter.convert([{"x": number} for number in range(5)], tmp_path / "a.beton")
    assert [row["x"].item() for row in ffcv_rows(tmp_path / "a.beton", os_cache=False)] == list(range(5))


@pytest.mark.ffcv
def test_long_and_foreign_names_are_shortened_and_kept(tmp_path):
    names = ["observation.state.left", "observation.state.right", "observation.stat", "标签"]
    schema = [Field(name, "int") for name in names]
    report = converter.convert([dict(zip(names, range(4), strict=True))], tmp_path / "a.beton", schema=schema)
    (row,) = ffcv_rows(tmp_path / "a.beton")
    stored = {name: value.item() for name, value in row.items() if name != "#"}
    assert stored == {"observation.st_2": 0, "observation.st_3": 1, "observation.stat": 2, "field": 3}
    assert "'observation.state.left' as 'observation.st_2'" in report.warnings[0]
    assert list(converter.open(tmp_path / "a.beton")[0]) == names
