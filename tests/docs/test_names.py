"""The names that the README and the docs use exist."""

import pkgutil
import re

import click

import converter
from converter.cli import program
from tests.support import ROOT

TEXT = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])


def test_the_library_has_each_documented_name():
    names = set(re.findall(r"(?<![\w./-])converter(?:\.[A-Za-z_]+)+", TEXT))
    names = {name for name in names if not name.endswith((".json", ".beton"))}
    for module, imported in re.findall(r"from (converter[\w.]*) import (\w+(?:, \w+)*)", TEXT):
        names.update(f"{module}.{name}" for name in imported.split(", "))
    assert {"converter.convert", "converter.loaders.gluon"} <= names
    for name in sorted(names):
        pkgutil.resolve_name(name)
    assert all(hasattr(converter, name) for name in converter.__all__)


def test_the_program_has_each_documented_command_and_flag():
    context = click.Context(program)
    commands = {name: program.get_command(context, name) for name in program.list_commands(context)}
    assert set(re.findall(r"(?m)(?:^|`)converter ([a-z]+)(?= [A-Z./-]| \w+/|`)", TEXT)) <= commands.keys()
    flags = {flag for command in commands.values() for each in command.params for flag in each.opts}
    documented = set(re.findall(r"(?m)^\| `(--[a-z0-9-]+)", TEXT))
    assert len(documented) > 40 and documented <= flags
