"""`torch.loader` on shards in a bucket: what it fetches, what it keeps, and what may go wrong."""

import errno
import multiprocessing
import os
import shutil
import signal

import numpy as np
import pytest

from benchmarks.s3_folder import answer_from
from converter import DataError, UsageError
from converter.loaders import torch
from converter.storage import cache, remote
from tests.loaders.data import convert
from tests.loaders.each import on_each_rank
from tests.storage.servers import s3_error, serving, use_keys

pytestmark = pytest.mark.needs("torch", "s3fs")
COUNT, SHARDS = 240, 12


def write(path, start=0, **options):
    noise = np.random.default_rng(start)
    rows = [{"blob": n.to_bytes(2, "big") + noise.bytes(8000), "n": n} for n in range(start, start + COUNT)]
    return convert(rows, path, overwrite=True, **{"shard_size": COUNT // SHARDS} | options)


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file() and file.suffix)


def numbers(batches):
    found = [
        (int.from_bytes(blob[:2], "big"), int(n)) for each in batches for blob, n in zip(*each, strict=True)
    ]
    assert all(stated == n for stated, n in found)
    return [n for _, n in found]


class Bucket:
    def __init__(self, root):
        self.folder, self.cache, self.sent, self.spoil = root / "b", root / "cache", [], None

    def answer(self, request):
        answer = answer_from(self.folder.parent, request.command, request.path, request.headers.get("Range"))
        if len(answer.body) > 100_000 and self.spoil:
            answer = self.spoil(answer)
        self.sent.append(len(answer[2]))
        return answer

    def loader(self, name="a.beton", **options):
        defaults = {"shuffle": True, "cache_dir": self.cache, "num_workers": 0}
        return torch.loader(f"s3://b/{name}", 8, **defaults | options)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    import s3fs

    bucket = Bucket(tmp_path)
    with serving(bucket.answer) as server:
        use_keys(server, tmp_path, monkeypatch)
        monkeypatch.setattr(remote, "PAUSES", (0, 0))
        s3fs.S3FileSystem.clear_instance_cache()
        write(bucket.folder / "a.beton")
        yield bucket
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.mark.parametrize(
    ("name", "shard_size"),
    [
        ("a.beton", 20),
        ("a.rec", 20),
        ("a.tar", 20),
        ("a.parquet", 20),
        ("one.beton", None),
        ("one.rec", None),
    ],
)
def test_an_epoch_fetches_the_dataset_once_and_the_next_run_nothing(bucket, name, shard_size):
    size = size_of(write(bucket.folder / "sets" / name, shard_size=shard_size).parent)
    loader = bucket.loader(f"sets/{name}", num_workers=2)
    bucket.sent.clear()
    first = numbers(loader)
    assert sorted(first) == list(range(COUNT)) != first
    assert 0.99 * size < sum(bucket.sent) <= size and len(bucket.sent) < COUNT / 2
    again = bucket.loader(f"sets/{name}")
    bucket.sent.clear()
    assert (numbers(again), bucket.sent) == (first, [])


def test_a_small_cache_stays_within_its_size(bucket, caplog):
    size = size_of(bucket.folder)
    (bucket.cache / "converter-cache").mkdir(parents=True)
    (foreign := bucket.cache / "converter-cache" / "notes").write_text("not ours")
    loader = bucket.loader(cache_size=size // 3, num_workers=2)
    for epoch in (1, 2):
        seen = []
        for batch in loader:
            seen += numbers([batch])
            with cache._locked(bucket.cache / "converter-cache/lock", cache.fcntl.LOCK_EX):
                assert sum(loader._cache._entries().values()) <= size // 3
        assert sorted(seen) == list(range(COUNT))
        assert sum(bucket.sent) < 1.1 * size * epoch
    assert size_of(bucket.cache) <= size // 3
    assert (foreign.read_text(), caplog.text) == ("not ours", "")


@pytest.mark.parametrize("shuffle", [True, False])
def test_each_machine_fetches_its_own_share(bucket, shuffle):
    def machine():
        shutil.rmtree(bucket.cache, ignore_errors=True)
        return numbers(bucket.loader(shuffle=shuffle)), size_of(bucket.cache)

    shares, sizes = zip(*on_each_rank(3, machine), strict=True)
    assert sorted(n for share in shares for n in share) == list(range(COUNT))
    assert max(sizes) < 0.35 * size_of(bucket.folder)


@pytest.mark.parametrize("shards_held", [9, 99])
def test_the_ranks_of_a_machine_fetch_each_shard_once(bucket, caplog, shards_held):
    size = size_of(bucket.folder)
    options = {"cache_size": shards_held * size // SHARDS + 9000, "indices": range(COUNT - 30)}
    steps = list(zip(*on_each_rank(2, lambda: bucket.loader(**options)), strict=True))
    assert sorted(numbers(batch for step in steps for batch in step)) == list(range(COUNT - 30))
    assert (sum(size > 100_000 for size in bucket.sent), caplog.text) == (SHARDS - 1, "")


def test_options_choose_samples_and_only_their_shards_are_fetched(bucket):
    assert sorted(numbers(bucket.loader(where="n >= 200"))) == list(range(200, COUNT))
    assert len(list(bucket.cache.rglob("*.beton"))) == 2


def test_resuming_fetches_only_what_is_left(bucket):
    options = {"cache_size": size_of(bucket.folder) // 3}
    loader = bucket.loader(**options)
    whole = [(numbers([batch]), loader.state_dict()) for batch in loader]
    resumed = bucket.loader(cache_dir=bucket.cache / "other", **options)
    resumed.load_state_dict(whole[24][1])
    bucket.sent.clear()
    assert numbers(resumed) == [n for batch, _ in whole[25:] for n in batch]
    assert sum(bucket.sent) < 0.4 * size_of(bucket.folder)


def test_a_copy_is_never_stale_or_damaged(bucket):
    opened_before = bucket.loader(cache_dir=bucket.cache / "other")
    first = numbers(bucket.loader())
    copies = sorted(bucket.cache.rglob("*.beton"))
    copies[0].write_bytes(copies[1].read_bytes())
    os.truncate(copies[2], 1000)
    copies[3].unlink()
    assert numbers(bucket.loader()) == first
    write(bucket.folder / "a.beton", start=1000)
    assert sorted(numbers(bucket.loader())) == list(range(1000, 1000 + COUNT))
    with pytest.raises(DataError, match="has changed since it was opened"):
        list(opened_before)


def test_a_failing_server_gives_a_retry_or_an_error(bucket):
    def garbled(answer):
        return answer._replace(body=answer.body[:50_000] + bytes(100) + answer.body[50_100:])

    faults = [
        lambda _: s3_error(500, "InternalError"),
        lambda each: each._replace(body=each.body[:99]),
        garbled,
    ]
    bucket.spoil = lambda answer: faults.pop()(answer) if faults else answer
    assert sorted(numbers(bucket.loader())) == list(range(COUNT))
    loader = bucket.loader()
    bucket.sent.clear()
    assert len(numbers(loader)) == COUNT
    assert sum(size > 100_000 for size in bucket.sent) == 1, "the garbled copy is replaced"
    bucket.spoil = lambda _: s3_error(500, "InternalError")
    with pytest.raises(DataError, match=r"Reading s3://b/a\.beton/.* failed"):
        list(bucket.loader(cache_dir=bucket.cache / "other"))


def test_a_full_disk_is_an_error_and_leaves_nothing_wrong(bucket, monkeypatch):
    def full(source, path, *_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(DataError, match=r"No space left.*cache_dir="):
        patch.setattr(cache, "_copy_part", full)
        list(bucket.loader())
    assert sorted(numbers(bucket.loader())) == list(range(COUNT))


def load_until_killed(folder, cache_dir):
    def die(source, path, *_):
        path.write_bytes(bytes(source.size))
        os.kill(os.getpid(), signal.SIGKILL)

    cache._copy_part = die
    list(torch.loader(folder, 8, cache_dir=cache_dir, num_workers=0))


def test_a_kill_leaves_no_lock_and_no_wrong_copy(tmp_path):
    folder = write(tmp_path / "a.beton")
    process = multiprocessing.get_context("fork").Process(target=load_until_killed, args=(folder, tmp_path))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert numbers(torch.loader(folder, 8, cache_dir=tmp_path, num_workers=0)) == list(range(COUNT))


def test_loaders_that_crowd_one_cache_still_give_every_sample(bucket, caplog):
    size = size_of(bucket.folder) // SHARDS + 1000
    one, other = (bucket.loader(cache_size=size, seed=seed) for seed in (0, 1))
    pairs = list(zip(one, other, strict=True))
    assert [sorted(numbers(each)) for each in zip(*pairs, strict=True)] == [list(range(COUNT))] * 2
    assert "no room for the shards in use" in caplog.text


def test_what_cannot_be_cached_is_refused(bucket):
    for options, message in [
        ({"cache_size": "10kB"}, "holds 10,000 bytes.*--shard-size"),
        ({"cache_size": "lots"}, "cache_size cannot be"),
        ({"cache_size": "1MB", "order": "random"}, "Give shuffle=True"),
    ]:
        with pytest.raises(UsageError, match=message):
            bucket.loader(**options)
    with pytest.raises(UsageError, match="this source is neither"):
        torch.loader([{"n": 1}], 1, cache_dir=bucket.cache)
