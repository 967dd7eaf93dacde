"""Vectorized parsing of dates and timestamps in common text formats.

With its digits masked, a column of any length has only a few distinct patterns. Each pattern is
matched once, and the digits of all its values are then parsed together.
"""

import re
from collections.abc import Iterator

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Ints,
    Mask,
    argsort_stable,
    downcast_codes,
    find_run_starts,
    make_chunk_slices,
)
from foldseal.dataset.schema import DAY_SECONDS, normalize_column_name
from foldseal.errors import UsageError
from foldseal.results.formatting import format_list
from foldseal.tables.parsing.datetime_formats import (
    DateFormatPatterns,
    get_format_granularity,
    parse_with_strptime,
    validate_date_format,
)
from foldseal.tables.parsing.datetimes import (
    DAY,
    MONTH,
    QUARTER,
    SECOND,
    WEEK,
    YEAR,
    DatetimeParseError,
    ParsedDatetimes,
    compute_next_period_start,
    floor_to_monday,
    slice_if_consecutive,
)
from foldseal.tables.parsing.epochs import NULL_REGEX
from foldseal.tables.parsing.numbers import to_trimmed_text

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTH_NUMBERS = {
    variant.encode(): number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for variant in (name, name[:3], name[:4])
}
# UTC offsets in hours. Ambiguous abbreviations, such as CST, IST and BST, are omitted.
_ZONE_OFFSET_HOURS = {
    b"est": -5,
    b"edt": -4,
    b"mdt": -6,
    b"pst": -8,
    b"pdt": -7,
    b"cet": 1,
    b"cest": 2,
}
_ZONE_OFFSET_HOURS |= {b"eet": 2, b"eest": 3, b"hkt": 8, b"sgt": 8, b"jst": 9, b"kst": 9}

# These match masked text, in which every digit is 0 and every letter is lowercase.
_YEAR_REGEX, _MONTH_REGEX, _DAY_REGEX, _MONTH_NAME_REGEX = (
    "(?P<y>0000)",
    "(?P<m>00?)",
    "(?P<d>00?)",
    r"(?P<name>[a-z]{3,9})\.?",
)
_ANY_MONTH_REGEX = f"(?:{'|'.join(name[:3] for name in _MONTH_NAMES.split())})[a-z]*"
_WEEKDAY_REGEX = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_ZERO_FRACTION_REGEX = r"(?:\.(?P<zero>0{1,9}))?"
_TIME_OF_DAY_REGEX = (
    r"(?P<hour>00?):(?P<minute>00)(?::(?P<second>00)(?:[.,](?P<fraction>0{1,9}))?)?"
    r" ?(?P<meridiem>[ap]m)? ?(?P<zone>(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zh>00):?(?P<zm>00)?)?)"
    r" ?[\[(]?(?P<zone_name>[a-z]{3,5}|[a-z]+/[a-z_/-]+)?[\])]?"
)
_TIME_SUFFIX_REGEX = rf"(?:(?:t|,? +){_TIME_OF_DAY_REGEX})?"
_DATETIME_REGEXES = [
    rf"{_YEAR_REGEX}(?P<separator>[-/.]){_MONTH_REGEX}(?P=separator){_DAY_REGEX}{_TIME_SUFFIX_REGEX}",
    rf"{_YEAR_REGEX}(?P<m>00)(?P<d>00){_ZERO_FRACTION_REGEX}{_TIME_SUFFIX_REGEX}",
    rf"{_YEAR_REGEX}(?P<m>00)(?P<d>00)(?:[t _]|(?=0{{6}}))"
    r"(?P<hour>00)(?P<minute>00)(?P<second>00)?(?P<zone>z)?",
    rf"{_YEAR_REGEX} ?年 ?{_MONTH_REGEX} ?月 ?{_DAY_REGEX} ?(?:日)?{_TIME_SUFFIX_REGEX}",
    rf"{_WEEKDAY_REGEX}{_DAY_REGEX}[ -]?{_MONTH_NAME_REGEX}[ ,-]*{_YEAR_REGEX}{_TIME_SUFFIX_REGEX}",
    rf"{_WEEKDAY_REGEX}{_MONTH_NAME_REGEX} {_DAY_REGEX},? {_YEAR_REGEX}{_TIME_SUFFIX_REGEX}",
    rf"{_WEEKDAY_REGEX}{_MONTH_NAME_REGEX} +{_DAY_REGEX} {_TIME_OF_DAY_REGEX} {_YEAR_REGEX}",
    rf"(?P<first>00?)(?P<separator>[-/.])(?P<other>00?)(?P=separator){_YEAR_REGEX}{_TIME_SUFFIX_REGEX}",
    rf"{_YEAR_REGEX}(?:(?:[-/]|[ -]?m){_MONTH_REGEX}|{_ZERO_FRACTION_REGEX})",
    rf"{_YEAR_REGEX}(?P<m>00){_ZERO_FRACTION_REGEX}",
    rf"{_MONTH_REGEX}[-/]{_YEAR_REGEX}",
    rf"{_YEAR_REGEX} ?年(?: ?{_MONTH_REGEX} ?月)?",
    rf"{_YEAR_REGEX}[ /_-]?q(?P<quarter>0)",
    rf"q(?P<quarter>0)[ /_-]?{_YEAR_REGEX}",
    rf"(?P<quarter>0)q[ /_-]?{_YEAR_REGEX}",
    rf"{_YEAR_REGEX} ?年 ?(?:第)?(?P<quarter>0) ?季度",
    rf"{_YEAR_REGEX}[ /_-]?w(?P<week>00?)",
    rf"{_MONTH_NAME_REGEX}[ -]{_YEAR_REGEX}",
    rf"{_YEAR_REGEX}[ -]{_MONTH_NAME_REGEX}",
    # pandas formats a week as its first and last day.
    rf"{_YEAR_REGEX}-{_MONTH_REGEX}-{_DAY_REGEX}/(?P<last_y>0000)-(?P<last_m>00)-(?P<last_d>00)",
]
_ERRORS_BY_REGEX = {
    NULL_REGEX: DatetimeParseError.EMPTY,
    rf"00?[-/. ](?:00?|[a-z]{{3}})[-/. ]00{_TIME_SUFFIX_REGEX}": DatetimeParseError.SHORT_YEAR,
    rf"{_ANY_MONTH_REGEX}[ -]00|00[ -]{_ANY_MONTH_REGEX}": DatetimeParseError.SHORT_YEAR,
    r"0{5}(?:\.0+)?": DatetimeParseError.SPREADSHEET_SERIAL,
    r"-?0+(?:\.0+)?|[a-z][a-z _-]*0+": DatetimeParseError.NUMBER,
    "0000 00?": DatetimeParseError.AMBIGUOUS_PERIOD,
}

_DIGIT_MASK_TABLE = re.sub(rb"[0-9]", b"0", bytes(range(256)).lower())
# Parsing takes several times the memory of the text, so a long column is parsed in chunks.
_CHUNK_SIZE = 1 << 15

# The separator between the year and the period number, by the name of the second column.
_PERIOD_SEPARATORS = {
    r"(?:.*[ _.-]|iso|epi)?(?:week|wk|woy)(?:[ _.-]?(?:no|num|number|of[ _]?year))?|周次?": "-W",
    r"(?:.*[ _.-]|f)?(?:quarter|qtr|q)(?:[ _.-]?(?:no|num|number))?|季度?": "-Q",
    r"(?:.*[ _.-])?(?:month|mon|mo|mth|mnth)(?:[ _.-]?(?:no|num|number))?|月份?": "-",
}


def match_datetime_pattern(masked_text: bytes) -> re.Match[bytes] | None:
    """Return the match of the first supported format that fits `masked_text`, or None."""
    return next(
        filter(None, (re.fullmatch(regex.encode(), masked_text) for regex in _DATETIME_REGEXES)),
        None,
    )


def classify_parse_error(masked_text: bytes) -> DatetimeParseError:
    """Return the reason why `masked_text` matches no supported format."""
    error_codes = (
        error_code
        for regex, error_code in _ERRORS_BY_REGEX.items()
        if re.fullmatch(regex.encode(), masked_text)
    )
    return next(error_codes, DatetimeParseError.MALFORMED)


class DatetimeFields:
    """The values that share one masked pattern, stored as a matrix of their bytes."""

    def __init__(self, match: re.Match[bytes], texts: arrow.Array, indices: Ints) -> None:
        self.indices, self._match = indices, match
        self._matched_groups = {name: text for name, text in match.groupdict().items() if text}
        self._byte_matrix = np.frombuffer(arrow.get_string_bytes(texts), np.uint8).reshape(
            len(texts), -1
        )

    @property
    def date_separator(self) -> str | None:
        """The separator between the date's fields, or None if no time of day follows them."""
        return (
            self._matched_groups["separator"].decode() if "hour" in self._matched_groups else None
        )

    def parse_integer_field(self, field: str, default: int = 0) -> Ints:
        """Return the integer in `field` of each value, or `default` if the pattern lacks it."""
        if field not in self._matched_groups:
            return np.full(len(self.indices), default, np.int32)
        start, stop = self._match.span(field)
        values = self._parse_digits(start, start + 2 - (stop - start) % 2)
        for offset in range(start + 2 - (stop - start) % 2, stop, 2):
            values *= 100
            values += self._parse_digits(offset, offset + 2)
        return values

    def _parse_digits(self, start: int, stop: int) -> Ints:
        """Return the integer in the one or two bytes from `start` to `stop` of each value."""
        if stop - start == 1:
            return self._byte_matrix[:, start].astype(np.int32) - ord("0")
        # One strided read of two bytes is twice as fast as two reads.
        pairs = self._byte_matrix[:, start:stop].view("<u2")[:, 0].copy()
        numbers: Ints = ((pairs & 0xF) * 10 + ((pairs >> 8) & 0xF)).astype(np.int32)
        return numbers

    def compute_epoch_days(
        self, month_field: str, day_field: str, year_field: str = "y"
    ) -> tuple[Ints, Mask]:
        """Return each value's days since 1970, and a mask of the dates that exist."""
        name = self._matched_groups.get("name")
        year, day = self.parse_integer_field(year_field), self.parse_integer_field(day_field, 1)
        month = self.parse_integer_field(month_field, _MONTH_NUMBERS.get(name, 0) if name else 1)
        if "quarter" in self._matched_groups:
            month = 3 * self.parse_integer_field("quarter") - 2
        months = (year - 1970) * 12 + month - 1
        month_range = np.arange(months.min(), months.max() + 2).astype("datetime64[M]")
        first_days = month_range.astype("datetime64[D]").view(np.int64)
        months -= months.min()
        days = first_days.take(months) + (day - 1)
        exists = (year > 0) & (month > 0) & (month < 13) & (day > 0)
        return days, exists & (days < first_days[1:].take(months)) & (
            self.parse_integer_field("zero") == 0
        )

    def store_datetimes(self, datetimes: ParsedDatetimes, month_field: str, day_field: str) -> None:
        """Parse the values into `datetimes`, using the groups `month_field` and `day_field`."""
        groups, indices = self._matched_groups, slice_if_consecutive(self.indices)
        days, is_valid = self.compute_epoch_days(month_field, day_field)
        granularities = {"hour": SECOND, day_field: DAY, "week": WEEK, "quarter": QUARTER}
        granularities |= {month_field: MONTH, "name": MONTH, "y": YEAR}
        datetimes.granularity[indices] = next(
            granularity for field, granularity in granularities.items() if field in groups
        )
        if "week" in groups:
            days, is_valid = self._compute_week_starts(days, is_valid)
        if "last_y" in groups:
            datetimes.granularity[indices], is_valid = self._infer_range_granularity(days, is_valid)
        datetimes.seconds[indices] = days * DAY_SECONDS
        if "hour" in groups:
            is_valid &= self._add_time_of_day(datetimes)
        is_number = self._match[0].isdigit()
        error_code = DatetimeParseError.NUMBER if is_number else DatetimeParseError.MALFORMED
        datetimes.error_codes[indices] = ~is_valid * np.uint8(error_code)
        if (
            "zone_name" in groups
            and "zone" not in groups
            and groups["zone_name"] not in _ZONE_OFFSET_HOURS
        ):
            datetimes.error_codes[self.indices[is_valid]] = DatetimeParseError.AMBIGUOUS_ZONE_NAME

    def _compute_week_starts(self, year_starts: Ints, is_valid: Mask) -> tuple[Ints, Mask]:
        """Return the Monday of each ISO week, and a mask of the valid weeks.

        A week is valid only if its Thursday is in the year that begins at its entry in
        `year_starts`.
        """
        mondays = floor_to_monday(year_starts + 3) + 7 * (self.parse_integer_field("week") - 1)
        years = (mondays + 3).astype("datetime64[D]").astype("datetime64[Y]")
        return mondays, is_valid & (years == year_starts.astype("datetime64[D]"))

    def _infer_range_granularity(self, first_days: Ints, is_valid: Mask) -> tuple[Ints, Mask]:
        """Return the granularity of each date range, and whether it is exactly one period."""
        last_days, exists = self.compute_epoch_days("last_m", "last_d", "last_y")
        starts, next_starts = (
            first_days.astype("datetime64[D]"),
            (last_days + 1).astype("datetime64[D]"),
        )
        granularities = np.full(len(first_days), DAY)
        for granularity in (YEAR, QUARTER, MONTH, WEEK):
            may_start = (self.parse_integer_field("d") == 1) | (granularity == WEEK)
            granularities[
                may_start & (compute_next_period_start(starts, granularity) == next_starts)
            ] = granularity
        return granularities, is_valid & exists & (granularities < DAY)

    def _add_time_of_day(self, datetimes: ParsedDatetimes) -> Mask:
        """Add the time of day and zone to `datetimes`, and return a mask of the valid times."""
        groups, indices = self._matched_groups, slice_if_consecutive(self.indices)
        hour, minute, second = map(self.parse_integer_field, ("hour", "minute", "second"))
        zone_hours, zone_minutes = self.parse_integer_field("zh"), self.parse_integer_field("zm")
        is_valid: Mask = (hour < 24) & (minute < 60) & (second < 60)
        is_valid &= (zone_hours < 24) & (zone_minutes < 60)
        if meridiem := groups.get("meridiem"):
            is_valid &= (hour > 0) & (hour < 13)
            hour = hour % 12 + (12 if meridiem == b"pm" else 0)
        offset = (zone_hours * 60 + zone_minutes) * (-60 if groups.get("sign") == b"-" else 60)
        if "zone" not in groups:
            offset += 3600 * _ZONE_OFFSET_HOURS.get(groups.get("zone_name", b""), 0)
        datetimes.seconds[indices] += (hour * 60 + minute) * 60 + second - offset
        datetimes.nanoseconds[indices] = self.parse_integer_field("fraction") * 10 ** (
            9 - len(groups.get("fraction", b""))
        )
        datetimes.has_time_zone[indices], datetimes.utc_offset[indices] = (
            "zone" in groups or "zone_name" in groups,
            offset,
        )
        return is_valid


def parse_datetimes(texts: arrow.Array, date_format: str | None) -> ParsedDatetimes:
    """Parse `texts` with `date_format` where it matches, and by their detected format elsewhere."""
    datetimes, ambiguous_fields = _parse_unambiguous_values(texts)
    if not date_format:
        _resolve_day_month_order(ambiguous_fields, datetimes)
    elif len(texts):
        # A value that does not match `date_format` is valid only if it is unambiguous.
        for fields in ambiguous_fields:
            _parse_date_by_format(fields, date_format, datetimes)
        _parse_formatted_values(texts, date_format, datetimes)
    return datetimes


def parse_datetime_chunk(texts: arrow.Array, date_format: str | None) -> ParsedDatetimes | None:
    """Parse the chunk `texts`, or return None if its day and month order is ambiguous."""
    if date_format:
        return parse_datetimes(texts, date_format)
    datetimes, ambiguous_fields = _parse_unambiguous_values(texts)
    return None if ambiguous_fields else datetimes


def combine_datetime_parts(pairs: arrow.Array, date_format: str | None) -> arrow.Array:
    """Combine the two fields of the struct array `pairs` into one string per row.

    A pair is a date and a time of day, or a year and its week, month or quarter. `date_format` may
    describe the date alone, or both fields separated by a space.
    """
    names = [field.name for field in pairs.type]
    # A float column stores the year 1959 as 1959.0.
    parts = [
        arrow.replace_regex(to_trimmed_text(part), r"^([0-9]+)\.0$", r"\1")
        for part in pairs.flatten()
    ]
    parsed_parts = [parse_datetimes(part, date_format) for part in parts]
    are_dates = [
        _is_mostly_true(datetimes.valid_mask & (datetimes.granularity >= DAY))
        for datetimes in parsed_parts
    ]
    are_periods = [
        _is_mostly_true(datetimes.valid_mask & (datetimes.granularity > YEAR))
        for datetimes in parsed_parts
    ]
    if all(are_dates) or (all(are_periods) and not any(are_dates)):
        raise UsageError(
            f"Both {format_list(names)} contain complete dates. Pass --time once, and pass the "
            "time at which the label is known as --label-time."
        )
    is_year = [_is_mostly_true(arrow.match_regex(part, "[0-9]{4}")) for part in parts]
    if are_dates[1] or (is_year[1] and not any(are_dates) and not is_year[0] and not date_format):
        names, parts, parsed_parts = names[::-1], parts[::-1], parsed_parts[::-1]
    first, second = parts
    if any(are_dates) and not (date_format and get_format_granularity(date_format) > DAY):
        texts = arrow.concat_strings(
            _format_iso_dates(first, parsed_parts[0]), " ", _format_times_of_day(second, names[1])
        )
    elif any(is_year) and not date_format:
        texts = _format_year_periods(first, second, names[1])
    else:
        texts = arrow.concat_strings(first, " ", second)
    # The result is empty if either part is null.
    is_null = arrow.match_regex(first, NULL_REGEX) | arrow.match_regex(second, NULL_REGEX)
    return arrow.replace_with_mask(
        texts, is_null, arrow.make_string_array([""] * int(is_null.sum()))
    )


def _parse_date_by_format(
    fields: DatetimeFields, date_format: str, datetimes: ParsedDatetimes
) -> None:
    """Parse `fields` in the day and month order of `date_format`, whatever their time format."""
    separator = fields.date_separator
    if separator and date_format.startswith(f"%d{separator}%m{separator}%Y"):
        fields.store_datetimes(datetimes, "other", "first")
    elif separator and date_format.startswith(f"%m{separator}%d{separator}%Y"):
        fields.store_datetimes(datetimes, "first", "other")
    else:
        datetimes.error_codes[fields.indices] = DatetimeParseError.MALFORMED


def _parse_unambiguous_values(texts: arrow.Array) -> tuple[ParsedDatetimes, list[DatetimeFields]]:
    """Parse `texts`. Also return, unparsed, the values whose day and month order is unknown."""
    datetimes = ParsedDatetimes.from_value_count(len(texts), DatetimeParseError.MALFORMED)
    ambiguous_fields = []
    for masked_text, matching_texts, indices in _group_by_pattern(texts):
        if not (match := match_datetime_pattern(masked_text)):
            datetimes.error_codes[indices] = classify_parse_error(masked_text)
        elif "first" in match.re.groupindex:
            ambiguous_fields.append(DatetimeFields(match, matching_texts, indices))
        else:
            DatetimeFields(match, matching_texts, indices).store_datetimes(datetimes, "m", "d")
    return datetimes, ambiguous_fields


def _parse_formatted_values(
    texts: arrow.Array, date_format: str, datetimes: ParsedDatetimes
) -> None:
    """Store the `texts` that match `date_format` in `datetimes`, and leave the rest unchanged."""
    validate_date_format(date_format)
    patterns = DateFormatPatterns.from_date_format(date_format)
    for masked_text, matching_texts, indices in _group_by_pattern(texts):
        if patterns and (match := patterns.strict_pattern.fullmatch(masked_text)):
            parsed = ParsedDatetimes.from_value_count(
                len(matching_texts), DatetimeParseError.MALFORMED
            )
            DatetimeFields(match, matching_texts, np.arange(len(matching_texts))).store_datetimes(
                parsed, "m", "d"
            )
            datetimes.copy_valid_values(parsed, indices)
            matching_texts, indices = (
                arrow.filter_by_mask(matching_texts, ~parsed.valid_mask),
                indices[~parsed.valid_mask],
            )
        elif (
            patterns and masked_text.isascii() and not patterns.loose_pattern.fullmatch(masked_text)
        ):
            continue
        parse_with_strptime(matching_texts, indices, date_format, datetimes)


def _group_by_pattern(texts: arrow.Array) -> Iterator[tuple[bytes, arrow.Array, Ints]]:
    """Yield (masked text, matching texts, indices) for each pattern in each chunk of `texts`."""
    for chunk in make_chunk_slices(len(texts), _CHUNK_SIZE):
        offsets = arrow.get_offsets(texts[chunk])
        masked = bytes(arrow.get_string_bytes(texts[chunk])).translate(_DIGIT_MASK_TABLE)
        width = int(offsets[1] - offsets[0])
        if (np.diff(offsets) == width).all() and masked == masked[:width] * (len(offsets) - 1):
            yield masked[:width], texts[chunk], np.arange(chunk.start, chunk.stop)
            continue
        pattern_codes, patterns = arrow.dictionary_encode(
            arrow.from_bytes(masked, offsets - offsets[0])
        )
        order = argsort_stable(downcast_codes(pattern_codes, len(patterns)))
        starts = [*np.flatnonzero(find_run_starts(pattern_codes[order])).tolist(), len(order)]
        for masked_text, start, stop in zip(patterns.to_pylist(), starts, starts[1:], strict=False):
            indices = order[start:stop]
            yield masked_text.encode(), arrow.take(texts[chunk], indices), indices + chunk.start


def _resolve_day_month_order(
    ambiguous_fields: list[DatetimeFields], datetimes: ParsedDatetimes
) -> None:
    """Parse `ambiguous_fields` in the day and month order that leaves the fewest invalid dates.

    If both orders tie, flag the values for which they differ as ambiguous.
    """
    field_orders = [("other", "first"), ("first", "other")]
    invalid_counts = [
        sum(int((~fields.compute_epoch_days(*field_order)[1]).sum()) for fields in ambiguous_fields)
        for field_order in field_orders
    ]
    best_order = field_orders[invalid_counts.index(min(invalid_counts))]
    for fields in ambiguous_fields:
        fields.store_datetimes(datetimes, *best_order)
        if invalid_counts[0] == invalid_counts[1]:
            first_numbers, second_numbers = (
                fields.parse_integer_field("first"),
                fields.parse_integer_field("other"),
            )
            is_ambiguous = (first_numbers != second_numbers) & (
                np.maximum(first_numbers, second_numbers) < 13
            )
            datetimes.error_codes[fields.indices[is_ambiguous]] = DatetimeParseError.AMBIGUOUS


def _is_mostly_true(flags: Mask) -> bool:
    """Return whether more than half of `flags` are true."""
    return 2 * int(np.count_nonzero(flags)) > len(flags)


def _format_iso_dates(texts: arrow.Array, datetimes: ParsedDatetimes) -> arrow.Array:
    """Return `texts` with each date rewritten in ISO format."""
    days, seconds_of_day = np.divmod(datetimes.seconds + datetimes.utc_offset, DAY_SECONDS)
    is_date = datetimes.valid_mask & (seconds_of_day == 0) & (datetimes.granularity >= DAY)
    dates = arrow.from_numpy(days[is_date].astype(np.int32)).view("date32")
    return arrow.replace_with_mask(texts, is_date, arrow.to_strings(dates))


def _format_times_of_day(texts: arrow.Array, name: str) -> arrow.Array:
    """Format `texts` as colon-separated times of day.

    The values are read as hours if `name` denotes an hour column, and otherwise as HHMMSS.
    """
    if re.fullmatch("hour|hr|h|小?时", normalize_column_name(name)):
        return arrow.replace_regex(texts, "^([0-9]{1,2})$", r"\1:00")
    # Parse HHMMSS. Fewer digits could be hours and minutes, or minutes and seconds.
    return arrow.replace_regex(texts, "^([0-9]{1,2})([0-9]{2})([0-9]{2})$", r"\1:\2:\3")


def _format_year_periods(years: arrow.Array, periods: arrow.Array, name: str) -> arrow.Array:
    """Join `years` and `periods` as weeks, quarters or months, according to the column `name`."""
    key = normalize_column_name(name)
    separator = next(
        (separator for regex, separator in _PERIOD_SEPARATORS.items() if re.fullmatch(regex, key)),
        " ",
    )
    return arrow.concat_strings(
        years,
        "",
        arrow.replace_regex(arrow.wrap_strings(" ", periods, ""), "^ ([0-9]+)$", rf"{separator}\1"),
    )
