"""Test labels, thousands separators and null tokens in `freeze`, `score` and `check`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldseal
from support.directories import EVALUATION
from support.running import audit
from support.sizes import use_small_chunks

OUT = Path("frozen")
ROLES = ("--id", "id", "--label", "y")
TRAIN_SIZE = 60


def create_frame(development, test):
    """Repeat `development` to fill train. The first test row is on line `TRAIN_SIZE + 2`."""
    labels = [*np.random.default_rng(0).permutation(np.resize(development, TRAIN_SIZE)), *test]
    splits = ["train"] * TRAIN_SIZE + ["test"] * len(test)
    return pd.DataFrame({"id": range(len(labels)), "y": labels, "side": splits})


def run_freeze(frame, *options, separator=","):
    frame.to_csv("table.csv", index=False, sep=separator)
    return audit("freeze", "table.csv", "--out", OUT, "--split", "side", *ROLES, *options)


def run_score(frame, predictions, *options, separator=","):
    test = frame[frame["side"] == "test"]
    test[["id"]].assign(prediction=predictions).to_csv("p.csv", index=False, sep=separator)
    return audit("score", OUT, "p.csv", "--test-labels", "labels.csv", *options)


INVALID_TEST_LABELS = [
    (["0", "1"], "-1"),
    (["0", "1"], "O0"),
    (["0.5", "1.25", "7"], "3 kg"),
    (["1", "2", "3"], "tw0"),
    (["spam", "ham"], "spma"),
    (["oak", "elm", "fir"], "ELM"),
    (["<=50K", ">50K", "other"], ">50K."),
    (["très bon", "moyen", "nul"], "tres_bon"),
    (["oak", "elm", "fir"], "b'fir'"),
]


@pytest.mark.parametrize(("development", "invalid"), INVALID_TEST_LABELS)
def test_freeze_rejects_invalid_test_label(development, invalid):
    frame = create_frame(development, [development[0], invalid, development[1]])
    finding = run_freeze(frame, "--test-labels", "labels.csv").get_finding("value-invalid")
    assert (finding["line"], finding["count"]) == (TRAIN_SIZE + 3, 1)
    assert invalid not in finding["message"]
    assert not OUT.exists()
    assert not Path("labels.csv").exists()


@pytest.mark.parametrize(("development", "invalid"), INVALID_TEST_LABELS)
def test_score_rejects_invalid_test_label_before_recording(development, invalid):
    frame = create_frame(development, [development[0], development[0], development[1]])
    run_freeze(frame).assert_passed()
    frame.tail(3).assign(y=[development[0], invalid, development[1]]).to_csv("labels.csv")
    finding = run_score(frame, development[0]).get_finding("value-invalid")
    assert (finding["file"], finding["line"], finding["count"]) == ("labels.csv", 3, 1)
    assert invalid not in finding["message"]
    assert not (OUT / EVALUATION).exists()


@pytest.mark.parametrize(
    ("development", "new_class", "options"),
    [
        (["A", "A+", "B"], "A-", []),
        (["1", "2", "3"], "-1", []),
        (["oak", "elm", "fir"], "yew", []),
        (["spam", "ham"], "eggs", ["--label-kind", "classes"]),
        (["a", "A", "b"], "B", ["--label-kind", "classes"]),
    ],
)
def test_new_class_in_test_is_scored_as_error(development, new_class, options):
    frame = create_frame(development, [development[0], new_class, *development[:2]])
    run_freeze(frame, "--test-labels", "labels.csv", *options).assert_passed()
    predictions = [development[0], development[0], *development[:2]]
    result = run_score(frame, predictions, "--metric", "error_rate").assert_passed()
    assert result.evidence["metrics"]["error_rate"] == 0.25


def test_freeze_rejects_integer_coded_test_labels_for_text_classes():
    frame = create_frame(["oak", "elm", "fir"], ["0", "1", "2"])
    assert run_freeze(frame).get_finding("value-invalid")["count"] == 3


def test_placeholder_test_labels_are_never_committed():
    frame = create_frame(["0", "1"], ["-1"] * 5)
    run_freeze(frame, "--test-labels", "labels.csv").get_finding("value-invalid")
    run_freeze(frame).assert_passed()


@pytest.mark.parametrize(("test_class", "has_note"), [("Elm", True), ("elm", False)])
def test_check_reports_location_of_class_differing_in_case(test_class, has_note):
    create_frame(["oak", "elm"], ["oak", test_class, "oak"]).to_csv("table.csv", index=False)
    result = audit("check", "table.csv", "--split", "side", *ROLES).assert_passed()
    notes = result.audits[0]["notes"]
    assert any(re.search(rf"\b{TRAIN_SIZE + 3}\b", note) for note in notes) == has_note
    assert "Elm" not in result.out


@pytest.mark.parametrize("values", [["2.500", "750"], ["2,500", "750"], ["45.000", "52.500"]])
def test_freeze_rejects_ambiguous_separator(values):
    run_freeze(create_frame(values, values), separator=";").get_finding("value-invalid")


@pytest.mark.parametrize("values", [["2.500", "0.500"], ["2,500", "0,5"], ["2,5000", "0,500"]])
def test_decimal_separator_is_inferred_from_unambiguous_labels(values):
    result = run_freeze(create_frame(values, values), separator=";").assert_passed()
    assert result.evidence["training_mean"] == 1.5


def test_class_names_resembling_grouped_numbers_are_preserved():
    frame = create_frame(["250.001", "E11", "V58"], ["250.001", "V58"])
    run_freeze(frame, "--test-labels", "labels.csv", separator=";").assert_passed()
    assert pd.read_csv("labels.csv", dtype=str)["y"].tolist() == ["250.001", "V58"]


@pytest.mark.parametrize("test_label", ["2.500", "2,500"])
def test_decimal_points_in_train_do_not_resolve_semicolon_test_file(test_label):
    frame = create_frame(["750.5", "3100.25"], [test_label, "750"])[["id", "y"]]
    frame[:TRAIN_SIZE].to_csv("train.csv", index=False)
    frame[TRAIN_SIZE:].to_csv("test.csv", index=False, sep=";")
    result = audit("freeze", "--train", "train.csv", "--test", "test.csv", "--dry-run", *ROLES)
    finding = result.get_finding("value-invalid")
    assert (finding["file"], finding["line"]) == ("test.csv", 2)


def test_score_rejects_ambiguous_separator_in_test_labels():
    frame = create_frame(["750.5", "3100.25"], ["2500", "750"])
    run_freeze(frame).assert_passed()
    frame.tail(2).assign(y=["2.500", "750"]).to_csv("labels.csv", index=False, sep=";")
    assert run_score(frame, [2500, 750]).get_finding("value-invalid")["file"] == "labels.csv"


@pytest.mark.parametrize(("last", "is_valid"), [("2,5", True), ("2", False), ("2.5", False)])
def test_last_block_of_predictions_identifies_decimal_separator(last, is_valid):
    frame = create_frame(["0.5", "3.25"], ["2.5"] * 400)
    run_freeze(frame, "--test-labels", "labels.csv").assert_passed()
    with use_small_chunks():
        result = run_score(frame, ["2,500"] * 399 + [last], separator=";")
    if is_valid:
        assert result.assert_passed().evidence["metrics"]["mean_absolute_error"] == 0
    else:
        assert result.get_finding("value-invalid")["count"] == 399


@pytest.mark.parametrize(
    ("token", "options"),
    [
        ("None", []),
        ("<NA>", []),
        ("B", ["--missing-value", "B"]),
        ("-99.0", ["--missing-value=-99"]),
    ],
)
def test_null_token_among_numbers_is_unlabelled(token, options):
    frame = create_frame(["0.5", "1.5", token], ["0.5", "1.5"])
    run_freeze(frame, *options).get_finding("value-invalid")
    result = run_freeze(frame, "--drop-unlabelled", *options).assert_passed()
    assert result.evidence["training_mean"] == 1


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64", "category"])
def test_missing_value_option_applies_to_typed_labels(dtype):
    frame = create_frame([0, 1, -999], [0, 1]).astype({"y": dtype})
    options = {"id": "id", "label": "y", "split": "side", "drop_unlabelled": True}
    foldseal.freeze(frame, OUT, missing_values=-999, **options)
    assert len(foldseal.load(OUT).rows(frame, "train")) == 40


def test_class_named_none_is_dropped_only_if_declared():
    frame = create_frame(["None", "Mild", "Severe"], ["None", "Mild"])
    run_freeze(frame, "--drop-unlabelled").get_finding("value-invalid")
    result = run_freeze(frame, "--drop-unlabelled", "--missing-value", "None", "--dry-run")
    assert result.assert_passed().evidence["dropped"] == {"no label": 21}
    run_freeze(frame, "--label-kind", "classes", "--test-labels", "labels.csv").assert_passed()
    assert run_score(frame, ["None", "Mild"]).assert_passed().evidence["metrics"]["error_rate"] == 0


def test_null_token_in_test_is_not_a_new_class():
    frame = create_frame(["oak", "elm", "fir"], ["oak", "NA"])
    run_freeze(frame, "--label-kind", "classes").get_finding("value-invalid")
