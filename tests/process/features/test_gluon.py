"""Gluon models on the real mxnet, with weights made here."""

import numpy as np
import pytest

import converter
from converter import ConverterError, UsageError
from tests.judges import import_mxnet
from tests.process.features.kit import assert_close, empty_server, extract, imagenet_inputs, recorded

pytestmark = pytest.mark.gluon

SMALL = {"input_size": 56}


def zoo_model(name):
    mx = import_mxnet()
    mx.random.seed(0)
    net = mx.gluon.model_zoo.vision.get_model(name)
    net.initialize(mx.init.Xavier(magnitude=6))
    net(mx.nd.zeros((1, 3, 56, 56)))
    return net


def forward(block, photos, keys, sizes=(64, 56)):
    return block(import_mxnet().nd.array(imagenet_inputs(photos, keys, *sizes))).asnumpy()


def exported(net, prefix):
    net.hybridize()
    net(import_mxnet().nd.zeros((1, 3, 56, 56)))
    net.export(str(prefix))


@pytest.fixture(scope="module")
def net():
    return zoo_model("resnet18_v1")


def test_a_zoo_name_agrees_with_net_features(net, photos, dest, tmp_path):
    net.save_parameters(str(tmp_path / "net.params"))
    report, vectors, keys = extract(
        photos, dest, "resnet18_v1", weights=tmp_path / "net.params", workers=3, batch_size=2
    )
    assert_close(vectors, forward(net.features, photos, keys, (256, 224)).reshape(6, 512))
    assert not report.warnings and recorded(dest)["layer"] == "features"


@pytest.mark.parametrize("name", ["resnet18_v1", "mobilenetv2_0.25"])
def test_an_export_agrees_with_net_features(name, photos, dest, tmp_path):
    net = zoo_model(name)
    exported(net, tmp_path / "net")
    for model in ("net-symbol.json", "net", "net-0000.params"):
        _, vectors, keys = extract(photos, dest, tmp_path / model, **SMALL)
        assert_close(vectors, forward(net.features, photos, keys).reshape(6, -1))


def test_layers_of_an_export(net, photos, dest, tmp_path):
    exported(net, tmp_path / "net")
    layer = f"{net.prefix}pool0_fwd"
    _, vectors, keys = extract(photos, dest, tmp_path / "net", layer=layer, **SMALL)
    assert_close(vectors, forward(net.features[:4], photos, keys).mean((2, 3)))
    with pytest.raises(UsageError, match=f"Choose from: .*{layer},"):
        extract(photos, dest, tmp_path / "net", layer="nothing")
    (tmp_path / "net-0007.params").write_bytes(b"damaged")
    with pytest.raises(UsageError, match="has several"):
        extract(photos, dest, tmp_path / "net")
    with pytest.raises(ConverterError, match="cannot be loaded"):
        extract(photos, dest, tmp_path / "net-0007.params")


@pytest.mark.parametrize("hybridised", [False, True])
def test_a_live_block_is_left_as_it_was(net, photos, dest, hybridised):
    net.hybridize(hybridised)
    _, vectors, keys = extract(photos, dest, net, **SMALL)
    assert_close(vectors, forward(net.features, photos, keys).reshape(6, 512))
    assert_close(extract(photos, dest, net.features, **SMALL)[1], vectors)
    _, inner, _ = extract(photos, dest, net, layer="features.4", **SMALL)
    assert_close(inner, forward(net.features[:5], photos, keys).mean((2, 3)))
    assert_close(extract(photos, dest, net, layer="output", **SMALL)[1], forward(net, photos, keys))
    assert net._active == hybridised
    with pytest.raises(UsageError, match=r"Choose from: features, features\.0,"):
        extract(photos, dest, net, layer="nothing")


def test_gluon_loads_the_vectors_from_a_rec(net, photos, dest, tmp_path):
    from converter.loaders import gluon

    _, vectors, _ = extract(photos, dest, net, **SMALL)
    converter.extract_features(photos, tmp_path / "x.rec", net, no_labels=True, quiet=True, **SMALL)
    loader = import_mxnet().gluon.data.DataLoader(gluon.dataset(tmp_path / "x.rec"), batch_size=4)
    assert (np.concatenate([batch.asnumpy() for batch in loader]) == vectors).all()


@pytest.mark.filterwarnings("ignore")
def test_what_is_missing_is_named(photos, dest, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match=r"which has: .*resnet18_v1"):
        extract(photos, dest, "resnet19")
    with pytest.raises(UsageError, match="no weights yet"):
        extract(photos, dest, import_mxnet().gluon.model_zoo.vision.resnet18_v1())
    with pytest.raises(UsageError, match="finds no device cuda:99"):
        extract(photos, dest, "resnet18_v1", device="cuda:99")
    with pytest.raises(ConverterError, match="holds no weights for resnet18_v1"):
        extract(photos, dest, "resnet18_v1", weights=tmp_path / "gone.params")
    with empty_server() as address:
        monkeypatch.setenv("MXNET_GLUON_REPO", address)
        monkeypatch.setenv("MXNET_HOME", str(tmp_path))
        with pytest.raises(ConverterError, match=r"cannot be downloaded .* --weights"):
            extract(photos, dest, "resnet18_v1")


def test_fine_tuned_weights_load_and_their_export_is_warned_of(photos, dest, tmp_path):
    mx = import_mxnet()
    net = mx.gluon.model_zoo.vision.get_model("squeezenet1.1", classes=5)
    net.initialize(mx.init.Xavier(magnitude=6))
    net.hybridize()
    net(mx.nd.zeros((1, 3, 224, 224)))
    net.save_parameters(str(tmp_path / "tuned.params"))
    _, vectors, keys = extract(photos, dest, "squeezenet1.1", weights=tmp_path / "tuned.params")
    assert_close(vectors, forward(net.features, photos, keys, (256, 224)).mean(axis=(2, 3)))
    net.export(str(tmp_path / "net"))
    report, _, _ = extract(photos, dest, tmp_path / "net-symbol.json")
    assert any("may be a classifier" in warning for warning in report.warnings)
