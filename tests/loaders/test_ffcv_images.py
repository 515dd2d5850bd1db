"""How `ffcv.loader` fits, crops and normalises images, with their masks and boxes."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from converter import Field
from converter.loaders import ffcv
from tests.loaders import data
from tests.loaders.data import as_pixels, convert, unbatched
from tests.support import decode, encode, mean_error, picture

pytestmark = pytest.mark.ffcv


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
    path = convert(rows, tmp_path / "a.beton", schema={"image": "image"})
    loader = ffcv.loader(path, 16, size=32, indices=[0] * 16)
    list(loader)
    tracemalloc.start()
    list(loader)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0 < peak < 3000 * 4000


def test_the_compiled_look_for_damage_passes_nothing_that_the_shared_one_doubts():
    from converter.loaders._ffcv.kernels import find_plain
    from converter.process.images.jpeg import is_doubtful
    from converter.storage.formats.jpeg import parse_jpeg

    random = np.random.default_rng(0)
    sound = encode(random.integers(100, 140, (200, 200, 3), np.uint8))
    files = [sound]
    for block in [bytes(512), b"text" * 900, random.bytes(600), b"\xff\xd9", b"\xff\xd3"] * 40:
        at = random.integers(700, len(sound) - len(block))
        files.append(sound[:at] + block + sound[at + len(block) :])
    plain, sizes = np.empty(len(files), bool), np.full(len(files), len(sound))
    find_plain(np.frombuffer(b"".join(files), np.uint8), sizes.cumsum() - sizes, sizes, plain)
    doubtful = np.array([is_doubtful(file, parse_jpeg(sound)) for file in files])
    assert plain[0] and doubtful.sum() > 150 and not (plain & doubtful).any()


def test_normalize(every_beton):
    def images(normalize):
        return next(iter(ffcv.loader(every_beton, 4, size=20, normalize=normalize)))[0].numpy()

    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    expected = (images(None) - mean[:, None, None]) / std[:, None, None]
    for normalize in ("imagenet", (mean, std), SimpleNamespace(mean=list(mean), std=tuple(std))):
        assert np.allclose(images(normalize), expected, atol=1e-5)
    assert np.allclose(images((0.5, 0.5)), images(None) * 2 - 1, atol=1e-5)
