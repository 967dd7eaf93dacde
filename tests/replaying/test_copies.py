"""A perturbed input file keeps the format, value formatting and row order of the original."""

import gzip
import re
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import foldseal
from foldseal.tables.io import source
from foldseal.tables.io.csv import open_csv
from replaying import markets
from replaying.corpus import PANEL_ROLES, group_by_ticker


@pytest.fixture
def in_process_replay(monkeypatch):
    """Replay a function of (input path, output path) as a command, without a subprocess."""

    def replay_in_process(program, table, **options):
        monkeypatch.setattr(
            "foldseal.replaying.runners.run_process",
            lambda arguments, *_: program(*map(Path, arguments)),
        )
        return foldseal.replay(["{input}", "{output}"], table, **PANEL_ROLES | options)

    return replay_in_process


FORMATS = {
    "prices.csv": (pd.read_csv, pd.DataFrame.to_csv),
    "prices.csv.gz": (pd.read_csv, pd.DataFrame.to_csv),
    "prices.parquet": (pd.read_parquet, pd.DataFrame.to_parquet),
    "prices.feather": (pd.read_feather, pd.DataFrame.to_feather),
    "prices.xlsx": (
        partial(pd.read_excel, engine="openpyxl"),
        lambda table, path: table.to_excel(path, index=False),
    ),
    "prices.jsonl": (
        lambda path: pd.read_json(path, lines=True),
        lambda table, path: table.to_json(path, orient="records", lines=True, date_format="iso"),
    ),
    "prices": (pd.read_parquet, lambda t, path: t.to_parquet(path, partition_cols=["ticker"])),
}


@pytest.mark.parametrize("name", FORMATS)
def test_perturbed_file_keeps_format_columns_and_dtypes(name, in_process_replay):
    read, write = FORMATS[name]
    write(markets.create_prices(tickers=markets.TICKERS[:2]).groupby("ticker").head(40), name)
    original = read(name)

    def add_features(input_path, output):
        table = read(input_path)
        assert (input_path.name, list(table), table.day.dtype) == (
            name,
            list(original),
            original.day.dtype,
        )
        closes = group_by_ticker(table, "close")
        write(table.assign(lagged=closes.shift(), f=closes.shift(-1), top=table.open.max()), output)

    report = in_process_replay(add_features, name, runs=8)
    assert [finding.column for finding in report.findings] == ["f", "top"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk", "utf-16"])
def test_perturbed_text_keeps_encoding_quoting_and_row_order(encoding, in_process_replay):
    header = "日线\r\n\r\nticker;day;note;close\r\n"
    rows = [
        f'"00{number}";{day:02}.03.2023; "第;{day}\r\n""{number}""";{day * 7 % 31},{day:02}{number}'
        for day in range(28, 0, -1)
        for number in (2, 1)
    ]
    Path("t.csv").write_bytes((header + "\r\n".join(rows) + "\r\n;;;\r\n").encode(encoding))
    row_pattern = r'("00\d";\d\d\.03\.2023); "第;\d+\r\n""\d""";-?\d+,\d{3}\r\n'
    observed_bodies = set()

    def copy_input(input_path, output):
        content = input_path.read_bytes()
        assert content.startswith(header.encode(encoding))
        body = content.decode(encoding).removeprefix(header).removesuffix(";;;\r\n")
        assert re.fullmatch(f"(?:{row_pattern})+", body)
        keys = re.findall(row_pattern, body)
        assert keys == [line[:16] for line in rows if line[:16] in keys]
        observed_bodies.add(body)
        output.write_bytes(content)

    assert in_process_replay(
        copy_input, "t.csv", encoding=None if "sig" in encoding else encoding
    ).ok
    assert len(observed_bodies) > 20


def test_output_may_be_uncompressed_for_compressed_input(in_process_replay):
    markets.create_prices().to_csv("prices.csv.gz")

    def decompress_input(input_path, output):
        output.write_bytes(gzip.decompress(input_path.read_bytes()))

    assert in_process_replay(decompress_input, "prices.csv.gz", runs=5).ok


def test_read_only_format_is_rejected(monkeypatch, tmp_path):
    monkeypatch.setitem(source.READERS_BY_SUFFIX, ".new", lambda file: open_csv(file))
    (table := tmp_path / "table.new").write_text("t,x\n2020-01-01,1\n2020-01-02,2\n", "utf-8")
    with pytest.raises(foldseal.UsageError, match=r"(?<!table)\.new\b"):
        foldseal.replay(["program", "{input}", "{output}"], table, time="t")


def write_ipc_stream(table, path):
    data = pa.Table.from_pandas(table)
    with pa.ipc.new_stream(str(path), data.schema) as writer:
        writer.write_table(data)


def write_with_footer(table, path, footer):
    Path(path).write_text(f"# a,b\n{table.to_csv(index=False)}{footer}\n", "utf-8")


def write_workbook_with_footer(table, path):
    footer = pd.DataFrame({"day": ["Source: Wind"]})
    pd.concat([table, footer]).to_excel(path, index=False)


read_with_footer = partial(pd.read_csv, skiprows=1, skipfooter=1, engine="python")
VARIANTS = {
    "t.json": FORMATS["prices.jsonl"],
    "t.parquet.gzip": FORMATS["prices.parquet"],
    "stream.arrow": (
        lambda path: pa.ipc.open_stream(Path(path).read_bytes()).read_pandas(),
        write_ipc_stream,
    ),
    "nested.arrow": (
        lambda path: pl.read_ipc(Path(path).read_bytes()).drop("tags").to_pandas(),
        lambda t, path: pl.from_pandas(t).with_columns(tags=pl.concat_list("day")).write_ipc(path),
    ),
    "range.parquet": (
        lambda path: pd.read_parquet(path).reset_index(),
        lambda t, path: (
            t.drop(columns="n", errors="ignore")
            .set_axis(pd.RangeIndex(1, len(t) + 1, name="n") if "f" not in t else pd.Index(t.n))
            .to_parquet(path)
        ),
    ),
    "footer.csv": (read_with_footer, partial(write_with_footer, footer="Source: Wind")),
    "padded.csv": (read_with_footer, partial(write_with_footer, footer="Source: Wind,")),
    "footer.xlsx": (
        partial(pd.read_excel, engine="openpyxl", skipfooter=1),
        write_workbook_with_footer,
    ),
    "headerless.csv": (
        partial(pd.read_csv, header=None, names=["day", "close"]),
        partial(pd.DataFrame.to_csv, header=False, index=False),
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_replay_detects_look_ahead_in_each_file_variant(name, in_process_replay):
    read, write = VARIANTS[name]
    write(markets.create_series()[["day", "close"]][:30].astype({"day": str}), name)
    no_header = name == "headerless.csv"

    def add_features(input_path, output):
        table = read(input_path)
        write(table.assign(lagged=table.close.shift(), f=table.close.shift(-1)), output)

    time = "#1" if no_header else "day"
    report = in_process_replay(add_features, name, id=None, time=time, no_header=no_header, runs=7)
    assert [finding.column for finding in report.findings] == ["#4" if no_header else "f"]
