"""`--labels` for sources that are no folders."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import converter
from tests.dataset.columns.containers import write_tar
from tests.dataset.reading.helpers import folder, jpeg


def joined(source, tmp_path, table, **options):
    (tmp_path / "labels.csv").write_text(table)
    return converter.open(source, labels=tmp_path / "labels.csv", **options)


def labels(data):
    return [data.classes[sample["label"]] for sample in data]


@pytest.fixture
def parquet(tmp_path):
    columns = {"image": [jpeg(0)] * 3, "id": [7, 8, 9], "width": [24, 24, 24]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


@pytest.mark.parametrize("suffix", [".beton", ".rec", ".parquet", ".tar"])
@pytest.mark.parametrize("keys", [("b/2.jpg", "a/1.jpg"), ("b\\2", "a\\1"), ("2.jpg", "1.jpg")])
def test_by_key(tmp_path, suffix, keys):
    dest = converter.convert(folder(tmp_path / "in", "a/1.jpg", "b/2.jpg"), tmp_path / f"out{suffix}").dest
    data = joined(dest, tmp_path, "file_name,label\n{},elm\n{},oak\n".format(*keys))
    assert (labels(data), data.warnings) == (["oak", "elm"], [])


def test_by_a_shared_column_with_all_accounted_for(parquet, tmp_path):
    data = joined(parquet, tmp_path, "ID,width,label\n009,1,elm\n7,2,oak\n5,3,yew\n")
    assert (labels(data), [sample["width"] for sample in data]) == (["oak", "elm"], [2, 1])
    assert "left out: '1'" in data.warnings[0] and "match no sample: '5'" in data.warnings[1]


def test_by_the_keys_of_webdataset(tmp_path):
    tar = write_tar(
        tmp_path / "a.tar",
        {f"{key}.{part}": data for key in ("01", "02") for part, data in (("jpg", jpeg(0)), ("cls", b"0"))},
    )
    assert labels(joined(tar, tmp_path, "key,label\n02,elm\n01,oak\n")) == ["oak", "elm"]


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ("image_id,label\n0,oak\n1,elm\n2,oak\n", "No column .* matches"),
        ("id,label\n7,oak\n7,elm\n", "several rows for '7'"),
        ("id,key,label\n7,1,oak\n8,0,elm\n", "by 'id' or by 'key'"),
    ],
)
def test_doubt_stops_it(parquet, tmp_path, table, complaint):
    with pytest.raises(converter.DataError, match=complaint):
        joined(parquet, tmp_path, table)


def test_names_that_recur_in_several_folders_match_nothing(tmp_path):
    dest = converter.convert(folder(tmp_path / "in", "a/1.jpg", "b/1.jpg"), tmp_path / "out.beton").dest
    with pytest.raises(converter.DataError, match="No column"):
        joined(dest, tmp_path, "file_name,label\n1.jpg,oak\n")


def test_a_table_beside_parquet_is_named_and_a_changed_one_is_noticed(parquet, tmp_path):
    before = joined(tmp_path, tmp_path, "id,label\n7,oak\n").source.fingerprint
    assert joined(tmp_path, tmp_path, "id,label\n7,elm\n").source.fingerprint != before
    data = converter.open(tmp_path, no_labels=True)
    assert "'labels.csv'. To join one, give it with --labels" in data.warnings[0]


def test_labels_beside_parquet_that_has_none_stop_the_run(tmp_path):
    pq.write_table(pa.table({"id": [7, 8], "image": [jpeg(0), jpeg(1)]}), tmp_path / "data.parquet")
    (tmp_path / "scores.csv").write_text("model,label\nsmall,good\n")
    assert len(converter.open(tmp_path)) == 2
    (tmp_path / "trees.csv").write_text("id,label\n7,oak\n8,elm\n")
    with pytest.raises(converter.DataError, match=r"--labels \S*trees\.csv\. .*--no-labels"):
        converter.open(tmp_path)
    assert converter.open(tmp_path, labels=tmp_path / "trees.csv").classes == ["elm", "oak"]
    assert converter.open(tmp_path, no_labels=True).schema.names == ("id", "image")


def test_text_labels_in_a_rec_get_a_true_warning(tmp_path):
    pq.write_table(pa.table({"image": [jpeg(0)], "label": ["oak"]}), tmp_path / "a.parquet")
    [warning] = converter.convert(
        tmp_path / "a.parquet", tmp_path / "a.rec", fields=["*", "label:text"]
    ).warnings
    assert "label is of type text" in warning and "--field label:class" in warning
