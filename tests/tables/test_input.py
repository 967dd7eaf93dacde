"""File variants give the same result as the canonical file, or a finding with the cause."""

import csv
import gzip
import io
import re
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldseal import files, limits
from support.directories import (
    DEVELOPMENT,
    MANIFEST,
    TABLES,
    edit_bytes,
    make_panel_rows,
    read_files,
    read_rows,
    rehash_contract,
    write_directory,
)
from support.running import audit
from support.tables import TIME_SERIES_FLAGS, make_time_series_frame


def make_date_formatter(variant):
    def format_date(match):
        day = date.fromisoformat(match[0])
        return variant.format(day, y=day.year, m=day.month, d=day.day)

    return lambda text: re.sub(r"\d{4}-\d\d-\d\d", format_date, text)


def make_line_mapper(change):
    return lambda text: "".join(f"{change(n, line)}\n" for n, line in enumerate(text.splitlines()))


EQUIVALENT_VARIANTS = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "blank rows": make_line_mapper(
        lambda n, line: line + ["\n", "\n  ", "\n,,", "\n\t", ""][n % 5]
    ),
    "separator-only rows": make_line_mapper(lambda n, line: f"{line}\n{',' * line.count(',')}"),
    "title": lambda text: "Export of 3 March, all rows\n\n" + text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "quoted": make_line_mapper(lambda n, line: '"' + line.replace(",", '","') + '"'),
    "quoted after spaces": make_line_mapper(lambda n, line: '"' + line.replace(",", '", "') + '"'),
    "reversed columns": make_line_mapper(lambda n, line: ",".join(line.split(",")[::-1])),
    "index column": make_line_mapper(lambda n, line: f"{n - 1 if n else ''},{line}"),
    "empty trailing columns": make_line_mapper(lambda n, line: line + ",,"),
    "upper case": str.upper,
    "spaces": lambda text: text.replace(",", " , "),
    "slashes": make_date_formatter("{y}/{m}/{d}"),
    "points": make_date_formatter("{:%Y.%m.%d}"),
    "digits": make_date_formatter("{:%Y%m%d}"),
    "Chinese dates": make_date_formatter("{y}年{m}月{d}日"),
    "month names": make_date_formatter("{d} {:%b %Y}"),
    "midnights": make_date_formatter("{} 00:00:00"),
    "day first": make_date_formatter("{:%d/%m/%Y}"),
    "month first": make_date_formatter("{m}/{d}/{y}"),
    "float labels": lambda text: re.sub(r",([01])\n", r",\1.0\n", text),
    "truth labels": lambda text: text.replace(",1\n", ",True\n").replace(",0\n", ",FALSE\n"),
    "decimal commas": lambda text: re.sub(r";([01])\n", r";\1,0\n", text.replace(",", ";")),
}
MALFORMED_VARIANTS = {
    "missing_fields": lambda text: text + "A,2020-01-01\n",
    "extra_fields": lambda text: text + "A,1,2,3,4,5,6\n",
    "unclosed_quote": lambda text: text.replace(",train\n", ',"train\n', 1),
    "two_unmatched_quotes": lambda text: text.replace(",train\n", ',"train\n', 2),
    "duplicate_column": make_line_mapper(lambda n, line: f"{line},{line.split(',')[3]}"),
    "missing_column": lambda text: text.replace("label_date", "end"),
    "empty": lambda text: "",
    "no_header": lambda text: text.partition("\n")[2],
    "two_digit_years": make_date_formatter("{m}/{d}/20"),
    "serial_dates": make_date_formatter("43831"),
    "time_of_day": make_date_formatter("{} 15:00"),
}


def rewrite_file(path, change):
    edit_bytes(path, lambda content: change(content.decode()).encode())


def get_key_evidence(result):
    evidence = result.assert_passed().evidence
    return evidence["fold_hashes"], evidence["splits"], evidence["training_event_rate"]


def freeze_table(table, *options):
    out = Path(f"{table}-frozen")
    audit("freeze", table, "--out", out, *TIME_SERIES_FLAGS, *options).assert_passed()
    return read_files(out)


@pytest.fixture
def canonical_contents():
    make_time_series_frame().to_csv("clean.csv", index=False, lineterminator="\n")
    return freeze_table("clean.csv")


@pytest.mark.parametrize("variant", EQUIVALENT_VARIANTS)
@pytest.mark.parametrize("names", [[MANIFEST], list(TABLES)], ids=["one file", "all files"])
def test_verify_accepts_csv_variant(directory, variant, names):
    expected = get_key_evidence(audit("verify", directory))
    for name in names:
        rewrite_file(directory / name, EQUIVALENT_VARIANTS[variant])
    assert get_key_evidence(audit("verify", rehash_contract(directory))) == expected


@pytest.mark.parametrize("variant", EQUIVALENT_VARIANTS)
def test_csv_variant_freezes_to_identical_bytes(canonical_contents, variant, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 2000)
    Path("other.csv").write_bytes(
        EQUIVALENT_VARIANTS[variant](Path("clean.csv").read_text()).encode()
    )
    assert freeze_table("other.csv") == canonical_contents


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "csv.gz"])
def test_file_format_freezes_identically_and_rejects_truncation(
    canonical_contents, suffix, snapshot
):
    frame, path = make_time_series_frame().sample(frac=1, random_state=0), Path(f"other.{suffix}")
    getattr(frame, {"parquet": "to_parquet", "xlsx": "to_excel", "csv.gz": "to_csv"}[suffix])(path)
    assert freeze_table(path) == canonical_contents
    edit_bytes(path, lambda content: content[: len(content) // 2])
    result = audit("freeze", path, "--dry-run", *TIME_SERIES_FLAGS)
    assert result.get_finding("file-unreadable")["message"] == snapshot


def test_workbook_with_two_matching_sheets_requires_sheet_option(canonical_contents):
    with pd.ExcelWriter("book.xlsx") as book:
        make_time_series_frame(seed=1).to_excel(book, sheet_name="old")
        make_time_series_frame().to_excel(book, sheet_name="new", startrow=3)
    result = audit("freeze", "book.xlsx", "--dry-run", *TIME_SERIES_FLAGS)
    assert "--sheet" in result.get_finding("file-unreadable")["message"]
    assert freeze_table("book.xlsx", "--sheet", "new") == canonical_contents


@pytest.mark.parametrize("variant", MALFORMED_VARIANTS)
def test_malformed_manifest_is_rejected_with_cause(directory, variant, snapshot):
    rewrite_file(directory / MANIFEST, MALFORMED_VARIANTS[variant])
    result = audit("verify", rehash_contract(directory))
    assert result.code == 1
    assert result.findings[0]["message"] == snapshot


def test_ambiguous_dates_require_date_format():
    rows = "".join(f"01/{month:02d}/2020,{month % 2}\n" for month in range(1, 13))
    Path("t.csv").write_text("day,up\n" + rows)
    command = ["freeze", "t.csv", "--dry-run", "--time", "day", "--horizon", 0]
    assert "--date-format" in audit(*command).get_finding("value-invalid")["message"]
    splits = audit(*command, "--date-format", "%d/%m/%Y").assert_passed().evidence["splits"]
    assert splits["test"]["last_origin"] == "2020-12-01"


def test_mixed_naive_and_aware_times_are_rejected(snapshot):
    Path("t.csv").write_text("at\n2020-01-01T10:00Z\n2020-01-02T10:00Z\n2020-01-03T10:00\n")
    result = audit("freeze", "t.csv", "--dry-run", "--time", "at", "--horizon", 0)
    assert result.get_finding("value-invalid")["message"] == snapshot


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_non_utf8_file_requires_encoding(tmp_path, encoding):
    directory = write_directory(tmp_path / "d", make_panel_rows(["贵州茅台", "平安"]))
    expected = get_key_evidence(audit("verify", directory))
    for name in TABLES:
        edit_bytes(directory / name, lambda content: content.decode().encode(encoding))
    assert (
        "--encoding"
        in audit("verify", rehash_contract(directory)).get_finding("file-unreadable")["message"]
    )
    assert get_key_evidence(audit("verify", directory, "--encoding", encoding)) == expected
    assert (
        get_key_evidence(audit("verify", rehash_contract(directory, encoding=encoding))) == expected
    )


@given(
    st.lists(st.text('ab ,;"\n\r\té', max_size=8), min_size=12, max_size=12),
    st.sampled_from(",;\t"),
    st.integers(80, 200),
)
def test_quoted_feature_text_preserves_row_boundaries(
    tmp_path_factory, notes, separator, block_bytes
):
    directory, text = tmp_path_factory.mktemp("notes"), io.StringIO()
    rows = [[note, f"k{number}", note] for number, note in enumerate(notes)]
    csv.writer(text, delimiter=separator).writerows([["before", "key", "after"], *rows])
    (directory / "t.csv").write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK_BYTES", block_bytes)
        audit(
            "freeze", directory / "t.csv", "--out", directory / "d", "--id", "key"
        ).assert_passed()
    keys = [row["key"] for row in read_rows(directory / "d" / MANIFEST)]
    assert sorted(keys) == sorted(row[1] for row in rows)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda text: text + "x" * (limits.MAX_LINE_BYTES + 1), id="line_bytes"),
        pytest.param(
            make_line_mapper(lambda n, line: line + "," * limits.MAX_COLUMNS), id="column_count"
        ),
        pytest.param(lambda text: '"' + text * 100, id="unclosed_quote"),
    ],
)
def test_input_exceeding_limit_is_rejected(directory, change, snapshot):
    rewrite_file(directory / DEVELOPMENT, change)
    assert (
        audit("verify", rehash_contract(directory)).get_finding("file-unreadable")["message"]
        == snapshot
    )


def test_row_limit_applies_to_decompressed_text(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    Path("t.csv.gz").write_bytes(gzip.compress(b"y\n" + b"1\n" * 1001))
    result = audit("freeze", "t.csv.gz", "--dry-run", "--label", "y")
    assert "1,000" in result.get_finding("file-unreadable")["message"]


@pytest.mark.parametrize(
    "homoglyph",
    ["Café\u00a0Co", "Cafe\u0301 Co", "Café Co\u200b", "Café Co\0"],
    ids=["nbsp", "nfd", "zero_width", "nul"],
)
def test_visually_identical_group_names_are_rejected(homoglyph, snapshot):
    rows = [("Café Co", "train"), ("Other", "train"), (homoglyph, "test")]
    pd.DataFrame(rows, columns=["firm", "side"]).to_csv("t.csv", index=False)
    for command in (["check", "--split", "side"], ["freeze", "--dry-run", "--test-size", 0.3]):
        finding = audit(*command, "t.csv", "--group", "firm").get_finding("value-invalid")
        assert finding["message"] == snapshot(name=command[0])


def test_totals_row_is_rejected():
    rows = "".join(f"a,{number % 2}\n" for number in range(20))
    Path("t.csv").write_text(f"name,y\n{rows}Total,10\n")
    command = ["freeze", "t.csv", "--dry-run", "--label", "y"]
    assert audit(*command).get_finding("value-invalid")["line"] == 22
    audit(*command, "--label-kind", "numeric").assert_passed()


def test_unique_keys_freeze_identically_across_blocks(monkeypatch):
    timestamps = pd.date_range("2021-01-01", periods=30_000, freq="7s")
    frame = pd.DataFrame(
        {"firm": [f"k{n}" for n in range(len(timestamps))], "day": timestamps, "known": timestamps}
    )
    frame.assign(up=timestamps.second % 2).to_csv("t.csv", index=False)
    expected = freeze_table("t.csv")
    monkeypatch.setattr(files, "BLOCK_BYTES", 1_000_000)
    assert freeze_table(Path("t.csv").rename("again.csv")) == expected
    assert len(read_rows(Path("t.csv-frozen", MANIFEST))) == len(frame)
