"""A dataset in Arrow or Parquet files."""

import json
from dataclasses import asdict, replace
from typing import Any

from converter import storage
from converter.errors import DataError
from converter.options import Options
from converter.readers.base import Inventory, Source, Splits
from converter.readers.huggingface.cells import ImagePaths
from converter.readers.huggingface.description import Description, describe
from converter.readers.huggingface.features import Features, class_names, kind_of, stored_features
from converter.readers.huggingface.folders import DatasetFiles, SplitFiles, check_shard_names, find_files
from converter.readers.huggingface.ipc import IpcShard
from converter.readers.huggingface.partitions import with_partitions
from converter.readers.huggingface.shards import FileShard, reading
from converter.readers.huggingface.source import ArrowSource
from converter.schema.fields import Schema
from converter.schema.manifest import APPENDS_OF_SET, Manifest, fingerprint
from converter.storage.formats import parquet as layout


def open_shard(location: str) -> FileShard:
    file = storage.RandomFile(location)
    head = file.read(0, min(file.size, 64))
    if head.startswith(b"version https://git-lfs"):
        raise DataError(f"{location} is only a Git LFS pointer. In its repository, run: git lfs pull")
    with reading(location):
        if head.startswith(b"PAR1") or (location.endswith(".parquet") and not head.startswith(b"\xff\xff")):
            from converter.readers.huggingface.parquet import ParquetShard

            return ParquetShard(file)
        return IpcShard(file)


class FileSource(ArrowSource):
    def __init__(self, root: str, listed: dict[str, Any], options: Options) -> None:
        paths = ImagePaths(
            storage.join(root, listed["images"]), None if options.allow_outside_paths else [root]
        )
        super().__init__(Description(**listed["described"]), paths)
        self._listed = listed
        self._locations = [storage.join(root, name) for name in listed["files"]]
        self.shards: dict[int, FileShard] = {}
        self.format = listed["format"]
        self.paths = [*self._locations, *(storage.join(root, name) for name in listed["side_files"])]
        self.fingerprint = self.fingerprint_as(self.schema)

    def fingerprint_as(self, schema: Schema) -> str:
        return fingerprint([self._listed["stamps"], schema.to_json(), self.described.renumbered])

    def shard(self, number: int) -> FileShard:
        if number not in self.shards:
            shard = open_shard(self._locations[number])
            listed = tuple(self._listed["stamps"][number]), self.described.rows[number]
            if (shard.stamp, shard.rows.tolist()) != listed:
                raise DataError(f"{shard.name} has changed since it was listed. Start again.")
            self.shards[number] = shard
        return self.shards[number]

    def listing(self) -> bytes:
        return json.dumps(self._listed).encode()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"shards": {}}


def find_in_files(origin: str, options: Options, listing: bytes | None) -> Inventory:
    found = find_files(origin, options.config)

    def open_split(name: str, splits: Splits) -> Source:
        every = found.splits or {
            each: SplitFiles(list(files), found.features) for each, files in splits.items()
        }
        chosen = options.replace(split=name or None)
        if listing is None:
            source = _open(origin, replace(found, splits=every), chosen)
        else:
            source = _relisted(origin, found, every[name], listing, chosen)
        return with_partitions(source, origin, name, splits, list(map(sum, source.described.rows)))

    stated = {name: split.files for name, split in found.splits.items()}
    return Inventory(open_split, stated, found.files, found.may_hold_configs, takes={"config"})


def open_file(location: str) -> Source:
    return _open(location, find_files(location, None), Options())


def _open(origin: str, found: DatasetFiles, options: Options) -> FileSource:
    split = found.splits[options.split or ""]
    if not split.files:
        raise DataError(f"{origin} has no samples{f' in {options.split!r}' if options.split else ''}.")
    shards = storage.gather(open_shard, [storage.join(found.root, name) for name in split.files])
    features = [_features(shard, split) for shard in shards]
    others = _features_of_splits(found, split, features[0])
    with reading(shards[0].name):
        own = _describe_own(shards)
        described = own or describe(shards, features, others)
    # The names in a set of ours differ in their count once it was appended to.
    is_appended = own and Manifest.from_bytes(
        shards[-1].schema.metadata[layout.MANIFEST_KEY], origin
    ).about.get(APPENDS_OF_SET)
    if not is_appended and not split.saved and storage.is_folder(origin):
        check_shard_names(split.files, origin)
    listed = {
        "format": "parquet" if type(shards[0]) is not IpcShard else "huggingface",
        "files": split.files,
        "side_files": found.side_files,
        "images": split.folder,
        "stamps": [shard.stamp for shard in shards],
        "described": asdict(described),
    }
    source = FileSource(found.root, listed, options)
    source.shards.update(enumerate(shards))
    return source


def _relisted(
    origin: str, found: DatasetFiles, split: SplitFiles, listing: bytes, options: Options
) -> FileSource:
    try:
        listed = json.loads(listing)
        if listed["files"] != split.files:
            raise DataError(f"The files of {origin} have changed since they were listed. Start again.")
        listed["stamps"] = storage.gather(
            storage.stamp, [storage.join(found.root, name) for name in split.files]
        )
        return FileSource(found.root, listed, options)
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"The job's listing of {origin} is damaged ({error}). Plan it again.") from error


def _features(shard: FileShard, split: SplitFiles) -> Features:
    """A file's own features, and those described beside it where it states no more than a type."""
    with reading(shard.name):
        own = stored_features(shard.schema)
    telling = {name: feature for name, feature in own.items() if kind_of(feature) != "Value"}
    # As in `datasets`, a card's class names come before the file's.
    named = {name: feature for name, feature in split.features.items() if class_names(feature)}
    return own | split.features if split.saved else own | split.features | telling | named


def _features_of_splits(found: DatasetFiles, chosen: SplitFiles, features: Features) -> list[Features]:
    if not any(map(class_names, features.values())):
        return []

    def features_of(split: SplitFiles) -> Features:
        if split is chosen:
            return features
        if not split.files or (split.saved and split.features):
            return split.features
        return _features(open_shard(storage.join(found.root, split.files[0])), split)

    return storage.gather(features_of, list(found.splits.values()))


def _describe_own(shards: list[FileShard]) -> Description | None:
    manifest = _own_manifest(shards)
    if manifest is None:
        return None
    described = describe(
        shards, [{}] * len(shards), [], columns=manifest.schema.names, schema=manifest.schema
    )
    described.key_column = manifest.layout["keys"]
    described.json_features = {field.name: {"_type": "Json"} for field in manifest.schema.of_type("json")}
    if len(shards) == 1 and manifest.samples == shards[0].rows.sum():
        described.manifest = manifest.to_bytes().decode()
    return described


def _own_manifest(shards: list[FileShard]) -> Manifest | None:
    """The manifest of files that converter wrote. Other tools carry it along while they change columns."""
    manifests = []
    for shard in shards:
        stored = (shard.schema.metadata or {}).get(layout.MANIFEST_KEY)
        if stored is None:
            return None
        manifest = Manifest.from_bytes(stored, shard.name)
        with reading(shard.name):
            expected = layout.arrow_schema(manifest.schema, manifest.layout["keys"])
            if not shard.schema.equals(expected):
                return None
        manifests.append(manifest)
    return manifests[0] if all(manifests[0].schema.extends(each.schema) for each in manifests) else None
