"""What every back end gives. Its module has `load(settings, cleanup) -> Model`."""

from __future__ import annotations

import difflib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

import xxhash

from converter.errors import UsageError
from converter.process.features.preprocessing import (
    CustomPreprocessing,
    Floats,
    Preprocessing,
    StandardPreprocessing,
    name_of,
)
from converter.process.features.settings import FeatureSettings

EMBEDDINGS = ("image_embeds", "pooler_output", "features", "embedding", "embeddings", "last_hidden_state")
"""Names of outputs that serve as the default, best first."""

HEAD = re.compile(
    r"(?<![a-z])(classifier|fc|heads?|last_linear|logits|pred|predictions?|probs?|probabilities|dense)(?![a-z])"
)
"""In the name of a last layer that gives class scores."""

_MOST_LISTED = 1000


class Model(ABC):
    """The interface of a loaded model."""

    backend: str
    name: str
    """For people and manifests: never a path."""
    layer: str
    preprocessing: Preprocessing
    revision: str | None = None
    weights: str | None = None
    """A checksum."""
    device = "cpu"
    concurrent = False
    """Whether threads may call it at once, each call keeping to one core. Otherwise one thread calls it."""
    warnings: Sequence[str] = ()

    @abstractmethod
    def __call__(self, images: Floats) -> Floats:
        """The chosen layer's output for a batch, which need not be contiguous."""

    def doubt_the_output(self) -> None:
        """For a default that is the output of a last layer which may or may not be a classifier."""
        warning = (
            f"The vectors are the final output of {self.name}, whose last layer may be a classifier. "
            "If they are class scores, choose an earlier layer: --layer '?' lists them."
        )
        self.warnings = [*self.warnings, warning]

    def preprocess_as(
        self,
        settings: FeatureSettings,
        own: StandardPreprocessing | None,
        assumed: StandardPreprocessing | None = None,
    ) -> None:
        """Take the user's function, else the model's own steps, else a convention."""
        if settings.preprocess:
            self.preprocessing = CustomPreprocessing(
                settings.preprocess, f"the function {name_of(settings.preprocess)}"
            )
            return
        self.preprocessing = (own or assumed or StandardPreprocessing()).overridden(settings)
        if own is None and not (settings.mean and settings.std):
            warning = (
                f"{self.name} does not say how its images are preprocessed, so ImageNet's convention is "
                "assumed. --input-size, --crop-share, --mean and --std change it."
            )
            self.warnings = [*self.warnings, warning]


def no_such_layer(wanted: str, model: str, choices: Iterable[str]) -> UsageError:
    names = list(dict.fromkeys(choices))
    close = difflib.get_close_matches(wanted, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    if len(names) > _MOST_LISTED:
        names[_MOST_LISTED // 2 : -_MOST_LISTED // 2] = [f"({len(names) - _MOST_LISTED:,} more)"]
    return UsageError(f"{model} has no layer {wanted!r}.{hint} Choose from: {', '.join(names)}.")


def no_such_device(device: str, framework: str) -> UsageError:
    return UsageError(
        f"{framework} finds no device {device} here. Install its GPU build, or give --device cpu."
    )


def briefly(error: BaseException) -> str:
    """A framework's error on one short line."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return (lines[-1] if "Traceback" in lines[0] else lines[0])[:400].rstrip(". ")


def checksum_of_files(paths: Iterable[Path]) -> str:
    checksum = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum.update(block)
    return checksum.hexdigest()
