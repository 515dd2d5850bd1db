"""Calling fsspec file systems, with retries and with one kind of error."""

import errno
import time
from collections.abc import Callable
from typing import Any, TypeVar

from converter.errors import UsageError, install_command

Result = TypeVar("Result")

PAUSES = (0.2, 1.0, 4.0)
"""Seconds before each further try. They come on top of whatever the file system's own client does."""
_FINAL = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    try:
        system, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        remedy = f" In converter's source folder, run: {install_command('s3')}" if url[:3] == "s3:" else ""
        raise UsageError(f"Cannot open {url}: {str(error).rstrip('.')}.{remedy}") from error
    return system, path


def with_retries(url: str, request: Callable[[Any, str], Result]) -> Result:
    """`request(file system, path)`, repeated while it fails in a way that may pass. It raises OSError."""
    system, path = filesystem(url)
    pauses = iter(PAUSES)
    while True:
        try:
            return request(system, path)
        except MemoryError:
            raise
        except Exception as error:
            # Clients raise errors of their own, such as botocore's, which are no OSErrors.
            failure = error if isinstance(error, OSError) else OSError(f"{url}: {error or type(error)}")
            if _is_final(error) or (pause := next(pauses, None)) is None:
                raise failure from error.__cause__ if failure is error else error
        time.sleep(pause)


def _is_final(error: Exception) -> bool:
    if isinstance(error, OSError):
        return isinstance(error, _FINAL) or error.errno in (errno.EINVAL, errno.ENOSPC, errno.EDQUOT)
    is_mistake = isinstance(error, (ValueError, TypeError, NotImplementedError))
    return is_mistake or type(error).__name__.endswith(("CredentialsError", "ValidationError"))
