"""The commands that print reference material: `explain` and `schema`."""

import json
import textwrap
from typing import Annotated

from typer import Argument

from foldseal.cli.exit_codes import ExitCode
from foldseal.cli.output import write_text
from foldseal.errors import UsageError
from foldseal.results.catalog import Rule
from foldseal.results.formatting import quote_value
lazy from foldseal.plans.policy_schema import build_json_schema


def run_explain(
    rule_id: Annotated[
        str | None,
        Argument(metavar="[RULE]", description="A rule id. If omitted, all rules are listed."),
    ] = None,
) -> ExitCode:
    """Say why a rule exists, and how to fix a failure."""
    if rule_id is None:
        write_text("".join(f"{rule:<20}{rule.summary}\n" for rule in Rule))
        return ExitCode.OK
    try:
        rule = Rule(rule_id.strip().lower())
    except ValueError:
        raise UsageError(
            f"There is no rule {quote_value(rule_id)}. The rules: {', '.join(Rule)}."
        ) from None
    paragraphs = (
        f"{rule}: {rule.summary}.",
        f"Why: {rule.rationale}",
        f"Fix: {rule.remediation}",
    )
    wrapped_paragraphs = (textwrap.fill(text, 79, break_on_hyphens=False) for text in paragraphs)
    write_text("\n\n".join(wrapped_paragraphs) + "\n")
    return ExitCode.OK


def run_schema() -> ExitCode:
    """Print the JSON Schema of policies."""
    write_text(json.dumps(build_json_schema(), indent=2) + "\n")
    return ExitCode.OK
