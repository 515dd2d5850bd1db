"""Parsers for the values of options. Each raises ValueError with what to give instead."""

from __future__ import annotations

import codecs
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from converter.schema.limits import MAX_PIXELS, MAX_SIDE

if TYPE_CHECKING:
    from converter.schema.fields import Schema

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".names")


def size(value: Any) -> tuple[int, int]:
    """(height, width) from 224, "224", "480x640" or a pair."""
    if isinstance(value, str):
        if not re.fullmatch(r"\d+([xX×]\d+)?", value.strip()):
            raise ValueError("give HEIGHTxWIDTH or one number, such as 480x640 or 224")
        value = [int(side) for side in re.findall(r"\d+", value)]
    sides = list(value) if isinstance(value, (list, tuple)) else [value]
    if len(sides) not in (1, 2):
        raise ValueError("give a height and a width")
    height, width = (whole(1, MAX_SIDE)(side) for side in (sides[0], sides[-1]))
    if height * width > MAX_PIXELS:
        raise ValueError(f"the limit is {MAX_PIXELS:,} pixels")
    return height, width


def whole(least: int, most: int = 2**63 - 1) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if (
            isinstance(value, bool)
            or not isinstance(value, numbers.Integral)
            or not least <= int(value) <= most
        ):
            bounds = f"from {least} to {most}" if most < 2**32 else f"of at least {least}"
            raise ValueError(f"give a whole number {bounds}")
        return int(value)

    return parse


def share(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError("give a number from 0 to 1")
    return float(value)


def choice(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        return str(value)

    return parse


def switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("give True or False")
    return bool(value)


def text(value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)):
        raise ValueError("give a name or a path")
    return os.fsdecode(value)


def texts(value: Any) -> tuple[str, ...]:
    """One item, several, or a mapping that stands for NAME=VALUE items."""
    if isinstance(value, Mapping):
        return tuple(f"{name}={item}" for name, item in value.items())
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def paths(value: Any) -> tuple[str, ...]:
    return tuple(map(text, [value] if isinstance(value, (str, os.PathLike)) else value))


def path_or_texts(value: Any) -> str | tuple[str, ...]:
    return text(value) if isinstance(value, (str, os.PathLike)) else tuple(map(str, value))


def names_or_path(value: Any) -> str | tuple[str, ...]:
    """Names, or the full path of a list of them. A name is no path just because a file has it too."""
    items = [value] if isinstance(value, (str, os.PathLike)) else list(value)
    if len(items) == 1 and isinstance(items[0], os.PathLike):
        return os.path.abspath(text(items[0]))
    names = texts(items)
    if len(names) != 1:
        return names
    has_suffix = names[0].lower().endswith(LIST_SUFFIXES)
    if has_suffix and "://" in names[0]:
        return names[0]
    return (
        os.path.abspath(names[0]) if (has_suffix or "/" in names[0]) and os.path.isfile(names[0]) else names
    )


def count_or_percentage(value: Any) -> int | str:
    if not isinstance(value, str) and isinstance(value, numbers.Integral):
        return whole(1)(value)
    match = re.fullmatch(
        r"([0-9]{1,18})|([0-9]{0,3}\.?[0-9]{1,9}) ?%", value.strip() if isinstance(value, str) else ""
    )
    if not match or (match[2] and not 0 < float(match[2]) <= 100):
        raise ValueError("give a number of samples, such as 50, or a percentage, such as 1% or 0.5%")
    return whole(1)(int(match[1])) if match[1] else f"{match[2]}%"


def colour(value: Any) -> tuple[int, ...]:
    if isinstance(value, str) and re.fullmatch(r"\d+, *\d+, *\d+", value):
        value = [int(part) for part in value.split(",")]
    elif isinstance(value, str):
        from PIL import ImageColor

        value = ImageColor.getrgb(value)[:3]
    if len(value) != 3:
        raise ValueError("give a colour's name, #rrggbb, or R,G,B")
    return tuple(map(whole(0, 255), value))


def number_range(value: Any) -> tuple[float, float]:
    try:
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        low = high = 0
    if not -math.inf < low < high < math.inf:
        raise ValueError("give LOW,HIGH with the smaller number first, such as 0,4095")
    return low, high


def schema(value: Any) -> Schema:
    """A Schema, its JSON form, a list of Fields, or a mapping from names to types."""
    from converter.schema.fields import Field, Schema

    if isinstance(value, Mapping):
        return Schema(Field(name, kind) for name, kind in value.items())
    return Schema(item if isinstance(item, Field) else Field(**item) for item in value)


def shard_size(value: Any) -> int | str:
    if not isinstance(value, str):
        return whole(1)(value)
    if re.fullmatch(r"\d+(_\d+)*", value.strip()):
        return whole(1)(int(value))
    # `10M` could be samples or bytes, so the B is required.
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b", value.strip().lower())
    if not match:
        raise ValueError("give a number of samples, such as 100000, or a size, such as 10GB or 512MiB")
    unit = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return f"{whole(1)(round(float(match[1]) * unit))}B"


def slurm_value(value: Any) -> str:
    """Slurm judges the form. TOML reads a bare 02:00:00 as a time of day."""
    is_plain = isinstance(value, (str, int)) and not isinstance(value, bool)
    if not is_plain and not hasattr(value, "second"):
        raise ValueError("give it as sbatch takes it")
    return str(value)


def scheduler(value: Any) -> Any:
    if not isinstance(value, str) and not hasattr(value, "submit"):
        raise ValueError("give the scheduler's address, or a distributed.Client")
    return value


def function(value: Any) -> Any:
    """A function, or its name. A file's path is made absolute, as is that of a module in this folder."""
    if callable(value):
        return value
    place, _, name = value.rpartition(":") if isinstance(value, str) else ("", "", "")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise ValueError("give FILE.py:NAME or MODULE:NAME, such as crop.py:crop_face")
    if place.isidentifier() and os.path.isfile(f"{place}.py"):
        place += ".py"
    return f"{os.path.abspath(place) if place.endswith('.py') else place}:{name}"


def encoding(value: Any) -> str:
    try:
        "".encode(text(value))
        return codecs.lookup(value).name
    except LookupError:
        raise ValueError("give the name of an encoding, such as cp1250, gbk or utf-16-le") from None


class ValueKind(NamedTuple):
    """A kind of value that options take."""

    parse: Callable[[Any], Any]
    annotation: str
    """What the keyword accepts, for type checkers."""
    flag_type: type = str
    """What the command line makes of its text. `bool` is a switch, and `list` a flag that repeats."""


def number_from(least: int, most: int = 2**63 - 1) -> ValueKind:
    return ValueKind(whole(least, most), "int", int)


def one_of(*choices: str) -> ValueKind:
    return ValueKind(choice(*choices), "Literal[{}]".format(", ".join(f'"{each}"' for each in choices)))


SWITCH = ValueKind(switch, "bool", bool)
SHARE = ValueKind(share, "float", float)
NAME = ValueKind(text, "str")
PATH = ValueKind(text, "str | PathLike[str]")
PATHS = ValueKind(paths, "str | PathLike[str] | Iterable[str | PathLike[str]]", list)
NAMES = ValueKind(texts, "str | Iterable[str | int]", list)
ASSIGNMENTS = ValueKind(texts, "str | Iterable[str] | Mapping[str, object]", list)
PATH_OR_NAMES = ValueKind(path_or_texts, "str | PathLike[str] | Iterable[str | int]")
NAMES_OR_PATH = ValueKind(names_or_path, "str | PathLike[str] | Iterable[str | int]", list)
COUNT_OR_PERCENTAGE = ValueKind(count_or_percentage, "int | str")
EXPRESSIONS = ValueKind(texts, "str | Iterable[str]", list)
FUNCTION = ValueKind(function, "str | Callable[[Any], Any]")
ENCODING = ValueKind(encoding, "str")
SIZE = ValueKind(size, "int | str | Sequence[int]")
COLOUR = ValueKind(colour, "str | Sequence[int]")
RANGE = ValueKind(number_range, "str | Sequence[float]")
SCHEMA = ValueKind(schema, "Mapping[str, str] | Iterable[Field | Mapping[str, Any]]")
SHARD_SIZE = ValueKind(shard_size, "int | str")
SLURM_VALUE = ValueKind(slurm_value, "str | int")
SCHEDULER = ValueKind(scheduler, "Any")
