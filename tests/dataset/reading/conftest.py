import pytest

from tests.dataset.columns.containers import write_tar, write_zip
from tests.support import write_files


def _as_bytes(files, top=""):
    return {top + name: each.encode() if isinstance(each, str) else each for name, each in files.items()}


@pytest.fixture(params=["folder", "zip", "wrapped tar"])
def saved(request, tmp_path):
    """Saves files as a folder, as a zip, and as a tar with one folder around them."""

    def save(files):
        if request.param == "folder":
            return write_files(tmp_path / "data", files)
        if request.param == "zip":
            return write_zip(tmp_path / "data.zip", _as_bytes(files))
        return write_tar(tmp_path / "data.tar", _as_bytes(files, "download/"))

    return save
