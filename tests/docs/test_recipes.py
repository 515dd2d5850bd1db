"""The recipes that choose or make samples give the right ones."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps

import converter
from tests.docs.pages import BLOCKS, runs
from tests.support import ROOT

DATA = ROOT / "samples/data"
FACES = {"one.jpg#0": (40, 30, 90), "two.jpg#0": (10, 20, 70), "two.jpg#1": (130, 60, 96)}
"""Where each was drawn: left, top and side."""


def recipe(output):
    (block,) = (block for block in BLOCKS if f"out/{output}" in block.code)
    return [block]


def by_key(path):
    data = converter.open(path)
    return {data.key(n): sample for n, sample in enumerate(data)}


def distance_to_face(image, key, margin=0):
    left, top, side = FACES[key]
    box = (left - margin * side, top - margin * side, left + side + margin * side, top + side + margin * side)
    drawn = Image.open(DATA / "faces" / key.partition("#")[0]).resize((64, 64), box=box)
    return np.abs(np.array(drawn, float) - image).mean()


def test_subsets(read, tmp_path):
    read(recipe("wanted.txt"))

    for split, counts in (("train", {"triangle": 3, "circle": 3}), ("val", {"triangle": 1, "circle": 1})):
        path = tmp_path / f"out/wanted-{split}.beton"
        classes, samples = converter.open(path).classes, by_key(path)
        assert classes == ["triangle", "circle"]
        assert all(classes[sample["label"]] in key for key, sample in samples.items())
        assert Counter(classes[sample["label"]] for sample in samples.values()) == counts

    assert sorted(sample["label"] for sample in converter.open(tmp_path / "out/train-1.beton")) == [0, 1, 2]


def test_leaving_out_what_the_audit_found(read, tmp_path):
    # The audit is to find one copy within the training set, and one of a validation image.
    splits = tmp_path / "samples/data/splits"
    (splits / "train/circle/copy.jpg").write_bytes((splits / "train/circle/00.jpg").read_bytes())
    (splits / "train/square/leak.jpg").write_bytes((splits / "val/square/00.jpg").read_bytes())
    read(recipe("leave-out.txt"))

    for split in ("train", "val"):
        clean = by_key(tmp_path / f"out/audited-{split}.beton")
        assert list(clean) == [f"{split}/{key}" for key in by_key(DATA / "splits" / split)]


@pytest.mark.gluon  # That environment has OpenCV 4.
@runs("face-detector")
def test_detected_faces(blocks, read, tmp_path):
    read(blocks)
    crops = by_key(tmp_path / "out/detected.beton")
    assert list(crops) == list(FACES)
    for key, sample in crops.items():
        # The detector's box is a little larger than the face.
        assert min(distance_to_face(sample["image"], key, margin) for margin in (0.03, 0.05, 0.1)) < 6


def test_listed_faces_and_tiles(read, tmp_path):
    read(recipe("tiles.beton"))
    crops = by_key(tmp_path / "out/listed.beton")
    assert list(crops) == list(FACES)
    assert all(distance_to_face(sample["image"], key) < 3 for key, sample in crops.items())

    tiles = by_key(tmp_path / "out/tiles.beton")
    assert {tile["image"].shape for tile in tiles.values()} == {(256, 256, 3)}
    assert len(tiles) == 5 * 4 + 9 + 6
    for path in DATA.glob("xrays/*.png"):
        whole = np.array(Image.open(path).convert("RGB"))
        joined = np.zeros_like(whole)
        for key, tile in tiles.items():
            if key.startswith(f"{path.name}#"):
                joined[tile["top"] :, tile["left"] :][:256, :256] = tile["image"]
        assert (joined == whole).all()


@pytest.mark.needs("torch", "transformers")
@runs("encoders")
def test_latents_and_text_embeddings(blocks, read, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    read(blocks)
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    cached = converter.open(tmp_path / "out/latents.beton")
    assert [(field.name, field.dtype, field.shape) for field in cached.schema] == [
        ("latents", "float16", (3, 8, 8)),
        ("text_embeddings", "float16", (16, 384)),
        ("attention_mask", "int64", (16,)),
    ]
    for stored, sample in zip(cached, converter.open(DATA / "captions"), strict=True):
        small = np.array(ImageOps.fit(Image.fromarray(sample["image"]), (64, 64)).reduce(8))
        np.testing.assert_allclose(stored["latents"], small.transpose(2, 0, 1) / 127.5 - 1, atol=0.01)
        unpadded = model(**tokenizer(sample["text"], return_tensors="pt")).last_hidden_state[0].detach()
        real_tokens = stored["text_embeddings"][stored["attention_mask"] == 1]
        np.testing.assert_allclose(real_tokens, unpadded.numpy(), atol=0.01)
