"""Parsing of id columns: values are trimmed, and ranked in a dictionary that tables share."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, factorize, get_code_dtype, indices_to_mask
from foldseal.columnar.string_index import encode_large_array
from foldseal.dataset.dataset import CellError, DictionaryColumn
from foldseal.dataset.selection import RowSelection
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tables.io.column import ChunkedColumn
from foldseal.tables.parsing.numbers import (
    CANONICAL_INTEGER_REGEX,
    FORMULA_ERROR_MESSAGE,
    SPREADSHEET_ERROR_REGEX,
    to_trimmed_text,
)


@identity_dataclass
class IdColumn:
    """An id or group column, before its values are ranked."""

    name: str
    column: ChunkedColumn

    @classmethod
    def from_column(cls, name: str, column: ChunkedColumn) -> Self:
        """Wrap `column`, deduplicating its values unless they are integers."""
        return cls(
            name, column if _is_integer_array(column.values) else column.deduplicate_values()
        )

    @cached_property
    def trimmed_strings(self) -> arrow.Array:
        """The values as trimmed strings."""
        values = self.column.values
        # Most columns need no trimming, in which case the copy is discarded.
        return values if values.equals(texts := to_trimmed_text(values)) else texts

    @property
    def has_trimmed_values(self) -> bool:
        values = self.column.values
        return values.type == arrow.STRING_TYPE and not values.equals(self.trimmed_strings)

    @property
    def has_unique_texts(self) -> bool:
        return not self.column.may_have_duplicates and self.trimmed_strings is self.column.values

    def is_prefix_of(self, other: Self) -> bool:
        """Return whether this column's values are a prefix of the values of `other`."""
        values = self.column.values
        return self is other or bool(values.equals(other.column.values[: len(values)]))

    def to_dictionary_column(self) -> DictionaryColumn:
        """Return the rows encoded with a dictionary of only this column's values."""
        return self.expand_to_rows(build_shared_dictionary([self])[0])

    def expand_to_rows(self, value_ranks: DictionaryColumn) -> DictionaryColumn:
        """Convert `value_ranks`, which has one code per value, to one code per row."""
        return replace(value_ranks, codes=self.column.decode_rows(value_ranks.codes))

    def iter_cell_errors(self) -> Iterator[CellError]:
        """Yield an error for the empty cells, if there are any."""
        if _is_integer_array(self.column.values):
            return
        if len(rows := self.column.find_rows(arrow.find_empty_strings(self.trimmed_strings))):
            yield CellError(
                self.name, rows, "is empty", "Fill in the value, or remove the row.", True
            )

    def iter_formula_errors(self) -> Iterator[CellError]:
        """Yield an error for the cells that contain a spreadsheet error, such as #REF!."""
        if self.column.values.type == arrow.STRING_TYPE and b"#" in bytes(
            arrow.get_string_bytes(self.trimmed_strings)
        ):
            is_error = arrow.match_regex(self.trimmed_strings, f"{SPREADSHEET_ERROR_REGEX}|#N/A")
            if len(rows := self.column.find_rows(is_error)):
                yield CellError(self.name, rows, *FORMULA_ERROR_MESSAGE)


def build_shared_dictionary(columns: Sequence[IdColumn]) -> list[DictionaryColumn]:
    """Return the rank of each column's values in the sorted union of all `columns`."""
    # If columns shared a `StringIndex`, the values of each are a prefix of the longest one's.
    longest = max(columns, key=lambda column: len(column.column.values))
    distinct_columns = [
        longest,
        *(column for column in columns if not column.is_prefix_of(longest)),
    ]
    if all(_is_integer_array(column.column.values) for column in distinct_columns):
        values = [arrow.to_numpy(column.column.values, np.int64) for column in distinct_columns]
        ranked = _rank_integers(np.concatenate(values))
    elif distinct_columns == [longest] and longest.has_unique_texts:
        ranked = _rank_strings(longest.trimmed_strings)
    else:
        codes, categories = encode_large_array(
            arrow.concatenate([column.trimmed_strings for column in distinct_columns])
        )
        ranked = _rank_strings(categories)
        ranked = replace(ranked, codes=ranked.codes[codes])
    ends = np.cumsum([len(column.column.values) for column in distinct_columns])
    codes_by_column = dict(zip(distinct_columns, np.split(ranked.codes, ends[:-1]), strict=True))
    ranked = replace(
        ranked, had_spaces=any(column.has_trimmed_values for column in distinct_columns)
    )
    return [
        replace(
            ranked,
            codes=codes_by_column.get(column, codes_by_column[longest])[
                : len(column.column.values)
            ],
        )
        for column in columns
    ]


def rerank_ids(ids: DictionaryColumn, rows: RowSelection) -> DictionaryColumn:
    """Rank `ids` using only the categories in `rows`, which may all be integers."""
    if ids.is_integer or not arrow.match_regex(ids.categories, CANONICAL_INTEGER_REGEX).any():
        return ids
    used_codes = np.flatnonzero(indices_to_mask(rows.take(ids.codes), len(ids.categories)))
    ranked = _rank_strings(arrow.take(ids.categories, used_codes))
    ranks = np.zeros(len(ids.categories), ranked.codes.dtype)
    ranks[used_codes] = ranked.codes
    return replace(ranked, codes=ranks[ids.codes], had_spaces=ids.had_spaces)


def _rank_strings(categories: arrow.Array) -> DictionaryColumn:
    """Rank distinct `categories` numerically if all are integers, and by code point otherwise."""
    if (integers := _try_parse_integers(categories)) is not None:
        return _rank_integers(integers)
    order = arrow.argsort(categories)
    ranks = np.empty(len(categories), get_code_dtype(len(categories)))
    ranks[order] = np.arange(len(categories))
    return DictionaryColumn(ranks, arrow.take(categories, order))


def _rank_integers(integers: Ints) -> DictionaryColumn:
    """Return `integers` encoded with a numerically sorted dictionary."""
    ranks, category_count = factorize(integers)
    integer_categories = np.empty(category_count, integers.dtype)
    integer_categories[ranks] = integers
    return DictionaryColumn(
        ranks, arrow.to_strings(arrow.from_numpy(integer_categories)), integer_categories
    )


def _is_integer_array(values: arrow.Array) -> bool:
    return bool(pa.types.is_signed_integer(values.type) and not values.null_count)


def _try_parse_integers(categories: arrow.Array) -> Ints | None:
    """Return `categories` as 64-bit integers, or None unless all are canonical integers."""
    # The first value rules out most text columns.
    if all(
        arrow.match_regex(subset, CANONICAL_INTEGER_REGEX).all()
        for subset in (categories.slice(0, 1), categories)
    ):
        for dtype in (np.int64, np.uint64):
            with suppress(pa.ArrowInvalid):
                return arrow.to_numpy(categories, dtype)
    return None
