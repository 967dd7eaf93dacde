"""Scoring and comparing models on a plan's folds."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import foldseal
from support.directories import read_files
from support.running import audit, mentions_option, run
from support.tables import create_plan, make_grouped_frame, make_policy, make_time_series_frame

KEYS = ["firm", "day"]


def build_out_of_fold_predictions(plan, train, column, keys=KEYS):
    folds = zip(plan.report.audits[0].evidence["folds"], plan.cv(train), strict=True)
    return pd.concat(
        train.iloc[rows][keys].assign(fold=fold["id"], prediction=train[column].iloc[rows])
        for fold, (_, rows) in folds
    )


@pytest.fixture
def train(three_model_panel):
    plan = foldseal.load("frozen")
    train = plan.rows(three_model_panel, "train")
    for name in ("random", "weak", "strong"):
        table = build_out_of_fold_predictions(plan, train, name).sample(frac=1, random_state=0)
        table.to_csv(f"{name}.csv", index=False)
    return train


def test_fold_metrics_and_per_fold_baselines_match_sklearn(train, tmp_path):
    before = read_files(tmp_path / "frozen")
    files = ["random.csv", "weak.csv", "strong.csv"]
    evidence = audit("score", "frozen", *files, "--split", "folds").assert_passed().evidence
    random_model, weak, strong = evidence["models"]
    assert [model["name"] for model in evidence["models"]] == ["random", "weak", "strong"]
    for fold, (fit, rows) in zip(strong["folds"], foldseal.load("frozen").cv(train), strict=True):
        y_true, positive_rate = train["up"].iloc[rows], train["up"].iloc[fit].mean()
        auc = metrics.roc_auc_score(y_true, train["strong"].iloc[rows])
        assert fold["metrics"]["auc"] == pytest.approx(auc)
        assert fold["baseline_metrics"]["brier_score"] == pytest.approx(
            np.mean((y_true - positive_rate) ** 2)
        )
    mean = np.mean([fold["metrics"]["auc"] for fold in strong["folds"]])
    assert strong["interval"][0] < strong["metrics"]["auc"] == pytest.approx(mean)
    assert strong["difference"]["value"] == pytest.approx(mean - random_model["metrics"]["auc"])
    assert random_model["difference"] is None
    assert weak["difference"]["p_value"] < 0.001
    assert evidence["metrics"] == random_model["metrics"]
    assert (evidence["metric"], evidence["one_standard_error"]) == ("auc", "weak")
    assert evidence["resampling"] == {"unit": "blocks", "count": 12}
    assert evidence["fold_sha256"] == audit("verify", "frozen").evidence["fold_sha256"]
    assert read_files(tmp_path / "frozen") == before


def test_fold_column_accepts_names_numbers_or_omission(train):
    named_folds = pd.read_csv("weak.csv", dtype={"firm": str})
    number = named_folds["fold"].str[-2:].astype(int)
    tables = [
        named_folds,
        *(named_folds.assign(fold=n) for n in (number, number - 1, number * 1.0)),
    ]
    report = foldseal.score("frozen", [*tables, named_folds.drop(columns="fold")], split="folds")
    first, *others = report.audits[0].evidence["models"]
    assert [model["name"] for model in others] == ["model-2", "model-3", "model-4", "model-5"]
    assert all(model["folds"] == first["folds"] for model in others)
    assert all(model["difference"]["p_value"] == 1 for model in others)


@pytest.mark.parametrize(
    ("mutate", "rule"),
    [
        (lambda table: table[1:], "member-mismatch"),
        (lambda table: table.assign(fold=table["fold"].to_numpy()[::-1]), "member-mismatch"),
        (lambda table: table.assign(fold="fold-99"), "member-mismatch"),
        (lambda table: pd.concat([table, table[:1]]), "duplicate-key"),
        (lambda table: table.assign(fold=None), "value-invalid"),
        (lambda table: table.drop(columns="prediction"), "file-unreadable"),
        (lambda table: table.assign(prediction=[[0.5]] * len(table)), "value-invalid"),
    ],
)
def test_invalid_model_prevents_scoring_all_models(train, mutate, rule):
    valid_predictions = pd.read_csv("weak.csv", dtype={"firm": str})
    report = foldseal.score(
        "frozen", {"good": valid_predictions, "bad": mutate(valid_predictions)}, split="folds"
    )
    assert {(finding.rule, finding.file) for finding in report.findings} == {(rule, "bad")}
    assert "models" not in report.audits[0].evidence


def test_repeated_k_fold_requires_fold_column_and_uses_corrected_t_test():
    frame = make_grouped_frame().assign(a=lambda f: 2 * f["x"], b=lambda f: 1.5 * f["x"])
    plan = create_plan(frame, "d", make_policy("k-fold", folds=5, repeats=2), label="dose")
    tables = {name: build_out_of_fold_predictions(plan, frame, name, []) for name in "ab"}
    evidence = foldseal.score("d", tables, split="folds").audits[0].evidence
    a, b = ([f["metrics"]["mean_squared_error"] for f in m["folds"]] for m in evidence["models"])
    differences = np.subtract(b, a)
    t = differences.mean() / np.sqrt((1 / 10 + 1 / 4) * differences.var(ddof=1))
    assert evidence["models"][1]["difference"]["p_value"] == pytest.approx(
        2 * stats.t.sf(abs(t), 9)
    )
    (finding,) = foldseal.score("d", tables["a"].drop(columns="fold"), split="folds").findings
    assert finding.rule == "file-unreadable"
    assert "'fold'" in finding.message


def test_groups_are_resampling_units_of_validation_split():
    frame = make_grouped_frame(400)
    foldseal.freeze(frame, "d", label="dose", group="patient")
    rows = foldseal.load("d").rows(frame, "validation").assign(prediction=0.0)
    evidence = foldseal.score("d", rows, split="validation").audits[0].evidence
    assert evidence["resampling"] == {"unit": "groups", "count": rows["patient"].nunique()}


def test_rank_ic_is_mean_spearman_correlation_per_time():
    frame = make_time_series_frame(firms=8).assign(
        gain=lambda f: f["x"] + f["up"] * 0.77 * f.index % 1.3
    )
    foldseal.freeze(frame, "d", id="firm", time="day", label_time="known", label="gain")
    rows = foldseal.load("d").rows(frame, "validation").assign(prediction=lambda f: f["x"])
    evidence = foldseal.score("d", rows, split="validation", metric="rank_ic").audits[0].evidence
    daily_correlations = [
        stats.spearmanr(day["gain"], day["x"])[0] for _, day in rows.groupby("day")
    ]
    assert evidence["metrics"]["rank_ic"] == pytest.approx(np.mean(daily_correlations))
    assert evidence["baseline_metrics"]["rank_ic"] == 0
    assert evidence["models"][0]["interval"][1] <= 1


def test_metric_undefined_on_folds_is_null_with_note():
    frame = make_grouped_frame(20).assign(y=[0, 1] * 10, p=0.4)
    plan = create_plan(frame, "d", make_policy("leave-one-out"), label="y")
    report = foldseal.score("d", build_out_of_fold_predictions(plan, frame, "p", []), split="folds")
    assert report.audits[0].evidence["metrics"]["auc"] is None
    assert report.audits[0].evidence["metrics"]["error_rate"] == 0.5
    assert any(mentions_option(note, "--metric") for note in report.audits[0].notes)


def test_invalid_score_arguments_are_usage_errors(train, directory, snapshot):
    fold_arguments = ["weak.csv", "--split", "folds"]
    run("score", directory, *fold_arguments).assert_usage_error("audit folds")
    run("score", "frozen", *fold_arguments, "--metric", "rank_ic").assert_usage_error("'log_loss'")
    run("score", "frozen", "weak.csv", *fold_arguments).assert_usage_error("'weak'")
    run("score", "frozen", "--split", "folds").assert_usage_error("PREDICTIONS")
    create_plan(make_grouped_frame(), "p", make_policy("permutation", replicates=5), label="dose")
    result = run("score", "p", *fold_arguments)
    assert (result.code, result.out) == (2, "")
    assert result.err == snapshot
