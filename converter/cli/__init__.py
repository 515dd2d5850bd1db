"""The command line: arguments, output and exit codes. It imports the library only when a command runs."""

import gc
import logging
import os
import signal
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from converter import __version__
from converter.cli import commands
from converter.cli.output import fail
from converter.errors import ConverterError, SampleError, UsageError

_EXAMPLES = """\b
Examples:
  converter convert photos/ train.beton
  converter convert train.rec train.beton --max-side 500 --shuffle 0
  converter convert hf://owner/name 'out/{split}.rec'
  converter inspect train.beton

\b
Exit status: 0 done, 1 bad data or failed I/O, 2 wrong usage, 130 interrupted.
"""


def _debug_option() -> click.Option:
    def remember(context: click.Context, option: click.Parameter, value: bool) -> None:
        context.meta["debug"] = context.meta.get("debug") or value

    help_text = "Show the traceback of an error."
    return click.Option(["--debug"], is_flag=True, expose_value=False, callback=remember, help=help_text)


class _Program(click.Group):
    """Its commands are the modules of `converter.cli.commands`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        files = os.listdir(commands.__path__[0])
        return sorted(name.removesuffix(".py") for name in files if name.endswith(".py") and name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and cmd_name in self.list_commands(ctx):
            command = import_module(f"{commands.__name__}.{cmd_name}").command
            command.params.append(_debug_option())
            self.add_command(command, cmd_name)
        return self.commands.get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            fail("Interrupted.", 130)
        except Exception as error:
            if ctx.meta.get("debug"):
                import traceback

                traceback.print_exc()
            command = self.commands.get(ctx.invoked_subcommand or "", self)
            can_skip = any(parameter.name == "on_error" for parameter in command.params)
            fail(_explained(error, can_skip), 2 if isinstance(error, UsageError) else 1)


def _explained(error: Exception, can_skip: bool) -> str:
    if isinstance(error, SampleError) and error.skippable and can_skip and "--on-error" not in str(error):
        return f"{error} To go on without bad samples, give --on-error skip."
    if isinstance(error, (ConverterError, OSError)):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Give fewer --workers, or run with more memory."
    return f"{type(error).__name__}: {error}. This is unexpected; please report it, with what --debug prints."


@click.group(
    cls=_Program,
    epilog=_EXAMPLES,
    params=[_debug_option()],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="converter")
def program() -> None:
    """Convert vision datasets, as they are downloaded, to FFCV .beton and Gluon-ready .rec."""


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def _interrupt_again(unraisable: Any) -> None:
    """Python drops an interrupt that falls into a finalizer or a fork's hook. It is raised again, soon."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        signal.signal(signal.SIGALRM, _interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
    else:
        sys.__unraisablehook__(unraisable)


def main() -> None:
    # Schedulers pre-empt with SIGTERM. Taking it as Ctrl-C saves the work in hand.
    signal.signal(signal.SIGTERM, _interrupt)
    sys.unraisablehook = _interrupt_again
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger = logging.getLogger("converter")
    logger.addHandler(handler)
    logger.propagate = False
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Collecting among all that was imported, as it is imported and again at exit, slows a small run.
    gc.set_threshold(50_000)
    try:
        program(prog_name="converter")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.freeze()
