"""`replay` writes perturbed copies of each file format that the readers accept."""

import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import foldseal
from support.running import build_option_pattern

FRAME = pd.DataFrame(
    {
        "day": pd.date_range("2021-01-01", periods=40).strftime("%Y-%m-%d"),
        "x": np.random.default_rng(0).integers(0, 10_000, 40),
    }
)


def write_stream(frame, path):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def append_footer(frame):
    return pd.concat([frame.astype(object), pd.DataFrame({"day": ["Source: vendor"]})])


FORMATS = {
    "t.parquet.gzip": (pd.read_parquet, pd.DataFrame.to_parquet),
    "t.parquet.gz": (pd.read_parquet, pd.DataFrame.to_parquet),
    "t.arrow": (lambda path: pa.ipc.open_stream(path.read_bytes()).read_pandas(), write_stream),
    "t.json": (
        lambda path: pd.read_json(path, lines=True),
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
    ),
    "footer.csv": (
        lambda path: pd.read_csv(path)[:-1],
        lambda frame, path: append_footer(frame).to_csv(path, index=False),
    ),
    "footer.xlsx": (
        lambda path: pd.read_excel(path, engine="openpyxl")[:-1],
        lambda frame, path: append_footer(frame).to_excel(path, index=False),
    ),
    "headerless.csv": (
        lambda path: pd.read_csv(path, names=["day", "x"]),
        lambda frame, path: frame.to_csv(path, index=False, header=False),
    ),
}


def replay_in_process(monkeypatch, program, path, **options):
    monkeypatch.setattr(
        "foldseal.replaying.runners.run_process",
        lambda arguments, *_: program(*map(Path, arguments)),
    )
    return foldseal.replay(["{input}", "{output}"], path, runs=6, **options)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("shift", "expected"), [(1, set()), (-1, {"look-ahead"})])
def test_replay_detects_look_ahead_in_each_format(monkeypatch, name, shift, expected):
    read, write = FORMATS[name]
    write(FRAME, name)

    def run_program(input_path, output):
        frame = read(input_path)
        write(frame.assign(x=frame["x"].shift(shift, fill_value=0)), output)

    options = {"time": "#1", "no_header": True} if "headerless" in name else {"time": "day"}
    report = replay_in_process(monkeypatch, run_program, name, **options)
    assert {finding.rule for finding in report.findings} == expected


def test_replay_input_preserves_int96_timestamps(monkeypatch):
    table = pa.table(FRAME).append_column("end", pa.array([datetime(9999, 12, 31)] * len(FRAME)))
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    years = set()

    def run_program(input_path, output):
        copy = pq.read_table(input_path, coerce_int96_timestamp_unit="us")
        years.update(time.year for time in copy["end"].to_pylist())
        pq.write_table(copy, output)

    assert replay_in_process(monkeypatch, run_program, "t.parquet", time="day").ok
    assert years == {9999}


def test_option_without_effect_is_rejected():
    with pytest.raises(foldseal.UsageError, match="sheet"):
        foldseal.replay(lambda frame: frame, FRAME, time="day", sheet="a")


def test_date_format_without_time_column_is_usage_error():
    with pytest.raises(foldseal.UsageError, match=build_option_pattern("--date-format")):
        foldseal.replay(lambda frame: frame, FRAME, split="x", date_format="%d/%m/%Y")


def test_replay_input_preserves_lone_surrogate(monkeypatch):
    lines = (f'{{"day":"{day}","x":{x},"text":"é\\ud83d"}}\n' for day, x in FRAME.to_numpy())
    Path("t.jsonl").write_text("".join(lines), encoding="utf-8")
    assert replay_in_process(monkeypatch, shutil.copyfile, "t.jsonl", time="day").ok
