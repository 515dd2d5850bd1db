"""A finished shard, and the record from which the set is made without reading the shard again."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from converter.jobs.assembly import finish, list_rejects
from converter.jobs.plan import Plan
from converter.jobs.receipts import Tally
from converter.jobs.store import Store
from converter.storage.uploads import Upload
from converter.storage.writing import flush


class ShardFile(NamedTuple):
    name: str
    """In the folder in which it was made."""
    size: int
    checksum: str | None = None
    upload: dict[str, Any] | None = None
    """If it has left that folder: the upload, which lacks only its last step."""


@dataclass(frozen=True)
class FinishedShard:
    start: int
    tally: Tally
    files: list[ShardFile]
    """The data file and its side files. A shard without samples has none."""

    def to_json(self) -> dict[str, Any]:
        return {"start": self.start, "tally": self.tally.to_json(), "files": self.files}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> FinishedShard:
        files = [ShardFile(*file) for file in content["files"]]
        if not all(re.fullmatch(r"\w[\w.]*", file.name) for file in files):
            raise ValueError("it must name files in its own folder")
        return cls(int(content["start"]), Tally.from_json(content["tally"]), files)

    def uploads(self, dest: str, names: Sequence[str]) -> list[Upload]:
        return [
            Upload(f"{dest}/{name}", dest, **file.upload)
            for file, name in zip(self.files, names, strict=False)
            if file.upload
        ]


def finish_shard(plan: Plan, store: Store, watch: Callable[[], None]) -> FinishedShard:
    """Complete the files in a closed, full store. `watch` is called now and then, and may raise."""
    if not store.tally.samples:
        list_rejects(store.receipts(), store.folder)
        return FinishedShard(store.start, store.tally, [])
    *files, rejects = finish(plan, store, watch)
    for file in filter(None, (*files, rejects)):
        flush(file)
    made = [ShardFile(file.name, file.stat().st_size) for file in files if file]
    return FinishedShard(store.start, store.tally, made)


def send_shard(
    shard: FinishedShard, folder: Path, uploads: Sequence[Upload], watch: Callable[[], None]
) -> FinishedShard:
    files = []
    for file, upload in zip(shard.files, uploads, strict=True):
        upload.send(folder / file.name, watch)
        files.append(file._replace(upload=upload.state()))
    return replace(shard, files=files)


def free_room(shard: FinishedShard, folder: Path) -> None:
    """Once the record is safe, remove what the shard was made from, and what has been sent."""
    needed = {file.name for file in shard.files if not file.upload}
    for name in {"data", "receipts", *(file.name for file in shard.files)} - needed:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(folder / name)
