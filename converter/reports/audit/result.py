"""What an audit found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from converter.errors import counted, printable

_SHOWN = 5


class Spread(NamedTuple):
    least: int
    median: int
    most: int

    def __str__(self) -> str:
        return (
            f"{self.least:,}"
            if self.least == self.most
            else f"{self.least:,} to {self.most:,} (median {self.median:,})"
        )


@dataclass(frozen=True)
class Outlier:
    key: str
    height: int
    width: int


@dataclass(frozen=True)
class DatasetAudit:
    name: str
    samples: int
    """The readable ones, which all figures are of."""
    mean: tuple[float, ...] | None
    """Red, green and blue over all pixels, on the 0..1 scale. None without images."""
    std: tuple[float, ...] | None
    class_counts: Mapping[str, int]
    heights: Spread | None
    widths: Spread | None
    size_outliers: tuple[Outlier, ...]
    text_lengths: Mapping[str, Spread]
    """In characters, for each text field."""
    empty_texts: Mapping[str, int]
    unreadable: tuple[tuple[str, str], ...]
    """The key and the reason."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {
            "heights": self.heights and self.heights._asdict(),
            "widths": self.widths and self.widths._asdict(),
            "text_lengths": {name: spread._asdict() for name, spread in self.text_lengths.items()},
            "unreadable": [{"key": key, "reason": reason} for key, reason in self.unreadable],
        }

    def lines(self) -> list[str]:
        details = []
        if self.mean and self.std:
            mean, std = (", ".join(f"{value:.4f}" for value in part) for part in (self.mean, self.std))
            details.append(("pixels", f"mean ({mean}), std ({std})"))
            details.append(("sizes", f"height {self.heights}, width {self.widths}"))
        if self.size_outliers:
            details.append(
                ("outliers", _some([f"{o.key} ({o.height}x{o.width})" for o in self.size_outliers]))
            )
        if self.class_counts:
            ranked = [
                f"{name} ({n:,})" for name, n in sorted(self.class_counts.items(), key=lambda item: -item[1])
            ]
            shown = ranked if len(ranked) <= 2 * _SHOWN else [*ranked[:3], "...", *ranked[-3:]]
            details.append(("classes", f"{len(ranked):,}: {', '.join(shown)}"))
        for name, spread in self.text_lengths.items():
            details.append(
                (
                    "text",
                    f"{name}: {spread} character{'s' * (spread.most != 1)}, {self.empty_texts[name]:,} empty",
                )
            )
        if self.unreadable:
            details.append(("bad", _some([f"{key} ({reason})" for key, reason in self.unreadable])))
        return [
            f"{self.name}: {counted(self.samples, 'sample')}",
            *(f"  {name:<9}{text}" for name, text in details),
        ]


@dataclass(frozen=True)
class Member:
    dataset: str
    key: str
    label: str | None


@dataclass(frozen=True)
class Group:
    """Samples that show one picture."""

    exact: bool
    """Whether all of them have the same pixels."""
    samples: tuple[Member, ...]


@dataclass(frozen=True)
class Audit:
    """A loader takes it as `normalize=`: `mean` and `std` are those of the first dataset."""

    datasets: tuple[DatasetAudit, ...]
    duplicates: tuple[Group, ...]
    _listed: str | None = None
    """What `exclude_list` wrote, in words."""

    @property
    def mean(self) -> tuple[float, ...] | None:
        return self.datasets[0].mean

    @property
    def std(self) -> tuple[float, ...] | None:
        return self.datasets[0].std

    @property
    def label_conflicts(self) -> list[Group]:
        """The duplicates that have more than one label."""
        return [
            group for group in self.duplicates if len({each.label for each in group.samples} - {None}) > 1
        ]

    @property
    def leaks(self) -> list[Group]:
        """The duplicates that lie in more than one dataset."""
        return [group for group in self.duplicates if len({each.dataset for each in group.samples}) > 1]

    def to_json(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "std": self.std,
            "datasets": [dataset.to_json() for dataset in self.datasets],
            **{
                name: list(map(asdict, getattr(self, name)))
                for name in ("duplicates", "label_conflicts", "leaks")
            },
        }

    def __str__(self) -> str:
        lines = [line for dataset in self.datasets for line in (*dataset.lines(), "")]
        lines += self._section("Exact duplicates", [group for group in self.duplicates if group.exact])
        lines += self._section("Near duplicates", [group for group in self.duplicates if not group.exact])
        lines += self._section("Under several labels", self.label_conflicts, labels=True)
        if len(self.datasets) > 1:
            lines += self._section("Leaks between datasets", self.leaks)
        if self._listed:
            lines += ["", self._listed]
        return "\n".join(map(printable, lines))

    def _section(self, title: str, groups: Sequence[Group], labels: bool = False) -> Iterable[str]:
        yield f"{title}: {counted(len(groups), 'group')}" if groups else f"{title}: none"
        for group in groups[:_SHOWN]:
            # What makes it a leak or a conflict must not be among those left out.
            first = _first_of_each(group.samples, "label" if labels else "dataset")
            names = [
                f"{each.dataset}: " * (len(self.datasets) > 1) + each.key + f" ({each.label})" * labels
                for each in (*first, *(each for each in group.samples if each not in first))
            ]
            shown = _SHOWN if labels else max(_SHOWN, len(first))
            yield "  " + _some(names, " = " if group.exact else " ~ ", shown)
        if len(groups) > _SHOWN:
            yield f"  and {len(groups) - _SHOWN:,} more, which --json lists"


def _first_of_each(members: Iterable[Member], attribute: str) -> dict[Member, None]:
    firsts: dict[str | None, Member] = {}
    for member in members:
        firsts.setdefault(getattr(member, attribute), member)
    return dict.fromkeys(firsts.values())


def _some(items: Sequence[str], between: str = ", ", shown: int = _SHOWN) -> str:
    more = f", and {len(items) - shown:,} more" if len(items) > shown else ""
    return between.join(items[:shown]) + more
