"""A web server on loopback that misbehaves as the path of each request says."""

import csv
import gzip
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import numpy as np

import converter
from tests.support import encode, picture

FETCH = {"download": True, "allow_private_urls": True}
PADDING = 200_000


@cache
def image(number):
    """Its width tells its number."""
    return encode(picture(number, 24, 16 + number))


def write_table(path, urls, **columns):
    columns = {"url": urls, "caption": [f"row {n}" for n in range(len(urls))]} | columns
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        delimiter = "\t" if path.suffix == ".tsv" else ","
        csv.writer(file, delimiter=delimiter).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


class _Handler(BaseHTTPRequestHandler):
    """The path is /HOW/ARGUMENT/NUMBER.jpg."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        web = self.server.web
        how, argument, name = self.path.split("?")[0].split("/")[1:]
        with web.lock:
            web.log.append((self.command, self.path, time.monotonic(), self.headers))
            web.gets[self.path] += self.command == "GET"
            web.running += 1
            web.most_running = max(web.most_running, web.running)
        time.sleep(web.delay)
        with web.lock:
            web.running -= 1
        with suppress(OSError):
            if web.is_down(self):
                self.close_connection = True
            else:
                self.answer(how, unquote(argument), image(int(name.partition(".")[0])), web.gets[self.path])

    do_HEAD = do_GET

    def answer(self, how, argument, body, time_asked):
        if how == "status" or (how == "busy_once" and time_asked == 1):
            status, _, pause = argument.partition(",")
            self.send(int(status), b"", {"Retry-After": pause} if pause else {})
        elif how == "redirect":
            self.send(302, b"", {"Location": argument or self.path, "Set-Cookie": "a=b; Path=/"})
        elif how == "page":
            self.send(200, b"<!DOCTYPE html><html>Not found" * 9, {"Content-Type": "image/jpeg"})
        elif how == "robots":
            self.send(200, body, {"X-Robots-Tag": argument})
        elif how == "gzip":
            self.send(200, gzip.compress(body + bytes(int(argument))), {"Content-Encoding": "gzip"})
        elif how == "cut" or (how == "cut_once" and time_asked == 1):
            self.send(200, body[:100], {"Content-Length": len(body), "Connection": "close"})
        elif how == "damaged":
            self.send(200, body[:100])
        elif how == "dark":
            self.send(200, encode(np.arange(64, dtype=np.uint16).reshape(8, 8), "PNG"))
        elif how == "padded":
            self.send(200, body + bytes(PADDING))
        elif how == "garbage":
            self.wfile.write(b"\0no HTTP\r\n\r\n")
        elif how == "silent":
            self.server.web.ending.wait(30)
        elif how == "endless":
            self.send(200, body, {"Content-Length": None, "Connection": "close"})
            while not self.server.web.ending.wait(float(argument)):
                self.wfile.write(bytes(1 if float(argument) else 1 << 16))
        else:
            self.send(200, body)

    def send(self, status, body, headers=()):
        self.send_response(status)
        usual = {"Content-Length": len(body), "Connection": None if self.server.web.keeps_alive else "close"}
        for name, value in (usual | dict(headers)).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *_):
        pass


class Web:
    def __init__(self, address="127.0.0.1", tls=None):
        self.log, self.gets, self.lock, self.ending = [], Counter(), threading.Lock(), threading.Event()
        self.delay = self.running = self.most_running = 0
        self.is_down = lambda request: False
        self._server = _Server((address, 0), _Handler)
        self._server.web, self.port = self, self._server.server_port
        self.origin, self.keeps_alive = f"{'https' if tls else 'http'}://{address}:{self.port}", True
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        # A port of ours on which nothing listens.
        self._deaf = socket.socket()
        self._deaf.bind((address, 0))
        self.dead_url = f"http://{address}:{self._deaf.getsockname()[1]}/0.jpg"

    def url(self, number, how="ok", argument=""):
        return f"{self.origin}/{how}/{quote(str(argument), safe='')}/{number}.jpg"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.ending.set()
        self._server.shutdown()
        self._server.server_close()
        self._deaf.close()


def check_engine(tmp_path, **engine):
    """Its parts fetch each row once, and give the bytes of a local run."""
    with Web() as web:
        urls = [web.url(n, "status" if n == 9 else "ok", 404) for n in range(60)]
        table, options = write_table(tmp_path / "urls.csv", urls), FETCH | {"on_error": "skip"}
        report = converter.convert(table, tmp_path / "job.beton", parts=2, **engine, **options)
        assert (len(web.log), report.counts["dead_link"]) == (60, 1)
        converter.convert(table, tmp_path / "local.beton", **options)
    assert (tmp_path / "job.beton").read_bytes() == (tmp_path / "local.beton").read_bytes()
