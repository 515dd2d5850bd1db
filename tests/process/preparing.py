import numpy as np

from converter import Schema
from converter.options import Options
from converter.process.preparer import Preparer
from converter.schema.batches import Batch, ImageEncodings


def preparer(fields, **options):
    return Preparer(Schema(fields), Options.parse(options), ImageEncodings("png", "bmp"))


def prepare(step, budget=1 << 30, watch=lambda row: None, **columns):
    count = len(next(iter(columns.values())))
    batch = Batch([f"k{row}" for row in range(count)], columns)
    return step(batch, np.arange(count), budget=budget, watch=watch)
