"""A loaded model with all that is settled about it: preprocessing, layer, pooling, batches and threads."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.errors import ConverterError, SampleError, UsageError
from converter.process.features.models import load_model
from converter.process.features.models.base import briefly
from converter.process.features.pooling import Pooling
from converter.process.features.preprocessing import Floats, noise
from converter.process.features.settings import FeatureSettings
from converter.process.images.picture import WHITE
from converter.storage.cores import usable_cpus

_POOLING_WORDS = {"mean": "averaged", "max": "max-pooled", "cls": "its first token", "flatten": "flattened"}


class Extractor:
    """Turns preprocessed images into vectors. Any number of threads may call it.

    `cleanup` undoes what it did to the process and to a live model.
    """

    def __init__(self, settings: FeatureSettings, cleanup: ExitStack) -> None:
        self._settings = settings
        self.model = model = load_model(settings, cleanup)
        self.warnings = list(model.warnings)
        self.dtype = "float16" if settings.float16 else "float32"
        self._model_thread = None
        if model.concurrent:
            # A small batch on each core stays in its cache, and no core waits for another.
            batch_size, self.workers = 4, usable_cpus()
        else:
            self._model_thread = cleanup.enter_context(ThreadPoolExecutor(1, "converter-model"))
            # Where the model takes all cores, one worker decodes the next batch while the other waits for it.
            batch_size, self.workers = (16, 2) if model.device == "cpu" else (64, max(2, usable_cpus()))
        self.batch_size = settings.batch_size or batch_size
        self._try_out()

    def _try_out(self) -> None:
        """Find the features' shape, and any mismatch of model and settings, before work starts."""
        model = self.model
        try:
            image = model.preprocessing(noise(240, 320), WHITE)
        except SampleError as error:
            raise UsageError(f"On an ordinary RGB image, {error.cause}. Check preprocess.") from error
        try:
            outputs = self._run(np.stack([image, image]))
        except ConverterError:
            raise
        except Exception as error:
            remedy = "Check that it is a vision model, and --input-size and --layer."
            if model.backend == "function":
                remedy = "A function is given a NumPy array: convert it, or pass the module itself."
            raise UsageError(
                f"{model.name} cannot run on images of shape {image.shape}: {briefly(error)}. {remedy}"
            ) from error
        if outputs.shape[:1] != (2,) or not outputs.size:
            raise UsageError(
                f"For 2 images, {model.layer} of {model.name} has the shape {outputs.shape}, "
                "not a row for each."
            )
        self._pooling = Pooling.choose(self._settings.pool, outputs.shape[1:], model.layer)
        first, second = self._pooling(outputs)
        self.shape: tuple[int, ...] = first.shape
        self._check_pooling(outputs.shape[1:])
        if np.abs(first - second).max() > 0.01 * np.abs(first).max():
            self.warnings.append(
                f"{model.name} gives different vectors for one image. Is it in training mode?"
            )
        self.behaviour = xxhash.xxh3_64_hexdigest(first.tobytes())
        """Changes with the code of a live model, of which the weights say nothing."""

    def _check_pooling(self, unpooled: tuple[int, ...]) -> None:
        output = f"{self.model.layer} of {self.model.name} has the shape {unpooled}"
        if self._pooling.keeps_shape and self._settings.l2:
            raise UsageError(
                f"--l2 scales a vector, but {output}, which --pool none keeps. "
                "Leave out --l2, or give --pool flatten."
            )
        if self._settings.pool == "auto" and self._pooling.averages_to_few(self.shape):
            self.warnings.append(
                f"The layer {output}, and averaging leaves only {self.shape[0]} of its "
                f"{math.prod(unpooled):,} numbers. --pool none stores them all with their shape, as latents "
                "need. If the average is what you want, give --pool mean."
            )

    def _run(self, images: Floats) -> Floats:
        if self._model_thread:
            return self._model_thread.submit(self.model, images).result()
        return self.model(images)

    def __call__(self, images: Sequence[Floats]) -> NDArray[Any]:
        """The finished features of each preprocessed image."""
        vectors = np.empty((len(images), *self.shape), np.float32)
        rows_of_shape = defaultdict(list)
        for row, image in enumerate(images):
            rows_of_shape[image.shape].append(row)
        for rows in rows_of_shape.values():
            # A function may have made several images of each sample.
            for start in range(0, len(rows), self.batch_size):
                some = rows[start : start + self.batch_size]
                vectors[some] = self._pooled(np.stack([images[row] for row in some]))
        with np.errstate(all="ignore"):
            if self._settings.l2:
                lengths = np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
                vectors /= np.where(lengths == 0, 1, lengths)
            return vectors.astype(self.dtype, copy=False)

    def _pooled(self, images: Floats) -> Floats:
        name = self.model.name
        try:
            vectors = self._pooling(self._run(images))
        except Exception as error:
            raise ConverterError(
                f"{name} failed on a batch of shape {images.shape}: {briefly(error)}. "
                "If memory ran out, give a smaller --batch-size or fewer --workers."
            ) from error
        if vectors.shape != (len(images), *self.shape):
            raise ConverterError(
                f"{name} gave features of shape {vectors.shape} for {len(images)} images, not {self.shape} "
                "for each. Give the model inputs of one size, or choose a --layer and --pool that do not "
                "depend on the size."
            )
        return vectors

    def to_json(self) -> dict[str, Any]:
        """What decides the vectors, beyond rounding. It holds no path."""
        model = self.model
        return {
            "model": model.name,
            "backend": model.backend,
            **({"revision": model.revision} if model.revision else {}),
            "weights": model.weights,
            "layer": model.layer,
            "pool": self._pooling.kind,
            **({"shape": list(self.shape)} if self._pooling.keeps_shape else {}),
            "l2": self._settings.l2,
            "preprocessing": model.preprocessing.to_json(),
        }

    def summary(self) -> dict[str, str]:
        model = self.model
        vector = [model.layer]
        if self._pooling.keeps_shape:
            vector.append(f"not pooled, of shape {self.shape}")
        elif self._pooling.kind != "none":
            vector.append(_POOLING_WORDS[self._pooling.kind])
        if self._settings.l2:
            vector.append("L2-normalised")
        return {
            "model": f"{model.name} ({model.backend}) on {model.device}, in batches of {self.batch_size}",
            "input": str(model.preprocessing),
            "vector": ", ".join(vector),
        }
