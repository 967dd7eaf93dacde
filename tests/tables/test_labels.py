"""Class names are strings, and development labels are parsed independently of test labels."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldseal.columnar import arrow
from foldseal.tables.io.column import ChunkedColumn
from foldseal.tables.parsing.labels import LabelColumn, find_class_indices
from support.reading import get_cell_error, parse_table, read_values
from support.running import mentions_option

VALUES = st.sampled_from(["0", "1", "2", "001", "0.5", "True", "up", "1,5", "1e999"])


def build_table(*labels):
    return pa.table({"y": labels})


@pytest.mark.parametrize(
    ("labels", "kind", "expected"),
    [
        (["001", "1", "0"], None, ["001", "1", "0"]),
        (["1.10", "1.1", "a"], "classes", ["1.10", "1.1", "a"]),
        (["1.0", "1", "TRUE"], "classes", ["1", "1", "True"]),
        (["NA", "EU", "null"], "classes", ["NA", "EU", "null"]),
    ],
)
def test_class_names_are_normalized(labels, kind, expected):
    assert read_values(build_table(*labels), label="y", label_kind=kind)["label"] == expected


def test_na_is_missing_in_numeric_label_and_ambiguous_in_text_label():
    assert get_cell_error(build_table("2", "3", "2", "3", "NA"), label="y").is_empty
    error = get_cell_error(build_table("EU", "AS", "NA"), label="y")
    assert (error.is_empty, error.rows.tolist()) == (False, [2])
    assert mentions_option(error.remediation, "--label-kind")
    assert "classes" in error.remediation


def test_nan_is_not_a_class():
    (missing,) = parse_table(
        build_table(1.0, float("nan")), label="y", label_kind="classes"
    ).cell_errors
    assert missing.is_empty


@given(st.lists(VALUES, min_size=1, max_size=6), st.lists(VALUES, min_size=1, max_size=3))
def test_test_rows_do_not_affect_label_kind(development, test):
    def parse_labels(values):
        column = LabelColumn.from_column(
            "y", ChunkedColumn.from_array(arrow.make_string_array(values)), None, False
        )
        labels, flaws = column.parse_rows(np.arange(len(development)))
        errors = [(each.cause, each.rows.tolist()) for each in column.find_missing_labels() + flaws]
        return column, (labels.kind, labels.values.tobytes(), labels.classes, errors)

    column, result = parse_labels(development + test)
    assert result == parse_labels(development)[1]
    test_labels = column.parse_held_out_rows(np.arange(len(test)) + len(development), result[0])
    if test_labels.classes is None:
        assert test_labels.values.tolist() == [float(value == "True" or value) for value in test]
    else:
        assert test_labels.classes.take(test_labels.values).to_pylist() == test


def test_classes_match_numerically_only_if_unambiguous():
    known_classes, queried_classes = (
        arrow.make_string_array(["001", "1", "2"]),
        arrow.make_string_array(["1", "001", "01", "002", "3"]),
    )
    assert find_class_indices(queried_classes, known_classes).tolist() == [1, 0, -1, 2, -1]
