"""Back ends: one module for each kind of model, imported only when it is needed."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from converter.errors import UsageError
from converter.process.features.models.base import Model
from converter.process.features.settings import FeatureSettings

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")
_ZOO_NAME = re.compile(r"(alexnet|densenet|inception|mobilenet|resnet|squeezenet|vgg)[\w.]*")
_PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl")
_KINDS = (
    "A model is a Hugging Face name (owner/name) or folder, an .onnx file, an exported Gluon model "
    "(NAME-symbol.json) or a name from Gluon's model zoo (resnet50_v1)."
)
# A live model's back end, by the package that one of its classes comes from.
_BACKEND_OF_PACKAGE = {"transformers": "huggingface", "torch": "pytorch", "mxnet": "gluon"}


def load_model(settings: FeatureSettings, cleanup: ExitStack) -> Model:
    model = settings.model
    backend = _backend_of_name(model) if isinstance(model, str) else _backend_of_object(model)
    if settings.weights and (backend != "gluon" or not isinstance(model, str)):
        raise UsageError("--weights is for an exported Gluon model or a model-zoo name. Leave it out.")
    return _loader(backend)(settings, cleanup)


def _loader(backend: str) -> Callable[[FeatureSettings, ExitStack], Model]:
    if backend == "huggingface":
        from converter.process.features.models.huggingface import load
    elif backend == "onnx":
        from converter.process.features.models.onnx import load
    elif backend == "gluon":
        from converter.process.features.models.gluon import load
    elif backend == "pytorch":
        from converter.process.features.models.pytorch import load
    else:
        from converter.process.features.models.function import load
    return load


def _backend_of_object(model: Any) -> str:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if not hasattr(model, "forward"):
        return "function"
    if not hasattr(model, "save_pretrained"):
        packages.discard("transformers")
    return next(
        (backend for package, backend in _BACKEND_OF_PACKAGE.items() if package in packages), "function"
    )


def _backend_of_name(name: str) -> str:
    lower = name.lower()
    if lower.endswith((".onnx", "-symbol.json", ".params")):
        if not os.path.isfile(name):
            raise UsageError(f"The model {name} does not exist. Check the path.")
        return "onnx" if lower.endswith(".onnx") else "gluon"
    if os.path.isfile(os.path.join(name, "config.json")):
        return "huggingface"
    if os.path.isfile(f"{name}-symbol.json"):
        return "gluon"
    if lower.endswith(_PICKLES):
        raise UsageError(
            f"{name} names a pickle, which holds weights alone or can run code. Export the model to ONNX, "
            "or load it yourself and pass the module to converter.extract_features."
        )
    if os.path.exists(name):
        what = "a folder without a config.json" if os.path.isdir(name) else "no kind of model that is known"
        raise UsageError(f"{name} is {what}. {_KINDS}")
    if _ZOO_NAME.fullmatch(lower):
        return "gluon"
    if _HUB_NAME.fullmatch(name):
        return "huggingface"
    raise UsageError(f"The model {name} does not exist. {_KINDS}")
