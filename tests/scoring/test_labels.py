"""Test labels never appear in output, and any table may supply labels that have no commitment."""

import itertools
import json
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest

import foldseal
from foldseal.results.scores import UNREGISTERED_LABELS
from support.directories import EVALUATION, TEST_KEYS
from support.running import audit, run
from support.tables import TIME_SERIES_ROLES, make_time_series_frame

SCORE_TEST_COMMAND = ["score", "d", "p.csv", "--test-labels", "labels.csv"]


def generate_malformed_files(lines):
    header, *rows = lines
    for order in list(itertools.permutations(header.split(",")))[1:]:
        yield [",".join(order), *rows]
    yield rows
    yield ["firm," + rows[1].partition(",")[2], *rows]
    yield [header.replace("up", "y"), *rows]
    yield [header, *rows, *rows[1:3]]
    yield [header, *rows[:-5]]
    yield [header, *rows, header, *rows]
    yield [header, *rows, "", "a,b", rows[1]]
    rng = random.Random(0)
    for _ in range(25):
        row = rng.randrange(len(rows))
        cells = rows[row].split(",")
        cells[rng.randrange(3)] = rng.choice(["", '"', "\0", "zebra", "zebra,zebra", "#REF!"])
        yield [header, *rows[:row], ",".join(cells), *rows[row + 1 :]]


@pytest.mark.parametrize("is_committed", [True, False])
def test_malformed_labels_file_never_leaks_a_value(is_committed):
    frame = make_time_series_frame().assign(up=lambda f: f["up"].map({0: "okapi", 1: "zebra"}))
    foldseal.freeze(frame, "d", test_labels="labels.csv", **TIME_SERIES_ROLES)
    if not is_committed:
        shutil.rmtree("d")
        foldseal.freeze(frame, "d", **TIME_SERIES_ROLES)
    test = foldseal.load("d").rows(frame, "test")[["firm", "day"]]
    test.assign(prediction="okapi").to_csv("p.csv", index=False)
    lines, rules = Path("labels.csv").read_text(encoding="utf-8").splitlines(), set()
    cells = {cell for line in lines[1:] for cell in line.split(",") if cell}
    for malformed_lines in generate_malformed_files(lines):
        Path("labels.csv").write_text("\n".join(malformed_lines), encoding="utf-8")
        result = audit(*SCORE_TEST_COMMAND)
        assert result.code in (0, 1), result.err
        output = json.dumps([result.findings, result.err])
        assert not [cell for cell in cells if cell in output]
        rules |= result.rules
        Path("d", EVALUATION).unlink(missing_ok=True)
    assert {"file-unreadable", "value-invalid", "duplicate-key", "member-mismatch"} <= rules


@pytest.fixture
def course_labels(directory):
    """Create the course directory `d` and predictions. Return labels with extra non-test rows."""
    directory.rename("d")
    keys = pd.read_csv(Path("d", TEST_KEYS), dtype=str)[["order_book_id", "prediction_date"]]
    labels = keys.assign(y=keys.index % 2, feature=1.5)
    keys.assign(prediction=0.25 + labels["y"] / 2).to_csv("p.csv", index=False)
    return pd.concat([labels[::-1], labels.assign(order_book_id="other", y=None)])


def test_uncommitted_labels_are_accepted_and_reported(course_labels):
    course_labels.to_csv("labels.csv", index=False)
    result = audit(*SCORE_TEST_COMMAND).assert_passed()
    assert result.evidence["metrics"]["auc"] == 1
    assert UNREGISTERED_LABELS.text in result.audits[0]["headline"]
    record = json.loads(Path("d", EVALUATION).read_bytes())
    assert record["score"]["test_labels_committed"] is False
    assert UNREGISTERED_LABELS.text in " ".join(run("verify", "d").assert_passed().out.split())
    assert audit("verify", "d").evidence["test_labels_committed"] is False
    course_labels.assign(y=1 - course_labels["y"]).to_csv("labels.csv", index=False)
    assert audit(*SCORE_TEST_COMMAND).rules == {"hash-mismatch"}


@pytest.mark.parametrize("label_mapping", [{0: "no", 1: "yes"}, {0: 1, 1: 2}, {0: 0, 1: None}])
def test_invalid_uncommitted_labels_write_no_record(course_labels, label_mapping):
    course_labels.assign(y=course_labels["y"].map(label_mapping)).to_csv("labels.csv", index=False)
    assert audit(*SCORE_TEST_COMMAND).rules == {"value-invalid"}
    assert not Path("d", EVALUATION).exists()


def test_period_shorter_than_label_span_has_no_interval(sse50, shared):
    table = shared / "data" / "sse50_panel.csv"
    test = foldseal.load(sse50).rows(pd.read_csv(table), "test")
    models = {name: test.assign(prediction=test[name].rank(pct=True)) for name in test.columns[-2:]}
    (result,) = foldseal.score(sse50, models, test_labels=table).audits
    second_model = result.evidence["models"][1]
    assert second_model["interval"] is second_model["difference"]["p_value"] is None
    assert result.evidence["resampling"] == {"unit": "blocks", "count": 1}
