"""Building the Typer application, and invoking it with Foldseal's exit codes."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any, override

import typer
from typer.core import TyperArgument, TyperCommand
from typer.main import get_command

from foldseal.cli.commands import COMMANDS
from foldseal.cli.exit_codes import ExitCode
from foldseal.errors import UsageError
from foldseal.reports.report import __version__
from foldseal.results.formatting import quote_value

_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"]}


def invoke_app(arguments: Sequence[str]) -> int:
    """Parse `arguments`, run the command, and return its exit code.

    Typer and Rich exit with 1 on an abort, a closed pipe or an unsupported shell. That code means
    findings here, so only a command's return value may be 1.
    """
    try:
        return _dispatch_arguments(list(arguments))
    except typer.Exit as error:
        return ExitCode.ERROR if error.exit_code else ExitCode.OK
    except SystemExit as error:
        return ExitCode.ERROR if error.code else ExitCode.OK
    except typer.Abort:
        return ExitCode.INTERRUPTED
    except typer.TyperException as error:
        if context := getattr(error, "ctx", None):
            hint = f"Try '{context.command_path} --help' for help."
            with suppress(OSError):
                print(f"{context.get_usage()}\n{hint}\n", file=sys.stderr)
        # `run` prints the message as plain text, since it may quote an argument.
        raise UsageError(error.format_message()) from None


def build_app() -> typer.Typer:
    """Return the application with every command, for the top-level help and for completion."""
    app = typer.Typer(
        context_settings=_CONTEXT_SETTINGS,
        epilog="Exit codes: 0 passed, 1 findings, 2 error, 3 a bug.",
    )
    app.callback()(_declare_global_options)
    for name, function in COMMANDS.items():
        app.command(name, cls=_StrictCommand)(function)
    return app


def _build_command_app(name: str) -> typer.Typer:
    """Return an application with only the command `name`, which is faster to build."""
    app = typer.Typer(add_completion=False)
    app.command(name, cls=_StrictCommand, context_settings=_CONTEXT_SETTINGS)(COMMANDS[name])
    return app


def _dispatch_arguments(arguments: list[str]) -> int:
    """Run the command, the completion request or the help that `arguments` select."""
    # A completion script is registered for the name by which the program was started.
    program = "foldseal" if Path(sys.argv[0]).stem == "foldseal" else "audit"
    if arguments and (name := arguments[0]) in COMMANDS:
        return _invoke_command(_build_command_app(name), f"{program} {name}", arguments[1:])
    if arguments:
        return _invoke_command(build_app(), program, arguments)
    if os.environ.get(f"_{program.upper()}_COMPLETE"):
        # Prints the completions and raises `SystemExit`.
        get_command(build_app()).main([], prog_name=program)
    with redirect_stdout(sys.stderr), suppress(typer.Exit):
        _invoke_command(build_app(), program, ["--help"])
    return ExitCode.ERROR


def _invoke_command(app: typer.Typer, program: str, arguments: list[str]) -> int:
    """Run `app` without Typer's exception handlers, whose tracebacks could show a test label."""
    command = get_command(app)
    with command.make_context(program, arguments) as context:
        return int(command.invoke(context))


def _print_version(is_requested: bool) -> None:
    """Print the version and exit, if `is_requested`."""
    if is_requested:
        typer.echo(f"foldseal {__version__}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", description="Show the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Prove that a model's evaluation split is frozen and free of leaks."""


class _StrictCommand(TyperCommand):
    """A command that rejects a repeated single-value option.

    By default the parser keeps only the last value, which would silently skip a check.
    """

    # The type of `ctx` is private to Typer.
    @override
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return the usage tokens, without the extra brackets that Typer adds to a metavar."""
        arguments = (param for param in self.params if isinstance(param, TyperArgument))
        return ["[OPTIONS]", *(argument.metavar or "" for argument in arguments)]

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        values, _, occurrences = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(occurrences).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise UsageError(f"{option.opts[0]} takes one value, but was passed {count} times.")
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            # Pydantic's message for a malformed number omits the value.
            value = values.get(error.param.name) if error.param else None
            if isinstance(value, str) and value not in error.message.split("'"):
                error.message = f"{quote_value(value)}. {error.message}"
            raise
