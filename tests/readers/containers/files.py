"""Files as the real tfrecord, h5py and lmdb packages write them."""

import numpy as np


def write_tfrecord(path, records):
    """Each record maps names to a value or a list of them. Text is stored as UTF-8."""
    from tfrecord import TFRecordWriter

    def typed(value):
        values = list(value) if isinstance(value, (list, tuple, np.ndarray)) else [value]
        values = [each.encode() if isinstance(each, str) else each for each in values]
        first = values[0] if values else 0.0
        return values, "byte" if isinstance(first, bytes) else "int" if isinstance(first, int) else "float"

    path.parent.mkdir(parents=True, exist_ok=True)
    writer = TFRecordWriter(str(path))
    for record in records:
        writer.write({name: typed(value) for name, value in record.items()})
    writer.close()
    return path


def write_hdf5(path, datasets, attributes=(), **settings):
    """A list of bytes becomes rows of any length, and a list of text becomes UTF-8 strings."""
    import h5py

    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for name, values in datasets.items():
            if isinstance(values, list) and isinstance(values[0], bytes):
                rows = file.create_dataset(name, (len(values),), h5py.vlen_dtype(np.uint8))
                for row, value in enumerate(values):
                    rows[row] = np.frombuffer(value, np.uint8)
            else:
                file.create_dataset(name, data=values, **settings)
    return path


def write_lmdb(path, values, database=None, **settings):
    import lmdb

    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        lmdb.open(str(path), map_size=1 << 32, max_dbs=2, sync=False, **settings) as environment,
        environment.begin(environment.open_db(database), write=True) as transaction,
    ):
        for key, value in values.items():
            transaction.put(*(each.encode() if isinstance(each, str) else each for each in (key, value)))
    return path


def write_ocr_set(path, images, words):
    """As deep-text-recognition-benchmark writes it."""
    values = {"num-samples": str(len(words))}
    for number, (image, word) in enumerate(zip(images, words, strict=True), 1):
        values |= {f"image-{number:09}": image, f"label-{number:09}": word}
    return write_lmdb(path, values)
