"""Running a vision model of transformers."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from converter.errors import ConverterError, UsageError
from converter.process.features.models.base import Model, briefly
from converter.process.features.models.pytorch import TorchModel, choose_device
from converter.process.features.preprocessing import (
    CustomPreprocessing,
    Floats,
    StandardPreprocessing,
    as_floats,
    noise,
)
from converter.process.features.processors import from_config
from converter.process.features.settings import FeatureSettings
from converter.process.images.picture import WHITE

# transformers fills the weights that a checkpoint lacks with random numbers. These ones no image meets.
_UNUSED_WEIGHTS = ("mask_token", "num_batches_tracked")


class TransformersModel(TorchModel):
    backend = "transformers"

    def __init__(
        self, module: Any, name: str, settings: FeatureSettings, cleanup: ExitStack, has_pooler: bool
    ) -> None:
        self._avoid_pooler = not has_pooler or settings.pool != "auto"
        super().__init__(module, name, settings, cleanup)
        # Models of images and text, such as CLIP, have a method for images alone.
        self._run = getattr(self._module, "get_image_features", self._module)
        self._channels_last = True

    def _placed(self, module: Any, settings: FeatureSettings) -> Any:
        if not isinstance(settings.model, str):
            return super()._placed(module, settings)
        self.device = choose_device(settings.device)
        return module.to(self.device)

    def _last_linear(self) -> str | None:
        return super()._last_linear() if self._module.base_model is not self._module else None

    def _forward(self, images: Floats) -> Any:
        if self._channels_last:
            # Convolutions are quicker on pixels as they are decoded, but a few models cannot `view` those.
            try:
                return self._run(pixel_values=self._tensor(images))
            except RuntimeError as error:
                if "stride" not in str(error):
                    raise
                self._channels_last = False
        return self._run(pixel_values=self._tensor(np.ascontiguousarray(images)))

    def _default_output(self, names: list[str]) -> str:
        unpooled = self._avoid_pooler and "last_hidden_state" in names
        return "last_hidden_state" if unpooled else super()._default_output(names)

    def read_processor(self, location: str, settings: FeatureSettings) -> None:
        if settings.preprocess:
            return self.preprocess_as(settings, None)
        # The name in `transformers` itself can be a stand-in that asks for torchvision.
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        try:
            processor = AutoImageProcessor.from_pretrained(
                location, trust_remote_code=settings.trust_remote_code, local_files_only=True
            )
        except (OSError, ValueError, ImportError) as error:
            if (settings.mean and settings.std) or not isinstance(settings.model, str):
                return self.preprocess_as(settings, None)
            raise UsageError(
                f"{self.name} has no image processor that can be loaded ({briefly(error)}). If it is a "
                "vision model, give --input-size, --mean and --std."
            ) from error

        def process(image: Image.Image) -> Any:
            return processor(images=image, return_tensors="pt")["pixel_values"][0]

        config = json.loads(processor.to_json_string())
        standard = from_config(config)
        if standard and _agree(standard, process):
            return self.preprocess_as(settings, standard)
        if settings.overrides:
            raise UsageError(
                f"{self.name} preprocesses in a way of its own. Leave out {settings.overrides[0]}."
            )
        self.preprocessing = CustomPreprocessing(
            process, f"the model's own {type(processor).__name__}", config
        )
        return None


def _agree(standard: StandardPreprocessing, process: Any) -> bool:
    """Whether the quick steps give what the processor gives, to within a grey level on average."""
    level = standard.scale / min(standard.std)
    for pixels in (noise(301, 418), noise(523, 190)):
        ours, theirs = standard(pixels, WHITE), as_floats(process(Image.fromarray(pixels)))
        if ours.shape != theirs.shape or np.abs(ours - theirs).mean() > level:
            return False
    return True


def read(
    folder: Path, name: str, settings: FeatureSettings, cleanup: ExitStack, *, use_safetensors: bool
) -> Model:
    choose_device(settings.device)
    with _hushed():
        module, missing = _read_module(folder, name, settings, use_safetensors)
        random = sorted(key for key in missing if not key.endswith(_UNUSED_WEIGHTS))
        # A classifier's checkpoint often has no pooler. Its class token is the embedding then.
        if random and ("pooler" in (settings.layer or "") or not all("pooler" in key for key in random)):
            raise UsageError(
                f"{name} has no weights for {random[0]}, which would be random. "
                "Choose another model or --layer."
            )
        model = TransformersModel(module, name, settings, cleanup, has_pooler=not random)
        model.read_processor(str(folder), settings)
    if model.device == "cpu" and not settings.trust_remote_code:
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        model.concurrent = True
    return model


def adopt(settings: FeatureSettings, cleanup: ExitStack) -> Model:
    """A model that the user has loaded."""
    module = settings.model
    model = TransformersModel(module, type(module).__name__, settings, cleanup, has_pooler=True)
    with _hushed():
        model.read_processor(module.name_or_path, settings)
    return model


def _read_module(
    folder: Path, name: str, settings: FeatureSettings, use_safetensors: bool
) -> tuple[Any, list[str]]:
    wants_scores = settings.layer == "logits"
    kind = transformers.AutoModelForImageClassification if wants_scores else transformers.AutoModel
    try:
        module, facts = kind.from_pretrained(
            folder,
            trust_remote_code=settings.trust_remote_code,
            use_safetensors=use_safetensors,
            dtype=torch.float32,
            output_loading_info=True,
        )
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise UsageError(
                f"{name} comes with code of its own, which would run on this machine. "
                "If you have read and trust it, give --trust-remote-code."
            ) from error
        raise ConverterError(
            f"The model {name} cannot be loaded: {briefly(error)}. Check that its files are whole, and that "
            f"transformers {transformers.__version__} knows it."
        ) from error
    if getattr(module.config, "mask_ratio", 0):
        # A masked autoencoder would otherwise hide most patches, at random.
        module.config.mask_ratio = 0.0
    return module, list(facts["missing_keys"])


@contextmanager
def _hushed() -> Iterator[None]:
    """Without transformers' progress bar and its report on the classifier that is left out."""
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
