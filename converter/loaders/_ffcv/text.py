"""Text fields: blanking, and tokens that are stored or made on the way."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import UsageError
from converter.loaders._arguments import checked_share, checked_whole, chosen_fields
from converter.loaders._ffcv.files import Files
from converter.loaders._ffcv.values import Read, Request, reader_of, utf8_reader
from converter.loaders._tokens import encoder, mask_of
from converter.schema import Field

STORED = "stored"


class Texts:
    """Chooses the fields, and reads those that `tokenizer` or `drop_text` bear on."""

    def __init__(
        self, files: Files, names: Any, tokenizer: Any, max_tokens: int | None, drop: float, seed: int
    ):
        self._files, self._seed = files, seed
        self._drop = checked_share("drop_text", drop)
        self._stored = isinstance(tokenizer, str) and tokenizer == STORED
        self._length = None if max_tokens is None else checked_whole("max_tokens", max_tokens, 1)
        if max_tokens is not None and tokenizer is None:
            raise UsageError(
                'max_tokens needs tokenizer=. For tokens from the conversion, give tokenizer="stored".'
            )
        schema = files.schema
        self.fields = chosen_fields(schema, names)
        self._texts = schema.of_type("text")
        if not self._texts and (tokenizer is not None or drop):
            self._texts = schema.of_type("bytes")
        if self._stored and names is None:
            self.fields = [field for field in self.fields if self._text_of(field) is None]
        if tokenizer is not None and not any(field in self._texts for field in self.fields):
            raise self._needs_text("tokenizer")
        if drop and not any(field in self._texts or self._text_of(field) for field in self.fields):
            raise self._needs_text("drop_text")
        self._encode = None
        if tokenizer is not None and not self._stored:
            stored_lengths = (field.shape[0] for field in schema if field.pad_id is not None and field.shape)
            self._encode = encoder(tokenizer, self._length or next(stored_lengths, None))

    def reader(self, field: Field) -> Read | None:
        if field in self._texts:
            return self._stored_tokens(field) if self._stored else self._text(field)
        text = self._text_of(field)
        if text is None or not self._drop:
            return None
        read, part = self._blanked_tokens(text), 0 if field.type == "array" else 1
        return lambda request: read(request)[part]

    def _needs_text(self, argument: str) -> UsageError:
        return UsageError(
            f"{argument} needs a text field, and the fields are {', '.join(map(str, self.fields))}."
        )

    def _text_of(self, field: Field) -> Field | None:
        """The text whose stored ids or length this field holds."""
        holds_tokens = field.pad_id is not None or field.type == "int"
        return next((text for text in self._texts if holds_tokens and text.name == field.follows), None)

    def _dropped(self, request: Request) -> NDArray[np.bool_]:
        return request.chances(self._seed) < self._drop

    def _text(self, field: Field) -> Read:
        stored = reader_of(self._files, field)
        read = stored if field.type == "text" else utf8_reader(stored, field)

        def read_text(request: Request) -> Any:
            dropped = self._dropped(request)
            texts = ["" if blank else text for text, blank in zip(read(request), dropped, strict=True)]
            return (*self._encode(texts), dropped) if self._encode else texts

        return read_text

    def _token_fields(self, text: Field) -> tuple[Field, Field]:
        found = {field.type: field for field in self._files.schema if self._text_of(field) == text}
        if "array" not in found or "int" not in found:
            raise UsageError(
                f"The file lacks the stored ids or length of {text.name!r}. Convert it with --tokenizer, "
                "or give the tokenizer's name here."
            )
        return found["array"], found["int"]

    def _blanked_tokens(self, text: Field) -> Read:
        ids_field, length_field = self._token_fields(text)
        read_ids, read_lengths = (reader_of(self._files, field) for field in (ids_field, length_field))
        blank = ids_field.blank_ids or ()

        def read(request: Request) -> tuple[Any, Any, Any]:
            ids, lengths, dropped = read_ids(request), read_lengths(request), self._dropped(request)
            ids[dropped] = ids_field.pad_id
            ids[dropped, : len(blank)] = blank
            lengths[dropped] = len(blank)
            return ids, lengths, dropped

        return read

    def _stored_tokens(self, text: Field) -> Read:
        (length,) = self._token_fields(text)[0].shape or ()
        if self._length not in (None, length):
            raise UsageError(
                f"{text.name!r} is stored with {length} tokens, not {self._length}. Leave out max_tokens, "
                "or give the tokenizer's name."
            )
        read = self._blanked_tokens(text)

        def read_tokens(request: Request) -> tuple[Any, Any, Any]:
            ids, lengths, dropped = read(request)
            return ids.astype(np.int64), mask_of(lengths, length), dropped

        return read_tokens
