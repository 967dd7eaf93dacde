"""What a pass of `trace` claims, its options, and its report formats."""

import runpy
import sys
import types

import pytest

import foldseal
from foldseal.reports import ReportFormat
from support.programs import HONEST_SCORE, LEAKING_SCORE, write_notebook, write_script
from support.running import audit

SCALING = """
from sklearn.preprocessing import StandardScaler
X = StandardScaler().fit_transform(X)
"""


def trace_script(*parts, **options):
    script = write_script(*parts)
    return foldseal.trace(lambda: runpy.run_path(script, run_name="__main__"), **options)


@pytest.mark.parametrize(
    "source",
    [
        "",
        "GaussianNB().fit(X, y).predict(X + 1)",
        "from sklearn.metrics import accuracy_score\naccuracy_score(y, X[:, 0] > 0)",
        "from sklearn.cluster import KMeans\nKMeans(2).fit(X).score(X)",
    ],
)
def test_run_without_held_out_score_is_error(source):
    with pytest.raises(foldseal.UsageError, match="No held-out score"):
        trace_script(source)


def test_only_train_score_is_finding():
    (finding,) = trace_script("GaussianNB().fit(X, y).score(X, y)").findings
    assert (finding.rule, finding.count) == ("scored-on-fit-rows", 200)


def test_pass_names_untraced_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "catboost", types.ModuleType("catboost"))
    (limitation,) = trace_script(HONEST_SCORE).audits[0].limitations
    assert "catboost" in limitation


def test_pass_names_library_imported_during_run(tmp_path):
    (tmp_path / "site-packages/torch").mkdir(parents=True)
    (tmp_path / "site-packages/torch/__init__.py").write_text("value = 1")
    imports = "import sys; sys.path.append('site-packages'); import torch\n"
    result = audit("trace", write_script(imports, HONEST_SCORE)).assert_passed()
    assert "torch" in result.audits[0]["headline"]


def test_pass_names_score_of_unknown_model():
    metric = "from sklearn.metrics import f1_score; f1_score(y[:70], X[:70, 0] > 0)"
    (limitation,) = trace_script(HONEST_SCORE, metric).audits[0].limitations
    assert "line 6" in limitation


def test_allowed_step_is_named_in_verdict():
    (finding,) = trace_script(SCALING, HONEST_SCORE, allow_steps="MinMaxScaler").findings
    assert (finding.rule, finding.line) == ("fitted-on-held-out", 7)
    (result,) = trace_script(SCALING, HONEST_SCORE, allow_steps="StandardScaler").audits
    assert result.ok
    assert "StandardScaler" in result.headline


def test_allowed_statistic_does_not_admit_statistic_of_label():
    encoding = """
    import pandas as pd
    frame = pd.DataFrame({"group": rng.integers(0, 9, 200), "y": y})
    X = frame.groupby("group")["y"].transform("mean").to_frame()
    """
    assert not trace_script(encoding, HONEST_SCORE, allow_steps="mean")
    assert trace_script(encoding, HONEST_SCORE, allow_steps=["mean", "label-statistic"])


def test_step_that_uses_label_is_reported_first():
    selection = "from sklearn.feature_selection import SelectKBest\n"
    selection += "X = SelectKBest(k=2).fit_transform(X, y)\n"
    findings = trace_script(SCALING, selection, HONEST_SCORE).findings
    assert [finding.line for finding in findings] == [9, 7]


def test_loop_is_one_finding_and_one_row_of_summary():
    report = trace_script(f"for _ in range(5): {LEAKING_SCORE}")
    calls = report.audits[0].evidence["calls"]
    assert len(report.findings) == 1
    assert [(call["call_count"], call["max_rows"]) for call in calls] == [(5, 200), (5, 50)]


@pytest.mark.parametrize("report_format", list(ReportFormat))
def test_every_format_has_rule_and_file(report_format):
    text = report_format.render_report(trace_script(LEAKING_SCORE))
    assert "scored-on-fit-rows" in text
    assert "train.py" in text


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["train.py", "--sealed", "."], "--table"),
        (["train.py", "--plan", "other"], "--sealed"),
        (["train.py", "--timeout", "0"], "--timeout"),
        (["train.py", "--python", "no-such-python"], "--python"),
        (["echo", "--python", sys.executable], "--python"),
        (["missing.py"], "missing.py"),
        (["no-such-command"], "no-such-command"),
        (["analysis.ipynb", "argument"], "argument"),
        (["python", "analysis.ipynb"], "--python"),
    ],
)
def test_invalid_arguments_are_errors(arguments, expected_text):
    write_script(), write_notebook()
    audit("trace", *arguments).assert_usage_error(expected_text)


def test_duplicates_are_found_after_score_on_unrelated_labels():
    source = """
        from sklearn.model_selection import train_test_split
        X, y, noise = np.vstack([X, X]), np.tile(y, 2), rng.integers(0, 2, 400)
        X_fit, X_scored, *labels = train_test_split(X, noise, y, random_state=0)
        GaussianNB().fit(X_fit, labels[0]).score(X_scored, labels[1])
        GaussianNB().fit(X_fit, labels[2]).score(X_scored, labels[3])
    """
    (finding,) = trace_script(source).findings
    assert (finding.rule, finding.line) == ("scored-on-fit-rows", 10)


@pytest.mark.filterwarnings("error")
def test_metric_of_one_row_emits_no_warning():
    source = """
        from sklearn.metrics import accuracy_score
        model = GaussianNB().fit(X[:150], y[:150])
        accuracy_score(y[150:151], model.predict_proba(X[150:151])[:, 1] > 0.5)
    """
    assert trace_script(source)


def test_continued_fits_count_each_batch_once():
    source = """
        model = GaussianNB()
        for start in (0, 50, 0, 100):
            model.partial_fit(X[start : start + 50], y[start : start + 50], [0, 1])
        model.score(X[150:], y[150:])
    """
    (result,) = trace_script(source).audits
    fit = result.evidence["calls"][0]
    assert (result.findings, fit["min_rows"], fit["max_rows"]) == ([], 50, 150)
