"""One table, saved in every container by that container's own tools."""

import io
import json
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import converter
from tests.support import encode, picture, write_files

SPLITS = {"train": range(4), "val": range(4, 6)}
LABELS = ["oak", "elm", "oak", "épicéa", "oak", "elm"]
SCORES = [0.5, None, 2.0, 1.25, 3.5, None]


def mask(number):
    ids = np.zeros((24, 32), np.uint8)
    ids[4:12, number : number + 9] = number + 1
    return ids


def boxes(number):
    return [[1.0, 2.0, 10.0 + box, 20.5] for box in range(number % 3)]


def row(number):
    return {
        "image": encode(picture(number, 24, 32), "PNG"),
        "target": encode(picture(number + 10, 24, 32), "PNG"),
        "mask": encode(mask(number), "PNG"),
        "id": f"tree-{number}",
        "label": LABELS[number],
        "score": SCORES[number],
        "boxes": boxes(number),
    }


PICTURES = ("image", "target", "mask")


def loose_files(table_name):
    files = {}
    for split, numbers in SPLITS.items():
        rows = []
        for number in numbers:
            values = row(number)
            paths = {}
            for name in PICTURES:
                path = f"{name}s/{number}.png"
                files[f"{split}/{path}"] = values.pop(name)
                paths["file_name" if name == "image" else f"{name}_file_name"] = path
            rows.append(paths | values)
        files[f"{split}/{table_name}"] = _table(rows, table_name)
    return files


def _table(rows, name):
    if name.endswith(".jsonl"):
        return "\n".join(map(json.dumps, rows)).encode()
    if name.endswith(".csv"):
        import pandas

        return pandas.DataFrame(rows).to_csv(index=False).encode()
    data = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), data)
    return data.getvalue()


def write_tar(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def _rows(split):
    return list(map(row, SPLITS[split]))


def _parquet(top):
    for split in SPLITS:
        pq.write_table(pa.Table.from_pylist(_rows(split)), top / f"{split}-0.parquet")
    return top


def _parquet_with_a_split_column(top):
    rows = [each | {"split": split} for split in SPLITS for each in _rows(split)]
    pq.write_table(pa.Table.from_pylist(rows), top / "all.parquet")
    return top / "all.parquet"


def _datasets():
    import datasets

    splits = {split: datasets.Dataset.from_list(_rows(split)) for split in SPLITS}
    whole = datasets.DatasetDict(splits)
    for name in PICTURES:
        whole = whole.cast_column(name, datasets.Image())
    return whole


def _saved(top):
    _datasets().save_to_disk(top / "saved")
    return top / "saved"


def _webdataset(top):
    for split, numbers in SPLITS.items():
        members = {}
        for number, values in zip(numbers, _rows(split), strict=True):
            members[f"{number}.png"] = values["image"]
            members |= {f"{number}.{name}.png": values[name] for name in ("target", "mask")}
            members |= {f"{number}.{name}.txt": values[name].encode() for name in ("id", "label")}
            members |= {
                f"{number}.{name}.json": json.dumps(values[name]).encode() for name in ("score", "boxes")
            }
        write_tar(top / f"{split}-0.tar", members)
    return top


def _converted(suffix, **options):
    def make(top):
        source = write_files(top / "source", loose_files("metadata.jsonl"))
        converter.convert(source, top / f"{{split}}{suffix}", quiet=True, **options)
        return {split: top / f"{split}{suffix}" for split in SPLITS}

    return make


CONTAINERS = {
    "folder with JSON Lines": lambda top: write_files(top, loose_files("metadata.jsonl")),
    "folder with CSV": lambda top: write_files(top, loose_files("metadata.csv")),
    "folder with Parquet": lambda top: write_files(top, loose_files("metadata.parquet")),
    "folder behind a URL": lambda top: f"file://{write_files(top, loose_files('metadata.jsonl'))}",
    "zip": lambda top: write_zip(top / "all.zip", loose_files("metadata.jsonl")),
    "tar": lambda top: write_tar(top / "all.tar", loose_files("metadata.jsonl")),
    "parquet": _parquet,
    "parquet with a split column": _parquet_with_a_split_column,
    "saved datasets": _saved,
    "live datasets": lambda top: _datasets(),
    "webdataset": _webdataset,
    "python": lambda top: {split: _rows(split) for split in SPLITS},
    "beton": _converted(".beton"),
    "recordio": _converted(".rec"),
    "shards": _converted(".beton", shard_size=3),
}


def at_split(made, split):
    """The SOURCE and the options that give one split. Some containers hold only one."""
    return (made[split], {}) if type(made) is dict else (made, {"split": split})
