"""`hf://` through the real `datasets`, against a stand-in for the Hub on loopback."""

import hashlib
import io
import json
import os
import subprocess
import sys
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pyarrow as pa
import pytest

import converter
from tests.readers.huggingface.helpers import NAMES, cells, jpeg, opened, photo_cells, photos, write_parquet
from tests.support import write_files


def digest(text):
    return hashlib.sha1(text if isinstance(text, bytes) else text.encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """`server.repositories` has the files of each "owner/name@branch"."""

    commit = ""

    def log_message(self, *arguments):
        pass

    def answer(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body), "X_Repo_Commit": self.commit}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        asked = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        parts = unquote(urlsplit(self.path).path).removeprefix("/api").split("/")[2:]
        name, action, path = "/".join(parts[:2]), "".join(parts[2:3]), "/".join(parts[4:])
        revision, repositories = "".join(parts[3:4]) or "main", self.server.repositories
        if self.server.is_failing:
            return self.answer({"error": "Forbidden"}, 403)
        if f"{name}@main" not in repositories:
            return self.answer({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound")
        branch = next((each for each in repositories if digest(each) == revision), f"{name}@{revision}")
        if branch not in repositories:
            return self.answer({"error": "Revision not found"}, 404, X_Error_Code="RevisionNotFound")
        files, self.commit = repositories[branch], digest(branch)
        folders = {each[:at] for each in files for at, letter in enumerate(each) if letter == "/"}
        entries = [
            *(
                {"type": "file", "path": each, "size": len(data), "oid": digest(data)}
                for each, data in files.items()
            ),
            *({"type": "directory", "path": each, "oid": digest(each)} for each in sorted(folders)),
        ]
        if action in ("", "revision"):
            return self.answer(
                {"id": name, "sha": self.commit, "siblings": [{"rfilename": each} for each in files]}
            )
        if action == "paths-info":
            return self.answer([each for each in entries if each["path"] in parse_qs(asked).get("paths", [])])
        if action == "tree" and path in ("", *folders):
            if "recursive=true" in self.path.lower():
                return self.answer([each for each in entries if each["path"].startswith(path and f"{path}/")])
            return self.answer([each for each in entries if os.path.dirname(each["path"]) == path])
        if action != "resolve" or path not in files:
            return self.answer({"error": "Entry not found"}, 404, X_Error_Code="EntryNotFound")
        return self.send_file(path, files[path])

    def send_file(self, path, data):
        tag, status, headers = f'"{digest(data)}"', 200, {}
        if span := self.headers.get("Range"):
            first, last = span.removeprefix("bytes=").split("-")
            size, data, status = len(data), data[int(first) : int(last or len(data)) + 1], 206
            headers = {"Content_Range": f"bytes {first}-{int(first) + len(data) - 1}/{size}"}
        if self.command == "GET":
            self.server.fetched[path] += len(data)
        return self.answer(data, status, ETag=tag, **headers)

    do_HEAD = do_POST = do_GET


# datasets reads its settings when it is imported, so it needs a process of its own.
SCRIPT = """
import json, sys, threading, converter, datasets
datasets.config.USE_PARQUET_EXPORT = False  # It would ask another host.
for line in sys.stdin:
    source, dest, options = json.loads(line)
    threads = threading.active_count()
    try:
        if dest is None:
            datasets.load_dataset(source, **options)
            answer = {}
        else:
            report = converter.convert(source, dest, overwrite=True, quiet=True, **options)
            answer = {"warnings": report.warnings}
            assert threading.active_count() == threads, threading.enumerate()
    except converter.ConverterError as error:
        answer = {"error": str(error)}
    print(json.dumps(answer), flush=True)
"""


class Client:
    """Converts in a process that knows only the stand-in."""

    def __init__(self, folder, port, **settings):
        self.folder = folder
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{port}",
            "HF_HOME": str(folder / "home"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "NO_PROXY": "127.0.0.1",
        }
        with (folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", SCRIPT],
                cwd=folder,
                env=environment | settings,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def ask(self, source, dest="out.parquet", **options):
        print(json.dumps([source, dest, options]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.log()
        return json.loads(answer)

    def cells(self, source, **options):
        answer = self.ask(source, **options)
        assert "error" not in answer, answer
        return cells(opened(self.folder / "out.parquet"))

    def classes(self):
        return converter.open(self.folder / "out.parquet").classes

    def log(self):
        return (self.folder / "log").read_text()

    def close(self):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0, self.log()


@pytest.fixture(scope="module")
def server():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.repositories = {}
    threading.Thread(target=server.serve_forever).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(autouse=True)
def hub(server):
    server.fetched, server.is_failing = Counter(), False
    return server


@pytest.fixture(scope="module")
def online(server, tmp_path_factory):
    client = Client(tmp_path_factory.mktemp("hub"), server.server_port)
    yield client
    client.close()


@pytest.fixture(scope="module")
def offline(server, online):
    """With the same cache."""
    client = Client(online.folder, server.server_port, HF_HUB_OFFLINE="1")
    yield client
    client.close()


FEATURES = """\
dataset_info:
  features:
  - {name: image, dtype: image}
  - {name: label, dtype: {class_label: {names: {'0': cat, '1': dog, '2': bird}}}}
  - {name: text, dtype: string}
"""
CONFIGS = """\
configs:
- config_name: default
  data_files:
  - {split: train, path: data/train-*}
  - {split: test, path: data/test-*}
"""


def card(*sections):
    return f"---\n{''.join(sections)}---\n".encode()


def parquet_of(dataset, **options):
    buffer = io.BytesIO()
    dataset.to_parquet(buffer, **options)
    return buffer.getvalue()


def pets(start=0, names=NAMES, readme=card(CONFIGS, FEATURES)):  # noqa: B008
    return {
        "README.md": readme,
        "data/train-00000-of-00001.parquet": parquet_of(photos(5, names, start)),
        "data/test-00000-of-00001.parquet": parquet_of(photos(3, names, start + 5)),
    }


def zip_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def test_only_the_chosen_split_is_downloaded(hub, online):
    hub.repositories["me/pets@main"] = pets()
    assert online.cells("hf://me/pets", split="test") == photo_cells([5, 6, 7])
    assert online.classes() == NAMES
    assert "data/train-00000-of-00001.parquet" not in hub.fetched
    assert "Generating" not in online.log()
    assert "train, test" in online.ask("hf://me/pets")["error"]
    assert "Cannot load hf://me/absent" in online.ask("hf://me/absent")["error"]


@pytest.mark.parametrize("limit", [None, 1])
def test_paths_stay_inside_the_downloads(hub, online, tmp_path, limit):
    import datasets

    write_files(tmp_path, {"private.jpg": jpeg(0)})
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = pa.table({"image": pa.array([{"path": str(tmp_path / "private.jpg")}], kind)})
    table = table.cast(datasets.Features(image=datasets.Image()).arrow_schema)
    data = write_parquet(tmp_path / "paths.parquet", table).read_bytes()
    hub.repositories[f"me/paths{limit}@main"] = {"data/all.parquet": data}
    assert "--allow-outside-paths" in online.ask(f"hf://me/paths{limit}", limit=limit)["error"]


def test_a_local_folder_of_that_name_is_not_read(hub, online):
    hub.repositories |= {"me/twin@main": pets(), "me/twin@v1": pets(10)}
    write_files(online.folder / "me/twin", pets(20))
    assert online.cells("hf://me/twin@v1", split="test") == photo_cells([15, 16, 17])
    assert online.cells("hf://me/twin", split="test") == photo_cells([5, 6, 7])
    assert "Cannot load hf://me/twin@v2" in online.ask("hf://me/twin@v2", split="test")["error"]


@pytest.mark.parametrize("way", ["offline", "failing"])
def test_another_cached_revision_is_not_read(hub, online, offline, way):
    name = f"me/versions-{way}"
    for start, branch in enumerate(["main", "v1", "v2", "v3"]):
        hub.repositories[f"{name}@{branch}"] = {"train.parquet": parquet_of(photos(2, start=10 * start))}
    online.cells(f"hf://{name}@v1")
    online.ask(name, None, revision="v2")
    client, hub.is_failing = (offline, False) if way == "offline" else (online, True)
    assert client.cells(f"hf://{name}@v1") == photo_cells([10, 11])
    assert client.cells(f"hf://{name}@{digest(f'{name}@v1')}") == photo_cells([10, 11])
    assert client.cells(f"hf://{name}@v2") == photo_cells([20, 21])
    assert "cached commit" in client.ask(f"hf://{name}@v2")["warnings"][0]
    for absent in (name, f"{name}@v3"):
        assert f"Cannot load hf://{absent}" in client.ask(f"hf://{absent}")["error"]


def test_a_cached_split_works_offline(hub, online, offline):
    hub.repositories["me/CachedPets@main"] = pets()
    online.cells("hf://me/CachedPets", split="test")
    stored = (online.folder / "out.parquet").read_bytes()
    # Somebody's own choice of files, under the name of a split.
    online.ask("me/CachedPets", None, data_files={"train": "data/test-*"}, verification_mode="no_checks")
    assert offline.cells("hf://me/CachedPets", split="test") == photo_cells([5, 6, 7])
    assert (online.folder / "out.parquet").read_bytes() == stored
    assert "train, test" in offline.ask("hf://me/CachedPets")["error"]
    assert "'train' is not in the cache" in offline.ask("hf://me/CachedPets", split="train")["error"]


def test_each_config_has_its_own_cache(hub, online, offline):
    configs = "configs:\n- {config_name: a, data_files: a.parquet, default: true}\n"
    configs += "- {config_name: b, data_files: b.parquet}\n"
    files = {"a.parquet": parquet_of(photos(1)), "b.parquet": parquet_of(photos(1, start=1))}
    hub.repositories["me/configs@main"] = files | {"README.md": card(configs)}
    assert online.cells("hf://me/configs", config="b") == photo_cells([1])
    assert "Cannot load" in offline.ask("hf://me/configs")["error"]
    online.cells("hf://me/configs")
    assert offline.cells("hf://me/configs") == photo_cells([0])
    assert offline.cells("hf://me/configs", config="b") == photo_cells([1])


@pytest.mark.parametrize("limit", [None, 2])
@pytest.mark.parametrize("form", ["default", "small"])
def test_the_cards_class_names_come_before_the_files(hub, online, form, limit):
    files = pets(names=NAMES[::-1], readme=card(CONFIGS.replace("default", form), FEATURES))
    hub.repositories[f"me/names-{form}{limit}@main"] = files
    found = online.cells(f"hf://me/names-{form}{limit}", split="train", limit=limit)
    assert (online.classes(), found["label"]) == (NAMES, [0, 1, 2, 0, 1][:limit])


def test_the_cards_order_of_classes_comes_before_the_folders(hub, online):
    files = {f"train/{name}/{number}.jpg": jpeg(number) for number, name in enumerate(NAMES)}
    readme = card(FEATURES.replace("  - {name: text, dtype: string}\n", ""))
    hub.repositories["me/folders@main"] = files | {"README.md": readme}
    assert online.cells("hf://me/folders") == {"image": [jpeg(2), jpeg(0), jpeg(1)], "label": [2, 0, 1]}
    assert online.classes() == NAMES


def test_a_limit_fetches_only_the_first_row_groups(hub, online, offline, tmp_path):
    blobs = [np.random.default_rng(number).bytes(100_000) for number in range(200)]
    data = write_parquet(tmp_path / "a.parquet", {"blob": blobs}, row_group_size=10).read_bytes()
    names = ["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]
    hub.repositories["me/large@main"] = {f"data/{name}.parquet": data for name in names}
    assert online.cells("hf://me/large", split="train", limit=15) == {"blob": blobs[:15]}
    assert hub.fetched.total() < len(data) / 3
    assert offline.cells("hf://me/large", split="train", limit=15) == {"blob": blobs[:15]}
    assert "not in the cache" in offline.ask("hf://me/large", split="train")["error"]
    assert "train, test" in offline.ask("hf://me/large")["error"]


def test_a_limit_of_json_lines(hub, online):
    hub.repositories["me/lines@main"] = {
        f"train-{file}.jsonl": "".join(f'{{"n": {n}, "file": {file}}}\n' for n in range(300)).encode()
        for file in range(4)
    }
    assert online.cells("hf://me/lines", split="train", limit=150)["n"] == list(range(150))
    # datasets reads one piece ahead.
    assert set(hub.fetched) <= {"train-0.jsonl", "train-1.jsonl"}


def test_a_limit_does_not_hide_rows_from_options_that_need_them(hub, online):
    hub.repositories["me/limited@main"] = {
        "train-0.parquet": parquet_of(photos(4)),
        "train-1.parquet": parquet_of(photos(5, start=4)),
    }
    assert online.cells("hf://me/limited", limit=2) == photo_cells([0, 1])
    assert online.cells("hf://me/limited", limit=6) == photo_cells(range(6))
    assert online.cells("hf://me/limited", limit=20) == photo_cells(range(9))
    assert online.cells("hf://me/limited", limit=2, keep_classes=["bird"])["text"] == ["café 2", "café 5"]
    online.cells("hf://me/limited", limit=2, fields=["image", "label=text:class"])
    assert len(online.classes()) == 9


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_limit_of_an_image_folder_keeps_all_its_classes(hub, online, offline, is_zipped):
    files = {f"{name}/{number}.jpg": jpeg(number) for name in ("ant", "bee") for number in range(3)}
    name = f"me/first-{is_zipped}"
    hub.repositories[f"{name}@main"] = {"train.zip": zip_of(files)} if is_zipped else files
    for client in (online, offline):
        assert client.cells(f"hf://{name}", limit=2) == {"image": [jpeg(0), jpeg(1)], "label": [0, 0]}
        assert client.classes() == ["ant", "bee"]
    assert is_zipped or set(hub.fetched) == {"ant/0.jpg", "ant/1.jpg"}


def test_zipped_images(hub, online, offline):
    files = {f"{name}/é {number}.jpg": jpeg(number) for number, name in enumerate(["ant", "bee"])}
    hub.repositories["me/zipped@main"] = {"train.zip": zip_of(files)}
    for client in (online, offline):
        assert client.cells("hf://me/zipped", workers=2) == {"image": [jpeg(0), jpeg(1)], "label": [0, 1]}


@pytest.mark.parametrize("limit", [None, 2])
def test_zipped_images_with_a_table(hub, online, limit):
    files = {"a.jpg": jpeg(0), "b.jpg": jpeg(1), "metadata.csv": "file_name,text\nb.jpg,bee\na.jpg,ant\n"}
    hub.repositories[f"me/table{limit}@main"] = {"train.zip": zip_of(files)}
    found = online.cells(f"hf://me/table{limit}", limit=limit)
    assert found == {"image": [jpeg(1), jpeg(0)], "text": ["bee", "ant"]}
