"""What holds for every model: targets, keys, errors, resuming and options."""

import json
import os
import sys
import threading

import numpy as np
import pytest
from PIL import Image, ImageOps

import converter
from converter import ConverterError, SampleError, UsageError
from tests.judges import ffcv_rows
from tests.process.features.kit import assert_close, colours, extract, folder, imagenet_inputs, recorded
from tests.support import ROOT, encode, picture, run_cli, write_files


def test_npy_maps_into_memory_with_keys_and_labels_in_its_order(photos, dest):
    report, vectors, keys = extract(photos, dest, colours, shuffle=3)
    assert keys != sorted(keys) and len(keys) == 6
    assert_close(vectors, colours(imagenet_inputs(photos, keys)))
    assert isinstance(np.load(dest, mmap_mode="r"), np.memmap)
    rows = [json.loads(line) for line in dest.with_suffix(".fields.jsonl").read_text().splitlines()]
    assert rows == [{"__key__": key, "label": "ab".index(key[0])} for key in keys]
    assert recorded(dest)["preprocessing"]["crop"] == [224, 224]
    assert "shorter side 256" in str(report) and "ImageNet's convention is assumed" in report.warnings[0]
    names = {}
    exec(report.code, names)
    assert names["keys"] == keys and (names["features"] == vectors).all()


def test_the_printed_code_loads_shards(photos, dest, tmp_path):
    _, vectors, keys = extract(photos, dest, colours)
    names = {}
    exec(
        converter.extract_features(photos, tmp_path / "x.npy", colours, shard_size=4, quiet=True).code, names
    )
    assert len(names["shards"]) == 2 and names["keys"] == keys and (names["features"] == vectors).all()


@pytest.mark.parametrize("keep_images", [False, True])
@pytest.mark.parametrize("suffix", [".parquet", ".beton", ".rec"])
def test_targets_hold_vector_key_and_other_fields(tmp_path, dest, suffix, keep_images):
    samples = [{"image": Image.fromarray(picture(n)), "text": f"café {n}", "label": n} for n in range(5)]
    _, vectors, keys = extract(samples, dest, colours)
    converter.extract_features(samples, tmp_path / f"x{suffix}", colours, keep_images=keep_images, quiet=True)
    data = converter.open(tmp_path / f"x{suffix}")
    names = ("image", "text", "label", "features") if keep_images else ("features", "text", "label")
    assert data.schema.names == names
    assert data.source.manifest.about["features"]["model"] == "colours"
    for n, sample in enumerate(data):
        assert (sample["features"] == vectors[n]).all()
        assert (data.key(n), sample["text"], sample["label"]) == (keys[n], f"café {n}", n)
        assert not keep_images or (sample["image"] == picture(n)).all()


def test_pyarrow_sees_key_and_vector(photos, dest, tmp_path):
    import pyarrow.parquet

    _, vectors, keys = extract(photos, dest, colours, float16=True)
    converter.extract_features(photos, tmp_path / "x.parquet", colours, float16=True, quiet=True)
    table = pyarrow.parquet.read_table(tmp_path / "x.parquet").to_pydict()
    assert table["__key__"] == keys and (np.array(table["features"]) == vectors).all()


@pytest.mark.ffcv
def test_stock_ffcv_reads_the_vectors(photos, dest, tmp_path):
    _, vectors, _ = extract(photos, dest, colours)
    converter.extract_features(photos, tmp_path / "x.beton", colours, quiet=True)
    assert (np.stack([row["features"] for row in ffcv_rows(tmp_path / "x.beton")]) == vectors).all()


def test_no_label_is_invented(dest):
    report, vectors, _ = extract(ROOT / "samples/data/unlabelled", dest, colours)
    assert report.schema.names == ("features",) and len(vectors) == report.samples


def test_a_rec_beside_the_npy_keeps_its_manifest(photos, tmp_path):
    converter.convert(photos, tmp_path / "x.rec", quiet=True)
    extract(tmp_path / "x.rec", tmp_path / "x.npy", colours)
    assert converter.open(tmp_path / "x.rec").classes == ["a", "b"]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_rows_stay_with_their_keys_when_images_are_skipped(tmp_path, dest, batch_size):
    bad = {"a/1.jpg": encode(picture(9))[:-300], "a/3.png": b"no image", "b/9.jpg": b""}
    root = write_files(folder(tmp_path / "in"), bad)
    with pytest.raises(SampleError, match=r"a/1\.jpg"):
        extract(root, dest, colours)
    assert not dest.exists()
    report, vectors, keys = extract(root, dest, colours, on_error="skip", batch_size=batch_size)
    assert report.skipped == 3 and len(keys) == 6
    assert_close(vectors, colours(imagenet_inputs(root, keys)))
    rejects = (dest.parent / "vectors.npy.rejects.jsonl").read_text().splitlines()
    assert [json.loads(line)["key"] for line in rejects] == list(bad)


def test_a_bad_other_field_takes_its_vector_with_it(dest):
    samples = [{"image": Image.fromarray(picture(n)), "text": None if n == 1 else str(n)} for n in range(4)]
    _, every, _ = extract([{"image": sample["image"]} for sample in samples], dest, colours)
    _, vectors, _ = extract(samples, dest, colours, on_error="skip")
    assert (vectors == every[[0, 2, 3]]).all()


def test_awkward_names_stay_on_one_line(tmp_path, dest):
    names = ["a\nb.png", "c\u2028d.png", "e\\f.png", os.fsdecode(b"g\xff.png"), "é.png"]
    root = write_files(tmp_path / "in", {name: encode(picture(1), "PNG") for name in names})
    _, _, keys = extract(root, dest, colours)
    assert keys == ["a\\u000ab.png", "c\\u2028d.png", "e\\u005cf.png", "g\\udcff.png", "é.png"]
    rows = dest.with_suffix(".fields.jsonl").read_text().splitlines()
    assert [json.loads(row)["__key__"] for row in rows] == names


def test_every_kind_of_field_reaches_the_side_file(dest):
    row = {
        "features": np.arange(6).reshape(2, 3),
        "x": np.nan,
        "raw": b"\0\1",
        "meta": {"a": [1]},
        "on": True,
    }
    converter.convert([row], dest, quiet=True)
    assert np.load(dest).tolist() == [[[0, 1, 2], [3, 4, 5]]]
    stored = json.loads(dest.with_suffix(".fields.jsonl").read_text())
    del stored["__key__"]
    assert stored == {"x": None, "raw": "AAE=", "meta": {"a": [1]}, "on": True}


def test_photographs_are_turned_upright(shared_data, dest):
    root = shared_data / "awkward" / "exif"
    _, vectors, keys = extract(root, dest, lambda images: images, pool="flatten", input_size=32)
    for key, vector in zip(keys, vectors, strict=True):
        ImageOps.exif_transpose(Image.open(root / key)).save(dest.with_name("upright.bmp"))
        expected = imagenet_inputs(dest.parent, ["upright.bmp"], 36, 32).ravel()
        assert np.abs(vector - expected).mean() < 0.02


def test_l2_and_float16(photos, dest):
    _, plain, _ = extract(photos, dest, colours)
    _, vectors, _ = extract(photos, dest, colours, l2=True, float16=True)
    assert vectors.dtype == np.float16
    np.testing.assert_allclose(vectors, plain / np.linalg.norm(plain, axis=1, keepdims=True), atol=1e-3)
    assert not extract(photos, dest, lambda images: colours(images) * 0, l2=True)[1].any()
    with pytest.raises(SampleError, match="Leave out --float16"):
        extract(photos, dest, lambda images: colours(images) * 1e9, float16=True)


@pytest.mark.parametrize(
    ("shape", "pool", "expected"),
    [
        ((5, 2, 2), "auto", lambda x: x.mean((1, 2))),
        ((2, 2, 5), "auto", lambda x: x.mean((0, 1))),
        ((5, 2, 2), "max", lambda x: x.max((1, 2))),
        ((5, 1, 1), "auto", np.ravel),
        ((5, 3), "auto", lambda x: x[0]),
        ((4, 3), "auto", lambda x: x.mean(0)),
        ((5, 3), "mean", lambda x: x.mean(0)),
        ((5, 3), "flatten", np.ravel),
        ((5, 3), "none", lambda x: x),
        ((5, 1, 1), "none", lambda x: x),
        ((2, 5, 3, 4), "none", lambda x: x),
    ],
)
def test_pooling(photos, dest, shape, pool, expected):
    output = np.random.default_rng(0).random(shape, np.float32)
    _, vectors, _ = extract(photos, dest, lambda images: [output] * len(images), pool=pool, limit=1)
    np.testing.assert_allclose(vectors[0], expected(output), rtol=1e-6)
    assert vectors[0].shape == expected(output).shape


def latents(images):
    """A model: a map of 3x4x7 that tells its axes apart."""
    return images.reshape(-1, 3, 4, 56, 7, 32).mean((3, 5))


@pytest.mark.parametrize("suffix", [".parquet", ".beton", ".rec"])
def test_without_pooling_every_target_keeps_the_shape(photos, dest, suffix):
    report, maps, keys = extract(photos, dest, latents, pool="none", batch_size=4)
    np.testing.assert_allclose(maps, latents(imagenet_inputs(photos, keys)), atol=0.02)
    assert "not pooled, of shape (3, 4, 7)" in str(report)
    assert (recorded(dest)["pool"], recorded(dest)["shape"]) == ("none", [3, 4, 7])
    other = dest.with_suffix(suffix)
    converter.extract_features(photos, other, latents, pool="none", float16=True, quiet=True)
    stored = np.stack([sample["features"] for sample in converter.open(other)])
    np.testing.assert_array_equal(stored, maps.astype(np.float16), strict=True)


@pytest.mark.ffcv
def test_stock_ffcv_reads_maps(photos, dest, tmp_path):
    _, maps, _ = extract(photos, dest, latents, pool="none")
    converter.extract_features(photos, tmp_path / "x.beton", latents, pool="none", quiet=True)
    stored = np.stack([row["features"] for row in ffcv_rows(tmp_path / "x.beton")])
    np.testing.assert_array_equal(stored, maps, strict=True)


def test_a_vector_is_recorded_alike_with_and_without_pool_none(photos, dest):
    _, vectors, _ = extract(photos, dest, colours, l2=True)
    about = recorded(dest)
    assert about["pool"] == "none" and "shape" not in about
    assert (extract(photos, dest, colours, pool="none", l2=True)[1] == vectors).all()
    assert recorded(dest) == about


def test_one_nan_in_a_map_makes_a_bad_sample(dest):
    def model(images):
        maps = latents(images)
        maps[images.min((1, 2, 3)) > 2, 2, 3, 6] = np.nan
        return maps

    samples = [{"image": Image.new("RGB", (9, 9), colour)} for colour in ("black", "white", "grey")]
    report, maps, keys = extract(samples, dest, model, pool="none", on_error="skip", batch_size=1)
    assert (report.skipped, maps.shape, keys) == (1, (2, 3, 4, 7), ["0", "2"])


def test_maps_of_differing_shapes_are_refused(photos, dest):
    with pytest.raises(ConverterError, match="inputs of one size"):
        extract(photos, dest, lambda images: images, pool="none", preprocess=np.array)


@pytest.mark.parametrize(
    ("shape", "pool", "warns"),
    [
        ((4, 32, 32), "auto", True),
        ((32, 32, 16), "auto", True),
        ((1, 64, 64), "auto", True),
        ((4, 32, 32), "mean", False),
        ((4, 32, 32), "none", False),
        ((512, 7, 7), "auto", False),
        ((4, 1, 1), "auto", False),
    ],
)
def test_averaging_a_map_to_a_few_numbers_gets_a_warning(photos, dest, shape, pool, warns):
    report, _, _ = extract(photos, dest, lambda images: np.ones((len(images), *shape)), pool=pool, limit=1)
    assert any("--pool none" in warning for warning in report.warnings) == warns


def test_a_function_gets_the_same_full_batches_on_one_thread(tmp_path, dest):
    root, calls = folder(tmp_path / "in", 11), []

    def model(images):
        calls.append((len(images), threading.get_ident()))
        return colours(images) + images.mean() / 1000

    outputs = set()
    for workers in (1, 3):
        calls.clear()
        outputs.add(extract(root, dest, model, batch_size=4, workers=workers)[1].tobytes())
        assert sorted(size for size, _ in calls[-3:]) == [3, 4, 4]
        assert len({thread for _, thread in calls}) == 1
    assert len(outputs) == 1
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("converter-model")]


@pytest.mark.parametrize(("factor", "resumes"), [(1, True), (2, False)])
def test_work_is_resumed_only_with_the_same_model(photos, dest, factor, resumes):
    def model(factor, lasts):
        def vectors(images):
            next(lasts)
            return colours(images) * factor

        return vectors

    with pytest.raises(ConverterError, match="failed on a batch"):
        extract(photos, dest, model(1, iter(range(4))), batch_size=2, workers=1)
    report, vectors, keys = extract(photos, dest, model(factor, iter(range(99))), batch_size=2)
    assert bool(report.resumed) == resumes
    assert_close(vectors, colours(imagenet_inputs(photos, keys)) * factor)


def test_own_preprocessing(photos, dest):
    _, vectors, keys = extract(
        photos, dest, colours, preprocess=lambda image: np.array(image).transpose(2, 0, 1)
    )
    assert_close(vectors, np.array([np.mean(Image.open(photos / key), (0, 1)) for key in keys]))
    report, vectors, keys = extract(photos, dest, colours, input_size=32, crop_share=1, mean=0.5, std="2,2,2")
    expected = colours(imagenet_inputs(photos, keys, 32, 32)) * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406]
    assert_close(vectors, (expected - 0.5) / 2)
    assert not report.warnings


def test_splits_share_one_model(tmp_path):
    report = converter.extract_features(
        ROOT / "samples/data/splits", tmp_path / "{split}.npy", colours, quiet=True
    )
    assert [len(np.load(output.dest)) for output in report.outputs] == [
        each.samples for each in report.outputs
    ]
    assert len(report.outputs) == 2 and report.to_json()["model"]["backend"] == "function"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("gone.onnx", {}, "gone.onnx does not exist"),
        ("./gone", {}, "does not exist. A model is"),
        ("weights.pth", {}, "pickle"),
        (str(ROOT / "samples"), {}, "without a config.json"),
        (3, {}, "--model cannot be 3"),
        (colours, {"pool": "median"}, "choose from auto"),
        (colours, {"pool": "max"}, "a vector already"),
        (latents, {"pool": "none", "l2": True}, "Leave out --l2, or give --pool flatten"),
        (colours, {"batch_size": 0}, "--batch-size"),
        (colours, {"std": 0}, "above 0"),
        (colours, {"device": "tpu"}, "choose from auto, cpu"),
        (colours, {"layer": "fc"}, "no layers"),
        (colours, {"size": 32}, "--input-size"),
        (colours, {"keep_images": True}, "holds no images"),
        (colours, {"fields": ["label"]}, "no image field"),
        (colours, {"fields": ["image", "features=label"]}, "'features' already"),
        (colours, {"bach_size": 2}, "no option 'bach_size'"),
        (np.mean, {}, "not a row for each"),
        (lambda images: images @ np.ones(5), {}, "cannot run on images of shape"),
    ],
)
def test_wrong_requests_are_refused_before_any_work(photos, dest, model, options, message):
    with pytest.raises(UsageError, match=message):
        extract(photos, dest, model, **options)
    assert not list(dest.parent.glob("*"))


def test_a_missing_extra_is_named(photos, dest, monkeypatch, tmp_path):
    (tmp_path / "m.onnx").touch()
    for module, model, extra in [
        ("onnxruntime", tmp_path / "m.onnx", "onnx"),
        ("transformers", "facebook/dinov2-small", "transformers"),
        ("mxnet", "resnet18_v1", "gluon"),
    ]:
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(UsageError, match=rf"pip install \"\.\[{extra}\]\""):
            extract(photos, dest, model)


def test_the_command_needs_a_model(photos, dest):
    assert "--model" in run_cli("features", photos, dest, expect=2).stderr
