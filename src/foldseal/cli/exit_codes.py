"""The exit codes of the command line."""

from enum import IntEnum


class ExitCode(IntEnum):
    """The result of a command. Only a report with findings yields `FINDINGS`."""

    OK = 0
    FINDINGS = 1
    ERROR = 2
    BUG = 3
    INTERRUPTED = 130
