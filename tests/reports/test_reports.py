"""Every report format gives the same verdict and escapes user-supplied text."""

import csv
import io
import json
import os
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import junitparser
import pytest

import foldseal
from foldseal.reports import ReportFormat
from foldseal.results.catalog import Rule
from support.directories import (
    DEVELOPMENT,
    MANIFEST,
    TEST_KEYS,
    edit_rows,
    make_panel_rows,
    read_files,
    read_rows,
    write_directory,
)
from support.running import COMMAND, audit, run, run_subprocess
from support.system import BASH, HAS_SPECIAL_FILENAMES, needs_bash, needs_special_filenames

INJECTION_ID = "<script>[red]\x1b[2J\x07\u202e%0A{0}"
INJECTION_DIRECTORY_NAME = (
    "=cmd,x:y\n::warning::<b>" if HAS_SPECIAL_FILENAMES else "=cmd,x;y&lt;%0A"
)


@pytest.fixture
def injection_directory(tmp_path):
    rows = make_panel_rows([INJECTION_ID])
    rows[0]["label_date"] = "2021-01-01"
    return write_directory(Path(INJECTION_DIRECTORY_NAME), rows)


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not any(
            name == "src" or (name == "href" and value[0] != "#") for name, value in attributes
        )

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("report_format", ReportFormat)
def test_all_formats_keep_exit_code_and_escape_control_characters(
    report_format, directory, injection_directory
):
    assert run("verify", directory, "--format", report_format).assert_passed().out
    failed = run("verify", injection_directory, "--format", report_format)
    assert failed.code == 1
    assert "purge-violated" in failed.out
    assert not set(failed.out) & set("\x1b\x07\u202e")
    assert (
        run("verify", injection_directory, "--format", report_format, "--output", "report").out
        == ""
    )
    assert Path("report").read_text(encoding="utf-8") == failed.out


@pytest.mark.parametrize("report_format", ReportFormat)
def test_all_formats_omit_test_labels(report_format, directory):
    edit_rows(directory, TEST_KEYS, lambda rows: [row.update(y="SECRET") for row in rows])
    result = run("verify", directory, "--format", report_format)
    assert "label-exposed" in result.out
    assert "SECRET" not in result.out


def test_evidence_matches_source_tables(directory):
    train = [row for row in read_rows(directory / DEVELOPMENT) if row["split"] == "train"]
    days = sorted({row["prediction_date"] for row in train})
    evidence = audit("verify", directory).evidence
    assert evidence["training_event_rate"] == sum(int(row["y"]) for row in train) / len(train)
    assert evidence["training_majority_class"] == 0
    assert evidence["splits"]["train"] == {
        "n": len(train),
        "dates": len(days),
        "first_origin": days[0],
        "last_origin": days[-1],
    }
    assert evidence["boundaries"][0] == {
        "before": "train",
        "after": "validation",
        "label_date_max": max(row["label_date"] for row in train),
        "prediction_date_min": "2020-02-06",
    }
    for fold in evidence["folds"]:
        earlier = [row for row in train if row["prediction_date"] < fold["prediction_date_min"]]
        assert fold["fit_rows"] + fold["purged_rows"] == len(earlier)


def test_text_report_includes_all_sections(directory, snapshot):
    text = run("verify", directory, "--verbose").out
    for token in ("PASS", "not pinned", "fold-05"):
        assert token in text
    evidence, lines = audit("verify", directory).evidence, text.splitlines()
    boundary = evidence["boundaries"][0]
    assert any(all(value in line for value in boundary.values()) for line in lines)
    assert f"{evidence['training_event_rate']:.6f}" in text
    assert [line.strip() for line in lines if line.lstrip().startswith("# ")] == snapshot


@needs_special_filenames
def test_github_annotation_is_single_escaped_command(injection_directory):
    (line,) = run("verify", injection_directory, "--format", "github").out.splitlines()
    location = f"file==cmd%2Cx%3Ay%0A%3A%3Awarning%3A%3A<b>/{MANIFEST},line=2,title=purge-violated"
    assert line.startswith(f"::error {location}::")
    assert "%250A" in line


@needs_special_filenames
def test_sarif_includes_locations_and_rule_descriptions(injection_directory):
    (sarif_run,) = json.loads(run("verify", injection_directory, "--format", "sarif").out)["runs"]
    (result,) = sarif_run["results"]
    rule = sarif_run["tool"]["driver"]["rules"][result["ruleIndex"]]
    assert rule["id"] == result["ruleId"] == "purge-violated"
    assert rule["shortDescription"]["text"] and rule["fullDescription"]["text"] and rule["help"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": f"%3Dcmd%2Cx%3Ay%0A%3A%3Awarning%3A%3A%3Cb%3E/{MANIFEST}"},
        "region": {"startLine": 2},
    }


def test_junit_has_one_case_per_check(injection_directory):
    (suite,) = junitparser.JUnitXml.fromstring(
        run("verify", injection_directory, "--format", "junit").out.encode()
    )
    checks = audit("verify", injection_directory).audits[0]["checks"]
    assert [case.name for case in suite] == [check["rule"] for check in checks]
    assert [case.name for case in suite if not (case.is_passed or case.is_skipped)] == [
        "purge-violated"
    ]


def test_csv_has_one_row_per_directory_and_escapes_formulas(directory, injection_directory):
    text = run("verify", "--each", "--format", "csv").out.removeprefix("\ufeff")
    rows = [(row["path"][:9], row["ok"]) for row in csv.DictReader(io.StringIO(text))]
    assert rows == [(f"'{INJECTION_DIRECTORY_NAME[:8]}", "false"), ("artifacts", "true")]


def test_html_is_self_contained_and_starts_with_summary_table(directory, injection_directory):
    page = PageParser(run("verify", "--each", "--format", "html").out)
    assert "script" not in page.tags
    assert "<script>" in page.text
    assert page.tags.index("table") < page.tags.index("section") < page.tags.index("svg")


def test_repr_html_contains_table(injection_directory):
    assert "table" in PageParser(foldseal.verify(injection_directory)._repr_html_()).tags


def test_output_option_rejects_frozen_file_and_missing_directory(directory, snapshot):
    before = read_files(directory)
    for name, output in [
        ("frozen_file", f"artifacts/{MANIFEST}"),
        ("no_directory", "absent/report"),
    ]:
        result = run("folds", "artifacts", "--output", output)
        assert (result.code, result.out) == (2, "")
        assert result.err.replace("\\", "/") == snapshot(name=name)
    assert read_files(directory) == before


@pytest.mark.parametrize("rule", Rule)
def test_explain_covers_every_rule(rule):
    assert rule in run("explain").out
    assert " ".join(run("explain", rule).assert_passed().out.split()).endswith(rule.remediation)


def test_closed_pipe_preserves_exit_code(injection_directory):
    reader, writer = os.pipe()
    os.close(reader)
    completed = subprocess.run(
        [*COMMAND, "verify", injection_directory], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (completed.returncode, completed.stderr) == (1, b"")


@needs_bash
def test_closed_stdout_preserves_exit_code(injection_directory):
    assert (
        run_subprocess(
            *COMMAND, "verify", injection_directory, command=[BASH, "-c", '"$@" >&-', "sh"]
        ).code
        == 1
    )


def test_non_ascii_path_is_printed_in_c_locale(tmp_path):
    directory = write_directory(tmp_path / "数据", make_panel_rows(["茅台"]))
    c_locale = {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert (
        "数据" in run_subprocess("folds", directory, env=os.environ | c_locale).assert_passed().out
    )


@pytest.mark.parametrize("command", ["verify", "folds", "register"])
@pytest.mark.parametrize("name", ["visits.csv", "visits.PARQUET"])
def test_output_does_not_overwrite_table(directory, tmp_path, command, name):
    (table := tmp_path / name).write_text("path,y\na,1\n")
    result = run(command, directory, "--output", table)
    assert (result.code, table.name in result.err) == (2, True)
    assert table.read_text() == "path,y\na,1\n"


def test_output_overwrites_previous_report(directory, tmp_path):
    for report_format in ("csv", "text", "csv", "csv"):
        run(
            "verify", directory, "--format", report_format, "--output", tmp_path / "grades.csv"
        ).assert_passed()
    assert (tmp_path / "grades.csv").read_text().startswith("path,ok,")


def test_internal_error_exits_3_without_user_data(directory, monkeypatch):
    def raise_key_error(*_, **__):
        raise KeyError("".join(["SEC", "RET"]))

    monkeypatch.setattr("foldseal.verify", raise_key_error)
    result = run("verify", directory)
    assert result.code == 3
    assert "SECRET" not in result.err


def test_python_report_of_several_directories_starts_with_overall_verdict():
    for name in ("a", "b"):
        write_directory(Path("root", name), make_panel_rows())
    Path("root/b", TEST_KEYS).unlink()
    report = foldseal.verify("root")
    assert [audit.ok for audit in report.audits] == [True, False]
    assert repr(report).startswith("FAIL")
