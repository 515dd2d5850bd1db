"""Asking what lies at a location."""

import errno
import os
import re
import stat
from typing import Any, NamedTuple

from converter.storage.latency import gather
from converter.storage.remote import filesystem, with_retries

FAULTS_OF_A_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES)
"""What may be wrong with one local file. Any other error is a failure of the storage."""
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


class FolderEntry(NamedTuple):
    name: str
    is_folder: bool
    size: int
    """-1 for a broken link, and for what is neither a file nor a folder."""
    version: int | str
    """Changes when the file does."""
    identity: tuple[int, int] | None
    """The same for all links to one local folder."""


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}" if folder else name


def absolute(location: str) -> str:
    """The same place from any working folder. A closing slash, which marks a folder as DEST, stays."""
    if location.startswith("file://"):
        location = location.removeprefix("file://")
    if is_url(location):
        return location
    # `abspath` would drop `link/..`, which is not the folder that holds the link.
    path = os.path.join(os.getcwd(), location)
    return path if ".." in path.split("/") else os.path.normpath(path) + "/" * location.endswith("/")


def exists(location: str) -> bool:
    return _kind(location) is not None if is_url(location) else os.path.exists(location)


def is_folder(location: str) -> bool:
    return _kind(location) == "directory" if is_url(location) else os.path.isdir(location)


def _kind(url: str) -> str | None:
    # fsspec's own `exists` and `isdir` answer no when the storage fails or refuses.
    try:
        return str(with_retries(url, lambda system, path: system.info(path))["type"])
    except (FileNotFoundError, NotADirectoryError):
        return None


def stamp(location: str) -> tuple[int, int | str]:
    """A file's size and version, which tell whether it has changed."""
    if not is_url(location):
        status = os.stat(location)
        return status.st_size, status.st_mtime_ns
    entry = _remote_entry(with_retries(location, lambda system, path: system.info(path)))
    return entry.size, entry.version


def scan(folder: str) -> list[FolderEntry]:
    """What a folder holds, in no order. Links are followed."""
    if is_url(folder):
        path = filesystem(folder)[1]
        listed = with_retries(folder, lambda system, path: system.ls(path, detail=True))
        return [_remote_entry(info) for info in listed if info["name"].strip("/") != path.strip("/")]
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return gather(lambda name: _local_entry(name, descriptor), os.listdir(descriptor))
    finally:
        os.close(descriptor)


def _local_entry(name: str, folder: int) -> FolderEntry:
    try:
        status = os.stat(name, dir_fd=folder)
    except OSError as error:
        if error.errno not in FAULTS_OF_A_PATH:
            raise
        return FolderEntry(name, False, -1, 0, None)
    if stat.S_ISREG(status.st_mode):
        return FolderEntry(name, False, status.st_size, status.st_mtime_ns, None)
    if stat.S_ISDIR(status.st_mode):
        return FolderEntry(name, True, 0, 0, (status.st_dev, status.st_ino))
    return FolderEntry(name, False, -1, 0, None)


def _remote_entry(info: dict[str, Any]) -> FolderEntry:
    version = next(
        (info[key] for key in ("ETag", "etag", "mtime", "updated", "created") if info.get(key)), ""
    )
    name = info["name"].rstrip("/").rpartition("/")[2]
    return FolderEntry(name, info["type"] == "directory", info.get("size") or 0, str(version), None)
