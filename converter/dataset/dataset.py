"""`converter.open`."""

from __future__ import annotations

from typing import Any

from typing_extensions import Unpack

from converter.dataset.samples import Samples
from converter.dataset.view import as_origins, open_view
from converter.options import OPEN_OPTIONS, listing_options, parse_for
from converter.options.keywords import OpenKeywords


@listing_options(OPEN_OPTIONS)
def open(source: Any, **options: Unpack[OpenKeywords]) -> Dataset:
    """Open anything that `convert` reads, with the options that choose fields and samples.

    >>> data = converter.open("train.beton")
    >>> data[0]["image"].shape, data.classes[data[0]["label"]]
    """
    parsed = parse_for("converter.open", OPEN_OPTIONS, options)
    return Dataset(open_view(as_origins(source), parsed), parsed)


class Dataset(Samples):
    """Samples as dicts: RGB uint8 images, Python scalars, `str`, NumPy arrays and plain JSON values.

    A bad sample raises SampleError. With `on_error="skip"`, iteration passes over it instead.
    """

    def _repr_html_(self) -> str | None:
        """A notebook shows the preview, unless looking would use up a one-pass source."""
        from converter.reports.preview import preview

        if self._values is None or self.source.length is None:
            return None
        return preview(self, samples=24)._repr_html_()
