"""What a feature extraction adds to the making of plans."""

from __future__ import annotations

from contextlib import ExitStack
from functools import cached_property
from typing import Any

from converter.dataset.view import view_splits
from converter.errors import UsageError
from converter.options import Options, flag
from converter.process.features.extractor import Extractor
from converter.process.features.settings import FeatureSettings
from converter.process.features.step import FeatureStep
from converter.schema.batches import ImageEncodings
from converter.schema.fields import Schema

_FOR_STORED_IMAGES = ("max_side", "min_side", "size", "image_format", "quality", "reencode", "jpeg_share")


class Extraction:
    """Makes the step of a feature extraction.

    Loads the model when the first plan needs it, and shares it among splits.
    """

    def __init__(self, settings: FeatureSettings) -> None:
        self.settings = settings
        self.cleanup = ExitStack()

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor(self.settings, self.cleanup)

    @property
    def behaviour(self) -> str | None:
        """A digest of what the user's own code makes of a test picture. None without such code."""
        return self.extractor.behaviour if self.settings.holds_code else None

    def load(self, origins: list[Any], target: str, options: Options, *, is_listed: bool) -> Extractor:
        """A mistyped SOURCE shows before the model is downloaded, and a wrong model before a long scan."""
        self._check_images(target, options)
        if not is_listed and all(isinstance(origin, str) for origin in origins):
            view_splits(origins, options)
        return self.extractor

    def step(self, schema: Schema, options: Options, encodings: ImageEncodings) -> FeatureStep:
        return FeatureStep(schema, options, encodings, self.extractor, self.settings.keep_images)

    def _check_images(self, target: str, options: Options) -> None:
        if self.settings.keep_images and target == "npy":
            raise UsageError(
                "A .npy holds no images. Leave out --keep-images, or write .beton, .rec or .parquet."
            )
        given = [flag(name) for name in _FOR_STORED_IMAGES if name in options.to_json()]
        if given and not self.settings.keep_images:
            raise UsageError(
                f"{given[0]} applies to stored images, and none is stored without --keep-images. "
                "The size that the model sees is --input-size."
            )
