"""Comment lines, files without a header, and footers."""

import csv
import io
from pathlib import Path

import openpyxl
import pytest

import foldseal
from foldseal.dataset.schema import ReadOptions
from foldseal.results.result import FindingError, collect_notes
from foldseal.tables.io.source import open_table
from support.directories import MANIFEST, edit_bytes, rehash_contract
from support.reading import write_csv_text
from support.running import audit, mentions_option
from support.sizes import use_small_chunks

ROWS = [[f"s{index}", "ab"[index % 2], str(index * 1.5)] for index in range(12)]
BODY = "".join(",".join(row) + "\n" for row in ROWS)
COMMENTS = "#Sample,Arm,Dose (mg)\n#The sample,Its arm,Its dose\n#TEXT,TEXT,NUMBER\n#1,1,1\n"


def read_table(path, *expected, **options):
    """Return the column names and all rows."""
    with open_table(path, expected, ReadOptions(**options)) as source:
        blocks = source.iter_batches(range(len(source.column_names)), 100)
        columns = ([values.to_pylist() for values in block] for block in blocks)
        return source.column_names, [
            list(row) for each in columns for row in zip(*each, strict=True)
        ]


def read_finding(text, *expected, **options):
    with pytest.raises(FindingError) as raised:
        read_table(write_csv_text(text), *expected, **options)
    assert raised.value.finding.rule == "file-unreadable"
    return raised.value.finding


def write_workbook(text):
    book = openpyxl.Workbook()
    for row in csv.reader(io.StringIO(text)):
        book.active.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize(
    "comments",
    [COMMENTS, "\ufeff" + COMMENTS, '#said, "twice\n\n# id,arm,dose\n', "##key=value\n" * 300],
    ids=["tabular", "BOM", "open quote", "long"],
)
@pytest.mark.parametrize("expected", [(), ("id",), ("arm",), ("#1",), ("#Sample", "Dose (mg)")])
def test_leading_comments_are_skipped(comments, expected):
    path = write_csv_text(f"{comments}id,arm,dose\n{BODY}")
    assert read_table(path, *expected) == (["id", "arm", "dose"], ROWS)


def test_comments_are_skipped_in_a_workbook():
    assert read_table(write_workbook(f'"#a, b"\n{COMMENTS}id,arm,dose\n{BODY}'), "id")[1] == ROWS


def test_comments_above_text_only_table_are_not_parsed_as_rows():
    text = "#Sample,Arm\n#TEXT,TEXT\nid,arm\nann,a\nbob,b\ncy,a\n"
    for expected in (), ("id",), ("arm",):
        assert len(read_table(write_csv_text(text), *expected)[1]) == 3
    assert read_finding(text, "#Sample").line == 2


@pytest.mark.parametrize("first_name", ["#", "#CHROM", "# id"])
@pytest.mark.parametrize("expected", [(), ("dose",), ("#1",)])
def test_header_with_hash_prefix_is_not_parsed_as_comment(first_name, expected):
    path = write_csv_text(f"##version=4\n{first_name},arm,dose\n{BODY}")
    assert read_table(path, *expected) == ([first_name, "arm", "dose"], ROWS)


@pytest.mark.parametrize("header", ["id,y", "#,y"])
@pytest.mark.parametrize("ids", [["#a", "#b", "#c", "#d"], ["#a", "b", "c", "d"]])
def test_id_with_hash_prefix_is_not_parsed_as_comment(header, ids):
    text = header + "".join(f"\n{key},{index % 2}" for index, key in enumerate(ids))
    assert [row[0] for row in read_table(write_csv_text(text), "y")[1]] == ids


def test_comment_below_the_header_is_rejected():
    assert read_finding(f"id,arm,dose\n#types,text,number\n{BODY}", "id").line == 2


HEADERLESS = {
    "paths": "img/cat.jpg\nimg/dog.jpg\nimg/owl.png\n",
    "file names and classes": "cat.jpg,0\ndog.jpg,1\nowl.jpg,2\n",
    "integers": "7,3\n8,1\n9,4\n",
    "codes": "P001\nP002\nP013\n",
    "hashes": "9f86d081\n60303ae2\nfd61a03a\n",
    "classes": "good\tpos\nbad\tneg\nfine\tpos\n",
    "sentences": "it was a fine day\nnobody came to the door\nwe left before the rain\n",
    "decimal commas": "1,5;2,5\n3,5;4,25\n5,5;6,5\n",
}


@pytest.mark.parametrize("text", HEADERLESS.values(), ids=HEADERLESS)
def test_headerless_file_requires_no_header_option(text):
    assert mentions_option(read_finding(text, "#1").remediation, "--no-header")
    separator = next((each for each in "\t;" if each in text), ",")
    expected = [line.split(separator) for line in text.splitlines()]
    for prefix in "", "\ufeff", "# exported rows\n":
        names, rows = read_table(write_csv_text(prefix + text), no_header=True)
        assert (names, rows) == (["#1", "#2"][: len(expected[0])], expected)


@pytest.mark.parametrize(
    "text",
    [
        "path\nimg/cat.jpg\nimg/dog.jpg\n",
        "0,1,2\n5,3,1\n4,1,2\n",
        ",0\n0,5\n1,0\n",
        "country,2019,2020\nPeru,1.5,2\nChad,3,4\n",
        "x1,x2\n1,2\n3,4\n",
        "text,y\nit was a fine day,y\nnobody came to the door,n\n",
        "name,kind\nann,cat\nbob,dog\n",
    ],
)
def test_header_is_detected_without_expected_column_names(text):
    assert len(read_table(write_csv_text(text))[1]) == 2


def test_no_header_option_rejects_file_with_header():
    assert read_finding(f"id,arm,dose\n{BODY}", no_header=True).line == 1


@pytest.mark.parametrize("write", [write_csv_text, write_workbook])
def test_freeze_retains_all_rows_of_headerless_table(write):
    options = ["--no-header", "--id", "#1", "--label", "#3", "--keys-only"]
    audit("freeze", write(BODY), "--out", "frozen", *options).assert_passed()
    assert len(Path("frozen", MANIFEST).read_text().splitlines()) == len(ROWS) + 1
    assert foldseal.verify("frozen").ok


def test_duplicate_key_in_first_row_of_headerless_file_is_detected():
    train, test = (
        write_csv_text("a.png\nb.png\n", "a.txt"),
        write_csv_text("a.png\nc.png\n", "b.txt"),
    )
    result = audit("check", "--train", train, "--test", test, "--id", "#1", "--no-header")
    assert result.get_finding("duplicate-key")["line"] == 1


@pytest.mark.parametrize(
    "footer", ["数据来源:通达信\r\n", "Source: vendor", "\n\n数据来源：Wind,,\n,,\n", '"a, b"\n\n']
)
def test_footer_is_skipped_at_any_block_boundary(footer):
    with use_small_chunks():
        for row_count in range(15, 45):
            rows = [[f"{index:04d}", "a", "1"] for index in range(row_count)]
            text = "id,arm,dose\n" + "".join(",".join(row) + "\n" for row in rows) + footer
            with collect_notes() as notes:
                assert read_table(write_csv_text(text), "id")[1] == rows
            line = row_count + 2 + len(footer) - len(footer.lstrip("\n"))
            assert [str(line) in note.text for note in notes] == [True]


@pytest.mark.parametrize("write", [write_csv_text, write_workbook])
@pytest.mark.parametrize("command", [["freeze", "--dry-run"], ["check", "--fold", "arm"]])
def test_report_names_the_skipped_footer(write, command):
    path = write(f"id,arm,dose\n{BODY}Source: vendor\n")
    notes = audit(*command, path, "--id", "id").assert_passed().audits[0]["notes"]
    assert sum(path in note and "14" in note for note in notes) == 1


@pytest.mark.parametrize("tail", ["s12", "s", "s12,a", '"s1', "Source: vendor\ns12,a,1\n"])
def test_truncated_row_is_rejected(tail):
    assert read_finding(f"id,arm,dose\n{BODY}{tail}", "id").line == 14


@pytest.mark.parametrize(
    ("tail", "expected"),
    [("New York,,\n", ["New York", "", ""]), ('s,a,"1\nSee: x"\n', ["s", "a", "1\nSee: x"])],
)
def test_valid_last_row_is_not_skipped_as_footer(tail, expected):
    assert read_table(write_csv_text(f"id,arm,dose\n{BODY}{tail}"), "id")[1] == [*ROWS, expected]


def test_frozen_table_has_no_footer(directory):
    edit_bytes(directory / MANIFEST, lambda content: content + b"Source: vendor\n")
    assert (
        audit("verify", rehash_contract(directory)).get_finding("file-unreadable")["file"]
        == MANIFEST
    )


@pytest.mark.parametrize("expected", [(), ("id",)])
@pytest.mark.parametrize("separator", ["\t", ";", "  "], ids=["tab", "semicolon", "spaces"])
def test_separator_mismatch_is_reported(separator, expected, snapshot):
    header = separator.join(["id", "arm", "dose"])
    problem = read_finding(f"Daily prices\n{header}\n{BODY}", *expected).problem
    assert problem == snapshot
