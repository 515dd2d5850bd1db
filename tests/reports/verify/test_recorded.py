"""`verify --source` takes the conversion's options from the manifest."""

import shutil
from dataclasses import replace

import pytest

import converter
from converter import UsageError
from converter.schema.manifest import Manifest
from tests.readers.binary.files import convert
from tests.reports.verify.test_verify import reasons, verify
from tests.support import ROOT, encode, picture, write_files
from tests.test_contract import TARGETS

SAMPLES = ROOT / "samples/data"


@pytest.fixture
def photos(tmp_path):
    return write_files(tmp_path / "in", {f"{n % 3 * 5}/{n}.jpg": encode(picture(n % 9)) for n in range(12)})


def assert_checks_all(path, source, **options):
    """It passes as it is, and fails once the first sample's source has changed."""
    result = verify(path, source=source, **options)
    assert result.ok and not [each for each in result.warnings if "checksums" not in each]
    key = converter.open(path).key(0)
    (source / key).write_bytes(encode(picture(99)))
    assert key in reasons(verify(path, source=source, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"fields": ["y=label:int", "x=image"], "constants": {"task": 7}, "source_field": "origin"},
        {"keep_classes": ["5"], "shuffle": 1, "limit": 2},
        {"keep_classes": ["10", "0"], "classes": ["10", "0"]},
        {"val_share": 0.3, "split": "val", "classes": ["5", "z", "10", "0"]},
        {"classes": "numeric", "from_": "folder"},
        {"drop_duplicates": True, "no_labels": True},
    ],
)
def test_no_option_is_repeated(tmp_path, photos, options):
    assert_checks_all(convert(photos, tmp_path / "data.beton", **options), photos)


@pytest.mark.parametrize(("name", "options"), [*TARGETS.values(), ("set.rec", {"shard_size": 3})])
def test_every_target_records_them(tmp_path, photos, name, options):
    path = convert(photos, tmp_path / name, keep_classes=["5"], constants={"task": 7}, **options)
    assert_checks_all(path, photos)


def test_gathered_and_filled_fields_are_compared(tmp_path):
    rows = [{"a": n, "b": n + 1, "c": n or None} for n in range(4)]
    path = convert(rows, tmp_path / "data.beton", fields=["both=a,b", "c"], fill={"c": 9})
    assert verify(path, source=rows).ok
    rows[2]["b"] = 0
    assert "field 'both'" in reasons(verify(path, source=rows))["2"]


def test_a_given_option_comes_first(tmp_path, photos):
    path = convert(photos, tmp_path / "data.beton", constants={"task": 7})
    assert verify(path, source=photos, constants={"task": 8}).damaged == 12


def test_a_class_that_the_source_has_gained_is_missing(tmp_path, photos):
    path = convert(photos, tmp_path / "data.beton", classes=["5", "10", "0"])
    write_files(photos, {"new/0.jpg": encode(picture(50))})
    assert "missing here" in reasons(verify(path, source=photos))["new/0.jpg"]


def test_another_source_is_told_from_a_wrong_option(tmp_path, photos):
    path = convert(photos, tmp_path / "data.beton", keep_classes=["5"])
    with pytest.raises(UsageError, match="records --keep-class: check that this is the source"):
        verify(path, source=SAMPLES / "shapes")


def test_a_table_is_asked_for(tmp_path):
    path = convert(SAMPLES / "xrays", tmp_path / "data.beton", labels=SAMPLES / "xrays.csv")
    with pytest.raises(UsageError, match="Give --labels again"):
        verify(path, source=SAMPLES / "xrays")


def test_its_own_keys_stand_in_for_the_list_unless_more_chose_among_them(tmp_path, photos):
    keys = ["0/0.jpg", "5/4.jpg", "5/7.jpg"]
    path = convert(photos, tmp_path / "data.beton", keys=keys, shuffle=0)
    result = verify(path, source=photos)
    assert result.ok and "made with --keys" in result.warnings[0]
    path = convert(photos, tmp_path / "some.beton", keys=keys, limit=2)
    with pytest.raises(UsageError, match="Give --keys again"):
        verify(path, source=photos)
    assert_checks_all(path, photos, keys=keys)
    assert list(reasons(verify(tmp_path / "data.beton", source=photos))) == ["0/0.jpg"]


def test_the_bytes_do_not_depend_on_paths_or_on_the_engine(tmp_path, photos):
    def lists_in(folder):
        lists = {"labels": "file,label\n0/0.jpg,a\n5/1.jpg,b\n", "classes": "b\na\n", "keys": "0/0.jpg\n"}
        paths = {name: folder / f"{folder.name}-{name}.csv" for name in lists}
        write_files(folder, {paths[name].name: text for name, text in lists.items()})
        return paths | {"source": shutil.copytree(photos, folder / "in"), "dest": folder / "data.beton"}

    converter.convert(**lists_in(tmp_path / "one"), fields=["image", "y=label"])
    converter.plan(**lists_in(tmp_path / "two"), fields=["image", "y=label"], job=tmp_path / "job", parts=1)
    converter.work(tmp_path / "job", 0)
    converter.assemble(tmp_path / "job")
    assert (tmp_path / "one/data.beton").read_bytes() == (tmp_path / "two/data.beton").read_bytes()
    shown = str(converter.inspect(tmp_path / "one/data.beton"))
    assert "--labels --field image --field y=label --classes --keys\n" in shown


def test_no_path_and_no_unknown_option_is_taken_from_a_manifest(tmp_path, photos):
    path = convert(photos, tmp_path / "data.rec")
    file = tmp_path / "data.manifest.json"
    options = {"classes": str(tmp_path / "absent.txt"), "tokenizer": str(tmp_path), "from_a_later_release": 1}
    file.write_bytes(replace(Manifest.from_bytes(file.read_bytes(), ""), options=options).to_bytes())
    assert_checks_all(path, photos)


@pytest.mark.parametrize("options", [{"max_side": 16}, {"limit": 5}])
def test_a_dataset_made_in_two_steps_is_told_to_verify_each(tmp_path, photos, options):
    first = convert(photos, tmp_path / "first.rec", **options)
    second = convert(first, tmp_path / "second.beton")
    result = verify(second, source=photos)
    assert not result.ok and "verify each step against its own source" in str(result)
    assert verify(first, source=photos).ok and verify(second, source=first).ok


def test_a_folder_with_renamed_files_is_compared_in_order(tmp_path):
    # The first takes the name of the second, so that a key in common names another sample.
    names = ["a/x:1.jpg", "a/x_1.jpg", "a/y.jpg", "b/con.jpg", "b/z.jpg"]
    files = {name: encode(picture(n)) for n, name in enumerate(names)}
    source, folder = write_files(tmp_path / "in", files | {"a/bad.jpg": b""}), tmp_path / "out"
    converter.convert(source, folder, to="imagefolder", on_error="skip")
    assert verify(folder, source=source).ok
    keys = names[:3]
    converter.convert(source, tmp_path / "some", to="imagefolder", keys=keys)
    assert verify(tmp_path / "some", source=source, keys=keys).ok
    write_files(source, {"b/con.jpg": encode(picture(50))})
    assert list(reasons(verify(folder, source=source))) == ["b/_con.jpg"]
    write_files(source, {"b/new.jpg": encode(picture(51))})
    assert "converter changes a file's path" in str(verify(folder, source=source))
