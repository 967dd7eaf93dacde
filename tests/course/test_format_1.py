"""Format 1 policy and fold files are byte-identical to the oracle's and the course script's."""

import random
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldseal import files
from foldseal.course import format_1
from support import oracle
from support.directories import (
    FOLDS,
    POLICY,
    make_panel_rows,
    read_files,
    stat_files,
    write_directory,
)
from support.running import audit, run_subprocess

IDS = {
    "tickers": ["600000.XSHG", "000001.XSHE", "300750.XSHE"],
    "integers": ["10", "9", "-3", "0", "600519"],
    "huge integers": ["9", str(2**64 - 1), "10"],
    "mixed length": ["A", "AB", "B", "a", "AAAAAAAAAAAAAAAAAAAAAAAA"],
    "non-ASCII": ["贵州茅台", "é", "\U0001f600", "\uffe5", "z"],
    "quoted": ["a,b", 'say "x"', "two\nlines", "back\\slash", "t\tab"],
}
TEXT_IDS = st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), min_size=1, max_size=5)
ID_LISTS = st.one_of(
    st.lists(strategy, min_size=1, max_size=5, unique=True)
    for strategy in (
        TEXT_IDS.filter(lambda name: name == name.strip()),
        st.integers(-(2**65), 2**65).map(str),
        st.sampled_from(["000001", "1", "NA", "1e5", "nan", "-0", "1.0", "10", "9"]),
    )
)


@given(ID_LISTS, st.integers(20, 90), st.integers(0, 999), st.floats(0, 0.6), st.booleans())
def test_output_bytes_match_oracle(ids, days, seed, suspended, shuffled):
    rows = make_panel_rows(ids, days, seed, suspended)
    if shuffled:
        random.Random(seed).shuffle(rows)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = write_directory(Path(temporary_directory), rows)
        before = read_files(directory)
        result = audit("folds", directory)
        try:
            expected = dict(zip((POLICY, FOLDS), oracle.compute_outputs(before), strict=True))
        except oracle.InvalidArtifactError:
            expected = {}
        assert result.code == (0 if expected else 1)
        assert read_files(directory) == before | expected


@pytest.mark.parametrize("id_type", IDS)
def test_output_bytes_are_independent_of_block_and_chunk_size(id_type, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 257)
    monkeypatch.setattr(format_1, "_CHUNK_ROWS", 7)
    directory = write_directory(tmp_path / "d", make_panel_rows(IDS[id_type], suspended=0.3))
    _, expected = oracle.compute_outputs(read_files(directory))
    audit("folds", directory).assert_passed()
    assert (directory / FOLDS).read_bytes() == expected


@pytest.mark.parametrize("id_type", IDS)
def test_output_bytes_match_course_script(id_type, shared, tmp_path):
    rows = make_panel_rows(IDS[id_type], days=90, suspended=0.3)
    random.Random(1).shuffle(rows)
    actual_directory = write_directory(tmp_path / "actual", rows)
    expected_directory = shutil.copytree(actual_directory, tmp_path / "expected")
    run_subprocess(
        shared / "tools" / "run_course_script.py", expected_directory, command=[sys.executable]
    ).assert_passed()
    audit("folds", actual_directory).assert_passed()
    assert read_files(actual_directory) == read_files(expected_directory)


def test_second_run_modifies_no_file(directory):
    assert audit("folds", directory).assert_passed().evidence["written"] == [POLICY, FOLDS]
    before = stat_files(directory), directory.stat().st_mtime_ns
    assert audit("folds", directory).assert_passed().evidence["written"] == []
    assert (stat_files(directory), directory.stat().st_mtime_ns) == before


def test_outputs_contain_contract_id(tmp_path):
    directory = write_directory(tmp_path / "d", make_panel_rows(), contract_id="课程-1")
    audit("folds", directory).assert_passed()
    for name in (POLICY, FOLDS):
        assert '"contract_id":"课程-1"'.encode() in (directory / name).read_bytes()


@pytest.mark.parametrize(
    ("ids", "contract"),
    [
        (["000001", "000002"], {}),
        (["NA", "B"], {}),
        (["A ", "B"], {}),
        (["A", "B"], {"contract_id": "mine"}),
    ],
    ids=["zero-padded", "null-token", "whitespace", "contract-id"],
)
def test_pin_mismatch_explains_difference_from_course_script(ids, contract, tmp_path, snapshot):
    directory = write_directory(tmp_path / "d", make_panel_rows(ids), **contract)
    result = audit("folds", directory, "--fold-sha256", "0" * 64)
    assert result.get_finding("hash-mismatch")["message"] == snapshot


def test_example_policy_equals_course_default(directory):
    default = audit("verify", directory).assert_passed().evidence["policy_sha256"]
    example = audit("verify", directory, "--policy", "forward-fold-policy-v1").assert_passed()
    assert example.evidence["policy_sha256"] == default
