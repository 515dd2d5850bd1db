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
