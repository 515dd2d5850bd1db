"""`converter.extract_features`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from typing_extensions import Unpack

from converter.dataset.view import as_origins
from converter.errors import printable
from converter.jobs.convert import run
from converter.jobs.extraction import Extraction
from converter.jobs.plan import PlanFactory
from converter.jobs.report import Report
from converter.options import OPTIONS, Options, listing_options
from converter.options.keywords import FeatureKeywords
from converter.process.features.settings import KEYWORDS, SETTINGS, FeatureSettings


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


@listing_options(
    tuple(OPTIONS),
    "",
    "The model and its vectors:",
    *(f"  {name}={getattr(FeatureSettings, name)!r}: {SETTINGS[name].help}" for name in KEYWORDS),
)
def extract_features(
    source: Any, dest: str | os.PathLike[str], model: Any, **options: Unpack[FeatureKeywords]
) -> FeatureReport:
    """Write one vector for each image of `source` to `dest`: a .npy, .parquet, .beton or .rec.

    `model` is a Hugging Face name or folder, an ONNX file, an exported Gluon model or model-zoo name, a
    `torch.nn.Module`, a Gluon block, or a function from a float32 NCHW array to an array with a row for
    each image. Each option of `converter features` is a keyword: `layer="encoder.stages.2"`, `l2=True`,
    `on_error="skip"`.
    """
    shared = dict(options)
    own = {name: shared.pop(name) for name in KEYWORDS if name in shared}
    extraction = Extraction(FeatureSettings.parse(own | {"model": model}))
    with extraction.cleanup:
        parsed = Options.parse(shared)
        origins = as_origins(source, parsed.map is not None)
        report = run(origins, os.fsdecode(dest), parsed, PlanFactory.of_features(extraction))
        return FeatureReport(
            **vars(report), model=extraction.extractor.to_json(), summary=extraction.extractor.summary()
        )
