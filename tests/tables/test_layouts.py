"""Multi-row headers, second tables and workbook cells neither drop nor add rows."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import foldseal
from foldseal import files
from support.reading import get_cell_error, get_parse_finding, read_values, write_csv_text

DAYS = pd.date_range("2023-03-01", periods=4, name="Date")
WRITER_METHODS = {"t.csv": "to_csv", "t.xlsx": "to_excel", "t.parquet": "to_parquet"}


def build_prices(*tickers):
    levels = [["Close", "Open", "Volume"], tickers]
    columns = pd.MultiIndex.from_product(levels, names=["Price", "Ticker"])
    return pd.DataFrame(np.arange(4 * len(columns)).reshape(4, -1) + 0.5, DAYS, columns)


def write_all_formats(frame):
    for path, save in WRITER_METHODS.items():
        getattr(frame, save)(path)
    return [frame, *WRITER_METHODS]


@pytest.mark.parametrize(
    ("change", "time"),
    [
        (lambda frame: frame, "Date"),
        (lambda frame: frame.swaplevel(axis=1), "Date"),
        (lambda frame: frame.iloc[:, :1], "Date"),
        (lambda frame: frame.rename_axis(index=None, columns=[None, None]), "#1"),
    ],
    ids=["by price", "by ticker", "one column", "unnamed"],
)
def test_multi_row_header_is_parsed(change, time):
    for table in write_all_formats(change(build_prices("0700.HK"))):
        parsed = read_values(table, time=time, label="Close")
        assert (parsed["at"][0], parsed["label"]) == ("2023-03-01", [0.5, 3.5, 6.5, 9.5])


def test_multi_row_header_without_index_is_parsed():
    build_prices("XYZ").reset_index().to_csv("t.csv", index=False)
    assert read_values("t.csv", time="Date", label="Close")["label"] == [0.5, 3.5, 6.5, 9.5]


def test_label_added_to_multi_level_columns_is_parsed():
    frame = build_prices("XYZ")
    frame["up", ""], frame["note", ""] = [0, 1, 1, 0], None
    for table in write_all_formats(frame):
        assert read_values(table, time="Date", label="up")["label"] == [0, 1, 1, 0]


def test_column_group_row_above_header_is_skipped():
    text = "Key,Values,Values\nid,x,y\na,1,2\nb,3,4\nc,5,6\n"
    assert read_values(write_csv_text(text), "id")["ids"] == [["a", "b", "c"]]


def test_wide_format_table_error_lists_ticker_columns():
    for table in write_all_formats(build_prices("AAPL", "MSFT")):
        problem = get_parse_finding(table, time="Date", label="Close").problem
        assert "'AAPL', 'MSFT'" in problem
        assert read_values(table, time="Date", label="Close_MSFT")["label"][0] == 1.5


@pytest.mark.parametrize(
    "rows", ["a,NA,NA\nb,,\nc1,1,2", "a,x,y\nb,1,\nc1,1,2", "a,,\nb,,\nc1,1,2"]
)
def test_sparse_first_rows_are_not_parsed_as_header(rows):
    assert read_values(write_csv_text(f"id,p,q\n{rows}\n"), "id")["ids"] == [["a", "b", "c1"]]


@pytest.mark.parametrize(
    "text",
    [
        "ann,cat\nbob,dog\nid,y\nzoe,cat\n",
        "1,0\n2,1\nid,y\n",
        "Title\n1,0,\nid,y,note\nx1,1,a\n",
        "ann\nid\nzoe\n",
    ],
    ids=["text", "numbers", "title", "one_column"],
)
def test_header_below_data_rows_is_rejected(text, snapshot):
    assert get_parse_finding(write_csv_text(text), "id").problem == snapshot


@pytest.mark.parametrize(
    ("rest", "line"),
    [
        ("\nAnnual figures\nid,y\n2001,3\n", 8),
        ("\nAnnual figures\nand notes\n", 7),
        (",\nkey,value\n2001,3\n", 7),
        ("id,y\ne,3\n", 6),
        ("\ufeffid,y\r\ne,3\n", 6),
    ],
    ids=["titled_table", "notes", "other_header", "same_header", "bom_header"],
)
def test_second_table_in_file_is_rejected_with_line_number(rest, line, snapshot):
    finding = get_parse_finding(write_csv_text(f"id,y\na,1\nb,0\nc,1\nd,0\n{rest}"), "id")
    assert finding.line == line
    assert finding.problem == snapshot


def write_workbook(change):
    book = openpyxl.Workbook()
    for row in [("id", "y"), (2, 0.5), (17, 1.5), (600519, 2.5)]:
        book.active.append(row)
    change(book.active)
    book.save("t.xlsx")
    return "t.xlsx"


def test_workbook_id_keeps_formatted_leading_zeros():
    def set_zero_padding(sheet):
        for cell in sheet["A"]:
            cell.number_format = "000000"

    assert read_values(write_workbook(set_zero_padding), "id")["ids"] == [
        ["000002", "000017", "600519"]
    ]


@pytest.mark.parametrize("address", ["A4", "B4"])
@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!"])
def test_formula_error_is_not_a_missing_value(address, error, snapshot):
    cell_error = get_cell_error(
        write_workbook(lambda sheet: sheet.__setitem__(address, error)), "id", label="y"
    )
    assert not cell_error.is_empty
    assert cell_error.cause == snapshot


def test_oversized_sheet_range_is_rejected():
    finding = get_parse_finding(write_workbook(lambda sheet: sheet.cell(3000, 16_384, "x")), "id")
    assert "3,000" in finding.problem
    assert "16,384" in finding.problem


def test_styled_empty_cell_does_not_extend_sheet_range():
    def set_cell_style(sheet):
        sheet["XFD3000"].number_format = "0.0"

    assert read_values(write_workbook(set_cell_style), "id")["ids"] == [["2", "17", "600519"]]


NAMES = st.text('ab1 ,;"\n\r\t#\ufeff\0', min_size=1, max_size=4).filter(lambda name: name.strip())


@given(st.lists(NAMES, min_size=5, max_size=12, unique_by=str.strip), st.integers(80, 200))
@example([f"\ufeff{number}" for number in range(40)], 80)
def test_ids_round_trip_through_freeze(tmp_path_factory, names, block_bytes):
    frame = pd.DataFrame({"id": names}).assign(id=lambda rows: rows["id"] + rows.index.astype(str))
    out = tmp_path_factory.mktemp("ids") / "frozen"
    try:
        foldseal.freeze(frame, out, id="id")
    except foldseal.AuditError:
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK_BYTES", block_bytes)
        assert foldseal.verify(out).ok
        (stored,) = read_values(out / "project-manifest-v1.csv", "id")["ids"]
    assert sorted(stored) == sorted(frame["id"].str.strip())
