"""Scores in the text, HTML and CSV report formats."""

import csv
import io

import numpy as np
import pytest

import foldseal
from foldseal.reports import ReportFormat, scores, text
from foldseal.results.formatting import get_display_width
from support.tables import create_plan, make_grouped_frame, make_policy

NAMES = ["=1+1", "<b>模型</b>" * 9, "a-very-long-name-of-a-model-with-depth-12", "::error::\x1b[2J"]


@pytest.fixture
def report():
    frame = make_grouped_frame(120).assign(dose=lambda f: f["dose"] * 1e-7)
    create_plan(frame, "d", make_policy("k-fold", folds=15), label="dose")
    slopes = zip(NAMES, np.array([0, 1, 2, -9]) * 1e-7, strict=True)
    models = {name: frame.assign(prediction=frame["x"] * slope) for name, slope in slopes}
    return foldseal.score("d", models, split="folds")


def test_text_scoreboard_fits_80_columns(report, snapshot):
    lines = list(map(str, text.render_blocks(scores.build_audit_blocks(report.audits[0]))))
    assert [line for line in lines if get_display_width(line) >= 80] == []
    assert sum("O" in line and "e-1" in line for line in lines) == len(NAMES) + 1
    assert any("depth-12" in line for line in lines)
    assert [line.split()[-1] for line in lines[-2:]] == snapshot
    assert "\x1b" not in ReportFormat.TEXT.render_report(report) + repr(report)


def test_html_report_renders_each_interval_and_fold(report):
    page = ReportFormat.HTML.render_report(report)
    assert page.count('<line class="interval"') == len(NAMES)
    assert page.count('<circle class="scored"') == 15 * len(NAMES)
    assert "<b>模型" not in page


def test_csv_has_one_row_per_model(report):
    rows = list(csv.DictReader(io.StringIO(ReportFormat.CSV.render_report(report))))
    models = report.audits[0].evidence["models"]
    assert [float(row["interval_high"]) for row in rows] == [m["interval"][1] for m in models]
    assert rows[0]["model"] == "'=1+1"
