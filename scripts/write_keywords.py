"""Write the typed keywords from the table of options. Type checkers cannot read the table itself."""

import keyword
from pathlib import Path

from converter.options import (
    LOADER_OPTIONS,
    OPEN_OPTIONS,
    OPTIONS,
    PLAN_OPTIONS,
    REPORT_OPTIONS,
    VERIFY_OPTIONS,
)
from converter.process.features.settings import KEYWORDS, SETTINGS

TARGET = Path(__file__).resolve().parent.parent / "converter" / "options" / "keywords.py"
HEAD = '''"""The options as typed keywords. scripts/write_keywords.py writes this file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from converter.schema.fields import Field
'''
# Each class adds to the one before it.
CLASSES = {
    "LoaderKeywords": LOADER_OPTIONS,
    "OpenKeywords": OPEN_OPTIONS,
    "ReportKeywords": REPORT_OPTIONS,
    "VerifyKeywords": VERIFY_OPTIONS,
    "PlanKeywords": PLAN_OPTIONS,
    "ConvertKeywords": OPTIONS,
}


def source() -> str:
    lines, base, inherited = [HEAD], "TypedDict", set[str]()
    for title, names in CLASSES.items():
        lines.append(f"\nclass {title}({base}, total=False):")
        for name in (name for name in names if name not in inherited):
            option = OPTIONS[name]
            for spelling in (name, option.alias):
                if spelling and not keyword.iskeyword(spelling):
                    lines += _entry(spelling, option.kind.annotation, option.help)
        lines.append("")
        base, inherited = title, set(names)
    lines.append(f"\nclass FeatureKeywords({base}, total=False):")
    for name in KEYWORDS:
        lines += _entry(name, SETTINGS[name].kind.annotation, SETTINGS[name].help)
    return "\n".join([*lines, ""])


def _entry(name: str, annotation: str, help: str) -> list[str]:
    return [f"    {name}: {annotation} | None", f'    """{help}"""']


if __name__ == "__main__":
    TARGET.write_text(source())
