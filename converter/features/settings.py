"""The options of feature extraction, beside those that it shares with a conversion."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from converter import option_values
from converter.errors import UsageError
from converter.options import flag

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Settings:
    """Documented in docs/features.md. Build one with `Settings.parse`."""

    model: Any
    weights: str | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False
    # What the model sees
    input_size: tuple[int, int] | None = None
    crop_share: float | None = None
    mean: Triple | None = None
    std: Triple | None = None
    preprocess: Callable[[Any], Any] | None = None
    # What is stored
    layer: str | None = None
    pool: str = "auto"
    l2: bool = False
    float16: bool = False
    keep_images: bool = False
    # The run
    batch_size: int | None = None
    device: str = "auto"

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Settings:
        """Check keywords as users give them. None stands for the default."""
        values = {}
        for name, value in given.items():
            if value is not None:
                try:
                    values[name] = _PARSERS[name](value)
                except (ValueError, TypeError) as error:
                    raise UsageError(f"{flag(name)} cannot be {value!r}: {error}.") from None
        if "model" not in values:
            raise UsageError("Name a model, such as --model facebook/dinov2-small.")
        settings = cls(**values)
        if settings.preprocess and settings.overrides:
            raise UsageError(f"preprocess does all of the preprocessing. Leave out {settings.overrides[0]}.")
        return settings

    @property
    def overrides(self) -> list[str]:
        """The flags that change the model's own preprocessing."""
        return [flag(name) for name in ("input_size", "crop_share", "mean", "std") if getattr(self, name)]

    @property
    def holds_code(self) -> bool:
        return not isinstance(self.model, str) or self.preprocess is not None

    def to_json(self) -> dict[str, Any] | None:
        """What `parse` takes, from any working directory. None if a live object is among the settings."""
        if self.holds_code:
            return None
        plain = {name: getattr(self, name) for name in KEYWORDS}
        for name in ("model", "weights"):
            path = plain[name]
            if path and (os.path.exists(path) or os.path.exists(f"{path}-symbol.json")):
                plain[name] = os.path.abspath(path)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in plain.items()}


KEYWORDS = tuple(setting.name for setting in fields(Settings))


def _path(value: Any) -> str:
    return os.path.expanduser(option_values.text(value))


def _model(value: Any) -> Any:
    if isinstance(value, (str, os.PathLike)):
        return _path(value)
    if not callable(value) or isinstance(value, type):
        raise ValueError("give a name, a path, a torch module, a Gluon block or a function")
    return value


def _function(value: Any) -> Any:
    if not callable(value):
        raise ValueError("give a function from a PIL image to an array")
    return value


def _triple(value: Any) -> tuple[float, ...]:
    if isinstance(value, (str, int, float)):
        value = str(value).split(",")
    numbers = tuple(map(float, value))
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise ValueError("give one number, or R,G,B")
    return numbers * (3 // len(numbers))


def _mean(value: Any) -> tuple[float, ...]:
    numbers = _triple(value)
    if max(map(abs, numbers)) > 1:
        raise ValueError("give mean and std for pixels from 0 to 1 (divide by 255)")
    return numbers


def _above_zero(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        parsed = parse(value)
        if min(parsed if isinstance(parsed, tuple) else [parsed]) <= 0:
            raise ValueError("it must be above 0")
        return parsed

    return check


def _device(value: Any) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(value)):
        raise ValueError("choose from auto, cpu, cuda, cuda:N, mps")
    return str(value)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(
        ("trust_remote_code", "allow_pickle", "l2", "float16", "keep_images"), option_values.switch
    ),
    "model": _model,
    "weights": _path,
    "input_size": option_values.size,
    "crop_share": _above_zero(option_values.share),
    "mean": _mean,
    "std": _above_zero(_triple),
    "preprocess": _function,
    "layer": option_values.text,
    "pool": option_values.choice("auto", "mean", "max", "cls", "flatten"),
    "batch_size": option_values.whole(1, 4096),
    "device": _device,
}
