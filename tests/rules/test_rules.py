"""Each test corrupts a valid directory. `folds` must report the finding and write nothing."""

import json
import os
import re

import pytest

from support.directories import (
    CONTRACT,
    DEVELOPMENT,
    FOLDS,
    MANIFEST,
    POLICY,
    TABLES,
    TEST_KEYS,
    edit_bytes,
    edit_rows,
    make_panel_rows,
    read_files,
    read_rows,
    rehash_contract,
    set_cell,
    write_directory,
)
from support.running import ROOT, audit, run_subprocess
from support.system import needs_named_pipes, needs_symlinks


def get_folds_finding(directory, rule, *options):
    before = read_files(directory)
    result = audit("folds", directory, *options)
    assert read_files(directory) == before
    return result.get_finding(rule)


def add_column(directory, name, column, value):
    def add_values(rows):
        for number, row in enumerate(rows):
            row[column] = value(number)

    return edit_rows(directory, name, add_values)


@pytest.mark.parametrize("name", [CONTRACT, *TABLES])
def test_missing_file_is_reported(directory, name):
    (directory / name).unlink()
    assert get_folds_finding(directory, "file-missing")["file"] == name


@needs_symlinks
def test_symlink_outside_directory_is_rejected(directory, tmp_path, snapshot):
    (directory / MANIFEST).symlink_to((directory / MANIFEST).rename(directory / "inside.csv"))
    audit("verify", directory).assert_passed()
    (directory / "inside.csv").symlink_to((directory / "inside.csv").rename(tmp_path / "out.csv"))
    (tmp_path / "out.csv").write_text("not the registered table")
    assert get_folds_finding(directory, "file-missing")["message"] == snapshot


@pytest.mark.parametrize("name", [CONTRACT, MANIFEST])
@needs_named_pipes
def test_named_pipe_is_rejected_without_blocking(directory, name, snapshot):
    (directory / name).unlink()
    os.mkfifo(directory / name)
    assert get_folds_finding(directory, "file-unreadable")["message"] == snapshot


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda text: text[:-1], id="truncated"),
        pytest.param(lambda text: b"[]", id="array"),
        pytest.param(lambda text: b"{}", id="missing_key"),
        pytest.param(lambda text: text[:-1] + b', "a": 1, "a": 2}', id="duplicate_key"),
        pytest.param(
            lambda text: text[:-1] + b', "a": ' + b"[" * 32 + b"]" * 32 + b"}", id="nested_value"
        ),
        pytest.param(lambda text: b"[" * 100_000, id="nested_document"),
        pytest.param(lambda text: text + b" " * 2**20, id="oversized"),
    ],
)
def test_malformed_contract_is_rejected(directory, change, snapshot):
    edit_bytes(directory / CONTRACT, change)
    assert get_folds_finding(directory, "contract-invalid")["message"] == snapshot


@pytest.mark.parametrize(
    ("change", "field"),
    [
        (lambda text: text.replace(b'"test_sha256": "', b'"test_sha256": "0'), "test_sha256"),
        (lambda text: text[:-1] + b', "min_label_days": -1}', "min_label_days"),
        (lambda text: text[:-1] + b', "min_label_days": NaN}', "min_label_days"),
        (lambda text: text[:-1] + b', "contract_id": "\\ud800"}', "contract_id"),
        (lambda text: text[:-1] + b', "encoding": "rot13"}', "encoding"),
    ],
)
def test_invalid_contract_finding_names_field(directory, change, field):
    edit_bytes(directory / CONTRACT, change)
    assert field in get_folds_finding(directory, "contract-invalid")["message"]


def test_contract_may_have_extra_keys(directory):
    audit(
        "verify", rehash_contract(directory, schema_version="1", population={"n": 3})
    ).assert_passed()


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda text: text.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(lambda text: b"\xef\xbb\xbf" + text, id="bom"),
        pytest.param(lambda text: text[:-1], id="newline_removed"),
        pytest.param(lambda text: text + b"\n", id="newline_added"),
        pytest.param(
            lambda text: b"version https://git-lfs.github.com/spec/v1\n", id="lfs_pointer"
        ),
        pytest.param(
            lambda text: text.replace(b"-0", b"/").replace(b"-", b"/"), id="reformatted_dates"
        ),
        pytest.param(lambda text: text.replace(b"A,", b"Z,"), id="edited"),
    ],
)
def test_hash_mismatch_reports_cause(directory, name, change, snapshot):
    edit_bytes(directory / name, change)
    finding = get_folds_finding(directory, "hash-mismatch")
    assert finding["file"] == name
    assert re.sub(r"[0-9a-f]{64}", "HASH", finding["message"]) == snapshot


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [
        (MANIFEST, "order_book_id", " "),
        (MANIFEST, "label_date", ""),
        (MANIFEST, "label_date", "NaT"),
        (MANIFEST, "label_date", "2019-12-31"),
        (MANIFEST, "prediction_date", "2020-02-30"),
        (MANIFEST, "prediction_date", "0000-01-01"),
        (MANIFEST, "prediction_date", "2020-01"),
        (TEST_KEYS, "label_date", ""),
        (TEST_KEYS, "prediction_date", "2020-02-19 15:00"),
        (DEVELOPMENT, "label_date", "2020-01-04T00:00:00Z"),
        *((DEVELOPMENT, "y", value) for value in ("", "2", "0.5", "0x1", "nan", "yes")),
    ],
)
def test_invalid_value_is_reported_with_location(directory, name, column, value):
    finding = get_folds_finding(set_cell(directory, name, 4, column, value), "value-invalid")
    assert (finding["file"], finding["line"], finding["count"]) == (name, 6, 1)


def test_line_number_counts_titles_blank_lines_and_quoted_newlines(tmp_path):
    directory = write_directory(tmp_path / "d", make_panel_rows(["two\nlines"]))
    set_cell(directory, MANIFEST, 3, "label_date", "")
    edit_bytes(directory / MANIFEST, lambda text: b"Title\n\n" + text.replace(b"n\n", b"n\n\n", 1))
    assert get_folds_finding(rehash_contract(directory), "value-invalid")["line"] == 11


@pytest.mark.parametrize(
    ("contract", "options", "passes"),
    [
        ({}, [], True),
        ({"contract_id": "a-share-drawdown-20d-v1"}, [], False),
        ({"contract_id": "a-share-drawdown-20d-v1", "min_label_days": 2}, [], True),
        ({"min_label_days": 3}, [], False),
        ({}, ["--min-label-days", 3], False),
        ({"min_label_days": 3}, ["--min-label-days", 1], False),
    ],
)
def test_minimum_label_horizon_is_enforced(directory, contract, options, passes):
    result = audit("verify", rehash_contract(directory, **contract), *options)
    assert result.rules == (set() if passes else {"horizon-violated"})


def test_label_date_equal_to_prediction_date_violates_horizon(tmp_path):
    rows = [row | {"label_date": row["prediction_date"]} for row in make_panel_rows()]
    assert get_folds_finding(write_directory(tmp_path / "d", rows), "horizon-violated")[
        "count"
    ] == len(rows)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("reformatted_column", ["order_book_id", "prediction_date", "label_date"])
def test_duplicate_key_is_reported_with_location(directory, name, reformatted_column):
    def append_duplicate(rows):
        rows.append(
            rows[0] | {reformatted_column: f" {rows[0][reformatted_column]} ".replace("-", "/")}
        )

    finding = get_folds_finding(edit_rows(directory, name, append_duplicate), "duplicate-key")
    assert (finding["file"], finding["line"]) == (name, len(read_rows(directory / name)) + 1)


@pytest.mark.parametrize(
    ("name", "value"), [(MANIFEST, "holdout"), (MANIFEST, ""), (DEVELOPMENT, "test")]
)
def test_invalid_split_value_is_reported(directory, name, value):
    finding = get_folds_finding(set_cell(directory, name, 0, "split", value), "split-invalid")
    assert (finding["file"], finding["line"]) == (name, 2)


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_empty_split_is_reported(tmp_path, split, snapshot):
    directory = write_directory(
        tmp_path / "d", [row for row in make_panel_rows() if row["split"] != split]
    )
    assert get_folds_finding(directory, "split-invalid")["message"] == snapshot


@pytest.mark.parametrize("name", [DEVELOPMENT, TEST_KEYS])
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda rows: rows.pop(), id="missing_key"),
        pytest.param(lambda rows: rows.append(rows[0] | {"order_book_id": "Z"}), id="extra_key"),
        pytest.param(lambda rows: rows.insert(0, rows.pop(1)), id="reordered"),
        pytest.param(lambda rows: rows[0].update(label_date="2021-01-01"), id="changed_label_date"),
    ],
)
def test_table_differing_from_manifest_is_reported(directory, name, change, snapshot):
    finding = get_folds_finding(edit_rows(directory, name, change), "member-mismatch")
    assert finding["file"] == name
    assert finding["message"] == snapshot


def test_split_differing_from_manifest_is_reported(directory):
    assert "training_event_rate" in audit("verify", directory).evidence
    set_cell(directory, DEVELOPMENT, -1, "split", "train")
    assert "'split'" in get_folds_finding(directory, "member-mismatch")["message"]
    assert "training_event_rate" not in audit("verify", directory).evidence


def test_lost_leading_zeros_are_reported(tmp_path, snapshot):
    directory = write_directory(tmp_path / "d", make_panel_rows(["000973", "600000"]))
    edit_bytes(directory / DEVELOPMENT, lambda text: text.replace(b"000973", b"973"))
    assert get_folds_finding(rehash_contract(directory), "member-mismatch")["message"] == snapshot


@pytest.mark.parametrize("name", [MANIFEST, TEST_KEYS])
@pytest.mark.parametrize("column", ["y", " Y", "target", "", "Unnamed: 0"])
def test_exposed_label_column_is_reported(directory, name, column):
    add_column(directory, name, column, lambda number: number % 2)
    assert get_folds_finding(directory, "label-exposed")["file"] == name


def test_sorted_labels_are_not_accepted_as_index(directory):
    get_folds_finding(
        add_column(directory, TEST_KEYS, "", lambda number: int(number > 9)), "label-exposed"
    )


def test_allow_column_accepts_feature_but_not_label(directory):
    add_column(directory, TEST_KEYS, "volume", str)
    get_folds_finding(directory, "label-exposed")
    audit("verify", directory, "--allow-column", "volume").assert_passed()
    audit("verify", rehash_contract(directory, allowed_columns=["Volume", "y"])).assert_passed()
    get_folds_finding(add_column(directory, TEST_KEYS, "y", lambda _: 1), "label-exposed")


@pytest.mark.parametrize(
    "row",
    [
        b"A,2020-02-28,2020-03-01,SECRET\n",
        b'A,2020-02-28,"2020-03-01,SECRET\n',
        b"A,2020-02-28,SECRET\n",
        b"A,2020-02-28,2020-03-01;SECRET\n",
        b"A,2020-02-28,2020-03-01,SECRET\xff\n",
    ],
)
def test_messages_omit_possible_test_labels(directory, row):
    edit_bytes(directory / TEST_KEYS, lambda text: text + row)
    result = audit("verify", rehash_contract(directory))
    assert result.code == 1
    assert "SECRET" not in result.out + result.err


@pytest.mark.parametrize(("before", "after"), [("train", "validation"), ("validation", "test")])
def test_label_time_on_first_day_of_next_split_violates_purge(tmp_path, before, after):
    rows = make_panel_rows()
    first_day = min(row["prediction_date"] for row in rows if row["split"] == after)
    row_index = next(number for number, row in enumerate(rows) if row["split"] == before)
    rows[row_index]["label_date"] = first_day
    finding = get_folds_finding(write_directory(tmp_path / "d", rows), "purge-violated")
    assert (finding["file"], finding["line"], finding["count"]) == (MANIFEST, row_index + 2, 1)
    assert finding["examples"] == [f"(A, {rows[row_index]['prediction_date']})"]


def test_rules_report_findings_under_python_optimize_flag(directory):
    set_cell(directory, MANIFEST, 0, "label_date", "2021-01-01")
    result = run_subprocess("verify", directory, env=os.environ | {"PYTHONOPTIMIZE": "2"})
    assert result.code == 1
    assert "purge-violated" in result.out


@pytest.mark.parametrize(
    ("change", "expected_values"),
    [
        ({"date_block_cuont": 6}, ["date_block_cuont"]),
        ({"date_block_count": "6"}, ["date_block_count"]),
        ({"source_split": "validation"}, ["source_split"]),
        ({"manifest_sha256": "0" * 64}, ["manifest_sha256", "0" * 64]),
        ({"contract_id": "ID_2"}, ["contract_id", "ID_2"]),
        ({"date_block_count": 30}, ['"date_block_count": 15']),
        ({"date_block_count": 500}, ['"date_block_count": 15']),
    ],
)
def test_invalid_policy_finding_names_field(directory, tmp_path, change, expected_values):
    policy = json.loads((ROOT / "policies" / POLICY).read_text()) | change
    (tmp_path / "custom.json").write_text(json.dumps(policy))
    message = get_folds_finding(directory, "policy-invalid", "--policy", "custom.json")["message"]
    assert all(value in message for value in expected_values), message


@pytest.mark.parametrize("name", [POLICY, FOLDS])
def test_conflicting_output_prevents_all_writes(directory, name):
    (directory / name).write_text("{}\n")
    message = get_folds_finding(directory, "artifact-conflict")["message"]
    assert f"status=artifact_conflict,path={name}" in message


@needs_symlinks
def test_dangling_symlink_at_output_path_is_not_followed(directory, tmp_path):
    (directory / FOLDS).symlink_to(tmp_path / "elsewhere")
    get_folds_finding(directory, "artifact-conflict")
    assert not (tmp_path / "elsewhere").exists()


def test_single_run_reports_all_findings_and_skips(directory):
    set_cell(directory, MANIFEST, 0, "label_date", "2021-01-01")
    add_column(directory, TEST_KEYS, "y", lambda _: 1)
    (directory / DEVELOPMENT).unlink()
    result = audit("verify", directory)
    assert result.rules == {"file-missing", "label-exposed", "purge-violated"}
    assert result.get_status("member-mismatch") == "skipped"
