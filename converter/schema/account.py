"""How a folder was read, and which of its files were not."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from converter.errors import quote_names

READING = "reading"
"""In a manifest's `about`: `Account.options`."""


@dataclass(frozen=True)
class Account:
    """The reading of a folder, and the files that it left unread."""

    reading: tuple[str, ...] = ()
    """The command-line words that repeat the reading with no guess."""
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The same as keywords, for a manifest. Empty where the user's options or plain folders say it."""
    is_shown: bool = False
    """Whether it is more than plain class folders, and more than the user typed."""
    unread: tuple[str, ...] = ()
    """The first few of `unread_count` paths, one for each kind of file before any second."""
    unread_count: int = 0

    @classmethod
    def total(cls, accounts: Iterable[Account]) -> Account:
        """Of several SOURCEs or splits.

        Options apply to all SOURCEs, so only one that they share is a reading.
        """
        found = list(dict.fromkeys(accounts))
        if len(found) == 1:
            return found[0]
        shared = found[0] if len({each.reading for each in found}) == 1 else cls()
        unread = tuple(dict.fromkeys(path for each in found for path in each.unread))
        return cls(
            shared.reading, shared.options, shared.is_shown, unread, sum(each.unread_count for each in found)
        )

    @classmethod
    def from_json(cls, plain: Mapping[str, Any]) -> Account:
        """Of what `dataclasses.asdict` gave."""
        return cls(**{**plain, "reading": tuple(plain["reading"]), "unread": tuple(plain["unread"])})

    def summary_lines(self) -> list[tuple[str, str]]:
        lines = [("reading", shlex.join(self.reading))] if self.is_shown else []
        return lines + ([("not read", quote_names(self.unread, self.unread_count))] if self.unread else [])

    def to_json(self) -> dict[str, Any]:
        return {
            "reading": list(self.reading),
            "not_read": list(self.unread),
            "not_read_count": self.unread_count,
        }
