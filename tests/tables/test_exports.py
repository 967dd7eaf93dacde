"""Tables exported by other programs are parsed correctly or rejected with the cause."""

import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldseal
from support.reading import get_cell_error, get_parse_finding, read_values, write_csv_text
from support.running import audit, build_option_pattern, mentions_option

HOURS = 1_615_334_400_000 + 3_600_000 * np.arange(6)


@pytest.mark.parametrize("names", [["a", "b"], ["400.5", "401.5"]])
def test_test_file_may_omit_label_column(names):
    frame = pd.DataFrame(np.random.RandomState(0).rand(30, 2), columns=names).assign(y=[0, 1] * 15)
    frame[:20].to_csv("train.csv", index=False)
    frame[20:][names].to_csv("test.csv", index=False)
    sides = ["--train", "train.csv", "--test", "test.csv", "--label", "y"]
    splits = audit("freeze", *sides, "--out", "d").assert_passed().evidence["splits"]
    assert (splits["train"]["n"], splits["test"]["n"]) == (20, 10)


def test_duplicate_key_across_files_names_both_sides(snapshot):
    train, test = (
        write_csv_text("id\n1\n2\n", "train.csv"),
        write_csv_text("id\n3\n2\n", "test.csv"),
    )
    result = audit("check", "--train", train, "--test", test, "--id", "id")
    assert result.get_finding("duplicate-key")["message"] == snapshot


def test_large_integer_id_matches_float_id():
    train, test = pd.DataFrame({"id": [12345678901, 3]}), pd.DataFrame({"id": [12345678901, 5.5]})
    assert foldseal.check(train=train, test=test, id="id").findings[0].rule == "duplicate-key"


def test_test_file_with_different_columns_is_rejected():
    train, test = (
        write_csv_text("a,y\n1,0\n2,1\n", "train.csv"),
        write_csv_text("b,c\n1,2\n", "test.csv"),
    )
    result = audit("freeze", "--train", train, "--test", test, "--label", "y", "--out", "d")
    assert result.get_finding("file-unreadable")["file"] == test


@pytest.mark.parametrize(
    "text",
    [
        "1615334400000,0.5,7\n1615338000000,0.6,8\n",
        "2021.03.10,00:00,1.1\n2021.03.10,01:00,1.2\n",
        "5.1,3.5,setosa\n4.9,3.0,setosa\n",
    ],
    ids=["epochs", "dates", "iris"],
)
def test_data_row_is_not_parsed_as_header(text):
    assert "--no-header" in get_parse_finding(write_csv_text(text), "#1").remediation


@pytest.mark.parametrize("header", ["0,1,2", ",0.5,1.5", "day,2020-01-01,2020-01-02"])
def test_numeric_and_date_column_names_are_accepted(header):
    assert read_values(write_csv_text(f"{header}\n7,0.1,0.2\n8,0.3,0.4\n"), "#1")["ids"] == [
        ["7", "8"]
    ]


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_wrong_time_unit_suggests_correct_unit(unit):
    remedy = get_cell_error(pd.DataFrame({"t": HOURS}), time="t", time_unit=unit).remediation
    assert mentions_option(remedy, "--time-unit")
    assert "ms" in re.findall(r"\w+", remedy)


def test_mixed_time_units_are_rejected(snapshot):
    cell_error = get_cell_error(
        pd.DataFrame({"t": [*HOURS[:4], *HOURS[4:] * 1000]}), time="t", time_unit="us"
    )
    assert cell_error.rows.tolist() == [0, 1, 2, 3]
    assert cell_error.remediation == snapshot


def test_epochs_around_zero_keep_declared_unit():
    days = pd.DataFrame({"t": 86_400_000 * np.arange(-3, 40)})
    assert read_values(days, time="t", time_unit="ms")["at"][3] == "1970-01-01"


def test_float_year_and_quarter_are_parsed():
    table = write_csv_text("year,quarter\n1959.0,4.0\n1960.0,1.0\n")
    assert read_values(table, time="year+quarter")["at"] == ["1959-Q4", "1960-Q1"]


def test_two_period_columns_are_rejected_as_time():
    table = write_csv_text("a,b\n2021-W05,2021-W06\n2021-W06,2021-W07\n")
    with pytest.raises(foldseal.UsageError, match=build_option_pattern("--label-time")):
        read_values(table, time="a+b")


def test_dot_in_numeric_label_is_missing_value():
    cell_error = get_cell_error(write_csv_text("id,y\n1,0.5\n2,.\n3,0.7\n"), "id", label="y")
    assert (cell_error.is_empty, cell_error.rows.tolist()) == (True, [1])


def test_excel_serial_dates_are_detected_by_column_name():
    frame = pd.DataFrame({"日期": range(43_000, 43_020), "steps": range(43_000, 43_020)})
    with pytest.raises(foldseal.UsageError, match="'日期'") as raised:
        foldseal.freeze(frame, "d")
    assert "'steps'" not in str(raised.value)


def test_unsupported_format_error_names_detected_format(snapshot):
    assert (
        ".jsonl" in get_parse_finding(write_csv_text('{"id":1,"y":2}\n', "t.txt"), "id").remediation
    )
    with zipfile.ZipFile("t.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", "id\n" + "\n".join(map(str, range(99))))
    assert get_parse_finding("t.csv.zip", "id").remediation == snapshot(name="zip")
    Path("parts").mkdir()
    write_csv_text("id\n1\n", "parts/part-00000.csv")
    assert get_parse_finding("parts", "id").problem == snapshot(name="csv_directory")


@pytest.mark.parametrize("number", ["1.23457e17", "9007199254740994.0", "1e30"])
def test_large_json_float_id_is_rejected(number, snapshot):
    cell_error = get_cell_error(
        write_csv_text(f'{{"id":5.0}}\n{{"id":{number}}}\n', "t.jsonl"), "id"
    )
    assert cell_error.rows.tolist() == [1]
    assert cell_error.cause == snapshot


def test_large_json_float_epoch_is_parsed():
    table = write_csv_text('{"t":1.674864e18}\n', "t.jsonl")
    assert read_values(table, time="t", time_unit="ns")["at"] == ["2023-01-28"]
