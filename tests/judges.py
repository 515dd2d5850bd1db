"""The stock FFCV and MXNet readers. They use none of the product's code."""

import numpy as np


def import_mxnet():
    if "bool" not in vars(np):
        np.bool = bool
    import mxnet

    return mxnet


def ffcv_rows(path, *, compiled=False, **loader_options):
    """One epoch of a stock Loader, as a dict for each sample, by stored field name.

    Bytes fields come with whatever an earlier batch left behind them; `ffcv_text` cuts there.
    Compiling takes seconds and changes no value, so by default FFCV runs with numba switched off.
    """
    from ffcv.fields import RGBImageField
    from ffcv.loader import Loader
    from ffcv.pipeline.compiler import Compiler
    from ffcv.reader import Reader

    reader = Reader(str(path))
    images = [name for name, handler in reader.handlers.items() if isinstance(handler, RGBImageField)]
    Compiler.set_enabled(compiled)
    try:
        pipelines = {name: [_canvas_decoder()] for name in images}
        options = {
            "batch_size": 3,
            "num_workers": 1,
            "drop_last": False,
            "pipelines": pipelines,
        } | loader_options
        loader = Loader(str(path), **options)
        epoch = iter(loader)
        order = iter(epoch.order)
        rows = []
        for batch in epoch:
            for values in zip(*batch, strict=True):
                index = int(next(order))
                row = {"#": index}
                for position, (name, value) in enumerate(zip(reader.field_names, values, strict=True)):
                    value = np.asarray(value).copy()
                    if name in images:
                        cell = reader.metadata[index][position]
                        height, width = int(cell["height"]), int(cell["width"])
                        value = value.reshape(-1)[: height * width * 3].reshape(height, width, 3)
                    row[name] = value
                rows.append(row)
        return rows
    finally:
        Compiler.set_enabled(True)


def _canvas_decoder():
    """The stock decoder, which refuses mixed sizes, given a buffer that fits the largest image."""
    from dataclasses import replace

    from ffcv.fields.decoders import SimpleRGBImageDecoder
    from ffcv.pipeline.allocation_query import AllocationQuery

    class AnySize(SimpleRGBImageDecoder):
        def declare_state_and_memory(self, previous_state):
            shape = (int(self.metadata["height"].max()), int(self.metadata["width"].max()), 3)
            dtype = np.dtype("u1")
            return replace(previous_state, shape=shape, dtype=dtype), AllocationQuery(shape, dtype)

    return AnySize()


def ffcv_text(value):
    return value.tobytes().partition(b"\0")[0].decode()


def gluon_rows(path):
    """(pixels, label) for each sample, from the stock ImageRecordDataset."""
    dataset = import_mxnet().gluon.data.vision.ImageRecordDataset(str(path))
    return [(image.asnumpy(), label) for image, label in (dataset[index] for index in range(len(dataset)))]
