"""Reading `--where`. Python's parser makes the tree, and only the nodes named here mean anything."""

from __future__ import annotations

import ast
import difflib
import operator
import re
import warnings
from collections.abc import Mapping
from typing import Any

from converter.dataset.selection.where import operations
from converter.dataset.selection.where.operations import ARITHMETIC, COMPARISONS, FUNCTIONS
from converter.dataset.selection.where.terms import (
    Kind,
    Term,
    applied,
    beside_constants,
    by_name,
    joined,
    null_test,
    of_constant,
    of_field,
    of_list,
    with_composed_names,
)
from converter.errors import UsageError, quote_names
from converter.schema.class_lists import composed
from converter.schema.fields import Field

_MOST_CHARACTERS, _MOST_DEPTH = 100_000, 50
_TEXT_OR_BACKTICKS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]+)`""")
_NUMBERS = ("a number", "true or false", "a class", "json")
_EXAMPLE = "score >= 0.5 and label in ('cat', 'dog')"


class Expression:
    """Raises UsageError for a wrong name or type."""

    def __init__(self, text: str, fields: Mapping[str, Field]) -> None:
        self._text, self._fields = text, fields
        self._quoted: dict[str, str] = {}
        self.used: dict[str, Field] = {}
        self.paths: list[Term] = []
        """The parts of json fields that it looks at."""
        self.condition = self._condition(self._parsed())

    def wrong(self, complaint: str) -> UsageError:
        return UsageError(f"--where {quote_names([self._text])} {complaint}.")

    def _parsed(self) -> ast.expr:
        if len(self._text) > _MOST_CHARACTERS:
            raise self.wrong("is too long. List the samples in a file, and give it with --keys")
        plain = _TEXT_OR_BACKTICKS.sub(self._unquoted, self._text)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(plain.replace("\n", " ").strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self.wrong(
                f"is not an expression. Write it as in Python: {_EXAMPLE}. Compare with ==, and put "
                "`backticks` around a name that has spaces or is a keyword, such as `class`"
            ) from None
        level: list[ast.AST] = [tree]
        for _ in range(_MOST_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise self.wrong(f"is nested more than {_MOST_DEPTH} levels deep. Simplify it")
        return tree

    def _unquoted(self, match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        name = f"quoted__{len(self._quoted)}"
        self._quoted[name] = match[2]
        return f" {name} "

    def _spelled(self, node: ast.AST) -> str:
        text = re.sub(r"quoted__\d+", lambda match: self._quoted.get(match[0], match[0]), ast.unparse(node))
        return quote_names([text])

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value=None | bool() | int() | float() | str()):
                return of_constant(node.value)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return of_constant(-number)
            case ast.Tuple() | ast.List() | ast.Set():
                return self._list(node.elts)
            case ast.Name():
                return self._field(self._quoted.get(node.id, node.id))
            case ast.Attribute():
                return self._part(node.value, self._quoted.get(node.attr, node.attr))
            case ast.Subscript() if (places := self._term(node.slice).constants) and len(places) == 1:
                return self._part(node.value, places[0])
            case ast.BoolOp():
                return joined(type(node.op) is ast.Or, list(map(self._condition, node.values)))
            case ast.UnaryOp(op=ast.Not()):
                return applied("true or false", operator.not_, self._condition(node.operand))
            case ast.UnaryOp() if type(node.op) in ARITHMETIC:
                return applied("a number", ARITHMETIC[type(node.op)], self._number(node.operand))
            case ast.BinOp() if type(node.op) in ARITHMETIC:
                return applied(
                    "a number", ARITHMETIC[type(node.op)], *map(self._number, (node.left, node.right))
                )
            case ast.Compare():
                sides = [node.left, *node.comparators]
                return joined(False, list(map(self._comparison, sides, node.ops, sides[1:])))
            case ast.Call(func=ast.Name(id=name), args=[_, *_], keywords=[]) if name in FUNCTIONS:
                return self._call(name, node.args)
        raise self.wrong(
            f"cannot use {self._spelled(node)}. It takes comparisons, in, is None, and, or, not, "
            f"+ - * / // %, and {', '.join(FUNCTIONS)}"
        )

    def _of_kind(self, node: ast.expr, wanted: str, kinds: tuple[str, ...]) -> Term:
        term = self._term(node)
        if term.kind not in kinds:
            raise self.wrong(f"needs {wanted}, and {self._spelled(node)} is {term.kind}")
        return term

    def _condition(self, node: ast.expr) -> Term:
        return self._of_kind(node, "a condition, such as a comparison", ("true or false", "json"))

    def _number(self, node: ast.expr) -> Term:
        term = self._of_kind(node, "a number", ("a number", "true or false", "json"))
        return applied("a number", operations.as_number, term) if term.kind == "json" else term

    def _field(self, name: str) -> Term:
        if name not in self._fields:
            words = {"true": "True", "false": "False", "null": "None"}
            if name in ("width", "height"):
                images = [key for key, field in self._fields.items() if field.type == "image"]
                words[name] = f"{images[0]}.{name}" if images else ""
            close = difflib.get_close_matches(name, self._fields, n=1) or [words.get(name, "")]
            hint = f"Did you mean {quote_names(close)}?" if close[0] else "Put quotes around a text."
            raise self.wrong(
                f"names {quote_names([name])}, which is not a field. {hint} There are "
                f"{quote_names(self._fields, most=50)}"
            )
        self.used[name] = self._fields[name]
        return of_field(self._fields[name])

    def _list(self, nodes: list[ast.expr]) -> Term:
        items = [self._term(node) for node in nodes]
        if any(item.constants is None or item.kind in ("a list", "None") for item in items):
            raise self.wrong(
                "has a list that holds more than plain numbers or texts. Join comparisons with or"
            )
        return of_list([each for item in items for each in item.constants or ()])

    def _part(self, node: ast.expr, place: Any) -> Term:
        whole = self._term(node)
        if whole.kind == "an image" and place in ("height", "width"):
            return applied("a number", operator.itemgetter(int(place == "width")), whole)
        part = applied("json", operations.part_of, whole, of_constant(place))
        if whole.kind == "json" and type(place) in (int, str):
            self.paths.append(part := part._replace(path=(*whole.path, place)))
            return part
        if whole.axes and type(place) is int:
            if whole.axes == 1 and whole.classes and whole.field and whole.field.type == "ragged":
                return part._replace(kind="a class", field=whole.field)
            return part._replace(kind="a list" if whole.axes > 1 else "a number", axes=whole.axes - 1)
        has = "only width and height" if whole.kind == "an image" else "no such part"
        raise self.wrong(f"asks for {place!r} of {self._spelled(node)}, which is {whole.kind} and has {has}")

    def _call(self, name: str, nodes: list[ast.expr]) -> Term:
        if len(nodes) > 1 and name in ("len", "abs"):
            raise self.wrong(f"gives {name} several values. Give it one")
        if name == "len":
            terms = [self._of_kind(nodes[0], "a text or a list", ("text", "bytes", "a list", "json"))]
        elif name == "abs" or len(nodes) > 1:
            terms = list(map(self._number, nodes))
        else:
            terms = [self._of_kind(nodes[0], "a list of numbers", ("a list", "json"))]
            if terms[0].axes > 1:
                raise self.wrong(f"needs a list of numbers, and {self._spelled(nodes[0])} has several axes")
        return applied("a number", FUNCTIONS[name], *terms)

    def _comparison(self, left: ast.expr, relation: ast.cmpop, right: ast.expr) -> Term:
        one, other, kind = self._term(left), self._term(right), type(relation)
        what = (
            f"{self._spelled(left)}, which is {one.kind}, with {self._spelled(right)}, which is {other.kind}"
        )
        if other.kind == "None" and kind in (ast.Is, ast.IsNot, ast.Eq, ast.NotEq):
            return null_test(kind in (ast.Is, ast.Eq), one)
        if kind in (ast.In, ast.NotIn):
            item, items = self._item_and_list(one, other, what)
            found = applied("true or false", operator.contains, items, beside_constants(item, items))
            return found if kind is ast.In else applied("true or false", operator.not_, found)
        if kind not in COMPARISONS:
            raise self.wrong("uses `is` on something other than None. Compare with ==")
        if kind in (ast.Eq, ast.NotEq):
            one, other = self._as_met_by(one, other), self._as_met_by(other, one)
        if not _are_comparable(one.kind, other.kind):
            raise self.wrong(f"cannot compare {what}{_hint(one, other)}")
        for label, partner in ((one, other), (other, one)):
            self._check_not_ambiguous(label, partner)
        return applied(
            "true or false", COMPARISONS[kind], beside_constants(one, other), beside_constants(other, one)
        )

    def _item_and_list(self, item: Term, items: Term, what: str) -> tuple[Term, Term]:
        if items.kind == "a list" and items.constants is not None:
            item, items = self._as_met_by(item, items), self._as_met_by(items, item)
            fits = all(_are_comparable(item.kind, of_constant(each).kind) for each in items.constants or ())
            self._check_not_ambiguous(item, items)
        elif items.kind in ("a list", "json") and items.classes and item.kind in ("text", "a class"):
            self._check_names(items, item)
            item, items, fits = (
                by_name(item) if item.classes else with_composed_names(item),
                by_name(items),
                True,
            )
        elif items.kind == "a list":
            fits = items.axes == 1 and item.kind in _NUMBERS
            self._check_not_ambiguous(items, item)
        else:
            item = by_name(item) if item.kind == "a class" else item
            fits = _are_comparable(item.kind, items.kind) and items.kind in ("text", "json")
        if not fits:
            raise self.wrong(f"cannot compare {what}{_hint(item, items)}")
        return item, items

    def _as_met_by(self, term: Term, other: Term) -> Term:
        """A class goes by its name, unless it meets a number."""
        has_texts = any(isinstance(each, str) for each in other.constants or ())
        if term.kind == "a class" and (has_texts or other.kind in ("text", "a class")):
            self._check_names(term, other)
            return by_name(term)
        return with_composed_names(term) if other.kind == "a class" else term

    def _check_names(self, label: Term, other: Term) -> None:
        known = set(map(composed, label.classes or ()))
        names = [each for each in other.constants or () if isinstance(each, str)]
        if unknown := [name for name in names if composed(name) not in known]:
            raise self.wrong(
                f"names {quote_names(unknown)}, which is not a class. There are "
                f"{quote_names(label.classes or (), most=30)}"
            )

    def _check_not_ambiguous(self, label: Term, other: Term) -> None:
        """The folder `10` may well have the label 2."""
        names = label.classes or ()
        if other.constants and any(
            name.isdecimal() and int(name) != place for place, name in enumerate(names)
        ):
            raise self.wrong(
                "compares a number with classes whose names are other numbers than their labels. "
                "Put quotes around the names, and compare with == or in"
            )


def _are_comparable(one: Kind, other: Kind) -> bool:
    return any(one in family and other in family for family in (_NUMBERS, ("text", "json")))


def _hint(one: Term, other: Term) -> str:
    kinds = {one.kind, other.kind}
    if "an image" in kinds:
        return ". Use its .width or .height"
    if kinds == {"a class", "text"}:
        return ". Class names have no order: compare with == or in"
    return ". Only texts have quotes; --field NAME:TYPE changes a field's type" if "text" in kinds else ""
