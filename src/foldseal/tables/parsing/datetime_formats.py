"""Validation of `--date-format`, and parsing with it.

A simple format is translated to regular expressions over digit-masked text, so that few values need
a call to `strptime`.
"""

import re
from datetime import UTC, datetime, timedelta
from typing import Self

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import quote_value
from foldseal.tables.parsing.datetimes import (
    DAY,
    EPOCH,
    MONTH,
    SECOND,
    WEEK,
    YEAR,
    DatetimeParseError,
    ParsedDatetimes,
)

# Python parses two-digit years up to 68 as 20xx. For these years, 19xx is as likely.
_AMBIGUOUS_CENTURY_YEARS = range(2040, 2069)
_SUPPORTED_DIRECTIVES = set("aAwudbBmyYHIpMSfzjUWcxXGV%")
# `strptime` ignores or misparses each key unless the format has one of the directives in its value.
_DIRECTIVE_DEPENDENCIES = {
    "d": "mbB",
    "U": "aAwu",
    "G": "V",
    "V": "G",
    "p": "I",
    "I": "p",
    "M": "HI",
    "S": "M",
    "f": "SX",
    "z": "HIcX",
}
_EXCLUSIVE_DIRECTIVES = ("mbB", "HI", "Yy")
_WEEKDAY_DIRECTIVES = set("aAwu")

# Each directive's field name in `DatetimeFields`, and its padded width.
_NUMERIC_DIRECTIVES = {
    "%Y": ("y", 4),
    "%m": ("m", 2),
    "%d": ("d", 2),
    "%H": ("hour", 2),
    "%I": ("hour", 2),
    "%M": ("minute", 2),
    "%S": ("second", 2),
}
_DIRECTIVE_PATTERNS = {
    "%f": "(?P<fraction>0{1,6})",
    "%b": "(?P<name>[a-z]{3})",
    "%p": "(?P<meridiem>[ap]m)",
    "%z": "(?P<zone>z|(?P<sign>[+-])(?P<zh>00):?(?P<zm>00))",
}
_SIMPLE_FORMAT_PATTERN = r"(?:%[YmdHIMSfbpz]|[^%\d])+"
_ADJACENT_DIRECTIVES_PATTERN = "%[YmdHIMSfz]%[YmdHIMSf]"


def validate_date_format(date_format: str) -> None:
    """Raise `UsageError` if `strptime` would ignore or misparse any part of `date_format`."""
    directives, message_prefix = (
        _extract_directives(date_format),
        f"--date-format {quote_value(date_format)}",
    )
    if not directives & set("YyGcx"):
        raise UsageError(f"{message_prefix} has no year. Add %Y, as in %d/%m/%Y.")
    if unsupported := sorted(directives - _SUPPORTED_DIRECTIVES):
        advice = " Write the time zone as an offset, and use %z." if "Z" in unsupported else ""
        raise UsageError(f"{message_prefix} has %{unsupported[0]}, which is not supported.{advice}")
    for directive in sorted(directives & set(_DIRECTIVE_DEPENDENCIES)):
        if not directives & set(_DIRECTIVE_DEPENDENCIES[directive]):
            alternatives = " or ".join(
                f"%{dependency}" for dependency in _DIRECTIVE_DEPENDENCIES[directive]
            )
            raise UsageError(f"{message_prefix} has %{directive}, which requires {alternatives}.")
    all_directives = [
        directive for directive in re.findall("%(.)", date_format) if directive != "%"
    ]
    if len(all_directives) > len(set(all_directives)) or any(
        len(directives & set(group)) > 1 for group in _EXCLUSIVE_DIRECTIVES
    ):
        raise UsageError(f"{message_prefix} specifies a field twice.")
    if directives & set("HIX") and not _has_day_directive(directives):
        raise UsageError(f"{message_prefix} has a time of day, but no day.")
    if sum(bool(directives & set(group)) for group in ("mbB", "j", "UWV")) > 1:
        raise UsageError(
            f"{message_prefix} has more than one of a month, a week and a day of the year."
        )


def get_format_granularity(date_format: str) -> int:
    """Return the granularity of the finest field in `date_format`."""
    directives = _extract_directives(date_format)
    if directives & set("HIcX"):
        return SECOND
    if _has_day_directive(directives):
        return DAY
    if directives & set("WV"):
        return WEEK
    return MONTH if directives & set("mbB") else YEAR


def parse_with_strptime(
    texts: arrow.Array, indices: Ints, date_format: str, datetimes: ParsedDatetimes
) -> None:
    """Store each of `texts` that matches `date_format` in `datetimes`, at its `indices` entry."""
    granularity, has_century = (
        get_format_granularity(date_format),
        not _extract_directives(date_format) & set("yx"),
    )
    # Without a weekday, `strptime` would ignore the week.
    full_format, weekday_suffix = (
        (f"{date_format} %u", " 1") if granularity == WEEK else (date_format, "")
    )
    # Arrow's `strptime` would convert 30 February to 1 March.
    for index, text in zip(indices.tolist(), texts.to_pylist(), strict=True):
        try:
            parsed = datetime.strptime(text + weekday_suffix, full_format)
        except ValueError, re.PatternError:
            continue
        since_epoch = parsed.replace(tzinfo=parsed.tzinfo or UTC) - EPOCH
        datetimes.seconds[index] = since_epoch // timedelta(seconds=1)
        datetimes.nanoseconds[index] = since_epoch.microseconds * 1000
        datetimes.granularity[index], datetimes.has_time_zone[index] = (
            granularity,
            parsed.tzinfo is not None,
        )
        datetimes.utc_offset[index] = (parsed.utcoffset() or timedelta()) // timedelta(seconds=1)
        is_ambiguous = not has_century and parsed.year in _AMBIGUOUS_CENTURY_YEARS
        datetimes.error_codes[index] = (
            DatetimeParseError.AMBIGUOUS_CENTURY if is_ambiguous else DatetimeParseError.NONE
        )


@frozen_dataclass
class DateFormatPatterns:
    """Regular expressions for the digit-masked text of values in one date format."""

    # Matches the masked text of every value that fits the format, unless it has non-ASCII digits.
    loose_pattern: re.Pattern[bytes]
    # Matches masked text whose fields can be read at the positions of the named groups.
    strict_pattern: re.Pattern[bytes]

    @classmethod
    def from_date_format(cls, date_format: str) -> Self | None:
        """Translate a validated `date_format`, or return None if only `strptime` can parse it."""
        tokens = re.findall(r"%.|\s+|.", date_format)
        if not re.fullmatch(_SIMPLE_FORMAT_PATTERN, date_format):
            return None
        is_padded = bool(re.search(_ADJACENT_DIRECTIVES_PATTERN, date_format))
        loose_regex = "".join(map(_build_loose_pattern, tokens))
        strict_regex = "".join(_build_strict_pattern(token, is_padded) for token in tokens)
        return cls(re.compile(loose_regex.encode(), re.DOTALL), re.compile(strict_regex.encode()))


def _extract_directives(date_format: str) -> set[str]:
    return set(re.findall("%(.)", date_format))


def _has_day_directive(directives: set[str]) -> bool:
    """Return whether `directives` determine a day."""
    return bool(
        directives & set("djcx") or (directives & set("UWV") and directives & _WEEKDAY_DIRECTIVES)
    )


def _build_loose_pattern(token: str) -> str:
    """Return a regular expression for all masked text that the format `token` could match."""
    if token in _NUMERIC_DIRECTIVES:
        return " ?0+"
    return ".*" if token in _DIRECTIVE_PATTERNS or token.isspace() else re.escape(token.lower())


def _build_strict_pattern(token: str, is_padded: bool) -> str:
    """Return a regular expression that captures the field of the format `token`."""
    if token in _NUMERIC_DIRECTIVES:
        field, width = _NUMERIC_DIRECTIVES[token]
        min_width = width if is_padded or token == "%Y" else 1
        return f"(?P<{field}>0{{{min_width},{width}}})"
    return _DIRECTIVE_PATTERNS.get(token) or (" +" if token.isspace() else re.escape(token.lower()))
