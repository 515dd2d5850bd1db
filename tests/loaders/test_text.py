"""Lists of captions, tokens and blanking, in all three loaders."""

import numpy as np
import pytest

from converter import SampleError
from tests.loaders.data import BERT, convert
from tests.loaders.each import KINDS, Loading

pytestmark = pytest.mark.parametrize("kind", KINDS)
CAPTIONS = [["a", "b", "c"], ["d"], [], ["e", "f"], *[["g", "h", "i"]] * 40]


def write(folder, captions):
    rows = [{"n": n, "captions": each, "tags": {"n": n}} for n, each in enumerate(captions)]
    return convert(rows, folder / "a.beton", schema={"captions": "json", "tags": "json"})


def test_each_epoch_takes_one_caption_and_misses_none(kind, tmp_path):
    path = write(tmp_path, CAPTIONS)
    loading = Loading(kind, path, 64, tokenizer=str.encode, max_tokens=2)
    epochs = []
    for epoch in range(3):
        ((_, (ids, mask, dropped), tags),) = loading.batches(epoch)
        assert (mask[:, 0] == (ids[:, 0] > 0)).all()
        assert (dropped.any(), tags[1]) == (False, {"n": 1})
        epochs.append([bytes(row.tolist()).decode().strip("\0") for row in ids])
    assert [sorted(set(taken) - {""}) for taken in zip(*epochs, strict=True)] == CAPTIONS
    assert set(epochs[0][4:]) == {"g", "h", "i"}

    blanked = [text for _, text, _ in Loading(kind, path, drop_text=0.5).samples()]
    assert all(text in ("", kept) for text, kept in zip(blanked, epochs[0], strict=True))
    assert 12 < blanked.count("") < 32
    assert [each for _, each, _ in Loading(kind, path).samples()] == CAPTIONS


def test_a_sample_that_is_no_list_of_captions_is_named(kind, tmp_path):
    loading = Loading(kind, write(tmp_path, [*CAPTIONS, [1]]), drop_text=0.1)
    with pytest.raises(SampleError, match="'44': field 'captions': it is not a list of strings"):
        loading.batches()


@pytest.mark.needs("tokenizers")
def test_stored_tokens_equal_those_made_on_the_way(kind, tmp_path):
    rows = [{"n": n, "text": "a cat " * n} for n in range(8)]
    path = convert(rows, tmp_path / "a.beton", tokenizer=BERT, max_tokens=6)
    stored, made = (
        Loading(kind, path, 8, fields=["n", "text"], tokenizer=each, drop_text=0.4).batches()[0][1]
        for each in ("stored", BERT)
    )
    assert all(map(np.array_equal, stored, made))
    ids, _, dropped = stored
    assert 0 < dropped.sum() < 8
    assert ids[dropped].tolist() == [[101, 102, 0, 0, 0, 0]] * dropped.sum()
