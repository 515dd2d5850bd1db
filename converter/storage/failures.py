"""Telling a fault of one file, which may be skipped, from a failure of its surroundings, which may not.

Skipping a failure of the surroundings would publish a dataset that lacks sound samples. So the run stops, and
keeps its work, when:

- the source has gone: a lost file's folder holds no readable file, or more than eight files and more than
  half of a chunk are lost;
- the system's error code shows a failing disk or network, or too many open files;
- a server gives any failure but "not found", since one forbidden object looks like an expired token;
- memory runs out. A decoder's failure counts against the image only if ample memory can be had.
"""

import errno
import os

from converter.errors import DataError, printable
from converter.storage.locations import FAULTS_OF_A_PATH, exists, is_url

_FAILURES_OF_A_MACHINE = (
    *(errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ENODEV),
    *(errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT),
)


class StorageError(DataError):
    """The storage failed, or the source went away. It says nothing of the data, and is never skipped."""


def may_be_the_files_fault(location: str, error: OSError) -> bool:
    if is_url(location):
        # S3 refuses an expired token and an archived object in the same way as one forbidden file.
        return isinstance(error, (FileNotFoundError, IsADirectoryError, NotADirectoryError))
    return error.errno in FAULTS_OF_A_PATH


def storage_error(location: str, error: OSError) -> StorageError:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        remedy = "Raise the limit with `ulimit -n`, or give fewer --workers"
    elif isinstance(error, PermissionError):
        remedy = "Check that the credentials are still valid and that the object is not archived"
    else:
        remedy = "Check the storage"
    cause = str(error.strerror or error).rstrip(".")
    return StorageError(printable(f"Reading {location} failed: {cause}. {remedy}, then repeat the command."))


def source_gone(what: str) -> StorageError:
    return StorageError(
        printable(
            f"{what}, so the source seems to have been moved, changed or unmounted. "
            "Bring it back and repeat the command. If the change was meant, a job must be planned again."
        )
    )


def check_surroundings(error: Exception) -> None:
    """Raise if what a user's own code has raised is no fault of the sample that it was reading."""
    if isinstance(error, (MemoryError, StorageError)):
        raise error
    if isinstance(error, OSError):
        path = os.fsdecode(error.filename) if isinstance(error.filename, (str, bytes, os.PathLike)) else ""
        if error.errno in _FAILURES_OF_A_MACHINE:
            raise storage_error(path or "a sample", error) from error
        if path and error.errno == errno.ENOENT:
            check_folders_above(path)


def check_folders_above(missing: str, was_read: str = "") -> None:
    """Of a local file that may never have existed: raise if the folders above it have plainly gone away."""
    folder = parent = os.path.dirname(os.path.abspath(missing))
    gone = None
    while not os.path.isdir(folder):
        gone, folder = folder, os.path.dirname(folder)
    was_read = was_read and os.path.abspath(was_read)
    if gone and was_read.startswith(f"{gone}/"):
        raise source_gone(f"{gone} is no longer there")
    if (folder != parent or was_read.startswith(f"{folder}/")) and not holds_a_readable_file(folder):
        raise source_gone(f"{missing} is lost, as is all else in {folder}")


def holds_a_readable_file(folder: str) -> bool:
    """A folder that was unmounted is there but empty, and one that was emptied may keep hidden files."""
    if is_url(folder):
        try:
            return exists(folder)
        except OSError as error:
            raise storage_error(folder, error) from error
    try:
        with os.scandir(folder or ".") as entries:
            return any(_opens(entry) for entry in entries if not entry.name.startswith("."))
    except OSError as error:
        if may_be_the_files_fault(folder, error):
            return False
        raise storage_error(folder, error) from error


def _opens(entry: os.DirEntry[str]) -> bool:
    try:
        os.close(os.open(entry.path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        if may_be_the_files_fault(entry.path, error):
            return False
        raise
    return True
