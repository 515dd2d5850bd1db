"""Importing this restores `np.bool`, which mxnet 1.9.1 needs at import and NumPy 1.24 to 1.26 lack."""

import numpy as np

vars(np).setdefault("bool", bool)
