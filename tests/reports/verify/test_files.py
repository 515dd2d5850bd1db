"""Sets of shards, brace patterns and lists: each file is checked as a single one is."""

import json
import resource
import shutil

import pytest

import converter
from converter.storage.formats.shards import SHARD_INDEX, Shard, pack_index
from tests.readers.binary.files import JPEGS, flip, record, write_beton_images, write_rec
from tests.reports.verify.test_verify import both, reasons, verify
from tests.support import encode, picture, run_cli, write_files

every_format = pytest.mark.parametrize("suffix", [".beton", ".rec", ".parquet", ".tar"])
KEYS = ["a/0.jpg", "a/1.jpg", "a/2.jpg", "b/3.jpg", "b/4.jpg", "b/5.jpg"]


@pytest.fixture
def photos(tmp_path):
    return write_files(tmp_path / "photos", dict(zip(KEYS, JPEGS, strict=True)))


def make_set(source, dest, shard_size=2, **options):
    converter.convert(source, dest, shard_size=shard_size, workers=1, quiet=True, **options)
    return sorted(dest.glob(f"*{dest.suffix}"))


def replace(path, old, new):
    data = path.read_bytes()
    assert data.count(old) == 1
    path.write_bytes(data.replace(old, new))


@every_format
def test_a_sound_set(tmp_path, photos, suffix):
    shards = make_set(photos, dest := tmp_path / f"set{suffix}", shuffle=1, max_side=12)
    result = verify(dest, deep=True, source=photos)
    assert (result.ok, result.samples) == (True, 6)
    alone = verify(shards[0], deep=True)
    assert (result.format, result.warnings) == (alone.format, alone.warnings)
    assert result.checked == (*alone.checked, "source")


DAMAGE = {
    "no idx": (".rec", lambda shard: shard.with_suffix(".idx").unlink()),
    "no manifest": (".rec", lambda shard: shard.with_suffix(".manifest.json").unlink()),
    "key in lst": (".rec", lambda shard: replace(shard.with_suffix(".lst"), b"b/3", b"b/9")),
    "key in idx": (".rec", lambda shard: flip(shard.with_suffix(".idx"), 0, 4)),
    "key": (".beton", lambda shard: replace(shard, b"b/3", b"b/9")),
    **{
        f"{name} {suffix}": (suffix, damage)
        for suffix in (".beton", ".rec")
        for name, damage in {
            "first byte": lambda shard: flip(shard, 0),
            "image": lambda shard: flip(shard, shard.read_bytes().index(JPEGS[3]) + 700),
            "cut": lambda shard: shard.write_bytes(shard.read_bytes()[:-40]),
        }.items()
    },
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_shard_has_in_its_set_the_problems_that_it_has_alone(tmp_path, photos, name):
    suffix, damage = DAMAGE[name]
    shard = make_set(photos, dest := tmp_path / f"set{suffix}")[1]
    damage(shard)
    alone = verify(shard)
    assert not alone.ok
    for options in ({}, {"deep": True}, {"source": photos}, {"deep": True, "source": photos}):
        result = verify(dest, **options)
        for problem in alone.problems:
            assert any(each.key == problem.key and problem.reason in each.reason for each in result.problems)
        assert all(str(shard) in each.reason for each in result.problems)
        assert (result.samples, result.damaged) == (4 + alone.samples, alone.damaged)


@every_format
def test_a_missing_shard_does_not_hide_the_others(tmp_path, photos, suffix):
    image = encode(picture(0, 128, 128))
    write_files(photos, {"b/5.jpg": image[: len(image) // 2] + b"\xff\xd9"})
    shards = make_set(photos, dest := tmp_path / f"set{suffix}")
    shards[0].unlink()
    for result in (verify(dest, deep=True), verify(dest, deep=True, source=photos)):
        missing, hollow = result.problems
        assert f"{shards[0]} is missing" in missing.reason and str(shards[2]) in hollow.reason
        assert (hollow.index, result.samples) == (5, 4) and "source" not in result.checked
    assert "not compared with the source" in str(result)


@both
@pytest.mark.parametrize("options", [{"shuffle": 2}, {"shard_size": 3}, {"fields": ["image"]}])
def test_a_shard_from_another_set(tmp_path, photos, suffix, options):
    shard = make_set(photos, dest := tmp_path / f"set{suffix}", shuffle=1)[1]
    other = make_set(photos, tmp_path / f"other{suffix}", **{"shuffle": 1} | options)[1]
    for file in other.parent.glob(f"{other.stem}.*"):
        shutil.copy(file, dest / file.name.replace(other.stem, shard.stem))
    for result in (verify(dest), verify(dest, source=photos)):
        assert f"{shard} is damaged or from another set" in result.problems[0].reason


def test_a_damaged_index(tmp_path, photos):
    make_set(photos, dest := tmp_path / "set.rec")
    replace(dest / SHARD_INDEX, b"00002-of", b"00001-of")
    for result in (verify(dest), verify(dest, source=photos)):
        assert "converter.shards.json is damaged" in reasons(result)[None]


@every_format
def test_a_set_is_compared_as_one_dataset(tmp_path, photos, suffix):
    write_files(photos, {"a/bad.jpg": b""})
    shards = make_set(photos, dest := tmp_path / f"set{suffix}", on_error="skip")
    write_files(photos, {"a/bad.jpg": JPEGS[0]})
    assert verify(f"{dest}/", source=photos).ok
    write_files(photos, {"b/4.jpg": JPEGS[0], "b/new.jpg": JPEGS[1]})
    result = verify(dest, source=photos)
    assert [(each.key, each.index) for each in result.problems if each.key] == [
        ("b/4.jpg", 4),
        ("b/new.jpg", None),
    ]
    assert str(shards[2]) in reasons(result)["b/4.jpg"] and str(dest) not in reasons(result)["b/new.jpg"]


@every_format
def test_more_shards_than_may_be_open(tmp_path, suffix):
    # Copying one shard is much quicker than converting 300.
    one = write_files(tmp_path / "one", {"one.jpg": JPEGS[0]})
    (shard,) = make_set(one, dest := tmp_path / f"set{suffix}")
    files = {file.name.removeprefix(shard.stem): file.read_bytes() for file in dest.glob(f"{shard.stem}.*")}
    write_files(dest, {f"{n}{ending}": data for n in range(300) for ending, data in files.items()})
    listed = [Shard(f"{n}{suffix}", 1, len(files[suffix])) for n in range(300)]
    write_files(
        dest, {SHARD_INDEX: pack_index(json.loads((dest / SHARD_INDEX).read_text())["format"], listed)}
    )
    source = write_files(tmp_path / "in", {f"{n}.jpg": JPEGS[0] for n in range(300)})

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    done = run_cli("verify", dest, "--deep", "--source", source, "--json", preexec_fn=limit)
    assert json.loads(done.stdout)["samples"] == 300


@pytest.fixture
def records(tmp_path):
    """Three files of another writer, whose lists each name other classes."""
    for number, name in enumerate("abc"):
        rows = [(n, JPEGS[n]) for n in (2 * number, 2 * number + 1)]
        write_rec(
            tmp_path / f"train-{number}.rec", [record(number, *row) for row in rows], [n for n, _ in rows]
        )
        write_files(
            tmp_path, {f"train-{number}.lst": "".join(f"{n}\t{number}\t{name}/{n}.jpg\n" for n, _ in rows)}
        )
        write_files(tmp_path / "in", {f"{name}/{n}.jpg": image for n, image in rows})
    return [tmp_path / f"train-{number}.rec" for number in range(3)]


def test_patterns_and_lists(tmp_path, records):
    pattern = tmp_path / "train-{0..2}.rec"
    for path in (pattern, tmp_path / "train-{0,1,2}.rec", records):
        result = verify(path, source=tmp_path / "in")
        assert (result.ok, result.samples, result.format) == (True, 6, "recordio")
    assert json.loads(run_cli("verify", *records, "--json").stdout)["samples"] == 6
    assert set(reasons(verify(records[:2], source=tmp_path / "in"))) == {None, "c/4.jpg", "c/5.jpg"}

    records[1].with_suffix(".idx").write_text("2\t0\n3\t4\n")
    shown = run_cli("verify", pattern, expect=1).stdout
    assert verify(records[1]).problems[0].reason in shown
    assert "train-3.rec is missing" in verify(tmp_path / "train-{2..3}.rec").problems[0].reason
    with pytest.raises(converter.DataError, match="does not exist"):
        verify(tmp_path / "val-{0..2}.rec")


def test_files_without_keys_are_compared_in_order_across_files(tmp_path):
    for number in range(3):
        write_beton_images(tmp_path / f"{number}.beton", JPEGS[2 * number : 2 * number + 2])
    source = [{"photo": image} for image in JPEGS]
    assert verify(tmp_path / "{0..2}.beton", source=source).ok
    source[5] = source[0]
    (problem,) = verify(tmp_path / "{0..2}.beton", source=source).problems
    assert problem.index == 1 and "2.beton" in problem.reason


def test_files_that_were_not_made_alike_are_compared_one_by_one(tmp_path, photos):
    converter.convert(photos, tmp_path / "{split}.rec", val_share=0.34)
    make_set(photos, tmp_path / "all.rec")
    result = verify(tmp_path / "{train,val,all}.rec", source=photos)
    assert (result.ok, result.samples) == (True, 12)


@pytest.mark.parametrize(
    ("suffix", "name"), [(".rec", "rec"), (".rec", "recordio"), (".beton", "ffcv"), (".beton", "beton")]
)
def test_every_name_of_a_format_gets_its_checks(tmp_path, photos, suffix, name):
    converter.convert(photos, path := tmp_path / f"data{suffix}")
    path = path.rename(tmp_path / "data.bin")
    assert verify(path, from_=name).checked == ("structure", "checksums")
    replace(path if suffix == ".beton" else tmp_path / "data.lst", b"b/3", b"b/9")
    assert verify(path, from_=name).problems == verify(path).problems != ()


def test_options_without_effect_are_named(tmp_path, photos):
    converter.convert(photos, path := tmp_path / "data.beton")
    result = verify(path, limit=2)
    assert result.samples == 6 and "no effect here: --limit" in result.warnings[0]
    assert "no effect here: --overwrite." in verify(path, source=photos, seed=1, overwrite=True).warnings[0]
    assert verify(photos, limit=2).samples == 2 and not verify(photos, limit=2).warnings


def test_the_encoding_of_a_lst_can_be_named(tmp_path):
    write_rec(path := tmp_path / "data.rec", [record(0, 0, JPEGS[0][:300])])
    path.with_suffix(".lst").write_text("0\t0\tкот/0.jpg\n", "cp1251")
    result = verify(path, encoding="cp1251")
    assert list(reasons(result)) == ["кот/0.jpg"] and "--encoding" not in str(result)
