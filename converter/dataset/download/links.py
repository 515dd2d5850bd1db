"""An image field whose cells are links, for one SOURCE."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from converter.dataset.detect.urls import are_images_meant, url_columns
from converter.errors import NOT_FETCHED, SampleError, UsageError, field_option, quote_names
from converter.options import Options
from converter.readers.base import Source
from converter.readers.wrappers import Replayed, Wrapper
from converter.schema.batches import Batch, Indices, as_list
from converter.schema.decisions import Decision
from converter.schema.fields import Field, Schema, without_types
from converter.storage.web.failures import failure

_ROWS_PROBED = 100


def with_links(source: Source, options: Options) -> Source:
    """The columns of URLs that `--field` makes images, or else the likeliest as `image`."""
    if not options.download:
        return source
    texts = [field.name for field in source.schema.of_type("text")]
    if any(_is_typed(name, options, "mask") for name in ("image", *texts)):
        raise UsageError(
            "The ids in masks are settled before any sample is stored, so masks cannot be fetched. Fetch "
            "them with --field COLUMN:image, without resizing, and make them masks in a second conversion."
        )
    if typed := [name for name in texts if _is_typed(name, options, "image")]:
        return _Links(source, {name: name for name in typed})
    if source.schema.image:
        return source
    source, examples = _first_texts(source)
    found = url_columns(examples)
    if len(found) > 1 or (found and found != ["image"] and "image" in source.schema):
        raise UsageError(
            f"Say which column holds the URLs of the images, out of {quote_names(found)}, as in "
            f"{field_option(found[0], 'image')}."
        )
    if not found:
        return source
    links = _Links(source, {"image": found[0]})
    what, option = f"The images are fetched from {quote_names(found)}", field_option("COLUMN", "image")
    links.decisions = [*links.decisions, Decision(what, "it holds URLs", option)]
    return links


def refusing_urls(view: Source, options: Options) -> Source:
    """So that a table of images is not converted without them."""
    if options.download or options.map is not None or view.manifest or view.schema.image:
        return view
    view, examples = _first_texts(view)
    stated = [field.name for field in options.schema or ()]
    for name in url_columns(examples):
        is_meant_as_text = name in stated or _is_typed(name, options, "text")
        if not is_meant_as_text and are_images_meant(name, examples, view.schema.names):
            raise UsageError(
                f"The images are given by their URLs, in {quote_names([name])}. To fetch them, give "
                "--download, and --on-error skip, since dead links are usual. To store the URLs alone, give "
                f"{field_option(name, 'text')}."
            )
    return view


def _is_typed(name: str, options: Options, *kinds: str) -> bool:
    """As the column or as the new name of a `--field`."""
    return any(
        kind in kinds and name in (text, *text.split("=", 1))
        for spec in options.fields
        for text, kind, _ in without_types(spec)
    )


def _first_texts(source: Source) -> tuple[Source, dict[str, list[Any]]]:
    """With the source to read from now on."""
    names = [field.name for field in source.schema.of_type("text")]
    if not names:
        return source, {}
    if source.length is None:
        source = replayed = Replayed(source)
        batches = replayed.first
    else:
        rows = np.arange(min(source.length, _ROWS_PROBED), dtype=np.int64)
        batches = [source.read(rows[: source.count_within(rows, 1 << 22)], names)] if len(rows) else []
    return source, {name: as_list(batch.columns[name])[:_ROWS_PROBED] for batch in batches for name in names}


class _Links(Wrapper):
    """A link is an error of the kind NOT_FETCHED, which all later steps pass on as they do any error."""

    def __init__(self, inner: Source, columns: dict[str, str]) -> None:
        super().__init__(inner)
        self._columns, self.manifest = columns, None
        self.options_taken = {*inner.options_taken, "download"}
        added = [Field(name, "image") for name in columns if name not in inner.schema]
        fields = (replace(each, type="image") if each.name in columns else each for each in inner.schema)
        self.schema = Schema([*added, *fields])

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self._linked(self.inner.read(indices, self._raw(columns)), columns)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return (self._linked(batch, columns) for batch in self.inner.stream(self._raw(columns)))

    def _raw(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(self._columns.get(name, name) for name in names))

    def _linked(self, batch: Batch, names: Sequence[str]) -> Batch:
        links = {
            name: list(map(_link, as_list(batch.columns[self._columns[name]])))
            for name in names
            if name in self._columns
        }
        return Batch(batch.keys, {**batch.columns, **links}).only(names)


def _link(cell: Any) -> SampleError:
    if isinstance(cell, SampleError):
        return cell
    return (
        SampleError(cell, kind=NOT_FETCHED)
        if isinstance(cell, str)
        else failure("bad_url", "it", "has no URL")
    )
