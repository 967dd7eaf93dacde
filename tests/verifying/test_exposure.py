"""Detection of test labels in the extra files of a directory."""

import json
from datetime import date

import pandas as pd
import pytest

import foldseal
from support.directories import make_panel_rows, write_directory, write_rows
from support.running import audit


@pytest.mark.parametrize("is_in_contract", [True, False])
def test_extra_table_is_parsed_with_date_format(tmp_path, is_in_contract):
    rows, date_format = make_panel_rows(), "%d/%m/%y"
    write_directory(
        tmp_path / "d", rows, **({"date_format": date_format} if is_in_contract else {})
    )
    formatted_rows = [
        row | {"prediction_date": date.fromisoformat(row["prediction_date"]).strftime(date_format)}
        for row in rows
    ]
    write_rows(tmp_path / "d/source.csv", formatted_rows)
    report = audit(
        "verify", tmp_path / "d", *([] if is_in_contract else ["--date-format", date_format])
    )
    assert report.get_finding("label-exposed")["count"] == sum(r["split"] == "test" for r in rows)


@pytest.mark.parametrize("names", [["编号", "Label"], ["编号", "label"]])
@pytest.mark.parametrize("is_escaped", [True, False])
def test_json_file_is_reported_regardless_of_column_case_and_escaping(tmp_path, names, is_escaped):
    frame = pd.DataFrame({"编号": range(60), "Label": [0, 1] * 30})
    foldseal.freeze(frame, tmp_path / "d", id="编号", label="Label")
    text = json.dumps(frame.set_axis(names, axis=1).to_dict("records"), ensure_ascii=is_escaped)
    (tmp_path / "d/source.json").write_text(text, encoding="utf-8")
    result = audit("verify", tmp_path / "d").assert_passed()
    assert result.get_status("label-exposed") == "skipped"
    assert "source.json" in result.audits[0]["headline"]
