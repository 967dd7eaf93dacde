"""Findings do not depend on the block boundaries of a file."""

from support.reading import get_parse_finding, write_csv_text
from support.sizes import use_small_chunks


def test_second_table_is_detected_at_any_block_boundary(snapshot):
    problems = set()
    with use_small_chunks():
        for row_count in range(20, 60):
            first_table = "".join(f"{row:04d},1\n" for row in range(row_count))
            finding = get_parse_finding(
                write_csv_text(f"id,y\n{first_table}\nname,kind\nx,b\n"), "id"
            )
            assert finding.line == row_count + 3
            problems.add(finding.problem.replace(str(finding.line), "LINE"))
    assert problems == snapshot
