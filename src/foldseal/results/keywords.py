"""Translation of the command-line flags in a message to the keywords of the Python API.

Messages are written with flags. `validate_keywords` translates them for a Python caller.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from foldseal.results.result import Audit, Finding

_SWITCHES = frozenset(
    """accept_restated allow_predictable_keys drop_unlabelled dry_run each exact_ids keys_only
    no_git no_header no_time pool purge rebuild repeated staged stratify""".split()  # noqa: SIM905
)
# `output` is absent, since only `export` has that keyword.
_VALUE_KEYWORDS = frozenset(
    """against allow_columns allow_steps contract_id contract_sha256 date_format encoding extends
    file_column flagged_rows fold fold_sha256 group group_patterns groups guarantee horizon id label
    label_kind label_time metric min_label_days missing_values out output_dir parent_test_labels
    plan policy policy_sha256 positive predictions python runs sealed seed sheet source_delays
    sources split table test test_labels test_size test_start time time_unit timeout train
    train_labels validation validation_labels validation_size validation_start""".split()  # noqa: SIM905
)
_PLURAL_KEYWORDS = frozenset(
    {"allow_columns", "allow_steps", "group_patterns", "missing_values", "sources", "source_delays"}
)
# The patterns are strings, so that the command line does not pay for compiling them.
_WORD_END = r"(?=[.,;:)]*(?:\s|$))"
# A shell command in backticks, or a quoted value. An apostrophe in a word is not a quote.
_VERBATIM = r"""`[^`]*`|(?<!\w)'.*?'(?!\w)|(?<!\w)".*?"(?!\w)"""
# `replay` ends a message with the output or the exception of the user's program.
_PROGRAM_OUTPUT = r"(?:Its last output was:|It raised) (?s:.*)"
# After a flag, these are valid as they are: a metavar, a number, or the start of a quoted value.
_LITERAL_VALUE = rf"""(?:COL(?::REGEX)?|DIR|FILE|N|SUBMISSIONS|\d+(?:\.\d+)?){_WORD_END}|(?=['"])"""
# By keyword, the words after its flag that are a string value and not the rest of the sentence.
_STRING_VALUES = {
    "date_format": r"%\S*\w",
    "encoding": r"gbk|cp\d+|utf-[\w-]+",
    "groups": r"shared|apart",
    "horizon": r"\d+[a-z]+",
    "id": r"new_id",
    "label_kind": r"binary|classes|numeric",
    "metric": r"\w+_\w+|auc",
    "runs": r"all",
    "split": r"folds|validation|test",
    "time_unit": r"s|ms|us|ns|step",
}
_is_enabled = ContextVar("is_translation_enabled", default=True)


@contextmanager
def disable_flag_translation() -> Iterator[None]:
    """Disable flag-to-keyword translation within the context, for the command line."""
    token = _is_enabled.set(False)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def is_translation_enabled() -> bool:
    """Return whether flag-to-keyword translation is enabled in the current context."""
    return _is_enabled.get()


def translate_message(
    message: str, parameters: Mapping[str, bool], user_texts: Iterable[str | None] = ()
) -> str:
    """Return `message` with each flag that has a keyword replaced by that keyword.

    `parameters` maps each parameter of the called function to whether it is a switch. Quoted
    values, commands in backticks, program output and `user_texts` are not changed.
    """
    if "--" not in message:
        return message
    literals = sorted((text for text in user_texts if text and "--" in text), key=len, reverse=True)
    verbatim = "|".join([*map(re.escape, literals), _PROGRAM_OUTPUT, _VERBATIM])
    pattern = re.compile(rf"{verbatim}|(?<![^\s(])--(?P<flag>[a-z][a-z0-9-]*){_WORD_END}")
    parts, offset = [], 0
    while match := pattern.search(message, offset):
        parts.append(message[offset : match.start()])
        replacement, consumed_length = match[0], 0
        if match["flag"]:
            suffix = message[match.end() :]
            replacement, consumed_length = _translate_flag(match["flag"], suffix, parameters)
        parts.append(replacement)
        offset = match.end() + consumed_length
    return "".join(parts) + message[offset:]


def translate_audit(
    audit: Audit, parameters: Mapping[str, bool], user_texts: Iterable[str] = ()
) -> Audit:
    """Return `audit` with `translate_message` applied to its findings, annotations and skips."""
    audit_texts = [*user_texts, audit.path, audit.submission]

    def translate_text(text: str, *finding_texts: str | None) -> str:
        return translate_message(text, parameters, [*audit_texts, *finding_texts])

    def translate_finding(finding: Finding) -> Finding:
        names = finding.file, finding.column
        advice = translate_text(finding.advice, *names)
        return replace(
            finding,
            problem=translate_text(finding.problem, *names),
            remediation=finding.remediation if advice == finding.advice else advice,
            detail=translate_text(finding.detail, *names),
        )

    results = replace(
        audit.results,
        findings=tuple(map(translate_finding, audit.results.findings)),
        skips=tuple(
            skip._replace(reason=translate_text(skip.reason)) for skip in audit.results.skips
        ),
        annotations=tuple(
            replace(annotation, text=translate_text(annotation.text))
            for annotation in audit.results.annotations
        ),
    )
    return replace(audit, results=results)


def _translate_flag(flag: str, suffix: str, parameters: Mapping[str, bool]) -> tuple[str, int]:
    """Return the replacement for `--flag`, and the length of its value in `suffix`."""
    keyword = flag.replace("-", "_")
    if f"{keyword}s" in _PLURAL_KEYWORDS:
        keyword += "s"
    if parameters.get(keyword, keyword in _SWITCHES):
        return f"{keyword}=True", 0
    if keyword not in parameters and keyword not in _VALUE_KEYWORDS:
        return f"--{flag}", 0
    if keyword == "source_delays" and (value := re.match(r" (\S+)=SPAN", suffix)):
        return f'{keyword}={{"{value[1]}": SPAN}}', value.end()
    if keyword in _STRING_VALUES and (
        value := re.match(rf" ({_STRING_VALUES[keyword]}){_WORD_END}", suffix)
    ):
        return f'{keyword}="{value[1]}"', value.end()
    if value := re.match(rf" ({_LITERAL_VALUE})", suffix):
        return f"{keyword}={value[1]}", value.end()
    return f"{keyword}=", 0
