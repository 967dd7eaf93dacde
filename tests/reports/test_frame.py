"""`Report.to_frame`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldseal
from foldseal.results.catalog import Rule
from foldseal.results.result import Audit, Finding, RuleResults


@pytest.fixture
def models():
    frame = pd.DataFrame({"id": range(200), "y": np.random.default_rng(0).normal(size=200)})
    foldseal.freeze(frame, "frozen", id="id", label="y")
    rows = foldseal.load("frozen").rows(frame, "validation")
    slopes = {"poor": 0.1, "good": 0.9, "fair": 0.5}
    return {name: rows.assign(prediction=slope * rows["y"]) for name, slope in slopes.items()}


def test_scores_have_one_row_per_model_with_the_best_first(models):
    report = foldseal.score("frozen", models, split="validation")
    frame, good = report.to_frame(), report.audits[0].evidence["models"][1]
    assert frame["model"].tolist() == ["good", "fair", "poor"]
    assert frame.loc[0, list(good["metrics"])].to_dict() == good["metrics"]
    assert frame.loc[0, ["interval_low", "interval_high"]].tolist() == good["interval"]
    assert frame["p_value"].isna().tolist() == [False, False, True]


def test_submissions_are_sorted_by_rank(models):
    for name, table in (models | {"short": models["good"][1:]}).items():
        Path("class", name).mkdir(parents=True)
        table.to_csv(f"class/{name}/predictions.csv", index=False)
    report = foldseal.score("frozen", each="class", split="validation")
    ranks = report.to_frame().set_index("model")["rank"]
    assert list(ranks.items()) == [("good", 1), ("fair", 2), ("poor", 3)]
    assert report.to_frame("findings")["path"].tolist() == ["class/short"]


def test_report_without_scores_gives_its_findings(models):
    report = foldseal.score("frozen", models["good"][1:], split="validation")
    failed = report.to_frame()
    assert failed[["rule", "count"]].to_numpy().tolist() == [["member-mismatch", 1]]
    assert list(failed) == ["path", *report.findings[0].to_dict()]
    passed = foldseal.verify("frozen")
    assert passed.to_frame().empty
    assert list(passed.to_frame()) == list(failed)
    with pytest.raises(foldseal.UsageError, match="content"):
        passed.to_frame("models")


def test_notebook_finding_has_cell_column():
    finding = Finding(Rule.TUNED_ON_TEST, "Problem.", file="a.ipynb", line=2, cell=5)
    frame = foldseal.Report([Audit("a.ipynb", RuleResults((finding,)))]).to_frame()
    assert frame[["cell", "line"]].to_numpy().tolist() == [[5, 2]]
