"""Datasets in memory, as their owner sees them."""

import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import converter
from tests.readers.huggingface.helpers import NAMES, cells, jpeg, opened, photo_cells, photos, types
from tests.support import decode, write_files


def numbers_of(dataset):
    return [int(text.split()[1]) for text in dataset.with_format(None)["text"]]


def test_selections_shuffles_and_concatenations_are_followed(tmp_path):
    import datasets

    photos().save_to_disk(tmp_path / "saved", num_shards=3)
    whole = datasets.load_from_disk(tmp_path / "saved")
    views = [
        whole.shuffle(seed=1).select([7, 7, 0, 3]),
        whole.select(range(3, 9)),
        whole.filter(lambda label: label == 1, input_columns="label"),
        datasets.concatenate_datasets([whole.select([5, 2]), photos(2, start=20)]),
        whole.with_format("numpy"),
    ]
    for view in views:
        assert cells(opened(view)) == photo_cells(numbers_of(view))
    assert cells(pickle.loads(pickle.dumps(opened(views[0])))) == photo_cells(numbers_of(views[0]))
    converter.convert(views[0], tmp_path / "out.beton", workers=2)
    assert [sample["text"] for sample in converter.open(tmp_path / "out.beton")] == list(views[0]["text"])


def test_only_the_selected_rows_decide_a_shape():
    import datasets

    dataset = datasets.Dataset.from_dict({"x": [[1], [1, 2], [3], [3, 4]]}).select([3, 1])
    assert str(opened(dataset).schema) == "x: array int64[2]"


def test_columns_that_the_format_hides_are_reported():
    source = opened(photos().with_format("numpy", columns=["label"]))
    assert source.schema.names == ("label",)
    assert "image, text" in source.warnings[0]


def test_transforms_are_applied(tmp_path):
    def transform(batch):
        return {"image": [np.array(image)[::-1] for image in batch["image"]], "label": batch["label"]}

    source = opened(photos(4).with_transform(transform))
    assert (types(source), source.schema.classes, source.shareable) == (
        {"image": "image", "label": "class"},
        NAMES,
        False,
    )
    assert cells(source, [2]) == {"image": [decode(jpeg(2))[::-1].tolist()], "label": [2]}


def test_labels_that_a_transform_changes_lose_their_names():
    def transform(batch):
        return {"label": [int(label == 2) for label in batch["label"]]}

    source = opened(photos(6).with_transform(transform))
    assert (source.schema.classes, cells(source)) == (None, {"label": [0, 0, 1, 0, 0, 1]})
    assert "--classes" in source.warnings[0]


def test_paths_cast_to_images_may_lie_anywhere(tmp_path, monkeypatch):
    import datasets

    write_files(tmp_path, {"a.jpg": jpeg(0), "here/b.jpg": jpeg(1)})
    monkeypatch.chdir(tmp_path / "here")
    dataset = datasets.Dataset.from_dict({"image": [str(tmp_path / "a.jpg"), "b.jpg"]})
    dataset = dataset.cast_column("image", datasets.Image())
    for origin in (dataset, dataset.to_iterable_dataset()):
        assert cells(opened(origin)) == {"image": [jpeg(0), jpeg(1)]}
    assert "mode 'L'" in opened(dataset.cast_column("image", datasets.Image(mode="L"))).warnings[0]


def test_iterables_with_maps_and_without_features(tmp_path):
    import datasets

    mapped = photos(4).to_iterable_dataset().map(lambda row: {"width": row["image"].width}).skip(1)
    converter.convert(mapped, tmp_path / "out.beton", workers=1)
    rows = list(converter.open(tmp_path / "out.beton"))
    assert [(row["text"], row["width"]) for row in rows] == [(f"café {number}", 24) for number in (1, 2, 3)]
    assert (rows[0]["image"] == decode(jpeg(1))).all()

    filtered = photos(4).to_iterable_dataset().filter(lambda row: row["image"].width and row["label"] != 1)
    assert cells(opened(filtered))["label"] == [0, 2, 0]

    generated = datasets.IterableDataset.from_generator(lambda: ({"x": number} for number in range(300)))
    assert cells(opened(generated)) == {"x": list(range(300))}


@pytest.mark.skipif(not os.path.exists("/proc/self/smaps"), reason="needs Linux")
def test_mapped_pages_do_not_stay_resident(tmp_path):
    import datasets

    datasets.Dataset.from_dict({"blob": [bytes(100_000)] * 200}).save_to_disk(tmp_path)
    source = opened(datasets.load_from_disk(tmp_path))
    assert sum(map(len, cells(source)["blob"])) == 20_000_000
    resident = re.findall(
        rf"{re.escape(str(tmp_path))}.*?Rss: +(\d+)", Path("/proc/self/smaps").read_text(), re.DOTALL
    )
    assert resident and sum(map(int, resident)) < 4000
