"""Writing and removing, so that a file is seen whole or not at all."""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from converter.storage.latency import gather
from converter.storage.locations import is_url, stamp
from converter.storage.remote import call_s3, filesystem, is_s3, read_start, s3_key, with_retries

_KEYS_IN_A_REQUEST = 1000


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot flush a folder.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(descriptor)


def write_file(location: str | Path, data: bytes) -> None:
    """Create or replace a file in one step, with the folders above it."""
    if is_url(str(location)):
        with_retries(str(location), lambda system, path: with_parent(system, path).pipe_file(path, data))
        return
    path = Path(location)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        temporary.write_bytes(data)
        flush(temporary)
        os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def create_once(location: str) -> bool:
    """Create an empty file, unless it is there. Of several that try at once, one succeeds."""
    try:
        if is_url(location):
            with_retries(
                location, lambda system, path: with_parent(system, path).pipe_file(path, b"", mode="create")
            )
        else:
            Path(location).parent.mkdir(parents=True, exist_ok=True)
            Path(location).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def read_if_present(location: str, limit: int) -> bytes | None:
    """Up to `limit` bytes of a file that may be replaced or removed at any moment."""
    try:
        if is_url(location):
            return read_start(location, limit)
        with open(location, "rb") as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size))
    except (FileNotFoundError, NotADirectoryError):
        return None


def remove(location: str) -> None:
    """Remove a file or a whole folder, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if is_url(location):
            _remove_remote(location)
        elif os.path.isdir(location) and not os.path.islink(location):
            shutil.rmtree(location, ignore_errors=True)
        else:
            os.unlink(location)


def remove_object(url: str) -> None:
    # `rm` would take brackets and stars in a name for a pattern.
    with contextlib.suppress(FileNotFoundError):
        with_retries(url, lambda system, path: system.rm_file(path))


def remove_objects(urls: Sequence[str], before_each: Callable[[], None] = lambda: None) -> None:
    """They lie in one bucket. `before_each` is called before each request."""

    def remove_one(url: str) -> None:
        before_each()
        remove_object(url)

    for first in range(0, len(urls), _KEYS_IN_A_REQUEST):
        some = urls[first : first + _KEYS_IN_A_REQUEST]
        before_each()
        if not _removed_at_once(some):
            gather(remove_one, some)


def _removed_at_once(urls: Sequence[str]) -> bool:
    if len(urls) < 2 or not is_s3(urls[0]):
        return False
    keys = {"Objects": [{"Key": s3_key(url)} for url in urls], "Quiet": True}
    try:
        return not call_s3(urls[0], "delete_objects", Delete=keys).get("Errors")
    except OSError:
        # Not every store that speaks S3 has this request.
        return False


def _remove_remote(url: str) -> None:
    top = filesystem(url)[1].rstrip("/")
    files = with_retries(url, lambda system, path: system.find(path))
    remove_objects([url.rstrip("/") + file[len(top) :] for file in files])


def size_if_present(location: str | Path) -> int | None:
    try:
        return stamp(str(location))[0]
    except (FileNotFoundError, NotADirectoryError):
        return None


def move(file: Path, target: Path) -> None:
    """Replace `target` in one step, also if it lies on another disk."""
    try:
        os.replace(file, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy = target.with_name(f".{target.name}.moving.partial")
        shutil.copy(file, copy)
        flush(copy)
        os.replace(copy, target)
        file.unlink()


def upload(file: Path, url: str) -> None:
    with_retries(url, lambda system, path: with_parent(system, path).put_file(str(file), path))


def download(url: str, file: Path) -> None:
    with_retries(url, lambda system, path: system.get_file(path, str(file)))


def with_parent(system: Any, path: str) -> Any:
    """Object stores have no folders, and there `makedirs` would create a mistyped bucket."""
    if not system.async_impl:
        system.makedirs(path.rpartition("/")[0], exist_ok=True)
    return system
