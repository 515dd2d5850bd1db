"""`hf://owner/name`: `datasets` downloads it into its cache, and we read it from there."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from converter.errors import ConverterError, DataError, UsageError
from converter.options import Options
from converter.readers.base import Source
from converter.readers.huggingface.cells import ImagePaths
from converter.readers.huggingface.features import Features, class_names, features_json
from converter.readers.huggingface.first_rows import fetch_first_rows, find_first_rows, rows_needed
from converter.readers.huggingface.hub_cache import Cached, Summary, find_cached
from converter.readers.huggingface.live import open_dataset
from converter.schema.manifest import fingerprint

SCHEME = "hf://"


def _cause(error: BaseException) -> str:
    return " ".join(str(error.__cause__ or error).split()).rstrip(".")[:500]


@contextmanager
def _asking(origin: str, options: Options) -> Iterator[None]:
    try:
        with _progress_bars(options.quiet):
            yield
    except (ConverterError, MemoryError):
        raise
    except Exception as error:  # datasets and its HTTP clients share no base class.
        cause = _cause(error)
        if isinstance(error, ValueError) and "config" in cause.lower():
            raise UsageError(f"Cannot load {origin}: {cause}. Choose one with --config NAME.") from error
        raise DataError(
            f"Cannot load {origin}: {cause}. Check its name, its revision and the network; for a private or "
            "gated dataset, log in with: hf auth login"
        ) from error


@contextmanager
def _progress_bars(quiet: bool) -> Iterator[None]:
    import datasets
    from huggingface_hub import utils as hub

    with ExitStack() as restoring:
        for library in (datasets.utils, hub):
            # Otherwise tqdm leaves a thread running, and a process with threads cannot safely fork workers.
            restoring.callback(setattr, library.tqdm, "monitor_interval", library.tqdm.monitor_interval)
            library.tqdm.monitor_interval = 0
            if quiet and not library.are_progress_bars_disabled():
                restoring.callback(library.enable_progress_bars)
                library.disable_progress_bars()
        yield


def _name_and_revision(origin: str) -> tuple[str, str | None]:
    name, _, revision = origin.removeprefix(SCHEME).removeprefix("datasets/").strip("/").partition("@")
    if name.count("/") > 1 or not name or {".", ".."} & {*name.split("/"), *revision.split("/")}:
        raise UsageError(f"{origin} names no dataset. Write hf://owner/name, or hf://owner/name@revision.")
    return name, revision or None


def _builder(origin: str, options: Options, **settings: Any) -> Any:
    import datasets

    name, revision = _name_and_revision(origin)
    # A bare name would be tried as a local folder first.
    builder = datasets.load_dataset_builder(
        f"hf://datasets/{name}", options.config, revision=revision, **settings
    )
    if builder.name == "imagefolder":
        builder._generate_examples = partial(_with_zipped_labels, builder._generate_examples)
    return builder


def _with_zipped_labels(generate: Callable[..., Any], files: Sequence[Any], **others: Any) -> Any:
    """datasets 5.2 takes a zipped image's class from the folder of the zip, unless it is not told of that."""
    return generate(
        [(None, *each[1:]) if str(each[0]).lower().endswith(".zip") else each for each in files], **others
    )


class _Revision(NamedTuple):
    """A config of the dataset, at the commit that the origin means."""

    cache: Cached
    summary: Summary
    builder: Any = None
    """None if the Hub did not answer."""
    failure: Exception | None = None


def _look_up(origin: str, options: Options) -> _Revision:
    name, revision = _name_and_revision(origin)
    try:
        # Shown an empty cache, `datasets` reports a failure in place of falling back on another revision.
        with tempfile.TemporaryDirectory() as empty:
            builder = _builder(origin, options, cache_dir=empty)
    except Exception as error:
        cache = find_cached(name, revision, options.config)
        if cache is None or (summary := cache.summary()) is None:
            raise
        return _Revision(cache, summary, failure=error)
    names = list(map(str, builder.config.data_files or builder.info.splits or ()))
    return _Revision(Cached(name, builder.hash, builder.config.name), Summary(names, builder.name), builder)


def splits(origin: str, options: Options) -> list[str]:
    with _asking(origin, options):
        return _look_up(origin, options).summary.splits


def _fetch(origin: str, options: Options, found: _Revision, count: int | None) -> list[Path]:
    """The Arrow files of the split, or of its first `count` rows."""
    split, cache = options.split or "", found.cache
    files, features = found.builder.config.data_files or {}, found.builder.info.features
    # With the features on record, the other splits have nothing to add and need not be downloaded.
    alone = found.builder.name == "parquet" and len(files) > 1 and features
    settings = {"data_files": {split: list(files[split])}, "features": features} if alone else {}
    builder = _builder(origin, options, **settings)
    if builder.name == "cache" or builder.hash != cache.commit:
        raise DataError(f"{origin} changed, or the Hub stopped answering, while it was opened. Run again.")
    if count and not Path(builder.cache_dir, "dataset_info.json").exists():
        # Some archives cannot be streamed.
        with suppress(NotImplementedError):
            path = fetch_first_rows(found.builder, cache.first_rows_folder(), split, count)
            found.summary.save(path.parent)
            return [path]
    builder.download_and_prepare(verification_mode="no_checks" if alone else None)
    found.summary.save(builder.cache_dir)
    return [Path(each["filename"]) for each in builder.as_dataset(split=options.split).cache_files]


def _files(origin: str, options: Options, found: _Revision) -> list[Path]:
    """The Arrow files of as much of the split as the options need."""
    split, count = options.split or "", rows_needed(options)
    # First rows that are there come first, so that the same command goes on reading the same source.
    if count and (path := find_first_rows(found.cache.first_rows_folder(), split, count)):
        return [path]
    if files := found.cache.whole_split(split):
        return files
    if found.failure is None:
        return _fetch(origin, options, found, count)
    raise DataError(
        f"Cannot load {origin}: the split {split!r} is not in the cache, and the Hub cannot be asked "
        f"({_cause(found.failure)}). Run the command once with the network."
    )


def _apply_card(dataset: Any, found: _Revision) -> Features:
    """Gives class ids the card's names. `datasets` does not if they stand under another config's name.

    The classes of an image folder have their names already. For those, it returns the card's order.
    """
    import datasets

    own, order = features_json(dataset.features), {}
    for name, feature in found.cache.card().features.get(found.cache.config, {}).items():
        names, own_names = class_names(feature), class_names(own.get(name))
        if names and own_names and found.summary.builder_name == "imagefolder":
            if set(own_names) <= set(names):
                order[name] = feature
        elif names and name in own:
            dataset.info.features.update(datasets.Features.from_dict({name: feature}))
    return order


def open_hub(origin: str, options: Options) -> Source:
    import datasets
    from huggingface_hub import constants

    with _asking(origin, options):
        found = _look_up(origin, options)
        parts = [datasets.Dataset.from_file(str(path)) for path in _files(origin, options, found)]
        dataset = datasets.concatenate_datasets(parts)
        class_order = _apply_card(dataset, found)
    cache = found.cache
    # The dataset is a stranger's, so its paths may point only at what was downloaded.
    caches = [str(constants.HF_HUB_CACHE), str(datasets.config.HF_DATASETS_CACHE)]
    paths = ImagePaths(caches[0], None if options.allow_outside_paths else caches)
    source = open_dataset(dataset, [class_order, features_json(dataset.features)], options, paths)
    source.fingerprint = fingerprint([origin, cache.config, cache.commit, options.split, len(dataset)])
    if found.failure is not None:
        source.warnings = [
            *source.warnings,
            f"The Hub cannot be asked about {origin} ({_cause(found.failure)}), so the cached commit "
            f"{cache.commit[:7]} is read.",
        ]
    return source
