"""All loaders take the same defaults, refuse the same arguments, and find the same damage."""

import numpy as np
import pytest

import converter
from converter import Field, SampleError, UsageError
from tests.loaders.data import as_pixels, convert, cropped
from tests.loaders.each import KINDS, Loading
from tests.support import decode, encode, mean_error, picture

pytestmark = pytest.mark.parametrize("kind", KINDS)


def test_the_default_is_a_centre_crop_of_224(kind, tmp_path):
    file = encode(picture(0, 260, 380))
    path = convert([{"image": file, "label": 0}], tmp_path / "a.beton", schema={"image": "image"})
    ((image, _),) = Loading(kind, path).samples()
    assert mean_error(as_pixels(image), cropped(decode(file), 224)) < 2


@pytest.mark.parametrize("given", [{"size": 224}, {"fit": "pad"}, {"flip": True}, {"normalize": "imagenet"}])
def test_arguments_for_images_need_one(kind, tmp_path, given):
    path = convert(
        [{"x": np.zeros((8, 8, 3), "f4"), "label": 0}],
        tmp_path / "a.beton",
        schema=[Field("x", "array", "float32", (8, 8, 3))],
    )
    assert len(Loading(kind, path).samples()) == 1
    with pytest.raises(UsageError, match=f"no image field, so {next(iter(given))} would change nothing"):
        Loading(kind, path, **given)


@pytest.mark.parametrize("shard_size", [None, 1])
def test_a_mask_fill_that_is_the_only_foreground_is_refused(kind, tmp_path, shard_size):
    def write(name, *ids):
        rows = [{"image": picture(0, 4, 8), "mask": np.eye(4, 8, dtype=np.uint8) * id} for id in ids]
        return convert(rows, tmp_path / name, schema={"mask": "mask"}, shard_size=shard_size)

    binary, options = write("a.beton", 255, 255), {"size": 8, "fit": "pad"}
    with pytest.raises(UsageError, match="mask_fill cannot be 255: mask has the ids 0, 255"):
        Loading(kind, binary, mask_fill=255, **options)
    assert set(Loading(kind, binary, mask_fill=-1, **options).samples()[0][1].ravel()) == {-1, 0, 255}
    assert Loading(kind, write("b.beton", 1, 255), mask_fill=255, **options).samples()[0][1][0, 0] == 255


@pytest.mark.parametrize("fit", ["letterbox", "crop", "random"])
def test_the_geometry_maps_points_back_and_tells_the_padding(kind, tmp_path, fit):
    schema = [Field("image", "image"), Field("points", "array", "float32", (1, 2), points=True)]
    rows = [{"image": np.full((30, 50 + n, 3), 200, np.uint8), "points": [[20, 12]]} for n in range(16)]
    path = convert(rows, tmp_path / "a.beton", schema=schema)
    samples = Loading(kind, path, size=(40, 32), fit=fit, flip=True, with_geometry=True).samples()
    for n, (image, points, (scale, offset, size)) in enumerate(samples):
        assert np.allclose((points - offset) / scale, [[20, 12]], atol=1e-3)
        assert size.tolist() == [50 + n, 30]
        corners = np.sort([offset, offset + scale * size], axis=0).round().clip(0).astype(int)
        inside = np.zeros((40, 32), bool)
        inside[corners[0, 1] : corners[1, 1], corners[0, 0] : corners[1, 0]] = True
        assert np.array_equal(image[0] > 0, inside)
    assert {np.sign(geometry[0, 0]) for *_, geometry in samples} == {-1, 1}


@pytest.mark.parametrize("block", [bytes(4096), np.random.default_rng(1).bytes(4096)], ids=["zeros", "noise"])
@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_lost_disk_block_is_found_even_below_the_crop(kind, tmp_path, block, has_checksum, monkeypatch):
    sound = encode(np.random.default_rng(0).integers(0, 256, (400, 100, 3), np.uint8))
    damaged = sound[:-5000] + block + sound[len(block) - 5000 :]
    rows = [{"image": sound if has_checksum else damaged, "label": 0}]
    with monkeypatch.context() as patch:
        # As an earlier release stored it.
        patch.setattr("converter.process.images.jpeg.looks_damaged", lambda *_: False)
        path = convert(rows, tmp_path / "a.beton", schema={"image": "image"})
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    with pytest.raises(SampleError):
        converter.open(path)[0]
    with pytest.raises(SampleError, match=r"sample '0'.*damaged"):
        Loading(kind, path, size=(20, 100)).samples()
