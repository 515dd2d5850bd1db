"""TFRecord as a SOURCE: one file, a folder of them, or a pattern."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from converter import storage
from converter.dataset.detect.containers import is_named_like_tfrecord
from converter.dataset.detect.tfrecord.classes import NAME_LISTS, LabelMap, read_label_map
from converter.dataset.detect.tfrecord.features import FeatureColumns, key_feature
from converter.errors import DataError, printable, quote_names
from converter.options import Options
from converter.readers.base import Inventory, Source, Splits
from converter.readers.tfrecord import RecordIndex, RecordSource, survey
from converter.schema.manifest import fingerprint
from converter.storage.patterns import expand, is_pattern
from converter.storage.trees.folders import folder_tree
from converter.storage.trees.tar_files import TarFiles

_SHARD_NUMBER = re.compile(r"(.*?)(\d+)-of-(\d+)[^/]*")
_DEPTH = 3


def find(origin: str, options: Options, listing: bytes | None) -> Inventory:
    top = storage.join(origin, "") if not is_pattern(origin) and storage.is_folder(origin) else ""

    def open_split(split: str, splits: Splits) -> Source:
        files = {name: [top + path for path in paths] for name, paths in splits.items()}
        shards = TarFiles.at(files.pop(split))
        label_map = read_label_map(shards.locations[0], top)
        found = (
            RecordIndex.from_bytes(listing) if listing else _survey(shards, list(files.values()), label_map)
        )
        source = RecordSource(shards, found, key_feature(found))
        if not found.features:
            raise DataError(f"There are no sound records in {printable(origin)}. Check the path.")
        source.warnings = list(_missing_shards(splits[split])) if top else []
        columns = FeatureColumns(source, found, label_map, options)
        source.set_columns(columns.by_name)
        source.decisions = columns.decisions
        source.fingerprint = fingerprint([shards.stamps, source.schema.to_json(), sorted(label_map.items())])
        return source

    if not top:
        return Inventory(open_split, {"": expand(origin) if is_pattern(origin) else [origin]})
    if not (names := sorted(filter(is_named_like_tfrecord, folder_tree(origin).files_within(_DEPTH)))):
        raise DataError(
            f"No file in {printable(origin)} is named like a TFRecord. Give the files themselves as SOURCE, "
            "or a pattern such as 'data-{000..123}'."
        )
    return Inventory(open_split, files=names)


def _survey(shards: TarFiles, other_splits: Sequence[Sequence[str]], label_map: LabelMap) -> RecordIndex:
    found = survey(shards, NAME_LISTS)
    # Where the records alone name the classes, all splits must give the same list.
    for files in other_splits if found.names and not label_map else ():
        found.add_names(survey(TarFiles.at(files), NAME_LISTS))
    return found


def _missing_shards(paths: Sequence[str]) -> Iterator[str]:
    sets: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for match in filter(None, map(_SHARD_NUMBER.fullmatch, paths)):
        sets[match[1], int(match[3])].append(match[0])
    for (_, count), present in sets.items():
        if len(present) < count:
            yield f"Only {len(present):,} of the {count:,} shards like {quote_names(present[:1])} are there."
