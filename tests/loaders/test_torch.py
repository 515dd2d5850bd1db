"""`torch.dataset` and `torch.mixed_loader` under the real DataLoader."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import converter
from converter import SampleError, UsageError
from converter.loaders import torch
from tests.loaders import data
from tests.loaders.data import EVERY_TYPE, as_pixels
from tests.loaders.each import on_each_rank
from tests.support import ROOT, decode, encode, mean_error, picture, write_files

pytestmark = pytest.mark.needs("torch")
DATA = ROOT / "samples" / "data"
NAMES = [field.name for field in EVERY_TYPE]


def batches(dataset, batch_size, **options):
    from torch.utils.data import DataLoader

    return DataLoader(dataset, batch_size, **options)


def counted(count, start=0, **options):
    """A dataset whose labels number its samples."""
    return torch.dataset(
        [{"image": picture(0, 4, 4), "label": start + n} for n in range(count)], 4, **options
    )


def test_importing_the_loaders_imports_no_framework():
    code = "import sys; from converter.loaders import ffcv, gluon, torch; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "converter.loaders.ffcv" in modules
    assert not {"ffcv", "mxnet", "torch", "numba"} & set(modules)


@pytest.mark.parametrize(
    ("file", "start"), [("every_beton", None), ("every_rec", "fork"), ("every_beton", "spawn")]
)
def test_every_type_is_batched(request, file, start):
    workers = {
        "num_workers": 1 + (start == "fork"),
        "multiprocessing_context": start,
        "persistent_workers": True,
    }
    dataset = torch.dataset(request.getfixturevalue(file), size=60, fit="pad")
    loader = batches(dataset, 4, **workers if start else {})
    for _ in range(2):
        data.assert_every_type(data.unbatched(loader, NAMES), 60)


@pytest.mark.parametrize("source", ["shapes", "shapes.rec", "shapes.beton"])
def test_any_source_gives_the_same_samples(source):
    files = sorted(DATA.glob("shapes/*/*.jpg"))
    dataset = torch.dataset(DATA / source, size=64)
    assert dataset.targets == [0] * 8 + [1] * 8 + [2] * 8
    for file, target, (image, label) in zip(files, dataset.targets, dataset, strict=True):
        assert (str(image.dtype), label) == ("torch.float32", target)
        assert mean_error(as_pixels(image), data.cropped(decode(file.read_bytes()), 64)) < 2


def test_masks_and_boxes_follow_a_crop_even_without_their_image(every_beton):
    images = torch.dataset(every_beton, size=(24, 30), fields=["image"])
    marks = torch.dataset(every_beton, size=(24, 30), fields=["mask", "boxes"])
    for index, size in enumerate(data.SIZES):
        if min(size) >= 20:
            data.assert_marks_agree(images[index], *marks[index])


def test_options():
    dataset = torch.dataset(
        DATA / "splits", size=None, split="val", transform=lambda image: image[:, :5], task_label=4
    )
    image, label, task = dataset[-1]
    expected = decode((DATA / "splits/val/triangle/00.jpg").read_bytes())[:5]
    assert mean_error(as_pixels(image), expected) < 1e-3
    assert (label, task, dataset.classes) == (2, 4, ["circle", "square", "triangle"])
    assert dataset.key(-1).endswith("triangle/00.jpg")
    unlabelled = torch.dataset(converter.open(DATA / "unlabelled"), size=8)
    assert (unlabelled.targets, unlabelled.classes) == (None, None)
    assert next(iter(batches(unlabelled.balanced(4), 3))).shape == (3, 3, 8, 8)


def test_a_bad_image_is_named(tmp_path):
    folder = write_files(tmp_path, {"a/0.jpg": encode(picture(0)), "a/1.jpg": encode(picture(1))[:300]})
    dataset = torch.dataset(folder, size=8)
    assert dataset.targets == [0, 0]
    with pytest.raises(SampleError, match=r"a/1\.jpg"):
        list(batches(dataset, 2))
    with pytest.raises(SampleError, match=r"a/1\.jpg"):
        list(batches(dataset, 2, num_workers=1))


def test_balanced_subsets():
    labels = [0] * 40 + [1] * 12 + [2] * 3 + [-1] * 5
    schema = [converter.Field("label", "class", classes=("a", "b", "c")), converter.Field("n", "int")]
    dataset = torch.dataset([{"label": label, "n": n} for n, label in enumerate(labels)], schema=schema)
    subset = dataset.balanced(21, seed=1)
    assert Counter(subset.targets) == {0: 9, 1: 9, 2: 3}
    assert Counter(subset.targets[:6]) == {0: 2, 1: 2, 2: 2}
    assert [labels[n] for _, n in subset] == subset.targets
    assert len(set(subset)) == 21
    assert list(dataset.balanced(21, seed=1)) == list(subset) != list(dataset.balanced(21, seed=2))
    assert set(subset.balanced(6)) < set(subset)
    with pytest.raises(UsageError, match="more than the 55"):
        dataset.balanced(56)


def test_mixed_batches_hold_each_datasets_share():
    datasets = [counted(10, task_label=0), counted(3, 100, task_label=1)]
    loader = torch.mixed_loader(datasets, [4, 2], shuffle=True, num_workers=1)
    epochs = [[(labels.tolist(), tasks.tolist()) for _, labels, tasks in loader] for _ in range(2)]
    assert epochs[0] != epochs[1]
    assert len(loader) == 3
    for epoch in epochs:
        assert [tasks for _, tasks in epoch] == [[0, 0, 0, 0, 1, 1]] * 2 + [[0, 0, 1, 1]]
        seen = Counter(label for labels, _ in epoch for label in labels)
        assert seen == dict.fromkeys(range(10), 1) | dict.fromkeys(range(100, 103), 2)
    short = torch.mixed_loader(datasets, 2, until="shortest")
    assert [labels.tolist() for _, labels, _ in short] == [[0, 1, 100, 101], [2, 3, 102]]


def test_ranks_share_a_mixed_epoch():
    datasets = [counted(13), counted(4, 100)]
    early = torch.mixed_loader(datasets, [3, 1], shuffle=True)

    def epoch(loader):
        loader.batch_sampler.set_epoch(0)
        steps = [labels.tolist() for _, labels in loader]
        assert len(steps) == len(loader)
        return steps

    one, other = on_each_rank(2, lambda: epoch(early))
    assert len(one) == len(other) == 3
    assert sorted(n for step in one + other for n in step if n < 100) == list(range(13))
    assert all(sum(n >= 100 for n in step) == 1 for step in one + other)
    alone = torch.mixed_loader(datasets, [3, 1], distributed=False)
    assert [len(steps) for steps in on_each_rank(2, lambda: epoch(alone))] == [5, 5]
    odd = torch.mixed_loader([counted(3)], 1)
    assert list(on_each_rank(2, lambda: epoch(odd))) == [[[0], [2]], [[1], [0]]]
    seeds = iter([0, 1])
    with pytest.raises(UsageError, match="same seed"):
        list(on_each_rank(2, lambda: epoch(torch.mixed_loader(datasets, 2, shuffle=True, seed=next(seeds)))))


def test_mixed_items_by_name(every_beton):
    ragged = torch.dataset(every_beton, 4, ["image", "steps"], as_dict=True)
    batch = next(iter(torch.mixed_loader([ragged, ragged.balanced(3)], 2)))
    assert (batch["image"].shape, len(batch["steps"])) == ((4, 3, 4, 4), 4)
    with pytest.raises(UsageError, match="cannot share a batch"):
        torch.mixed_loader([ragged, counted(2, as_dict=True)], 2)


def test_other_peoples_datasets_mix_too():
    image, _ = counted(1)[0]
    ((_, labels),) = torch.mixed_loader([counted(2), [(image, np.int64(7))]], [2, 1])
    assert labels.tolist() == [0, 1, 7]


def test_a_mismatch_is_named_before_the_first_batch(every_beton):
    def fields(*names, size=4, **options):
        return torch.dataset(every_beton, size, names, **options)

    for datasets, message in [
        (
            [counted(2), counted(2, task_label=1)],
            r"dataset 1 yields .*'task_label': int\). Give every dataset a task",
        ),
        ([counted(2), fields("image", "label", size=6)], r"float32\[3, 4, 4\].*float32\[3, 6, 6\]"),
        ([counted(2), fields("image", "text")], "'label': int.*'text': str"),
        ([fields("label", "number"), fields("number", "label")], "same order"),
        ([fields("label", "number"), fields("label", task_label=0)], "task_label=, or none"),
        (
            [fields("image", task_label=0), fields("image", "label", task_label=1)],
            r"\). Choose the same fields",
        ),
        ([fields("image", "label"), fields("image", "number")], "label=number"),
        ([counted(2), [(1, 2, 3)]], r"dataset 1 yields \(int, int, int\)"),
    ]:
        with pytest.raises(UsageError, match=message):
            torch.mixed_loader(datasets, 2)


def test_help_and_repr():
    assert "split=None: The split to read" in torch.dataset.__doc__
    shown = repr(torch.dataset(DATA / "shapes", size=(32, 48)))
    assert shown == "<torch.dataset 24 samples, 32x48 crop (image: image, label: class)>"


def test_a_spawned_worker_learns_of_epochs_and_sizes(every_beton):
    options = {"fit": "random", "fields": ["image", "text"], "tokenizer": str.encode}
    dataset = torch.dataset(every_beton, 8, **options)
    loader = batches(dataset, 11, num_workers=1, multiprocessing_context="spawn", persistent_workers=True)
    for epoch, size in enumerate((8, 12)):
        dataset.size = size
        dataset.set_epoch(epoch)
        ((images, (ids, _, _)),) = loader
        assert images.shape[2:] == (size, size)
        dataset.set_epoch(epoch)
        image, tokens = dataset[3]
        assert (images[3].tolist(), ids[3].tolist()) == (image.tolist(), tokens[0].tolist())


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_repeat_a_run_whatever_their_timing(persistent):
    """With an index that all of them draw, behind a Subset, after a pass that was broken off."""
    from torch.utils.data import Subset

    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)

    def run():
        subset = Subset(torch.dataset([{"image": noise, "label": 0}], 100, fit="random"), [0] * 24)
        loader = batches(subset, 2, num_workers=2, persistent_workers=persistent)
        next(iter(loader))
        return [image.numpy().tobytes() for _ in range(2) for images, _ in loader for image in images]

    first = run()
    assert len(set(first)) == 48
    assert run() == first


@pytest.mark.needs("accelerate")
def test_accelerate_neither_repeats_a_pass_nor_overrules_the_user():
    from accelerate.data_loader import prepare_data_loader

    dataset = torch.dataset(DATA / "shapes", 16, fit="random")
    loader = prepare_data_loader(batches(dataset, 12), num_processes=1, process_index=0)
    assert next(iter(loader))[0].tolist() != next(iter(loader))[0].tolist()
    dataset.set_epoch(5)
    fifth = next(iter(batches(dataset, 12)))[0].tolist()
    dataset.set_epoch(5)
    assert next(iter(loader))[0].tolist() == fifth


def test_ranks_do_not_repeat_each_others_crops():
    def crop():
        return torch.dataset(DATA / "shapes", 8, fit="random")[0][0].numpy().tobytes()

    assert len(set(on_each_rank(3, crop))) == 3


def test_a_mixed_loader_gives_its_datasets_new_epochs():
    loader = torch.mixed_loader([torch.dataset(DATA / "shapes", 8, fit="random")], 24, num_workers=1)
    first, second = (next(iter(loader))[0].tolist() for _ in range(2))
    loader.batch_sampler.set_epoch(0)
    assert next(iter(loader))[0].tolist() == first != second


def test_a_workers_memory_is_used_again_but_never_while_a_batch_is_kept():
    rows = [{"image": np.full((4, 4, 3), n, np.uint8), "label": n} for n in range(40)]
    loader = batches(torch.dataset(rows, 256), 2, num_workers=1)
    kept, files = {}, set()
    for images, labels in loader:
        assert (images * 255).round().mean((1, 2, 3)).tolist() == labels.tolist()
        files.add(os.fstat(images.untyped_storage()._get_shared_fd()).st_ino)
        if labels[0] % 8 == 0:
            kept[int(labels[1])] = images[1, :, ::2].numpy()
    assert {label: set((image * 255).round().ravel()) for label, image in kept.items()} == {
        n: {n} for n in (1, 9, 17, 25, 33)
    }
    assert len(files) < 15 or sys.platform != "linux"
