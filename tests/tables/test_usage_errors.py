"""A mistyped column name and a reading option without effect are usage errors."""

import pandas as pd
import pytest

import foldseal
from support.running import audit

FRAME = pd.DataFrame({"id": range(40), "y": [0, 1] * 20, "side": ["train"] * 30 + ["test"] * 10})
COMMANDS = [["check"], ["freeze", "--dry-run"]]


@pytest.fixture(autouse=True)
def table_files(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    FRAME.to_parquet(tmp_path / "t.parquet")
    FRAME[:30].drop(columns="side").to_csv(tmp_path / "train.csv", index=False)
    FRAME[30:][["id"]].to_parquet(tmp_path / "test.parquet", index=False)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("option", ["--id", "--label", "--group", "--split"])
def test_misspelled_column_name_exits_with_code_2(command, option):
    options = {"--split": "side", "--id": "id", option: "typo"}
    result = audit(*command, "t.csv", *(word for pair in options.items() for word in pair))
    assert result.code == 2
    assert "'typo'" in result.err


@pytest.mark.parametrize("command", COMMANDS)
def test_last_side_may_omit_only_label_column(command):
    sides = [*command, "--train", "train.csv", "--test", "test.parquet", "--id", "id"]
    audit(*sides, "--label", "y").assert_passed()
    assert audit(*sides, "--group", "y").code == 2


def test_sealed_check_reports_missing_key_column_as_finding():
    foldseal.freeze(FRAME, "frozen", id="id", split="side")
    report = foldseal.check(FRAME.drop(columns="id"), sealed="frozen")
    assert [finding.rule for finding in report.findings] == ["file-unreadable"]
    with pytest.raises(foldseal.UsageError, match="typo"):
        foldseal.check(FRAME, sealed="frozen", allow_columns="typo")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("path", "option"),
    [
        ("t.csv", ["--sheet", "a"]),
        ("t.csv", ["--date-format", "%d/%m/%Y"]),
        ("t.parquet", ["--encoding", "gbk"]),
        ("t.parquet", ["--no-header"]),
    ],
)
def test_ineffective_option_exits_with_code_2(command, path, option):
    result = audit(*command, path, "--split", "side", "--id", "id", *option)
    assert result.code == 2
    assert option[0] in result.err


@pytest.mark.parametrize("command", COMMANDS)
def test_read_option_applicable_to_only_one_side_is_accepted(command):
    sides = ["--train", "train.csv", "--test", "test.parquet"]
    audit(*command, *sides, "--id", "id", "--encoding", "gbk").assert_passed()
