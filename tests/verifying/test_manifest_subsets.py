"""A file with the manifest's bytes is not parsed, and has the same report as if it were."""

import random
import re
from contextlib import nullcontext

import pandas as pd
import pytest

import foldseal
from foldseal.tables.io.csv import CsvReader
from foldseal.verifying import table_reading
from support import mutations
from support.directories import (
    DEVELOPMENT,
    KEYS,
    MANIFEST,
    TABLES,
    TEST_KEYS,
    edit_bytes,
    make_panel_rows,
    read_files,
    read_rows,
    rehash_contract,
    write_directory,
    write_rows,
)
from support.running import audit
from support.sizes import use_small_chunks
from support.tables import TIME_SERIES_ROLES, make_grouped_frame, make_time_series_frame

BOTH_FILES = {DEVELOPMENT, TEST_KEYS}


@pytest.fixture(autouse=True, params=[nullcontext, use_small_chunks], ids=["small", "large"])
def chunk_sizes(request):
    with request.param():
        yield


def verify_both_ways(directory):
    """Verify `directory` with and without byte comparison, and assert that the reports are equal.

    Return the result, and the files other than the manifest that were parsed despite comparison.
    """
    parsed_files, read_frozen_table = set(), CsvReader.read_frozen_table

    def record_and_read(reader, *arguments, **keywords):
        parsed_files.add(reader.file_name)
        return read_frozen_table(reader, *arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_reading._SubsetFinder, "open_candidates", lambda *_: None)
        expected = audit("verify", directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CsvReader, "read_frozen_table", record_and_read)
        result = audit("verify", directory)
    assert result == expected
    assert result.code in (0, 1), result.err
    return result, parsed_files - {MANIFEST}


def edit_tables(directory, change, names=TABLES):
    for name in names:
        edit_bytes(directory / name, change)
    return rehash_contract(directory)


def replace_once(old, new):
    """Return a function that replaces the last occurrence of `old`, which must exist."""

    def replace_last(content):
        before, after = content.rsplit(old, 1)
        return before + new + after

    return replace_last


@pytest.mark.parametrize(
    "change",
    [
        bytes,
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: content.replace(b",", b";"),
        lambda content: content.replace(b"\nB,", "\n 股票 B,".encode()),
        lambda content: b"\xef\xbb\xbf" + content.removesuffix(b"\n"),
    ],
    ids=["plain", "crlf", "semicolons", "id-lengths", "bom-and-no-final-newline"],
)
def test_files_that_repeat_the_manifest_are_not_parsed(directory, change):
    result, parsed_files = verify_both_ways(edit_tables(directory, change))
    assert (result.code, parsed_files) == (0, set())


def test_carriage_returns_have_the_report_that_parsing_gives(directory):
    edit_tables(directory, lambda content: content.replace(b"\n", b"\r"))
    verify_both_ways(directory)[0].assert_passed()


def test_labels_of_varying_length_are_not_parsed(directory):
    edit_tables(directory, lambda content: content.replace(b",1\n", b",1.0\n"), [DEVELOPMENT])
    result, parsed_files = verify_both_ways(directory)
    assert (result.code, parsed_files) == (0, set())


def test_shuffled_rows_are_not_parsed(tmp_path):
    rows = make_panel_rows(["A", "BB", "CCC"])
    random.Random(0).shuffle(rows)
    result, parsed_files = verify_both_ways(write_directory(tmp_path / "shuffled", rows))
    assert (result.code, parsed_files) == (0, set())


@pytest.mark.parametrize(
    ("columns", "is_parsed"),
    [
        ([KEYS[0], "y", *KEYS[1:], "split"], False),
        ([*KEYS, "y", "split"], False),
        (["y", *KEYS, "split"], True),
        ([KEYS[0], KEYS[2], KEYS[1], "split", "y"], True),
        ([*KEYS, "split", "y", "feature"], True),
    ],
)
def test_column_order_selects_the_path(directory, columns, is_parsed):
    write_rows(directory / DEVELOPMENT, read_rows(directory / DEVELOPMENT), columns)
    result, parsed_files = verify_both_ways(rehash_contract(directory))
    assert (result.code, parsed_files) == (0, {DEVELOPMENT} if is_parsed else set())


def make_timestamp_frame():
    frame = make_time_series_frame(2, 80)
    time = TIME_SERIES_ROLES["time"]
    return frame.assign(**{time: pd.to_datetime(frame[time]) + pd.Timedelta(seconds=34_215)})


@pytest.mark.parametrize(
    ("frame", "roles"),
    [
        (make_time_series_frame(2, 80), TIME_SERIES_ROLES),
        (make_timestamp_frame(), TIME_SERIES_ROLES),
        (make_grouped_frame(40), {"group": "patient", "label": "dose"}),
    ],
    ids=["dates", "timestamps", "groups"],
)
def test_files_that_freeze_wrote_are_not_parsed(frame, roles):
    assert foldseal.freeze(frame, "frozen", **roles)
    result, parsed_files = verify_both_ways("frozen")
    assert (result.code, parsed_files) == (0, set())


@pytest.mark.parametrize("name", sorted(BOTH_FILES))
@pytest.mark.parametrize(
    "change",
    [
        lambda content: content.replace(b"\n", b"\r\n"),
        replace_once(b"\n", b"\r\n"),
        replace_once(b"\nA,", b'\n"A",'),
        replace_once(b"\nA,", b"\nA ,"),
        replace_once(b"\nA,", b"\n\nA,"),
        lambda content: content + b"\n",
    ],
    ids=["crlf", "one-crlf", "quotes", "space", "blank-line", "final-blank-line"],
)
def test_equal_values_in_other_bytes_are_parsed_and_pass(directory, name, change):
    result, parsed_files = verify_both_ways(edit_tables(directory, change, [name]))
    assert (result.code, parsed_files) == (0, {name})


@pytest.mark.parametrize(
    "change",
    [replace_once(b"\nA,", b'\n"A",'), replace_once(b"\n", b"\r\n"), lambda text: text + b"\n"],
    ids=["quotes", "one-crlf", "final-blank-line"],
)
def test_irregular_manifest_has_the_report_that_parsing_gives(directory, change):
    verify_both_ways(edit_tables(directory, change, [MANIFEST]))[0].assert_passed()


@pytest.mark.parametrize("name", sorted(BOTH_FILES))
@pytest.mark.parametrize(
    "change",
    [
        lambda lines: lines[:-1],
        lambda lines: lines[:1],
        lambda lines: [*lines, lines[-1]],
        lambda lines: [*lines[:-2], lines[-1], lines[-2]],
    ],
    ids=["truncated", "header-only", "extended", "swapped"],
)
def test_other_rows_are_a_member_mismatch(directory, name, change):
    edit_tables(directory, lambda text: b"".join(change(text.splitlines(keepends=True))), [name])
    result, parsed_files = verify_both_ways(directory)
    assert (result.get_finding("member-mismatch")["file"], parsed_files) == (name, {name})


@pytest.mark.parametrize(
    ("field", "rule", "is_parsed"),
    [
        (b",", "value-invalid", False),
        (b",2", "value-invalid", False),
        (b", 1 ", None, False),
        (b',"1"', None, True),
        (b"", "file-unreadable", True),
        (b"11", "file-unreadable", True),
        (b",,", "file-unreadable", True),
        (b',"', "file-unreadable", True),
        (b",1,1", "file-unreadable", True),
        (b",1\r1", "file-unreadable", True),
        (b',"1', "file-unreadable", True),
    ],
)
def test_label_field_is_read_as_the_parser_reads_it(directory, field, rule, is_parsed):
    edit_tables(directory, lambda content: content[:-3] + field + b"\n", [DEVELOPMENT])
    result, parsed_files = verify_both_ways(directory)
    assert result.rules == ({rule} if rule else set())
    assert parsed_files == ({DEVELOPMENT} if is_parsed else set())


@pytest.mark.parametrize(
    "change",
    [lambda text: text[:-2] + b"\xff\n", lambda text: text + b"\xff"],
    ids=["label", "end"],
)
def test_invalid_utf8_is_unreadable(directory, change):
    result, _ = verify_both_ways(edit_tables(directory, change, [DEVELOPMENT]))
    assert result.get_finding("file-unreadable")["file"] == DEVELOPMENT


@pytest.mark.parametrize("name", sorted(TABLES))
def test_one_changed_byte_at_a_chunk_boundary_fails(directory, name):
    content = (directory / name).read_bytes()
    # With small chunks, the first read ends with the line that contains byte 256.
    boundary = content.index(b"\n", 256) + 1
    offsets = [boundary - 2, boundary - 1, boundary]
    for offset in [*offsets, content.index(b"\n") + 1, len(content) - 2, len(content) - 1]:
        (directory / name).write_bytes(content[:offset] + b"~" + content[offset + 1 :])
        assert verify_both_ways(rehash_contract(directory))[0].code == 1


@pytest.mark.parametrize(("name", "split"), [(DEVELOPMENT, b"train"), (TEST_KEYS, b"test")])
def test_omitted_row_with_capitalized_split_is_a_member_mismatch(directory, name, split):
    lines = (directory / MANIFEST).read_bytes().splitlines(keepends=True)
    line = next(line for line in lines if line.endswith(split + b"\n"))
    key = line.rpartition(b",")[0]
    edit_tables(directory, replace_once(line, line.replace(split, split.title())), [MANIFEST])
    edit_tables(directory, lambda text: re.sub(key + rb".*\n", b"", text), [name])
    assert verify_both_ways(directory)[0].get_finding("member-mismatch")["file"] == name


def test_changed_label_is_a_hash_mismatch(directory):
    edit_bytes(directory / DEVELOPMENT, replace_once(b",0\n", b",1\n"))
    result, parsed_files = verify_both_ways(directory)
    assert (result.get_finding("hash-mismatch")["file"], parsed_files) == (DEVELOPMENT, set())


def test_invalid_cell_is_reported_in_each_file_that_repeats_it(directory):
    edit_tables(directory, lambda content: content.replace(b"2020-01-05", b"2020-01-55"))
    result, parsed_files = verify_both_ways(directory)
    assert {finding["file"] for finding in result.findings} == {MANIFEST, DEVELOPMENT}
    assert parsed_files == {DEVELOPMENT}


def test_dates_that_only_the_manifest_disambiguates_are_parsed(tmp_path):
    # The test split is from 2020-02-04 to 2020-02-11, so its days could be months.
    directory = write_directory(tmp_path / "day-first", make_panel_rows(days=43))
    edit_tables(directory, lambda text: re.sub(rb"(\d{4})-(\d\d)-(\d\d)", rb"\3-\2-\1", text))
    result, parsed_files = verify_both_ways(directory)
    assert (result.get_finding("value-invalid")["file"], parsed_files) == (TEST_KEYS, BOTH_FILES)


def test_random_mutations_have_the_report_that_parsing_gives(tmp_path):
    directory = write_directory(tmp_path / "mutated", make_panel_rows(["A", "BB"]))
    audit("folds", directory).assert_passed()
    original_files = read_files(directory)
    for seed in range(12):
        for path in directory.iterdir():
            path.unlink()
        for name, content in mutations.mutate_files(seed, original_files).items():
            (directory / name).write_bytes(content)
        verify_both_ways(directory)
