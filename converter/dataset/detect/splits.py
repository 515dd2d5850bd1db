"""Which names are those of splits, and which split a file or a row belongs to."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from converter.dataset.detect.names import plain_name
from converter.errors import UsageError, counted, printable, quote_names
from converter.readers.base import Inventory, Source, choose_config
from converter.schema.batches import Batch, Indices, as_list
from converter.schema.class_lists import composed
from converter.schema.decisions import Decision
from converter.schema.fields import Field, Schema

# In the order in which they are shown, each with the kind of split that it names.
_WORDS = {
    "train": "train", "training": "train", "trainval": "trainval",
    "val": "val", "valid": "val", "validation": "val", "validate": "val",
    "dev": "dev", "eval": "eval", "evaluation": "eval",
    "test": "test", "testing": "test",
}  # fmt: skip
_PIECES = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_HUB_SHARD = re.compile(r"(\w+(?:\.\w+)*)-\d{5}-of-\d{5}")
_SHARD_NUMBER = re.compile(r"[-_. ]*(shard|part)?[-_. ]*\d+(-of-\d+)?([-_.][0-9a-f]{8,})?$")
_COLUMNS = ("split", "subset", "set")
_FURTHER_SPLITS = {"holdout", "heldout", "restval", "extra", "unlabeled", "unlabelled", "query", "gallery"}
_MOST_SPLITS_IN_A_COLUMN = 16
_PROBED_ROWS = 32

ALL = "all"
"""As `--split`, every split together, unless one has this name."""


class SeveralSplits(UsageError):
    """A source has splits, and none was chosen."""

    splits: Sequence[str] = ()


def is_split(name: str) -> bool:
    return name.lower() in _WORDS


def split_words(name: str) -> list[str]:
    """The words for splits within a name, as it spells them."""
    return [name] if is_split(name) else list(filter(is_split, _PIECES.findall(name)))


def kind_of(name: str) -> str | None:
    """`train` for `Training`, `train2017` and `seg_train`."""
    kinds = {_WORDS[word.lower()] for word in split_words(name)}
    return kinds.pop() if len(kinds) == 1 else None


def split_rank(name: str) -> tuple[int, str]:
    words = split_words(name)
    return list(_WORDS).index(words[0].lower()) if words else len(_WORDS), name


def distance_from_training(name: str) -> int:
    """0 for training, 1 for a name that says nothing, 2 for validation and 3 for test."""
    words = re.findall("[a-z]+", name.lower())
    if any(word.startswith("train") for word in words):
        return 0
    return 3 if any(word.startswith("test") for word in words) else 2 if any(map(is_split, words)) else 1


def splits_among(names: Sequence[str]) -> list[str]:
    """Those of some neighbouring folders whose names are those of splits.

    More than the word, as in `train2017` or `seg_train`, counts only where another kind of split has the
    same, so that `bullet_train` and `test_tube` are none.
    """
    rests = {
        name: [
            piece.lower() for piece in _PIECES.findall(name) if not is_split(piece) and not piece.isdigit()
        ]
        for name in names
        if kind_of(name)
    }

    def has_company(name: str) -> bool:
        others = (other for other in rests if kind_of(other) != kind_of(name))
        return any(rests[other] == rests[name] for other in others) or (len(names) == 1 and not rests[name])

    return sorted((name for name in rests if is_split(name) or has_company(name)), key=split_rank)


def choose_split(
    source: str, splits: Sequence[str], wanted: str | None, decisions: Sequence[Decision]
) -> str:
    """The split that `--split` means, or "" where there are none."""
    if wanted is None and len(splits) > 1:
        doubts = "".join(f" {decision}." for decision in decisions if not decision.obvious)
        error = SeveralSplits(
            f"{source} has the splits {printable(', '.join(splits))}. Choose one with --split NAME (split= "
            "in Python), convert them all by putting {split} in DEST, or store them together with "
            f"--split all.{doubts}"
        )
        error.splits = splits
        raise error
    if wanted is None or (wanted == ALL and len(splits) < 2):
        return next(iter(splits), "")
    if (found := matching_split(splits, wanted)) is None:
        remedy = f"Choose from: {', '.join(splits)}." if splits else "It has no splits: leave out --split."
        raise UsageError(f"{source} has no split {wanted!r}. {remedy}")
    return found


def matching_split(splits: Sequence[str], wanted: str) -> str | None:
    """The split of that name, or the only one that it can stand for, as `train` does for `train2017`."""
    if wanted in splits:
        return wanted
    alike = [name for name in splits if composed(name).casefold() == composed(wanted).casefold()]
    if not alike and is_split(wanted):
        alike = [name for name in splits if kind_of(name) == kind_of(wanted)]
    return alike[0] if len(alike) == 1 else None


def group_files(source: str, inventory: Inventory, config: str | None) -> None:
    """Fill in the inventory's splits from the names of its files."""
    files = list(inventory.files)
    groups = _groups(files)
    if inventory.may_hold_configs and (configs := _config_folders(groups)):
        config = choose_config(source, list(configs), config)
        groups = _groups(configs[config])
        evidence = "several top folders hold a split of one name"
        inventory.decisions.append(
            Decision(f"{config!r} is a config", evidence, "--config NAME", obvious=True)
        )
    elif inventory.may_hold_configs and config not in (
        None,
        "default",
        *(each.split("/")[0] for each in files),
    ):
        raise UsageError(f"{source} has no configs. Leave out --config.")
    if len(groups) > 1 and (strays := groups.pop("", None)):
        inventory.warnings.append(
            f"{len(strays)} of the files belong to no split and are left out, such as {strays[0]!r}. "
            "Put a split's name in their names, or give them as a source of their own."
        )
    if "" not in groups:
        evidence = f"by the names of the files, such as {quote_names(group[0] for group in groups.values())}"
        option = "give the files themselves as SOURCE"
        obvious = all(map(is_split, groups))
        inventory.decisions.append(
            Decision(f"The splits are {quote_names(groups)}", evidence, option, obvious)
        )
    inventory.splits = groups


def _groups(files: Sequence[str]) -> dict[str, list[str]]:
    by_folder = _split_folders(files)
    # A word that all names share, as in `dev-set-train` and `dev-set-test`, is no split's.
    words = [set(split_words(posixpath.basename(path))) for path in files]
    shared = set.intersection(*words) if any(each != words[0] for each in words) else set()
    named = {path: _split_of(path, by_folder, shared) for path in files}
    if any(named.values()):
        example = next(path for path in files if named[path])
        for path in [path for path in files if not named[path]]:
            named[path] = _further_split(path, example, named[example])
    groups: dict[str, list[str]] = {}
    for path, split in named.items():
        groups.setdefault(composed(split), []).append(path)
    return {split: groups[split] for split in sorted(groups, key=split_rank)}


def _split_folders(files: Sequence[str]) -> dict[str, str]:
    """The split that each folder names, by its path."""
    children: dict[str, dict[str, str]] = {}
    found = {}
    for path in {posixpath.dirname(path) for path in files}:
        while path:
            parent, name = posixpath.split(path)
            if name.lower().startswith("split="):
                found[path] = name.partition("=")[2]
            elif "=" not in name:
                # Spark writes `train.parquet` as a folder, and the Hub cuts large splits short.
                children.setdefault(parent, {})[name.removesuffix(".parquet").removeprefix("partial-")] = path
            path = parent
    return found | {names[name]: name for names in children.values() for name in splits_among(list(names))}


def _split_of(path: str, by_folder: dict[str, str], shared: set[str]) -> str:
    *folders, name = path.split("/")
    for depth in range(1, len(folders) + 1):
        if split := by_folder.get("/".join(folders[:depth])):
            return split
    if folders and (match := _HUB_SHARD.match(name)) and match[1] not in ("data", "part", "shard"):
        return match[1]
    words = set(split_words(name)) - shared
    return words.pop() if len(words) == 1 else ""


def _further_split(path: str, example: str, its_split: str) -> str:
    """The name that stands in `path` where a split's name stands in `example`, such as `extra`."""
    folders, name = path.split("/")[:-1], posixpath.splitext(posixpath.basename(path))[0]
    if its_split not in posixpath.basename(example) or posixpath.dirname(path) != posixpath.dirname(example):
        depth = next((at for at, each in enumerate(example.split("/")) if its_split in each), 0)
        if depth < len(folders):
            return folders[depth].removesuffix(".parquet")
    stem = _SHARD_NUMBER.sub("", name)
    before, _, after = _SHARD_NUMBER.sub("", posixpath.splitext(posixpath.basename(example))[0]).partition(
        its_split
    )
    return stem.removeprefix(before).removesuffix(after) or stem


def _config_folders(groups: dict[str, list[str]]) -> dict[str, list[str]]:
    """Top folders that each hold a split of the same name are configs, which must not be run together."""

    def top(path: str) -> str:
        folder = path.partition("/")[0]
        return folder if "/" in path and "=" not in folder else "default"

    by_folder: dict[str, list[str]] = {}
    for path in sorted(path for group in groups.values() for path in group):
        by_folder.setdefault(top(path), []).append(path)
    spread = any(len(set(map(top, group)) - {"default"}) > 1 for split, group in groups.items() if split)
    return by_folder if spread else {}


class SplitColumn(NamedTuple):
    """A column that says which split each sample belongs to."""

    name: str
    rows: dict[str, Indices]

    def warning(self) -> str:
        counts = ", ".join(
            f"{printable(split)} ({counted(len(rows), 'sample')})" for split, rows in self.rows.items()
        )
        return (
            f"Within one of the source's own splits, the column {self.name!r} names the splits {counts}. "
            "To keep one of those, give --where."
        )

    def decision(self, obvious: bool = False) -> Decision:
        what = f"The column {quote_names([self.name])} holds the splits"
        return Decision(what, "its values are named so", "--split all", obvious)


def split_column(source: Source) -> SplitColumn | None:
    """Told by its values, whatever it is called."""
    fields = _candidates(source.schema)
    if not fields or not source.length:
        return None
    rows = np.linspace(0, source.length - 1, _PROBED_ROWS).astype(np.int64)
    if not source.cheap_to_shuffle:
        rows = np.arange(min(source.length, _PROBED_ROWS))
    probe = source.read(np.unique(rows), [field.name for field in fields])
    for field in sorted(fields, key=lambda field: field.name.lower() not in _COLUMNS):
        seen = set(_texts(field, probe))
        is_likely = field.name.lower() in _COLUMNS or any(
            _names_a_split(text) for text in seen if len(seen) <= _MOST_SPLITS_IN_A_COLUMN
        )
        found = _rows_by_value(source, field) if is_likely else {}
        if _are_splits(field.name, {name: len(own) for name, own in found.items()}):
            return SplitColumn(field.name, found)
    return None


def watching_for_splits(source: Source, columns: Sequence[str]) -> Iterator[Batch]:
    """The batches of a one-pass source, until a column turns out to hold several splits."""
    counts = {field: Counter[str]() for field in _candidates(source.schema)}

    def checked(batch: Batch) -> Batch:
        for field, seen in list(counts.items()):
            seen.update(filter(None, _texts(field, batch)))
            if len(seen) > _MOST_SPLITS_IN_A_COLUMN:
                del counts[field]
            elif len(set(map(str.lower, seen))) > 1 and _are_splits(field.name, seen):
                raise UsageError(
                    f"The column {quote_names([field.name])} holds the splits {quote_names(seen)}, and an "
                    "iterable is read only once. Give --split all to store them together, and add --where "
                    "to keep one. Or pass a list, and put {split} in DEST."
                )
        return batch.only(columns)

    return map(checked, source.stream(list(dict.fromkeys([*columns, *(field.name for field in counts)]))))


def _candidates(schema: Schema) -> list[Field]:
    """A label is what a model is to learn, whatever its classes are called."""
    fields = (field for field in schema.of_type("text", "class") if field.name != "label")
    return [field for field in fields if field.type == "text" or any(map(kind_of, field.classes or ()))]


def _texts(field: Field, batch: Batch) -> list[str]:
    names = dict(enumerate(field.classes or ()))
    cells = (names.get(cell) if type(cell) is int else cell for cell in as_list(batch.columns[field.name]))
    return [cell.strip() if isinstance(cell, str) else "" for cell in cells]


def _rows_by_value(source: Source, field: Field) -> dict[str, Indices]:
    """Empty if there are too many values. `Train` and `train` are one."""
    numbers: dict[str, tuple[int, str]] = {}
    codes = []
    for batch in source.stream([field.name]):
        texts = (text or "none" for text in _texts(field, batch))
        codes.append(np.array([numbers.setdefault(each.lower(), (len(numbers), each))[0] for each in texts]))
        if len(numbers) > _MOST_SPLITS_IN_A_COLUMN:
            return {}
    every, in_order = np.concatenate(codes), sorted(numbers.values(), key=lambda each: split_rank(each[1]))
    return {name: np.flatnonzero(every == number) for number, name in in_order}


def _names_a_split(text: str) -> bool:
    """As `PublicTest` may, unlike a path or a sentence."""
    is_word = bool(re.fullmatch(r"[\w-]+( \w+)?", text)) and len(_PIECES.findall(text)) <= 3
    return is_word and (kind_of(text) is not None or plain_name(text) in _FURTHER_SPLITS)


def _are_splits(column: str, counts: Mapping[str, int]) -> bool:
    named = list(filter(_names_a_split, counts))
    if column.lower() in _COLUMNS:
        return any(kind_of(name) and (" " not in name or splits_among(named)) for name in named)
    # `train_7` and `test_2` are ids if each occurs once, and a train is a vehicle among buses and cars.
    are_values = any(map(is_split, named)) or any(counts[name] > 1 for name in splits_among(named))
    kinds = {kind_of(name) or name for name in named}
    return are_values and len(kinds) > 1 and 2 * len(named) > len(counts.keys() - {"none"})
