"""Derivation of a group column from another column, for `--group-pattern COL:REGEX`."""

import re
from dataclasses import replace

from foldseal.columnar import arrow
from foldseal.dataset.schema import GroupPattern
from foldseal.errors import UsageError
from foldseal.results.formatting import format_count, quote_value
from foldseal.tables.io.column import ChunkedColumn
from foldseal.tables.io.table import Table
from foldseal.tables.parsing.numbers import to_trimmed_text


def extract_group_column(table: Table, pattern: GroupPattern) -> ChunkedColumn:
    """Return the first capture group of `pattern` for each row of `table`.

    `pattern` specifies the source column. Raise `UsageError` if a non-empty value has no capture.
    An empty value stays empty.
    """
    column, search = table.columns[pattern.column], re.compile(pattern.regex).search
    texts = to_trimmed_text(column.values)
    captures = arrow.make_string_array(
        (match[1] or "") if (match := search(text or "")) else "" for text in texts.to_pylist()
    )
    is_unmatched = arrow.find_empty_strings(captures) & ~arrow.find_empty_strings(texts)
    if len(rows := column.find_rows(is_unmatched)):
        location, row = table.location, int(rows[0])
        raise UsageError(
            f"--group-pattern {quote_value(pattern.regex)} captures nothing in "
            f"{format_count(len(rows), 'row')} of the column {quote_value(pattern.column)}, "
            f"first at {location.format_row(row)} of {location.get_file(row)}."
        )
    return replace(column, values=captures, may_have_duplicates=True, precision_loss_mask=None)
