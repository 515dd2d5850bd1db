"""Uploads in two steps: a slow one that nobody sees, and a quick one that makes the object appear."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from converter.storage.locations import stamp
from converter.storage.remote import call_s3, filesystem, is_s3, s3_key, with_retries
from converter.storage.writing import (
    read_if_present,
    remove,
    remove_object,
    size_if_present,
    upload,
    with_parent,
)

PART_BYTES = 16 << 20
LEASE_SECONDS = 120.0
"""A lease that has not been renewed for this long belongs to a dead run."""
_MOST_PARTS = 10_000
_PARTS_IN_FLIGHT = 8

_parts_in_flight = threading.Semaphore(_PARTS_IN_FLIGHT)
"""Of all uploads together, since each is held in memory."""


@dataclass
class Upload:
    """On S3 a multipart upload that is not yet complete; elsewhere an object with a hidden name.

    Another process, on any machine, can commit it or abandon it from its `state`.
    """

    url: str
    beside: str
    """The hidden name lies beside this URL."""
    token: str
    size: int = 0
    etags: list[str] = field(default_factory=list)

    @classmethod
    def start(cls, url: str, beside: str) -> Upload:
        upload = cls(url, beside, os.urandom(8).hex())
        if is_s3(url):
            upload.token = upload._s3("create_multipart_upload")["UploadId"]
        return upload

    def state(self) -> dict[str, Any]:
        return {"token": self.token, "size": self.size, "etags": self.etags}

    @property
    def _hidden(self) -> str:
        return f"{self.beside.rpartition('/')[0]}/.{self.url.rpartition('/')[2]}.{self.token}.partial"

    def send(self, file: Path, watch: Callable[[], None] = lambda: None) -> None:
        """`watch` is called before each part, and may raise."""
        self.size = file.stat().st_size
        if not is_s3(self.url):
            upload(file, self._hidden)
            return
        step = max(PART_BYTES, -(-self.size // _MOST_PARTS))

        def send_part(offset: int) -> str:
            with _parts_in_flight:
                watch()
                with file.open("rb") as opened:
                    opened.seek(offset)
                    body = opened.read(step)
                number = offset // step + 1
                return str(self._s3("upload_part", UploadId=self.token, PartNumber=number, Body=body)["ETag"])

        pool = ThreadPoolExecutor(_PARTS_IN_FLIGHT)
        try:
            self.etags = list(pool.map(send_part, range(0, max(self.size, 1), step)))
        finally:
            pool.shutdown(cancel_futures=True)

    def is_waiting(self) -> bool:
        """False once it has been committed or abandoned, also by a bucket's lifecycle rule."""
        if not is_s3(self.url):
            return size_if_present(self._hidden) == self.size
        try:
            self._s3("list_parts", UploadId=self.token, MaxParts=1)
        except FileNotFoundError:
            return False
        except PermissionError as error:
            # Uploading does not need the right to ask this.
            if "AccessDenied" not in str(error.__cause__):
                raise
        return True

    def commit(self) -> None:
        if is_s3(self.url):
            parts = [{"PartNumber": number, "ETag": etag} for number, etag in enumerate(self.etags, 1)]
            self._s3("complete_multipart_upload", UploadId=self.token, MultipartUpload={"Parts": parts})
        else:
            hidden = filesystem(self._hidden)[1]
            with_retries(self.url, lambda system, path: with_parent(system, path).mv(hidden, path))

    def abandon(self) -> None:
        with contextlib.suppress(OSError):
            if is_s3(self.url):
                self._s3("abort_multipart_upload", UploadId=self.token)
            else:
                remove_object(self._hidden)

    def _s3(self, method: str, **arguments: Any) -> Any:
        return call_s3(self.url, method, Key=s3_key(self.url), **arguments)


def next_version(url: str) -> str:
    """Where the new content of a side file lies while an append replaces it."""
    parent, _, name = url.rpartition("/")
    return f"{parent}/.{name}.next.partial"


@contextmanager
def lease(url: str, owner: str) -> Iterator[Callable[[], None]]:
    """Hold a lock object, after waiting for it. Gives a function to call before each step taken under it.

    An owner that was killed takes its own lease over at once.
    """
    mark = owner.encode() + b" "

    def write(mode: str) -> None:
        content = mark + os.urandom(8).hex().encode()
        with_retries(url, lambda system, path: with_parent(system, path).pipe_file(path, content, mode=mode))

    def is_ours() -> bool:
        return (read_if_present(url, 1024) or b"").startswith(mark)

    seen, since = None, time.monotonic()
    while not is_ours():
        try:
            now = stamp(url)
        except FileNotFoundError:
            with contextlib.suppress(FileExistsError):
                write("create")
            continue
        if now != seen:
            seen, since = now, time.monotonic()
        elif time.monotonic() - since > LEASE_SECONDS:
            remove(url)
        time.sleep(min(1, LEASE_SECONDS / 10))
    renewed, renewing = float("-inf"), threading.Lock()

    def renew() -> None:
        nonlocal renewed
        with renewing:
            if time.monotonic() - renewed > LEASE_SECONDS / 4:
                if not is_ours():
                    raise OSError("another run took it over while this one was stalled")
                renewed = time.monotonic()
                write("overwrite")

    try:
        yield renew
    finally:
        with contextlib.suppress(OSError):
            if is_ours():
                remove(url)
