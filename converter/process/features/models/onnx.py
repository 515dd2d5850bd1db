"""An ONNX file, run by onnxruntime."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from converter.errors import ConverterError, UsageError, require
from converter.process.features.models.base import (
    EMBEDDINGS,
    HEAD,
    Model,
    briefly,
    checksum_of_files,
    no_such_device,
    no_such_layer,
)
from converter.process.features.preprocessing import Floats, StandardPreprocessing, as_floats
from converter.process.features.processors import beside
from converter.process.features.settings import FeatureSettings

_DTYPES = {
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    "tensor(double)": "float64",
    "tensor(uint8)": "uint8",
}
_AFTER_HEAD = frozenset(
    {"Softmax", "LogSoftmax", "Sigmoid", "Identity", "Flatten", "Reshape", "Squeeze", "Add"}
)
_CUDA = "CUDAExecutionProvider"


class OnnxModel(Model):
    backend = "onnxruntime"

    def __init__(self, settings: FeatureSettings) -> None:
        runtime = require("onnxruntime", "onnx", "An ONNX model")
        onnx = require("onnx", "onnx", "An ONNX model")
        path = Path(settings.model)
        self.name = path.name
        try:
            proto = onnx.load(path, load_external_data=False)
            self.layer = self._choose_layer(proto.graph, settings)
            if self.layer not in [output.name for output in proto.graph.output]:
                proto.graph.output.add().name = self.layer
            # The runtime refuses files of weights that lie outside the model's folder, so it goes first.
            self._session = self._start(runtime, proto.SerializeToString(), path, settings.device)
            self.weights = checksum_of_files(
                [path, *(path.parent / name for name in _weight_files(proto.graph))]
            )
        except ConverterError:
            raise
        except Exception as error:
            raise ConverterError(
                f"{path} cannot be loaded: {briefly(error)}. Export or copy it again."
            ) from error
        self._read_input(path, settings)

    def _choose_layer(self, graph: Any, settings: FeatureSettings) -> str:
        outputs: list[str] = [output.name for output in graph.output]
        makers = {
            name: node for node in graph.node if node.op_type != "Constant" for name in node.output if name
        }
        if settings.layer:
            if settings.layer not in makers:
                raise no_such_layer(settings.layer, self.name, [*outputs, *makers])
            return settings.layer
        wanted = EMBEDDINGS if settings.pool == "auto" else ("last_hidden_state", *EMBEDDINGS)
        return next((name for name in wanted if name in outputs), None) or self._before_head(
            outputs[0], makers
        )

    def _before_head(self, output: str, makers: dict[str, Any]) -> str:
        """The input of the last linear layer if its names or a softmax show a classifier, else `output`."""
        name, words = output, [output]
        while (node := makers.get(name)) and node.op_type in _AFTER_HEAD:
            words += [node.name, "probs" * ("Softmax" in node.op_type)]
            name = next((each for each in node.input if each in makers), "")
        if node and node.op_type in ("Gemm", "MatMul") and node.input[0] in makers:
            words += [node.name, *node.input[1:]]
            if HEAD.search(" ".join(words).lower()):
                return str(node.input[0])
            self.doubt_the_output()
        return output

    def _start(self, runtime: Any, model: bytes, path: Path, device: str) -> Any:
        on_gpu = device != "cpu" and device != "mps" and _CUDA in runtime.get_available_providers()
        number = int(device.partition(":")[2] or 0)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(path.absolute().parent)
        )
        providers = [(_CUDA, {"device_id": number})] * on_gpu + [("CPUExecutionProvider", {})]
        session = runtime.InferenceSession(model, options, providers=providers)
        if _CUDA in session.get_providers():
            self.device = f"cuda:{number}"
        elif device not in ("auto", "cpu"):
            raise no_such_device(device, "onnxruntime")
        self.concurrent = self.device == "cpu"
        return session

    def _read_input(self, path: Path, settings: FeatureSettings) -> None:
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _DTYPES:
            taken = ", ".join(f"{each.name} {each.type} {each.shape}" for each in inputs)
            raise UsageError(
                f"{self.name} takes {taken}, not one batch of images. Export its vision part alone."
            )
        self._input, self._dtype = inputs[0].name, _DTYPES[inputs[0].type]
        shape = [side if isinstance(side, int) and side > 0 else 0 for side in inputs[0].shape]
        self._fixed_batch = shape[0]
        self._channels_last = shape[3] == 3 and shape[1] != 3
        height, width = shape[1:3] if self._channels_last else shape[2:]
        own, assumed = beside(path, settings), StandardPreprocessing()
        if height and width:
            assumed = assumed.with_size((height, width))
        if self._dtype == "uint8":
            # Such a model normalises for itself.
            own = replace(own or assumed, scale=1.0, mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0))
        self.preprocess_as(settings, own, assumed)

    def __call__(self, images: Floats) -> Floats:
        size = self._fixed_batch or len(images)
        parts = [self._run(images[start : start + size], size) for start in range(0, len(images), size)]
        return np.concatenate(parts)

    def _run(self, images: Floats, size: int) -> Floats:
        count = len(images)
        if count < size:
            images = images[np.arange(size) % count]
        batch = np.ascontiguousarray(
            images.transpose(0, 2, 3, 1) if self._channels_last else images, self._dtype
        )
        output = as_floats(self._session.run([self.layer], {self._input: batch})[0])
        return output[:count] if len(output) == size else output


def _weight_files(graph: Any) -> list[str]:
    entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def load(settings: FeatureSettings, cleanup: ExitStack) -> Model:
    return OnnxModel(settings)
