"""Duplicate detection on a column subset gives the same result as on all columns."""

import numpy as np
import pandas as pd
import pytest

import foldseal


def count_duplicate_rows(frame):
    report = foldseal.freeze(frame, dry_run=True)
    return report.audits[0].evidence["copied_rows"]


def build_wide_frame():
    return pd.DataFrame(np.random.RandomState(0).randn(200, 60)).add_prefix("x")


@pytest.mark.parametrize("has_row_id_columns", [False, True])
def test_duplicate_row_is_detected(has_row_id_columns):
    frame = build_wide_frame()
    assert count_duplicate_rows(frame) == 0
    frame.iloc[150] = frame.iloc[3]
    if has_row_id_columns:
        frame[frame.columns[::10]] = np.arange(200)[:, None] + np.arange(6)
    assert count_duplicate_rows(frame) == 2


@pytest.mark.parametrize("column_index", [0, 1, 59])
def test_row_differing_in_one_column_is_not_a_duplicate(column_index):
    frame = build_wide_frame()
    frame.iloc[150] = frame.iloc[3]
    frame.iloc[150, column_index] += 1
    assert count_duplicate_rows(frame) == 0
