"""Supported file formats are parsed, and an unsupported type is reported with its column."""

import json
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import foldseal
from foldseal import limits
from support.reading import get_parse_finding, read_values, write_csv_text
from support.running import audit

TABLE = pa.table({"id": ["a", "b", "c", "d"], "y": [0, 1, 1, 0]})
SIDES = ["train", "train", "test", "test"]


def write_json_lines(records, name="t.jsonl"):
    return write_csv_text("".join(json.dumps(record) + "\n" for record in records), name)


def write_stream(path):
    with pa.ipc.new_stream(path, TABLE.schema) as writer:
        writer.write_table(TABLE, max_chunksize=3)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.JSON", lambda path: write_json_lines(TABLE.to_pylist(), path)),
        ("t.arrow", write_stream),
        ("t.v1.parquet.gzip", lambda path: pq.write_table(TABLE, path, compression="gzip")),
        ("t.parquet.gz", lambda path: pq.write_table(TABLE, path, compression="gzip")),
    ],
)
def test_each_format_is_parsed_and_truncated_file_is_rejected(name, write):
    write(name)
    assert read_values(name, "id", label="y") == read_values(TABLE, "id", label="y")
    Path(name).write_bytes(Path(name).read_bytes()[:-12])
    assert get_parse_finding(name, "id", label="y").rule == "file-unreadable"


@pytest.mark.parametrize("document", [TABLE.to_pydict(), TABLE.to_pylist()])
@pytest.mark.parametrize("indent", [None, 2])
def test_json_document_is_not_parsed_as_json_lines_row(document, indent):
    assert (
        get_parse_finding(write_csv_text(json.dumps(document, indent=indent), "t.json"), "id").line
        == 1
    )


def test_lone_surrogates_stay_distinct():
    ids = ["a\ud83d", "a\ud83e", "a\ude00", "a\U0001f600", "b\\ud83d"]
    path = write_json_lines({"id": each} for each in ids)
    expected = [each.encode(errors="backslashreplace").decode() for each in ids]
    assert read_values(path, "id")["ids"] == [expected]


@pytest.mark.parametrize(
    ("name", "method"),
    [("t.parquet", "write_parquet"), ("t.arrow", "write_ipc"), ("t.ipc", "write_ipc_stream")],
)
def test_unsupported_type_error_names_type_and_column(name, method):
    frame = pl.from_arrow(TABLE).with_columns(wide=pl.col("y").cast(pl.Int128))
    getattr(frame.with_columns(nested=pl.struct("wide")), method)(name)
    problem = get_parse_finding(name, "id").problem
    assert "'wide', 'nested'" in problem
    assert "'y'" not in problem


def test_polars_frame_may_have_128_bit_ids():
    frame = pl.DataFrame({"id": pl.Series([2**100, 2**100 + 1], dtype=pl.Int128)})
    assert read_values(frame, "id")["ids"] == [[str(2**100), str(2**100 + 1)]]


def test_int96_timestamps_are_decoded_with_correct_year():
    times = [datetime(1500, 1, 2), datetime(2020, 1, 2), datetime(9999, 12, 31)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"day": times}), "t.parquet", **options)
    assert read_values("t.parquet", time="day")["at"] == [f"{time:%Y-%m-%d}" for time in times]


@pytest.mark.parametrize("dtype", [pa.decimal32(5, 0), pa.decimal64(12, 0)])
def test_duplicate_key_is_detected_in_narrow_decimal_ids(dtype):
    ids = pa.array(map(Decimal, [1, 2, 3, 1]), dtype)
    table = pa.table({"id": ids, "side": SIDES, "amount": ids})
    assert read_values(table, "id")["ids"] == [["1", "2", "3", "1"]]
    assert "duplicate-key" in {
        f.rule for f in foldseal.check(table, split="side", id="id").findings
    }


def build_zoned_table(zone):
    times = pa.array([3600 * hour + 60 for hour in range(4)], pa.timestamp("s", zone))
    return TABLE.append_column("at", times).append_column("side", pa.array(SIDES))


@pytest.mark.parametrize(
    ("zone", "expected"), [("utc", "UTC"), ("Z", "UTC"), ("asia/tokyo", "Asia/Tokyo")]
)
def test_time_zone_name_is_case_insensitive(zone, expected):
    assert read_values(build_zoned_table(zone), time="at") == read_values(
        build_zoned_table(expected), time="at"
    )


@pytest.mark.parametrize("zone", ["utc", "Mars/Olympus"])
def test_feature_column_with_any_time_zone_passes_check(zone):
    assert foldseal.check(build_zoned_table(zone), split="side", id="id", no_time=True).ok


def test_time_column_with_unknown_time_zone_is_rejected():
    assert "Mars/Olympus" in get_parse_finding(build_zoned_table("Mars/Olympus"), time="at").problem


def test_sparse_json_lines_over_empty_cell_limit_requires_keys_only(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EMPTY_CELLS", 1000)
    records = ({"id": row, "side": SIDES[row % 4], f"key{row}": 1} for row in range(400))
    command = ["check", write_json_lines(records), "--split", "side", "--id", "id", "--no-time"]
    assert "--keys-only" in audit(*command).get_finding("file-unreadable")["message"]
    audit(*command, "--keys-only").assert_passed()
