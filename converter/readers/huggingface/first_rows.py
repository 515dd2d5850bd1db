"""For `--limit`: only the first rows of a split on the Hub, streamed into the cache as an Arrow file."""

import os
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from converter import storage
from converter.errors import DataError
from converter.options import OPTIONS, READING, SAMPLES, Options
from converter.readers.huggingface.cells import ImagePaths
from converter.readers.huggingface.features import features_json, kind_of

_STREAMED_ROWS = 100
_FETCHED_BYTES = 2 << 20
_ROW_BY_ROW = {
    *("limit", "from_", "split", "config", "allow_outside_paths"),
    *("fields", "no_labels", "constants", "source_field", "fill", "seed"),
}
"""Any other option that reads or chooses may need all the rows."""


def rows_needed(options: Options) -> int | None:
    """None for all of them."""
    others = [name for name, option in OPTIONS.items() if option.group in (READING, SAMPLES)]
    # A field that is given a type may be a class, whose names are gathered from every row.
    if options.given(*others).keys() - _ROW_BY_ROW or any(":" in field for field in options.fields):
        return None
    return options.limit


def _path(folder: Path, split: str, count: int) -> Path:
    return folder / f"{split}-{count}.arrow"


def find_first_rows(folder: Path, split: str, count: int) -> Path | None:
    """Only a file of exactly as many, since the rows that are read decide the fields' types."""
    path = _path(folder, split, count)
    return path if path.exists() else None


def fetch_first_rows(builder: Any, folder: Path, split: str, count: int) -> Path:
    from datasets.arrow_writer import ArrowWriter

    is_plain_parquet = builder.name == "parquet" and not (builder.config.columns or builder.config.filters)
    tables = (_parquet_tables if is_plain_parquet else _streamed_tables)(builder, split, count)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        unfinished = os.path.join(scratch, "rows.arrow")
        first = next(tables, None)
        if first is None:
            raise DataError(f"The split {split!r} has no samples.")
        with ArrowWriter(features=builder.info.features, path=unfinished) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
            writer.finalize()
        os.replace(unfinished, _path(folder, split, count))
    return _path(folder, split, count)


def _parquet_tables(builder: Any, split: str, count: int) -> Iterator[Any]:
    """Page by page. Streamed by `datasets`, a file is read to its end however few rows are taken."""
    import datasets
    import pyarrow.parquet as pq
    from huggingface_hub import HfFileSystem

    for url in builder.config.data_files[split]:
        with HfFileSystem().open(url, cache_type="none") as stream:
            file = pq.ParquetFile(stream, buffer_size=_FETCHED_BYTES, pre_buffer=False)
            builder.info.features = builder.info.features or datasets.Features.from_arrow_schema(
                file.schema_arrow
            )
            rows = max(1, min(count, file.metadata.num_rows * _FETCHED_BYTES // stream.size))
            for batch in file.iter_batches(rows, use_threads=False):
                yield pa.Table.from_batches([batch[:count]])
                count -= batch.num_rows
                if count <= 0:
                    return


def _streamed_tables(builder: Any, split: str, count: int) -> Iterator[Any]:
    # Images that are decoded would be encoded again, with loss.
    builder.config.decode_num_threads = 0
    rows = builder.as_streaming_dataset(split)
    rows = rows.decode(False) if rows.features else rows
    images = [name for name, feature in features_json(rows.features).items() if kind_of(feature) == "Image"]
    for table in rows.with_format("arrow").take(count).iter(_STREAMED_ROWS):
        for name in images:
            column = _with_bytes(table[name], builder.base_path)
            table = table.set_column(table.schema.get_field_index(name), name, column)
        yield table


def _with_bytes(column: Any, repository: str) -> Any:
    """An image folder streams URLs. Paths to anywhere else stay, to be judged when they are read."""
    paths = ImagePaths(allowed=[repository])

    def filled(image: dict[str, Any] | None) -> dict[str, Any] | None:
        if image is None or image["bytes"] is not None or not paths.allows(image["path"] or ""):
            return image
        return image | {"bytes": paths(image["path"])}

    return pa.array(storage.gather(filled, column.to_pylist()), column.type)
