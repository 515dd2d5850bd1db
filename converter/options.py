"""The options of a conversion: one checked, frozen value that the command line and the library share."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal

from converter import option_values
from converter.errors import UsageError
from converter.limits import MAX_SIDE

if TYPE_CHECKING:
    from converter.schema import Schema

_SLURM_OPTIONS = ("partition", "account", "time", "memory", "cpus", "sbatch", "detach")
ENGINE_OPTIONS = ("engine", "job", "parts", "scheduler", *_SLURM_OPTIONS)
# These say how a job runs and never change the bytes that it writes.
_RUN_OPTIONS = frozenset({"workers", "overwrite", "on_error", "dry_run", "quiet", *ENGINE_OPTIONS})
# These go into the manifest. None holds a path, so the output does not depend on where it was made.
RECORDED_OPTIONS = (
    "split", "max_side", "min_side", "size", "fit", "image_format", "quality", "reencode", "jpeg_share",
    "background", "max_tokens", "shuffle", "limit", "seed", "from_", "config", "fields", "no_labels",
    "constants", "source_field", "fill", "keep_classes", "drop_duplicates", "val_share",
)  # fmt: skip
# These hold a path or a long list, so the manifest says only that they were given.
_NOTED_OPTIONS = ("labels", "classes", "keys")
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
                    parser: Callable[[Any], Any] = _PARSERS.get(name, option_values.text)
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
        return {
            name: value if name in RECORDED_OPTIONS or (name, value) == ("classes", "numeric") else True
            for name, value in self.to_json().items()
            if name in RECORDED_OPTIONS or name in _NOTED_OPTIONS
        }


def flag(name: str) -> str:
    """The command line's name for a keyword."""
    singular = {plural: one for one, plural in _ALIASES.items()}
    return "--" + singular.get(name, name).replace("_", "-")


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
    **dict.fromkeys(_SWITCHES, option_values.switch),
    **dict.fromkeys(("fields", "constants", "fill", "keep_classes", "sbatch"), option_values.texts),
    **dict.fromkeys(("partition", "account", "time", "memory"), option_values.slurm_value),
    **dict.fromkeys(("classes", "keys"), option_values.path_or_texts),
    **dict.fromkeys(("max_side", "min_side"), option_values.whole(1, MAX_SIDE)),
    **dict.fromkeys(("shuffle", "seed"), option_values.whole(0)),
    **dict.fromkeys(("jpeg_share", "val_share"), option_values.share),
    "limit": option_values.whole(1),
    "parts": option_values.whole(1, 100_000),
    "cpus": option_values.whole(1, 1024),
    "shard_size": option_values.shard_size,
    "scheduler": option_values.scheduler,
    "engine": option_values.choice("local", "slurm", "dask"),
    "workers": option_values.whole(1, 1024),
    "max_tokens": option_values.whole(1, 1 << 24),
    "quality": option_values.whole(1, 100),
    "schema": option_values.schema,
    "size": option_values.size,
    "background": option_values.colour,
    "fit": option_values.choice("crop", "pad", "stretch"),
    "image_format": option_values.choice("auto", "jpeg", "png", "raw"),
    "check": option_values.choice("structure", "decode"),
    "on_error": option_values.choice("stop", "skip"),
}
