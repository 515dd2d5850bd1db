"""Hugging Face models: the real ones on real photographs, and tiny ones for each way that they differ."""

import json
import os

import numpy as np
import pytest

from converter import UsageError
from tests.process.features.kit import (
    assert_close,
    cosines,
    empty_server,
    extract,
    processed,
    processor_of,
    recorded,
)
from tests.support import run_cli

pytestmark = pytest.mark.needs("torch", "transformers")

TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
TINY_VISION = TINY | {"image_size": 32, "patch_size": 8, "initializer_range": 0.2}
VIT_PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": 32}


def saved(folder, class_name, processor=VIT_PROCESSOR, **config):
    import torch
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, class_name)
    model = kind(kind.config_class(**(config or TINY_VISION))).eval().requires_grad_(False)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "facebook/dinov2-small"])
def test_real_models_agree_with_their_own_processor_on_every_photograph(shared_data, dest, name):
    import torch
    from transformers import AutoModel

    root = shared_data / "photos"
    report, vectors, keys = extract(root, dest, name)
    model, processor = AutoModel.from_pretrained(name), processor_of(name)
    with torch.inference_mode():
        outputs = [model(processed(processor, root, keys[n : n + 4])).pooler_output for n in range(0, 47, 4)]
    assert len(keys) == 47
    assert cosines(vectors, torch.cat(outputs).flatten(1).numpy()).min() >= 0.99
    about = recorded(dest)
    assert (about["model"], about["layer"], about["preprocessing"]["resize"]) == (name, "pooler_output", 256)
    assert "from the model's configuration" in str(report)


@pytest.mark.needs("onnx", "onnxruntime")
@pytest.mark.filterwarnings("ignore")
def test_an_onnx_export_of_resnet_50_agrees_with_it(shared_data, dest, tmp_path):
    import torch
    from huggingface_hub import hf_hub_download
    from transformers import AutoModelForImageClassification

    name, root = "microsoft/resnet-50", shared_data / "photos"
    model = AutoModelForImageClassification.from_pretrained(name).requires_grad_(False)
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), tmp_path / "model.onnx", dynamo=False)
    with open(hf_hub_download(name, "preprocessor_config.json")) as config:
        (tmp_path / "preprocessor_config.json").write_text(config.read())
    report, vectors, keys = extract(root, dest, tmp_path / "model.onnx", shuffle=0, limit=4)
    expected = model.resnet(processed(processor_of(name), root, keys)).pooler_output.flatten(1).numpy()
    assert cosines(vectors, expected).min() >= 0.99
    assert "from preprocessor_config.json" in str(report)


def test_a_pooler_that_the_checkpoint_lacks_is_never_used(photos, dest, tmp_path):
    import torch

    model, threads = saved(tmp_path, "ViTForImageClassification"), torch.get_num_threads()
    _, vectors, keys = extract(photos, dest, tmp_path, workers=3, batch_size=2)
    assert torch.get_num_threads() == threads
    assert vectors.tobytes() == extract(photos, dest, tmp_path, workers=1, batch_size=2)[1].tobytes()
    assert recorded(dest)["model"] == tmp_path.name
    inputs = processed(processor_of(tmp_path), photos, keys)
    tokens = model.vit(inputs).last_hidden_state.numpy()
    assert_close(vectors, tokens[:, 0])
    assert_close(extract(photos, dest, tmp_path, pool="mean")[1], tokens.mean(1))
    unpooled = extract(photos, dest, tmp_path, pool="none")[1]
    assert unpooled.shape == tokens.shape
    assert_close(unpooled.reshape(len(tokens), -1), tokens.reshape(len(tokens), -1))
    assert_close(extract(photos, dest, tmp_path, layer="logits")[1], model(inputs).logits.numpy())
    assert_close(extract(photos, dest, type(model).from_pretrained(tmp_path))[1], vectors)
    with pytest.raises(UsageError, match="would be random"):
        extract(photos, dest, tmp_path, layer="pooler_output")
    with pytest.raises(UsageError, match=r"Choose from: last_hidden_state, .*layernorm"):
        extract(photos, dest, tmp_path, layer="nothing")


def test_an_inner_layer(photos, dest, tmp_path):
    processor = {"image_processor_type": "ConvNextImageProcessor", "size": 64, "crop_pct": 0.9}
    model = saved(tmp_path, "ResNetModel", processor, embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1])
    report, vectors, keys = extract(photos, dest, tmp_path, layer="encoder.stages.0")
    states = model(processed(processor_of(tmp_path), photos, keys), output_hidden_states=True).hidden_states
    assert_close(vectors, states[1].mean((2, 3)).numpy())
    assert "resize to shorter side 71 (bicubic), centre crop 64x64" in str(report)


def test_clip_gives_its_image_embedding(photos, dest, tmp_path):
    processor = {"image_processor_type": "CLIPImageProcessor", "size": 32, "crop_size": 32}
    text = TINY | {"vocab_size": 9, "bos_token_id": 1, "eos_token_id": 2}
    model = saved(
        tmp_path, "CLIPModel", processor, vision_config=TINY_VISION, text_config=text, projection_dim=7
    )
    _, vectors, keys = extract(photos, dest, tmp_path)
    pooled = model.vision_model(processed(processor_of(tmp_path), photos, keys)).pooler_output
    assert_close(vectors, model.visual_projection(pooled).numpy())


def test_a_masked_autoencoder_sees_the_whole_image(photos, dest, tmp_path):
    saved(tmp_path, "ViTMAEModel")
    assert_close(extract(photos, dest, tmp_path)[1], extract(photos, dest, tmp_path)[1])


def test_a_processor_with_steps_of_its_own_is_run_itself(photos, dest, tmp_path):
    # This one also swaps red and blue.
    processor = {"image_processor_type": "MobileViTImageProcessor", "size": 36, "crop_size": 32}
    model = saved(tmp_path, "ViTModel", processor)
    report, vectors, keys = extract(photos, dest, tmp_path)
    expected = model(processed(processor_of(tmp_path), photos, keys)).pooler_output.numpy()
    np.testing.assert_allclose(vectors, expected, atol=1e-4)
    assert "the model's own MobileViTImageProcessor" in str(report)


def test_pickles_and_remote_code_need_consent(photos, dest, tmp_path):
    import torch

    model = saved(tmp_path, "ViTModel")
    _, expected, _ = extract(photos, dest, tmp_path)
    config = (tmp_path / "config.json").read_text()
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(json.loads(config) | own))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UsageError, match="--trust-remote-code"):
        extract(photos, dest, tmp_path)
    assert not (tmp_path / "ran").exists()

    (tmp_path / "config.json").write_text(config)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(UsageError, match="--allow-pickle"):
        extract(photos, dest, tmp_path)
    assert_close(extract(photos, dest, tmp_path, allow_pickle=True)[1], expected)


@pytest.mark.parametrize(
    ("offline", "status", "message"), [("0", 2, "does not have it"), ("1", 1, "the network")]
)
def test_a_missing_model_or_network_gives_one_message(photos, dest, tmp_path, offline, status, message):
    with empty_server() as address:
        env = os.environ | {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": offline}
        done = run_cli("features", photos, dest, "--model", "owner/model", expect=status, env=env)
    assert message in done.stderr and len(done.stderr.splitlines()) == 1
    assert not list(dest.parent.glob("*"))
