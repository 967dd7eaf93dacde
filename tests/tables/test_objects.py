"""pandas values that Arrow conversion would silently change."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import foldseal
from foldseal.tables.frames.dispatch import from_native
from support.reading import TABLE_FORMATS, get_cell_error, read_values


def build_object_frame(*values):
    return pd.DataFrame(dict.fromkeys(("at", "known"), pd.Series(values, dtype=object)))


@pytest.mark.parametrize(
    "values",
    [
        [date(2020, 1, 1), date(2020, 1, 2)],
        [date(2020, 1, 1), datetime(2020, 1, 2, 12)],
        [pd.Timestamp(2020, 1, 1, nanosecond=1), pd.Timestamp(2020, 1, 2, nanosecond=1)],
        [pd.Timestamp("2020-01-01 00:00-05:00"), pd.Timestamp("2020-07-01 00:00-04:00")],
    ],
)
def test_object_dtype_times_match_csv(values):
    frame, roles = build_object_frame(*values), {"time": "at", "known": "known"}
    expected = read_values(TABLE_FORMATS["CSV"](frame, "."), **roles)
    assert read_values(frame, **roles) == expected
    assert (
        read_values(frame.astype(pd.CategoricalDtype(pd.Index(values, object))), **roles)
        == expected
    )


@pytest.mark.parametrize(
    "invalid_value",
    [
        pytest.param(datetime(2020, 1, 3, 9, tzinfo=UTC), id="aware"),
        pytest.param(43_831, id="serial_date"),
        pytest.param(None, id="null"),
    ],
)
def test_invalid_object_among_times_is_reported(invalid_value, snapshot):
    cell_error = get_cell_error(
        build_object_frame(datetime(2020, 1, 1, 9), datetime(2020, 1, 2, 9), invalid_value),
        time="at",
    )
    assert cell_error.rows.tolist() == [2]
    assert cell_error.cause == snapshot


@pytest.mark.parametrize("index", [["p", "q", "r"], range(5, 8)])
@pytest.mark.parametrize("name", [None, "id"])
def test_arrow_table_uses_pandas_index_as_key(index, name):
    frame = pd.DataFrame({"x": [0.5, 0.6, 0.7], "y": [1, 0, 1]}, index).rename_axis(name)
    keys = from_native(pa.Table.from_pandas(frame)).select_columns([name or "#1"]).to_native()
    assert keys.to_pydict() == {name or "#1": list(index)}


SIDES = ["train"] * 200 + ["test"] * 100


@pytest.mark.parametrize("role", ["id", "group", "label"])
@pytest.mark.parametrize(
    "values",
    [
        [[number] for number in range(300)],
        [np.array([number]) for number in range(300)],
        [{"a": number} for number in range(300)],
        [*map(str, range(299)), [299]],
        pd.arrays.ArrowExtensionArray(pa.array([[number] for number in range(300)])),
    ],
    ids=["list", "array", "dict", "last_cell", "arrow_list"],
)
def test_container_column_cannot_have_role(values, role):
    frame = pd.DataFrame({"nested": values, "x": range(300), "side": SIDES})
    report = foldseal.check(frame, split="side", **{role: "nested"})
    assert [finding.rule for finding in report.findings] == ["file-unreadable"]


def test_tuple_ids_are_compared():
    frame = pd.DataFrame({"id": [(number % 299, "a") for number in range(300)], "side": SIDES})
    report = foldseal.check(frame, split="side", id="id")
    assert [finding.rule for finding in report.findings] == ["duplicate-key"]


@pytest.mark.parametrize("copy_count", [0, 20])
def test_long_array_features_are_compared_in_full(copy_count):
    images = np.pad(np.random.default_rng(0).random((300, 1200)), [(0, 0), (3, 3)])
    images[200 : 200 + copy_count] = images[:copy_count]
    frame = pd.DataFrame({"id": range(300), "image": list(images), "side": SIDES})
    report = foldseal.check(frame, split="side", id="id")
    expected = [("row-copied", copy_count)] if copy_count else []
    assert [(finding.rule, finding.count) for finding in report.findings] == expected
