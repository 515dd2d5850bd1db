"""The few lines of Python that load a dataset, as `convert` and `inspect` print them."""

from __future__ import annotations

import keyword
import os
import re
from collections.abc import Mapping
from typing import Any

from converter.dataset.format_table import FORMATS
from converter.schema.fields import Schema
from converter.storage.formats.recordio import side_file

_MOST_NAMED_FIELDS = 8
_TAKEN_NAMES = frozenset({"converter", "data", "DataLoader", "ffcv", "gluon", "loader", "torch"})


def loading_code(
    path: str | os.PathLike[str],
    format: str,
    schema: Schema,
    *,
    split: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> str:
    """A script that runs as it stands. Paths and names enter it only as literals or plain identifiers.

    `options` are the keywords that the dataset was opened with, as `Options.to_json` gives them.
    """
    loader = next((each.loader for each in FORMATS if each.name == format), None)
    if loader == "numpy":
        return _numpy_code(os.fspath(path))
    keywords = {**(options or {}), **({} if split is None else {"split": split})}
    where = ", ".join([repr(os.fspath(path)), *(f"{name}={value!r}" for name, value in keywords.items())])
    # A loader's `fields` only chooses, so the fields that `--field` makes come from an opened dataset.
    source = f"converter.open({where})" if "fields" in keywords else where
    opening = ["import converter"] if "fields" in keywords else []
    size = ", size=224" if schema.image else ""
    # A centre crop would cut objects off.
    has_boxes = schema.image is not None and any(field.boxes for field in schema)
    if has_boxes:
        size += ", fit='letterbox'"
    if loader == "ffcv" and not keywords and "://" not in os.fspath(path):
        fit = ", fit='crop'" if schema.image and not has_boxes else ""
        lines = [
            "from converter.loaders import ffcv",
            "",
            f"loader = ffcv.loader({where}, batch_size=64{size}{fit}, shuffle=True)",
            _loop(schema),
        ]
    elif loader == "gluon":
        lines = [
            *opening,
            "from converter.loaders import gluon  # first: it makes mxnet importable",
            "from mxnet.gluon.data import DataLoader",
            "",
            f"data = gluon.dataset({source}{size})",
            "loader = DataLoader(data, batch_size=64, shuffle=True)",
            _loop(schema, single_is_bare=True),
        ]
    elif schema.image:
        lines = [
            *opening,
            "from converter.loaders import torch",
            "from torch.utils.data import DataLoader",
            "",
            f"data = torch.dataset({source}{size})",
            "loader = DataLoader(data, batch_size=64, shuffle=True)",
            _loop(schema, single_is_bare=True),
        ]
    else:
        lines = ["import converter", "", f"data = converter.open({where})", "for sample in data:"]
    return "\n".join([*lines, "    ..."])


def _numpy_code(path: str) -> str:
    if os.path.isdir(path):
        return (
            "from pathlib import Path\n\nimport numpy as np\n\n"
            f"shards = sorted(Path({path!r}).glob('*.npy'))\n"
            "features = np.concatenate([np.load(shard) for shard in shards])\n"
            "texts = [shard.with_suffix('.keys.txt').read_text('utf-8') for shard in shards]\n"
            "keys = ''.join(texts).splitlines()"
        )
    return (
        "import numpy as np\n\n"
        f"features = np.load({path!r}, mmap_mode='r')\n"
        f"keys = open({side_file(path, '.keys.txt')!r}, encoding='utf-8').read().splitlines()"
    )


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
