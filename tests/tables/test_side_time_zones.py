"""Label times are classified as dates or timestamps in the time zone of each side."""

import pandas as pd
import pytest

from foldseal.tables.io.table_types import SplitTables
from support.reading import TABLE_FORMATS, parse_table


@pytest.mark.parametrize("table_format", ["pandas", "CSV"])
@pytest.mark.parametrize(("hour", "invalid_rows"), [(0, [[1]]), (9, []), (15, [])])
def test_validation_midnight_is_evaluated_in_local_zone(tmp_path, table_format, hour, invalid_rows):
    # 09:00 in Tokyo is midnight in UTC.
    known = ["2020-01-02 09:00", f"2020-01-04 {hour:02d}:00", "2020-01-06 09:00"]
    frame = pd.DataFrame({"known": pd.to_datetime(known).tz_localize("Asia/Tokyo")})
    frame["at"] = frame["known"] - pd.Timedelta("5h")
    sides = []
    for row in range(3):
        (directory := tmp_path / str(row)).mkdir()
        sides.append(TABLE_FORMATS[table_format](frame[row : row + 1], directory))
    flaws = parse_table(SplitTables(*sides), time="at", known="known").cell_errors
    assert [flaw.rows.tolist() for flaw in flaws] == invalid_rows
