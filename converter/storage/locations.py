"""Asking what lies at a location."""

import os
import re
import stat
from typing import Any, NamedTuple

from converter.errors import UsageError, install_command
from converter.storage.latency import gather

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


class Entry(NamedTuple):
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


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    try:
        system, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        remedy = f" In converter's source folder, run: {install_command('s3')}" if url[:3] == "s3:" else ""
        raise UsageError(f"Cannot open {url}: {str(error).rstrip('.')}.{remedy}") from error
    return system, path


def exists(location: str) -> bool:
    if not is_url(location):
        return os.path.exists(location)
    system, path = filesystem(location)
    return bool(system.exists(path))


def is_folder(location: str) -> bool:
    if not is_url(location):
        return os.path.isdir(location)
    system, path = filesystem(location)
    return bool(system.isdir(path))


def stamp(location: str) -> tuple[int, int | str]:
    """A file's size and version, which tell whether it has changed."""
    if not is_url(location):
        status = os.stat(location)
        return status.st_size, status.st_mtime_ns
    system, path = filesystem(location)
    entry = _remote_entry(system.info(path))
    return entry.size, entry.version


def scan(folder: str) -> list[Entry]:
    """What a folder holds, in no order. Links are followed."""
    if is_url(folder):
        system, path = filesystem(folder)
        listed = system.ls(path, detail=True)
        return [_remote_entry(info) for info in listed if info["name"].strip("/") != path.strip("/")]
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return gather(lambda name: _local_entry(name, descriptor), os.listdir(descriptor))
    finally:
        os.close(descriptor)


def _local_entry(name: str, folder: int) -> Entry:
    try:
        status = os.stat(name, dir_fd=folder)
    except OSError:
        return Entry(name, False, -1, 0, None)
    if stat.S_ISREG(status.st_mode):
        return Entry(name, False, status.st_size, status.st_mtime_ns, None)
    if stat.S_ISDIR(status.st_mode):
        return Entry(name, True, 0, 0, (status.st_dev, status.st_ino))
    return Entry(name, False, -1, 0, None)


def _remote_entry(info: dict[str, Any]) -> Entry:
    version = next(
        (info[key] for key in ("ETag", "etag", "mtime", "updated", "created") if info.get(key)), ""
    )
    name = info["name"].rstrip("/").rpartition("/")[2]
    return Entry(name, info["type"] == "directory", info.get("size") or 0, str(version), None)
