"""The five scripts in samples/, on the real frameworks, against values computed without the product."""

import csv
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from converter.loaders import ffcv
from tests.loaders import data
from tests.loaders.data import as_pixels
from tests.support import ROOT, decode, mean_error

DATA = ROOT / "samples" / "data"
SHAPES = sorted(DATA.glob("shapes/*/*.jpg"))
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def caption_rows():
    import pyarrow.parquet

    return pyarrow.parquet.read_table(DATA / "captions.parquet").to_pylist()


def normalised(file, side):
    return (
        ((data.cropped(decode(file.read_bytes()), side) / 255 - MEAN) / STD).transpose(2, 0, 1).astype("f4")
    )


def nearest(image, candidates):
    errors = [mean_error(image, candidate) for candidate in candidates]
    assert min(errors) < 2
    return int(np.argmin(errors))


@pytest.mark.ffcv
@pytest.mark.needs("transformers")
def test_captions(run_sample):
    from transformers import AutoTokenizer

    script, rows = run_sample("captions_ffcv.py"), caption_rows()
    judge = AutoTokenizer.from_pretrained(data.BERT)
    blanks = set()
    for _ in range(3):
        order = script["live"].next_traversal_order().tolist()
        live, stored = (
            [(images, *(part.tolist() for part in tokens)) for images, tokens in script[name]]
            for name in ("live", "stored")
        )
        assert [len(batch[0]) for batch in live] == [4, 4, 4, 2]
        assert sorted(order) == list(range(14))
        assert [list(map(data.plain, batch)) for batch in live] == [
            list(map(data.plain, batch)) for batch in stored
        ]
        for index, got in zip(order, data.unbatched(live, ["image", "ids", "mask", "dropped"]), strict=True):
            text = "" if got["dropped"] else rows[index]["text"]
            expected = judge(text, padding="max_length", truncation=True, max_length=16)
            assert (got["ids"], got["mask"]) == (expected["input_ids"], expected["attention_mask"])
            # Wherever the crop lies, most of its pixels have colours of its own image.
            colours = np.unique(decode(rows[index]["image"]["bytes"]).reshape(-1, 3), axis=0)
            some = as_pixels(got["image"])[::8, ::8].reshape(-1, 1, 3)
            assert np.median(np.abs(some - colours).max(axis=2).min(axis=1)) < 1.5
            blanks |= {index} if got["dropped"] else set()
    assert 4 < len(blanks) < 14


@pytest.mark.ffcv
def test_xrays(run_sample):
    from ffcv import Loader
    from ffcv.fields.decoders import SimpleRGBImageDecoder

    import converter

    script = run_sample("xrays_ffcv.py")
    with (DATA / "xrays.csv").open() as file:
        table = list(csv.reader(file))[1:]
    sources = [np.array(Image.open(DATA / "xrays" / row[0]).convert("RGB")) for row in table]
    for name in ("padding", "padded", "own") * 2:
        sizes, found = [], []
        for images, findings in script[name]:
            sizes.append(len(images))
            pixels = [image.numpy().copy() if name == "own" else as_pixels(image) for image in images]
            found += zip(pixels, findings.tolist(), strict=True)
        assert sizes == [3, 3, 1]
        for (pixels, findings), source, row in zip(found, sources, table, strict=True):
            assert findings == [float(cell or 0) for cell in row[1:]]
            expected = data.padded(source, 600)
            assert mean_error(pixels, expected) < (0.5 if max(source.shape) > 600 else 1e-3)
            assert ((pixels == 0) == (expected == 0)).all()

    # BorderPad, compiled by a stock Loader, agrees with the decoder whether it pads or shrinks.
    converter.convert([{"image": sources[4]}] * 3, "same.beton", workers=1, quiet=True)
    for size in (600, (200, 333)):
        pipelines = {"image": [SimpleRGBImageDecoder(), ffcv.BorderPad(size)]}
        later = [
            batch.copy() for (batch,) in Loader("same.beton", 2, 1, drop_last=False, pipelines=pipelines)
        ]
        ((decoded,),) = ffcv.loader("same.beton", 3, size=size, fit="pad")
        assert np.allclose(np.concatenate(later), [as_pixels(image) for image in decoded], atol=1e-3)


@pytest.mark.gluon
def test_unlabelled(run_sample):
    script = run_sample("unlabelled_gluon.py")
    mx, net = script["mx"], script["net"]
    expected = np.stack([normalised(file, 224) for file in sorted(DATA.glob("unlabelled/*.jpg"))])
    for _ in range(2):
        batches = [batch.asnumpy() for batch in script["loader"]]
        assert list(map(len, batches)) == [4, 4, 2]
        assert np.abs(np.concatenate(batches) - expected).mean(axis=(1, 2, 3)).max() < 0.02
    features = net.features(mx.nd.array(expected)).asnumpy()
    distances = np.linalg.norm(script["features"][:, None] - features[None], axis=2)
    assert distances.argmin(axis=1).tolist() == list(range(10))
    assert (distances.diagonal() < 0.05 * np.linalg.norm(features, axis=1)).all()


@pytest.mark.needs("nncf", "torch")
def test_calibration(run_sample, monkeypatch, tmp_path):
    import torch

    # Without a compiler NNCF uses its PyTorch kernels, and does not spend a minute building C++ ones.
    monkeypatch.setenv("CXX", "false")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    # Once imported, torch.compile no longer looks at CXX, and it compiles those kernels wrongly.
    monkeypatch.setattr("torch._dynamo.config.disable", True)
    torch.manual_seed(0)
    script = run_sample("calibrate_nncf.py")
    subset, quantized = script["subset"], script["quantized"]
    files = [DATA / "shapes" / subset.key(index) for index in range(9)]
    assert Counter(file.parent.name for file in set(files)) == {"circle": 3, "square": 3, "triangle": 3}
    expected = torch.from_numpy(np.stack([normalised(file, 64) for file in files]))
    for _ in range(2):
        images, labels = zip(*script["loader"], strict=True)
        assert list(map(len, images)) == [4, 4, 1]
        assert (torch.cat(images) - expected).abs().mean() < 0.02
        assert [subset.classes[label] for label in torch.cat(labels)] == [file.parent.name for file in files]
    assert any("Quantizer" in type(module).__name__ for module in quantized.modules())
    with torch.no_grad():
        error = (quantized(expected) - script["model"](expected)).abs().max()
    assert 0 < error < 0.1


@pytest.mark.needs("torch")
def test_mixing(run_sample):
    script, rows = run_sample("mix_datasets.py"), caption_rows()
    shapes = [data.cropped(decode(file.read_bytes()), 64) for file in SHAPES]
    captions = [data.cropped(decode(row["image"]["bytes"]), 64) for row in rows]
    labels = [n // 8 for n in range(24)] + [row["label"] for row in rows]

    def epoch(loader, task_of_shapes):
        batches, seen = list(loader), Counter()
        for row in data.unbatched(batches, ["image", "label", "task"]):
            index = nearest(as_pixels(row["image"]), shapes + captions)
            assert row["label"] == labels[index]
            assert (row["task"] == task_of_shapes) == (index < 24)
            seen[index] += 1
        return [len(batch[0]) for batch in batches], seen

    for _ in range(2):
        sizes, seen = epoch(script["mixed"], task_of_shapes=1)
        assert sizes == [7, 7, 7, 7, 6]
        assert [seen[index] for index in range(24)] == [1] * 24
        assert len(seen) == 24 + 6
        assert epoch(script["joined"], task_of_shapes=0) == ([8, 8, 8, 8, 6], dict.fromkeys(range(38), 1))
