"""Flags from the table of options. Each passes the keyword of its name, and `Options.parse` checks it."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any, TypeVar

import click

import converter
from converter.options import FILTER_OPTIONS, OPTIONS, OptionGroup, flag

Command = TypeVar("Command", bound=Callable[..., Any])

_EVERYDAY = "Everyday options"
_OTHERS = "Other options"


class GroupedCommand(click.Command):
    """A command whose help lists the everyday options first, and the rest by what they act on."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        titles = (_EVERYDAY, *(group.value for group in OptionGroup), _OTHERS)
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in titles}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections[_section(parameter.name or "")].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def _section(name: str) -> str:
    if name not in OPTIONS:
        return _OTHERS
    return _EVERYDAY if OPTIONS[name].everyday else OPTIONS[name].group.value


def valued(names: str, metavar: str, text: str, kind: type = str, **more: Any) -> Any:
    return click.option(*names.split(), metavar=metavar, type=kind, help=text, **more)


def switch(names: str, text: str) -> Any:
    return click.option(*names.split(), is_flag=True, help=text)


def together(*options: Any) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def flags(*names: str) -> Callable[[Command], Command]:
    return together(*(_flag(name) for name in names if OPTIONS[name].has_flag))


def _flag(name: str) -> Any:
    option = OPTIONS[name]
    spellings = f"{flag(name)} {'-q' if name == 'quiet' else ''} {name}"
    if option.kind.flag_type is bool:
        return switch(spellings, option.help)
    if option.kind.flag_type is list:
        return valued(spellings, option.metavar, option.help, multiple=True)
    if name in FILTER_OPTIONS:
        return valued(
            spellings, option.metavar, option.help, option.kind.flag_type, multiple=True, callback=_once
        )
    return valued(spellings, option.metavar, option.help, option.kind.flag_type)


def _once(context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """The last would win, and samples that the others leave out would be stored."""
    if len(set(values)) > 1:
        raise click.UsageError(f"{option.opts[0]} is given {len(values)} times. Join them into one.")
    return values[0] if values else None


def with_paths(paths: tuple[str, ...], flags: dict[str, Any]) -> dict[str, Any]:
    """The keywords for SOURCE... DEST, or for a job file, whose options the flags override."""
    if len(paths) > 1:
        return {"source": list(paths[:-1]) if len(paths) > 2 else paths[0], "dest": paths[-1], **flags}
    if not paths[0].lower().endswith(".toml"):
        raise click.UsageError("Missing argument 'DEST'.")
    given = {name: value for name, value in flags.items() if value is not False and value not in (None, ())}
    return converter.read_job_file(paths[0]) | given


def _keep_stdout_for_json(context: click.Context, option: click.Parameter, as_json: bool) -> bool:
    """What the user's own code prints must not get into it."""
    if as_json:
        context.meta["stdout"] = sys.stdout
        context.with_resource(redirect_stdout(sys.stderr))
    return as_json


json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    callback=_keep_stdout_for_json,
    help="Print one JSON object on standard output.",
)
