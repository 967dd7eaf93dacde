"""`verify` rejects an option that has no effect."""

import pandas as pd
import pytest

import foldseal
from support.directories import make_panel_rows, write_directory
from support.running import audit, run


def test_rebuild_requires_plan_pin(directory):
    run("verify", directory, "--rebuild").assert_usage_error("--rebuild")


def test_min_label_days_is_rejected_unless_a_directory_accepts_it(tmp_path):
    write_directory(tmp_path / "declared", make_panel_rows(), min_label_days=2)
    run("verify", "--min-label-days", 1).assert_usage_error("--min-label-days")
    audit("verify", "--min-label-days", 2).assert_passed()
    write_directory(tmp_path / "undeclared", make_panel_rows())
    audit("verify", "--min-label-days", 1).assert_passed()


@pytest.mark.parametrize(("option", "value"), [("--date-format", "%Y"), ("--min-label-days", 3)])
def test_time_option_requires_time_column(option, value):
    foldseal.freeze(pd.DataFrame({"y": [0, 1] * 30}), "split", label="y", no_time=True)
    run("verify", "split", option, value).assert_usage_error(option)
