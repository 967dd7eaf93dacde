"""Titles and footers that contain the separator, and files that are separated by spaces."""

import numpy as np
import pytest

import foldseal

ROWS = [f"{1900 + index},{index * 37 % 101}.5" for index in range(40)]


def count_rows(tmp_path, lines, **options):
    path = tmp_path / "table.csv"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    report = foldseal.freeze(path, tmp_path / "out", dry_run=True, no_time=True, **options)
    return sum(side["n"] for side in report.to_dict()["audits"][0]["evidence"]["splits"].values())


def assert_unreadable(tmp_path, lines, **options):
    with pytest.raises(foldseal.AuditError) as error:
        count_rows(tmp_path, lines, **options)
    assert [finding.rule for finding in error.value.report.findings] == ["file-unreadable"]


@pytest.mark.parametrize("footer", ["# exported, by hand", "# a, b, c", "Source: OECD, 2020"])
def test_footer_with_separator_is_skipped(tmp_path, footer):
    assert count_rows(tmp_path, ["code,level", *ROWS, footer]) == len(ROWS)


@pytest.mark.parametrize(("prefix", "last_row"), [("# ", "# 7,1.5"), ("Film ", "Alien: 3,1.5")])
def test_last_row_matching_first_column_format_is_not_footer(tmp_path, prefix, last_row):
    lines = ["code,level", *(prefix + row for row in ROWS), last_row]
    assert count_rows(tmp_path, lines, id="code") == len(ROWS) + 1


def test_header_below_title_of_equal_width_is_not_parsed_as_data(tmp_path):
    assert_unreadable(tmp_path, ["Table 1, annual data", "", "code,level", *ROWS])


def test_first_row_of_repeated_placeholders_is_data(tmp_path):
    assert count_rows(tmp_path, ["code,level", "unknown,unknown", *ROWS]) == len(ROWS) + 1


@pytest.mark.parametrize("header", [[], ["a b c"]])
def test_space_separated_numbers_are_rejected(tmp_path, header):
    numbers = np.random.default_rng(0).normal(size=(40, 3))
    lines = [" ".join(f"{number:8.3f}" for number in row) for row in numbers]
    assert_unreadable(tmp_path, [*header, *lines], no_header=not header)


@pytest.mark.parametrize("template", ["{} Jan 2020", "555 010 {}", "photo number {}.jpg"])
def test_single_column_values_containing_spaces_are_accepted(tmp_path, template):
    lines = [template.format(number) for number in range(1, 29)]
    assert count_rows(tmp_path, lines, no_header=True) == len(lines)
