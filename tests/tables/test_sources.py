"""The same rows give the same result in every file format and frame type."""

import sys
from pathlib import Path
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foldseal
from foldseal import files, limits
from foldseal.dataset.schema import ReadOptions
from foldseal.tables.io.source import materialize_table, open_table
from foldseal.tables.io.table_types import SplitTables
from foldseal.tables.parsing.numbers import to_trimmed_text
from support.directories import read_files
from support.reading import (
    TABLE_FORMATS,
    get_cell_error,
    get_parse_finding,
    parse_table,
    read_values,
    write_csv_text,
)
from support.running import run_subprocess
from support.tables import TIME_SERIES_ROLES, make_time_series_frame

ROLES = {"time": "day", "known": "known", "label": "y"}
IDS = [["000002", "17", "A b"], [3, -1, 20], ["贵州", 'a"b,c', "NA"]]
LABELS = [[0, 1], [True, False], [0.25, -3.0, 1e-7], ["up", "down", "flat"], ["001", "1", "02"]]


@st.composite
def generate_frames(draw):
    row_count = draw(st.integers(3, 20))

    def draw_column(values):
        return draw(st.lists(st.sampled_from(values), min_size=row_count, max_size=row_count))

    day, span = (draw(st.sampled_from(["24h", "6h", "1s"])) for _ in range(2))
    times = pd.Timestamp("2021-03-01") + pd.Timedelta(day) * np.array(draw_column(range(9)))
    known = times + pd.Timedelta(span) * np.array(draw_column(range(5)))
    ids, labels = (
        draw_column(draw(st.sampled_from(IDS))),
        draw_column(draw(st.sampled_from(LABELS))),
    )
    return pd.DataFrame({"id": ids, "day": times, "known": known, "y": labels})


@settings(max_examples=25)
@given(generate_frames())
def test_all_formats_decode_identically(tmp_path_factory, frame):
    directory, expected = tmp_path_factory.mktemp("forms"), read_values(frame, "id", **ROLES)
    assert expected["ids"] == [frame["id"].astype(str).tolist()]
    assert list(map(pd.Timestamp, expected["at"])) == frame["day"].tolist()
    for name, table_format in TABLE_FORMATS.items():
        assert read_values(table_format(frame, directory), "id", **ROLES) == expected, name


@pytest.mark.parametrize("table_format", TABLE_FORMATS)
def test_all_formats_freeze_to_identical_bytes(table_format, tmp_path):
    frame = make_time_series_frame(days=60)
    foldseal.freeze(frame, "expected", **TIME_SERIES_ROLES)
    foldseal.freeze(TABLE_FORMATS[table_format](frame, tmp_path), "found", **TIME_SERIES_ROLES)
    assert read_files(Path("found")) == read_files(Path("expected"))


@pytest.mark.parametrize("table_format", TABLE_FORMATS)
def test_batches_yield_all_rows(table_format, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 1000)
    frame = make_time_series_frame(days=30)
    with open_table(
        TABLE_FORMATS[table_format](frame, tmp_path), ["firm", "x"], ReadOptions()
    ) as source:
        for _ in range(2):
            xs, firms = zip(*source.iter_batches_by_name(["X", "firm"]), strict=True)
            assert [f for block in firms for f in block.to_pylist()] == frame["firm"].tolist()
            assert [float(x) for block in xs for x in block.to_pylist()] == frame["x"].tolist()
            assert source.read_table(["firm"]).row_count == len(frame)


@settings(max_examples=20)
@given(generate_frames(), st.lists(st.sampled_from(list(TABLE_FORMATS)), min_size=2, max_size=2))
def test_separate_sides_decode_like_single_table(tmp_path_factory, frame, table_formats):
    # A side of midnights alone would be ambiguous beside one with times of day.
    frame.loc[0, "known"] += pd.Timedelta(hours=1)
    train, test = (
        TABLE_FORMATS[table_format](part.reset_index(drop=True), tmp_path_factory.mktemp("side"))
        for table_format, part in zip(table_formats, (frame[:2], frame[2:]), strict=True)
    )
    assert read_values(SplitTables(train, test=test), "id", **ROLES) == read_values(
        frame, "id", **ROLES
    )


@settings(max_examples=2)
@given(st.integers(0, 999), st.permutations(list(TABLE_FORMATS)))
def test_separate_sides_freeze_and_check_like_single_table(tmp_path_factory, seed, table_formats):
    rng, make_directory = np.random.RandomState(seed), lambda: tmp_path_factory.mktemp("form")
    frame = pd.DataFrame({"id": ["007", "NA", "b"] * 12, "y": rng.rand(36).round(3)})
    frame["day"] = pd.Timestamp("2021-03-01") + pd.to_timedelta(np.arange(36) // 3, "D")
    frame["known"] = frame["day"] + pd.to_timedelta(rng.randint(1, 4, 36), "D")
    frame[["a", "b"]] = rng.rand(36, 2).round(6)
    train, test = frame[:24], frame[24:].reset_index(drop=True)
    combined = frame.assign(side=["train"] * 24 + ["test"] * 12)
    combined.to_parquet(hive := make_directory() / "hive", partition_cols=["side", "id"])

    def freeze_and_check(*table, **sides):
        roles, out = (
            {"id": "id", "time": "day", "label_time": "known", "label": "y"},
            make_directory(),
        )
        foldseal.freeze(*table, out=out / "d", purge=True, **sides, **roles)
        findings = foldseal.check(*table, **sides, **roles).findings
        return read_files(out / "d"), [(finding.rule, finding.count) for finding in findings]

    expected = freeze_and_check(hive, split="side")
    assert expected[1] == [("purge-violated", (train["known"] >= test["day"][0]).sum())]
    for one, other in zip(table_formats[::2], table_formats[1::2], strict=True):
        assert (
            freeze_and_check(TABLE_FORMATS[one](combined, make_directory()), split="side")
            == expected
        ), one
        sides = {
            "train": TABLE_FORMATS[one](train, make_directory()),
            "test": TABLE_FORMATS[other](test, make_directory()),
        }
        assert freeze_and_check(**sides) == expected, (one, other)


def test_side_row_maps_to_file_and_line():
    train = write_csv_text("id;day;y\na;2020-01-01;0,5\n\nb;2020-01-02;1,5\n", "train.csv")
    test = write_csv_text("Title\nDAY,ID\n2020/1/3,c\nsoon,d\n", "test.csv")
    parsed = parse_table(SplitTables(train, test=test), "id", time="day", label="y")
    origin, (cell_error,) = parsed.dataset.location, parsed.cell_errors
    assert [
        (origin.get_file(row), origin.get_line_number(row)) for row in (1, *cell_error.rows)
    ] == [
        ("train.csv", 4),
        ("test.csv", 4),
    ]
    assert parsed.dataset.split.tolist() == [0, 0, 2, 2]
    assert parsed.dataset.label.values[:2].tolist() == [0.5, 1.5]


def test_only_last_side_may_omit_non_key_columns():
    full = write_csv_text("id,day,known,y\na,2020-01-01,2020-01-05,1\n", "full.csv")
    keys = write_csv_text("id,day\nb,2020-02-01\n", "keys.csv")
    assert read_values(SplitTables(full, test=keys), "id", **ROLES)["known"] == [
        "2020-01-05",
        "2020-02-01",
    ]
    assert get_parse_finding(SplitTables(full, keys, full), "id", **ROLES).file == "keys.csv"
    no_id = get_parse_finding(
        SplitTables(full, test=write_csv_text("day\n2020-02-01\n")), "id", **ROLES
    )
    assert (no_id.file, "'id'" in no_id.problem) == ("t.csv", True)


def test_date_only_side_is_not_parsed_as_midnights(snapshot):
    train = write_csv_text("day,known\n2020-01-01 09:00,2020-01-02\n", "train.csv")
    test = write_csv_text("day,known\n2020-01-02 09:00,2020-01-02 15:00\n")
    assert (
        get_cell_error(SplitTables(train, test=test), time="day", known="known").cause == snapshot
    )


def test_frame_index_is_used_as_key_only_if_unique_across_sides():
    frame = pd.DataFrame({"y": [0, 1, 0]})
    assert read_values(SplitTables(frame[1:], test=frame[:1]))["ids"] == [["1", "2", "0"]]
    assert read_values(SplitTables(frame[:2], test=frame[:1]))["ids"] == [["0", "1", "2"]]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 3, 5]),
        pd.RangeIndex(10, 16, 2),
        pd.RangeIndex(3, name="n"),
        pd.Index(["c", "a", "b"], name="n"),
        pd.date_range("2020-01-01", periods=3),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.MultiIndex.from_tuples([("a", 2), ("a", 1), ("b", 1)], names=["m", "n"]),
    ],
    ids=lambda index: f"{type(index).__name__}-{index.names}",
)
def test_file_and_frame_have_identical_index_keys(index):
    frame = pd.DataFrame({"y": [0, 1, 0]}, index=index)
    frame.to_parquet("t.parquet")
    frame.to_feather("t.feather")
    named = [name for name in index.names if name]
    for table in ("t.parquet", "t.feather", pa.table(frame)):
        assert read_values(table) == read_values(pd.read_parquet("t.parquet"))
        assert read_values(table, *named) == read_values(frame, *named)
    assert len(set(read_values(frame)["ids"][0])) == 3


def test_parquet_parts_may_differ_in_categories_and_types():
    Path("parts").mkdir()
    names = [[f"{part}{n}" for n in range(100)] for part in "ab"]
    parts = [pd.Categorical(each, ordered=True) for each in names] + [pd.Categorical([None]), [7]]
    for number, part in enumerate(parts):
        pd.DataFrame({"id": part}).to_parquet(f"parts/{number}.parquet")
    (ids,) = parse_table("parts", "id").dataset.ids
    assert ids.categories.take(ids.codes).to_pylist() == [*names[0], *names[1], "", "7"]


def test_hive_partitions_become_columns():
    frame = pd.DataFrame({"firm": ["002", "a/b", "002"], "year": [2021, 2020, 2020], "y": 1.5})
    frame.to_parquet("parts", partition_cols=["year", "firm"])
    Path("parts/_SUCCESS").touch()
    parsed = read_values("parts", "firm", time="year")
    assert (parsed["ids"], parsed["at"]) == ([["002", "a/b", "002"]], ["2020", "2020", "2021"])


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda: Path("parts/z.csv").write_text("id\n1\n"), id="csv_part"),
        pytest.param(
            lambda: pq.write_table(pa.table({"b": [1]}), "parts/z.parquet"), id="schema_mismatch"
        ),
        pytest.param(lambda: Path("parts/_delta_log").mkdir(), id="delta_log"),
        pytest.param(lambda: Path("parts/a.parquet").unlink(), id="empty"),
        pytest.param(lambda: [Path(f"parts/{name}").mkdir() for name in "bcd"], id="entry_limit"),
    ],
)
def test_invalid_parquet_directory_is_rejected(corrupt, monkeypatch, snapshot):
    monkeypatch.setattr(limits, "MAX_DIRECTORY_ENTRIES", 3)
    Path("parts").mkdir()
    pq.write_table(pa.table({"id": [1]}), "parts/a.parquet")
    corrupt()
    assert get_parse_finding("parts", "id").problem.replace("\\", "/") == snapshot


def test_json_lines_may_omit_keys_and_mix_types():
    lines = '\ufeff{"id": 7}\r\n\n{"y": 1.5, "id": "007"}\n{"id": 8.0, "y": null, "more": [1]}'
    parsed = parse_table(write_csv_text(lines, "t.jsonl"), "id", label="y")
    assert parsed.dataset.ids[0].categories.to_pylist() == ["007", "7", "8"]
    assert [parsed.dataset.location.get_line_number(row) for row in parsed.cell_errors[0].rows] == [
        1,
        4,
    ]


def test_json_lines_accepts_nan_and_large_numbers():
    lines = f'{{"id": {10**21 + 1}, "y": NaN}}\n{{"id": "a NaN \\" NaN", "y": 0.{"1" * 20}}}'
    parsed = parse_table(write_csv_text(lines, "t.jsonl"), "id", label="y")
    assert parsed.dataset.ids[0].categories.to_pylist() == [str(10**21 + 1), 'a NaN " NaN']
    assert [(each.is_empty, each.rows.tolist()) for each in parsed.cell_errors] == [(True, [0])]


@pytest.mark.parametrize("line", ['{"id": "secret', '["secret"]', "secret"])
def test_invalid_json_error_reports_line_number_and_omits_content(line):
    finding = get_parse_finding(write_csv_text(f'{{"id": 1}}\n{line}\n', "t.jsonl"), "id")
    assert (finding.line, "secret" in finding.problem) == (2, False)


def test_truncated_feather_file_is_rejected(snapshot):
    make_time_series_frame().to_feather(path := Path("t.feather"))
    path.write_bytes(path.read_bytes()[:-200])
    assert get_parse_finding(path, "firm").problem == snapshot


def test_bytes_and_uuids_are_valid_ids():
    known = [UUID(int=2**127 + number) for number in range(2)]
    raw = pa.array([each.bytes for each in known], pa.binary(16))
    expected = [list(map(str, known))]
    for values in (raw, raw.cast(pa.binary()), pa.ExtensionArray.from_storage(pa.uuid(), raw)):
        pq.write_table(pa.table({"id": values}), "t.parquet")
        assert read_values("t.parquet", "id")["ids"] == expected
    assert read_values(pd.DataFrame({"id": known}), "id")["ids"] == expected
    assert read_values(pl.DataFrame({"id": [b"AAPL", b"\xff\x00"]}), "id")["ids"] == [
        ["AAPL", "ff00"]
    ]


def test_string_view_and_float16_are_supported():
    views, halves = pa.array(["b", "a"], pa.string_view()), np.array([0.5, 2], np.float16)
    expected = {"ids": [["b", "a"]], "kind": "numeric", "label": [0.5, 2]}
    pyarrow.feather.write_feather(table := pa.table({"id": views, "y": halves}), "t.feather")
    for each in (
        table,
        "t.feather",
        table.to_pandas(),
        pl.DataFrame(table).cast({"id": pl.Categorical}),
    ):
        assert read_values(each, "id", label="y") == expected
        assert foldseal.freeze(each, dry_run=True, id="id", label="y", validation_size=0).ok


def test_list_column_is_rejected_as_id(snapshot):
    assert get_parse_finding(pl.DataFrame({"id": [[1], [2]]}), "id").problem == snapshot


def test_lazy_query_computes_only_requested_columns():
    failing = pl.col("^id$").cast(pl.Int8).alias("x")
    lazy = pl.LazyFrame({"id": ["a", "b"]}).with_columns(failing)
    relation = duckdb.sql("""select id, id::int as "x""y" from (values ('a'), ('b')) t(id)""")
    assert read_values(lazy, "id") == read_values(relation, "id") == {"ids": [["a", "b"]]}


def test_rereadable_stream_can_be_read_twice():
    table = materialize_table(pa.table({"id": ["a", "b"]}).to_reader())
    assert read_values(table, "id") == read_values(table, "id") == {"ids": [["a", "b"]]}


@pytest.mark.parametrize("value", [[1, 2], np.zeros((2, 2)), pl.Series([1]), pd.Series([1])])
def test_non_table_object_is_rejected(value):
    with pytest.raises(foldseal.UsageError, match=type(value).__name__):
        read_values(value, "id")


def test_pandas_is_not_imported_for_non_pandas_input(tmp_path):
    paths = [
        str(TABLE_FORMATS[table_format](make_time_series_frame(days=40), tmp_path))
        for table_format in list(TABLE_FORMATS)[:7]
    ]
    script = (
        "import sys, polars, foldseal\n"
        "frame = polars.read_parquet('table.parquet')\n"
        f"for table in [frame, frame.lazy(), *{paths}]:\n"
        f"    foldseal.freeze(table, dry_run=True, **{TIME_SERIES_ROLES})\n"
        "sys.exit('pandas' in sys.modules)"
    )
    run_subprocess("-c", script, command=[sys.executable]).assert_passed()


def test_float_nan_formats_as_empty_string():
    assert to_trimmed_text(pa.array([17.0, float("nan")])).to_pylist() == ["17", ""]
