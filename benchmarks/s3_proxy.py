"""Stands before moto's S3 server on loopback: it delays each answer, and counts the bytes that it is sent."""

import asyncio
import sys

from aiohttp import ClientSession, TCPConnector, web
from yarl import URL


async def serve(port: int, server: str, delay: float) -> None:
    received = 0

    async def answer(request: web.BaseRequest) -> web.Response:
        nonlocal received
        if request.path == "/received":
            return web.Response(text=str(received))
        if "Expect" in request.headers:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await request.content.read()
        received += len(body)
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        url = URL(server + request.raw_path, encoded=True)
        async with session.request(request.method, url, headers=headers, data=body or None) as response:
            own = {name: value for name, value in response.headers.items() if name != "Connection"}
            found = response.status, own, await response.read()
        await asyncio.sleep(delay)
        return web.Response(status=found[0], headers=found[1], body=found[2])

    async with ClientSession(connector=TCPConnector(limit=8)) as session:
        listening = await asyncio.get_running_loop().create_server(
            web.Server(answer), "127.0.0.1", port, backlog=1024
        )
        await listening.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), sys.argv[2], float(sys.argv[3])))
