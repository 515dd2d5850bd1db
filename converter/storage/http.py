"""Ranged requests to web servers. fsspec passes on whatever comes back, even if that is the whole file."""

from typing import Any

from converter.storage.remote import with_retries


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def read_range(url: str, offset: int, size: int) -> bytes | None:
    """None if the server answers with anything but that range."""

    async def read(response: Any) -> bytes | None:
        if response.status != 206 or not response.headers.get("Content-Range", "").startswith(
            f"bytes {offset}-"
        ):
            return None
        return await _body(response, size)

    return _get(url, {"Range": f"bytes={offset}-{offset + size - 1}"}, read)


def read_whole(url: str, limit: int) -> bytes | None:
    """None if it has more than `limit` bytes."""
    return _get(url, {}, lambda response: _body(response, limit))


async def _body(response: Any, limit: int) -> bytes | None:
    body = bytearray()
    async for block in response.content.iter_any():
        body += block
        if len(body) > limit:
            return None
    return bytes(body)


def _get(url: str, headers: dict[str, str], read: Any) -> bytes | None:
    from fsspec.asyn import sync

    async def request(system: Any) -> Any:
        # The offsets of a compressed answer would not be the file's.
        own = {**system.kwargs.get("headers", {}), "Accept-Encoding": "identity", **headers}
        session = await system.set_session()
        async with session.get(system.encode_url(url), **system.kwargs | {"headers": own}) as response:
            if response.status == 404:
                raise FileNotFoundError(url)
            response.raise_for_status()
            return await read(response)

    body: bytes | None = with_retries(url, lambda system, path: sync(system.loop, request, system))
    return body
