"""Building datasets with the real `datasets`, and reading sources back as rows."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from converter.dataset.opening import list_splits, open_source
from converter.options import Options
from tests.support import encode, picture

NAMES = ["cat", "dog", "bird"]


def opened(origin, listing=None, **options):
    return open_source(origin, Options.parse(options), listing)


def splits_of(origin, **options):
    return list_splits(origin, Options.parse(options))


def cells(source, indices=None):
    """Each column as a list, read at `indices` or else streamed."""
    names = source.schema.names
    batches = source.stream(names) if indices is None else [source.read(np.array(indices, np.int64), names)]
    found = {name: [] for name in names}
    for batch in batches:
        for name, column in batch.columns.items():
            found[name] += [cell.tolist() if hasattr(cell, "tolist") else cell for cell in column]
    return found


def types(source):
    return {field.name: field.type for field in source.schema}


def jpeg(seed):
    return encode(picture(seed, 16, 24))


def image_struct(data):
    return {"bytes": data, "path": None}


def photos(count=12, names=NAMES, start=0):
    import datasets

    numbers = range(start, start + count)
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=names),
        "text": datasets.Value("string"),
    }
    columns = {
        "image": [image_struct(jpeg(number)) for number in numbers],
        "label": [number % len(names) for number in numbers],
        "text": [f"café {number}" for number in numbers],
    }
    return datasets.Dataset.from_dict(columns, features=datasets.Features(features))


def photo_cells(numbers):
    return {
        "image": [jpeg(number) for number in numbers],
        "label": [number % len(NAMES) for number in numbers],
        "text": [f"café {number}" for number in numbers],
    }


def write_parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def write_arrow(path, columns, rows=None, new=pa.ipc.new_stream, **options):
    table = pa.table(columns)
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return path
