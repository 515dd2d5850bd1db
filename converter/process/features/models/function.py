"""Any function from a batch of images to a row for each."""

from contextlib import ExitStack

import numpy as np

from converter.errors import UsageError
from converter.process.features.models.base import Model
from converter.process.features.preprocessing import Floats, as_floats, name_of
from converter.process.features.settings import FeatureSettings


class FunctionModel(Model):
    backend = "function"
    layer = "output"

    def __init__(self, settings: FeatureSettings) -> None:
        if settings.layer not in (None, self.layer):
            raise UsageError("A function has no layers. Leave out layer, or pass the module itself.")
        self._function = settings.model
        self.name = name_of(settings.model)
        if settings.device != "auto":
            self.device = settings.device
        self.preprocess_as(settings, None)

    def __call__(self, images: Floats) -> Floats:
        return as_floats(self._function(np.ascontiguousarray(images)))


def load(settings: FeatureSettings, cleanup: ExitStack) -> Model:
    return FunctionModel(settings)
