"""Calling fsspec file systems, with retries and with one kind of error."""

import errno
import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain, count, repeat
from typing import Any, TypeVar

from converter.errors import DataError, UsageError, install_command
from converter.storage import s3_gets
from converter.storage.cores import open_file_share

Result = TypeVar("Result")

PAUSES = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0)
"""The most seconds before each further try."""
_PATIENCE_SECONDS = 20
_PATIENCE_WHEN_THROTTLED = 300
_FINAL = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)

_given_up: set[str] = set()
"""The servers whose last request failed for good. Clearing up after that should not wait for each again."""
_logging_in = threading.Lock()
"""fsspec logs in once for each thread, and OpenSSH drops connections while more than ten are logging in."""


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    is_ssh = url.startswith(("sftp://", "ssh://"))
    # SFTP caches no listings, and hands each keyword to paramiko, which refuses those it does not know.
    settings: dict[str, Any] = {} if is_ssh else {"use_listings_cache": False}
    if is_s3(url):
        settings["config_kwargs"] = _s3_configuration(fsspec.config.conf)
    try:
        with _logging_in if is_ssh else nullcontext():
            system, path = fsspec.core.url_to_fs(url, **settings)
    except (ImportError, ValueError) as error:
        remedy = f" In converter's source folder, run: {install_command('s3')}" if is_s3(url) else ""
        raise UsageError(f"Cannot open {url}: {str(error).rstrip('.')}.{remedy}") from error
    except Exception as error:
        # Some file systems log in at once.
        cause = str(error).rstrip(".")
        raise DataError(
            f"Cannot connect to {_server_of(url)}: {cause}. Check the address and the login."
        ) from error
    if is_s3(url):
        system.retries = 1
    return system, path


def _server_of(url: str) -> str:
    scheme, _, host = url.split("/", 3)[:3]
    return f"{scheme}//{host.rpartition('@')[2]}"


def _s3_configuration(users: dict[str, Any]) -> dict[str, Any]:
    """By default botocore keeps ten connections, and its retries, s3fs's and ours would multiply."""
    ours: dict[str, Any] = {"max_pool_connections": open_file_share()}
    if "AWS_MAX_ATTEMPTS" not in os.environ:
        ours["retries"] = {"total_max_attempts": 1}
    return ours | dict(users.get("s3", {}).get("config_kwargs") or {})


def with_retries(url: str, request: Callable[[Any, str], Result]) -> Result:
    """`request(file system, path)`, repeated while it fails in a way that may pass. It raises OSError."""
    system, path = filesystem(url)
    server, started = _server_of(url), time.monotonic()
    for tries, pause in zip(count(1), chain(PAUSES, repeat(PAUSES[-1]))):
        try:
            if is_s3(url):
                s3_gets.learn_from(system)
            result = request(system, path)
        except MemoryError:
            raise
        except Exception as error:
            failure = _as_os_error(error, url)
            is_final = _is_final(error, failure)
            if is_final:
                _given_up.discard(server)
            elif not _is_worth_another_try(error, tries, time.monotonic() - started):
                _given_up.add(server)
            if is_final or server in _given_up:
                raise failure from error.__cause__ if failure is error else error
        else:
            break
        # At random, or all the requests that failed together would come back together.
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
    _given_up.discard(server)
    return result


def call_s3(url: str, method: str, **arguments: Any) -> Any:
    """A request about the bucket of `url`."""
    return with_retries(
        url, lambda system, path: system.call_s3(method, Bucket=system.split_path(path)[0], **arguments)
    )


def s3_key(url: str) -> str:
    system, path = filesystem(url)
    return str(system.split_path(path)[1])


def read_range(url: str, start: int, end: int) -> s3_gets.ObjectRange:
    """Its version is empty where the answer does not state it."""
    if is_s3(url) and _server_of(url) not in _given_up and (part := s3_gets.get_range(url, start, end)):
        return part
    data = with_retries(url, lambda system, path: system.cat_file(path, start=start, end=end))
    return s3_gets.ObjectRange(bytes(data), "")


def read_start(url: str, size: int) -> bytes:
    """The first `size` bytes, or all that there are. A server other than S3 sends the whole file."""
    if not is_s3(url):
        return bytes(with_retries(url, lambda system, path: system.cat_file(path)))[:size]
    try:
        # Without a range, s3fs first asks for the size, which doubles the requests.
        return read_range(url, 0, size).data[:size]
    except OSError as error:
        # An empty object has no range.
        if "InvalidRange" in str(error.__cause__):
            return b""
        raise


def _as_os_error(error: Exception, url: str) -> OSError:
    """Clients raise errors of their own, such as botocore's, which are no OSErrors."""
    cause = error.__cause__
    # fsspec calls a web server's file "not found" whatever went wrong in asking for it.
    if isinstance(error, FileNotFoundError) and url.startswith("http") and isinstance(cause, Exception):
        error = cause
    # Our only condition is that an object be new. s3fs knows the refusal only in Amazon's words.
    if _s3_status(error) == 412:
        return FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), url)
    status = getattr(error, "status", None)
    if status in (404, 410):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
    if status in (401, 403):
        return PermissionError(errno.EACCES, f"the server refuses it with status {status}", url)
    return error if isinstance(error, OSError) else OSError(str(error) or type(error).__name__)


def _s3_status(error: Exception) -> int | None:
    answer = getattr(error.__cause__, "response", None)
    return answer.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(answer, dict) else None


def _is_final(error: Exception, failure: OSError) -> bool:
    if isinstance(failure, _FINAL) or failure.errno in (errno.EINVAL, errno.ENOSPC, errno.EDQUOT):
        return True
    is_mistake = isinstance(error, (ValueError, TypeError, NotImplementedError))
    return is_mistake or type(error).__name__.endswith(("CredentialsError", "ValidationError"))


def _is_worth_another_try(error: Exception, tries: int, seconds: float) -> bool:
    # The answer to a HEAD has no body in which to say SlowDown.
    if getattr(error, "status", None) == 429 or _s3_status(error) in (429, 503):
        return seconds < _PATIENCE_WHEN_THROTTLED
    # One slow upload may take longer than all the patience.
    return tries == 1 or (tries <= len(PAUSES) and seconds < _PATIENCE_SECONDS)
