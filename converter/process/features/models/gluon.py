"""A Gluon block, an exported Gluon model, or a model from Gluon's zoo."""

from __future__ import annotations

import glob
import json
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from converter.errors import ConverterError, UsageError, require
from converter.process.features.models.base import HEAD, Model, briefly, no_such_device, no_such_layer
from converter.process.features.preprocessing import Floats, StandardPreprocessing, as_floats
from converter.process.features.processors import beside
from converter.process.features.settings import FeatureSettings

_SYMBOL = "-symbol.json"
_SOFTMAXES = ("SoftmaxOutput", "SoftmaxActivation", "softmax", "log_softmax")
_WHOLE = "output"
_MXNET = threading.Lock()
"""A Dask worker may run several parts, each with a model of its own, in one process."""


class _BlockReached(BaseException):
    """Carries a block's output out of the forward pass."""


class GluonModel(Model):
    """Never concurrent, since mxnet is not thread-safe."""

    backend = "gluon"

    def __init__(self, mx: Any, settings: FeatureSettings, cleanup: ExitStack) -> None:
        self._mx, self._hooked = mx, False
        self._context = self._choose_context(settings.device)
        model = settings.model
        if not isinstance(model, str):
            self.name = type(model).__name__
            self._adopt(model, settings, cleanup)
            self.preprocess_as(settings, None)
        elif symbol_file := _symbol_file(model):
            self.name = symbol_file.name.removesuffix(_SYMBOL)
            self._read_export(symbol_file, settings)
            self.preprocess_as(settings, beside(symbol_file, settings))
        else:
            self.name = model.lower()
            self._adopt(self._from_zoo(settings.weights), settings, cleanup)
            steps = StandardPreprocessing(origin="Gluon's model zoo")
            self.preprocess_as(settings, steps.with_size((299, 299)) if "inception" in self.name else steps)
            if not self._hooked:
                self._block.hybridize(static_alloc=True)
        self.device = "cpu" if self._context.device_type == "cpu" else f"cuda:{self._context.device_id}"

    def _choose_context(self, device: str) -> Any:
        number = int(device.partition(":")[2] or 0)
        if device not in ("cpu", "mps") and number < self._mx.context.num_gpus():
            return self._mx.gpu(number)
        if device not in ("auto", "cpu"):
            raise no_such_device(device, "mxnet")
        return self._mx.cpu()

    def _from_zoo(self, weights: str | None) -> Any:
        get_model = self._mx.gluon.model_zoo.vision.get_model
        try:
            block = get_model(self.name)
        except ValueError as error:
            names = ", ".join(re.findall(r"\t(\S+)", str(error)))
            raise UsageError(
                f"There is no model {self.name}, here or in Gluon's zoo, which has: {names}."
            ) from None
        try:
            if weights is None:
                root = Path(self._mx.base.data_dir(), "models")
                # mxnet reports a download on standard output, which --json needs for itself.
                with redirect_stdout(sys.stderr):
                    return get_model(self.name, pretrained=True, ctx=self._context, root=str(root))
            # Fine-tuned weights have their own number of classes.
            saved = self._mx.nd.load(weights)
            heads = [saved[name] for name in saved if re.fullmatch(r"output\.(\d+\.)?weight", name)]
            block = get_model(self.name, classes=heads[0].shape[0]) if heads else block
            block.load_parameters(weights, ctx=self._context)
        except Exception as error:
            if weights:
                raise ConverterError(
                    f"{weights} holds no weights for {self.name}: {briefly(error)}."
                ) from error
            raise ConverterError(
                f"The weights of {self.name} cannot be downloaded ({briefly(error)}). Check the network, "
                "or give a .params file as --weights."
            ) from error
        return block

    def _adopt(self, block: Any, settings: FeatureSettings, cleanup: ExitStack) -> None:
        try:
            values = [each.list_data()[0] for each in block.collect_params().values()]
        except self._mx.gluon.parameter.DeferredInitializationError:
            values = []
        except RuntimeError as error:
            raise UsageError(f"{self.name} has no weights yet. Load its parameters first.") from error
        self._note_weights(values)
        if values and settings.device != "auto" and values[0].context != self._context:
            raise UsageError(
                f"{self.name} lies on {values[0].context}. Move it with reset_ctx, or leave out device."
            )
        self._context = values[0].context if values else self._context

        layers = dict(_children(block))
        self.layer = settings.layer or ("features" if "features" in layers else _WHOLE)
        if self.layer not in (*layers, _WHOLE):
            raise no_such_layer(self.layer, self.name, [*layers, _WHOLE])
        self._block = block
        if self.layer == "features" and type(block).__module__.startswith("mxnet.gluon.model_zoo"):
            self._block = block.features
        elif self.layer != _WHOLE:
            self._hooked = True
            cleanup.callback(layers[self.layer].register_forward_hook(_leave_with_output).detach)
            # A hybridised block runs as one graph, in which no hook is called.
            for part in (block, *layers.values()):
                if getattr(part, "_active", False):
                    cleanup.callback(setattr, part, "_active", True)
                    part._active = False

    def _read_export(self, symbol_file: Path, settings: FeatureSettings) -> None:
        mx, params_file = self._mx, _params_file(symbol_file, settings)
        try:
            graph = mx.sym.load(str(symbol_file))
            values = {re.sub("^(arg|aux):", "", key): value for key, value in mx.nd.load(params_file).items()}
        except Exception as error:
            raise ConverterError(
                f"{symbol_file} and {params_file} cannot be loaded: {briefly(error)}. Export them again."
            ) from error
        inner, variables = graph.get_internals(), set(graph.list_inputs())
        names = [name for name in inner.list_outputs() if name not in variables]
        wanted = settings.layer or self._before_head(json.loads(graph.tojson()))
        found = [name for name in names if name in (wanted, f"{wanted}_output", f"{wanted}_output0")]
        if not found:
            raise no_such_layer(wanted, self.name, (name.removesuffix("_output") for name in names))
        self.layer, output = found[-1].removesuffix("_output"), inner[found[-1]]
        inputs = [name for name in output.list_inputs() if name not in values]
        if len(inputs) != 1:
            raise UsageError(
                f"{params_file} does not fit {symbol_file}: it lacks {', '.join(inputs[1:4])}. "
                "Give the right file as --weights."
            )
        self._note_weights([values[name] for name in output.list_inputs() if name in values])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Cannot decide type")
            self._block = mx.gluon.SymbolBlock(output, mx.sym.var(inputs[0]))
        self._block.collect_params().load_dict(
            values, self._context, ignore_extra=True, cast_dtype=True, dtype_source="saved"
        )

    def _before_head(self, graph: dict[str, Any]) -> str:
        """The node that feeds the classifier, or the last node if there is none."""
        nodes = graph["nodes"]
        node = last = nodes[graph["heads"][0][0]]
        while node["op"] in (*_SOFTMAXES, "Flatten", "Reshape"):
            node = nodes[node["inputs"][0][0]]
        is_head = node["op"] in ("FullyConnected", "Convolution") and (
            HEAD.search(node["name"]) or last["op"] in _SOFTMAXES
        )
        if not is_head:
            # SqueezeNet's classifier is a convolution that is activated and pooled.
            while node["op"] in ("Pooling", "Activation"):
                node = nodes[node["inputs"][0][0]]
            if node["op"] in ("FullyConnected", "Convolution"):
                self.doubt_the_output()
        before = nodes[node["inputs"][0][0]] if is_head else last
        return str((last if before["op"] == "null" else before)["name"])

    def _note_weights(self, values: list[Any]) -> None:
        checksum = xxhash.xxh3_128()
        for value in values:
            checksum.update(value.asnumpy().tobytes())
        self.weights = checksum.hexdigest() if values else None
        self._dtype = "float16" if values and values[0].dtype == np.float16 else "float32"

    def __call__(self, images: Floats) -> Floats:
        with _MXNET:
            return self._forward(images)

    def _forward(self, images: Floats) -> Floats:
        batch = self._mx.nd.array(np.ascontiguousarray(images), ctx=self._context, dtype=self._dtype)
        try:
            output = self._block(batch)
            if self._hooked:
                raise UsageError(f"{self.name} never computes {self.layer}. Choose another --layer.")
        except _BlockReached as reached:
            output = reached.args[0]
        return as_floats(output[0] if isinstance(output, (list, tuple)) else output)


def _leave_with_output(block: Any, inputs: Any, output: Any) -> None:
    raise _BlockReached(output)


def _children(block: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, child in block._children.items():
        yield prefix + name, child
        yield from _children(child, f"{prefix}{name}.")


def _symbol_file(model: str) -> Path | None:
    """From that file's own name, from the prefix that `export` took, or from the weights' name."""
    path = Path(re.sub(r"(-symbol\.json|(-\d+)?\.params)$", "", model) + _SYMBOL)
    if model.endswith(".params") and not path.is_file():
        raise UsageError(
            f"{model} holds weights alone, and {path} is missing. For a model of Gluon's zoo, "
            f"give --model NAME --weights {model}."
        )
    return path if path.is_file() else None


def _params_file(symbol_file: Path, settings: FeatureSettings) -> str:
    if settings.weights or settings.model.endswith(".params"):
        return str(settings.weights or settings.model)
    prefix = str(symbol_file).removesuffix(_SYMBOL)
    own = re.compile(re.escape(prefix) + r"(-\d+)?\.params")
    found = sorted(filter(own.fullmatch, glob.glob(glob.escape(prefix) + "*.params")))
    if len(found) != 1:
        state = f"has several: {', '.join(found)}" if found else f"has no {prefix}-0000.params beside it"
        raise UsageError(f"{symbol_file} needs one file of weights, and {state}. Name it with --weights.")
    return found[0]


def load(settings: FeatureSettings, cleanup: ExitStack) -> Model:
    from converter.process import numpy_bool  # noqa: F401 (it makes mxnet importable)

    with _MXNET:
        return GluonModel(require("mxnet", "gluon", "A Gluon model"), settings, cleanup)
