"""`trace --sealed` holds a program to the stored folds, on synthetic and on real data."""

import runpy
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldseal
from support.directories import make_panel_rows, write_directory
from support.running import audit
from support.tables import make_policy

PREAMBLE = """
import json
import numpy as np, pandas as pd, polars as pl, foldseal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit, cross_val_score
from sklearn.preprocessing import StandardScaler
KEYS, FEATURES = ["order_book_id", "prediction_date"], ["ret_1d", "vol_5d"]
table, plan = pd.read_csv("table.csv"), foldseal.load("split")
train, validation = plan.rows(table, "train"), plan.rows(table, "validation")
model = LogisticRegression()
def evaluate(fit, scored, select=lambda rows: rows[FEATURES]):
    predictions = model.fit(select(fit), fit["y"]).predict_proba(select(scored))[:, 1]
    return brier_score_loss(scored["y"], predictions)
def iter_folds():
    indexed = table.set_index(KEYS)
    for fold in json.load(open("split/forward-folds-v1.json"))["folds"][1:]:
        yield [indexed.loc[list(map(tuple, fold[side]))] for side in ("fit_keys", "score_keys")]
"""
SEALED_PROGRAMS = {
    "stored-keys": "for fit, scored in iter_folds(): evaluate(fit, scored)",
    "shuffled-subset": "for fit, scored in iter_folds(): evaluate(fit.sample(frac=0.8), scored)",
    "computed-features": """
        for fit, scored in iter_folds():
            evaluate(fit, scored, lambda rows: np.exp(rows[FEATURES].to_numpy().sum(1))[:, None])
        """,
    "computed-features-with-dropped-rows": """
        table["ret_1d"] = table["ret_1d"].rolling(3).mean().where(np.arange(len(table)) % 11 > 0)
        for sides in list(iter_folds())[1:]:
            evaluate(*(side.dropna() for side in sides), lambda rows: rows[["ret_1d"]].to_numpy())
        """,
    "scaled-by-hand-and-pooled": """
        labels, predictions = [], []
        for fit, scored in iter_folds():
            mean, deviation = fit[FEATURES].mean(), fit[FEATURES].std()
            fit_x, scored_x = (((s[FEATURES] - mean) / deviation).to_numpy() for s in (fit, scored))
            predictions.extend(model.fit(fit_x, fit["y"]).predict_proba(scored_x)[:, 1])
            labels.extend(scored["y"])
        brier_score_loss(labels, predictions)
        """,
    "plan-cv": "cross_val_score(model, train[FEATURES], train['y'], cv=list(plan.cv(train))[1:])",
    "plan-predict": """
        from sklearn.dummy import DummyClassifier
        for strategy in ("prior", "uniform", "stratified"):
            plan.predict(DummyClassifier(strategy=strategy), train, FEATURES)
        """,
    "plan-cv-search": """
        from sklearn.tree import DecisionTreeClassifier
        search = GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1, 2, 3]}, cv=plan.cv(train))
        search.fit(train[FEATURES].to_numpy(), train["y"])
        """,
    "search-within-fold": """
        model = GridSearchCV(model, {"tol": [0.1, 0.01, 0.001]}, cv=2)
        for fit, scored in iter_folds(): evaluate(fit, scored)
        """,
    "validation-then-test-predictions": """
        evaluate(train, validation)
        model.predict(plan.rows(table, "test")[FEATURES])
        """,
}
UNSEALED_PROGRAMS = {
    "own-k-fold": (
        "cross_val_score(model, train[FEATURES], train['y'], cv=KFold(3, shuffle=True))",
        "folds-not-sealed",
    ),
    "own-loop": (
        """
        train = train.sort_values(KEYS[::-1])
        for fit, scored in TimeSeriesSplit(2).split(train):
            evaluate(train.iloc[fit], train.iloc[scored], lambda rows: rows[FEATURES].to_numpy())
        """,
        "folds-not-sealed",
    ),
    "one-purged-row": (
        """
        purged = table.drop(plan.rows(table, ["train", "validation", "test"]).index)
        evaluate(pd.concat([train, purged[30:31]]), validation)
        """,
        "folds-not-sealed",
    ),
    "scaler-on-all-rows": (
        """
        table[FEATURES] = StandardScaler().fit_transform(table[FEATURES])
        for fit, scored in iter_folds(): evaluate(fit, scored)
        """,
        "label-exposed fitted-on-held-out",
    ),
    "scaler-before-plan-predict": (
        """
        from sklearn.tree import DecisionTreeClassifier
        train[FEATURES] = StandardScaler().fit_transform(train[FEATURES])
        plan.predict(DecisionTreeClassifier(max_depth=1), train, FEATURES)
        """,
        "fitted-on-held-out",
    ),
    "scaler-on-purged-rows": (
        """
        *_, (fit, scored) = iter_folds()
        history = table[table["prediction_date"] < scored.index.get_level_values(1).min()]
        scaler = StandardScaler().fit(history[FEATURES])
        evaluate(fit, scored, lambda rows: scaler.transform(rows[FEATURES]))
        """,
        "folds-not-sealed",
    ),
    "encoding-from-validation-labels": (
        """
        *_, (fit, scored) = iter_folds()
        rates = validation.groupby("order_book_id")["y"].mean()
        def select(rows):
            ids = rows.index.get_level_values(0)
            return rows[FEATURES].assign(rate=rates.reindex(ids).fillna(0).to_numpy())
        evaluate(fit, scored, select)
        """,
        "folds-not-sealed",
    ),
    "early-stopping-on-test-rows": (
        """
        from xgboost import XGBClassifier
        test = table.loc[plan.rows(table, "test").index]
        model = XGBClassifier(n_estimators=3, early_stopping_rounds=2)
        model.fit(train[FEATURES], train["y"], eval_set=[(test[FEATURES], test["y"])])
        model.score(validation[FEATURES], validation["y"])
        """,
        "label-exposed",
    ),
    "score-on-test-rows": (
        "evaluate(train, table.loc[plan.rows(table, 'test').index])",
        "label-exposed",
    ),
}


@pytest.fixture(params=["synthetic", "sse50"])
def sealed(request):
    """Write the directory `split` with its folds, and `table.csv`."""
    if request.param == "sse50":
        shutil.copytree(request.getfixturevalue("sse50"), "split")
        shutil.copyfile(request.getfixturevalue("shared") / "data/sse50_panel.csv", "table.csv")
    else:
        write_directory(Path("split"), make_panel_rows("ABCDEFGHIJKLMNOP", days=120))
        manifest = pd.read_csv("split/project-manifest-v1.csv")
        # Later rows of one stock stand for the rows that the split purged.
        dates = pd.bdate_range("2030-01-01", periods=40).strftime("%Y-%m-%d")
        extra = manifest.iloc[[0] * 40].assign(prediction_date=dates)
        table = pd.concat([manifest, extra]).iloc[:, :2]
        labels = pd.read_csv("split/project-development-v1.csv")[[*table, "y"]]
        table, rng = table.merge(labels, "left"), np.random.default_rng(0)
        table["y"] = table["y"].fillna(pd.Series(rng.integers(0, 2, len(table)))).astype(int)
        table[["ret_1d", "vol_5d"]] = rng.normal(size=(len(table), 2))
        table.to_csv("table.csv", index=False)
    assert foldseal.folds("split")


def trace_source(source, preamble=PREAMBLE, table="table.csv", **options):
    Path("train.py").write_text(preamble + textwrap.dedent(source), "utf-8")
    return foldseal.trace(
        lambda: runpy.run_path("train.py", run_name="__main__"),
        sealed="split",
        table=table,
        **options,
    )


@pytest.mark.parametrize("name", SEALED_PROGRAMS)
def test_program_on_sealed_folds_passes(sealed, name):
    (result,) = trace_source(SEALED_PROGRAMS[name]).audits
    assert (result.findings, result.limitations) == ([], [])
    assert all(call["folds"] for call in result.evidence["calls"])


@pytest.mark.parametrize("name", UNSEALED_PROGRAMS)
def test_program_off_sealed_folds_fails(sealed, name):
    source, rules = UNSEALED_PROGRAMS[name]
    assert {finding.rule for finding in trace_source(source).findings} == set(rules.split())


def test_unidentified_rows_are_error(sealed):
    source = """
        evaluate(train, validation)
        rows = train.sample(frac=1, random_state=0)
        evaluate(rows[:200], rows[200:], lambda rows: rows[FEATURES].to_numpy() @ [[1], [2]])
    """
    with pytest.raises(foldseal.UsageError, match="table"):
        trace_source(source)


@pytest.fixture
def untimed():
    """Freeze an untimed table without ids, with its test labels in `labels.csv`."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=300), "b": rng.normal(size=300)})
    table.assign(y=rng.integers(0, 2, 300)).to_csv("table.csv", index=False)
    foldseal.freeze("table.csv", "split", label="y", test_labels="labels.csv")
    assert foldseal.folds("split")
    return """
import duckdb, foldseal, pandas as pd, polars as pl
from sklearn.naive_bayes import GaussianNB
train = (plan := foldseal.load("split")).rows(pd.read_csv("table.csv"), "train")
"""


@pytest.mark.parametrize(
    "statement",
    [
        "pd.read_csv('labels.csv')",
        "pl.read_csv('labels.csv')",
        "pl.scan_csv(source='labels.csv').collect()",
        "duckdb.sql(\"select * from 'labels.csv'\").fetchall()",
        "open('labels.csv', 'rb').close()",
        "pl.scan_csv('lab*.csv').collect()",
        "import subprocess; subprocess.getoutput('sort labels.csv')",
    ],
)
def test_opening_test_labels_is_finding(untimed, statement):
    source = f"plan.predict(GaussianNB(), train, ['a', 'b'])\n{statement}"
    (finding,) = trace_source(source, untimed).findings
    assert (finding.rule, finding.file, finding.line) == ("label-exposed", "train.py", 6)


def test_plan_option_selects_folds(untimed):
    assert foldseal.folds("split", policy=make_policy("k-fold", "other", folds=3))
    source = "plan.predict(GaussianNB(), train, ['a', 'b'])"
    assert trace_source(source, untimed, pd.read_csv("table.csv"))
    (finding,) = trace_source(source, untimed, plan="other").findings
    assert finding.rule == "folds-not-sealed"


def test_changed_directory_is_reported_before_program_runs(untimed):
    Path("train.py").write_text("open('ran', 'w')")
    with Path("split/project-development-v1.csv").open("a") as file:
        file.write("\n")
    assert (
        "hash-mismatch" in audit("trace", "train.py", "--sealed=split", "--table=table.csv").rules
    )
    assert not Path("ran").exists()


def test_tuning_beside_plan_is_limitation_without_sealed(sealed):
    Path("train.py").write_text(PREAMBLE + textwrap.dedent(SEALED_PROGRAMS["plan-cv-search"]))
    (result,) = foldseal.trace(lambda: runpy.run_path("train.py", run_name="__main__")).audits
    assert result.ok
    assert "sealed=" in result.headline


def test_invalid_key_in_table_is_error(sealed):
    table = pd.read_csv("table.csv")
    table.loc[3, "prediction_date"] = "45000"
    with pytest.raises(foldseal.UsageError, match="prediction_date"):
        trace_source("evaluate(train, validation)", table=table)
