"""Text fields: one of several captions, blanking, and tokens that are stored or made on the way."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.samples import Samples, undecoded
from converter.errors import SampleError, UsageError
from converter.loaders._arguments import Arguments, checked_share, checked_whole, chosen_fields
from converter.loaders._batch import StoredBatch
from converter.loaders._random import BLANK_DRAW, CAPTION_DRAW, Draws
from converter.loaders._tokens import Encode, encoder, mask_of
from converter.schema.fields import Field

_LOOKED_AT = 32
"""How many samples show whether a JSON field holds captions."""


class Texts:
    """Chooses the fields, and reads those that `tokenizer` or `drop_text` bear on."""

    def __init__(self, data: Samples, arguments: Arguments) -> None:
        tokenizer, max_tokens = arguments.tokenizer, arguments.max_tokens
        self._schema = schema = data.schema
        self._seed = checked_whole("seed", arguments.seed, 0)
        self._drop = checked_share("drop_text", arguments.drop_text)
        self._uses_stored = isinstance(tokenizer, str) and tokenizer == "stored"
        self._tokenizer = None if self._uses_stored else tokenizer
        self._length = None if max_tokens is None else checked_whole("max_tokens", max_tokens, 1)
        if max_tokens is not None and tokenizer is None:
            raise UsageError(
                'max_tokens needs tokenizer=. For tokens from the conversion, give tokenizer="stored".'
            )
        self.fields = chosen_fields(schema, arguments.fields)
        self.texts: list[Field] = []
        if tokenizer is not None or self._drop:
            # FFCV's own writer has no text type, and holds text in bytes fields.
            self.texts = schema.of_type("text") or schema.of_type("bytes")
            if not any(field in self.texts or self._text_of(field) for field in self.fields):
                self.texts = [field for field in self.fields if _holds_captions(data, field)]
            if not self.texts or (tokenizer is not None and not set(self.texts) & set(self.fields)):
                raise UsageError(
                    f"{'drop_text' if tokenizer is None else 'tokenizer'} needs a text field or a list of "
                    f"captions, and the fields are {', '.join(map(str, self.fields))}."
                )
        if self._uses_stored and arguments.fields is None:
            self.fields = [field for field in self.fields if self._text_of(field) is None]
        self._stored = {text.name: self._stored_tokens(text) for text in self._texts_with_stored_tokens()}
        self._encode = self._encoder()

    @property
    def is_random(self) -> bool:
        return 0 < self._drop < 1 or any(text.type == "json" for text in self.texts)

    def token_fields(self) -> list[Field]:
        """The stored ids and lengths that are read."""
        return [field for pair in self._stored.values() for field in pair]

    def column(self, batch: StoredBatch, field: Field) -> Any:
        if field in self.texts and self._uses_stored:
            ids, lengths, dropped = self._blanked_tokens(batch, field)
            return ids.astype(np.int64), mask_of(lengths, ids.shape[1]), dropped
        if field in self.texts:
            dropped, stored = self._dropped(batch), self._strings(batch, field)
            texts = ["" if blank else text for text, blank in zip(stored, dropped, strict=True)]
            return (*self._encode(texts), dropped) if self._encode else texts
        if self._drop and (text := self._text_of(field)):
            ids, lengths, _ = self._blanked_tokens(batch, text)
            return ids if field.type == "array" else lengths
        return batch.values(field)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_encode": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._encode = self._encoder()

    def _encoder(self) -> Encode | None:
        if self._tokenizer is None:
            return None
        lengths = (field.shape[0] for field in self._schema if field.pad_id is not None and field.shape)
        return encoder(self._tokenizer, self._length or next(lengths, None))

    def _text_of(self, field: Field) -> Field | None:
        """The text whose stored ids or length this field holds."""
        holds_tokens = field.pad_id is not None or field.type == "int"
        return next((text for text in self.texts if holds_tokens and text.name == field.follows), None)

    def _texts_with_stored_tokens(self) -> list[Field]:
        texts = [text for field in self.fields if self._drop and (text := self._text_of(field))]
        return texts + [field for field in self.fields if self._uses_stored and field in self.texts]

    def _stored_tokens(self, text: Field) -> tuple[Field, Field]:
        found = {field.type: field for field in self._schema if self._text_of(field) == text}
        if "array" not in found or "int" not in found:
            raise UsageError(
                f"The file lacks the stored ids or length of {text.name!r}. Convert it with --tokenizer, "
                "or give the tokenizer's name here."
            )
        (length,) = found["array"].shape or ()
        if self._uses_stored and self._length not in (None, length):
            raise UsageError(
                f"{text.name!r} is stored with {length} tokens, not {self._length}. Leave out max_tokens, "
                "or give the tokenizer's name."
            )
        return found["array"], found["int"]

    def _dropped(self, batch: StoredBatch) -> NDArray[np.bool_]:
        return batch.draws.uniform(self._seed, BLANK_DRAW) < self._drop

    def _blanked_tokens(self, batch: StoredBatch, text: Field) -> tuple[Any, Any, Any]:
        ids_field, length_field = self._stored[text.name]
        ids, lengths = np.array(batch.values(ids_field)), np.array(batch.values(length_field))
        dropped, blank = self._dropped(batch), ids_field.blank_ids or ()
        ids[dropped] = ids_field.pad_id
        ids[dropped, : len(blank)] = blank
        lengths[dropped] = len(blank)
        return ids, lengths, dropped

    def _strings(self, batch: StoredBatch, field: Field) -> list[str]:
        values = batch.values(field)
        if field.type == "bytes":
            return batch.map(field, _decoded, values)
        if field.type == "json":
            # Each sample starts at a caption of its own and then takes them in turn, so that none is missed.
            starts = Draws.of(batch.indices, 0).uniform(self._seed, CAPTION_DRAW) * 2**32
            return batch.map(field, _caption, values, (starts.astype(np.int64) + batch.draws.epochs).tolist())
        return list(values)


def _holds_captions(data: Samples, field: Field) -> bool:
    if field.type != "json" or field.follows:
        return False
    first = undecoded(data, [field]).read(list(range(min(len(data), _LOOKED_AT))))
    values = [sample[field.name] for sample in first]
    return any(values) and all(map(_is_list_of_strings, values))


def _is_list_of_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _caption(captions: Any, turn: int) -> str:
    if not _is_list_of_strings(captions):
        raise SampleError(
            "it is not a list of strings", "Leave the field out with fields=, unless it holds captions."
        )
    return str(captions[turn % len(captions)]) if captions else ""


def _decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        remedy = "Leave the field out with fields=, unless it holds text."
        raise SampleError(f"it is not UTF-8 text ({error})", remedy) from None
