"""Tokenizers of every kind behind one call: texts to padded ids and their mask."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from converter.errors import UsageError
from converter.process.tokens import DEFAULT_MAX_TOKENS, Tokenizer, load_tokenizer

Padded: TypeAlias = tuple[NDArray[np.int64], NDArray[np.int64]]
"""Token ids and attention mask, both (texts, max_tokens)."""
Encode: TypeAlias = Callable[[list[str]], Padded]

_PROBE = ["a cat", "a dog on a lawn", "a bird"]


def encoder(tokenizer: Any, max_tokens: int | None) -> Encode:
    if isinstance(tokenizer, (str, os.PathLike)):
        return _ours(load_tokenizer(tokenizer, max_tokens))
    if hasattr(tokenizer, "pre_tokenizer") and hasattr(tokenizer, "to_str"):  # A tokenizers.Tokenizer.
        return _ours(Tokenizer(copy.deepcopy(tokenizer), {}, "the tokenizer", max_tokens))
    if hasattr(tokenizer, "num_special_tokens_to_add"):
        return _transformers(copy.deepcopy(tokenizer), max_tokens)
    if callable(tokenizer):
        return _function(tokenizer, max_tokens or DEFAULT_MAX_TOKENS)
    raise UsageError(
        f"tokenizer cannot be a {type(tokenizer).__name__}: give a Hugging Face tokenizer, its name or path, "
        'a function from text to ids, or "stored".'
    )


def mask_of(lengths: NDArray[Any], max_tokens: int) -> NDArray[np.int64]:
    return (np.arange(max_tokens) < lengths[:, None]).astype(np.int64)


def _ours(tokenizer: Tokenizer) -> Encode:
    def encode(texts: list[str]) -> Padded:
        ids, lengths, _ = tokenizer.encode(texts)
        return ids.astype(np.int64), mask_of(lengths, tokenizer.max_tokens)

    return encode


def _transformers(tokenizer: Any, max_tokens: int | None) -> Encode:
    """Takes a copy, because a call changes a fast tokenizer's truncation."""
    length = max_tokens or min(int(tokenizer.model_max_length), DEFAULT_MAX_TOKENS)
    special = tokenizer.num_special_tokens_to_add()
    if length <= special:
        raise UsageError(f"max_tokens={length} leaves no room beside {special} special tokens. Give more.")
    pad_id = next((each for each in (tokenizer.pad_token_id, tokenizer.eos_token_id) if each is not None), 0)
    lock = threading.Lock()

    def encode(texts: list[str]) -> Padded:
        with lock:
            rows = tokenizer(texts, truncation=True, max_length=length, padding=False)["input_ids"]
        return _pad(rows, None, length, pad_id, left=tokenizer.padding_side == "left")

    return encode


def _function(function: Callable[[Any], Any], length: int) -> Encode:
    batched = _takes_lists(function)
    pad_id = getattr(function, "pad_token_id", None) or 0
    is_padded = _pads_without_a_mask(function, batched, pad_id)

    def encode(texts: list[str]) -> Padded:
        if batched:
            rows, masks = _ids_and_mask(function(texts))
        else:
            rows, masks = zip(*(_ids_and_mask(function(text)) for text in texts), strict=True)
        ids, mask = _pad(rows, masks, length, pad_id)
        if is_padded:
            mask = np.maximum.accumulate(ids[:, ::-1] != pad_id, axis=1)[:, ::-1].astype(np.int64, order="C")
        return ids, mask

    return encode


def _pads_without_a_mask(function: Callable[[Any], Any], batched: bool, pad_id: int) -> bool:
    """Whether it ends short texts with `pad_id`, as CLIP's does. Other padding cannot be told from text."""
    try:
        if batched:
            rows, mask = _ids_and_mask(function(_PROBE))
        else:
            rows, (mask, *_) = zip(*(_ids_and_mask(function(text)) for text in _PROBE), strict=True)
        short, longer = (np.ravel(row) for row in rows[:2])
        pads = mask is None and len(short) == len(longer) and (short[0] == short[1] or short[-1] == short[-2])
    except Exception:  # Its real errors show with the first text.
        return False
    if pads and not short[-1] == short[-2] == pad_id:
        raise UsageError(
            "The tokenizer function pads its ids and gives no attention_mask, so its padding would count as "
            "text. Return a dict with input_ids and attention_mask, or ids that are not padded."
        )
    return bool(pads)


def _takes_lists(function: Callable[[Any], Any]) -> bool:
    """Whether it is like `clip.tokenize`, which gives a row for each text, or takes one text at a time."""
    try:
        rows, _ = _ids_and_mask(function(_PROBE))
        return len(rows) == len(_PROBE) and all(np.ndim(row) == 1 for row in rows)
    except Exception:  # Whatever it raises for a list, its real errors show with the first text.
        return False


def _ids_and_mask(result: Any) -> tuple[Any, Any]:
    if isinstance(result, Mapping):
        return result["input_ids"], result.get("attention_mask")
    if isinstance(result, list) and result and hasattr(result[0], "ids"):
        return [each.ids for each in result], [each.attention_mask for each in result]
    return getattr(result, "ids", result), getattr(result, "attention_mask", None)


def _pad(rows: Any, masks: Any, length: int, pad_id: int, *, left: bool = False) -> Padded:
    ids = np.full((len(rows), length), pad_id, np.int64)
    mask = np.zeros((len(rows), length), np.int64)
    for position, row in enumerate(rows):
        kept = np.asarray(list(row) if isinstance(row, bytes) else row).ravel()[:length]
        if kept.size and kept.dtype.kind not in "iu":
            raise UsageError(f"The tokenizer gave {kept.dtype} values. It must give whole numbers.")
        span = slice(length - len(kept), length) if left else slice(len(kept))
        given = None if masks is None else masks[position]
        ids[position, span] = kept
        mask[position, span] = 1 if given is None else np.asarray(given).ravel()[:length]
    return ids, mask
