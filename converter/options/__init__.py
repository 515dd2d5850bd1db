"""The table of options. It yields the flags, their help, the keywords and what a manifest records."""

from __future__ import annotations

import dataclasses
import difflib
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from converter.errors import UsageError
from converter.options import values as kinds
from converter.schema.limits import MAX_SIDE

if TYPE_CHECKING:
    from converter.schema.fields import Schema

Function = TypeVar("Function", bound=Callable[..., Any])

SELECTING = ("keep_classes", "keys", "exclude_keys", "where", "drop_duplicates", "per_class", "val_share")
"""The options that choose among the samples."""


class OptionGroup(Enum):
    """What an option acts on. Commands and functions take whole groups."""

    READING = "Reading the source"
    SAMPLES = "Choosing and adding"
    CODE = "Your own code"
    PREPARING = "Images and tokens"
    OUTPUT = "The output and the run"
    JOB = "Jobs for many machines"
    ENGINE = "Slurm and Dask"


READING, SAMPLES, CODE, PREPARING, OUTPUT, JOB, ENGINE = OptionGroup


@dataclass(frozen=True)
class Option:
    group: OptionGroup
    kind: kinds.ValueKind
    metavar: str
    help: str
    alias: str | None = None
    """A second keyword, which is also the flag's name."""
    everyday: bool = False
    has_flag: bool = True
    affects_output: bool = True
    recorded: bool = False
    """Whether a manifest records it."""
    is_path: bool = False
    """If so, a manifest says only that it was given, so that the output does not depend on a machine."""
    engine: str | None = None
    """The engine that it needs."""


def _option(
    default: Any, group: OptionGroup, kind: kinds.ValueKind, metavar: str, help: str, **more: Any
) -> Any:
    more.setdefault("affects_output", group not in (JOB, ENGINE))
    return dataclasses.field(default=default, metadata={"option": Option(group, kind, metavar, help, **more)})


_SIDE = kinds.number_from(1, MAX_SIDE)
_SEED = kinds.number_from(0)


# fmt: off
@dataclass(frozen=True)
class Options:
    """Checked values. Build one with `Options.parse`; docs/options.md describes each."""

    from_: str | None = _option(
        None, READING, kinds.NAME, "FORMAT", "The source's format or layout. Default: detected by content.",
        alias="from", recorded=True)
    split: str | None = _option(
        None, READING, kinds.NAME, "NAME", "The split to read, or all for every split together.",
        everyday=True, recorded=True)
    config: str | None = _option(
        None, READING, kinds.NAME, "NAME", "Which configuration, where a source has several.", recorded=True)
    schema: Schema | None = _option(
        None, READING, kinds.SCHEMA, "", "The types of some or all columns.", has_flag=False)
    files: tuple[str, ...] = _option(
        (), READING, kinds.ASSIGNMENTS, "NAME=PATTERN",
        "The files of a field, as in 'image={split}/{label}/*'.", everyday=True, recorded=True)
    labels: tuple[str, ...] = _option(
        (), READING, kinds.PATHS, "FILE|PATTERN", "Tables or annotations of the samples.",
        everyday=True, recorded=True, is_path=True)
    ignore: tuple[str, ...] = _option(
        (), READING, kinds.NAMES, "PATTERN", "Files and folders that are not to be read.", recorded=True)
    encoding: str | None = _option(
        None, READING, kinds.ENCODING, "NAME",
        "Of tables, captions, lists and names in a zip that are not Unicode.", recorded=True)
    group: bool = _option(
        False, READING, kinds.SWITCH, "", "Make one sample of all the rows of a table for one file.",
        recorded=True)
    allow_outside_paths: bool = _option(
        False, READING, kinds.SWITCH, "", "Let a dataset's paths reach outside its folder.")
    download: bool = _option(
        False, READING, kinds.SWITCH, "", "Fetch the images that a table names by URL.", recorded=True)
    allow_private_urls: bool = _option(
        False, READING, kinds.SWITCH, "", "Fetch from loopback, private and link-local addresses too.")
    fields: tuple[str, ...] = _option(
        (), READING, kinds.ASSIGNMENTS, "NAME=COLUMN[:TYPE]", "Choose, order, rename and retype fields.",
        alias="field", everyday=True, recorded=True)
    no_labels: bool = _option(False, READING, kinds.SWITCH, "", "Read no label.", recorded=True)
    classes: str | tuple[str, ...] | None = _option(
        None, READING, kinds.PATH_OR_NAMES, "FILE|numeric",
        "The class list, from a text file or dataset; or folders' numbers.", recorded=True, is_path=True)
    mask_classes: str | None = _option(
        None, READING, kinds.PATH, "FILE|auto",
        "A table that names the masks' colours or values; or number those found.",
        recorded=True, is_path=True)
    rename_classes: tuple[str, ...] = _option(
        (), READING, kinds.ASSIGNMENTS, "OLD=NEW", "Rename a class. Classes that get one name are merged.",
        alias="rename_class", recorded=True)

    constants: tuple[str, ...] = _option(
        (), SAMPLES, kinds.ASSIGNMENTS, "NAME=VALUE", "Add a constant field.",
        alias="constant", recorded=True)
    source_field: str | None = _option(
        None, SAMPLES, kinds.NAME, "NAME", "Add a field with the position of each sample's SOURCE.",
        recorded=True)
    fill: tuple[str, ...] = _option(
        (), SAMPLES, kinds.ASSIGNMENTS, "NAME=VALUE", "The value that stands in for a field's nulls.",
        recorded=True)
    keep_classes: str | tuple[str, ...] = _option(
        (), SAMPLES, kinds.NAMES_OR_PATH, "NAME|FILE", "Keep only the classes named, or listed in a file.",
        alias="keep_class", recorded=True)
    keys: str | tuple[str, ...] | None = _option(
        None, SAMPLES, kinds.PATH_OR_NAMES, "FILE", "Keep only the samples whose keys are listed.",
        recorded=True, is_path=True)
    exclude_keys: str | tuple[str, ...] | None = _option(
        None, SAMPLES, kinds.PATH_OR_NAMES, "FILE", "Leave out the samples whose keys are listed.",
        recorded=True, is_path=True)
    where: tuple[str, ...] = _option(
        (), SAMPLES, kinds.EXPRESSIONS, "EXPRESSION", "Keep only the samples for which it is true.",
        recorded=True)
    drop_duplicates: bool = _option(
        False, SAMPLES, kinds.SWITCH, "", "Keep the first of identical samples.", recorded=True)
    per_class: int | str | None = _option(
        None, SAMPLES, kinds.COUNT_OR_PERCENTAGE, "N|P%", "Keep a seeded subset of each class.",
        recorded=True)
    val_share: float | None = _option(
        None, SAMPLES, kinds.SHARE, "P", "Split by class into train and val; put {split} in DEST.",
        recorded=True)
    split_by: str | None = _option(
        None, SAMPLES, kinds.NAME, "COLUMN", "With --val-share: samples with one value stay on one side.",
        recorded=True)
    shuffle: int | None = _option(
        None, SAMPLES, _SEED, "SEED", "Store the samples in a seeded random order.",
        everyday=True, recorded=True)
    limit: int | None = _option(
        None, SAMPLES, kinds.number_from(1), "N", "Keep the first N samples of that order.", recorded=True)
    seed: int = _option(
        0, SAMPLES, _SEED, "SEED", "For --per-class, --val-share, --map and --jpeg-share. Default: 0.",
        recorded=True)

    map: str | Callable[[Any], Any] | None = _option(
        None, CODE, kinds.FUNCTION, "FILE.py:NAME",
        "A function that changes each sample, drops it or makes several.",
        affects_output=False, recorded=True, is_path=True)
    """A plan's identity holds its checksum instead."""
    map_batch: int | None = _option(
        None, CODE, kinds.number_from(1, 1 << 16), "N", "Give the function lists of N samples, for a model.")
    parallel: bool = _option(
        False, CODE, kinds.SWITCH, "", "Have the workers call a Python sequence's __getitem__.",
        has_flag=False)

    max_side: int | None = _option(
        None, PREPARING, _SIDE, "N", "Shrink so that the longer side is N. Never enlarges.",
        everyday=True, recorded=True)
    min_side: int | None = _option(
        None, PREPARING, _SIDE, "N", "Shrink so that the shorter side is N. Never enlarges.", recorded=True)
    size: tuple[int, int] | None = _option(
        None, PREPARING, kinds.SIZE, "HxW", "One fixed size; 224 is square.", recorded=True)
    fit: Literal["crop", "pad", "stretch"] = _option(
        "crop", PREPARING, kinds.one_of("crop", "pad", "stretch"), "crop|pad|stretch",
        "How an image reaches --size. Default: crop.", recorded=True)
    image_format: Literal["auto", "jpeg", "png", "raw"] = _option(
        "auto", PREPARING, kinds.one_of("auto", "jpeg", "png", "raw"), "auto|jpeg|png|raw",
        "auto keeps JPEGs that fit, and lossless images lossless.", recorded=True)
    quality: int = _option(
        90, PREPARING, kinds.number_from(1, 100), "Q", "Of the JPEGs that are encoded. Default: 90.",
        recorded=True)
    reencode: bool = _option(
        False, PREPARING, kinds.SWITCH, "", "Recompress even the JPEGs that fit.", recorded=True)
    jpeg_share: float | None = _option(
        None, PREPARING, kinds.SHARE, "P", "Store this share as JPEG, and the rest uncompressed.",
        recorded=True)
    background: tuple[int, int, int] = _option(
        (255, 255, 255), PREPARING, kinds.COLOUR, "COLOUR",
        "What shows through transparency. Default: white.", recorded=True)
    pixel_range: tuple[float, float] | None = _option(
        None, PREPARING, kinds.RANGE, "LOW,HIGH",
        "The values that become black and white, in images of more than 8 bits.", recorded=True)
    compress_masks: bool = _option(
        False, PREPARING, kinds.SWITCH, "", "Compress the masks of a .beton, without loss.", recorded=True)
    check: Literal["structure", "decode"] = _option(
        "structure", PREPARING, kinds.one_of("structure", "decode"), "structure|decode",
        "How far a copied JPEG is checked. Default: structure.")
    tokenizer: str | None = _option(
        None, PREPARING, kinds.PATH, "NAME_OR_PATH", "Store F_ids and F_len beside each text field F.",
        is_path=True)
    max_tokens: int | None = _option(
        None, PREPARING, kinds.number_from(1, 1 << 24), "N", "The length of F_ids.", recorded=True)

    to: str | None = _option(
        None, OUTPUT, kinds.NAME, "FORMAT", "The target's format. Default: by the suffix of DEST.")
    shard_size: int | str | None = _option(
        None, OUTPUT, kinds.SHARD_SIZE, "N|SIZE",
        "Make DEST a folder of shards of N samples, or of about 10GB, say.")
    """Samples, or bytes in the form "1000B"."""
    on_error: Literal["stop", "skip"] = _option(
        "stop", OUTPUT, kinds.one_of("stop", "skip"), "stop|skip",
        "skip lists bad samples in DEST.rejects.jsonl.", everyday=True, affects_output=False)
    workers: int | None = _option(
        None, OUTPUT, kinds.number_from(1, 1024), "N", "Default: the CPUs that this process may use.",
        affects_output=False)
    overwrite: bool = _option(
        False, OUTPUT, kinds.SWITCH, "", "Replace DEST if it exists.", everyday=True, affects_output=False)
    append: bool = _option(
        False, OUTPUT, kinds.SWITCH, "", "Add SOURCE to the end of DEST.", affects_output=False)
    allow_repeats: bool = _option(
        False, OUTPUT, kinds.SWITCH, "", "With --append: add SOURCE although DEST has its samples.",
        affects_output=False)
    dry_run: bool = _option(
        False, OUTPUT, kinds.SWITCH, "", "Show the fields, decisions, size and time. Write nothing.",
        everyday=True, affects_output=False)
    quiet: bool = _option(False, OUTPUT, kinds.SWITCH, "", "Show no progress.", affects_output=False)

    job: str | None = _option(
        None, JOB, kinds.PATH, "DIR",
        "The job folder, which all machines can reach. Default: hidden, beside DEST.", is_path=True)
    parts: int | None = _option(
        None, JOB, kinds.number_from(1, 100_000), "N",
        "How many parts the job has. Default: by the size of the source.")

    engine: Literal["local", "slurm", "dask"] = _option(
        "local", ENGINE, kinds.one_of("local", "slurm", "dask"), "local|slurm|dask",
        "Where the parts run. Default: local.")
    scheduler: Any = _option(
        None, ENGINE, kinds.SCHEDULER, "ADDRESS", "Dask: the scheduler.", engine="dask")
    """Dask's address, or a Client."""
    partition: str | None = _option(
        None, ENGINE, kinds.SLURM_VALUE, "NAME", "Slurm: the partition.", engine="slurm")
    account: str | None = _option(
        None, ENGINE, kinds.SLURM_VALUE, "NAME", "Slurm: the account.", engine="slurm")
    time: str | None = _option(
        None, ENGINE, kinds.SLURM_VALUE, "LIMIT", "Slurm: the time limit of each task.", engine="slurm")
    memory: str | None = _option(
        None, ENGINE, kinds.SLURM_VALUE, "SIZE", "Slurm: the memory of each task.", engine="slurm")
    cpus: int | None = _option(
        None, ENGINE, kinds.number_from(1, 1024), "N", "Slurm: the CPUs of each task.", engine="slurm")
    sbatch: tuple[str, ...] = _option(
        (), ENGINE, kinds.NAMES, "FLAGS", "Slurm: further flags for sbatch.", engine="slurm")
    detach: bool = _option(False, ENGINE, kinds.SWITCH, "", "Slurm: submit, and do not wait.", engine="slurm")
    # fmt: on

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Options:
        """Check keywords as users give them. None stands for the default."""
        values = {}
        for keyword, value in given.items():
            name = ALIASES.get(keyword, keyword)
            if name not in OPTIONS:
                close = difflib.get_close_matches(name, OPTIONS, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"The options are: {', '.join(OPTIONS)}."
                raise UsageError(f"There is no option {keyword!r}. {hint}")
            if value is not None:
                try:
                    values[name] = OPTIONS[name].kind.parse(value)
                except (ValueError, TypeError) as error:
                    raise UsageError(f"{flag(name)} cannot be {value!r}: {error}.") from None
        options = cls(**values)
        options.check_together()
        return options

    def check_together(self) -> None:
        sizing = [flag(name) for name in self.given("max_side", "min_side", "size")]
        if self.size and len(sizing) > 1:
            raise UsageError(f"{' and '.join(sizing)} contradict each other. Give one of them.")
        # With --append, DEST may supply the size and the tokenizer.
        if self.fit != "crop" and not self.size and not self.append:
            raise UsageError(f"--fit {self.fit} needs the size to fit into. Add --size HxW.")
        if self.split_by and self.val_share is None:
            raise UsageError("--split-by needs --val-share.")
        if self.map_batch and self.map is None:
            raise UsageError("--map-batch needs --map.")
        if self.max_tokens and not self.tokenizer and not self.append:
            raise UsageError("--max-tokens needs --tokenizer.")
        if self.jpeg_share is not None and self.image_format != "auto":
            raise UsageError("--jpeg-share chooses each image's format. Leave out --image-format.")
        if self.no_labels and self.classes is not None:
            raise UsageError("--no-labels and --classes contradict each other. Give one of them.")
        if self.append and self.overwrite:
            raise UsageError("--append and --overwrite contradict each other. Give one of them.")
        if self.allow_repeats and not self.append:
            raise UsageError("--allow-repeats needs --append.")
        if self.allow_private_urls and not self.download:
            raise UsageError("--allow-private-urls needs --download.")
        for name in self.given("drop_duplicates", "val_share") if self.download else ():
            raise UsageError(
                f"{flag(name)} compares all images before any is stored, so it cannot follow --download. "
                f"Download to a .tar or .beton first, and convert that with {flag(name)}."
            )
        if self.download and isinstance(self.shard_size, str):
            raise UsageError("The images' sizes are unknown before --download. Give --shard-size in rows.")
        for name in self.given(*OPTIONS):
            if OPTIONS[name].engine not in (None, self.engine):
                raise UsageError(f"{flag(name)} needs --engine {OPTIONS[name].engine}.")

    def replace(self, **changes: Any) -> Options:
        return dataclasses.replace(self, **changes)

    def given(self, *names: str) -> dict[str, Any]:
        """Those of the named options that differ from their defaults."""
        return {name: value for name in names if (value := getattr(self, name)) != getattr(Options, name)}

    def to_json(self) -> dict[str, Any]:
        """The options that differ from their defaults, in a form that `parse` takes."""
        plain = self.given(*OPTIONS)
        if self.schema is not None:
            plain["schema"] = self.schema.to_json()
        if not isinstance(self.scheduler, str):
            plain.pop("scheduler", None)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in plain.items()}

    def output_affecting(self) -> dict[str, Any]:
        """The options that decide the output's bytes."""
        return {name: value for name, value in self.to_json().items() if OPTIONS[name].affects_output}

    def recorded(self) -> dict[str, Any]:
        """The options that a manifest records."""
        recorded = {
            name: True if OPTIONS[name].is_path and (name, value) not in NOT_PATHS else value
            for name, value in self.to_json().items()
            if OPTIONS[name].recorded
        }
        return recorded | ({"keep_classes": True} if isinstance(self.keep_classes, str) else {})


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in dataclasses.fields(Options)}
NOT_PATHS = [("classes", "numeric"), ("mask_classes", "auto")]
"""The values that are no paths, of options that take one."""
ALIASES = {option.alias: name for name, option in OPTIONS.items() if option.alias}


def names_in(*groups: OptionGroup) -> tuple[str, ...]:
    return tuple(name for name, option in OPTIONS.items() if option.group in groups)


FILTER_OPTIONS = ("keep_classes", "keys", "exclude_keys", "where", "per_class")
"""What the commands that only look at a dataset take, beside the options of reading."""
OPEN_OPTIONS = (*names_in(READING, SAMPLES), "background", "pixel_range", "on_error", "quiet")
"""What `converter.open` takes, and with it the loaders and the reports."""
LOADER_OPTIONS = tuple(name for name in OPEN_OPTIONS if name not in ("fields", "seed"))
"""A loader's own arguments take the place of those two."""
REPORT_OPTIONS = (*OPEN_OPTIONS, "workers")
VERIFY_OPTIONS = (*REPORT_OPTIONS, *(name for name in names_in(PREPARING) if name not in OPEN_OPTIONS))
_NOT_PLANNED = (*names_in(ENGINE), "dry_run", "append", "allow_repeats")
PLAN_OPTIONS = tuple(name for name in OPTIONS if name not in _NOT_PLANNED)


def flag(name: str) -> str:
    """The command line's name for a keyword."""
    option = OPTIONS.get(name)
    if option and not option.has_flag:
        return f"{name}="
    return "--" + ((option and option.alias) or name).replace("_", "-")


def parse_for(caller: str, accepted: tuple[str, ...], given: Mapping[str, Any]) -> Options:
    """Check the keywords of a function that takes only some options."""
    for keyword, value in given.items():
        name = ALIASES.get(keyword, keyword)
        if name in OPTIONS and name not in accepted and value not in (None, getattr(Options, name)):
            resizes = " All loaders take size=." if name in ("size", "max_side", "min_side") else ""
            raise UsageError(
                f"{caller} does not take {name} ({flag(name)}). Give it to converter.convert.{resizes}"
            )
    return Options.parse(given)


def listing_options(names: tuple[str, ...], *first_lines: str) -> Callable[[Function], Function]:
    """Adds the options that a function takes to what `help` shows."""

    def decorate(function: Function) -> Function:
        lines = [textwrap.dedent("    " + (function.__doc__ or "")).rstrip(), *first_lines]
        for group in OptionGroup:
            if taken := [name for name in names_in(group) if name in names]:
                lines += ["", f"{group.value}:"]
                lines += [f"  {name}={getattr(Options, name)!r}: {OPTIONS[name].help}" for name in taken]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate
