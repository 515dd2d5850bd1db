"""The options of a conversion: one checked, frozen value that the command line and the library share."""

from __future__ import annotations

import difflib
import numbers
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal

from converter.errors import UsageError
from converter.limits import MAX_PIXELS, MAX_SIDE

if TYPE_CHECKING:
    from converter.schema import Schema

_SLURM_OPTIONS = ("partition", "account", "time", "memory", "cpus", "sbatch", "detach")
ENGINE_OPTIONS = ("engine", "job", "parts", "scheduler", *_SLURM_OPTIONS)
# These say how a job runs and never change the bytes that it writes.
_RUN_OPTIONS = frozenset({"workers", "overwrite", "on_error", "dry_run", "quiet", *ENGINE_OPTIONS})
# These go into the manifest. None holds a path, so the output does not depend on where it was made.
_RECORDED_OPTIONS = (
    "split", "max_side", "min_side", "size", "fit", "image_format", "quality", "reencode", "jpeg_share",
    "background", "max_tokens", "shuffle", "limit", "seed",
)  # fmt: skip
# A repeatable flag is singular, and its keyword may be too.
_ALIASES = {"field": "fields", "constant": "constants", "keep_class": "keep_classes", "from": "from_"}


@dataclass(frozen=True)
class Options:
    """Documented in docs/options.md. Build one with `Options.parse`."""

    # What is read
    from_: str | None = None
    split: str | None = None
    config: str | None = None
    schema: Schema | None = None
    labels: str | None = None
    allow_outside_paths: bool = False
    # Which fields
    fields: tuple[str, ...] = ()
    no_labels: bool = False
    classes: str | tuple[str, ...] | None = None
    constants: tuple[str, ...] = ()
    source_field: str | None = None
    fill: tuple[str, ...] = ()
    tokenizer: str | None = None
    max_tokens: int | None = None
    # Which samples, in what order
    keep_classes: tuple[str, ...] = ()
    keys: str | tuple[str, ...] | None = None
    drop_duplicates: bool = False
    val_share: float | None = None
    shuffle: int | None = None
    limit: int | None = None
    seed: int = 0
    # Images
    max_side: int | None = None
    min_side: int | None = None
    size: tuple[int, int] | None = None
    fit: Literal["crop", "pad", "stretch"] = "crop"
    image_format: Literal["auto", "jpeg", "png", "raw"] = "auto"
    quality: int = 90
    reencode: bool = False
    jpeg_share: float | None = None
    background: tuple[int, int, int] = (255, 255, 255)
    check: Literal["structure", "decode"] = "structure"
    # The run
    to: str | None = None
    shard_size: int | str | None = None
    """Samples, or bytes in the form "1000B"."""
    workers: int | None = None
    overwrite: bool = False
    on_error: Literal["stop", "skip"] = "stop"
    dry_run: bool = False
    quiet: bool = False
    # Where it runs
    engine: Literal["local", "slurm", "dask"] = "local"
    job: str | None = None
    parts: int | None = None
    scheduler: Any = None
    """Dask's address, or a Client."""
    partition: str | None = None
    account: str | None = None
    time: str | None = None
    memory: str | None = None
    cpus: int | None = None
    sbatch: tuple[str, ...] = ()
    detach: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Options:
        """Check keywords as users give them. None stands for the default."""
        known = [option.name for option in fields(cls)]
        values = {}
        for keyword, value in given.items():
            name = _ALIASES.get(keyword, keyword)
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"The options are: {', '.join(known)}."
                raise UsageError(f"There is no option {keyword!r}. {hint}")
            if value is not None:
                try:
                    parser: Callable[[Any], Any] = _PARSERS.get(name, _text)
                    values[name] = parser(value)
                except (ValueError, TypeError) as error:
                    raise UsageError(f"{flag(name)} cannot be {value!r}: {error}.") from None
        options = cls(**values)
        options._check_together()
        return options

    def _check_together(self) -> None:
        sizing = [flag(name) for name in ("max_side", "min_side", "size") if getattr(self, name)]
        if self.size and len(sizing) > 1:
            raise UsageError(f"{' and '.join(sizing)} contradict each other. Give one of them.")
        if self.fit != "crop" and not self.size:
            raise UsageError(f"--fit {self.fit} needs the size to fit into. Add --size HxW.")
        if self.max_tokens and not self.tokenizer:
            raise UsageError("--max-tokens needs --tokenizer.")
        if self.jpeg_share is not None and self.image_format != "auto":
            raise UsageError("--jpeg-share chooses each image's format. Leave out --image-format.")
        if self.no_labels and self.classes is not None:
            raise UsageError("--no-labels and --classes contradict each other. Give one of them.")
        for name, engine in (("scheduler", "dask"), *((name, "slurm") for name in _SLURM_OPTIONS)):
            if getattr(self, name) and self.engine != engine:
                raise UsageError(f"{flag(name)} needs --engine {engine}.")

    def but(self, **changes: Any) -> Options:
        return replace(self, **changes)

    def to_json(self) -> dict[str, Any]:
        """The options that differ from their defaults, in a form that `parse` takes."""
        plain = vars(self) | {"schema": self.schema and self.schema.to_json()}
        if not isinstance(self.scheduler, str):
            plain["scheduler"] = None
        return {
            option.name: list(value) if isinstance(value, tuple) else value
            for option in fields(self)
            if (value := plain[option.name]) != option.default
        }

    def deciding(self) -> dict[str, Any]:
        """The options that decide the output's bytes."""
        return {name: value for name, value in self.to_json().items() if name not in _RUN_OPTIONS}

    def recorded(self) -> dict[str, Any]:
        """The options that a manifest records."""
        return {name: value for name, value in self.to_json().items() if name in _RECORDED_OPTIONS}


def flag(name: str) -> str:
    """The command line's name for a keyword."""
    singular = {plural: one for one, plural in _ALIASES.items()}
    return "--" + singular.get(name, name).replace("_", "-")


def parse_size(value: Any) -> tuple[int, int]:
    """(height, width) from 224, "224", "480x640" or a pair."""
    if isinstance(value, str):
        if not re.fullmatch(r"\d+([xX×]\d+)?", value.strip()):
            raise ValueError("give HEIGHTxWIDTH or one number, such as 480x640 or 224")
        value = [int(side) for side in re.findall(r"\d+", value)]
    sides = list(value) if isinstance(value, (list, tuple)) else [value]
    if len(sides) not in (1, 2):
        raise ValueError("give a height and a width")
    height, width = (_whole(1, MAX_SIDE)(side) for side in (sides[0], sides[-1]))
    if height * width > MAX_PIXELS:
        raise ValueError(f"the limit is {MAX_PIXELS:,} pixels")
    return height, width


def _whole(least: int, most: int = 2**63 - 1) -> Callable[[Any], int]:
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


def _share(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError("give a number from 0 to 1")
    return float(value)


def _choice(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        return str(value)

    return parse


def _switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("give True or False")
    return bool(value)


def _text(value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)):
        raise ValueError("give a name or a path")
    return os.fsdecode(value)


def _texts(value: Any) -> tuple[str, ...]:
    """One item, several, or a mapping that stands for NAME=VALUE items."""
    if isinstance(value, Mapping):
        return tuple(f"{name}={item}" for name, item in value.items())
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def _path_or_texts(value: Any) -> str | tuple[str, ...]:
    return _text(value) if isinstance(value, (str, os.PathLike)) else tuple(map(str, value))


def _colour(value: Any) -> tuple[int, ...]:
    if isinstance(value, str) and re.fullmatch(r"\d+, *\d+, *\d+", value):
        value = [int(part) for part in value.split(",")]
    elif isinstance(value, str):
        from PIL import ImageColor

        value = ImageColor.getrgb(value)[:3]
    if len(value) != 3:
        raise ValueError("give a colour's name, #rrggbb, or R,G,B")
    return tuple(map(_whole(0, 255), value))


def _schema(value: Any) -> Schema:
    """A Schema, its JSON form, a list of Fields, or a mapping from names to types."""
    from converter.schema import Field, Schema

    if isinstance(value, Mapping):
        return Schema(Field(name, kind) for name, kind in value.items())
    return Schema(item if isinstance(item, Field) else Field(**item) for item in value)


def _shard_size(value: Any) -> int | str:
    if not isinstance(value, str):
        return _whole(1)(value)
    if re.fullmatch(r"\d+(_\d+)*", value.strip()):
        return _whole(1)(int(value))
    # `10M` could be samples or bytes, so the B is required.
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b", value.strip().lower())
    if not match:
        raise ValueError("give a number of samples, such as 100000, or a size, such as 10GB or 512MiB")
    unit = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return f"{_whole(1)(round(float(match[1]) * unit))}B"


def _slurm_value(value: Any) -> str:
    """Slurm judges the form. TOML reads a bare 02:00:00 as a time of day."""
    is_plain = isinstance(value, (str, int)) and not isinstance(value, bool)
    if not is_plain and not hasattr(value, "second"):
        raise ValueError("give it as sbatch takes it")
    return str(value)


def _scheduler(value: Any) -> Any:
    if not isinstance(value, str) and not hasattr(value, "submit"):
        raise ValueError("give the scheduler's address, or a distributed.Client")
    return value


_SWITCHES = (
    "detach",
    "allow_outside_paths",
    "no_labels",
    "drop_duplicates",
    "reencode",
    "overwrite",
    "dry_run",
    "quiet",
)
_PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(_SWITCHES, _switch),
    **dict.fromkeys(("fields", "constants", "fill", "keep_classes", "sbatch"), _texts),
    **dict.fromkeys(("partition", "account", "time", "memory"), _slurm_value),
    **dict.fromkeys(("classes", "keys"), _path_or_texts),
    **dict.fromkeys(("max_side", "min_side"), _whole(1, MAX_SIDE)),
    **dict.fromkeys(("shuffle", "seed"), _whole(0)),
    **dict.fromkeys(("jpeg_share", "val_share"), _share),
    "limit": _whole(1),
    "parts": _whole(1, 100_000),
    "cpus": _whole(1, 1024),
    "shard_size": _shard_size,
    "scheduler": _scheduler,
    "engine": _choice("local", "slurm", "dask"),
    "workers": _whole(1, 1024),
    "max_tokens": _whole(1, 1 << 24),
    "quality": _whole(1, 100),
    "schema": _schema,
    "size": parse_size,
    "background": _colour,
    "fit": _choice("crop", "pad", "stretch"),
    "image_format": _choice("auto", "jpeg", "png", "raw"),
    "check": _choice("structure", "decode"),
    "on_error": _choice("stop", "skip"),
}
