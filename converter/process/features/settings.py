"""The table of the options of feature extraction, beside those that it shares with a conversion."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, NamedTuple

from converter.errors import UsageError
from converter.options import flag
from converter.options import values as kinds
from converter.options.values import ValueKind

Triple = tuple[float, float, float]


class Setting(NamedTuple):
    kind: ValueKind
    metavar: str | None
    """None if it has no flag."""
    help: str


def _setting(default: Any, kind: ValueKind, metavar: str | None, help: str) -> Any:
    return field(default=default, metadata={"setting": Setting(kind, metavar, help)})


def _path(value: Any) -> str:
    return os.path.expanduser(kinds.text(value))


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


_NUMBERS = "float | str | Sequence[float]"


# fmt: off
@dataclass(frozen=True)
class FeatureSettings:
    """Checked values. Build one with `FeatureSettings.parse`; docs/commands.md describes each."""

    model: Any = _setting(MISSING, ValueKind(_model, "Any"), "NAME_OR_PATH", "The pretrained model.")

    layer: str | None = _setting(
        None, kinds.NAME, "NAME", "An inner output; a wrong name lists them. Default: the pooled embedding.")
    pool: str = _setting(
        "auto", kinds.one_of("auto", "mean", "max", "cls", "flatten", "none"),
        "auto|mean|max|cls|flatten|none",
        "How a map or a row of tokens becomes one vector. With none it keeps its shape.")
    l2: bool = _setting(False, kinds.SWITCH, "", "Scale each vector to length 1.")
    float16: bool = _setting(False, kinds.SWITCH, "", "Store the vectors as float16.")
    keep_images: bool = _setting(
        False, kinds.SWITCH, "", "Store the images too. --size and the like apply to these.")

    batch_size: int | None = _setting(
        None, kinds.number_from(1, 4096), "N", "Images in each forward pass. Default: to suit the device.")
    device: str = _setting(
        "auto", ValueKind(_device, "str"), "auto|cpu|cuda[:N]|mps", "Default: a GPU when there is one.")

    input_size: tuple[int, int] | None = _setting(
        None, kinds.SIZE, "HxW", "The size that the model sees. Default: its own.")
    crop_share: float | None = _setting(
        None, ValueKind(_above_zero(kinds.share), "float", float), "P",
        "The share of the resized image that the centre crop keeps.")
    mean: Triple | None = _setting(
        None, ValueKind(_mean, _NUMBERS), "R,G,B", "Subtracted from the pixels. Default: the model's own.")
    std: Triple | None = _setting(
        None, ValueKind(_above_zero(_triple), _NUMBERS), "R,G,B",
        "Divides the pixels then. Default: the model's own.")
    preprocess: Callable[[Any], Any] | None = _setting(
        None, ValueKind(_function, "Callable[[Any], Any]"), None,
        "A function from an upright RGB PIL image to one input of the model.")

    weights: str | None = _setting(
        None, ValueKind(_path, kinds.PATH.annotation), "FILE", "The .params file of a Gluon model.")
    trust_remote_code: bool = _setting(
        False, kinds.SWITCH, "", "Run the code that comes with a Hugging Face model.")
    allow_pickle: bool = _setting(
        False, kinds.SWITCH, "", "Load a Hugging Face model that has no safetensors.")
    # fmt: on

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> FeatureSettings:
        """Check keywords as users give them. None stands for the default."""
        values = {}
        for name, value in given.items():
            if value is not None:
                try:
                    values[name] = SETTINGS[name].kind.parse(value)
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
        plain = {name: getattr(self, name) for name in SETTINGS}
        for name in ("model", "weights"):
            path = plain[name]
            if path and (os.path.exists(path) or os.path.exists(f"{path}-symbol.json")):
                plain[name] = os.path.abspath(path)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in plain.items()}


SETTINGS: dict[str, Setting] = {each.name: each.metadata["setting"] for each in fields(FeatureSettings)}
KEYWORDS = tuple(name for name in SETTINGS if name != "model")
"""Those that `extract_features` takes as keywords."""
