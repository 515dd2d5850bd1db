"""`ffcv.loader` and `ffcv.pipelines` on the real FFCV."""

import gc
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import converter
from converter import Field, SampleError, UsageError
from converter.loaders import ffcv
from tests.loaders import data
from tests.loaders.data import EVERY_TYPE, as_pixels, unbatched
from tests.support import ROOT, decode, encode, mean_error, picture

pytestmark = pytest.mark.ffcv
NAMES = [field.name for field in EVERY_TYPE]


def convert(rows, path, **options):
    converter.convert(rows, path, workers=1, quiet=True, **options)
    return path


def numbers(loader):
    return [number - 2**40 for (batch,) in loader for number in batch.tolist()]


@pytest.mark.parametrize("os_cache", [True, False])
def test_every_type_comes_back_in_every_epoch(every_beton, os_cache):
    import torch

    loader = ffcv.loader(every_beton, 2, size=60, os_cache=os_cache, num_workers=999, batches_ahead=1)
    # All batches are kept before any is looked at, so shared buffers would show.
    epochs = [list(loader) for _ in range(3)]
    for batches in epochs:
        assert len(batches) == len(loader) == 6
        data.assert_every_type(unbatched(batches, NAMES), 60)
    first = dict(zip(NAMES, epochs[0][0], strict=True))
    kinds = {name: (item.dtype, tuple(item.shape)) for name, item in first.items() if torch.is_tensor(item)}
    assert kinds == {
        "image": (torch.float32, (2, 3, 60, 60)),
        "label": (torch.int64, (2,)),
        "number": (torch.int64, (2,)),
        "weight": (torch.float64, (2,)),
        "flag": (torch.bool, (2,)),
        "half": (torch.float16, (2, 2, 3)),
        "bits": (torch.bool, (2, 3)),
        data.LONG_NAME: (torch.uint16, (2, 2)),
        "mask": (torch.int64, (2, 60, 60)),
    }
    assert first["image"].is_contiguous()


def test_a_view_of_a_batch_keeps_its_memory(every_beton):
    loader = ffcv.loader(every_beton, 1, size=110, fields=["image"], batches_ahead=1)
    views = [images[0, :, ::2].numpy() for _ in range(2) for (images,) in loader]
    for view, row in zip(views, data.every_type_rows() * 2, strict=True):
        assert np.allclose(as_pixels(view), data.padded(row["image"], 110)[::2], atol=1e-3)


def test_pipelines_serve_stock_loaders_one_after_another(every_beton):
    from ffcv import Loader

    options = {"size": 24, "fit": "random", "flip": True, "fields": ["mask", "image"], "seed": 5}
    ours = ffcv.loader(every_beton, 4, **options)
    assert isinstance(ours, Loader)
    expected = [[data.plain(item) for batch in ours for item in batch] for _ in range(2)]
    pipelines = ffcv.pipelines(every_beton, **options)
    stock = Loader(str(every_beton), 4, num_workers=1, drop_last=False, pipelines=pipelines)
    assert [[data.plain(item) for batch in stock for item in batch] for _ in range(2)] == expected

    pipelines = ffcv.pipelines(every_beton, fields=["text"])
    for os_cache in (True, False):
        stock = Loader(str(every_beton), 4, 1, os_cache, drop_last=False, pipelines=pipelines)
        assert [text for (texts,) in stock for text in texts] == data.CAPTIONS


def test_random_crops_are_crops_and_followed(every_beton):
    options = {
        "size": (32, 40),
        "fit": "random",
        "scale": (0.3, 0.9),
        "ratio": (1, 1.5),
        "flip": True,
        "seed": 3,
    }
    big = [n for n, size in enumerate(data.SIZES) if min(size) >= 40]
    loader = ffcv.loader(every_beton, 4, fields=["image", "mask", "boxes"], indices=big, **options)
    areas, mirrored = [], []
    for _ in range(12):
        for n, row in zip(big, unbatched(loader, ["image", "mask", "boxes"]), strict=True):
            data.assert_marks_agree(**row)
            pixels = as_pixels(row["image"])
            # Red and green say which source pixel each one came from.
            ys, xs = (pixels[..., 0].mean(1) - 20) / 2, (pixels[..., 1].mean(0) - 20) / 2
            (y_step, y0), (x_step, x0) = (np.polyfit(np.arange(len(each)), each, 1) for each in (ys, xs))
            assert np.abs(ys - (y0 + y_step * np.arange(32))).max() < 1.2
            assert np.abs(xs - (x0 + x_step * np.arange(40))).max() < 1.2
            height, width = 32 * y_step, 40 * abs(x_step)
            assert 0.9 < width / height < 1.65
            areas.append(height * width / np.prod(data.SIZES[n]))
            mirrored.append(x_step < 0)
    assert 0.26 < min(areas) < 0.4
    assert 0.75 < max(areas) < 1.01
    assert len(set(areas)) > 0.7 * len(areas)
    assert 0.3 < np.mean(mirrored) < 0.7


def test_randomness_depends_on_seed_epoch_and_sample_alone(every_beton):
    def images(batch_size, seed=1, epoch=0, **options):
        loader = ffcv.loader(
            every_beton, batch_size, 16, "random", fields=["number", "image"], seed=seed, **options
        )
        loader.next_epoch = epoch
        return {int(row["n"]): data.plain(row["image"]) for row in unbatched(loader, ["n", "image"])}

    assert images(3) == images(5, shuffle=True, num_workers=1)
    assert images(3) != images(3, seed=2)
    assert images(3) != images(3, epoch=1)

    loader = ffcv.loader(every_beton, 1, 16, "random", fields=["image"], seed=1, batches_ahead=1)
    together = list(zip(loader, loader, strict=True))
    for epoch in (0, 1):
        assert [data.plain(pair[epoch][0][0]) for pair in together] == list(images(3, epoch=epoch).values())


@pytest.mark.parametrize("layout", ["xywh", "mxnet"])
def test_other_box_layouts_are_mirrored(tmp_path, layout):
    box, mirrored = (
        ([2, 3, 10, 5], [28, 3, 10, 5]) if layout == "xywh" else ([1, 0.25, 0, 0.5, 1], [1, 0.5, 0, 0.75, 1])
    )
    schema = [Field("image", "image"), Field("boxes", "ragged", "float32", (-1, len(box)), boxes=layout)]
    rows = [
        {"image": picture(0, 20, 40), "boxes": np.array(each).reshape(-1, len(box))} for each in ([box], [])
    ]
    path = convert(rows, tmp_path / "boxes.beton", schema=schema)
    ((boxes,),) = ffcv.loader(path, 2, size=None, flip=1.0, fields=["boxes"])
    assert [each.tolist() for each in boxes] == [[mirrored], []]


def test_jpegs_are_fitted_as_pillow_fits_them(tmp_path):
    from PIL import Image

    sizes = [(375, 500), (500, 333), (64, 64), (2001, 1503), (30, 41), (130, 1000)]
    files = [encode(picture(n, *size), progressive=n == 1) for n, size in enumerate(sizes)]
    files.append(encode(picture(9, 80, 70)[..., 0]))
    path = convert([{"image": file} for file in files], tmp_path / "a.beton", schema={"image": "image"})
    expectations = [
        ({"fit": "pad"}, lambda pixels: data.padded(pixels, 64)),
        ({"fit": "pad", "flip": 1.0}, lambda pixels: data.padded(pixels, 64)[:, ::-1]),
        ({"fit": "crop"}, lambda pixels: data.cropped(pixels, 64)),
        ({"fit": "crop", "crop_ratio": 0.5}, lambda pixels: data.cropped(pixels, 64, 0.5)),
        ({"fit": "stretch"}, lambda pixels: np.array(Image.fromarray(pixels).resize((64, 64)))),
    ]
    for options, expected in expectations:
        images = [image for (batch,) in ffcv.loader(path, 3, size=64, **options) for image in batch]
        for image, file in zip(images, files, strict=True):
            assert mean_error(as_pixels(image), expected(decode(file))) < 2.5, options
    assert mean_error(as_pixels(images[2]), decode(files[2])) < 1e-3


def test_any_size_fits_any_canvas(tmp_path):
    random = np.random.default_rng(0)
    sizes = [(1, 1), (1, 900), (900, 1), (2, 3), *random.integers(1, 300, (30, 2)).tolist()]
    rows = [{"image": encode(np.full((*size, 3), 200, np.uint8))} for size in sizes]
    path = convert(rows, tmp_path / "a.beton", schema={"image": "image"})
    for size in [1, (3, 50), (41, 2), 17, 128]:
        for fit in ("crop", "stretch", "random"):
            for (images,) in ffcv.loader(path, 16, size=size, fit=fit, flip=True):
                assert np.abs(images.numpy() * 255 - 200).max() < 1.5


def test_memory_follows_the_canvas_not_the_largest_image(tmp_path):
    rows = [{"image": encode(picture(0, 3000, 4000))}]
    loader = ffcv.loader(convert(rows, tmp_path / "a.beton", schema={"image": "image"}), 64, size=32)
    reserved = loader.graph.allocate_memory(64, 5)["operation"].values()
    assert sum(part.nbytes for parts in reserved if parts for part in parts) == 5 * 64 * 32 * 32 * 3


def test_normalize(every_beton):
    def images(normalize):
        return next(iter(ffcv.loader(every_beton, 4, size=20, normalize=normalize)))[0].numpy()

    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    expected = (images(None) - mean[:, None, None]) / std[:, None, None]
    for normalize in ("imagenet", (mean, std), SimpleNamespace(mean=list(mean), std=tuple(std))):
        assert np.allclose(images(normalize), expected, atol=1e-5)
    assert np.allclose(images((0.5, 0.5)), images(None) * 2 - 1, atol=1e-5)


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


def test_device(every_beton):
    import torch

    from converter.loaders._ffcv.images import ToFloatImage

    batch = next(iter(ffcv.loader(every_beton, 2, size=8, device="meta", fields=["image", "label", "boxes"])))
    assert [item.device.type for item in (batch[0], batch[1], batch[2][0])] == ["meta"] * 3
    assert batch[0].shape == (2, 3, 8, 8)
    step, pixels = ToFloatImage("imagenet", torch.device("cpu")), np.stack([picture(1), picture(2)])
    assert torch.equal(step._on_device(pixels, None), step._on_cpu(pixels, None))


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


def test_files_of_ffcvs_own_writer(tmp_path):
    from ffcv import DatasetWriter, fields

    captions = ["longer first", "", "猫", "", "x"]
    rows = [
        (np.frombuffer(text.encode(), np.uint8), picture(n, 30 + n, 40), n, np.full(2, n / 4, "f2"), {"n": n})
        for n, text in enumerate(captions)
    ]
    kinds = {
        "caption": fields.BytesField(),
        "image": fields.RGBImageField("jpg", jpeg_quality=98),
        "label": fields.IntField(),
        "half": fields.NDArrayField(np.dtype("f2"), (2,)),
        "extra": fields.JSONField(),
    }
    path = tmp_path / "theirs.beton"
    DatasetWriter(str(path), kinds, page_size=1 << 21, num_workers=1).from_indexed_dataset(rows)
    for os_cache in (True, False):
        found = unbatched(ffcv.loader(path, 2, size=48, os_cache=os_cache), kinds)
        for got, (caption, image, *rest) in zip(found, rows, strict=True):
            assert got["caption"] == caption.tobytes()
            assert mean_error(as_pixels(got["image"]), data.padded(image, 48)) < 3
            assert [data.plain(got[name]) for name in list(kinds)[2:]] == list(map(data.plain, rest))
    loader = ffcv.loader(
        path, 5, fields=["caption"], tokenizer=lambda text: list(map(ord, text)), max_tokens=1
    )
    (((ids, _, _),),) = loader
    assert ids.ravel().tolist() == [ord("l"), 0, ord("猫"), 0, ord("x")]


def test_own_operations(every_beton):
    import torch
    from ffcv.transforms import Cutout

    operations = {
        "image": [Cutout(20, fill=(255, 0, 0)), ffcv.BorderPad(24), torch.nn.AvgPool2d(2)],
        "label": [lambda labels: labels + 10],
    }
    loader = ffcv.loader(
        every_beton, 4, size=20, fields=["image", "label"], operations=operations, num_workers=1
    )
    expected = np.zeros((12, 12, 3))
    expected[1:11, 1:11, 0] = 255
    for n, row in enumerate(unbatched(loader, ["image", "label"])):
        assert np.allclose(as_pixels(row["image"]), expected)
        assert row["label"] == n % 3 + 10


def pipeline_threads():
    from ffcv.loader.epoch_iterator import EpochIterator

    return {thread for thread in threading.enumerate() if isinstance(thread, EpochIterator)}


@pytest.mark.timeout(120)
@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_an_operations_error_reaches_the_caller(every_beton, raised, seen):
    def fail_late(numbers):
        if numbers[0] == 2**40 + 8:
            raise raised
        return numbers

    loader = ffcv.loader(every_beton, 1, fields=["number"], operations={"number": [fail_late]})
    for _ in range(2):
        batches = iter(loader)
        assert numbers(next(batches) for _ in range(8)) == list(range(8))
        with pytest.raises(seen):
            next(batches)
        assert list(batches) == []


@pytest.mark.timeout(120)
@pytest.mark.parametrize("os_cache", [True, False])
def test_leaving_a_loop_ends_its_thread(every_beton, os_cache):
    before = pipeline_threads()
    loader = ffcv.loader(every_beton, 1, size=8, os_cache=os_cache)
    for _ in loader:
        assert pipeline_threads() - before
        break
    assert not pipeline_threads() - before
    assert len(list(loader)) == 11


@pytest.mark.timeout(200)
def test_a_damaged_image_is_named_and_never_replaced_by_another(tmp_path):
    from ffcv import Loader

    from tests.support import write_files

    files = {f"{n}.jpg": encode(picture(n)) for n in range(4)}
    path = convert(write_files(tmp_path / "in", files), tmp_path / "a.beton")
    whole = path.read_bytes()
    for damaged in (b"\x89PNG" + files["2.jpg"][4:], files["2.jpg"][:-200] + b"\xff" * 200):
        path.write_bytes(whole.replace(files["2.jpg"], damaged))
        with pytest.raises(SampleError, match=r"'2\.jpg': field 'image'"):
            list(ffcv.loader(path, 1, size=16))
    with pytest.raises(SampleError, match="#2"):
        list(Loader(str(path), 1, num_workers=1, pipelines=ffcv.pipelines(path, size=16)))


@pytest.mark.timeout(120)
def test_operations_that_would_hang_or_mislead_are_refused(every_beton):
    from ffcv import transforms

    normalize = transforms.NormalizeImage(np.zeros(3), np.ones(3), np.float32)
    for operations, fields, message in [
        ([transforms.ToTensor(), normalize], ["image"], "compiled NormalizeImage after"),
        ([normalize], ["image"], "must give uint8"),
        ([transforms.ToTensor(), ffcv.BorderPad(9)], ["image"], "before NormalizeImage"),
        ([transforms.RandomHorizontalFlip()], ["image", "mask"], "'mask' cannot follow"),
        ([abs, normalize], ["image"], "FFCV operations first"),
    ]:
        with pytest.raises(UsageError, match=message):
            ffcv.loader(every_beton, 2, size=8, fields=fields, operations=operations)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": None}, "differ in size"),
        ({"size": 0}, "size cannot be"),
        ({"fit": "zoom"}, "choose from crop, pad, stretch, random"),
        ({"fields": ["caption"]}, "no field 'caption'"),
        ({"indices": [11]}, "numbered 0 to 10"),
        ({"indices": [-1]}, "numbered 0 to 10"),
        ({"indices": [True, False]}, "flatnonzero"),
        ({"batch_size": 0}, "batch_size"),
        ({"normalize": ([124, 116, 104], [58, 57, 57])}, "divide by 255"),
        ({"normalize": "cifar"}, "normalize cannot be"),
        ({"drop_text": 10}, "from 0 to 1"),
        ({"drop_text": 0.1, "fields": ["image"]}, "needs a text field"),
        ({"max_tokens": 8}, "needs tokenizer"),
        ({"tokenizer": "stored"}, "Convert it with --tokenizer"),
        ({"crop_ratio": 0.9}, 'needs fit="crop"'),
        ({"scale": (1, 0.5)}, "scale cannot be"),
        ({"device": "abacus"}, "device cannot be"),
        ({"distributed": True}, "init_process_group"),
        ({"path": ROOT / "samples/data/shapes.rec"}, "torch.dataset"),
    ],
)
def test_wrong_requests_are_refused_before_the_first_batch(every_beton, options, message):
    with pytest.raises(UsageError, match=message):
        ffcv.loader(**{"path": every_beton, "batch_size": 2} | options)
