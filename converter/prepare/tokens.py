"""Token ids for text, through Hugging Face's `tokenizers`."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.errors import UsageError, require
from converter.records import Batch
from converter.schema import Field, Schema

DEFAULT_MAX_TOKENS = 128
"""Unless the tokenizer's model takes fewer, as CLIP's 77."""

_DEFINITION = "tokenizer.json"
_SETTINGS = ("special_tokens_map.json", "tokenizer_config.json")

# A forked child would wait for ever on the thread pool of its parent, and workers fill the cores anyway.
os.register_at_fork(after_in_child=lambda: os.environ.update(TOKENIZERS_PARALLELISM="false"))


class Tokens(NamedTuple):
    ids: NDArray[np.int32]
    """One row for each text, padded on the right."""
    lengths: NDArray[np.int64]
    truncated: int
    """How many texts were cut."""


class Tokenizer:
    """Texts to rows of `max_tokens` ids. Threads and forked processes may share it, and it pickles."""

    def __init__(self, backend: Any, settings: dict[str, Any], name: str, max_tokens: int | None) -> None:
        self.name = name
        self.pad_id = _pad_id(backend, settings)
        longest = settings.get("model_max_length")
        longest = longest if isinstance(longest, int) and longest > 0 else DEFAULT_MAX_TOKENS
        self.max_tokens = max_tokens or min(longest, DEFAULT_MAX_TOKENS)
        backend.no_padding()
        backend.no_truncation()
        self.checksum = xxhash.xxh3_64_hexdigest(backend.to_str().encode())
        self.blank_ids: tuple[int, ...] = tuple(backend.encode("").ids)
        if self.max_tokens <= len(self.blank_ids):
            raise UsageError(
                f"--max-tokens {self.max_tokens} leaves no room for text, because {name} adds "
                f"{len(self.blank_ids)} special tokens. Give a larger number."
            )
        backend.enable_truncation(self.max_tokens)
        self._backend = backend

    def encode(self, texts: Sequence[str]) -> Tokens:
        ids = np.full((len(texts), self.max_tokens), self.pad_id, np.int32)
        lengths = np.zeros(len(texts), np.int64)
        truncated = 0
        for row, encoding in enumerate(self._backend.encode_batch_fast(list(texts))):
            length = lengths[row] = len(encoding)
            ids[row, :length] = encoding.ids
            truncated += length == self.max_tokens and bool(encoding.overflowing)
        return Tokens(ids, lengths, truncated)


def load_tokenizer(name_or_path: str | os.PathLike[str], max_tokens: int | None = None) -> Tokenizer:
    """From a Hub name, a folder that `save_pretrained` wrote, or a tokenizer.json."""
    given = os.fsdecode(name_or_path)
    tokenizers = require("tokenizers", "tokenizers", "--tokenizer")
    path = Path(given)
    try:
        if path.exists():
            name = path.resolve().name
            folder = path if path.is_dir() else path.parent
            files = {each: folder / each for each in (_DEFINITION, *_SETTINGS) if (folder / each).is_file()}
            files |= {} if path.is_dir() else {_DEFINITION: path}
        elif path.is_absolute() or given.startswith(".") or given.endswith(".json"):
            raise FileNotFoundError("there is no such file or folder")
        else:
            name, files = given, _hub_files(given)
        if _DEFINITION not in files:
            raise FileNotFoundError(f"it has no {_DEFINITION}")
        backend = tokenizers.Tokenizer.from_str(files[_DEFINITION].read_text("utf-8-sig"))
        settings: dict[str, Any] = {}
        for each in _SETTINGS:
            settings |= json.loads(files[each].read_bytes()) if each in files else {}
    except Exception as error:  # tokenizers raises plain Exception, and the Hub client many kinds.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UsageError(
            f"Cannot load the tokenizer {given}: {cause}. Give a Hub name such as openai-community/gpt2, a "
            "tokenizer.json, or a folder from AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)."
        ) from error
    return Tokenizer(backend, settings, name, max_tokens)


def _hub_files(name: str) -> dict[str, Path]:
    """The cache comes first, so that the workers of a cluster need no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    files = {}
    for each in (_DEFINITION, *_SETTINGS):
        found = try_to_load_from_cache(name, each)
        if found is None:
            try:
                found = hf_hub_download(name, each)
            except LocalEntryNotFoundError:
                if each == _DEFINITION:
                    raise FileNotFoundError("it is not in the cache, and the Hub did not give it") from None
            except EntryNotFoundError:
                continue
        if isinstance(found, str):
            files[each] = Path(found)
    return files


def _pad_id(backend: Any, settings: dict[str, Any]) -> int:
    """The pad token, else the end-of-text token as is the custom with GPT-2, else 0."""
    padding = (backend.padding or {}).get("pad_token")
    ending = settings.get("eos_token")
    for token in (settings.get("pad_token"), padding, "[PAD]", "<pad>", ending, "<|endoftext|>", "</s>"):
        text = token.get("content") if isinstance(token, dict) else token
        if isinstance(text, str) and (number := backend.token_to_id(text)) is not None:
            return int(number)
    return 0


class TokenPreparer:
    """Adds `F_ids` and `F_len` after each text field `F`, in place of any from an earlier conversion."""

    def __init__(self, schema: Schema, name_or_path: str, max_tokens: int | None) -> None:
        self._texts = [field.name for field in schema.of_type("text")]
        if not self._texts:
            raise UsageError(f"--tokenizer needs a text field, and the fields are {schema}. Leave it out.")
        tokenizer = self._tokenizer = load_tokenizer(name_or_path, max_tokens)
        text_of = {f"{text}_{suffix}": text for text in self._texts for suffix in ("ids", "len")}
        fields = []
        for field in schema:
            if field.name not in text_of:
                fields += [field, *(self._token_fields(field.name) if field.type == "text" else ())]
            elif field.follows != text_of[field.name]:
                raise UsageError(
                    f"--tokenizer adds the field {field.name!r}, which the source already has. "
                    "Rename it or leave it out with --field."
                )
        self.schema = Schema(fields)
        self.about = {
            "name": tokenizer.name,
            "checksum": tokenizer.checksum,
            "max_tokens": tokenizer.max_tokens,
        }

    def _token_fields(self, text: str) -> tuple[Field, Field]:
        tokenizer = self._tokenizer
        marks: dict[str, Any] = {"pad_id": tokenizer.pad_id, "blank_ids": tokenizer.blank_ids}
        ids = Field(f"{text}_ids", "array", "int32", (tokenizer.max_tokens,), follows=text, **marks)
        return ids, Field(f"{text}_len", "int", follows=text)

    def __call__(self, batch: Batch) -> tuple[Batch, int]:
        """The batch with its tokens, and how many texts were cut."""
        columns = dict(batch.columns)
        truncated = 0
        for text in self._texts:
            tokens = self._tokenizer.encode(list(columns[text]))
            columns[f"{text}_ids"], columns[f"{text}_len"] = tokens.ids, tokens.lengths
            truncated += tokens.truncated
        return Batch(batch.keys, {name: columns[name] for name in self.schema.names}), truncated
