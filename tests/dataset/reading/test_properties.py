"""What holds for every layout that is detected."""

import pytest

import converter
from converter.dataset import folders
from converter.dataset.detect.proposals import UnclearReading
from tests.dataset.columns.containers import write_zip
from tests.dataset.reading.helpers import everything, keywords, offers
from tests.dataset.reading.layouts import BOX, LAYOUTS, WITH_BOXES, WITH_LABELS, WITH_MASKS, Samples, mask
from tests.support import write_files

every_layout = pytest.mark.parametrize("layout", LAYOUTS)
seeded = pytest.mark.parametrize("seed", range(3))


def name_of(key):
    return key.rpartition("/")[2].partition(".")[0]


@seeded
@every_layout
def test_its_values_are_right_and_its_printed_reading_repeats_them(tmp_path, monkeypatch, layout, seed):
    samples = Samples(seed)
    files = LAYOUTS[layout](samples)
    as_bytes = {name: each.encode() if isinstance(each, str) else each for name, each in files.items()}
    source = write_zip(tmp_path / "a.zip", as_bytes) if seed == 1 else write_files(tmp_path / "a", files)
    found = everything(source)
    truth = {each["name"]: each for each in samples.all}
    assert sorted(name_of(key) for _, own in found.values() for key in own) == sorted(truth)
    for split, (schema, own) in found.items():
        for key, sample in own.items():
            expected = truth[name_of(key)]
            assert split in (None, expected["split"])
            if layout in WITH_BOXES:
                assert (sample["boxes"], schema["labels"].classes[sample["labels"][0]]) == (
                    [BOX],
                    expected["label"],
                )
            elif layout in WITH_LABELS:
                assert schema.classes[sample["label"]] == expected["label"]
            elif layout in WITH_MASKS:
                assert sample["mask"][0][-1] == 1 + expected["number"]
    assert (None in found) != any("train" in name for name in files)

    reading = converter.inspect(source).reading
    monkeypatch.setattr(folders, "detect", None)
    assert everything(source, **keywords(reading)) == found


def unknown_table(samples, images):
    return {"extra.dat": "".join(f"IMAGE {path}\n  region 3 4 5 6\n  end\n" for path in images)}


def unknown_files(samples, images):
    return {path.rpartition(".")[0] + ".marks": "region: 3 4 5 6" for path in images}


def unknown_files_apart(samples, images):
    return {f"more/{name_of(path)}.json": '{"regions": [[3, 4, 5, 6]]}' for path in images}


def more_masks(samples, images):
    return {f"painted/{name_of(path)}.png": mask(3, 4) for path in images}


@pytest.mark.parametrize("addition", [unknown_table, unknown_files, unknown_files_apart, more_masks])
@every_layout
def test_added_annotations_are_read_or_stop_it(tmp_path, layout, addition):
    samples = Samples(len(layout))
    files = LAYOUTS[layout](samples)
    before = everything(write_files(tmp_path, files))
    write_files(tmp_path, addition(samples, [key for _, own in before.values() for key in own]))
    try:
        after = everything(tmp_path)
    except UnclearReading as error:
        for promise, options in offers(error).items():
            after = everything(tmp_path, **options)
            if "without those files" in promise:
                assert [own.keys() for _, own in after.values()] == [own.keys() for _, own in before.values()]
            if "as the field" in promise:
                assert all(promise.split("'")[1] in schema for schema, _ in after.values())
    else:
        assert addition is more_masks
        for split, (schema, own) in after.items():
            assert own.keys() == before[split][1].keys()
            assert len(schema.of_type("mask")) == len(before[split][0].of_type("mask")) + 1


@seeded
@pytest.mark.parametrize(
    "names", [("a", "b"), ("b", "a"), ("Fotos", "Zeichnungen"), ("x/1", "x/2"), ("cat", "dog")]
)
def test_the_names_of_a_pairs_folders_change_nothing(tmp_path, names, seed):
    samples, found = Samples(seed), []
    for top, (images, masks) in (("usual", ("images", "masks")), ("other", names)):
        files = samples.images(images + "/{name}.jpg") | samples.masks(masks + "/{name}.png")
        [(schema, own)] = everything(write_files(tmp_path / top, files)).values()
        found.append((schema, {name_of(key): sample for key, sample in own.items()}))
    assert found[0] == found[1]
    assert str(found[0][0]) == "image: image, mask: mask"
