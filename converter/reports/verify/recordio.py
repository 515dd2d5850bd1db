"""What a `.rec` and its side files must be for Gluon to read them correctly."""

from __future__ import annotations

from collections import Counter

from converter import storage
from converter.readers.recordio import RecordIOSource
from converter.reports.verify.checks import NO_CHECKSUMS, Checks, Faults
from converter.reports.verify.result import Findings
from converter.schema.batches import Batch, Indices
from converter.storage.formats.recordio import side_file
from converter.storage.formats.signatures import image_suffix

_MXNET_DECODES = (".jpg", ".png", ".bmp", ".tif")


class RecordIOChecks(Checks):
    source: RecordIOSource

    def __init__(self, location: str, deep: bool, encoding: str | None) -> None:
        super().__init__(RecordIOSource(location, strict=False, encoding=encoding), deep)

    @property
    def has_checksums(self) -> bool:
        return self.source.dialect.has_checksums

    @property
    def has_keys(self) -> bool:
        return self.source.has_keys

    def before(self, findings: Findings) -> None:
        source, manifest = self.source, self.source.manifest
        faults = list(source.faults)
        warnings = list(source.warnings)
        if ".idx" not in source.side_files:
            missing = f"{side_file(source.location, '.idx')} is missing, and Gluon needs it."
            (faults if manifest else warnings).append(f"{missing} Converting to a new .rec writes one.")
        if manifest:
            for suffix, path in source.side_files.items():
                if suffix == ".manifest.json":
                    is_intact = storage.read_file(path) == manifest.to_bytes()
                else:
                    is_intact = source.is_as_written(suffix, manifest)
                if not is_intact and not any(fault.startswith(path) for fault in faults):
                    faults.append(
                        f"{path} is not as it was written. Copy it again, unless you meant to change it."
                    )
            if ".lst" not in source.side_files:
                warnings.append(
                    f"{side_file(source.location, '.lst')} is missing, and with it the samples' keys."
                )
        elif self.has_checksums:
            faults += source.dialect.warnings[:1]
        else:
            warnings.append(NO_CHECKSUMS)
        for fault in faults:
            findings.fail(fault)
        findings.warnings += [warning for warning in warnings if warning not in faults]

    def samples(self, indices: Indices, batch: Batch, counts: Counter[str]) -> Faults:
        faults = super().samples(indices, batch, counts)
        image = self.source.schema.image
        if image and not self.has_checksums:
            for row, data in enumerate(batch.columns[image.name]):
                if row not in faults and (suffix := image_suffix(data)) not in _MXNET_DECODES:
                    kind = (suffix or ".such")[1:].upper()
                    faults[row] = f"MXNet cannot decode {kind} images. Converting to a new .rec fixes this."
        return faults
