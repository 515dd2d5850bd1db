"""The patterns of `--files`, `--labels` and `--ignore`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from converter.errors import UsageError, quote_names
from converter.schema.class_lists import composed

SPLIT, LABEL = "split", "label"
DEEP = "**"
"""As a placeholder: the folders that a pattern's `**` stood for."""

_TOKEN = re.compile(r"\{\{|\}\}|\{[^{}]*\}|\*+|[^{}*]+|.", re.DOTALL)
_NAME = re.compile(r"[^\W\d]\w*")
_MOST_WILDCARDS = 8
"""In one name. Matching takes longer with each."""


def literal(path: str) -> str:
    """The pattern that matches just this path."""
    return path.replace("{", "{{").replace("}", "}}").replace("*", "{=*}")


def one_of(name: str, values: Iterable[str]) -> str:
    return f"{{{name}={','.join(values)}}}"


def can_be_listed(value: str) -> bool:
    """Whether it can stand among the values of `one_of`."""
    return not set(value) & set("{},")


def within_source(label: str) -> str:
    """The same as a pattern, which `--labels` never takes for a path outside SOURCE."""
    folder, slash, name = label.rpartition("/")
    is_plain = not has_wildcards(label) and name and can_be_listed(name)
    return (
        f"{folder}{slash}{one_of('', [name])}"
        if is_plain
        else label
        if has_wildcards(label)
        else label + "{=,}"
    )


def has_wildcards(text: str) -> bool:
    return "*" in text or "{" in text


def _fullmatch(expression: re.Pattern[str], text: str) -> re.Match[str] | None:
    return expression.fullmatch(text) or (None if text.isascii() else expression.fullmatch(composed(text)))


class Pattern:
    """Folders and file names are matched apart, so that a folder of a million files is judged once."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.placeholders: list[str] = []
        self.literals = 0
        """How many characters it spells out."""
        parts = [part for part in composed(text).split("/") if part not in ("", ".")]
        if text.startswith("/") or ".." in parts or not parts:
            raise self._refusal("is not a path within SOURCE", "Write it from the top of SOURCE")
        if parts[-1] == DEEP:
            parts.append("*")
        self._groups: dict[str, str] = {}
        pieces = [self._folder_piece(part) for part in parts[:-1]]
        self._folder = re.compile("".join(pieces), re.DOTALL)
        in_folders, self._groups = self._groups, {}
        self._name = re.compile(self._piece(parts[-1]), re.DOTALL)
        self._folder_groups, self._name_groups = in_folders, self._groups
        self.in_name = list(self._name_groups)
        """The placeholders in the file's own name."""
        self.takes_any_name = parts[-1] == "*"
        at = next((at for at, part in enumerate(parts[:-1]) if part == f"{{{LABEL}}}"), None)
        self._class_folder = None if at is None else re.compile("".join(pieces[: at + 1]), re.DOTALL)

    def _refusal(self, fault: str, remedy: str) -> UsageError:
        return UsageError(f"The pattern {quote_names([self.text])} {fault}. {remedy}.")

    def _folder_piece(self, part: str) -> str:
        if part != DEEP:
            return self._piece(part) + "/"
        if DEEP in self._groups:
            raise self._refusal("has ** twice", "Write * for each folder of a known depth")
        return self._group(DEEP, "(?:[^/]+/)*")

    def _group(self, name: str, expression: str) -> str:
        if name in self._groups:
            return f"(?P={self._groups[name]})"
        self._groups[name] = f"g{len(self._groups)}"
        if name not in self.placeholders:
            self.placeholders.append(name)
        return f"(?P<{self._groups[name]}>{expression})"

    def _piece(self, part: str) -> str:
        pieces = [self._token(token) for token in _TOKEN.findall(part)]
        if sum("[^/]" in piece for piece in pieces) > _MOST_WILDCARDS:
            raise self._refusal(f"has more than {_MOST_WILDCARDS} wildcards in one name", "Use fewer")
        return "".join(pieces)

    def _token(self, token: str) -> str:
        if token == "*":
            return "[^/]*"
        if token[0] == "*":
            raise self._refusal("has ** within a name", "Write **/*.jpg for the files in any folder")
        if token in ("{", "}"):
            raise self._refusal("has a lone brace", "Close it, or write it twice for the character itself")
        if token[0] != "{" or token == "{{":
            text = token[0] if token in ("{{", "}}") else token
            self.literals += len(text)
            return re.escape(text)
        name, equals, values = token[1:-1].partition("=")
        if not equals and "," in name:
            name, values = "", name
        if not (_NAME.fullmatch(name) or (values and not name)):
            raise self._refusal(f"has the placeholder {token}", "Give it a name, as in {id}")
        expression = "[^/]+"
        if values:
            self.literals += min(map(len, values.split(",")))
            expression = "|".join(map(re.escape, values.split(",")))
        return self._group(name, expression) if name else f"(?:{expression})"

    def folder(self, path: str) -> dict[str, str] | None:
        """The placeholders' values, if the files of this folder can match."""
        match = _fullmatch(self._folder, path)
        return match and {name: match[group] for name, group in self._folder_groups.items()}

    def names(self, names: list[str], known: dict[str, str]) -> tuple[list[int], dict[str, list[str]]]:
        """Which of a folder's files match, and their values. `known` are the folder's."""
        found = [(at, each) for at, name in enumerate(names) if (each := _fullmatch(self._name, name))]
        for name in known.keys() & self._name_groups.keys():
            found = [(at, each) for at, each in found if each[self._name_groups[name]] == known[name]]
        groups = {name: group for name, group in self._name_groups.items() if name not in known}
        return [at for at, _ in found], {
            name: [each[group] for _, each in found] for name, group in groups.items()
        }

    def matches(self, path: str) -> bool:
        folder, slash, name = path.rpartition("/")
        known = self.folder(folder + slash)
        return known is not None and bool(self.names([name], known)[0])

    def class_of(self, folder: str) -> str | None:
        """The class whose folder this is, where `{label}` stands for a whole folder."""
        match = self._class_folder and _fullmatch(self._class_folder, folder)
        return match[self._folder_groups[LABEL]] if match else None
