"""`--download` beside img2dataset, from a server on loopback that answers late."""

import asyncio
import os
import socket
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.conversions import Results
from benchmarks.inputs import jpegs_in
from benchmarks.timing import Bench, timed
from scripts.dev import install

DELAY = 0.1
_THREADS = (32, 256)
"""For each of img2dataset's processes: few, and its default."""


@contextmanager
def _serving(files: list[Path]) -> Iterator[str]:
    from aiohttp import web

    async def answer(request: web.BaseRequest) -> web.Response:
        await asyncio.sleep(DELAY)
        return web.Response(body=files[int(Path(request.path).stem)].read_bytes(), content_type="image/jpeg")

    async def serve() -> None:
        async with await asyncio.get_running_loop().create_server(
            web.Server(answer), sock=port, backlog=2048
        ):
            await asyncio.to_thread(ending.wait)

    port, ending = socket.create_server(("127.0.0.1", 0), backlog=2048), threading.Event()
    threading.Thread(target=asyncio.run, args=(serve(),)).start()
    try:
        yield f"http://127.0.0.1:{port.getsockname()[1]}"
    finally:
        ending.set()


def _img2dataset(bench: Bench, table: Path, rows: int, threads: int) -> list[Any]:
    """It has an environment of its own, since its OpenCV clashes with FFCV's."""
    environment = bench.inputs.work / "img2dataset"
    install(environment, ["img2dataset==1.47.0"])
    flags = {
        "input_format": "tsv",
        "caption_col": "caption",
        "output_format": "webdataset",
        "output_folder": bench.out / "peer",
        "image_size": 256,
        "resize_mode": "keep_ratio_largest",
        "resize_only_if_bigger": True,
        "encode_quality": 90,
        "compute_hash": None,
        "extract_exif": False,
        "enable_wandb": False,
        "processes_count": bench.workers,
        "thread_count": threads,
        "number_sample_per_shard": -(-rows // bench.workers),
    }
    return [environment / "bin/img2dataset", table, *(f"--{name}={value}" for name, value in flags.items())]


def _images_in(folder: Path) -> int:
    count = 0
    for path in folder.rglob("*.tar"):
        with tarfile.open(path) as tar:
            count += sum(name.endswith(".jpg") for name in tar.getnames())
    return count


def download(bench: Bench) -> Results:
    os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", WANDB_MODE="disabled", no_proxy="127.0.0.1")
    files, table = jpegs_in(bench.inputs.web), bench.inputs.work / "urls.tsv"
    flags = ["--download", "--allow-private-urls", "--max-side", "256"]
    commands = {"converter": bench.convert(table, "a.tar", *flags)}
    commands |= {f"img2dataset, {n} threads": _img2dataset(bench, table, len(files), n) for n in _THREADS}
    with _serving(files) as server:
        table.write_text(
            "url\tcaption\n" + "".join(f"{server}/{n}.jpg\tImage {n}\n" for n in range(len(files)))
        )
        memory = {}
        for name, command in commands.items():
            memory[name] = bench.peak_memory(command)
            if (stored := _images_in(bench.out)) != len(files):
                raise RuntimeError(f"{name} stored {stored:,} of {len(files):,} images")
        runs = bench.alternate({name: timed(command) for name, command in commands.items()})
    return {name: run | {"memory": memory[name]} for name, run in runs.items()}
