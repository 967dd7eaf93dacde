"""Formatting of values for messages, and escaping of user-supplied text."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import SupportsInt

_MAX_VALUE_LENGTH = 60


def escape_unprintable_text(text: str) -> str:
    """Escape the control, bidirectional and undecodable characters in `text`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_ci_commands(line: str) -> str:
    """Escape `line` so that a CI runner cannot parse it as a logging command."""
    return re.sub(r"^(\s*):(?=:)", r"\1\\x3a", re.sub(r"#(?=#(vso)?\[)", r"\\x23", line))


def get_display_width(text: str) -> int:
    """Return the width of `text` in terminal columns. A wide East Asian character has width 2."""
    spacing_chars = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing_chars)


def pad_text_to_width(text: str, width: int) -> str:
    """Pad `text` with trailing spaces to `width` terminal columns."""
    return text + " " * (width - get_display_width(text))


def truncate_value(value: str) -> str:
    """Return the first line of `value`, limited to `_MAX_VALUE_LENGTH` characters.

    After an unclosed quote, the remaining lines may be other rows of the table.
    """
    prefix = value[:_MAX_VALUE_LENGTH].replace("\r", "\n").partition("\n")[0]
    return prefix if prefix == value else prefix + "..."


def quote_value(value: str) -> str:
    """Return `value` truncated and in single quotes."""
    return f"'{truncate_value(value)}'"


def quote_escaped_value(value: str) -> str:
    """Return `value` in quotes, with confusable characters escaped.

    Every character other than printable ASCII and CJK ideographs is escaped.
    """
    escaped_chars = (
        char if unicodedata.name(char, "").startswith("CJK UNIFIED") else ascii(char)[1:-1]
        for char in value
    )
    return f"'{''.join(escaped_chars)}'"


def format_list(values: Iterable[str], max_count: int = 12) -> str:
    """Join at most `max_count` quoted `values`, and append the count of omitted values."""
    return join_with_limit([quote_value(value) for value in values], max_count)


def join_with_limit(texts: Sequence[str], max_count: int) -> str:
    """Join the first `max_count` of `texts` with commas, and append the count of the others."""
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def format_count(count: SupportsInt, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized if needed."""
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"


def format_statistic(value: object) -> str:
    """Format `value` for display: 6 significant digits for a float, "undefined" for None."""
    if value is None:
        return "undefined"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def format_path(path: str | os.PathLike[str]) -> str:
    """Return `path` as valid Unicode with forward slashes, escaping undecodable bytes."""
    return os.fsencode(path).replace(os.sep.encode(), b"/").decode(errors="backslashreplace")
