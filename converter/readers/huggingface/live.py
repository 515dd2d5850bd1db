"""`datasets` objects in memory, as their owner sees them: selected, shuffled, cast or transformed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from converter.errors import DataError, UsageError
from converter.options import Options
from converter.readers.base import Source
from converter.readers.huggingface import arrays
from converter.readers.huggingface import features as mapping
from converter.readers.huggingface.cells import ImagePaths
from converter.readers.huggingface.description import describe
from converter.readers.huggingface.features import features_json
from converter.readers.huggingface.mappings import Mappings
from converter.readers.huggingface.rows import open_rows
from converter.readers.huggingface.shards import ArrowShard, Piece, bounds_of, pick, runs
from converter.readers.huggingface.source import ArrowSource
from converter.schema.batches import Indices

# The kernel maps the neighbours of each page that is touched, so scattered rows are let go of this often.
_SCATTERED_ROWS = 128


def splits(origin: Any) -> list[str]:
    return list(map(str, origin)) if isinstance(origin, Mapping) else []


def open_live(origin: Any, options: Options, paths: ImagePaths | None = None) -> Source:
    members = (
        {str(name): each for name, each in origin.items()} if isinstance(origin, Mapping) else {"": origin}
    )
    dataset = members.get(options.split or "")
    if not hasattr(dataset, "features"):
        raise UsageError(f"The {type(origin).__name__} holds no Dataset. Pass a Dataset or a DatasetDict.")
    return open_dataset(dataset, [features_json(each.features) for each in members.values()], options, paths)


def open_dataset(
    dataset: Any, all_splits: Sequence[mapping.Features], options: Options, paths: ImagePaths | None
) -> Source:
    paths = paths or ImagePaths()
    if hasattr(dataset, "data") and dataset.format["type"] != "custom":
        return LiveSource(dataset, all_splits, paths)
    return open_rows(dataset, all_splits, paths, options)


class _TableShard(ArrowShard):
    name = "The Dataset"

    def __init__(self, table: Any, order: Indices | None, files: Sequence[str]) -> None:
        self.schema, self._batches, self._order = table.schema, table.to_batches(), order
        self.rows = np.array([batch.num_rows for batch in self._batches], np.int64)
        self._bounds = bounds_of(self.rows)
        self._mappings = Mappings(self._batches, files)
        self.sizes = np.array([self._size(chunk) for chunk in range(len(self.rows))], np.int64)

    def _size(self, chunk: int) -> int:
        size = int(self._batches[chunk].nbytes)
        self._mappings.release([chunk])
        return size

    def pieces(self, rows: Indices, columns: Sequence[str]) -> Iterator[Piece]:
        step = len(rows) if rows[-1] - rows[0] < 2 * len(rows) else _SCATTERED_ROWS
        for start in range(0, len(rows), step):
            touched = dict(runs(self._bounds, rows[start : start + step]))
            for chunk, wanted in touched.items():
                yield pick(self._batches[chunk], wanted, columns)
            self._mappings.release(touched)

    def may_hold(self, column: str, items: int) -> bool:
        chosen = np.ones(self._bounds[-1], bool) if self._order is None else np.zeros(self._bounds[-1], bool)
        if self._order is not None:
            chosen[self._order] = True
        for chunk, (batch, start) in enumerate(zip(self._batches, self._bounds, strict=False)):
            odd = np.array(arrays.odd_lists(batch.column(column), items), np.int64)
            self._mappings.release([chunk])
            if chosen[start + odd].any():
                return False
        return True


class LiveSource(ArrowSource):
    """Arrow tables never change, so any thread or forked process may read them."""

    def __init__(self, dataset: Any, all_splits: Sequence[mapping.Features], paths: ImagePaths) -> None:
        self._arguments = dataset, all_splits, paths
        self._order = None
        if dataset._indices is not None:
            parts = [arrays.numbers(chunk) for chunk in dataset._indices.column(0).chunks]
            self._order = np.concatenate([np.empty(0, np.uint64), *parts]).astype(np.int64)
        files = [each["filename"] for each in dataset.cache_files]
        self._shard = _TableShard(dataset.data.table, self._order, files)
        shown = dataset.format["columns"] if not dataset.format["output_all_columns"] else None
        columns = [name for name in dataset.column_names if shown is None or name in shown]
        if not columns:
            raise DataError("The Dataset has no columns.")
        features = [features_json(dataset.features)]
        described = describe([self._shard], features, all_splits, columns=columns, order=self._order)
        if hidden := [name for name in dataset.column_names if name not in columns]:
            described.warnings.append(
                f"The Dataset's format hides the columns {', '.join(hidden)}, so they are left out. "
                "To keep them, pass dataset.with_format(None)."
            )
        super().__init__(described, paths)
        self.length, self.paths = len(dataset), files

    def shard(self, number: int) -> ArrowShard:
        return self._shard

    def rows_of(self, indices: Indices) -> Indices:
        return indices if self._order is None else self._order[indices]

    def __reduce__(self) -> tuple[Any, ...]:
        return LiveSource, self._arguments, {"provenance": self.provenance}
