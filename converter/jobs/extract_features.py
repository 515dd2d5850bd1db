"""`converter.extract_features`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from converter.errors import printable
from converter.features.extraction import Extraction
from converter.features.settings import KEYWORDS, Settings
from converter.jobs.convert import run
from converter.jobs.plan import Recipe
from converter.jobs.report import Report
from converter.options import Options
from converter.views import as_origins


@dataclass(frozen=True)
class FeatureReport(Report):
    model: Mapping[str, Any] = field(default_factory=dict)
    """The model and its preprocessing, as the manifest records them."""
    summary: Mapping[str, str] = field(default_factory=dict, repr=False)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"model": dict(self.model)}

    def __str__(self) -> str:
        lines = super().__str__().split("\n")
        headlines = len(self.outputs) or 1
        lines[headlines:headlines] = [printable(f"  {name:<9}{text}") for name, text in self.summary.items()]
        return "\n".join(lines)


def extract_features(source: Any, dest: str | os.PathLike[str], model: Any, **options: Any) -> FeatureReport:
    """Write one vector for each image of `source` to `dest`: a .npy, .parquet, .beton or .rec.

    `model` is a Hugging Face name or folder, an ONNX file, an exported Gluon model or model-zoo name, a
    `torch.nn.Module`, a Gluon block, or a function from a float32 NCHW array to an array with a row for
    each image. Each option of `converter features` is a keyword: `layer="encoder.stages.2"`, `l2=True`,
    `on_error="skip"`. docs/features.md lists them.
    """
    own = {name: options.pop(name) for name in KEYWORDS if name in options}
    extraction = Extraction(Settings.parse(own | {"model": model}))
    with extraction.cleanup:
        report = run(
            as_origins(source), os.fsdecode(dest), Options.parse(options), Recipe.of_features(extraction)
        )
        return FeatureReport(
            **vars(report), model=extraction.extractor.to_json(), summary=extraction.extractor.summary()
        )
