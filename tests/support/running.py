"""Helpers that run the command line, in this process or in a subprocess."""

import io
import json
import os
import re
import subprocess
import sys
import sysconfig
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from foldseal import cli

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "foldseal"]
# The directories of `python` and `foldseal`, which differ on Windows outside a virtual environment.
EXECUTABLE_PATH = os.pathsep.join([str(Path(sys.executable).parent), sysconfig.get_path("scripts")])


@dataclass
class CommandResult:
    """A command's exit code and output, with accessors for its JSON report."""

    code: int
    out: str
    err: str

    @property
    def audits(self):
        return json.loads(self.out)["audits"]

    @property
    def evidence(self):
        return self.audits[0]["evidence"]

    @property
    def findings(self):
        return [finding for audit in self.audits for finding in audit["findings"]]

    @property
    def rules(self):
        return {finding["rule"] for finding in self.findings}

    def get_finding(self, rule):
        """Return the first finding of `rule`, asserting that the command failed with one."""
        assert self.code == 1, self
        assert rule in self.rules, self.findings
        return next(finding for finding in self.findings if finding["rule"] == rule)

    def get_status(self, rule):
        """Return the status of `rule` in the first audit."""
        return next(check["status"] for check in self.audits[0]["checks"] if check["rule"] == rule)

    def assert_passed(self):
        """Assert that the exit code is 0, and return this result."""
        assert self.code == 0, self.err or self.out
        return self

    def assert_usage_error(self, expected_text):
        """Assert exit code 2, an empty stdout, and `expected_text` on stderr with no traceback."""
        assert (self.code, self.out) == (2, ""), self.err or self.out
        assert expected_text in self.err
        assert "Traceback" not in self.err


def run(*arguments):
    """Run the command line in this process, capturing its output."""
    out, err = (
        io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\n", write_through=True) for _ in range(2)
    )
    with redirect_stdout(out), redirect_stderr(err):
        code = cli.run(list(map(str, arguments)))
    return CommandResult(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def audit(*arguments):
    """Run a command in this process with `--format json`."""
    return run(*arguments, "--format", "json")


def run_subprocess(*arguments, command=COMMAND, **options):
    """Run `command` with `arguments`, passing `options` to `subprocess.run`."""
    completed = subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, timeout=300, **options
    )
    return CommandResult(completed.returncode, completed.stdout.decode(), completed.stderr.decode())


def build_option_pattern(option):
    """Return a regular expression for `option` as a flag, or as the keyword that it fills."""
    keyword = option.removeprefix("--").replace("-", "_")
    return rf"{option}\b|\b{keyword}s?="


def mentions_option(text, option):
    return re.search(build_option_pattern(option), text) is not None
