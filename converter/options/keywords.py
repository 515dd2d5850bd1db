"""The options as typed keywords. scripts/write_keywords.py writes this file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from converter.schema.fields import Field


class LoaderKeywords(TypedDict, total=False):
    from_: str | None
    """The source's format or layout. Default: detected by content."""
    split: str | None
    """The split to read, or all for every split together."""
    config: str | None
    """Which configuration, where a source has several."""
    schema: Mapping[str, str] | Iterable[Field | Mapping[str, Any]] | None
    """The types of some or all columns."""
    files: str | Iterable[str] | Mapping[str, object] | None
    """The files of a field, as in 'image={split}/{label}/*'."""
    labels: str | PathLike[str] | Iterable[str | PathLike[str]] | None
    """Tables or annotations of the samples."""
    ignore: str | Iterable[str | int] | None
    """Files and folders that are not to be read."""
    encoding: str | None
    """Of tables, captions, lists and names in a zip that are not Unicode."""
    group: bool | None
    """Make one sample of all the rows of a table for one file."""
    allow_outside_paths: bool | None
    """Let a dataset's paths reach outside its folder."""
    download: bool | None
    """Fetch the images that a table names by URL."""
    allow_private_urls: bool | None
    """Fetch from loopback, private and link-local addresses too."""
    no_labels: bool | None
    """Read no label."""
    classes: str | PathLike[str] | Iterable[str | int] | None
    """The class list, from a text file or dataset; or folders' numbers."""
    mask_classes: str | PathLike[str] | None
    """A table that names the masks' colours or values; or number those found."""
    rename_classes: str | Iterable[str] | Mapping[str, object] | None
    """Rename a class. Classes that get one name are merged."""
    rename_class: str | Iterable[str] | Mapping[str, object] | None
    """Rename a class. Classes that get one name are merged."""
    constants: str | Iterable[str] | Mapping[str, object] | None
    """Add a constant field."""
    constant: str | Iterable[str] | Mapping[str, object] | None
    """Add a constant field."""
    source_field: str | None
    """Add a field with the position of each sample's SOURCE."""
    fill: str | Iterable[str] | Mapping[str, object] | None
    """The value that stands in for a field's nulls."""
    keep_classes: str | PathLike[str] | Iterable[str | int] | None
    """Keep only the classes named, or listed in a file."""
    keep_class: str | PathLike[str] | Iterable[str | int] | None
    """Keep only the classes named, or listed in a file."""
    keys: str | PathLike[str] | Iterable[str | int] | None
    """Keep only the samples whose keys are listed."""
    exclude_keys: str | PathLike[str] | Iterable[str | int] | None
    """Leave out the samples whose keys are listed."""
    where: str | Iterable[str] | None
    """Keep only the samples for which it is true."""
    drop_duplicates: bool | None
    """Keep the first of identical samples."""
    per_class: int | str | None
    """Keep a seeded subset of each class."""
    val_share: float | None
    """Split by class into train and val; put {split} in DEST."""
    split_by: str | None
    """With --val-share: samples with one value stay on one side."""
    shuffle: int | None
    """Store the samples in a seeded random order."""
    limit: int | None
    """Keep the first N samples of that order."""
    background: str | Sequence[int] | None
    """What shows through transparency. Default: white."""
    pixel_range: str | Sequence[float] | None
    """The values that become black and white, in images of more than 8 bits."""
    on_error: Literal["stop", "skip"] | None
    """skip lists bad samples in DEST.rejects.jsonl."""
    quiet: bool | None
    """Show no progress."""


class OpenKeywords(LoaderKeywords, total=False):
    fields: str | Iterable[str] | Mapping[str, object] | None
    """Choose, order, rename and retype fields."""
    field: str | Iterable[str] | Mapping[str, object] | None
    """Choose, order, rename and retype fields."""
    seed: int | None
    """For --per-class, --val-share, --map and --jpeg-share. Default: 0."""


class ReportKeywords(OpenKeywords, total=False):
    workers: int | None
    """Default: the CPUs that this process may use."""


class VerifyKeywords(ReportKeywords, total=False):
    max_side: int | None
    """Shrink so that the longer side is N. Never enlarges."""
    min_side: int | None
    """Shrink so that the shorter side is N. Never enlarges."""
    size: int | str | Sequence[int] | None
    """One fixed size; 224 is square."""
    fit: Literal["crop", "pad", "stretch"] | None
    """How an image reaches --size. Default: crop."""
    image_format: Literal["auto", "jpeg", "png", "raw"] | None
    """auto keeps JPEGs that fit, and lossless images lossless."""
    quality: int | None
    """Of the JPEGs that are encoded. Default: 90."""
    reencode: bool | None
    """Recompress even the JPEGs that fit."""
    jpeg_share: float | None
    """Store this share as JPEG, and the rest uncompressed."""
    compress_masks: bool | None
    """Compress the masks of a .beton, without loss."""
    check: Literal["structure", "decode"] | None
    """How far a copied JPEG is checked. Default: structure."""
    tokenizer: str | PathLike[str] | None
    """Store F_ids and F_len beside each text field F."""
    max_tokens: int | None
    """The length of F_ids."""


class PlanKeywords(VerifyKeywords, total=False):
    map: str | Callable[[Any], Any] | None
    """A function that changes each sample, drops it or makes several."""
    map_batch: int | None
    """Give the function lists of N samples, for a model."""
    parallel: bool | None
    """Have the workers call a Python sequence's __getitem__."""
    to: str | None
    """The target's format. Default: by the suffix of DEST."""
    shard_size: int | str | None
    """Make DEST a folder of shards of N samples, or of about 10GB, say."""
    overwrite: bool | None
    """Replace DEST if it exists."""
    job: str | PathLike[str] | None
    """The job folder, which all machines can reach. Default: hidden, beside DEST."""
    parts: int | None
    """How many parts the job has. Default: by the size of the source."""


class ConvertKeywords(PlanKeywords, total=False):
    append: bool | None
    """Add SOURCE to the end of DEST."""
    allow_repeats: bool | None
    """With --append: add SOURCE although DEST has its samples."""
    dry_run: bool | None
    """Show the fields, decisions, size and time. Write nothing."""
    engine: Literal["local", "slurm", "dask"] | None
    """Where the parts run. Default: local."""
    scheduler: Any | None
    """Dask: the scheduler."""
    partition: str | int | None
    """Slurm: the partition."""
    account: str | int | None
    """Slurm: the account."""
    time: str | int | None
    """Slurm: the time limit of each task."""
    memory: str | int | None
    """Slurm: the memory of each task."""
    cpus: int | None
    """Slurm: the CPUs of each task."""
    sbatch: str | Iterable[str | int] | None
    """Slurm: further flags for sbatch."""
    detach: bool | None
    """Slurm: submit, and do not wait."""


class FeatureKeywords(ConvertKeywords, total=False):
    layer: str | None
    """An inner output; a wrong name lists them. Default: the pooled embedding."""
    pool: Literal["auto", "mean", "max", "cls", "flatten", "none"] | None
    """How a map or a row of tokens becomes one vector. With none it keeps its shape."""
    l2: bool | None
    """Scale each vector to length 1."""
    float16: bool | None
    """Store the vectors as float16."""
    keep_images: bool | None
    """Store the images too. --size and the like apply to these."""
    batch_size: int | None
    """Images in each forward pass. Default: to suit the device."""
    device: str | None
    """Default: a GPU when there is one."""
    input_size: int | str | Sequence[int] | None
    """The size that the model sees. Default: its own."""
    crop_share: float | None
    """The share of the resized image that the centre crop keeps."""
    mean: float | str | Sequence[float] | None
    """Subtracted from the pixels. Default: the model's own."""
    std: float | str | Sequence[float] | None
    """Divides the pixels then. Default: the model's own."""
    preprocess: Callable[[Any], Any] | None
    """A function from an upright RGB PIL image to one input of the model."""
    weights: str | PathLike[str] | None
    """The .params file of a Gluon model."""
    trust_remote_code: bool | None
    """Run the code that comes with a Hugging Face model."""
    allow_pickle: bool | None
    """Load a Hugging Face model that has no safetensors."""
