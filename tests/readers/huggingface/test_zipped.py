"""Images that a dataset names by path, in a zip or beside it."""

import errno
import json
import os
import zipfile

import pyarrow as pa
import pytest

from converter.errors import DataError
from converter.storage.failures import StorageError
from tests.readers.huggingface.helpers import cells, jpeg, opened, write_parquet
from tests.support import write_files


def naming(folder, paths):
    features = {"info": {"features": {"image": {"_type": "Image"}}}}
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = pa.table({"image": pa.array([{"path": path} for path in paths], kind)})
    return write_parquet(
        folder / "data.parquet", table.replace_schema_metadata({"huggingface": json.dumps(features)})
    )


def write_zip(path, number):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("in/a.jpg", jpeg(number))


def test_zips_stay_inside_the_dataset(tmp_path):
    for number, name in enumerate(["set/0.zip", "set/1.zip", "2.zip"]):
        write_zip(tmp_path / name, number)
    zips = ["0.zip", tmp_path / "set/1.zip", "0.zip", "../2.zip", f"0.zip::file://{tmp_path}/2.zip"]
    path = naming(tmp_path / "set", [*(f"zip://in/a.jpg::{name}" for name in zips), "zip://b.jpg::0.zip"])
    found = cells(opened(path))["image"]
    assert found[:3] == [jpeg(0), jpeg(1), jpeg(0)]
    assert all("--allow-outside-paths" in str(error) for error in found[3:5])
    assert "holds no such file" in str(found[5])
    path = naming(tmp_path / "set", ["zip://in/a.jpg::../2.zip"])
    assert cells(opened(path, allow_outside_paths=True))["image"] == [jpeg(2)]


def test_a_missing_zip_is_not_the_fault_of_a_sample(tmp_path):
    write_zip(tmp_path / "0.zip", 0)
    source = opened(naming(tmp_path, ["zip://in/a.jpg::0.zip"]))
    (tmp_path / "0.zip").unlink()
    with pytest.raises(DataError, match=r"0\.zip"):
        cells(source)


def test_failing_storage_is_not_the_fault_of_a_sample(tmp_path, monkeypatch):
    source = opened(naming(write_files(tmp_path, {"a.jpg": jpeg(0)}), ["a.jpg"]))
    real_open = os.open

    def failing_open(path, *others):
        if str(path).endswith("a.jpg"):
            raise OSError(errno.EIO, "Input/output error")
        return real_open(path, *others)

    monkeypatch.setattr(os, "open", failing_open)
    with pytest.raises(StorageError):
        cells(source)
