"""Documentation examples run, and every rule and option is documented."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

import foldseal
from foldseal.results.catalog import Rule
from git_history.repositories import git
from support.directories import CONTRACT, EVALUATION, FOLDS, MANIFEST, TEST_KEYS, read_rows
from support.running import EXECUTABLE_PATH, ROOT, audit, run, run_subprocess
from support.system import BASH, needs_bash, needs_program

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def read_code_blocks(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_shell(code):
    path = os.pathsep.join([EXECUTABLE_PATH, os.environ["PATH"]])
    return (
        run_subprocess(code, command=[BASH, "-ec"], env=os.environ | {"PATH": path})
        .assert_passed()
        .out
    )


def run_page_examples(page):
    """Run the examples of `page`, and return their Python namespace and shell output."""
    namespace, output = {}, ""
    for language, code in read_code_blocks(page):
        if language == "python":
            exec(code, namespace)
        elif language == "sh":
            output += run_shell(code)
    return namespace, output


@pytest.fixture
def tables():
    """Write the input files that the documentation examples refer to."""
    rng = np.random.RandomState(0)
    table = pd.DataFrame({"id": range(100), "a": rng.randn(100), "b": rng.randn(100)})
    table["y"] = rng.randint(2, size=100)
    table[:70].to_csv("train.csv", index=False)
    table[70:].to_csv("test.csv", index=False)
    table.assign(side=["train"] * 70 + ["test"] * 30).to_csv("table.csv", index=False)
    keys = {"ticker": ["A", "B"], "day": pd.bdate_range("2024-01-01", periods=100)}
    prices = pd.MultiIndex.from_product(keys.values(), names=keys).to_frame(index=False)
    prices = prices.assign(close=50 + rng.randn(200), up=rng.randint(2, size=200))
    prices.to_csv("prices.csv", index=False)
    Path("features.py").write_text("import shutil, sys; shutil.copy(*sys.argv[1:])", "utf-8")


@pytest.fixture
def split(tables):
    roles = {"id": "ticker", "time": "day", "label": "up"}
    foldseal.freeze("prices.csv", "split", horizon=5, test_labels="test-labels.csv", **roles)
    assert foldseal.folds("split")


@needs_bash
def test_tutorial_output_matches_documented_scores():
    _, output = run_page_examples("tutorial.md")
    assert Path("split", EVALUATION).exists()
    # The first text block is the command, and the second is its output.
    documented_output = [text for kind, text in read_code_blocks("scores.md") if kind == "text"][1]
    assert documented_output.count("\n") > 3
    assert documented_output in output.replace("\r\n", "\n")


def test_python_page_examples_run():
    namespace, _ = run_page_examples("python.md")
    assert len(namespace["scores"]) == 10


def test_monthly_page_pools_a_year_that_the_hook_accepts():
    namespace, _ = run_page_examples("monthly.md")
    evidence = namespace["pooled"].audits[0].evidence
    (model,) = evidence["models"]
    assert model["interval"][0] < 0 < model["interval"][1]
    test_rows = namespace["panel"].dropna().query("day >= '2024'")
    assert evidence["scored_rows"] == len(test_rows)
    contract = json.loads(Path("splits/2024-07", CONTRACT).read_bytes())
    assert contract["parent"]["restated"] == {"train": 2}
    git("init")
    git("add", "splits", "predictions")
    run("verify", "--staged").assert_passed()
    git("add", "labels")
    assert run("verify", "--staged").code == 1


@needs_bash
@pytest.mark.parametrize("page", ["check.md", "freeze.md", "replay.md"])
def test_documentation_examples_pass_on_input_tables(page, tables):
    _, output = run_page_examples(page)
    assert output.startswith("PASS")


@needs_bash
@pytest.mark.parametrize("page", ["commands.md", "features.md"])
def test_documentation_examples_pass_on_frozen_split(page, split):
    _, output = run_page_examples(page)
    assert output.startswith("PASS")


@needs_bash
def test_designs_page_examples_run(tables):
    foldseal.freeze("train.csv", "split", id="id", label="y")
    flat_policy, nested_policy = [
        json.loads(code) for language, code in read_code_blocks("designs.md") if language == "json"
    ]
    Path("cv10.json").write_text(json.dumps(flat_policy), "utf-8")
    run_page_examples("designs.md")
    assert Path("split/cv10-folds-v2.json").exists()
    assert foldseal.folds("split", policy=nested_policy)


@needs_bash
def test_scores_page_examples_write_gradebook(split):
    Path("handed-in/one").mkdir(parents=True)
    keys = pd.read_csv(Path("split", TEST_KEYS))[["ticker", "day"]]
    keys.assign(prediction=0.5).to_csv("handed-in/one/predictions.csv", index=False)
    run_page_examples("scores.md")
    assert [row["rank"] for row in read_rows(Path("marks/gradebook.csv"))] == ["1"]


@needs_bash
def test_runners_page_examples_write_grades(directory):
    shutil.copytree(directory, "submissions/one")
    run_page_examples("runners.md")
    assert (directory / FOLDS).exists()
    assert [row["ok"] for row in read_rows(Path("grades.csv"))] == ["true"]


def test_student_guide_commands_run():
    shutil.copytree(ROOT / "fixtures/course", "artifacts")
    page = (ROOT / "docs/students-zh.md").read_text(encoding="utf-8")
    *setup_commands, score_command = re.findall(r"\| `foldseal (.+?)` \|", page)
    keys = pd.read_csv(Path("artifacts", MANIFEST))[["order_book_id", "prediction_date"]]
    features = keys.assign(x=np.random.RandomState(0).randn(len(keys)))
    features.to_csv("features.csv", index=False)
    assert [run(*command.split()).code for command in setup_commands] == [0, 0, 0]
    plan = foldseal.load("artifacts")
    predictions = plan.predict(DummyClassifier(), plan.rows(features, "train"), ["x"])
    for name in ("simple.csv", "forest.csv"):
        predictions.to_csv(name, index=False)
    _, second_model = audit(*score_command.split()).assert_passed().evidence["models"]
    assert second_model["difference"] == {"value": 0, "interval": None, "p_value": None}


@needs_program("actionlint")
def test_documented_workflow_passes_actionlint():
    (workflow,) = (code for language, code in read_code_blocks("ci.md") if language == "yaml")
    assert subprocess.run(["actionlint", "-"], input=workflow.encode()).returncode == 0


def test_rules_page_lists_every_rule():
    assert re.findall(r"(?m)^\| `(.+?)`", (ROOT / "docs/rules.md").read_text("utf-8")) == list(Rule)


@pytest.mark.parametrize(
    "command", ["check", "replay", "freeze", "folds", "score", "verify", "register", "export"]
)
def test_every_option_is_documented(command):
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    option = re.compile(r"--[a-z][a-z0-9-]*[a-z0-9]")
    options = set(option.findall(run(command, "--help").assert_passed().out))
    assert "--output" in options
    assert options <= set(option.findall(text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        headings = re.findall(r"(?m)^#+ (.+)", (page.parent / target).read_text(encoding="utf-8"))
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings),
        ]
