"""A text report leads with its verdict, and leaves details to `--verbose`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldseal
from foldseal.reports import text
from foldseal.reports.finding_groups import group_findings
from foldseal.results.catalog import Rule
from foldseal.results.result import Audit, Finding, Limitation, Note, RuleResults
from support.running import audit, run
from support.tables import make_policy

LINE_LIMITS = {"verify": 20, "folds": 40}


def make_table():
    rng = np.random.RandomState(0)
    days = pd.date_range("2020-01-01", periods=300).repeat(2)
    return pd.DataFrame(
        {
            "id": list("ab") * 300,
            "day": days,
            "known": days + pd.Timedelta(days=2),
            "x": rng.rand(600),
            "z": rng.rand(600),
            "y": rng.randint(0, 2, 600),
        }
    )


def freeze_timed_table():
    roles = {"id": "id", "time": "day", "label_time": "known", "label": "y", "group": "id"}
    foldseal.freeze(make_table(), out="frozen", test_labels="labels.csv", groups="shared", **roles)


@pytest.fixture(params=["course", "timed", "untimed", "many_plans", "scored"])
def frozen_directory(request):
    if request.param == "course":
        return request.getfixturevalue("directory")
    if request.param == "untimed":
        foldseal.freeze(make_table()[["x", "z", "y"]], out="frozen", label="y")
    else:
        freeze_timed_table()
    if request.param == "many_plans":
        for index in range(12):
            # Each of these plans has more folds than a timeline draws, and two notes.
            policy = make_policy("rolling-date-windows", fit_dates=3, score_dates=4, step=5)
            foldseal.folds("frozen", policy=policy | {"name": f"plan-{index}"})
    if request.param == "scored":
        keys = pd.read_csv("labels.csv")[["id", "day"]]
        models = {name: keys.assign(prediction=np.linspace(0, 1, len(keys))) for name in "ab"}
        foldseal.score("frozen", models, test_labels="labels.csv")
    return Path("frozen")


def wrap_lines(report):
    """Return the lines of the default report in a terminal of 80 columns."""
    lines = text.render_lines(report, verbose=False)
    return [str(wrapped) for line in lines for wrapped in line.wrap_to_width(80)]


def test_passing_reports_fit_their_limits_and_keep_evidence(frozen_directory):
    for command in ("verify", "folds", "folds", "verify"):
        # An absolute temporary path could be wider than a line.
        report = getattr(foldseal, command)(os.path.relpath(frozen_directory))
        lines, evidence = wrap_lines(report), report.audits[0].evidence
        assert len(lines) <= LINE_LIMITS[command]
        assert max(map(len, lines)) <= 80
        assert [index for index, line in enumerate(lines) if line.startswith("PASS")] == [0]
        expected_values = [
            evidence["contract_sha256"],
            evidence["manifest_sha256"],
            evidence.get("fold_sha256", ""),
            f"{evidence['training_event_rate']:.6g}",
            f"{evidence['splits']['train']['n']:,}",
            *(boundary["label_date_max"] for boundary in evidence.get("boundaries", ())),
        ]
        assert all(value in "\n".join(lines) for value in expected_values)
        assert any(line.startswith("  fold-01") for line in lines) == (command == "folds")


def test_verbose_shows_every_check_note_and_plan(frozen_directory):
    (result,) = audit("verify", frozen_directory).audits
    default, verbose = (
        run("verify", frozen_directory, *flags).out for flags in ([], ["--verbose"])
    )
    rules = [check["rule"] for check in result["checks"]]
    plans = [plan["plan"] for plan in result["evidence"]["plans"]]
    assert all(value in verbose for value in (*rules, *plans, *result["notes"]))
    assert not any(rule in default for rule in rules)
    assert verbose.count("PASS") == 1


def test_line_limit_omits_notes_but_no_limitation(directory):
    limitations = [Limitation(f"limitation {index} " + "word " * 12) for index in range(9)]
    notes = [Note(f"Remark {index}.") for index in range(30)]
    (passed,) = foldseal.verify(directory).audits
    report = foldseal.Report([passed.add_results(*limitations, *notes)])
    first_line, *_, last_line = text.render_text(report).splitlines()
    assert all(limitation.text.strip() in first_line for limitation in limitations)
    assert "--verbose" in last_line


def test_verbose_only_note_is_in_json_and_verbose_text():
    report = foldseal.Report([Audit.from_results("table", Note("Detail.", verbose_only=True))])
    assert report.to_dict()["audits"][0]["notes"] == ["Detail."]
    assert ["Detail." in text.render_text(report, verbose) for verbose in (0, 1)] == [False, True]


def test_untimed_split_has_fold_counts_but_no_timeline():
    foldseal.freeze(make_table()[["x", "z", "y"]], out="frozen", label="y")
    output = run("folds", "frozen", "--verbose").assert_passed().out
    assert "fold-01" in output and "#" not in output
    assert "<svg" not in run("folds", "frozen", "--format", "html").out


def test_first_line_states_result_of_each_command(directory, snapshot):
    commands = [["verify"], ["folds"], ["folds"], ["export", "--output", "folds.csv"]]
    first_lines = [
        run(command, "artifacts", *options).assert_passed().out.splitlines()[0]
        for command, *options in commands
    ]
    assert first_lines == snapshot


def test_many_directories_start_with_summary_and_fit_limit(directory):
    for index in range(30):
        shutil.copytree(directory, f"class/student-{index:02d}")
    lines = run("verify", "class", "--each").assert_passed().out.splitlines()
    assert len(lines) <= LINE_LIMITS["verify"]
    assert lines[0].startswith("PASS  30 of 30 ")
    assert "student-29" in run("verify", "class", "--each", "--verbose").out
    Path("class/student-29/project-manifest-v1.csv").unlink()
    for _ in range(2):
        assert run("verify", "class", "--each", "--output", "report.txt").code == 1
    output = Path("report.txt").read_text()
    assert output.startswith("FAIL  29 of 30 ") and "student-29" in output


def test_many_directories_keep_every_limitation():
    audits = [Audit.from_results(f"d{index}", Limitation(f"gap {index}.")) for index in range(30)]
    output = text.render_text(foldseal.Report(audits))
    assert all(audit.limitations[0] in output for audit in audits)
    assert "30 with limitations" in output.splitlines()[0]


@pytest.mark.parametrize("options", [[], ["--verbose"], ["--format", "html"]])
def test_leak_in_five_folds_is_one_finding_except_in_json(options):
    table = make_table()[["x", "z"]].assign(patient=np.arange(600) // 7, fold=np.arange(600) % 5)
    table.to_csv("table.csv", index=False)
    arguments = ["check", "table.csv", "--fold", "fold", "--group", "patient"]
    findings = audit(*arguments).findings
    assert [finding["rule"] for finding in findings] == ["group-overlap"] * 5
    output = run(*arguments, *options).out
    assert "1 finding in 5 folds" in output
    assert output.count("Assign all rows of a group") == 1


def test_different_problems_in_folds_stay_separate():
    findings = [
        Finding("row-copied", f"In fold {fold}: found {problem}", "Fix.", fold=fold)
        for fold, problem in [
            (1, "1 score row with equal features: (a) matches (b)."),
            (2, "1,200 score rows with nearly equal features: (c) matches (d)."),
            (3, "30 score rows with equal features: (e) matches (f)."),
            (3, "2 score rows with equal features: (g) matches (h)."),
        ]
    ]
    groups = group_findings(findings)
    assert [[finding.fold for finding in group] for group in groups] == [[1, 3], [2], [3]]


def test_html_collapses_only_passed_checks(directory):
    (directory / "project-test-keys-v1.csv").unlink()
    before, _, remainder = run("verify", directory, "--format", "html").out.partition("<details>")
    collapsed, _, after = remainder.partition("</details>")
    for check in audit("verify", directory).audits[0]["checks"]:
        is_passed = check["status"] == "passed"
        cell = f'<td class="name">{check["rule"]}</td>'
        assert (cell in collapsed, cell in before + after) == (is_passed, not is_passed)


def test_summary_counts_each_directory_once_and_names_failed_rules():
    staged_files = [
        Audit("labels", RuleResults((Finding(Rule.LABEL_EXPOSED, "Problem.", file=name),)))
        for name in ("1.csv", "2.csv")
    ]
    summary = text.render_text(foldseal.Report([*staged_files, Audit("split")])).splitlines()[0]
    assert "1 of 2" in summary
    assert "label-exposed" in summary
