"""Live torch modules, and their ONNX exports on the real onnxruntime."""

import json
import runpy
import sys
from collections import OrderedDict

import numpy as np
import pytest

from converter import ConverterError, UsageError
from converter.jobs.extraction import Extraction
from converter.jobs.plan import PlanFactory
from converter.options import Options
from converter.process.features.settings import FeatureSettings
from tests.process.features.kit import assert_close, extract, imagenet_inputs, recorded
from tests.support import ROOT, run_cli

pytestmark = [
    pytest.mark.needs("torch", "onnx", "onnxruntime"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]


def network(last="fc"):
    import torch
    from torch import nn

    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 12, 3), nn.ReLU())
    layers = {"body": body, "pool": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "drop": nn.Dropout()}
    return nn.Sequential(OrderedDict(layers | {last: nn.Linear(12, 5)}))


def forward(module, inputs):
    import torch

    return module.eval()(torch.from_numpy(inputs)).detach().numpy()


def export(module, path, shape=(1, 3, 224, 224), dynamic=True):
    import torch

    axes = {"x": {0: "n"}} if dynamic else None
    torch.onnx.export(
        module.eval(), (torch.zeros(shape),), path, input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    return path


def test_a_module_gives_its_embedding_and_is_left_as_it_was(photos, dest):
    net = network()
    report, vectors, keys = extract(photos, dest, net)
    assert net.training and net.drop.training and not net.fc._forward_pre_hooks
    inputs = imagenet_inputs(photos, keys)
    assert_close(vectors, forward(net[:-1], inputs))
    assert report.model["layer"] == "the input of fc"
    assert_close(extract(photos, dest, net, layer="output")[1], forward(net, inputs))
    assert_close(
        extract(photos, dest, net, layer="body.2", pool="max")[1], forward(net.body[:3], inputs).max((2, 3))
    )


def test_a_projection_is_no_classifier(photos, dest, tmp_path):
    net = network(last="projection")
    _, vectors, keys = extract(photos, dest, net)
    assert_close(vectors, forward(net, imagenet_inputs(photos, keys)))
    assert_close(extract(photos, dest, export(net, tmp_path / "m.onnx"))[1], vectors)


def test_torchscript_and_timm_settings(photos, dest):
    import torch

    net = network().eval()
    _, vectors, keys = extract(photos, dest, torch.jit.trace(net, torch.zeros(1, 3, 224, 224)))
    assert_close(vectors, forward(net, imagenet_inputs(photos, keys)))
    net.pretrained_cfg = {
        "input_size": (3, 38, 38),
        "crop_pct": 0.95,
        "interpolation": "bilinear",
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
    }
    assert_close(extract(photos, dest, net)[1], forward(net[:-1], imagenet_inputs(photos, keys, 40, 38)))


def test_the_manifest_tells_weights_apart(photos, dest):
    net = network()
    extract(photos, dest, net, limit=1)
    before = recorded(dest)["weights"]
    net.body[0].weight.data[0, 0, 0, 0] += 1
    extract(photos, dest, net, limit=1)
    assert recorded(dest)["weights"] != before


def test_wrong_layer_and_device(photos, dest, tmp_path):
    with pytest.raises(UsageError, match=r"Did you mean 'body\.0'\? Choose from: output, body, body\.0,"):
        extract(photos, dest, network(), layer="body0")
    path = export(network(), tmp_path / "m.onnx")
    with pytest.raises(UsageError, match=r"Choose from: .*/body/body\.2/Relu_output_0"):
        extract(photos, dest, path, layer="nothing")
    for model in (network(), path):
        with pytest.raises(UsageError, match="finds no device cuda:99"):
            extract(photos, dest, model, device="cuda:99")


@pytest.mark.parametrize(("batch", "dynamic"), [(1, True), (1, False), (3, False)])
def test_an_onnx_export_agrees_with_its_module(photos, dest, tmp_path, batch, dynamic):
    net = network()
    path = export(net, tmp_path / "m.onnx", (batch, 3, 56, 56), dynamic)
    _, vectors, keys = extract(photos, dest, path)
    inputs = imagenet_inputs(photos, keys, 64, 56)
    assert_close(vectors, forward(net[:-1], inputs))
    assert str(tmp_path) not in json.dumps(recorded(dest))
    _, inner, _ = extract(photos, dest, path, layer="/body/body.2/Relu_output_0")
    assert_close(inner, forward(net.body[:3], inputs).mean((2, 3)))


def test_onnx_with_channels_last_and_weights_in_another_file(photos, dest, tmp_path):
    import onnx
    import torch

    class ChannelsLast(torch.nn.Sequential):
        def forward(self, images):
            return super().forward(images.permute(0, 3, 1, 2))

    net = network()[:-1]
    path = export(ChannelsLast(net), tmp_path / "m.onnx", (1, 56, 56, 3))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.data", size_threshold=256)
    _, vectors, keys = extract(photos, dest, path)
    assert_close(vectors, forward(net, imagenet_inputs(photos, keys, 64, 56)))
    before = recorded(dest)["weights"]
    (tmp_path / "m.data").write_bytes(bytes(4) + (tmp_path / "m.data").read_bytes()[4:])
    extract(photos, dest, path)
    assert recorded(dest)["weights"] != before


def test_damaged_onnx_and_unknown_processors(photos, dest, tmp_path):
    path = export(network(), tmp_path / "m.onnx")
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "DetrImageProcessor"}')
    with pytest.raises(UsageError, match="cannot follow"):
        extract(photos, dest, path)
    for content in (path.read_bytes()[:500], b""):
        path.write_bytes(content)
        with pytest.raises(ConverterError, match=r"m\.onnx cannot be loaded"):
            extract(photos, dest, path)


def test_a_job_makes_the_same_plan_from_another_folder(photos, dest, tmp_path, monkeypatch):
    export(network(), tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)
    recipe = PlanFactory.of_features(
        Extraction(FeatureSettings.parse({"model": "m.onnx", "l2": True, "mean": 0.5}))
    )
    identity = recipe.make([str(photos)], str(dest), Options()).identity()
    monkeypatch.chdir(photos)
    restored = PlanFactory.restore(recipe.name, json.loads(json.dumps(recipe.settings)))
    assert restored.make([str(photos)], str(dest), Options()).identity() == identity


def test_a_job_in_parts_gives_the_same_files(photos, dest, tmp_path):
    path, in_parts = export(network(), tmp_path / "m.onnx"), tmp_path / "parts" / dest.name
    extract(photos, dest, path, batch_size=2)
    extract(photos, in_parts, path, batch_size=2, parts=3)
    for file in dest.parent.iterdir():
        assert file.read_bytes() == (in_parts.parent / file.name).read_bytes()


def test_the_command(photos, dest, tmp_path):
    path = export(network(), tmp_path / "m.onnx")
    report = json.loads(
        run_cli("features", photos, dest, "--model", path, "--l2", "--float16", "--json").stdout
    )
    assert (report["samples"], report["model"]["backend"]) == (6, "onnxruntime")
    stored = np.load(dest)
    assert stored.tobytes() == extract(photos, dest, path, l2=True, float16=True, workers=1)[1].tobytes()


def test_the_sample_finds_nearest_neighbours(tmp_path, dest, monkeypatch, capsys):
    path = export(network(), tmp_path / "m.onnx")
    monkeypatch.setattr(sys, "argv", ["sample", "--model", str(path), "--out", str(dest)])
    runpy.run_path(str(ROOT / "samples" / "nearest_neighbours.py"), run_name="__main__")
    vectors, keys = np.load(dest), dest.with_suffix(".keys.txt").read_text().splitlines()
    nearest = 1 + np.linalg.norm(vectors[1:] - vectors[0], axis=1).argmin()
    assert capsys.readouterr().out.startswith(f"{keys[0]}: {keys[nearest]} (")


@pytest.mark.parametrize(("last", "warns"), [("fc", False), ("last", True)])
def test_a_default_that_may_be_class_scores_is_warned_of(last, warns, photos, dest, tmp_path):
    for model in (network(last), export(network(last), tmp_path / "net.onnx")):
        report, vectors, _ = extract(photos, dest, model)
        assert vectors.shape[1] == (5 if warns else 12)
        assert any("may be a classifier" in warning for warning in report.warnings) == warns


def test_a_mean_for_pixels_up_to_255_is_refused(photos, dest):
    with pytest.raises(UsageError, match="divide by 255"):
        extract(photos, dest, network(), mean="123.7,116.3,103.5", std="58,57,57")
