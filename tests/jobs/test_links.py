"""A DEST that is a link stays one, and an output that is replaced keeps its rights."""

import os
import stat

import pytest

import converter
from tests.jobs.cluster.support import converted, files_in, mount_tmpfs, with_private_mounts
from tests.support import ROOT

SHAPES = ROOT / "samples/data/shapes"


@pytest.mark.parametrize(
    ("name", "options"),
    [("d.beton", {}), ("d.rec", {}), ("d.rec", {"shard_size": 10}), ("d", {"to": "folder"})],
    ids=str,
)
@pytest.mark.parametrize("parts", [None, 2])
def test_what_a_link_leads_to_is_replaced_and_keeps_its_mode(tmp_path, name, options, parts):
    real, link = tmp_path / "disk" / name, tmp_path / "links" / name
    converter.convert(SHAPES, real, limit=5, **options)
    link.parent.mkdir()
    link.symlink_to(real)
    real.chmod(0o750)
    converter.convert(SHAPES, link, overwrite=True, parts=parts, **options)
    assert os.listdir(link.parent) == [name] and link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o750
    assert files_in(real.parent) == converted(SHAPES, tmp_path / "plain", name, **options)


@with_private_mounts
def test_a_new_rec_behind_a_link_has_its_side_files_under_the_name_that_was_given(tmp_path):
    link = tmp_path / "links/d.rec"
    link.parent.mkdir()
    link.symlink_to(mount_tmpfs(tmp_path / "disk", 1 << 20) / "d.rec")
    assert converted(SHAPES, link.parent, "d.rec") == converted(SHAPES, tmp_path / "plain", "d.rec")
    assert os.listdir(tmp_path / "disk") == ["d.rec"]


def test_a_link_that_leads_nowhere_or_has_two_indexes_is_refused(tmp_path):
    (tmp_path / "d.rec").symlink_to(tmp_path / "disk/d.rec")
    with pytest.raises(converter.OutputError, match="cannot be reached"):
        converter.convert(SHAPES, tmp_path / "d.rec", overwrite=True)
    converter.convert(SHAPES, tmp_path / "disk/d.rec")
    (tmp_path / "d.idx").write_text("")
    with pytest.raises(converter.OutputError, match=r"both .*d\.idx and .*d\.idx belong to it"):
        converter.convert(SHAPES, tmp_path / "d.rec", overwrite=True)
