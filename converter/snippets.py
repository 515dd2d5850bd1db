"""The few lines of Python that load a dataset, as `convert` and `inspect` print them."""

from __future__ import annotations

import keyword
import os
import re

from converter.schema import Schema

_MOST_NAMED_FIELDS = 8
_TAKEN_NAMES = frozenset({"converter", "data", "DataLoader", "ffcv", "gluon", "loader", "torch"})


def loading_code(
    path: str | os.PathLike[str], format: str, schema: Schema, *, split: str | None = None
) -> str:
    """A script that runs as it stands. Paths and names enter it only as literals or plain identifiers."""
    where = repr(os.fspath(path)) + (f", split={split!r}" if split is not None else "")
    size = ", size=224" if schema.image else ""
    if format == "beton" and split is None and "://" not in os.fspath(path):
        fit = ", fit='crop'" if schema.image else ""
        lines = [
            "from converter.loaders import ffcv",
            "",
            f"loader = ffcv.loader({where}, batch_size=64{size}{fit}, shuffle=True)",
            _loop(schema),
        ]
    elif format == "recordio":
        lines = [
            "from converter.loaders import gluon  # first: it makes mxnet importable",
            "from mxnet.gluon.data import DataLoader",
            "",
            f"data = gluon.dataset({where}{size})",
            "loader = DataLoader(data, batch_size=64, shuffle=True)",
            _loop(schema, single_is_bare=True),
        ]
    elif schema.image:
        lines = [
            "from converter.loaders import torch",
            "from torch.utils.data import DataLoader",
            "",
            f"data = torch.dataset({where}{size})",
            "loader = DataLoader(data, batch_size=64, shuffle=True)",
            _loop(schema),
        ]
    else:
        lines = ["import converter", "", f"data = converter.open({where})", "for sample in data:"]
    return "\n".join([*lines, "    ..."])


def _loop(schema: Schema, *, single_is_bare: bool = False) -> str:
    names = schema.names
    if not 0 < len(names) <= _MOST_NAMED_FIELDS:
        return "for batch in loader:"
    if not all(map(_is_free_identifier, names)):
        return f"for batch in loader:  # {', '.join(map(repr, names))}"
    if len(names) == 1 and not single_is_bare:
        return f"for ({names[0]},) in loader:"
    return f"for {', '.join(names)} in loader:"


def _is_free_identifier(name: str) -> bool:
    plain = re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) is not None
    return plain and not keyword.iskeyword(name) and name not in _TAKEN_NAMES
