"""Grouping of the findings that are one leak in several folds."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from foldseal.artifacts import layout
from foldseal.results.formatting import join_with_limit, truncate_value
from foldseal.results.result import Finding

_MAX_LISTED_FOLDS = 10
# The parts of a problem that vary between folds: values, keys, numbers and plural endings.
_VARIABLE_PATTERN = r"'[^']*'|\([^)]*\)|\d[\d,.:T%+-]*|s\b"


def group_findings(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group the `findings` that report the same problem in different folds, preserving order."""
    groups: dict[object, list[Finding]] = {}
    occurrences = Counter[object]()
    for index, finding in enumerate(findings):
        key: object = index
        if finding.fold is not None:
            problem_key = _build_problem_key(finding)
            # Two findings in one fold are different problems, however similar their text is.
            occurrences[problem_key, finding.fold] += 1
            key = problem_key, occurrences[problem_key, finding.fold]
        groups.setdefault(key, []).append(finding)
    return list(groups.values())


def describe_other_folds(group: Sequence[Finding]) -> str:
    """Return a sentence that names the folds of `group` after the first."""
    names = [truncate_value(str(finding.fold)) for finding in group[1:]]
    noun = "" if "fold" in names[0].lower() else "fold " if len(group) == 2 else "folds "
    return f"Also in {noun}{join_with_limit(names, _MAX_LISTED_FOLDS)}."


def _build_problem_key(finding: Finding) -> tuple[object, ...]:
    """Return a key that is equal for findings of one problem in different folds."""
    description = re.sub(r"\AIn .*?: found ", "", finding.problem)
    first_clause = re.split(r"[.:;,] ", re.sub(_VARIABLE_PATTERN, "", description + " "))[0]
    # Each fold may have its own table, but each stored plan is a separate subject.
    plan_file = finding.file if finding.file and layout.parse_plan_name(finding.file) else None
    return finding.rule, plan_file, finding.column, finding.advice, first_clause.strip()
