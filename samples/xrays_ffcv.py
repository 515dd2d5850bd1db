"""X-rays of differing sizes, centred on a black 600x600 canvas, with a vector of 14 findings."""

from pathlib import Path

from ffcv import Loader
from ffcv.fields.decoders import NDArrayDecoder
from ffcv.transforms import ToTensor

import converter
from converter.loaders import ffcv

DATA = Path(__file__).parent / "data"
# The table's 14 columns become one vector, and its blanks become 0.
TABLE = {"labels": DATA / "xrays.csv", "fields": ["image", "label=finding_*:float32"], "fill": {"label": 0}}

# Pad while loading.
converter.convert(DATA / "xrays", "out/xrays.beton", overwrite=True, **TABLE)
padding = ffcv.loader("out/xrays.beton", 3, size=600, fit="pad")

# Or pad once, at conversion.
converter.convert(DATA / "xrays", "out/padded.beton", size=600, fit="pad", overwrite=True, **TABLE)
padded = ffcv.loader("out/padded.beton", 3, size=None)

# Or in a pipeline of your own. `ffcv.BorderPad(600)` does the same after another decoder.
pipelines = {"image": [ffcv.PadDecoder(600), ToTensor()], "label": [NDArrayDecoder(), ToTensor()]}
own = Loader("out/xrays.beton", 3, num_workers=1, drop_last=False, pipelines=pipelines)

for loader in (padding, padded, own):
    for images, findings in loader:
        print(images.shape, images.dtype, findings.shape, findings.dtype)
