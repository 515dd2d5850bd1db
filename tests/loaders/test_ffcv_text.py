"""Captions, tokens and blanking in FFCV, against what `transformers` makes of the same text."""

import numpy as np
import pytest

import converter
from converter.loaders import ffcv
from tests.loaders.data import BERT, CAPTIONS, GPT2, write_every_type

pytestmark = [pytest.mark.ffcv, pytest.mark.needs("transformers")]


@pytest.fixture(scope="module", params=[BERT, GPT2])
def real(request, tmp_path_factory):
    """A tokenizer's name, a file with its tokens, and the ids and mask that a text should get."""
    from transformers import AutoTokenizer

    judge = AutoTokenizer.from_pretrained(request.param)
    judge.pad_token = judge.pad_token or judge.eos_token
    encoded = judge(CAPTIONS, padding="max_length", truncation=True, max_length=12)
    expected = dict(
        zip(CAPTIONS, zip(encoded["input_ids"], encoded["attention_mask"], strict=True), strict=True)
    )
    path = tmp_path_factory.mktemp("tokens") / "tokens.beton"
    return request.param, write_every_type(path, tokenizer=request.param, max_tokens=12), expected


def epoch(loader):
    """(ids, mask, dropped) for each sample."""
    return [row for (item,) in loader for row in zip(*(part.tolist() for part in item), strict=True)]


@pytest.mark.parametrize("kind", ["name", "folder", "object", "backend", "stored"])
def test_tokens_and_blanks(real, kind, tmp_path):
    from transformers import AutoTokenizer

    name, path, expected = real
    tokenizer = name if kind == "name" else "stored"
    if kind in ("folder", "object", "backend"):
        loaded = AutoTokenizer.from_pretrained(name)
        tokenizer = {"folder": tmp_path, "object": loaded, "backend": loaded.backend_tokenizer}[kind]
        if kind == "folder":
            loaded.save_pretrained(tmp_path)
    loader = ffcv.loader(path, 4, fields=["text"], tokenizer=tokenizer, max_tokens=12, drop_text=0.4)
    flags = []
    for _ in range(3):
        rows = epoch(loader)
        for text, (ids, mask, dropped) in zip(CAPTIONS, rows, strict=True):
            assert (ids, mask) == expected["" if dropped else text]
        flags.append(tuple(dropped for _, _, dropped in rows))
    assert len(set(flags)) == 3
    if kind == "object":
        assert loaded.backend_tokenizer.truncation is None
        assert (loaded.pad_token is None) == (name == GPT2)


def test_stored_fields_are_blanked_with_their_text(real):
    _, path, expected = real
    loader = ffcv.loader(path, 4, fields=["text", "text_ids", "text_len"], drop_text=0.5)
    rows = [
        row
        for texts, ids, lengths in loader
        for row in zip(texts, ids.tolist(), lengths.tolist(), strict=True)
    ]
    for original, (text, ids, length) in zip(CAPTIONS, rows, strict=True):
        assert text in (original, "")
        assert (ids, length) == (expected[text][0], sum(expected[text][1]))
    assert 2 < sum(text == "" for text, _, _ in rows) < 10


def test_a_slow_tokenizer_that_pads_on_the_left(every_beton):
    from transformers import ByT5Tokenizer

    slow = ByT5Tokenizer(padding_side="left")
    assert not slow.is_fast
    expected = slow(CAPTIONS, padding="max_length", truncation=True, max_length=9)
    ids, masks, _ = zip(
        *epoch(ffcv.loader(every_beton, 4, fields=["text"], tokenizer=slow, max_tokens=9)), strict=True
    )
    assert (list(ids), list(masks)) == (expected["input_ids"], expected["attention_mask"])


@pytest.mark.parametrize(
    "function",
    [
        str.encode,
        lambda text: list(text.encode()),
        lambda texts: [list(text.encode()) for text in texts],
        lambda texts: {"input_ids": [np.array(list(text.encode()), int) for text in texts]},
    ],
)
def test_functions_of_one_text_or_of_many(every_beton, function):
    rows = epoch(ffcv.loader(every_beton, 3, fields=["text"], tokenizer=function, max_tokens=8))
    for text, (ids, mask, dropped) in zip(CAPTIONS, rows, strict=True):
        kept = list(text.encode()[:8])
        assert (ids, mask, dropped) == (
            kept + [0] * (8 - len(kept)),
            [1] * len(kept) + [0] * (8 - len(kept)),
            False,
        )


def test_the_share_of_blanks(tmp_path):
    converter.convert([{"text": "a"}] * 4000, tmp_path / "a.beton", workers=1, quiet=True)

    def blanks(share, seed=0):
        loader = ffcv.loader(tmp_path / "a.beton", 512, drop_text=share, seed=seed)
        return np.array([[text == "" for (texts,) in loader for text in texts] for _ in range(2)])

    first, second = tenth = blanks(0.1)
    assert abs(tenth.mean() - 0.1) < 0.012
    assert abs((first & second).mean() - 0.01) < 0.006
    assert (blanks(0.1) == tenth).all()
    assert abs((blanks(0.1, seed=1)[0] & second).mean() - 0.01) < 0.006
    assert not blanks(0).any()
    assert blanks(1).all()


def test_padding_without_a_mask_is_masked_or_refused(every_beton):
    def masks(function):
        ((tokens,),) = ffcv.loader(every_beton, 3, fields=["text"], indices=[5, 1, 7], tokenizer=function)
        return tokens[1].sum(1).tolist()

    assert masks(lambda text: list(text.encode().ljust(20, b"\0"))) == masks(str.encode) == [5, 0, 1]
    for function in (lambda text: text.encode().rjust(20, b"\0"), lambda text: text.encode().ljust(20)):
        with pytest.raises(converter.UsageError, match="padding would count as text"):
            masks(lambda text, function=function: list(function(text)))
