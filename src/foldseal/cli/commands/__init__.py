"""The commands. Each declares its options, and passes them to the API function of its name."""

from collections.abc import Callable

from foldseal.cli.commands.check import run_check
from foldseal.cli.commands.directory import (
    run_export,
    run_folds,
    run_register,
    run_score,
    run_verify,
)
from foldseal.cli.commands.freeze import run_freeze
from foldseal.cli.commands.reference import run_explain, run_schema
from foldseal.cli.commands.replay import run_replay
from foldseal.cli.commands.trace import run_trace
from foldseal.cli.exit_codes import ExitCode

# In the order of the help.
COMMANDS: dict[str, Callable[..., ExitCode]] = {
    "check": run_check,
    "replay": run_replay,
    "trace": run_trace,
    "freeze": run_freeze,
    "folds": run_folds,
    "score": run_score,
    "verify": run_verify,
    "register": run_register,
    "export": run_export,
    "explain": run_explain,
    "schema": run_schema,
}
