"""Publishing to object storage, where nothing can be renamed and an object appears all at once."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from converter import storage
from converter.errors import OutputError
from converter.formats.manifest import fingerprint
from converter.formats.shards import SHARD_INDEX
from converter.jobs.staging import Staging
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

    def __init__(self, targets: Sequence[str], overwrite: bool) -> None:
        super().__init__(targets)
        self.folder = local_folder(targets[0])
        self._urls, self._overwrite = list(targets), overwrite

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
        dest = self._urls[0]
        old = [url for url in self._urls if storage.exists(url)]
        if old and not self._overwrite and not self.is_publishing:
            raise OutputError(f"{old[0]} has appeared meanwhile. Give --overwrite, or choose another DEST.")
        if dest in old and storage.is_folder(dest):
            old[:1] = [f"{dest}/{entry.name}" for entry in storage.scan(dest)]
        (self.folder / "publishing").touch()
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
