"""The `.idx` beside a `.rec`: what it says, and how far it can be believed.

An index that lists all records, or a choice of them, gives the samples and their order, as in Gluon. One that
lists only the first records is taken for stale. It is ignored with a warning, as is one that points between
records, repeats one or cannot be parsed. Records that it lists past the end of a cut `.rec` are bad samples.

CRLF, a byte order mark, UTF-16, blank lines, a title row and other separators change nothing here. MXNet
fails on most of those, so `verify` reports them.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from converter.errors import DataError, printable
from converter.readers.recordio.scan import Records
from converter.schema.batches import Indices
from converter.storage.text import decode_text

_LINE = re.compile(r"""["']?(.*?)["']?(?:\s*[\t,;|]\s*|\s)["']?([0-9]{1,18})(?:\.0+)?["']?[\s,;]*""")
_PLAIN_LINE = re.compile(rb"[ -~]+\t *[0-9]+[ \t]*")
_LONGEST_LINE = 4096


class IdxFile(NamedTuple):
    offsets: Indices
    keys: Indices | None
    """None unless all are whole numbers."""
    plain: bool
    """Whether MXNet can read the file as it is saved."""


@dataclass
class Selection:
    """The records to read, by their number in the file."""

    order: Indices
    keys: Indices | None = None
    """The key that the index gives each of them."""
    missing: int = 0
    """How many more records the index lists past the end of the file. Their numbers are in `order`."""
    complaint: str | None = None
    is_fault: bool = False
    """Whether the complaint is of something that makes Gluon fail or misread."""


def parse_index(data: bytes, location: str) -> IdxFile:
    if (numbers := _plain_numbers(data.replace(b"\r\n", b"\n"))) is not None:
        return IdxFile(numbers[1::2], numbers[::2], True)
    keys, offsets = [], []
    for number, line in enumerate(decode_text(data, location, "latin1").splitlines(), 1):
        if not line.strip(' \t,;"\x1a'):
            continue
        match = _LINE.fullmatch(" ".join(line.split())) if len(line) <= _LONGEST_LINE else None
        if match:
            keys.append(match[1].strip())
            offsets.append(int(match[2]))
        elif offsets or not is_title(number, line):
            raise DataError(f"line {number} is not a key and an offset: '{printable(line[:40])}'")
    whole = all(re.fullmatch("-?[0-9]{1,18}", key) for key in keys)
    plain = all(map(_PLAIN_LINE.fullmatch, data.splitlines()))
    return IdxFile(
        np.array(offsets, np.int64), np.array(list(map(int, keys)), np.int64) if whole else None, plain
    )


def is_title(number: int, line: str) -> bool:
    """Whether a line above the first entry may be a heading that a spreadsheet left."""
    return number <= 5 and not re.match(r"\W*\d", line)


def _plain_numbers(data: bytes) -> Indices | None:
    """All numbers of a file that is exactly lines of `digits<TAB>digits`, without a loop over them."""
    codes = np.frombuffer(data, np.uint8)
    breaks = np.flatnonzero((codes < ord("0")) | (codes > ord("9")))
    if not data.endswith(b"\n") or codes[breaks].tobytes() != b"\t\n" * (len(breaks) // 2):
        return None
    digits = np.diff(breaks, prepend=-1) - 1
    return np.fromstring(data, np.int64, sep=" ") if 1 <= digits.min() <= digits.max() <= 18 else None


def repeats(numbers: Indices) -> bool:
    return not np.diff(np.sort(numbers)).all()


def select(records: Records, index: IdxFile | None, location: str) -> Selection:
    """Follow an index that points only at records, as Gluon does. Otherwise read the file in order."""
    starts, size = records.starts, int(records.ends[-1])
    everything = np.arange(len(starts), dtype=np.int64)
    if index is None:
        return Selection(everything)

    def ignored(cause: str) -> Selection:
        complaint = (
            f"{location} {cause}. It is ignored, and all records are read in order. Delete or replace it."
        )
        return Selection(everything, complaint=complaint, is_fault=True)

    offsets = index.offsets
    if repeats(offsets):
        return ignored("lists a record twice")
    order = np.searchsorted(starts, offsets).astype(np.int64)
    beyond = offsets >= size
    astray = ~beyond & (starts[np.minimum(order, len(starts) - 1)] != offsets)
    if astray.any():
        return ignored(f"is wrong or stale: no record starts at its offset {offsets[astray][0]:,}")
    missing = int(beyond.sum())
    if missing:
        # A cut file ends inside a record, or just where the index has the next one start.
        if len(offsets) - missing < len(starts) or (records.sound[-1] and size not in offsets):
            return ignored(
                f"is wrong or stale: its offset {offsets[beyond][0]:,} is past the end of the .rec"
            )
        order[beyond] = len(starts) + np.argsort(np.argsort(offsets[beyond]))
    elif len(order) < len(starts) and (order == everything[: len(order)]).all():
        return ignored(
            f"is stale or cut short: it lists only the first {len(order):,} of {len(starts):,} records"
        )
    selection = Selection(order, index.keys, missing)
    if index.keys is not None and repeats(index.keys):
        selection.keys, selection.is_fault = None, True
        selection.complaint = (
            f"{location} gives several records the same key, so Gluon reads one in place of the others. "
            "Here each is read. Converting the file gives it a sound index."
        )
    elif len(order) < len(starts):
        selection.complaint = (
            f"{location} lists {len(order):,} of the {len(starts):,} records. As in Gluon, only those are "
            "read. To read them all, move it away."
        )
    return selection
