"""Small datasets, models and references for the tests of feature extraction."""

import contextlib
import http.server
import json
import threading
from pathlib import Path

import numpy as np
from PIL import Image

import converter
from tests.support import encode, picture, write_files

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def folder(root, count=6):
    """Two classes of lossless images, landscape and portrait."""
    sizes = [(60, 83), (91, 50), (64, 64)]
    files = {f"{'ab'[n % 2]}/{n}.png": encode(picture(n, *sizes[n % 3]), "PNG") for n in range(count)}
    return write_files(root, files)


def extract(source, dest, model, **options):
    """The report, the vectors and their keys."""
    report = converter.extract_features(source, dest, model, overwrite=True, quiet=True, **options)
    return report, np.load(dest), Path(dest).with_suffix(".keys.txt").read_text("utf-8").splitlines()


def recorded(dest):
    return json.loads(Path(f"{dest}.manifest.json").read_text())["about"]["features"]


def colours(images):
    """A model: the mean of each channel."""
    return images.mean((2, 3))


def imagenet_inputs(root, keys, resize=256, crop=224):
    """The usual evaluation, written out with Pillow."""
    batch = []
    for key in keys:
        image = Image.open(Path(root) / key).convert("RGB")
        width, height = (int(resize * side / min(image.size)) for side in image.size)
        left, top = (width - crop) // 2, (height - crop) // 2
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        batch.append((np.array(image)[top : top + crop, left : left + crop] / 255 - MEAN) / STD)
    return np.array(batch, np.float32).transpose(0, 3, 1, 2).copy()


def cosines(one, other):
    assert one.shape == other.shape
    return (one * other).sum(1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)


def assert_close(vectors, expected):
    """Far closer than the vectors of two different images are."""
    assert vectors.shape == expected.shape
    spread = np.linalg.norm(expected - np.roll(expected, 1, axis=0), axis=1).min()
    assert np.linalg.norm(vectors - expected, axis=1).max() < 0.05 * spread


def processor_of(name):
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(name)


def processed(processor, root, keys):
    images = [Image.open(Path(root) / key).convert("RGB") for key in keys]
    return processor(images=images, return_tensors="pt")["pixel_values"]


@contextlib.contextmanager
def empty_server():
    """The address of a server on loopback that has nothing."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
