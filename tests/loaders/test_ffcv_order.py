"""Which samples `ffcv.loader` gives, in what order: indices, shuffling, ranks and shards."""

import gc

import pytest

import converter
from converter import UsageError
from converter.loaders import ffcv
from tests.loaders import data
from tests.loaders.data import EVERY_TYPE, NAMES, convert, numbers, unbatched
from tests.support import ROOT

pytestmark = pytest.mark.ffcv


def test_order(every_beton):
    def loader(**options):
        return ffcv.loader(every_beton, 4, fields=["number"], **options)

    assert numbers(loader(drop_last=True)) == list(range(8))
    assert numbers(loader(indices=[9, 2, 2])) == [9, 2, 2]
    assert numbers(loader(indices=[])) == numbers(loader(indices=[1], drop_last=True, os_cache=False)) == []
    assert sorted(numbers(loader(indices=[9, 2, 2], shuffle=True, os_cache=False))) == [2, 2, 9]
    for os_cache in (True, False):
        shuffled = loader(shuffle=True, os_cache=os_cache)
        first, second = numbers(shuffled), numbers(shuffled)
        assert first != second
        assert sorted(first) == sorted(second) == list(range(11))
        assert numbers(loader(shuffle=True, os_cache=os_cache)) == first


def test_ranks_share_an_epoch(every_beton):
    import torch.distributed
    from torch.testing._internal.distributed.fake_pg import FakeStore

    seen = []
    for rank in (0, 1):
        torch.distributed.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
        try:
            loader = ffcv.loader(
                every_beton, 4, fields=["number"], indices=range(10), shuffle=True, distributed=True
            )
        finally:
            torch.distributed.destroy_process_group()
        assert len(loader) == 2
        seen += numbers(loader)
    assert sorted(seen) == list(range(10))


def test_numbers_alone_load_without_the_os_cache(tmp_path):
    path = convert([{"number": 2**40 + n} for n in range(5)], tmp_path / "a.beton")
    assert sorted(numbers(ffcv.loader(path, 2, os_cache=False, shuffle=True))) == list(range(5))


def test_shards_load_as_one_file(tmp_path):
    rows = data.every_type_rows()
    parts = [rows[:3], rows[3:4], rows[4:]]
    paths = [convert(part, tmp_path / f"{n}.beton", schema=EVERY_TYPE) for n, part in enumerate(parts)]
    loader = ffcv.loader(paths, 4, size=60)
    gc.collect()
    assert len(loader) == 3
    data.assert_every_type(unbatched(loader, NAMES), 60)
    assert numbers(ffcv.loader(paths, 2, fields=["number"], indices=[10, 3, 0])) == [10, 3, 0]

    opened = converter.open(convert(rows, tmp_path / "set.beton", schema=EVERY_TYPE, shard_size=4))
    assert len(opened.source.shards) == 3
    shuffled = numbers(ffcv.loader(opened, 4, fields=["number"], shuffle=True))
    assert sorted(shuffled) == list(range(11))
    assert shuffled != sorted(shuffled)
    with pytest.raises(UsageError, match="differs from"):
        ffcv.loader([paths[0], ROOT / "samples/data/shapes.beton"], 2)
