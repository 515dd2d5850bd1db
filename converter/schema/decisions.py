"""What converter inferred about a source, where neither its format nor an option stated it."""

from collections.abc import Iterable
from dataclasses import dataclass

_MOST_SHOWN = 6


@dataclass(frozen=True)
class Decision:
    """One inference, with its evidence and the way to override it."""

    what: str
    evidence: str
    option: str
    """How to override it: flags or a keyword, or else an instruction such as "rename the columns"."""
    obvious: bool = False
    """Whether the fields and classes in a summary show it already. JSON lists it all the same."""

    def to_json(self) -> dict[str, str]:
        return {"what": self.what, "evidence": self.evidence, "option": self.option}

    def __str__(self) -> str:
        verb = "give " if self.option.startswith(("--", "schema=")) else ""
        return f"{self.what}: {self.evidence}. To change that, {verb}{self.option}"


def summary_lines(decisions: Iterable[Decision]) -> list[tuple[str, str]]:
    """A few lines for a summary, each with its heading."""
    shown = [str(decision) for decision in decisions if not decision.obvious]
    if len(shown) > _MOST_SHOWN:
        shown[_MOST_SHOWN - 1 :] = [f"and {len(shown) - _MOST_SHOWN + 1} more, which --json lists"]
    return [("" if place else "decided", line) for place, line in enumerate(shown)]
