"""TFRecord, HDF5 and LMDB, beside our own conversion of the same images from Parquet."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.conversions import Results
from benchmarks.inputs import jpegs_in
from benchmarks.timing import Bench, timed

_RECORDS_IN_A_SHARD = 1250
"""As in ImageNet's."""


def _samples(web: Path) -> Iterator[tuple[str, bytes, int]]:
    paths = jpegs_in(web)
    classes = sorted({path.parent.name for path in paths})
    return ((f"{p.parent.name}/{p.name}", p.read_bytes(), classes.index(p.parent.name)) for p in paths)


def _write_tfrecord(web: Path, folder: Path) -> None:
    from tfrecord import TFRecordWriter

    folder.mkdir()
    samples, count = _samples(web), -(-len(jpegs_in(web)) // _RECORDS_IN_A_SHARD)
    for shard in range(count):
        writer = TFRecordWriter(str(folder / f"web-{shard:05}-of-{count:05}"))
        for _, (_, data, label) in zip(range(_RECORDS_IN_A_SHARD), samples, strict=False):
            writer.write({"image/encoded": (data, "byte"), "image/class/label": (label, "int")})
        writer.close()


def _write_hdf5(web: Path, path: Path) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        shape = (len(jpegs_in(web)),)
        images = file.create_dataset("images", shape, h5py.vlen_dtype(np.uint8))
        labels = file.create_dataset("labels", shape, np.int64)
        for row, (_, data, label) in enumerate(_samples(web)):
            images[row], labels[row] = np.frombuffer(data, np.uint8), label


def _write_lmdb(web: Path, folder: Path) -> None:
    import lmdb

    with lmdb.open(str(folder), map_size=1 << 40, sync=False) as environment:
        for name, data, _ in _samples(web):
            with environment.begin(write=True) as transaction:
                transaction.put(name.encode(), data)


def older_containers(bench: Bench) -> Results:
    inputs, web = bench.inputs, bench.inputs.web
    sources = {
        "Parquet in groups of 100 rows": inputs.web_parquet(100),
        "TFRecord": inputs.once(f"{web.name}-tfrecord", partial(_write_tfrecord, web)),
        "HDF5": inputs.once(f"{web.name}.h5", partial(_write_hdf5, web)),
        "LMDB": inputs.once(f"{web.name}-lmdb", partial(_write_lmdb, web)),
    }
    commands = {name: bench.convert(source, "a.beton") for name, source in sources.items()}
    memory = {name: bench.memory_run(command) for name, command in commands.items()}
    runs = bench.alternate({name: timed(command) for name, command in commands.items()})
    return {name: run | {"memory": memory[name]} for name, run in runs.items()}
