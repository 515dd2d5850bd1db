"""A run: the same bytes from any workers, nothing half-written, and errors in place of hangs."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import converter
from converter.jobs import chunks
from converter.storage import gather
from converter.storage.cores import cgroup_quotas, usable_cpus
from tests.support import encode, picture, run_cli, write_files


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Sixty images of mixed sizes and formats."""
    files = {}
    for number in range(60):
        pixels = picture(number, 20 + number * 7 % 90, 30 + number * 11 % 70)
        kind = "PNG" if number % 5 == 0 else "JPEG"
        files[f"{'abc'[number % 3]}/{number:02}.{kind.lower()}"] = encode(pixels, kind)
    return write_files(tmp_path_factory.mktemp("images"), files)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["a.beton", "a.rec"])
def test_the_bytes_do_not_depend_on_workers_or_chunks(name, images, tmp_path, monkeypatch):
    for workers in (1, 5):
        flags = ["--max-side", 64, "--shuffle", 7, "--jpeg-share", 0.5, "--workers", workers]
        run_cli("convert", images, tmp_path / str(workers) / name, *flags)
    assert contents(tmp_path / "1") == contents(tmp_path / "5")

    # Chunks that end early, in threads: a second thread rules out forking.
    monkeypatch.setattr(chunks, "OUTPUT_BUDGET", 9000)
    options = {"max_side": 64, "shuffle": 7, "jpeg_share": 0.5, "workers": 3}
    thread = threading.Thread(
        target=converter.convert, args=(images, tmp_path / "threads" / name), kwargs=options
    )
    thread.start()
    thread.join()
    assert contents(tmp_path / "threads") == contents(tmp_path / "1")


def test_an_iterator_gives_the_bytes_of_the_list(tmp_path):
    samples = [{"image": picture(number), "text": "x" * number} for number in range(30)]
    converter.convert(samples, tmp_path / "list.beton")
    converter.convert(iter(samples), tmp_path / "iterator.beton")
    assert (tmp_path / "list.beton").read_bytes() == (tmp_path / "iterator.beton").read_bytes()


@pytest.fixture
def with_bad_images(tmp_path):
    files = {f"a/{number:02}.jpg": encode(picture(number)) for number in range(30)}
    return write_files(tmp_path / "in", files | {"a/11.jpg": files["a/11.jpg"][:-200], "a/12.jpg": b""})


@pytest.mark.parametrize("name", ["a.beton", "a.rec"])
def test_stop_names_the_first_bad_sample_and_leaves_nothing(name, with_bad_images, tmp_path):
    done = run_cli("convert", with_bad_images, tmp_path / "out" / name, "--workers", 4, expect=1)
    assert "sample 'a/11.jpg'" in done.stderr
    assert "--on-error skip" in done.stderr
    assert os.listdir(tmp_path / "out") == []


def test_skip_lists_the_bad_samples(with_bad_images, tmp_path):
    dest, rejects = tmp_path / "a.beton", tmp_path / "a.beton.rejects.jsonl"
    guess = converter.convert(with_bad_images, dest, dry_run=True)
    assert (guess.samples, guess.skipped) == (28, 2)
    assert "would stop" in guess.warnings[-1]
    report = converter.convert(with_bad_images, dest, on_error="skip")
    assert (report.samples, report.skipped, report.counts["kept"]) == (28, 2, 28)
    rows = [json.loads(line) for line in rejects.read_text().splitlines()]
    assert [row["key"] for row in rows] == ["a/11.jpg", "a/12.jpg"]
    assert "empty" in rows[1]["reason"]
    assert converter.open(dest).key(11) == "a/13.jpg"

    converter.convert(with_bad_images, dest, limit=5, overwrite=True)
    assert not rejects.exists()


@pytest.mark.parametrize("name", ["a.rec", "a.beton"])
def test_skip_fails_if_nothing_is_left(tmp_path, name):
    source = write_files(tmp_path / "in", {"1.jpg": b"no", "2.jpg": b""})
    with pytest.raises(converter.DataError, match=r"All 2 samples are bad.*1\.jpg"):
        converter.convert(source, tmp_path / name, on_error="skip")
    assert os.listdir(tmp_path) == ["in"]


FAULTY_WORKER = """
import os, sys
from converter.cli import main
from converter.jobs import workers

make_chunk, parent = workers.make_chunk, os.getpid()

def failing_at_one_sample(plan, task, watch):
    def watch_and_fail(row):
        watch(row)
        if task.start + row == 27:
            assert os.getpid() != parent
            {fault}

    return make_chunk(plan, task, watch_and_fail)

workers.make_chunk = failing_at_one_sample
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="workers are threads")
@pytest.mark.parametrize(
    ("fault", "words"),
    [(f"os.kill(os.getpid(), {int(signal.SIGSEGV)})", "SIGSEGV"), ("1 / 0", "ZeroDivisionError")],
)
def test_a_dead_worker_ends_the_run_and_names_the_sample(fault, words, images, tmp_path):
    command = [
        sys.executable,
        "-c",
        FAULTY_WORKER.format(fault=fault),
        "convert",
        images,
        tmp_path / "a.beton",
    ]
    done = subprocess.run([*command, "--max-side", "16"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert f"at sample {converter.open(images).key(27)!r}" in done.stderr
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "a.beton").exists()


@pytest.mark.parametrize("existing", ["a.rec", "a.idx", "a.lst"])
def test_existing_files_are_left_alone(existing, images, tmp_path):
    write_files(tmp_path, {existing: b"mine"})
    with pytest.raises(converter.OutputError, match="--overwrite"):
        converter.convert(images, tmp_path / "a.rec")
    assert contents(tmp_path) == {existing: b"mine"}


def test_dest_can_never_overwrite_a_source(tmp_path):
    source = write_files(tmp_path / "in", {"1.jpg": encode(picture(1))})
    write_files(tmp_path, {"train.lst": "0\t3\t1.jpg\n"})
    converter.convert(source, tmp_path / "a.beton")
    (tmp_path / "link.beton").symlink_to("a.beton")
    attempts = [
        (tmp_path / "a.beton", tmp_path / "a.beton", {}),
        (tmp_path / "link.beton", tmp_path / "in/../a.beton", {}),
        (source, source / "1.jpg", {"to": "beton"}),
        (source, tmp_path, {"to": "folder"}),
        (source, tmp_path / "train.rec", {"labels": tmp_path / "train.lst"}),
    ]
    for origin, dest, options in attempts:
        with pytest.raises(converter.UsageError, match="would overwrite the source"):
            converter.convert(origin, dest, overwrite=True, **options)


@pytest.fixture(scope="module")
def many_images(tmp_path_factory):
    """More images than a dry run tries: most of them small, a few large, and every fourth a PNG."""
    random = np.random.default_rng(0)
    sizes = (random.lognormal(3.3, 0.6, (150, 2)) + 8).astype(int)
    kinds = [encode(picture(n, *size), "JPEG" if n % 4 else "PNG") for n, size in enumerate(sizes)]
    picks = random.integers(len(kinds), size=2000)
    return write_files(
        tmp_path_factory.mktemp("many"), {f"{n % 7}/{n}.jpg": kinds[k] for n, k in enumerate(picks)}
    )


@pytest.mark.parametrize("name", ["a.beton", "a.rec"])
@pytest.mark.parametrize("options", [{}, {"max_side": 32}, {"image_format": "raw"}], ids=str)
def test_a_dry_run_is_within_a_tenth_and_writes_nothing(name, options, many_images, tmp_path):
    guess = converter.convert(many_images, tmp_path / "out" / name, dry_run=True, **options)
    assert os.listdir(tmp_path) == []
    real = converter.convert(many_images, tmp_path / name, **options)
    assert guess.samples == real.samples == 2000
    assert guess.bytes == pytest.approx((tmp_path / name).stat().st_size, rel=0.1)


def test_a_dry_run_of_tiny_samples_counts_the_tables(tmp_path):
    samples = [{"text": "word " * (number % 9), "label": number % 3} for number in range(3000)]
    guess = converter.convert(samples, tmp_path / "a.beton", dry_run=True)
    assert guess.bytes == pytest.approx(converter.convert(samples, tmp_path / "a.beton").bytes, rel=0.1)


def test_cpu_quotas_of_both_cgroup_versions(tmp_path):
    files = {
        "membership": "0::/job/step\n4:cpu,cpuacct:/old\n3:memory:/old\n",
        "job/step/cpu.max": "max 100000\n",
        "job/cpu.max": "250000 100000\n",
        "cpu,cpuacct/old/cpu.cfs_quota_us": "50000\n",
        "cpu,cpuacct/old/cpu.cfs_period_us": "100000\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    }
    assert list(cgroup_quotas(write_files(tmp_path, files) / "membership", tmp_path)) == [2.5, 0.5]


@pytest.mark.skipif(sys.platform != "linux", reason="affinity is Linux's")
def test_the_default_workers_follow_the_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert usable_cpus() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_slow_storage_is_asked_for_many_items_at_once():
    together = threading.Barrier(20)

    def fetch(item):
        # The last twenty return only once all of them are in flight.
        together.wait(30) if item >= 4 else threading.Event().wait(0.005)
        return item * 2

    assert gather(fetch, range(24)) == list(range(0, 48, 2))


def test_storage_that_stays_slow_is_no_longer_tested_and_one_that_recovers_is_noticed():
    def asked_here(delay):
        """How many of four items the calling thread fetched by itself."""
        threads = gather(lambda _: (threading.Event().wait(delay), threading.current_thread())[1], range(4))
        return threads.count(threading.current_thread())

    def history():
        return [asked_here(0.005) for _ in range(5)], [asked_here(0) for _ in range(40)]

    # Each thread has its own timings.
    with ThreadPoolExecutor(1) as pool:
        slow, quick = pool.submit(history).result()
    assert slow == [2, 2, 0, 2, 0]
    assert quick[:2] == [0, 0] and 4 in quick
