"""Making the plans of a feature extraction."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from converter.errors import DataError, UsageError
from converter.features.extractor import Extractor
from converter.features.settings import Settings
from converter.features.step import FeatureStep
from converter.format_table import writer_class
from converter.jobs.plan import Plan, Recipe
from converter.options import Options, flag
from converter.views import open_view, view_splits

_FOR_STORED_IMAGES = ("max_side", "min_side", "size", "image_format", "quality", "reencode", "jpeg_share")


@dataclass(frozen=True)
class _PlanWithCode(Plan):
    """Work is resumed only while the user's own code still gives the same vector for a test picture."""

    behaviour: str = ""

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"about": self.step.about | {"behaviour": self.behaviour}}


class Planner:
    """Loads the model when the first plan needs it, and shares it among splits."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.cleanup = ExitStack()
        self.recipe = Recipe("features", settings.to_json(), self._make)

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor(self._settings, self.cleanup)

    def _make(
        self,
        origins: list[Any],
        dest: str,
        options: Options,
        *,
        listing: bytes | None = None,
        scratch: str | None = None,
    ) -> Plan:
        kind = writer_class(dest, options.to)
        self._check_images(kind.format, options)
        # A mistyped SOURCE shows before the model is downloaded, and a wrong model before a long scan.
        if listing is None and all(isinstance(origin, str) for origin in origins):
            view_splits(origins, options)
        extractor = self.extractor
        source = open_view(origins, options, listing=listing, scratch=scratch)
        if source.length == 0:
            raise DataError("The source has no samples. Check the path and the options that choose samples.")
        step = FeatureStep(source.schema, options, kind.encodings, extractor, self._settings.keep_images)
        parts = (source, step, kind(step.schema), dest, options)
        if self._settings.holds_code:
            return _PlanWithCode(*parts, forkable=False, behaviour=extractor.behaviour)
        return Plan(*parts, forkable=False)

    def _check_images(self, target: str, options: Options) -> None:
        if self._settings.keep_images and target == "npy":
            raise UsageError(
                "A .npy holds no images. Leave out --keep-images, or write .beton, .rec or .parquet."
            )
        given = [flag(name) for name in _FOR_STORED_IMAGES if name in options.to_json()]
        if given and not self._settings.keep_images:
            raise UsageError(
                f"{given[0]} applies to stored images, and none is stored without --keep-images. "
                "The size that the model sees is --input-size."
            )


def restore_recipe(settings: dict[str, Any]) -> Recipe:
    return Planner(Settings.parse(settings)).recipe
