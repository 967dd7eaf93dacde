"""A message locates a row in one way, and does not describe a frame as a file."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import foldseal
from foldseal.errors import UsageError
from support.running import audit

FILE_TERMS_PATTERN = r"(?i)\b(commas?|semicolons?|files?|header|lines?|csv|encoding|save|export)\b"
CONVERTERS = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.table}


def make_table():
    rng = np.random.RandomState(0)
    table = pd.DataFrame(rng.rand(60, 3).round(6), columns=["a", "b", "c"])
    return table.assign(y=rng.randint(0, 2, 60), split=["train"] * 40 + ["test"] * 20)


def make_table_with_copy():
    table = make_table().assign(remark="plain")
    table.loc[45, ["a", "b", "c", "y"]] = table.loc[3, ["a", "b", "c", "y"]]
    return table


def find_locations(finding):
    return set(re.findall(r"\b(?:row|line|position) \d+|\(\d+\)", finding["message"]))


@pytest.mark.parametrize("command", [["check"], ["freeze", "--out", "frozen"]])
@pytest.mark.parametrize(
    ("preamble", "remark", "extra_line_count"),
    [("", "plain", 0), ("# Source: a lab\n# Units: mm\n", "plain", 2), ("", "one\ntwo\nthree", 2)],
    ids=["plain", "comment_lines", "quoted_newlines"],
)
def test_keyless_rows_of_file_are_located_by_line(command, preamble, remark, extra_line_count):
    table = make_table_with_copy()
    table.loc[0, "remark"] = remark
    Path("t.csv").write_text(preamble + table.to_csv(index=False, lineterminator="\n"), "utf-8")
    result = audit(*command, "t.csv", "--label", "y", "--split", "split")
    finding = result.get_finding("row-copied")
    assert finding["line"] == 47 + extra_line_count
    assert find_locations(finding) == {f"line {finding['line']}", f"line {5 + extra_line_count}"}


def test_row_in_another_file_is_located_with_that_file():
    table = make_table_with_copy().drop(columns="split")
    table[:40].to_csv("train.csv", index=False)
    table[40:].to_csv("test.csv", index=False)
    result = audit("check", "--train", "train.csv", "--test", "test.csv", "--label", "y")
    finding = result.get_finding("row-copied")
    assert (finding["file"], finding["line"]) == ("test.csv", 7)
    assert find_locations(finding) == {"line 7", "line 5"}
    assert "line 5 of train.csv" in finding["message"]


@pytest.mark.parametrize("library", CONVERTERS)
def test_rows_of_frame_are_located_by_index(library):
    frame = CONVERTERS[library](make_table_with_copy())
    (finding,) = foldseal.check(frame, label="y", split="split").findings
    assert finding.line is None
    assert find_locations(finding.to_dict()) == {"row 45", "row 3"}


def collect_messages(function, *arguments, **keywords):
    """Return the error of a call, or else its findings, limitations and notes."""
    try:
        report = function(*arguments, **keywords)
    except foldseal.AuditError as error:
        report = error.report
    except UsageError as error:
        return [str(error)]
    (result,) = report.audits
    return [*(finding.message for finding in result.findings), *result.limitations, *result.notes]


def replace_value(column, value):
    return lambda table: table.assign(**{column: [value, *table[column][1:]]})


FAULTS = {
    "missing_id": lambda table: table.drop(columns="id"),
    "missing_time": lambda table: table.drop(columns="day"),
    "repeated_column": lambda table: table.assign(ID=table["id"]),
    "empty_id": replace_value("id", ""),
    "formula_error": replace_value("id", "#REF!"),
    "rounded_id": lambda table: table.assign(id=1e17 + 64.0 * np.arange(len(table))),
    "invalid_time": replace_value("day", "soon"),
    "serial_time": replace_value("day", "44000"),
    "nested_id": lambda table: table.assign(id=[[1.5]] * len(table)),
    "repeated_key": lambda table: pd.concat([table, table[:1]], ignore_index=True),
    "no_rows": lambda table: table[:0],
}


@pytest.mark.parametrize("library", CONVERTERS)
@pytest.mark.parametrize("fault", FAULTS)
def test_message_about_frame_has_no_file_terms(fault, library):
    def corrupt_table(table):
        return CONVERTERS[library](FAULTS[fault](table.reset_index(drop=True)))

    days = pd.date_range("2020-01-01", periods=60).strftime("%Y-%m-%d")
    table = make_table().assign(id=[f"k{index}" for index in range(60)], day=days)
    roles = {"id": "id", "time": "day", "label": "y", "horizon": 0}
    foldseal.freeze(table, out="frozen", split="split", **roles)
    test_rows = table[40:][["id", "day", "y"]]
    predictions = test_rows.rename(columns={"y": "prediction"})
    messages = [
        *collect_messages(foldseal.check, corrupt_table(table), split="split", **roles),
        *collect_messages(foldseal.freeze, corrupt_table(table), out="new", split="split", **roles),
        *collect_messages(foldseal.check, corrupt_table(table), sealed="frozen"),
        *collect_messages(
            foldseal.score, "frozen", corrupt_table(predictions), test_labels=test_rows
        ),
        *collect_messages(
            foldseal.score, "frozen", predictions, test_labels=corrupt_table(test_rows)
        ),
    ]
    assert len(messages) >= 4
    # A successful call names the files that it wrote.
    messages = [message for message in messages if not message.startswith("Wrote ")]
    assert [message for message in messages if re.search(FILE_TERMS_PATTERN, message)] == []
