"""Feature extraction beside the model's bare forward pass and the loop that people write by hand."""

from __future__ import annotations

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import converter

MODEL = "microsoft/resnet-50"
_OUR_BATCH = 4
_PLAIN_BATCH = 16


def measure(
    web: Path, camera: Path, scratch: Path, workers: int, repeats: int, web_images: int, camera_images: int
) -> dict[str, Any]:
    """Images a second on each set, as medians of alternating runs on `workers` cores.

    `whole_run` is one call of `extract_features`, with loading the model; `without_loading` is the same
    call less a call that loads the model and stops after one image. `bare_forward` takes ready tensors, and
    is the quicker of our batches (channels last) and the plain loop's. `plain_loop` opens files with Pillow
    and calls the model's processor; its model is loaded already. Importing torch is in none of them.
    """
    import torch
    from transformers import AutoModel
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    torch.set_num_threads(workers)
    model, processor = AutoModel.from_pretrained(MODEL), AutoImageProcessor.from_pretrained(MODEL)
    results: dict[str, Any] = {"model": MODEL, "workers": workers, "repeats": repeats}
    for name, folder, count in (("web", web, web_images), ("camera", camera, camera_images)):
        with torch.inference_mode():
            results[name] = _compare(
                model, processor, folder, count, scratch / f"{name}.npy", workers, repeats
            )
    return results


def _compare(
    model: Any, processor: Any, folder: Path, count: int, dest: Path, workers: int, repeats: int
) -> dict[str, float]:
    import torch
    from PIL import Image

    data = converter.open(folder, limit=count)
    files = [folder / data.key(row) for row in range(len(data))]

    def extract(limit: int) -> None:
        converter.extract_features(
            folder, dest, MODEL, limit=limit, workers=workers, device="cpu", overwrite=True, quiet=True
        )

    def tensors(start: int) -> Any:
        images = [Image.open(file).convert("RGB") for file in files[start : start + _PLAIN_BATCH]]
        return processor(images=images, return_tensors="pt")["pixel_values"]

    def plain_loop() -> None:
        for start in range(0, len(files), _PLAIN_BATCH):
            model(pixel_values=tensors(start))

    def bare_forward(batch: Any) -> None:
        for start in range(0, len(files), len(batch)):
            model(pixel_values=batch[: len(files) - start])

    plain = tensors(0).contiguous()
    ours = plain[:_OUR_BATCH].contiguous(memory_format=torch.channels_last)
    for batch in (plain, ours):
        model(pixel_values=batch)
    extract(1)
    jobs: dict[str, Callable[[], None]] = {
        "one_image": lambda: extract(1),
        "whole_run": lambda: extract(count),
        "plain_loop": plain_loop,
        "bare_plain": lambda: bare_forward(plain),
        "bare_ours": lambda: bare_forward(ours),
    }
    times = defaultdict(list)
    for _ in range(repeats):
        for name, job in jobs.items():
            started = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - started)
    seconds = {name: statistics.median(each) for name, each in times.items()}

    working = seconds["whole_run"] - seconds["one_image"]
    rates = {
        "whole_run": len(files) / seconds["whole_run"],
        "without_loading": (len(files) - 1) / working if working > 0 else math.nan,
        "bare_forward": len(files) / min(seconds["bare_plain"], seconds["bare_ours"]),
        "plain_loop": len(files) / seconds["plain_loop"],
    }
    return {
        "images": len(files),
        "loading_seconds": seconds["one_image"],
        **rates,
        "share_of_bare_forward": rates["whole_run"] / rates["bare_forward"],
        "share_of_bare_forward_without_loading": rates["without_loading"] / rates["bare_forward"],
        "times_plain_loop_without_loading": rates["without_loading"] / rates["plain_loop"],
        "times_plain_loop": rates["whole_run"] / rates["plain_loop"],
    }
