"""Convert vision datasets to FFCV `.beton` and Gluon-ready `.rec`, and read them back."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from converter._version import __version__
from converter.errors import ConverterError, DataError, OutputError, SampleError, UsageError

if TYPE_CHECKING:
    from converter.dataset.dataset import Dataset, open
    from converter.jobs.cluster.assembling import assemble
    from converter.jobs.cluster.job_file import read_job_file
    from converter.jobs.cluster.planning import plan
    from converter.jobs.cluster.status import JobStatus, status
    from converter.jobs.cluster.working import PartReport, work
    from converter.jobs.convert import convert
    from converter.jobs.extract_features import extract_features
    from converter.jobs.report import Report
    from converter.reports.audit import Audit, audit
    from converter.reports.doctor import Diagnosis, doctor
    from converter.reports.inspect import Inspection, inspect
    from converter.reports.preview import Preview, preview
    from converter.reports.verify import Verification, verify
    from converter.schema.fields import Field, Schema

# Imported on first use, so that `converter --help` does not wait for NumPy.
_HOMES = {
    "Audit": "converter.reports.audit",
    "Dataset": "converter.dataset.dataset",
    "Diagnosis": "converter.reports.doctor",
    "Field": "converter.schema.fields",
    "Inspection": "converter.reports.inspect",
    "JobStatus": "converter.jobs.cluster.status",
    "PartReport": "converter.jobs.cluster.working",
    "Preview": "converter.reports.preview",
    "Report": "converter.jobs.report",
    "Schema": "converter.schema.fields",
    "Verification": "converter.reports.verify",
    "assemble": "converter.jobs.cluster.assembling",
    "audit": "converter.reports.audit",
    "convert": "converter.jobs.convert",
    "doctor": "converter.reports.doctor",
    "extract_features": "converter.jobs.extract_features",
    "inspect": "converter.reports.inspect",
    "open": "converter.dataset.dataset",
    "plan": "converter.jobs.cluster.planning",
    "preview": "converter.reports.preview",
    "read_job_file": "converter.jobs.cluster.job_file",
    "status": "converter.jobs.cluster.status",
    "verify": "converter.reports.verify",
    "work": "converter.jobs.cluster.working",
}

__all__ = [
    "Audit",
    "ConverterError",
    "DataError",
    "Dataset",
    "Diagnosis",
    "Field",
    "Inspection",
    "JobStatus",
    "OutputError",
    "PartReport",
    "Preview",
    "Report",
    "SampleError",
    "Schema",
    "UsageError",
    "Verification",
    "__version__",
    "assemble",
    "audit",
    "convert",
    "doctor",
    "extract_features",
    "inspect",
    "open",
    "plan",
    "preview",
    "read_job_file",
    "status",
    "verify",
    "work",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'converter' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
