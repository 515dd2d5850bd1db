"""`hf://` through the real `datasets`, against a stand-in for the Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow as pa

import converter
from tests.readers.huggingface.helpers import NAMES, cells, jpeg, opened, photo_cells, photos, write_parquet

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body), "X_Repo_Commit": COMMIT}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        asked = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        parts = unquote(urlsplit(self.path).path).removeprefix("/api").split("/")[2:]
        name, action, path = "/".join(parts[:2]), "".join(parts[2:3]), "/".join(parts[4:])
        files = self.server.repositories.get(name)
        if files is None:
            return self.answer({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound")
        entries = [
            {"type": "file", "path": each, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for each, data in files.items()
        ]
        entries.append({"type": "directory", "path": "data", "oid": COMMIT})
        if action in ("", "revision"):
            return self.answer(
                {"id": name, "sha": COMMIT, "siblings": [{"rfilename": each} for each in files]}
            )
        if action == "paths-info":
            return self.answer([each for each in entries if each["path"] in unquote(asked)])
        if action == "tree" and path in ("", "data"):
            deep = "recursive=true" in self.path.lower() and not path
            return self.answer([each for each in entries if deep or os.path.dirname(each["path"]) == path])
        if action != "resolve" or path not in files:
            return self.answer({"error": "Entry not found"}, 404, X_Error_Code="EntryNotFound")
        self.server.fetched.add(path)
        data, tag = files[path], f'"{hashlib.sha1(files[path]).hexdigest()}"'
        if span := self.headers.get("Range"):
            first, last = span.removeprefix("bytes=").split("-")
            return self.answer(data[int(first) : int(last or len(data)) + 1], 206, ETag=tag)
        return self.answer(data, ETag=tag)

    do_HEAD = do_POST = do_GET


README = """\
---
configs:
- config_name: default
  data_files:
  - {split: train, path: data/train-*}
  - {split: test, path: data/test-*}
dataset_info:
  features:
  - {name: image, dtype: image}
  - {name: label, dtype: {class_label: {names: {'0': cat, '1': dog, '2': bird}}}}
  - {name: text, dtype: string}
---
"""

# datasets reads HF_ENDPOINT when it is imported, so this needs a process of its own.
SCRIPT = """
import json, threading, converter
said = []
for source, options in [("me/pets", {"split": "test"}), ("me/pets", {}), ("me/absent", {}), ("me/paths", {})]:
    try:
        report = converter.convert(f"hf://{source}", "out.parquet", overwrite=True, quiet=True, **options)
        said.append(report.samples)
        assert threading.active_count() == 1, threading.enumerate()
    except converter.ConverterError as error:
        said.append(str(error))
print(json.dumps(said))
"""


def test_hub(tmp_path):
    def parquet_of(dataset):
        dataset.to_parquet(tmp_path / "made.parquet")
        return (tmp_path / "made.parquet").read_bytes()

    (tmp_path / "private.jpg").write_bytes(jpeg(0))
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    pointing = {"image": pa.array([{"path": str(tmp_path / "private.jpg")}], kind)}
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.fetched = set()
    server.repositories = {
        "me/pets": {
            "README.md": README.encode(),
            "data/train-00000-of-00001.parquet": parquet_of(photos(5)),
            "data/test-00000-of-00001.parquet": parquet_of(photos(3, start=5)),
        },
        "me/paths": {"data/all.parquet": write_parquet(tmp_path / "paths.parquet", pointing).read_bytes()},
    }
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_XET": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "NO_PROXY": "127.0.0.1",
    }
    threading.Thread(target=server.serve_forever).start()
    try:
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
    finally:
        server.shutdown()
        server.server_close()
    assert done.returncode == 0, done.stderr
    samples, unchosen, absent, outside = json.loads(done.stdout)
    assert samples == 3
    assert "Generating" not in done.stderr
    assert cells(opened(tmp_path / "out.parquet")) == photo_cells([5, 6, 7])
    assert converter.open(tmp_path / "out.parquet").classes == NAMES
    assert "data/train-00000-of-00001.parquet" not in server.fetched
    assert "train, test" in unchosen
    assert "Cannot load hf://me/absent" in absent
    assert "--allow-outside-paths" in outside
