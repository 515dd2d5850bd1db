"""The public surface as plain facts, one a line, each of which users' code may rely on."""

import dataclasses
import inspect
import typing
from functools import cached_property
from pathlib import Path

import click

import converter
from converter.cli import program
from converter.jobs.extract_features import FeatureReport
from converter.loaders import ffcv, gluon, torch
from converter.options import ALIASES, Options
from converter.process.features.settings import Settings

BETON = Path(__file__).with_name("v1") / "beton/out.beton"
# Other modules of converter use these, so their names have no underscore.
INTERNAL = {
    "Dataset.source", "DatasetAudit.lines", "FeatureReport.summary", "FeatureReport.total",
    "JobStatus.what_is_left", "Report.total", "SampleError.at",
    "Schema.box_labels", "Schema.image_of", "Schema.per_box",
}  # fmt: skip
BUILT_BY_USERS = {"Field", "Schema", "SampleError"}
PROTOCOLS = {"__bool__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__", "_repr_html_"}


def function_facts(name, function):
    """A new optional parameter adds a fact. A new required one changes a fact."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    required = [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    yield f"{name}() requires: {', '.join(required) or 'nothing'}"
    for position, each in enumerate(parameters):
        shown = each.replace(annotation=each.empty)
        yield f"{name}() takes {shown}"
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name}() takes {each.name} at position {position}"


def class_facts(kind):
    """Also those of the result classes that its fields hold."""
    name = kind.__name__
    if name in BUILT_BY_USERS:
        yield from function_facts(name, kind.__init__)
    if issubclass(kind, Exception):
        yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:-2])
    ours = [base for base in kind.__mro__ if base.__module__.startswith("converter.")]
    fields = {field for base in ours for field in inspect.get_annotations(base) if field[0] != "_"}
    yield from (f"{name}.{field}" for field in fields if f"{name}.{field}" not in INTERNAL)
    for member, value in {k: v for base in reversed(ours) for k, v in vars(base).items()}.items():
        if f"{name}.{member}" in INTERNAL or member in fields:
            continue
        if member in PROTOCOLS or (member[0] != "_" and isinstance(value, (property, cached_property))):
            yield f"{name}.{member}"
        elif member[0] != "_":
            yield from function_facts(f"{name}.{member}", getattr(kind, member))
    hints = typing.get_type_hints(kind) if fields else {}
    for inner in (inner for field in fields for inner in _our_classes(hints[field])):
        if not issubclass(kind, inner):
            yield from class_facts(inner)


def _our_classes(hint):
    if not typing.get_args(hint) and isinstance(hint, type) and hint.__module__.startswith("converter."):
        yield hint
    for each in typing.get_args(hint):
        yield from _our_classes(each)


def attribute_facts(instance):
    names = (each for each in vars(instance) if each[0] != "_")
    return (f"{type(instance).__name__}.{each}" for each in names)


def library():
    for module in (converter, ffcv, gluon, torch):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            # FFCV's operations exist only where ffcv does.
            value = vars(module).get(name) if module is ffcv else getattr(module, name)
            if inspect.isfunction(value):
                yield from function_facts(f"{module.__name__}.{name}", value)
            elif inspect.isclass(value):
                yield from class_facts(value)
    yield from class_facts(FeatureReport)
    yield from attribute_facts(converter.SampleError("cause"))
    for option in dataclasses.fields(Options):
        yield f"option {option.name}={option.default!r}"
    yield from (f"option {alias} stands for {name}" for alias, name in ALIASES.items())
    for option in dataclasses.fields(Settings):
        yield f"option of extract_features {option.name}" + f"={option.default!r}" * (option.name != "model")


def command_line():
    context = click.Context(program)
    commands = {name: program.get_command(context, name) for name in program.list_commands(context)}
    for word, command in {"": program, **commands}.items():
        name, required = (
            f"converter {word}".strip(),
            [_word(each) for each in command.params if each.required],
        )
        yield f"{name} requires: {', '.join(required) or 'nothing'}"
        for each in command.params:
            if isinstance(each, click.Argument):
                yield f"{name} {_word(each)}"
                continue
            for spelling in (*each.opts, *each.secondary_opts):
                yield f"{name} {spelling}{'' if each.is_flag else ' VALUE'}"
                if each.multiple:
                    yield f"{name} {spelling} repeats"


def _word(parameter):
    is_argument = isinstance(parameter, click.Argument)
    return parameter.name.upper() + "..." * (parameter.nargs == -1) if is_argument else parameter.opts[0]


def json_keys(folder):
    """Of what `--json` prints."""
    results = {
        "convert": converter.convert(BETON, folder / "a.rec"),
        "inspect": converter.inspect(BETON),
        "verify": converter.verify([{"x": 1}], source=[{"x": 2}]),
        "audit": converter.audit(BETON, BETON),
        "status": converter.plan(BETON, folder / "b.rec", job=folder / "job", parts=1),
        "work": converter.work(folder / "job", 0),
    }
    for command, result in results.items():
        for key, value in result.to_json().items():
            yield f"{command}: {key}"
            for item in value if isinstance(value, list) else ():
                if isinstance(item, dict):
                    yield from (f"{command}: {key}[].{inner}" for inner in item)


def torch_classes():
    data = torch.dataset(BETON, fields=["label"])
    return [*class_facts(type(data)), *attribute_facts(data)]


def gluon_classes():
    data = gluon.dataset(BETON, fields=["label"])
    return [*class_facts(type(data)), *attribute_facts(data)]


def ffcv_classes():
    """Their other members are FFCV's own."""
    for kind in (ffcv.BorderPad, ffcv.PadDecoder):
        yield from function_facts(kind.__name__, kind.__init__)
    loader = ffcv.loader(BETON, 1, fields=["label"])
    yield from (f"loader.{name}" for name in ("schema", "classes") if hasattr(loader, name))
