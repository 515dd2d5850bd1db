"""`ffcv.loader` and `ffcv.pipelines` on the real FFCV."""

import numpy as np
import pytest

from converter import DataError, UsageError
from converter.loaders import ffcv
from tests.loaders import data
from tests.loaders.data import NAMES, as_pixels, unbatched
from tests.support import ROOT, mean_error, picture

pytestmark = pytest.mark.ffcv


@pytest.mark.parametrize("os_cache", [True, False])
def test_every_type_comes_back_in_every_epoch(every_beton, os_cache):
    import torch

    loader = ffcv.loader(
        every_beton, 2, size=60, fit="pad", os_cache=os_cache, num_workers=999, batches_ahead=1
    )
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
    loader = ffcv.loader(every_beton, 1, size=110, fit="pad", fields=["image"], batches_ahead=1)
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


def test_a_decoders_output_size_holds_from_the_next_epoch(every_beton):
    from ffcv import Loader

    options = {"size": 8, "fields": ["image", "mask"]}
    ours, pipelines = ffcv.loader(every_beton, 4, **options), ffcv.pipelines(every_beton, **options)
    by_hand = dict.fromkeys(pipelines) | {"image": [pad := ffcv.PadDecoder(8)]}
    for loader, decoder in [
        (ours, ours.pipeline_specs["image"].decoder),
        (Loader(str(every_beton), 4, 1, pipelines=pipelines), pipelines["image"].decoder),
        (Loader(str(every_beton), 4, 1, pipelines=by_hand), pad),
    ]:
        for side in (8, 12):
            for batch in loader:
                decoder.output_size = (12, 12)
                assert [list(item.shape).count(side) for item in batch] == [2] * len(batch)
    assert repr(ours) == "<ffcv.loader 11 samples in batches of 4, 12x12 crop (image: image, mask: mask)>"


def test_dtype_and_channels_last(every_beton):
    import torch

    def images(**options):
        return next(iter(ffcv.loader(every_beton, 4, (10, 12), fields=["image"], **options)))[0]

    half = images(dtype=torch.float16, channels_last=True, normalize="imagenet")
    assert torch.equal(half, images(normalize="imagenet").half())
    assert (half.dtype, half.is_contiguous(memory_format=torch.channels_last)) == (torch.float16, True)
    assert torch.equal(images(dtype="uint8") / 255, images())


def test_device(every_beton):
    import torch

    from converter.loaders._arguments import Arguments
    from converter.loaders._ffcv.batches import FfcvBatchMaker
    from converter.loaders._normalizer import Normalizer

    def empty(shape, dtype):
        return torch.empty(shape, dtype=dtype)

    batch = next(iter(ffcv.loader(every_beton, 2, size=8, device="meta", fields=["image", "label", "boxes"])))
    assert [item.device.type for item in (batch[0], batch[1], batch[2][0])] == ["meta"] * 3
    assert batch[0].shape == (2, 3, 8, 8)
    pixels = np.stack([picture(1), picture(2)])
    for dtype, channels_last in [(None, False), ("float16", True), (torch.bfloat16, False), (np.uint8, True)]:
        normalize = None if dtype is np.uint8 else "imagenet"
        arguments = Arguments(None, dtype=dtype, channels_last=channels_last, normalize=normalize)
        for kind in (Normalizer, FfcvBatchMaker._normalizer):
            step = kind(arguments, torch.device("cpu"))
            moved, kept = step.on_device(step.packed(pixels, empty)), step.on_cpu(pixels, empty)
            assert torch.equal(moved, kept)
            assert (moved.dtype, moved.stride()) == (kept.dtype, kept.stride())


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
        found = unbatched(ffcv.loader(path, 2, size=48, fit="pad", os_cache=os_cache), kinds)
        for got, (caption, image, *rest) in zip(found, rows, strict=True):
            assert got["caption"] == caption.tobytes()
            assert mean_error(as_pixels(got["image"]), data.padded(image, 48)) < 3
            assert [data.plain(got[name]) for name in list(kinds)[2:]] == list(map(data.plain, rest))
    loader = ffcv.loader(
        path, 5, fields=["caption"], tokenizer=lambda text: list(map(ord, text)), max_tokens=1
    )
    (((ids, _, _),),) = loader
    assert ids.ravel().tolist() == [ord("l"), 0, ord("猫"), 0, ord("x")]


@pytest.mark.parametrize("os_cache", [True, False])
def test_a_loader_keeps_reading_what_it_opened_or_stops(tmp_path, os_cache):
    def write(name, start):
        rows = [{"text": f"{start + n}" * (1 + start), "label": start + n} for n in range(50)]
        return data.convert(rows, tmp_path / name)

    def pairs(loader):
        return [(row["text"], int(row["label"])) for row in unbatched(loader, ["text", "label"])]

    path = write("a.beton", 0)
    loader = ffcv.loader(path, 8, os_cache=os_cache)
    write("b.beton", 100).replace(path)
    assert pairs(loader) == [(str(n), n) for n in range(50)]
    loader = ffcv.loader(path, 8, os_cache=os_cache)
    path.write_bytes(write("c.beton", 1).read_bytes())
    with pytest.raises(DataError, match=r"a\.beton has changed since it was opened"):
        pairs(loader)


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
        ({"crop_ratio": 0.9, "fit": "pad"}, 'needs fit="crop"'),
        ({"scale": (1, 0.5)}, "scale cannot be"),
        ({"device": "abacus"}, "device cannot be"),
        ({"dtype": "int32"}, "dtype cannot be"),
        ({"dtype": "uint8", "normalize": "imagenet"}, "Leave out normalize"),
        ({"order": "backwards"}, "choose from sequential, random, quasi_random"),
        ({"order": "sequential", "shuffle": True}, "contradict"),
        ({"buckets": []}, "buckets cannot be"),
        ({"distributed": True}, "init_process_group"),
        ({"path": ROOT / "samples/data/shapes.rec"}, "torch.loader"),
    ],
)
def test_wrong_requests_are_refused_before_the_first_batch(every_beton, options, message):
    with pytest.raises(UsageError, match=message):
        ffcv.loader(**{"path": every_beton, "batch_size": 2} | options)
