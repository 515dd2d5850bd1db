"""Which files make up each split of a dataset on disk."""

import json
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from converter import storage
from converter.errors import DataError, UsageError
from converter.readers.base import choose_config
from converter.readers.huggingface import card
from converter.readers.huggingface.features import Features, as_features
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.storage.patterns import expand, is_pattern

_DEEPEST = 6
_SHARD_COUNT = re.compile(r"(.*)(\d{5})-of-(\d{5})")


@dataclass
class SplitFiles:
    files: list[str]
    """Below the root, in order."""
    features: Features = field(default_factory=dict)
    """Those described beside the files."""
    folder: str = ""
    """Where the paths of images start."""
    saved: bool = False
    """Whether `save_to_disk` wrote it, so that the features beside the files overrule their own."""


@dataclass
class DatasetFiles:
    root: str
    splits: dict[str, SplitFiles]
    """Those that the dataset states. One without splits has one called ""."""
    side_files: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """Those whose splits nothing states."""
    may_hold_configs: bool = False
    features: Features = field(default_factory=dict)
    """Those described beside `files`."""


def find_files(origin: str, config: str | None) -> DatasetFiles:
    root = origin.rstrip("/") if storage.is_url(origin) else os.path.abspath(origin)
    if is_pattern(root):
        folder = root.partition("{")[0].rpartition("/")[0]
        found = DatasetFiles(
            folder or "/", {"": SplitFiles([path[len(folder) + 1 :] for path in expand(root)])}
        )
    elif not storage.is_folder(root):
        folder, _, name = root.rpartition("/")
        found = DatasetFiles(folder or "/", {"": SplitFiles([name])})
    else:
        names = {entry.name for entry in storage.scan(root)}
        if "dataset_dict.json" in names:
            found = _saved_dict(root)
        elif "state.json" in names:
            found = DatasetFiles(root, {"": _saved(root, "")}, ["state.json", "dataset_info.json"])
        else:
            return _repository(root, names, config)
    if config not in (None, "default"):
        raise UsageError(f"{origin} has no configs. Leave out --config.")
    return found


def _read_json(location: str) -> dict[str, Any]:
    try:
        content = json.loads(storage.read_file(location, MAX_MANIFEST_BYTES))
        if not isinstance(content, dict):
            raise ValueError("it is not a JSON object")
    except (ValueError, RecursionError) as error:
        raise DataError(f"{location} is damaged ({error}). Save or copy the dataset again.") from error
    return content


def _inner_names(names: Any, location: str) -> list[str]:
    """Names that a file gives for its neighbours."""
    if not isinstance(names, list) or not all(isinstance(name, str) and "\0" not in name for name in names):
        raise DataError(f"{location} does not list the dataset's parts. Save or copy the dataset again.")
    for name in names:
        if name.startswith("/") or ".." in name.split("/") or not name:
            raise DataError(f"{location} names {name!r}, which is not in its folder. Save the dataset again.")
    return names


def _saved_dict(root: str) -> DatasetFiles:
    location = storage.join(root, "dataset_dict.json")
    names = _inner_names(_read_json(location).get("splits"), location)
    if not names:
        raise DataError(f"{root} has no splits, and so no samples.")
    splits = storage.gather(lambda name: _saved(root, name), names)
    return DatasetFiles(root, dict(zip(names, splits, strict=True)), ["dataset_dict.json"])


def _saved(root: str, folder: str) -> SplitFiles:
    location = storage.join(root, storage.join(folder, "state.json"))
    state = _read_json(location)
    listed = state.get("_data_files")
    if (
        state.get("_indices_data_files")
        or state.get("_indices_files")
        or (
            state.get("_inplace_history")
            and any(as_features(each).get("transforms") for each in state["_inplace_history"])
        )
    ):
        raise DataError(
            f"{location} is from a version of datasets that saved a selection or edits apart from the rows. "
            "Load it with that version, call flatten_indices(), and save it again."
        )
    names = [as_features(each).get("filename") for each in listed] if isinstance(listed, list) else None
    files = [storage.join(folder, name) for name in _inner_names(names, location)]
    info = storage.join(root, storage.join(folder, "dataset_info.json"))
    features = as_features(_read_json(info).get("features")) if storage.exists(info) else {}
    return SplitFiles(files, features, folder, saved=True)


def _data_files(root: str, folder: str = "", depth: int = 0) -> Iterator[str]:
    for entry in storage.scan(storage.join(root, folder).rstrip("/") or "/"):
        name = storage.join(folder, entry.name)
        # Spark leaves unfinished work in `_temporary`.
        if entry.name.startswith((".", "__")) or (entry.is_folder and entry.name.startswith("_")):
            continue
        if entry.is_folder and depth < _DEEPEST:
            yield from _data_files(root, name, depth + 1)
        elif entry.name.endswith((".parquet", ".arrow")) and not entry.name.startswith("cache-"):
            yield name


def _repository(root: str, names: set[str], config: str | None) -> DatasetFiles:
    files = sorted(_data_files(root))
    files = [name for name in files if name.endswith(".parquet")] or files
    if not files:
        raise DataError(
            f"{root} holds no state.json and no Parquet or Arrow files. Check the path and --from."
        )
    readme = card.read_card(storage.join(root, "README.md")) if "README.md" in names else card.DatasetCard()
    found = DatasetFiles(root, {}, ["README.md"] if "README.md" in names else [], files, not readme.configs)
    if readme.configs:
        config = choose_config(root, list(readme.configs), config or readme.default)
    found.features = readme.features.get(config or "default") or _info_features(root, names)
    if readme.configs:
        declared = readme.configs[config or ""]
        found.files = [] if declared.patterns else _matching(files, posixpath.join(declared.folder, "**"))
        if not found.files:
            groups = _declared_splits(root, files, declared)
            found.splits = {name: SplitFiles(group, found.features) for name, group in groups.items()}
    return found


def _info_features(root: str, names: set[str]) -> Features:
    """From the file that held them before the README did."""
    if "dataset_infos.json" not in names:
        return {}
    infos = list(_read_json(storage.join(root, "dataset_infos.json")).values())
    return as_features(as_features(infos[0]).get("features")) if len(infos) == 1 else {}


def _declared_splits(root: str, files: list[str], config: card.Config) -> dict[str, list[str]]:
    groups = {}
    for split, patterns in (config.patterns or {"train": ["**"]}).items():
        matches = [_matching(files, posixpath.join(config.folder, pattern)) for pattern in patterns]
        groups[split] = list(dict.fromkeys(name for match in matches for name in match))
    # A partial download may lack whole splits, and that is no fault of those that are there.
    present = {split: group for split, group in groups.items() if group}
    if not present:
        raise DataError(f"No Parquet or Arrow file in {root} matches the data_files of its README.md.")
    return present


def _matching(files: list[str], pattern: str) -> list[str]:
    from fsspec.utils import glob_translate

    try:
        expression = re.compile(glob_translate(posixpath.normpath(pattern)))
    except (ValueError, re.error) as error:
        raise DataError(f"The pattern {pattern!r} in README.md is not valid ({error}). Fix it.") from error
    return [name for name in files if expression.match(name)]


def check_shard_names(files: list[str], origin: str) -> None:
    """Refuse what the numbers in names such as `train-00002-of-00008` show to be missing or left over."""
    series: dict[str, Counter[int]] = {}
    for name in files:
        if match := _SHARD_COUNT.match(name):
            series.setdefault(match[1], Counter())[int(match[3])] += 1
    for stem, counts in series.items():
        (stated, present), *others = counts.items()
        if others:
            raise DataError(
                f"In {origin} the files called {stem}* come from {len(counts)} different exports, so samples "
                "would be repeated. Remove the stale ones, or give the files that you want as SOURCEs."
            )
        if present < stated:
            raise DataError(
                f"{origin} has {present} of the {stated} files called {stem}*-of-{stated:05d}. Complete the "
                "download, or to convert a part, give its files as SOURCEs."
            )
