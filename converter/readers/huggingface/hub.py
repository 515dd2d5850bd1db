"""`hf://owner/name`: `datasets` downloads it into its cache, and we read it from there."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from converter.errors import ConverterError, DataError, UsageError
from converter.formats.manifest import fingerprint
from converter.options import Options
from converter.readers.base import Source
from converter.readers.huggingface.cells import ImagePaths
from converter.readers.huggingface.features import features_json
from converter.readers.huggingface.live import open_dataset

SCHEME = "hf://"


@contextmanager
def _asking(origin: str, options: Options) -> Iterator[None]:
    try:
        with _progress_bars(options.quiet):
            yield
    except (ConverterError, MemoryError):
        raise
    except Exception as error:  # datasets and its HTTP clients share no base class.
        cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")[:500]
        if isinstance(error, ValueError) and "config" in cause.lower():
            raise UsageError(f"Cannot load {origin}: {cause}. Choose one with --config NAME.") from error
        raise DataError(
            f"Cannot load {origin}: {cause}. Check its name and the network; for a private or gated "
            "dataset, log in with: hf auth login"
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


def _builder(origin: str, options: Options, **settings: Any) -> Any:
    name, _, revision = origin.removeprefix(SCHEME).removeprefix("datasets/").strip("/").partition("@")
    if name.count("/") > 1 or not name or {".", ".."} & set(name.split("/")):
        raise UsageError(f"{origin} names no dataset. Write hf://owner/name, or hf://owner/name@revision.")
    import datasets

    return datasets.load_dataset_builder(name, options.config, revision=revision or None, **settings)


def splits(origin: str, options: Options) -> list[str]:
    with _asking(origin, options):
        builder = _builder(origin, options)
        return list(map(str, builder.config.data_files or builder.info.splits or ()))


def open_hub(origin: str, options: Options) -> Source:
    import datasets
    from huggingface_hub import constants

    with _asking(origin, options):
        builder = _builder(origin, options)
        files = builder.config.data_files or {}
        # With the features on record, the other splits have nothing to add and need not be downloaded.
        alone = builder.name == "parquet" and len(files) > 1 and builder.info.features
        if alone:
            chosen = {options.split: list(files[options.split])}
            builder = _builder(origin, options, data_files=chosen, features=builder.info.features)
        builder.download_and_prepare(verification_mode="no_checks" if alone else None)
        dataset = builder.as_dataset(split=options.split)
    # The dataset is a stranger's, so its paths may point only at what was downloaded.
    caches = [str(constants.HF_HUB_CACHE), str(datasets.config.HF_DATASETS_CACHE)]
    paths = ImagePaths(caches[0], None if options.allow_outside_paths else caches)
    source = open_dataset(dataset, [features_json(dataset.features)], options, paths)
    source.fingerprint = fingerprint([origin, builder.config.name, builder.hash, options.split, len(dataset)])
    return source
