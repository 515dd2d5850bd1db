"""What `verify` found."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from converter.errors import counted, printable

_MOST_KEPT = 100_000
_MOST_SHOWN = 20


@dataclass(frozen=True)
class Problem:
    reason: str
    key: str | None = None
    """None for a problem of the file as a whole."""
    index: int | None = None
    """The sample's position in its file, or in its set of shards. None also for a sample that is missing."""
    split: str | None = None

    def __str__(self) -> str:
        if self.key is None:
            return printable(self.reason)
        place = []
        if self.index is not None and str(self.index) != self.key:
            place.append(f"number {self.index}")
        if self.split is not None:
            place.append(f"split {self.split}")
        return printable(
            f"sample '{self.key}'{' (' + ', '.join(place) + ')' if place else ''}: {self.reason}"
        )


@dataclass(frozen=True)
class Verification:
    """True if nothing is wrong."""

    path: str | None
    format: str | None
    samples: int
    damaged: int
    """How many samples have a problem. `problems` names the first 100,000."""
    problems: tuple[Problem, ...]
    warnings: tuple[str, ...]
    checked: tuple[str, ...]
    """Some of `structure`, `checksums`, `decoding` and `source`."""
    seconds: float

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("ok", "path", "format", "samples", "damaged")},
            "checked": list(self.checked),
            "problems": [asdict(problem) for problem in self.problems],
            "warnings": list(self.warnings),
            "seconds": round(self.seconds, 3),
        }

    def __str__(self) -> str:
        verdict = f"ok, {counted(self.samples, 'sample')}" if self.ok else "FAILED"
        if self.damaged:
            read = counted(self.samples, "sample was", "samples were")
            verdict += f", {self.damaged:,} bad or missing; {read} read"
        lines = [f"{self.path or 'The source'}: {verdict} (checked: {', '.join(self.checked)})"]
        for label, found in (("", self.problems), ("warning: ", self.warnings)):
            lines += [f"  {label}{each}" for each in found[:_MOST_SHOWN]]
            if len(found) > _MOST_SHOWN:
                lines.append(f"  {label}and {len(found) - _MOST_SHOWN:,} more, which --json lists")
        return "\n".join(map(printable, lines))


@dataclass
class Findings:
    """Gathers problems as they are found. A sample is named once, for its first."""

    split: str | None = None
    file: str | None = None
    """The one in hand, if there are several."""
    damaged: int = 0
    of_file: list[Problem] = field(default_factory=list)
    of_samples: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def placed(self, text: str) -> str:
        return text if self.file is None or self.file in text else f"in {self.file}: {text}"

    def fail(self, reason: object) -> None:
        self.of_file.append(Problem(self.placed(str(reason))))

    def fail_sample(self, key: str, index: int | None, reason: str) -> None:
        self.damaged += 1
        if len(self.of_samples) < _MOST_KEPT:
            self.of_samples.append(Problem(self.placed(reason), key, index, self.split))
