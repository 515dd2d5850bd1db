"""Publishing to object storage, where nothing can be renamed and an object appears all at once."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from converter import storage
from converter.errors import OutputError
from converter.formats.manifest import fingerprint
from converter.formats.shards import SHARD_INDEX
from converter.jobs.ownership import are_our_side_files, check_ours, files_below
from converter.jobs.staging import Staging
from converter.jobs.targets import Targets, check_replaceable
from converter.storage.uploads import Upload, lease
from converter.storage.writing import remove, write_file


def local_folder(url: str) -> Path:
    """Where this machine keeps its work for a URL: the same place for each run, and the user's alone."""
    top = Path(tempfile.gettempdir(), f"converter-{os.getuid()}")
    top.mkdir(mode=0o700, exist_ok=True)
    if top.lstat().st_uid != os.getuid():
        raise OutputError(f"{top} belongs to another user. Set TMPDIR to a folder of your own.")
    return top / fingerprint(url)


class RemoteStaging(Staging):
    """The output is made on this machine and uploaded unseen. Only then is the old one touched."""

    def __init__(self, targets: Targets, overwrite: bool) -> None:
        super().__init__(targets, overwrite)
        self.folder = local_folder(targets.dest)
        self._urls = list(targets)

    def check_replaceable(self) -> None:
        check_replaceable(self.targets, self._overwrite or self.is_publishing, self._noted_names())

    def _noted_names(self) -> list[str]:
        """The files within DEST that an interrupted publication had found to be ours, or was adding."""
        if not self.is_publishing:
            return []
        names: list[str] = json.loads((self.folder / "publishing").read_bytes() or b"[]")
        return [*names, *(path.name for path in self.folder.glob("set/*"))]

    def check_writable(self) -> None:
        """A mistyped bucket or a missing right should show before the work, not after it."""
        Upload(self._urls[0]).abandon()

    def size(self) -> int:
        main = self._ready_files()[0]
        assert main
        return sum(file.stat().st_size for file in (main.iterdir() if main.is_dir() else [main]))

    def publish(self) -> None:
        self._abandon_uploads()
        files = self._files()
        uploads = {}
        try:
            for url in sorted(files, key=self._rank):
                uploads[url] = upload = Upload(url)
                with (self.folder / "uploads").open("a") as log:
                    log.write(json.dumps([url, upload.token]) + "\n")
                upload.send(files[url])
            folder, _, name = self._urls[0].rpartition("/")
            with lease(f"{folder}/.{name}.lock.partial", self._owner()) as renew:
                self._clear_the_way(list(files), renew)
                for upload in uploads.values():
                    renew()
                    upload.commit()
        except BaseException:
            self._abandon_uploads()
            raise

    def _files(self) -> dict[str, Path]:
        files = {url: file for url, file in zip(self._urls, self._ready_files(), strict=True) if file}
        if files[self._urls[0]].is_dir():
            files |= {f"{self._urls[0]}/{file.name}": file for file in files.pop(self._urls[0]).iterdir()}
        return files

    def _rank(self, url: str) -> int:
        """Side files appear first and go last, so that no data file stands beside another run's."""
        dest = self._urls[0]
        if url in (dest, f"{dest}/{SHARD_INDEX}"):
            return 2
        return int(url.startswith(f"{dest}/") and os.path.splitext(url)[1] == os.path.splitext(dest)[1])

    def _clear_the_way(self, new: list[str], renew: Callable[[], None]) -> None:
        dest = self.targets.dest
        self.check_replaceable()
        old, names = [url for url in self._urls if storage.exists(url)], []
        if dest in old and storage.is_folder(dest):
            names = list(files_below(dest))
            check_ours(dest, self._noted_names())
            old[:1] = [f"{dest}/{name}" for name in names]
        elif dest in old and are_our_side_files(self.targets.former_sides):
            old += self.targets.former_sides
        write_file(self.folder / "publishing", json.dumps(names).encode())
        # A file that has no side files is replaced in one step.
        for url in [] if old == new == [dest] else sorted(old, key=self._rank, reverse=True):
            renew()
            remove(url)

    def _owner(self) -> str:
        path = self.folder / "owner"
        if not path.exists():
            write_file(path, os.urandom(16).hex().encode())
        return path.read_text()

    def _abandon_uploads(self) -> None:
        """Unfinished uploads cannot be seen, but they are billed."""
        log = self.folder / "uploads"
        for line in log.read_text().split("\n")[:-1] if log.exists() else ():
            Upload(*json.loads(line)).abandon()
        log.unlink(missing_ok=True)
