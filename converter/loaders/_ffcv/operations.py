"""A user's `operations`: FFCV's kind on the arrays of a batch, then functions on the finished item."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ffcv import transforms
from ffcv.pipeline.graph import INITIAL_STATE
from ffcv.pipeline.operation import Operation

from converter.errors import UsageError
from converter.loaders._ffcv.compiling import compiled
from converter.loaders._ffcv.files import BetonFiles
from converter.loaders._operations import Operations
from converter.schema.batches import Indices
from converter.schema.fields import Field

_Step = Callable[[Any, Indices], Any]


class FfcvOperations(Operations):
    def __init__(self, files: BetonFiles, field: Field, operations: Sequence[Any]) -> None:
        self._files, self._field = files, field
        self.native: list[Any] = []
        self._steps: dict[tuple[Any, ...], list[_Step]] = {}
        functions: list[Any] = []
        takes_native = field.type == "image" or field.kind.scalar
        for operation in operations:
            if isinstance(operation, transforms.MixupToOneHot):
                functions.append(_OneHot(operation.num_classes))
            elif isinstance(operation, Operation) and takes_native and not functions:
                self.native.append(operation)
            else:
                functions.append(operation)
        super().__init__(field, functions)

    def checked_canvas(self, size: tuple[int, int]) -> tuple[int, int]:
        """The size that the FFCV operations make of a canvas. They must leave it uint8."""
        state = replace(INITIAL_STATE, shape=(*size, 3))
        for *_, after, _ in self._declared(state):
            state = after
        if not holds_pixels(state):
            raise UsageError(
                "FFCV operations in `operations` must give uint8 images. Leave out NormalizeImage, ToTensor, "
                "ToTorchImage and ToDevice, and use normalize= and device= instead."
            )
        return int(state.shape[0]), int(state.shape[1])

    def forget_code(self) -> None:
        self._steps = {}

    def run_native(self, values: Any, indices: Indices) -> Any:
        if not self.native:
            return values
        # FFCV's operations take a number as a row of one.
        is_scalar = values.ndim == 1
        values = values[:, None].copy() if is_scalar else values
        key = (values.shape[1:], values.dtype)
        if key not in self._steps:
            declared = self._declared(replace(INITIAL_STATE, shape=values.shape[1:], dtype=values.dtype))
            self._steps[key] = [_step(*each) for each in declared]
        for step in self._steps[key]:
            values = step(values, indices)
        return values[:, 0] if is_scalar and values.shape[1:] == (1,) else values

    def _declared(self, state: Any) -> Iterator[tuple[Any, Any, Any, Any]]:
        """Each operation, the states before and after it, and the memory that it asks for."""
        for operation in self.native:
            operation.accept_field(self._files.handler(self._field.name))
            operation.accept_globals(self._files.cells(self._field.name), None)
            after, memory = operation.declare_state_and_memory(state)
            if after.jit_mode and not state.jit_mode:
                raise UsageError(
                    f"FFCV cannot run the compiled {type(operation).__name__} after an operation that "
                    "sets jit_mode=False. Put the compiled operations first."
                )
            yield operation, state, after, memory
            state = after


def _step(operation: Any, before: Any, after: Any, memory: Any) -> _Step:
    """An operation, called as FFCV's own pipeline calls it."""
    code, fill_shared = operation.generate_code(), operation.generate_code_for_shared_state()
    takes_indices, shared_memory = (
        getattr(code, "with_indices", False),
        operation.declare_shared_memory(before),
    )
    if after.jit_mode:
        code, fill_shared = compiled(code), fill_shared and compiled(fill_shared)

    def run(values: Any, indices: Indices) -> Any:
        arguments = [values, _allocated(memory, len(indices))]
        if takes_indices:
            arguments.append(indices)
        if fill_shared:
            arguments.append(_allocated(shared_memory, len(indices)))
            fill_shared(arguments[-1])
        return code(*arguments)

    return run


def _allocated(query: Any, count: int) -> Any:
    if query is None:
        return None
    if isinstance(query, Sequence):
        return tuple(_allocated(each, count) for each in query)
    shape = (count, *map(int, query.shape))
    if isinstance(query.dtype, torch.dtype):
        return torch.empty(shape, dtype=query.dtype, device=query.device)
    return np.empty(shape, query.dtype)


class _OneHot:
    """Stands in for FFCV's MixupToOneHot, whose rows do not sum to 1 where both labels are the same."""

    def __init__(self, classes: int) -> None:
        self._classes = classes

    def __call__(self, mixed: torch.Tensor) -> torch.Tensor:
        if mixed.shape[1:] != (3,):
            raise UsageError("MixupToOneHot takes what LabelMixup gives. Put that before it, or use mixup=.")
        weights = torch.stack([mixed[:, 2], 1 - mixed[:, 2]], dim=1)
        return mixed.new_zeros(len(mixed), self._classes).scatter_add_(1, mixed[:, :2].long(), weights)


def holds_pixels(state: Any) -> bool:
    is_bytes = not isinstance(state.dtype, torch.dtype) and np.dtype(state.dtype) == np.uint8
    return is_bytes and len(state.shape) == 3 and state.shape[2] == 3
