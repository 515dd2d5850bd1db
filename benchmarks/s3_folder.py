"""A folder as a read-only S3 server on loopback, which answers late and counts what it sends.

Its top folders are the buckets. moto takes longer over a request than a loader does over a sample.
"""

import asyncio
import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

_TIME = "2024-01-01T00:00:00.000Z"


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def answer_from(root: Path, method: str, target: str, wanted: str | None) -> Answer:
    """`wanted` is the Range header."""
    path, _, query = target.partition("?")
    bucket, _, key = unquote(path).strip("/").partition("/")
    if not key:
        return _with_length(200, {}, _listing(root / bucket, dict(parse_qsl(query))), method)
    file = root / bucket / key
    if ".." in file.parts or not file.is_file():
        return _with_length(404, {}, b"<Error><Code>NoSuchKey</Code></Error>", method)
    headers = {"ETag": _version(file), "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
    size = file.stat().st_size
    if method == "HEAD":
        return Answer(200, headers | {"Content-Length": str(size)}, b"")
    first, last = map(int, re.findall(r"\d+", wanted)) if wanted else (0, size - 1)
    if wanted and first >= size:
        return _with_length(416, {}, b"<Error><Code>InvalidRange</Code></Error>", method)
    last = min(last, size - 1)
    if wanted:
        headers["Content-Range"] = f"bytes {first}-{last}/{size}"
    with file.open("rb", buffering=0) as stream:
        stream.seek(first)
        return _with_length(206 if wanted else 200, headers, stream.read(last + 1 - first), method)


def _with_length(status: int, headers: dict[str, str], body: bytes, method: str) -> Answer:
    return Answer(status, headers | {"Content-Length": str(len(body))}, b"" if method == "HEAD" else body)


def _version(file: Path) -> str:
    return f'"{file.stat().st_mtime_ns:x}"'


def _listing(bucket: Path, query: dict[str, str]) -> bytes:
    prefix = query.get("prefix", "")
    folder = bucket / prefix.rpartition("/")[0]
    entries = []
    for path in sorted(folder.glob("*" if query.get("delimiter") else "**/*")):
        key = str(path.relative_to(bucket))
        if key.startswith(prefix) and path.is_file():
            facts = f"<Size>{path.stat().st_size}</Size><ETag>{_version(path)}</ETag>"
            entries.append(
                f"<Contents><Key>{quote(key)}</Key>{facts}<LastModified>{_TIME}</LastModified></Contents>"
            )
        elif key.startswith(prefix) and query.get("delimiter"):
            entries.append(f"<CommonPrefixes><Prefix>{quote(key)}/</Prefix></CommonPrefixes>")
    head = f"<EncodingType>url</EncodingType><KeyCount>{len(entries)}</KeyCount>"
    return f"<ListBucketResult>{head}{''.join(entries)}</ListBucketResult>".encode()


async def serve(port: int, root: Path, delay: float) -> None:
    sent = {"requests": 0, "bytes": 0}

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                request = (await reader.readuntil(b"\r\n\r\n")).decode()
                method, target, _ = request.split(" ", 2)
                if target == "/sent":
                    status, headers, body = _with_length(200, {}, json.dumps(sent).encode(), method)
                else:
                    await asyncio.sleep(delay)
                    wanted = re.search(r"(?im)^range: (.*)", request)
                    status, headers, body = answer_from(root, method, target, wanted and wanted[1])
                    sent["requests"] += 1
                    sent["bytes"] += len(body)
                lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                writer.write(f"HTTP/1.1 {status} -\r\n{lines}\r\n".encode())
                # asyncio would copy what is left of a large body after each send.
                for start in range(0, len(body), 1 << 20):
                    writer.write(memoryview(body)[start : start + (1 << 20)])
                    await writer.drain()
        writer.close()

    await (await asyncio.start_server(talk, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3])))
