"""`converter.preview`: a look inside a dataset."""

from __future__ import annotations

import html
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from converter.dataset.samples import Samples
from converter.dataset.view import as_origins, split_views
from converter.errors import OutputError, UsageError, counted
from converter.jobs.local import warn
from converter.jobs.targets import check_apart
from converter.options import REPORT_OPTIONS, listing_options, parse_for
from converter.options.keywords import ReportKeywords
from converter.readers.base import Source
from converter.reports.inspect import inspect
from converter.reports.labels import class_name, counted_label
from converter.reports.preview.cards import SampleCard, draw_cards
from converter.reports.preview.page import page
from converter.reports.preview.sheet import contact_sheet
from converter.storage.writing import write_file

__all__ = ["Preview", "preview"]

_MOST_SAMPLES = 2000
_MARK = "converter preview"
"""Near the start of each preview, so that a later one may replace it."""


@dataclass(frozen=True, repr=False)
class Preview:
    """A notebook shows it as its page."""

    _title: str
    _source: Source
    _cards: tuple[SampleCard, ...]

    @property
    def keys(self) -> list[str]:
        """Of the samples shown."""
        return [card.key for card in self._cards]

    def html(self) -> str:
        """One self-contained page."""
        return page(self._title, self._facts(), self._cards, *self._balance(), _MARK)

    def png(self) -> bytes:
        """A contact sheet."""
        return contact_sheet(f"{self._title}: {self._facts()}", self._cards, _MARK)

    def _facts(self) -> str:
        length = self._source.length
        count = len(self._cards)
        shown = (
            f"the first {counted(count, 'sample')}"
            if length is None
            else f"{count:,} of {counted(length, 'sample')}"
        )
        return f"{self._source.format} · {shown} · {self._source.schema}"

    def _balance(self) -> tuple[dict[str, int], str]:
        label, inspection = counted_label(self._source.schema), inspect(self._source)
        balance = Counter(dict.fromkeys(self._source.schema.classes or (), 0))
        if label is None or inspection.class_counts is None:
            balance.update(name for card in self._cards for name in card.classes)
            return balance, f"of the {len(self._cards):,} shown"
        for number, count in inspection.class_counts.items():
            balance[class_name(label, number)] += count
        basis = "estimated" if inspection.class_counts_estimated else "of all samples"
        return balance, f"objects, {basis}" if label.type == "ragged" else basis

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        style = "width: 100%; height: 640px; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html())}"></iframe>'

    def __repr__(self) -> str:
        return f"<converter.Preview of {counted(len(self._cards), 'sample')}>"


@listing_options(REPORT_OPTIONS)
def preview(
    source: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    samples: int = 60,
    **options: Unpack[ReportKeywords],
) -> Preview:
    """Show a seeded sample of anything that `convert` reads, and save it as `out`: a `.png` or an `.html`.

    The options are those of `converter.open`, and `seed` and `overwrite`.
    """
    if not isinstance(samples, int) or not 1 <= samples <= _MOST_SAMPLES:
        raise UsageError(f"--samples cannot be {samples!r}: give a whole number from 1 to {_MOST_SAMPLES:,}.")
    path = None if out is None else Path(out)
    if path and path.suffix.lower() not in (".png", ".html", ".htm"):
        raise UsageError(f"Cannot tell the format of {path}. End it in .png or .html.")
    parsed = parse_for("converter.preview", REPORT_OPTIONS, options)
    origins = as_origins(source.source if isinstance(source, Samples) else source)
    title = ", ".join(origin if isinstance(origin, str) else "Dataset" for origin in origins)
    views = split_views(origins, parsed)
    split = "train" if "train" in views else next(iter(views))
    title += f" [{split}]" * bool(split)
    view = views[split]()
    if path:
        warn(view.warnings)
    result = Preview(title, view, tuple(draw_cards(view, samples, parsed.seed)))
    if path:
        _save(
            result.png() if path.suffix.lower() == ".png" else result.html().encode(),
            path,
            view,
            parsed.overwrite,
        )
    return result


def _save(content: bytes, path: Path, source: Source, overwrite: bool) -> None:
    try:
        if path.exists() and not _is_preview(path):
            check_apart([str(path)], source.paths)
            if not overwrite:
                raise OutputError(
                    f"{path} exists, and is not a preview. Give --overwrite, or choose another name."
                )
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, content)
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror}. Check the folder and its permissions."
        ) from error


def _is_preview(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK.encode() in file.read(256)
