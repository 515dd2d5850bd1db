"""Any `torch.nn.Module`."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import xxhash

from converter.errors import UsageError
from converter.process.features.models.base import EMBEDDINGS, HEAD, Model, no_such_device, no_such_layer
from converter.process.features.preprocessing import Floats, StandardPreprocessing, as_floats
from converter.process.features.settings import FeatureSettings

_WHOLE = "output"


class _LayerReached(BaseException):
    """Carries a layer's value out of the forward pass. That skips the rest, and threads share no state."""


class TorchModel(Model):
    backend = "torch"

    def __init__(self, module: Any, name: str, settings: FeatureSettings, cleanup: ExitStack) -> None:
        self.name, self.weights = name, _checksum(module)
        self._module = module = self._placed(module, settings)
        floats = (weight.dtype for weight in module.parameters() if weight.is_floating_point())
        self._dtype = next(floats, torch.float32)
        for part in module.modules():
            cleanup.callback(setattr, part, "training", part.training)
        module.eval()
        self._key: str | None = None
        self._hooked = False
        self._choose_layer(settings, cleanup)

    def _placed(self, module: Any, settings: FeatureSettings) -> Any:
        """The user's own module stays where it is; a copy goes to another device."""
        weight = next(module.parameters(), None)
        self.device = "cpu" if weight is None else str(weight.device)
        if settings.device in ("auto", self.device):
            return module
        self.device = choose_device(settings.device)
        return copy.deepcopy(module).to(self.device)

    def _choose_layer(self, settings: FeatureSettings, cleanup: ExitStack) -> None:
        # TorchScript takes no hooks.
        scripted = isinstance(self._module, torch.jit.ScriptModule)
        self._layers = {name: part for name, part in self._module.named_modules() if name and not scripted}
        self.layer = settings.layer or _WHOLE
        if settings.layer in self._layers:
            cleanup.enter_context(self._layers[self.layer].register_forward_hook(_leave_with_output))
            self._hooked = True
        elif settings.layer:
            self._key = None if settings.layer == _WHOLE else settings.layer
        elif (head := self._last_linear()) and HEAD.search(head):
            cleanup.enter_context(self._layers[head].register_forward_pre_hook(_leave_with_input))
            self.layer, self._hooked = f"the input of {head}", True
        elif head:
            self.doubt_the_output()

    def _last_linear(self) -> str | None:
        """The last layer with weights, if it is linear."""
        weighted = [name for name, part in self._layers.items() if list(part.parameters(recurse=False))]
        return weighted[-1] if weighted and isinstance(self._layers[weighted[-1]], torch.nn.Linear) else None

    def _forward(self, images: Floats) -> Any:
        return self._module(self._tensor(np.ascontiguousarray(images)))

    def _tensor(self, images: Floats) -> torch.Tensor:
        return torch.from_numpy(images).to(self.device, self._dtype)

    def __call__(self, images: Floats) -> Floats:
        # A new thread adopts torch's limit on threads only when it is first asked for it.
        torch.get_num_threads()
        with torch.inference_mode():
            try:
                output = self._forward(images)
            except _LayerReached as reached:
                return as_floats(_first_tensor(reached.args[0]))
            if self._hooked:
                raise UsageError(f"{self.name} never computes {self.layer}. Choose another --layer.")
            return as_floats(self._pick(output))

    def _pick(self, output: Any) -> Any:
        named = {}
        if isinstance(output, Mapping):
            named = {str(key): value for key, value in output.items() if isinstance(value, torch.Tensor)}
        if self._key is None and named:
            self.layer = self._key = self._default_output(list(named))
        if self._key is None:
            return _first_tensor(output)
        if self._key not in named:
            raise no_such_layer(self._key, self.name, [*(named or [_WHOLE]), *self._layers])
        return named[self._key]

    def _default_output(self, names: list[str]) -> str:
        return next((name for name in EMBEDDINGS if name in names), names[0])


def _leave_with_output(module: Any, inputs: Any, output: Any) -> None:
    raise _LayerReached(output)


def _leave_with_input(module: Any, inputs: Any) -> None:
    raise _LayerReached(inputs)


def _first_tensor(value: Any) -> Any:
    while isinstance(value, (Mapping, tuple, list)):
        value = next(iter(value.values() if isinstance(value, Mapping) else value))
    return value


def _checksum(module: Any) -> str:
    checksum = xxhash.xxh3_128()
    for value in module.state_dict().values():
        if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
            plain = value.dequantize() if value.is_quantized else value.to_dense()
            checksum.update(plain.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return checksum.hexdigest()


def choose_device(wanted: str) -> str:
    present = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    device = {"auto": present[0], "cuda": "cuda:0"}.get(wanted, wanted)
    if device not in present:
        raise no_such_device(wanted, "torch")
    return device


def _timm_steps(module: Any) -> StandardPreprocessing | None:
    """timm's models carry their preprocessing as `pretrained_cfg`."""
    config = getattr(module, "pretrained_cfg", None)
    keys = {"input_size", "crop_pct", "interpolation", "mean", "std"}
    if not isinstance(config, Mapping) or not keys <= config.keys():
        return None
    _, height, width = config["input_size"]
    stretched = config.get("crop_mode") == "squash"
    steps = StandardPreprocessing(
        (height, width) if stretched else max(height, width),
        (height, width),
        config["interpolation"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        origin="the model's pretrained_cfg",
    )
    return steps.with_size((height, width), min(config["crop_pct"], 1))


def load(settings: FeatureSettings, cleanup: ExitStack) -> Model:
    model = TorchModel(settings.model, type(settings.model).__name__, settings, cleanup)
    model.preprocess_as(settings, _timm_steps(settings.model))
    return model
