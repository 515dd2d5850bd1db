"""An append that is killed, or that meets another run."""

import random
import shutil
import tempfile
from functools import partial

import pytest

import converter
from converter.jobs import renaming, staging
from converter.jobs.appending import building
from converter.storage import uploads
from converter.storage.uploads import Upload
from tests.jobs.appending.support import append, made, named, photos
from tests.jobs.cluster.kills import PHASES, dying_after, run_until
from tests.jobs.cluster.s3_server import objects_in, open_uploads
from tests.jobs.cluster.support import files_in, isolated

VARIANTS = [("d.beton", None), ("d.rec", None), ("d.rec", 16)]


@pytest.mark.parametrize("seed", range(len(VARIANTS)))
@isolated
def test_a_kill_at_any_moment_leaves_dest_old_or_new_and_the_same_command_ends_it(tmp_path, seed):
    (name, shard_size), out, rng = VARIANTS[seed], tmp_path / "out", random.Random(seed)
    first = photos(tmp_path / "first", ["cat", "dog"], 15)
    second = photos(tmp_path / "second", ["ant", "dog"], 20, seed=1)
    made(first, tmp_path / "old" / name, shard_size=shard_size)
    run = partial(append, second, out / name, workers=2)

    def start_afresh():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "old", out)

    start_afresh()
    old, calls, new = files_in(out), run_until(run)[1], files_in(out)
    resumed = 0
    for phase in PHASES:
        assert calls[phase] >= 4, phase
        shares = 10 if phase == "publishing" else 3
        for share in range(shares):
            moment = int(calls[phase] * (share + rng.random()) / shares)
            start_afresh()
            run_until(run, phase, moment, whole_group=rng.random() < 0.5, or_at_its_end=True)
            left = files_in(out)
            if phase != "publishing":
                assert left == old, (phase, moment)
            elif shard_size:
                assert len(converter.open(out / name)) in (30, 70) and converter.verify(out / name).ok
            else:
                assert left in (old, new) or (name == "d.rec" and name not in left), moment
            try:
                report = run()
                assert (report.samples_before, report.samples) == (30, 40)
                resumed += report.resumed
            except converter.OutputError as error:
                assert left == new and "already has all" in str(error), (phase, moment)
            assert files_in(out) == new and not list(out.glob(".*")), (phase, moment)
    assert resumed


def interrupt(patch, owner, method, call=1):
    original, calls = getattr(owner, method), []

    def interrupted(*arguments, **keywords):
        calls.append(1)
        if len(calls) == call:
            raise KeyboardInterrupt
        return original(*arguments, **keywords)

    patch.setattr(owner, method, interrupted)


def test_an_interrupted_copy_of_dest_goes_on(first, second, tmp_path, monkeypatch):
    append(second, made(first, tmp_path / "whole/d.beton"))
    dest = made(first, tmp_path / "out/d.beton")
    monkeypatch.setattr("converter.jobs.appending.stored._MOST_SAMPLES", 2)
    interrupt(monkeypatch, building, "copy_chunks", 3)
    with pytest.raises(KeyboardInterrupt):
        append(second, dest)
    interrupt(monkeypatch, building, "copy_chunks", 2)
    append(second, dest)
    assert files_in(tmp_path / "out") == files_in(tmp_path / "whole")


@pytest.mark.parametrize("shard_size", [None, 4])
def test_a_repeat_on_purpose_that_ended_before_its_clearing_up_is_not_repeated(
    first, tmp_path, monkeypatch, shard_size
):
    dest = made(first, tmp_path / "d.rec", shard_size=shard_size)
    interrupt(monkeypatch, staging.Staging, "remove")
    with pytest.raises(KeyboardInterrupt):
        append(first, dest, allow_repeats=True)
    assert append(first, dest, allow_repeats=True).resumed == 6
    assert len(converter.open(dest)) == 12


def test_a_half_published_append_is_completed_by_the_next_and_never_taken_for_a_whole_set(
    first, second, tmp_path, monkeypatch
):
    dest = made(first, tmp_path / "d.beton", shard_size=4)
    interrupt(monkeypatch, renaming, "move")
    with pytest.raises(KeyboardInterrupt):
        append(second, dest)
    with pytest.raises(converter.OutputError, match="Repeat that command first"):
        converter.convert(second, dest, shard_size=4, overwrite=True)
    assert named(dest) == named(first)
    append(photos(tmp_path / "third", ["bee"], seed=2), dest)
    assert len(converter.open(dest)) == 15 and converter.verify(dest).ok


def test_a_dest_that_is_replaced_meanwhile_is_left_alone(first, second, tmp_path, monkeypatch):
    dest, other = made(first, tmp_path / "d.beton"), made(second, tmp_path / "other.beton")
    content = other.read_bytes()
    monkeypatch.setattr(building, "check_not_empty", lambda tally: other.replace(dest))
    with pytest.raises(converter.OutputError, match="changed by another run"):
        append(second, dest)
    assert dest.read_bytes() == content


@pytest.mark.parametrize(("name", "shard_size"), [("d.rec", None), ("d.beton", 4)])
@isolated
def test_an_append_in_a_bucket_survives_an_interrupted_publication(
    first, second, tmp_path, bucket, name, shard_size
):
    append(second, made(first, tmp_path / "local" / name, shard_size=shard_size))
    dest = made(first, f"{bucket}/{name}", shard_size=shard_size)
    old = objects_in(bucket)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, Upload, "commit", 2)
        append(second, dest)
    left = objects_in(bucket)
    assert left != old
    assert old.items() <= left.items() if shard_size else left[name].startswith(old[name])
    assert append(second, dest).samples_before == 6
    assert objects_in(bucket, hidden=True) == files_in(tmp_path / "local") and not open_uploads(bucket)
    with pytest.raises(converter.OutputError, match="already has all"):
        append(second, dest)


@pytest.mark.parametrize(
    ("name", "shard_size", "commits"),
    [("d.rec", None, 1), ("d.rec", None, 3), ("d.beton", 4, 1), ("d.beton", 4, 3)],
)
@pytest.mark.parametrize("repeats", [True, False])
@isolated
def test_after_a_kill_in_a_bucket_dest_is_readable_and_any_machine_goes_on(
    first, second, tmp_path, bucket, name, shard_size, commits, repeats
):
    uploads.LEASE_SECONDS = 0.5
    dest, local = (
        made(first, f"{top}/{name}", shard_size=shard_size) for top in (bucket, tmp_path / "local")
    )
    dying_after("commit", commits, partial(append, second, dest))
    has_grown = len(converter.open(dest)) == 12
    assert has_grown == (not shard_size or commits == 3)
    if has_grown or repeats:
        append(second, local)
    assert named(dest) == (named(local) if has_grown else named(first)) and converter.verify(dest).ok

    tempfile.tempdir = tempfile.mkdtemp(dir=tmp_path)
    source = second if repeats else photos(tmp_path / "third", ["bee"], seed=2)
    assert append(source, dest).samples == (6 if repeats else 3)
    if not repeats:
        append(source, local)
    assert objects_in(bucket, hidden=True) == files_in(tmp_path / "local") and not open_uploads(bucket)
