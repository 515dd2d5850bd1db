"""Token ids for text, through Hugging Face's `tokenizers`."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.errors import UsageError, require
from converter.schema.batches import Batch
from converter.schema.fields import Field, Schema

DEFAULT_MAX_TOKENS = 128
"""Unless the tokenizer's model takes fewer, as CLIP's 77."""

_PROBE = "a cat 1"
_DEFINITION = "tokenizer.json"
_SETTINGS = ("special_tokens_map.json", "tokenizer_config.json")

# Before tokenizers 1.0 a forked child could wait for ever on the thread pool of its parent.
os.register_at_fork(after_in_child=lambda: os.environ.update(TOKENIZERS_PARALLELISM="false"))


class Tokens(NamedTuple):
    ids: NDArray[np.int32]
    """One row for each text, padded on the right."""
    lengths: NDArray[np.int64]
    truncated: int
    """How many texts were cut."""


class Tokenizer:
    """Texts to rows of `max_tokens` ids. Threads and forked processes may share it, and it pickles."""

    checksum: str | None = None
    """Of the tokenizer.json that it was loaded from."""

    def __init__(self, backend: Any, settings: dict[str, Any], name: str, max_tokens: int | None) -> None:
        """`backend` is from the `tokenizers` library. Its own padding and truncation are turned off."""
        self.name = name
        longest = settings.get("model_max_length")
        longest = longest if isinstance(longest, int) and longest > 0 else DEFAULT_MAX_TOKENS
        self.max_tokens = max_tokens or min(longest, DEFAULT_MAX_TOKENS)
        padding = getattr(backend, "padding", None)
        pad_token = (
            padding.get("pad_token") if isinstance(padding, dict) else getattr(padding, "pad_token", None)
        )
        if hasattr(backend, "no_padding"):
            backend.no_padding()
            backend.no_truncation()
        self._backend = backend.compile() if hasattr(backend, "compile") else backend
        self.pad_id = _pad_id(self._backend, settings, pad_token)
        blank, marked = self._ids(["", _PROBE])
        (bare,) = self._ids([_PROBE], add_special_tokens=False)
        self.blank_ids: tuple[int, ...] = tuple(blank)
        self._closing = next(
            (blank[at:] for at in range(len(blank)) if marked == blank[:at] + bare + blank[at:]), []
        )
        if self.max_tokens <= len(blank):
            raise UsageError(
                f"--max-tokens {self.max_tokens} leaves no room for text, because {name} adds "
                f"{len(blank)} special tokens. Give a larger number."
            )

    def _ids(self, texts: list[str], **options: Any) -> list[list[int]]:
        if hasattr(self._backend, "encode_batch_fast"):
            # tokenizers before 1.0, the only ones that transformers 5 accepts.
            encodings = self._backend.encode_batch_fast(texts, **options)
        else:
            encodings = self._backend.encode_batch(texts, padding=None, truncation=None, **options)
        return [encoding.ids for encoding in encodings]

    def encode(self, texts: Sequence[str]) -> Tokens:
        most = self.max_tokens
        ids = np.full((len(texts), most), self.pad_id, np.int32)
        lengths = np.zeros(len(texts), np.int64)
        truncated = 0
        # A long text is slow and takes much memory, so it is tried by its beginning. That stands if the
        # cut lies well past the tokens that are kept.
        enough = 1024 + 16 * most
        for row, found in enumerate(self._ids([text[:enough] for text in texts])):
            if len(texts[row]) > enough and len(found) < 2 * most + 32:
                (found,) = self._ids([texts[row]])
            if len(found) > most:
                found = found[: most - len(self._closing)] + self._closing
                truncated += 1
            lengths[row] = len(found)
            ids[row, : len(found)] = found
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
        definition = files[_DEFINITION].read_text("utf-8-sig")
        settings: dict[str, Any] = {}
        for each in _SETTINGS:
            settings |= json.loads(files[each].read_bytes()) if each in files else {}
        tokenizer = Tokenizer(tokenizers.Tokenizer.from_str(definition), settings, name, max_tokens)
    except UsageError:
        raise
    except Exception as error:  # tokenizers raises plain Exception, and the Hub client many kinds.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UsageError(
            f"Cannot load the tokenizer {given}: {cause}. Give a Hub name such as openai-community/gpt2, a "
            "tokenizer.json, or a folder from AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)."
        ) from error
    tokenizer.checksum = xxhash.xxh3_64_hexdigest(definition.encode())
    return tokenizer


def _hub_files(name: str) -> dict[str, Path]:
    """The cache comes first, so that the workers of a cluster need no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    files = {}
    running = threading.enumerate()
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
    # A download's progress bar leaves a thread behind, and a process with threads cannot fork its workers.
    for thread in threading.enumerate():
        if thread not in running and type(thread).__name__ == "TMonitor":
            cast(Any, thread).exit()
    return files


def _pad_id(backend: Any, settings: dict[str, Any], padding: str | None) -> int:
    """The pad token, else the end-of-text token as is the custom with GPT-2, else 0."""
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
