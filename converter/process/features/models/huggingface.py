"""Finding a Hugging Face model's files. What can fail here does so before torch takes seconds to import."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from converter.errors import ConverterError, UsageError, require
from converter.process.features.models.base import Model, briefly
from converter.process.features.settings import FeatureSettings

_CONFIGS = ["config.json", "preprocessor_config.json", "processor_config.json"]
_SAFE_WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"]
_PICKLED_WEIGHTS = ["pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"]
_NEEDS = ("transformers", "A Hugging Face model")


def load(settings: FeatureSettings, cleanup: ExitStack) -> Model:
    for module in ("transformers", "torch"):
        if importlib.util.find_spec(module) is None:
            require(module, *_NEEDS)
    if isinstance(settings.model, str):
        folder, name, revision = _find(settings)
    for module in ("torch", "transformers"):
        require(module, *_NEEDS)
    from converter.process.features.models import transformer

    if not isinstance(settings.model, str):
        return transformer.adopt(settings, cleanup)
    model = transformer.read(folder, name, settings, cleanup, use_safetensors=_has_safe_weights(folder))
    model.revision = revision
    return model


def _find(settings: FeatureSettings) -> tuple[Path, str, str | None]:
    """The folder that holds the model, its name and its commit."""
    folder, name, revision = Path(settings.model), Path(settings.model).resolve().name, None
    if not folder.is_dir():
        name = settings.model.partition("@")[0]
        files = _CONFIGS + _SAFE_WEIGHTS
        if settings.trust_remote_code:
            files.append("*.py")
        folder = _download(settings.model, files)
        if settings.allow_pickle and not _has_safe_weights(folder):
            folder = _download(settings.model, files + _PICKLED_WEIGHTS)
        revision = folder.name
    if not _has_safe_weights(folder) and not settings.allow_pickle:
        raise UsageError(
            f"{settings.model} has no model.safetensors here. If it has yet to be downloaded, check the "
            "network. Weights in pytorch_model.bin are a pickle, which can run code; if you trust them, "
            "give --allow-pickle."
        )
    return folder, name, revision


def _has_safe_weights(folder: Path) -> bool:
    return any((folder / name).exists() for name in _SAFE_WEIGHTS[:2])


def _download(model: str, files: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    name, _, revision = model.partition("@")
    try:
        with nullcontext() if sys.stderr.isatty() else _without_bars():
            return Path(snapshot_download(name, revision=revision or None, allow_patterns=files))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise UsageError(
            f"The model {model} is not a local folder, and the Hugging Face Hub does not have it or "
            "refuses it. Check the name; for a private or gated model, run: hf auth login"
        ) from error
    except Exception as error:
        raise ConverterError(
            f"The model {model} is not a local folder, is not in the cache, and cannot be downloaded "
            f"({briefly(error.__cause__ or error)}). Check the name and the network, or download it "
            "elsewhere and give its folder."
        ) from error


@contextmanager
def _without_bars() -> Iterator[None]:
    """Without the progress bars of the Hub's client, unless the user has asked for them."""
    from huggingface_hub import utils

    if utils.are_progress_bars_disabled() or "HF_HUB_DISABLE_PROGRESS_BARS" in os.environ:
        yield
        return
    utils.disable_progress_bars()
    try:
        yield
    finally:
        utils.enable_progress_bars()
