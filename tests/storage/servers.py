"""Servers on loopback that misbehave on request."""

import os
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(answer):
    """`answer(request)` gives the status, the headers and the body. A header of None is left out."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self)
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in ({"Content-Length": len(body), "Connection": "close"} | headers).items():
                    if value is not None:
                        self.send_header(name, value)
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond
        protocol_version = "HTTP/1.1"

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 512

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forwarded(request, server):
    """The answer of another server."""
    connection = HTTPConnection(server.removeprefix("http://"))
    headers = {name: value for name, value in request.headers.items() if name.lower() != "expect"}
    connection.request(request.command, request.path, request.body, headers)
    response = connection.getresponse()
    answer = response.status, {name.title(): value for name, value in response.getheaders()}, response.read()
    connection.close()
    return answer


def s3_error(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


def use_keys(server, folder, patch):
    """An environment that knows of no other S3 and no real key."""
    for name in [
        name for name in os.environ if name.startswith(("AWS_", "FSSPEC_")) or "proxy" in name.lower()
    ]:
        patch.delenv(name)
    (folder / "tmp").mkdir()
    settings = {
        "AWS_ENDPOINT_URL": server,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "FSSPEC_CONFIG_DIR": folder / "tmp",
        "TMPDIR": folder / "tmp",
    }
    for name, value in settings.items():
        patch.setenv(name, str(value))
