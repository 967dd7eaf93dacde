from decimal import Decimal

import pyarrow as pa
import pytest

from foldseal.columnar import arrow
from foldseal.tables.parsing.numbers import match_null_tokens, nullify_missing_values


def test_null_tokens_match_in_any_case():
    texts = arrow.make_string_array(["None", "<NA>", "NULL", "", "nano", "0"])
    assert match_null_tokens(texts).tolist() == [True, True, True, True, False, False]


@pytest.mark.parametrize(
    ("values", "tokens", "expected"),
    [
        (pa.array([" B", "b", "-99.0", "99"]), ["B", "-99"], [None, "b", None, "99"]),
        (pa.array([-99, 3, None], pa.int8()), ["-99.0", "B"], [None, 3, None]),
        (pa.array([-99.9, 1.5], pa.float32()), ["-99.9"], [None, 1.5]),
        (pa.array([Decimal("-99.00"), Decimal("1.50")]), ["-99"], [None, Decimal("1.50")]),
        (pa.array(["B", "x"]).dictionary_encode(), ["B"], [None, "x"]),
        (pa.array([True, False]), ["1"], [True, False]),
        (pa.array([[1], [2]]), ["1"], [[1], [2]]),
    ],
)
def test_missing_values_become_null(values, tokens, expected):
    assert nullify_missing_values(values, tokens).to_pylist() == expected


def test_numeric_token_matches_decimal_comma():
    values = arrow.make_string_array(["-99,90", "1,5"])
    assert nullify_missing_values(values, ["-99.9"], True).to_pylist() == [None, "1,5"]
