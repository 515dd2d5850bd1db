"""The few lines of Python that load a dataset, as `convert` and `inspect` print them."""

from __future__ import annotations

import keyword
import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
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
    """A script that runs with what is installed, or names the one package that it lacks.

    Paths and names enter it only as literals or plain identifiers.
    `options` are the keywords that the dataset was opened with, as `Options.to_json` gives them.
    """
    loader = next((each.loader for each in FORMATS if each.name == format), None)
    if loader == "numpy":
        return _numpy_code(os.fspath(path))
    keywords = {**(options or {}), **({} if split is None else {"split": split})}
    where = ", ".join([repr(os.fspath(path)), *(f"{name}={value!r}" for name, value in keywords.items())])
    # A loader has arguments of its own by these names, so they go to an opened dataset.
    is_opened = not {"fields", "shuffle"}.isdisjoint(keywords)
    source = f"converter.open({where})" if is_opened else where
    opening = ["import converter"] if is_opened else []
    size = ", size=224" if schema.image else ""
    # A centre crop would cut objects off.
    if schema.image and any(field.boxes for field in schema):
        size += ", fit='letterbox'"
    if loader == "gluon" and find_spec("mxnet"):
        lines = [
            *opening,
            "from converter.loaders import gluon  # first: it makes mxnet importable",
            "from mxnet.gluon.data import DataLoader",
            "",
            f"data = gluon.dataset({source}{size})",
            "loader = DataLoader(data, batch_size=64, shuffle=True)",
            _loop(schema, single_is_bare=True),
        ]
    elif schema.image or loader in ("ffcv", "gluon"):
        is_for_ffcv = loader == "ffcv" and not keywords and "://" not in os.fspath(path)
        module = "ffcv" if is_for_ffcv and find_spec("ffcv") else "torch"
        lines = [
            *([] if find_spec("torch") else ["# First run: pip install torch"]),
            *opening,
            f"from converter.loaders import {module}",
            "",
            f"loader = {module}.loader({source}, batch_size=64{size}, shuffle=True)",
            _loop(schema),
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
