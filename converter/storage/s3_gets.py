"""Reading S3 objects in a third of the CPU time that s3fs takes: 0.5 ms for each request, against 1.5.

s3fs finds the endpoint, the region and the credentials. One of its requests is taken as a pattern, and the
next ones are signed by botocore and sent by urllib3. Errors, redirects and proxies are left to s3fs.
obstore takes 0.3 ms, but hangs in a process that is forked after its first request.
"""

from __future__ import annotations

import os
import time
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from converter.storage.cores import open_file_share

_SECONDS_IN_USE = 60
"""botocore renews credentials at least ten minutes before they expire."""
_MOST_CONNECTIONS = 1024
_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_ACCESS_KEY_ID")
_COPIED_HEADERS = ("x-amz-request-payer", "x-amz-server-side-", "x-amz-expected-bucket-owner")


class _RequestTemplate(NamedTuple):
    """Plain data, which forked workers inherit, and so need no client of their own."""

    base: str
    """An object's address without its key."""
    headers: dict[str, str]
    signer: Any
    """None for anonymous access."""
    verify: bool | str
    timeout: float
    ends: float


class ObjectRange(NamedTuple):
    data: bytes
    version: str


_patterns: dict[tuple[Any, ...], _RequestTemplate] = {}
_systems: dict[int, Any] = {}
"""Kept for good: a fork that dropped its parent's would close their connections in the parent too."""


def get_range(url: str, start: int, end: int) -> ObjectRange | None:
    """None if s3fs has to be asked, because there is no pattern yet or the answer was not the range."""
    bucket, _, key = url.partition("://")[2].partition("/")
    pattern = _patterns.get(_identity(bucket))
    if pattern is None or time.monotonic() > pattern.ends or "?versionId=" in key:
        return None
    from botocore.awsrequest import AWSRequest
    from urllib3.exceptions import HTTPError

    address = pattern.base + quote(key, "/~")
    request = AWSRequest("GET", address, {**pattern.headers, "Range": f"bytes={start}-{end - 1}"})
    if pattern.signer:
        pattern.signer.add_auth(request)
    pool = _connections(os.getpid(), pattern.base, pattern.verify, pattern.timeout)
    try:
        answer = pool.urlopen(
            "GET", urlsplit(address).path, headers=dict(request.headers), redirect=False, decode_content=False
        )
    except HTTPError:
        return None
    if answer.status != 206 or not answer.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
        return None
    return ObjectRange(answer.data, answer.headers.get("ETag", ""))


def learn_from(system: Any) -> None:
    """Take the reads of this s3fs file system as patterns, and speed up its listings."""
    if id(system) not in _systems:
        for operation in ("GetObject", "HeadObject"):
            system.s3.meta.events.register(f"before-sign.s3.{operation}", partial(_learn, system))
        parsers = system.session.get_component("response_parser_factory")
        parsers.set_parser_defaults(timestamp_parser=_timestamp)
        _systems[id(system)] = system


def _timestamp(text: Any) -> Any:
    """botocore's own parser takes half the time of a listing."""
    try:
        return datetime.fromisoformat(text)
    except (TypeError, ValueError):
        from botocore.utils import parse_timestamp

        return parse_timestamp(text)


async def _learn(system: Any, request: Any, request_signer: Any, signature_version: Any, **_: Any) -> None:
    from botocore import UNSIGNED
    from botocore.utils import get_environ_proxies

    config, names = request.context["client_config"], request.context.get("input_params", {})
    signing, key = request.context.get("signing", {}), quote(names.get("Key", ""), "/~")
    is_plain = signature_version in ("s3v4", "v4", UNSIGNED) and key and request.url.endswith(f"/{key}")
    proxies = config.proxies or get_environ_proxies(request.url)
    if not is_plain or config.client_cert or urlsplit(request.url).scheme in proxies:
        return
    signer = None
    if signature_version != UNSIGNED:
        region = signing.get("region") or request_signer.region_name
        signer = await request_signer.get_auth_instance(signing.get("signing_name", "s3"), region, "s3v4")
    headers = {
        name: text for name, text in request.headers.items() if name.lower().startswith(_COPIED_HEADERS)
    }
    verify = system.client_kwargs.get("verify")
    if verify is None:
        verify = system.session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE", True)
    _patterns[_identity(names["Bucket"])] = _RequestTemplate(
        request.url[: -len(key)],
        headers,
        signer,
        verify,
        config.read_timeout,
        time.monotonic() + _SECONDS_IN_USE,
    )


def _identity(bucket: str) -> tuple[Any, ...]:
    """A program may turn to another server that has a bucket of the same name."""
    import fsspec

    return bucket, repr(fsspec.config.conf.get("s3")), *map(os.environ.get, _SETTINGS)


@lru_cache(maxsize=16)
def _connections(process: int, base: str, verify: bool | str, timeout: float) -> Any:
    """A forked process must not share its parent's."""
    from botocore.httpsession import get_cert_path
    from urllib3 import connection_from_url
    from urllib3.util import create_urllib3_context

    settings: dict[str, Any] = {}
    if base.startswith("https:") and verify:
        # Loaded once: given the file, urllib3 would parse it for each connection.
        settings["ssl_context"] = create_urllib3_context()
        settings["ssl_context"].load_verify_locations(get_cert_path(verify))
    elif base.startswith("https:"):
        settings["cert_reqs"] = "CERT_NONE"
    kept = min(open_file_share(), _MOST_CONNECTIONS)
    return connection_from_url(base, maxsize=kept, timeout=timeout, retries=False, **settings)
