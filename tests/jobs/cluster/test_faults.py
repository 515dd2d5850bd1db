"""A local conversion that is killed, interrupted, crowded or out of room."""

import errno
import fcntl
import json
import os
import random
import shutil
import signal
from functools import partial

import pytest

import converter
from converter.jobs import assembly, staging
from converter.storage.writing import remove
from tests.jobs.cluster.kills import LAG, PHASES, run_until
from tests.jobs.cluster.support import SAMPLES, converted, files_in, isolated, started_cli, wait_until
from tests.support import run_cli, write_files

VARIANTS = [
    ("d.beton", {}),
    ("d.rec", {}),
    ("d.beton", {"overwrite": True}),
    ("d.rec", {"overwrite": True}),
    ("d.rec", {"overwrite": True, "shard_size": 100}),
]


@pytest.mark.parametrize("seed", range(len(VARIANTS)))
@isolated
def test_a_kill_at_any_moment_leaves_dest_absent_or_whole_and_costs_little(photos, tmp_path, seed):
    """Twelve moments for each variant, four in each phase."""
    (name, options), out = VARIANTS[seed], tmp_path / "out"
    new = converted(photos, tmp_path / "new", name, **options)
    old = converted(photos, tmp_path / "old", name, limit=150, shuffle=1, **options)
    convert = partial(converter.convert, photos, out / name, workers=2, quiet=True, **options)

    def start_afresh():
        shutil.rmtree(out, ignore_errors=True)
        return shutil.copytree(tmp_path / "old", out) if options else out.mkdir()

    # One shard's last receipts may be on their way while the next is written.
    lag = 2 * LAG if "shard_size" in options else LAG
    start_afresh()
    calls, rng = run_until(convert)[1], random.Random(seed)
    for phase in PHASES:
        assert calls[phase] >= 4, phase
        for quarter in range(4):
            moment = int(calls[phase] * (quarter + rng.random()) / 4)
            start_afresh()
            done = run_until(convert, phase, moment, whole_group=rng.random() < 0.5, or_at_its_end=True)[2]
            place, left = f"{phase} {moment}", files_in(out)
            if phase != "publishing":
                assert left == (old if options else {}), place
            assert not (out / name).exists() or left in (old, new), place

            is_over = left == new and not (out / f".{name}.partial/plan.json").exists()
            report = convert(overwrite=True) if is_over else convert()
            assert files_in(out) == new, place
            assert is_over or report.resumed >= done - lag, (place, report.resumed, done)
            assert not list(out.glob(".*")), place


@pytest.mark.parametrize("shard_size", [None, 8])
@isolated
def test_no_moment_of_replacing_shows_a_rec_beside_another_runs_index(photos, tmp_path, shard_size):
    options = {"limit": 8, "shard_size": shard_size, "overwrite": True, "workers": 1}
    new = converted(photos, tmp_path / "new", "d.rec", **options)
    old = converted(photos, tmp_path / "old", "d.rec", limit=5, shuffle=1)
    seen = []
    for moment in range(1000):
        out = shutil.copytree(tmp_path / "old", tmp_path / str(moment))
        convert = partial(converter.convert, photos, out / "d.rec", **options)
        if not run_until(convert, "publishing", moment)[0]:
            break
        seen.append([old, new].index(files_in(out)) if (out / "d.rec").exists() else "absent")
        if seen[-1] == 1 and moment % 2:
            # The user does not want it after all, and then does.
            remove(str(out / "d.rec"))
        convert()
        assert files_in(out) == new
    assert list(dict.fromkeys(seen)) == [0, "absent", 1]


@pytest.mark.parametrize("options", [{}, {"shard_size": 5}])
@isolated
def test_a_kill_while_clearing_up_leaves_no_copy_and_no_false_advice(photos, tmp_path, options):
    expected = converted(photos, tmp_path / "local", "d.parquet", limit=8, **options)
    for moment in range(0, 1000, 3):
        out = tmp_path / str(moment)
        convert = partial(converter.convert, photos, out / "d.parquet", limit=8, workers=1, **options)
        if not run_until(convert, "publishing", moment)[0]:
            break
        # Once the samples' copy is gone, only a few small marks are left to remove.
        has_a_copy = any(out.rglob("data"))
        try:
            assert convert().samples == 8
        except converter.OutputError as error:
            assert "exists" in str(error) and not has_a_copy, moment
        assert files_in(out) == expected and os.listdir(out) == ["d.parquet"], moment


def _held_halfway(gate, photos, dest):
    return started_cli("convert", photos, dest, "--workers", 2, env=os.environ | gate.environment)


def _wait_for_receipts(gate, dest):
    gate.waiting()
    receipts = dest.with_name(f".{dest.name}.partial") / "receipts"
    wait_until(lambda: receipts.stat().st_size, "receipts")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_exits_with_130_and_is_resumed(photos, tmp_path, gate, number):
    dest = tmp_path / "out" / "d.beton"
    with _held_halfway(gate, photos, dest) as process:
        _wait_for_receipts(gate, dest)
        # A terminal and a scheduler signal the workers too.
        os.killpg(process.pid, number)
        errors = process.communicate(timeout=240)[1]
    assert process.returncode == 130
    assert "The same command resumes it" in errors and "Traceback" not in errors
    assert not dest.exists()
    assert 0 < json.loads(run_cli("convert", photos, dest, "--json").stdout)["resumed"] < SAMPLES
    assert files_in(dest.parent) == converted(photos, tmp_path / "local", "d.beton")


def test_a_second_run_on_one_dest_is_refused_and_harms_nothing(photos, tmp_path, gate, monkeypatch):
    monkeypatch.setattr(staging, "_PATIENCE_SECONDS", 0)
    dest = tmp_path / "out" / "d.rec"
    with _held_halfway(gate, photos, dest) as first:
        _wait_for_receipts(gate, dest)
        with pytest.raises(converter.OutputError, match="Another run is writing"):
            converter.convert(photos, dest, max_side=20, overwrite=True)
        gate.open()
        assert first.wait() == 0
    assert files_in(dest.parent) == converted(photos, tmp_path / "local", "d.rec")


def test_a_dest_that_appears_during_the_run_is_left_alone(photos, tmp_path, gate):
    dest = tmp_path / "out" / "d.beton"
    with _held_halfway(gate, photos, dest) as process:
        gate.waiting()
        dest.write_text("mine")
        gate.open()
        errors = process.communicate()[1]
    assert "--overwrite" in errors and "is kept" in errors and "The same command" not in errors
    assert dest.read_text() == "mine"
    assert converter.convert(photos, dest, overwrite=True).resumed == SAMPLES


def _interrupt_before_finishing(source, dest, monkeypatch, **options):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(assembly, "finish", interrupt)
        converter.convert(source, dest, **options)


@pytest.mark.parametrize(
    ("change", "options", "named"),
    [
        (None, {"max_side": 30}, "--max-side was not given and is now 30"),
        ("a/000.jpg", {}, "the source has changed"),
        ("a/new.jpg", {}, "the source has changed (it had 240 samples and has 241)"),
    ],
)
def test_a_change_is_named_and_old_work_is_not_mixed_in(
    photos, tmp_path, monkeypatch, change, options, named
):
    source, dest = shutil.copytree(photos, tmp_path / "source"), tmp_path / "out" / "d.rec"
    _interrupt_before_finishing(source, dest, monkeypatch)
    if change:
        write_files(source, {change: (source / "c/239.jpg").read_bytes()})
    report = converter.convert(source, dest, **options)
    assert report.resumed == 0 and named in " ".join(report.warnings)
    assert files_in(dest.parent) == converted(source, tmp_path / "local", "d.rec", **options)


@pytest.mark.parametrize("file", ["data", "receipts"])
def test_kept_work_that_was_damaged_is_redone(photos, tmp_path, monkeypatch, file):
    dest = tmp_path / "out" / "d.beton"
    _interrupt_before_finishing(photos, dest, monkeypatch)
    with (dest.with_name(".d.beton.partial") / file).open("r+b") as opened:
        opened.seek(-100, os.SEEK_END)
        opened.write(b"damage")
    assert 0 < converter.convert(photos, dest).resumed < SAMPLES
    assert files_in(dest.parent) == converted(photos, tmp_path / "local", "d.beton")


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.EINVAL, 524])
def test_a_file_system_without_locks_works_and_warns(photos, tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert "has no file locks" in converter.convert(photos, tmp_path / "d.rec").warnings[0]
    assert converter.convert(photos, tmp_path / "job.rec", parts=2).samples == SAMPLES
