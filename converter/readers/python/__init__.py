"""Any Python sequence or iterable of samples, such as a list of dicts or a PyTorch dataset."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from converter.errors import UsageError
from converter.options import Options
from converter.readers.base import Inventory, Source
from converter.readers.python.sources import is_indexed, open_objects
from converter.schema.manifest import fingerprint

__all__ = ["find"]


def find(origin: Any, options: Options, listing: bytes | None) -> Inventory:
    return Inventory(lambda *_: _open(origin, options), takes=["parallel"] if is_indexed(origin) else [])


def _open(origin: Any, options: Options) -> Source:
    if remedy := _better_form(origin):
        raise UsageError(f"A {type(origin).__name__} is not a sequence or iterable of samples. {remedy}")
    source = open_objects(origin, options)
    if options.map is not None and isinstance(origin, (list, tuple)):
        # A list of plain values can be recognised again, so its run resumes.
        with suppress(TypeError, ValueError, RecursionError):
            source.fingerprint = fingerprint(origin)
    source.class_names = _class_names(origin)
    return source


def _better_form(origin: Any) -> str | None:
    """The remedy for objects that can be iterated, but not sample by sample."""
    kinds = {kind.__name__ for kind in type(origin).__mro__}
    if isinstance(origin, (str, bytes, bytearray)):
        return "For a file or a folder, pass its path and leave out --from."
    if isinstance(origin, Mapping):
        return "For columns, pass (dict(zip(columns, row)) for row in zip(*columns.values()))."
    if isinstance(origin, (tuple, list)) and _are_columns(origin):
        return "It holds whole columns, such as (images, labels): pass list(zip(images, labels))."
    if "DataLoader" in kinds and (getattr(origin, "batch_sampler", True) is not None):
        return "It yields batches: pass the dataset that it loads."
    if "DataFrame" in kinds:
        return "Pass datasets.Dataset.from_pandas(frame), or its rows as dicts."
    if type(origin).__module__.startswith("pyarrow"):
        return "Pass datasets.Dataset(table), or table.to_pylist()."
    if not hasattr(origin, "__iter__") and not hasattr(origin, "__getitem__"):
        return "Call it first." if callable(origin) else "Pass a list, a generator, a dataset or a path."
    return None


def _are_columns(items: Sequence[Any]) -> bool:
    """Whether a few arrays are as long as one another, and too unlike to be samples of one dataset."""
    if not 2 <= len(items) <= 8 or not any(getattr(item, "ndim", 0) for item in items):
        return False
    shapes = {(len(item),) if isinstance(item, list) else tuple(getattr(item, "shape", ())) for item in items}
    if len(shapes) == 1 or len({shape[:1] for shape in shapes}) > 1:
        return False
    axes = set(map(len, shapes))
    return isinstance(items, tuple) or (len(axes) > 1 and axes != {2, 3})


def _class_names(origin: Any) -> tuple[str, ...] | None:
    """As torchvision's and Gluon's datasets give them, also from behind a Subset or a ConcatDataset."""
    for attribute in ("classes", "synsets"):
        names = getattr(origin, attribute, None)
        if isinstance(names, (list, tuple)) or getattr(names, "ndim", None) == 1:
            assert names is not None
            return tuple(map(str, names)) or None
    if type(origin).__name__ == "Subset":
        return _class_names(getattr(origin, "dataset", None))
    if type(origin).__name__ == "ConcatDataset":
        lists = {_class_names(part) for part in getattr(origin, "datasets", ())}
        return lists.pop() if len(lists) == 1 else None
    return None
