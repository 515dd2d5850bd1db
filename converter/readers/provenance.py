"""All that travels with a source, beside its samples."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from converter.schema.account import Account
from converter.schema.decisions import Decision
from converter.schema.manifest import Manifest
from converter.schema.mask_classes import MaskClasses

Value = TypeVar("Value")


@dataclass(frozen=True)
class Provenance:
    """Where a source's samples come from, and what was found as it was opened."""

    fingerprint: str | None = None
    """Changes when the content does, and not when it is moved. None if that cannot be known."""
    manifest: Manifest | None = None
    """Of a file that converter wrote."""
    paths: Sequence[str] = ()
    """The files and folders that it reads, so that no output replaces one of them."""
    warnings: Sequence[str] = ()
    decisions: Sequence[Decision] = ()
    ignored_files: int = 0
    """Files that were passed over as no data."""
    account: Account = Account()  # noqa: RUF009
    mask_classes: MaskClasses | None = None
    """The table of its masks' colours or values, where that lies within the SOURCE."""
    options_taken: Collection[str] = ()
    """`Inventory.takes`, once the source is open."""

    @classmethod
    def total(cls, parts: Sequence[Provenance]) -> Provenance:
        """Of sources that become one. Whoever joins them knows what the fingerprint is."""
        tables = {part.mask_classes for part in parts} - {None}
        return cls(
            manifest=parts[0].manifest if len(parts) == 1 else None,
            paths=list(dict.fromkeys(each for part in parts for each in part.paths)),
            warnings=list(dict.fromkeys(each for part in parts for each in part.warnings)),
            decisions=list(dict.fromkeys(each for part in parts for each in part.decisions)),
            ignored_files=sum(part.ignored_files for part in parts),
            account=Account.total(part.account for part in parts),
            mask_classes=tables.pop() if len(tables) == 1 else None,
            options_taken={name for part in parts for name in part.options_taken},
        )


class InProvenance(Generic[Value]):
    """Makes `source.paths` short for `source.provenance.paths`. Setting it leaves wrapped sources alone."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, source: Any, owner: Any) -> Value:
        value: Value = getattr((owner if source is None else source).provenance, self._name)
        return value

    def __set__(self, source: Any, value: Value) -> None:
        source.provenance = replace(source.provenance, **{self._name: value})
