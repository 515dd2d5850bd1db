"""Uploads in two steps: a slow one that nobody sees, and a quick one that makes the object appear."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from converter.storage.locations import stamp
from converter.storage.remote import filesystem, with_retries
from converter.storage.writing import read_if_present, remove, upload, with_parent

PART_BYTES = 16 << 20
LEASE_SECONDS = 120.0
"""A lease that has not been renewed for this long belongs to a dead run."""
_MOST_PARTS = 10_000
_PARTS_IN_FLIGHT = 8


class Upload:
    """On S3 a multipart upload that is not yet complete; elsewhere an object with a hidden name."""

    def __init__(self, url: str, token: str | None = None) -> None:
        """With the `token` of an earlier upload, that one can be abandoned."""
        self.url = url
        self._is_s3 = hasattr(filesystem(url)[0], "call_s3")
        self._parts: list[dict[str, Any]] = []
        if token is None:
            token = self._s3("create_multipart_upload")["UploadId"] if self._is_s3 else os.urandom(8).hex()
        self.token: str = token
        folder, _, name = url.rpartition("/")
        self._hidden = f"{folder}/.{name}.{token}.partial"

    def send(self, file: Path) -> None:
        if not self._is_s3:
            upload(file, self._hidden)
            return
        size = file.stat().st_size
        step = max(PART_BYTES, -(-size // _MOST_PARTS))

        def send_part(offset: int) -> dict[str, Any]:
            with file.open("rb") as opened:
                opened.seek(offset)
                body = opened.read(step)
            number = offset // step + 1
            answer = self._s3("upload_part", UploadId=self.token, PartNumber=number, Body=body)
            return {"PartNumber": number, "ETag": answer["ETag"]}

        pool = ThreadPoolExecutor(_PARTS_IN_FLIGHT)
        try:
            self._parts = list(pool.map(send_part, range(0, max(size, 1), step)))
        finally:
            pool.shutdown(cancel_futures=True)

    def commit(self) -> None:
        if self._is_s3:
            self._s3("complete_multipart_upload", UploadId=self.token, MultipartUpload={"Parts": self._parts})
        else:
            hidden = filesystem(self._hidden)[1]
            with_retries(self.url, lambda system, path: system.mv(hidden, path))

    def abandon(self) -> None:
        with contextlib.suppress(OSError):
            if self._is_s3:
                self._s3("abort_multipart_upload", UploadId=self.token)
            else:
                remove(self._hidden)

    def _s3(self, method: str, **arguments: Any) -> Any:
        def request(system: Any, path: str) -> Any:
            bucket, key, _ = system.split_path(path)
            return system.call_s3(method, Bucket=bucket, Key=key, **arguments)

        return with_retries(self.url, request)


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
    renewed = float("-inf")

    def renew() -> None:
        nonlocal renewed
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
