"""A DuckDB relation is returned with its column types and values."""

import duckdb
import pytest
from sklearn.linear_model import Ridge

import foldseal
from support.tables import create_plan

SIZE = "(['small', 'medium', 'large'][1 + i % 3])::enum('small', 'medium', 'large')"
COLUMNS = f"""
    md5(i::varchar)::uuid as id, date '2021-01-01' + i::int as day, sin(i) as x, cos(i) as y,
    {SIZE} as "size.name", [{SIZE}] as sizes, {{'size': {SIZE}}} as record,
    (i % 2)::varchar::enum('1', '0') as fold, ('[' || i || ']')::json as document,
    i::hugeint << 100 as total
"""


@pytest.fixture
def relation():
    with duckdb.connect() as connection:
        yield connection.sql(f"select {COLUMNS} from range(40) t(i)")


def test_plan_rows_preserves_duckdb_types_and_values(relation):
    plan = create_plan(relation, "d", "k-fold", id="id", label="y", no_time=True)
    rows = plan.rows(relation, "train")
    assert (rows.columns, rows.types) == (relation.columns, relation.types)
    assert rows.fetchall() == relation.fetchall()
    assert rows.max('"size.name"').fetchall() == [("large",)]


def test_predictions_keep_the_key_type_and_do_not_cast_new_columns(relation):
    plan = create_plan(relation, "d", "k-fold", id="id", label="y", no_time=True)
    predictions = plan.predict(Ridge(), relation, ["x"])
    assert list(map(str, predictions.types)) == ["UUID", "VARCHAR", "DOUBLE"]
    assert foldseal.score("d", predictions, split="folds", plan="k-fold")


def test_replay_passes_the_original_types_to_every_run(relation):
    observed_types = []

    def build_features(table):
        observed_types.append(table.types)
        return table.project("day, x")

    assert foldseal.replay(build_features, relation, time="day", runs=4)
    assert len(observed_types) > 2
    assert all(types == relation.types for types in observed_types)
