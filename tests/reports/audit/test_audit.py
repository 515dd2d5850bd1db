import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import converter
from converter.reports.audit.duplicates import close_pairs
from tests.support import ROOT, decode, encode, picture, run_cli, write_files


def keys_of(groups):
    return {frozenset(member.key for member in group.samples) for group in groups}


def altered(path, scale=1.0, format="JPEG", **options):
    image, buffer = Image.open(path).convert("RGB"), io.BytesIO()
    image.resize([round(side * scale) for side in image.size]).save(buffer, format, **options)
    return buffer.getvalue()


def test_planted_copies_among_real_photographs_and_no_false_pair(shared_data, tmp_path):
    train = shutil.copytree(shared_data / "photos", tmp_path / "train", copy_function=shutil.copyfile)
    photos = sorted(train.glob("*/*.jpg"))
    for folder in (train, *train.iterdir()):
        folder.chmod(0o755)
    names = [f"{path.parent.name}/{path.name}" for path in photos]
    ways = [{"scale": 0.5}, {"quality": 25}, {"scale": 0.2, "quality": 60}, {"scale": 1.1, "format": "WEBP"}]
    copies = {
        f"{path.parent.name}/copy{n}.jpg": altered(path, **ways[n % 4])
        for n, path in enumerate(photos[2:], 2)
    }
    leaked = dict(list(copies.items())[30:])
    write_files(tmp_path / "val", leaked)
    write_files(train, dict(list(copies.items())[:30]))
    exact = {
        f"{photos[0].parent.name}/same.png": altered(photos[0], format="PNG"),
        "84/other.jpg": photos[1].read_bytes(),
    }
    write_files(train, exact)

    result = converter.audit(train, tmp_path / "val")
    pairs = [frozenset(pair) for pair in zip(names, [*exact, *copies], strict=True)]
    assert keys_of(result.duplicates) == set(pairs)
    assert keys_of(group for group in result.duplicates if group.exact) == set(pairs[:2])
    assert keys_of(result.label_conflicts) == {pairs[1]}
    assert keys_of(result.leaks) == set(pairs[32:])
    assert len(pairs[32:]) == len(leaked) == 15


def test_mean_and_deviation_are_numpys(shared_data):
    result = converter.audit(shared_data / "photos", limit=8)
    files = sorted(map(str, (shared_data / "photos").glob("*/*.jpg")))[:8]
    pixels = np.concatenate([np.array(Image.open(file).convert("RGB")).reshape(-1, 3) for file in files])
    np.testing.assert_allclose(result.mean, pixels.mean(axis=0) / 255, atol=1e-6)
    np.testing.assert_allclose(result.std, pixels.std(axis=0) / 255, atol=1e-6)
    assert result.duplicates == ()


def test_plain_pictures_are_not_taken_for_one_another():
    assert converter.audit(ROOT / "samples/data/shapes", ROOT / "samples/data/splits").duplicates == ()
    flat = [{"image": np.full((30, 30, 3), (level, 255 - level, 9), np.uint8)} for level in range(0, 256, 15)]
    assert converter.audit(flat).duplicates == ()


def test_the_search_finds_close_hashes_among_very_many():
    random = np.random.default_rng(0)
    hashes = random.integers(0, 2**64, 100_000, dtype=np.uint64)
    flips = [sum(1 << int(bit) for bit in random.choice(64, 6, replace=False)) for _ in range(200)]
    hashes[200:400] = hashes[:200] ^ np.array(flips, np.uint64)
    found = {frozenset(pair) for one, other in close_pairs(hashes) for pair in zip(one, other, strict=True)}
    assert found >= {frozenset((n, n + 200)) for n in range(200)}
    assert all((int(hashes[a]) ^ int(hashes[b])).bit_count() <= 10 for a, b in found)


def test_counts_sizes_texts_and_bad_samples(tmp_path):
    files = {f"train/{'ab'[n < 2]}/{n}.jpg": encode(picture(n)) for n in range(7)}
    files |= {
        "train/a/tiny.png": encode(picture(7, 6, 6), "PNG"),
        "train/a/strip.jpg": encode(picture(8, 20, 200)),
    }
    files |= {"train/b/bad.jpg": b"bad", "val/c/0.jpg": files["train/b/0.jpg"]}
    captions = {name.rpartition(".")[0] + ".txt": "é" * number for number, name in enumerate(files)}
    result = json.loads(run_cli("audit", write_files(tmp_path, files | captions), "--json").stdout)
    train, val = result["datasets"]
    assert (train["samples"], train["class_counts"]) == (9, {"a": 7, "b": 2, "c": 0})
    assert train["heights"] == {"least": 6, "median": 40, "most": 40}
    assert [outlier["key"].rpartition("/")[2] for outlier in train["size_outliers"]] == [
        "tiny.png",
        "strip.jpg",
    ]
    assert train["text_lengths"] == {"text": {"least": 0, "median": 4, "most": 8}}
    assert train["empty_texts"] == {"text": 1}
    assert [bad["key"].rpartition("/")[2] for bad in train["unreadable"]] == ["bad.jpg"]
    assert val["mean"] == pytest.approx(decode(files["val/c/0.jpg"]).mean(axis=(0, 1)) / 255)
    assert [member["label"] for member in result["leaks"][0]["samples"]] == ["b", "c"]
    assert "Leaks between datasets: 1 group" in str(converter.audit(tmp_path))


def test_texts_without_images_are_compared_exactly():
    result = converter.audit(
        iter([{"text": "a"}, {"text": "b"}]), [{"text": "b"}, {"text": "c"}], [{"x": 1}, {"x": 2}]
    )
    assert result.mean is None
    assert [[member.dataset for member in group.samples] for group in result.duplicates] == [
        ["dataset 1", "dataset 2"]
    ]


@pytest.mark.needs("torch")
def test_a_loader_normalises_by_the_audit():
    from converter.loaders import torch

    samples = [{"image": picture(seed, 16, 16)} for seed in range(5)]
    data = torch.dataset(samples, size=16, normalize=converter.audit(samples))
    images = np.stack([np.asarray(data[index]) for index in range(5)])
    np.testing.assert_allclose(images.mean(axis=(0, 2, 3)), 0, atol=1e-4)
    np.testing.assert_allclose(images.std(axis=(0, 2, 3)), 1, atol=1e-4)
