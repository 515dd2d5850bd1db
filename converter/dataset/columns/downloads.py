"""img2dataset's failed downloads, which are rows with no image."""

from collections.abc import Iterator, Sequence

from converter.errors import SampleError
from converter.readers.base import ImageFiles, Source
from converter.readers.wrappers import Wrapper
from converter.schema.batches import Batch, Indices, as_list

_RECORD = ("status", "error_message")


def naming_failed_downloads(source: Source) -> Source:
    is_download = source.schema.image and source.length and all(name in source.schema for name in _RECORD)
    return _FailedDownloads(source) if is_download and source.manifest is None else source


class _FailedDownloads(Wrapper):
    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        image = self.schema.image
        if image is None or image.name not in columns:
            return self.inner.read(indices, columns)
        batch = self.inner.read(indices, list(dict.fromkeys([*columns, *_RECORD])))
        cells = batch.columns[image.name] = as_list(batch.columns[image.name])
        for row, (status, message) in enumerate(zip(*(batch.columns[name] for name in _RECORD), strict=True)):
            if cells[row] is None and status != "success":
                remedy = "Leave such rows out with --on-error skip."
                cells[row] = SampleError(f"its download failed ({status}: {str(message)[:200]})", remedy)
        return batch.only(columns)

    def image_files(self, column: str) -> ImageFiles | None:
        return self.inner.image_files(column)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return Source.stream(self, columns)
