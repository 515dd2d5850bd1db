"""The calls to CUDA's streams, with stand-ins. They show which stream is named, not how a GPU behaves."""

import contextlib
import threading

import pytest

from converter.loaders import ffcv

pytestmark = pytest.mark.ffcv


def test_the_callers_stream_waits_for_each_batch_and_holds_all_its_tensors(every_beton, monkeypatch):
    import torch

    current, held, waited = threading.local(), [], []

    class Stream:
        def __init__(self, device=None):
            self.device = torch.device("cpu")

        def wait_stream(self, other):
            waited.append((self, other))

        wait_event = wait_stream

        def record_event(self):
            return ("made on", self)

    @contextlib.contextmanager
    def on(stream):
        current.stream = stream
        yield

    def nested(labels):
        return {"labels": [labels], "stream": current.stream}

    options = {"fields": ["image", "label", "boxes"], "views": [{}, {}], "operations": {"label": nested}}
    loader = ffcv.loader(every_beton, 6, 8, **options)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: current.stream)
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda tensor, stream: held.append((id(tensor), stream))
    )

    current.stream = Stream()
    batches = iter(loader)
    for _ in range(2):
        current.stream = training = Stream()
        held.clear()
        images, labels, boxes = next(batches)
        assert labels["stream"] is not training
        assert waited[-1] == (training, ("made on", labels["stream"]))
        tensors = [*images, *labels["labels"], *boxes[0], *boxes[1]]
        assert held == [(id(tensor), training) for tensor in tensors]
