"""From a file's schema and the user's wishes to FFCV pipelines."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from ffcv import transforms
from ffcv.pipeline import PipelineSpec
from ffcv.pipeline.operation import Operation

from converter.errors import UsageError
from converter.loaders import _arguments as arguments
from converter.loaders._ffcv.files import Files
from converter.loaders._ffcv.images import BorderPad, Framing, FramingDecoder, ToFloatImage
from converter.loaders._ffcv.operation import shared_with_training
from converter.loaders._ffcv.text import Texts
from converter.loaders._ffcv.values import ReadValues, StorageDecoder, follower, reader_of
from converter.schema import Field

_MOVING_PIXELS = (
    BorderPad,
    transforms.RandomHorizontalFlip,
    transforms.RandomResizedCrop,
    transforms.RandomTranslate,
)


def build(
    files: Files,
    *,
    size: arguments.Size,
    fit: str,
    fields: Sequence[str] | None,
    tokenizer: Any,
    max_tokens: int | None,
    drop_text: float,
    seed: int,
    normalize: arguments.Normalize,
    flip: bool | float,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    crop_ratio: float,
    device: Any,
    operations: Sequence[Any] | Mapping[str, Sequence[Any]] | None,
) -> dict[str, Any]:
    seed = arguments.checked_whole("seed", seed, 0)
    device = _checked_device(device)
    framing = _framing(fit, flip, scale, ratio, crop_ratio, seed)
    texts = Texts(files, fields, tokenizer, max_tokens, drop_text, seed)
    extra = _operations_by_field(operations, texts.fields)

    def decoder_of(image: Field) -> FramingDecoder:
        decoder = FramingDecoder(replace(framing, size=_canvas_size(files, image, size)), image.name)
        decoder.accept_globals(files.cells(image.name), None)
        return decoder

    specs = {}
    for field in texts.fields:
        native, functions = _split_operations(field, extra.get(field.name, ()))
        if field.type == "image":
            decoder, steps = decoder_of(field), [*native, ToFloatImage(normalize, device)]
        else:
            read = texts.reader(field) or reader_of(files, field)
            if image := arguments.leading_image(files.schema, field):
                _check_followable(field, extra.get(image.name, ()))
                read = follower(read, field, decoder_of(image))
            decoder, steps = StorageDecoder(), [ReadValues(read, device)]
        # A Loader takes the decoder out of a plain list, which then fails in the next Loader.
        name = files.stored_names[field.name]
        specs[name] = PipelineSpec(name, decoder, [*steps, *functions])
    return _in_order(specs, list(files.stored_names.values()))


def _in_order(specs: dict[str, Any], stored: list[str]) -> dict[str, Any]:
    """A Loader yields stored names in the file's order, then other names in the given order."""
    if list(specs) != [name for name in stored if name in specs]:
        # A stored name has at most 16 characters, so these are none.
        specs = {f"{name}, in the order of fields": spec for name, spec in specs.items()}
    return dict.fromkeys(stored) | specs


def _framing(fit: str, flip: bool | float, scale: Any, ratio: Any, crop_ratio: float, seed: int) -> Framing:
    arguments.checked_choice("fit", fit, (*arguments.FITS, "random"))
    chance = 0.5 * flip if isinstance(flip, bool) else arguments.checked_share("flip", flip)
    if arguments.checked_share("crop_ratio", crop_ratio) < 0.01 or (crop_ratio != 1 and fit != "crop"):
        raise UsageError('crop_ratio needs fit="crop" and a number from 0.01 to 1, such as 224 / 256.')
    bounds = (*_checked_range("scale", scale, 1), *_checked_range("ratio", ratio, 1000))
    return Framing((1, 1), fit, float(crop_ratio), bounds if fit == "random" else (), chance, seed)


def _checked_range(name: str, value: Any, limit: float) -> tuple[float, float]:
    try:
        least, most = map(float, value)
    except (TypeError, ValueError):
        least = most = math.nan
    if not 0 < least <= most <= limit:
        raise UsageError(f"{name} cannot be {value!r}: give (least, most), above 0 and at most {limit}.")
    return least, most


def _checked_device(device: Any) -> torch.device:
    try:
        return torch.empty(0, device=device if device is not None else "cpu").device
    except (RuntimeError, TypeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"device cannot be {device!r}: {cause}") from None


def _canvas_size(files: Files, image: Field, size: arguments.Size) -> tuple[int, int]:
    if size is not None:
        return arguments.checked_size(size)
    heights, widths = (files.cells(image.name)[side] for side in ("height", "width"))
    if not len(heights):
        return 1, 1
    if heights.min() != heights.max() or widths.min() != widths.max():
        raise UsageError(
            f"The images in {image.name!r} differ in size ({heights.min()} to {heights.max()} high, "
            f"{widths.min()} to {widths.max()} wide), so they cannot be batched as they are. Give size=."
        )
    return int(heights[0]), int(widths[0])


def _operations_by_field(operations: Any, fields: list[Field]) -> dict[str, Sequence[Any]]:
    if not operations:
        return {}
    if not isinstance(operations, Mapping):
        images = [field.name for field in fields if field.type == "image"]
        if not images:
            raise UsageError(
                "A list of operations is for the image, and none is loaded. Give a dict by field."
            )
        operations = {images[0]: operations}
    names = [field.name for field in fields]
    for name in operations:
        if name not in names:
            raise UsageError(f"operations names {name!r}, which is not loaded. Choose from: {names}.")
    return {name: each if isinstance(each, (list, tuple)) else [each] for name, each in operations.items()}


def _split_operations(field: Field, operations: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """FFCV's own kind, which works on uint8 images, and the functions that then take the finished item."""
    native: list[Any] = []
    functions: list[Any] = []
    for operation in operations:
        if isinstance(operation, Operation) and field.type == "image" and not functions:
            native.append(_Guarded(operation))
        elif callable(operation) and not isinstance(operation, type):
            functions.append(_Apply(operation))
        else:
            raise UsageError(
                f"The operations of {field.name!r} cannot hold {operation!r} there. Give FFCV operations "
                "first and for images only, then torch modules or functions."
            )
    return native, functions


def _check_followable(field: Field, image_operations: Sequence[Any]) -> None:
    for operation in image_operations:
        if isinstance(operation, _MOVING_PIXELS):
            raise UsageError(
                f"{field.name!r} cannot follow its image through {type(operation).__name__}. "
                "Use size=, fit= and flip=, which it follows."
            )


class _Apply(Operation):  # type: ignore[misc]
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self._function = function

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        return previous_state, None

    def generate_code(self) -> Callable[..., Any]:
        def apply(item: Any, _: Any) -> Any:
            result = self._function(item)
            return shared_with_training(result) if isinstance(result, torch.Tensor) else result

        return apply


class _Guarded:
    """A user's operation, refused where FFCV would spin for ever: compiled code after Python code."""

    def __init__(self, operation: Any) -> None:
        self._operation = operation

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_operation"), name)

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        state, memory = self._operation.declare_state_and_memory(previous_state)
        if state.jit_mode and not previous_state.jit_mode:
            raise UsageError(
                f"FFCV cannot run the compiled {type(self._operation).__name__} after an operation that "
                "sets jit_mode=False. Put the compiled operations first."
            )
        return state, memory
