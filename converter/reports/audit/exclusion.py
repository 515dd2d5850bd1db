"""`--exclude-list`: the keys to leave out, in the form that `--exclude-keys` reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from converter.dataset.detect.splits import distance_from_training
from converter.dataset.selection.key_lists import Scope, key_line
from converter.dataset.selection.keys import plain_key
from converter.errors import OutputError, printable
from converter.reports.audit.result import Audit, Member
from converter.storage.writing import write_file

_MARK = "# converter audit: give this file to --exclude-keys. Delete the line of a sample that is to stay."


class DatasetKeys(NamedTuple):
    scope: Scope
    pixels: Mapping[str, int]
    """Of each readable sample, by its key."""


def check_replaceable(path: Path) -> None:
    try:
        with path.open("rb") as file:
            is_ours = file.read(len(_MARK)) == _MARK.encode()
    except FileNotFoundError:
        return
    except OSError as error:
        raise _cannot_write(path, error) from error
    if not is_ours:
        raise OutputError(f"{path} exists, and is not a list from an audit. Choose another --exclude-list.")


def write_exclusions(path: Path, found: Audit, datasets: Mapping[str, DatasetKeys]) -> int:
    """Returns the number of keys."""
    reasons = _reasons(found, datasets)
    lines = [_MARK]
    for name, dataset in datasets.items():
        lines += ["", dataset.scope.heading()]
        for key, reason in reasons[name].items():
            lines += [f"# {printable(reason)}", key_line(key)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, "".join(f"{line}\n" for line in lines).encode())
    except OSError as error:
        raise _cannot_write(path, error) from error
    return sum(map(len, reasons.values()))


def _reasons(found: Audit, datasets: Mapping[str, DatasetKeys]) -> dict[str, dict[str, str]]:
    """For each dataset, why each key is left out. A key that a good or a kept sample has too is not."""
    reasons = {
        each.name: {
            key: f"bad: {why}" for key, why in each.unreadable if key not in datasets[each.name].pixels
        }
        for each in found.datasets
    }
    ranks = _ranks([each.scope for each in datasets.values()])
    rank_of = dict(zip(datasets, ranks, strict=True))

    def worth(member: Member) -> tuple[tuple[int, int], int]:
        return rank_of[member.dataset], datasets[member.dataset].pixels[member.key]

    keepers = [max(group.samples, key=worth) for group in found.duplicates]
    kept = {(each.dataset, plain_key(each.key)) for each in keepers}
    for group, keeper in zip(found.duplicates, keepers, strict=True):
        for member in group.samples:
            if (member.dataset, plain_key(member.key)) not in kept:
                reasons[member.dataset][member.key] = _reason(member, keeper, group.exact)
    return reasons


def _ranks(scopes: Sequence[Scope]) -> list[tuple[int, int]]:
    """A leaked picture stays where this is highest: in test before validation, and last in training."""
    names = (scope.split or scope.source.rstrip("/").rpartition("/")[2] for scope in scopes)
    return [(distance_from_training(name), place) for place, name in enumerate(names)]


def _reason(member: Member, keeper: Member, is_exact: bool) -> str:
    reason = f"{'copy' if is_exact else 'near copy'} of {keeper.key}"
    if keeper.dataset != member.dataset:
        reason += f" in {keeper.dataset}"
    if member.label and keeper.label and member.label != keeper.label:
        reason += f", which has the label {keeper.label} and not {member.label}"
    return reason


def _cannot_write(path: Path, error: OSError) -> OutputError:
    return OutputError(f"Cannot write {path}: {error.strerror}. Check the folder and its permissions.")
