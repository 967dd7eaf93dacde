"""Dictionary encoding in chunks gives the same codes as encoding in one call."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldseal.columnar import arrow
from foldseal.columnar.arrays import argsort_stable
from foldseal.columnar.parallel_arrays import build_time_axis
from foldseal.columnar.string_index import StringIndex
from foldseal.tables.io.column import ColumnBuilder
from support.sizes import use_small_chunks

# Strings that differ only in length, in a NUL, or just after an 8-byte boundary.
STRINGS = st.builds(
    str.__add__, st.sampled_from(["", "a" * 7, "a" * 15]), st.text("a \0股", max_size=3)
)
CHUNKS = st.lists(st.lists(STRINGS, max_size=12), min_size=1, max_size=9)
TICKS = st.integers(-5, 40) | st.integers(-(2**62), 2**62)


@given(CHUNKS)
def test_chunked_text_index_matches_arrow_encoding(chunks):
    with use_small_chunks():
        index = StringIndex()
        # A slice of an array does not begin at its buffer's start.
        codes = np.concatenate(
            [index.encode_strings(arrow.make_string_array(["x", *chunk])[1:]) for chunk in chunks]
        )
    expected_codes, expected = arrow.dictionary_encode(
        arrow.make_string_array(text for chunk in chunks for text in chunk)
    )
    assert codes.tolist() == expected_codes.tolist()
    assert index.get_categories().to_pylist() == expected.to_pylist()


def test_shared_index_assigns_one_code_per_string_across_threads():
    names = arrow.make_string_array(f"id {number}" for number in range(20_000))
    columns = [names.take(np.random.RandomState(seed).permutation(20_000)) for seed in range(4)]
    index = StringIndex()

    def encode_column(column):
        return np.concatenate(
            [index.encode_strings(column[start : start + 500]) for start in range(0, 20_000, 500)]
        )

    with ThreadPoolExecutor(4) as pool:
        code_arrays = list(pool.map(encode_column, columns))
    assert index.category_count == len(names)
    assert [index.get_categories().take(codes) for codes in code_arrays] == columns


@given(CHUNKS, st.booleans(), st.integers(0, 30))
def test_column_builder_preserves_every_row(chunks, is_shared, long_string_index):
    chunks = chunks * 3
    chunks.insert(long_string_index, ["too long for the index " * 9, "a"])
    with use_small_chunks():
        builder = ColumnBuilder(shared_index=StringIndex() if is_shared else None)
        for chunk in chunks[:20]:
            builder.add_array(arrow.make_string_array(chunk))
        built, rows = builder.build_column(), [text for chunk in chunks[:20] for text in chunk]
        assert sorted(built.deduplicate_values().values.to_pylist()) == sorted(set(rows))
        for column in (built, built.deduplicate_values()):
            assert arrow.take(column.values, column.compute_row_codes()).to_pylist() == rows
            assert [column.get_cell_text(row) for row in range(len(rows))] == [
                r.strip() for r in rows
            ]
            expected_counts = np.bincount(column.compute_row_codes(), minlength=len(column.values))
            assert column.count_rows_per_value().tolist() == expected_counts.tolist()


@given(st.lists(st.lists(TICKS, max_size=40), min_size=1, max_size=4).filter(any))
def test_shared_axis_is_sorted_and_unique(columns):
    with use_small_chunks():
        axis, indices = build_time_axis([np.array(values, "datetime64[ns]") for values in columns])
    ticks = axis.view(np.int64)
    assert ticks.tolist() == sorted({tick for values in columns for tick in values})
    assert [ticks[values].tolist() for values in indices] == columns


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("shift", [0, 7, 8, 9])
def test_argsort_stable_matches_numpy_near_the_packing_limit(dtype, shift):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    for low in (0, limits.min):
        codes = rng.choice(rng.integers(low, limits.max >> shift, 20, dtype, endpoint=True), 200)
        assert argsort_stable(codes).tolist() == np.argsort(codes, kind="stable").tolist()
