"""Convert vision datasets to FFCV `.beton` and Gluon-ready `.rec`, and read them back."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from converter._version import __version__
from converter.errors import ConverterError, DataError, OutputError, SampleError, UsageError

if TYPE_CHECKING:
    from converter.dataset import Dataset, open
    from converter.features.extract import extract_features
    from converter.jobs.convert import convert
    from converter.jobs.report import Report
    from converter.reports.doctor import Diagnosis, doctor
    from converter.reports.inspect import Inspection, inspect
    from converter.reports.verify import Verification, verify
    from converter.schema import Field, Schema

# Imported on first use, so that `converter --help` does not wait for NumPy.
_HOMES = {
    "Dataset": "converter.dataset",
    "Diagnosis": "converter.reports.doctor",
    "Field": "converter.schema",
    "Inspection": "converter.reports.inspect",
    "Report": "converter.jobs.report",
    "Schema": "converter.schema",
    "Verification": "converter.reports.verify",
    "convert": "converter.jobs.convert",
    "doctor": "converter.reports.doctor",
    "extract_features": "converter.features.extract",
    "inspect": "converter.reports.inspect",
    "open": "converter.dataset",
    "verify": "converter.reports.verify",
}

__all__ = [
    "ConverterError",
    "DataError",
    "Dataset",
    "Diagnosis",
    "Field",
    "Inspection",
    "OutputError",
    "Report",
    "SampleError",
    "Schema",
    "UsageError",
    "Verification",
    "__version__",
    "convert",
    "doctor",
    "extract_features",
    "inspect",
    "open",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'converter' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
