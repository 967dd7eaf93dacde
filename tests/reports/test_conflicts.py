"""An `artifact-conflict` says what differs, after the `status=` token that runners parse."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support.running import audit, run

CONTRACT, MANIFEST = "project-contract-v1.json", "project-manifest-v1.csv"
DEVELOPMENT, RECORD = "project-development-v1.csv", "final-evaluation-v1.json"


@pytest.fixture
def table():
    rng = np.random.RandomState(0)
    return pd.DataFrame(
        {
            "id": [f"k{index:02d}" for index in range(60)],
            "x": rng.rand(60),
            "y": rng.randint(0, 2, 60),
            "split": ["train"] * 40 + ["test"] * 20,
        }
    )


def freeze_table(table, *options):
    table.to_csv("table.csv", index=False)
    roles = ["--id", "id", "--label", "y", "--split", "split", "--test-labels", "labels.csv"]
    return audit("freeze", "table.csv", "--out", "frozen", *roles, *options)


def score_models(table, directory, **seeds):
    for name, seed in seeds.items():
        predictions = np.random.RandomState(seed).rand(20)
        table[40:][["id"]].assign(prediction=predictions).to_csv(f"{name}.csv", index=False)
    files = [f"{name}.csv" for name in seeds]
    return audit("score", directory, *files, "--test-labels", "labels.csv")


def get_conflict_message(result, file):
    """Return the first conflict of `file`, after its status token."""
    assert result.code == 1, result
    token = f"status=artifact_conflict,path={file} "
    return next(
        finding["message"].removeprefix(token)
        for finding in result.findings
        if finding["rule"] == "artifact-conflict" and finding["message"].startswith(token)
    )


def test_freeze_names_changed_contract_field_first(table):
    freeze_table(table, "--contract-id", "first").assert_passed()
    result = freeze_table(table[1:], "--contract-id", "second")
    assert result.findings[0]["file"] == CONTRACT
    message = get_conflict_message(result, CONTRACT)
    assert message.index("contract_id") < message.index('"first"') < message.index('"second"')


def test_freeze_counts_lines_of_shorter_table(table):
    freeze_table(table).assert_passed()
    message = get_conflict_message(freeze_table(table.drop(index=7)), MANIFEST)
    assert "61 lines" in message and "60" in message and "line 9" in message


def test_freeze_locates_changed_development_label(table):
    freeze_table(table).assert_passed()
    table.loc[5, "y"] ^= 1
    assert "line 7, in 'y'" in get_conflict_message(freeze_table(table), DEVELOPMENT)


def test_freeze_does_not_locate_changed_test_label(table):
    freeze_table(table).assert_passed()
    table.loc[45, "y"] ^= 1
    message = get_conflict_message(freeze_table(table), "labels.csv")
    assert "'y'" in message and "--test-labels" in message
    assert not any(map(str.isdigit, message))


@pytest.mark.parametrize(
    ("edit_content", "expected_text"),
    [
        (lambda content: content.replace(b"\n", b"\r\n"), "CRLF"),
        (lambda content: b"SECRET\n" + content, "header"),
        (lambda content: b"", "header"),
        (lambda content: content + b"SECRET,test\n", "62 lines"),
    ],
)
def test_freeze_describes_edited_table_without_quoting_it(table, edit_content, expected_text):
    freeze_table(table).assert_passed()
    path = Path("frozen", MANIFEST)
    path.write_bytes(edit_content(path.read_bytes()))
    result = freeze_table(table)
    assert expected_text in get_conflict_message(result, MANIFEST)
    assert "SECRET" not in result.out


def test_folds_names_changed_policy_field(table):
    freeze_table(table).assert_passed()
    for fold_count in (3, 4):
        policy = {"schema_version": "2", "name": "cv", "construction": "k-fold"}
        Path("policy.json").write_text(json.dumps(policy | {"folds": fold_count}))
        result = audit("folds", "frozen", "--policy", "policy.json")
    message = get_conflict_message(result, "cv-policy-v2.json")
    assert "'folds' is 3 in the stored file, and 4" in message


def test_score_names_differing_models_without_their_score(table):
    freeze_table(table).assert_passed()
    score_models(table, "frozen", kept=0, changed=1, removed=2).assert_passed()
    message = get_conflict_message(score_models(table, "frozen", kept=0, changed=3, new=4), RECORD)
    assert message.index("'changed'") < message.index("'new'") < message.index("'removed'")
    assert "'kept'" not in message
    assert not any(map(str.isdigit, message))


@pytest.mark.parametrize("is_first_committed", [False, True])
def test_verify_names_fields_of_second_record(table, is_first_committed):
    def run_git(*arguments):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)

    freeze_table(table).assert_passed()
    shutil.copytree("frozen", "copy")
    score_models(table, "frozen", model=0).assert_passed()
    score_models(table, "copy", model=1).assert_passed()
    run_git("init")
    run_git("add", "frozen" if is_first_committed else "table.csv")
    run_git("commit", "-m", "First")
    if is_first_committed:
        run_git("rm", "-r", "frozen")
        run_git("commit", "-m", "Second")
    message = get_conflict_message(audit("verify", "copy"), RECORD)
    assert "'score.metrics." in message and "predictions_sha256" in message
    assert f"status=artifact_conflict,path={RECORD} " in run("verify", "copy").out
