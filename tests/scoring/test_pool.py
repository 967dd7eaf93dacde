"""`score --pool` on a chain of monthly generations."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import foldseal
from foldseal.artifacts.chain import Generation
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.artifacts.record import read_record
from foldseal.scoring.resampling_units import build_time_block_units
from support.directories import EVALUATION, read_files
from support.running import audit, run
from support.tables import TIME_SERIES_ROLES, make_time_series_frame

FIRST_TEST_DAY = pd.Timestamp("2021-04-01")
LAST_DAYS = {"01": "2021-04-30", "02": "2021-05-31", "03": "2021-06-30"}
KEYS = ["firm", "day"]


class Chain:
    """The generations `splits/NAME`, each with the labels `labels/NAME.csv`."""

    def __init__(self, label="up", **first_options):
        frame = make_time_series_frame(days=190)
        rng = np.random.default_rng(1)
        self.frame = frame.assign(
            strong=1 / (1 + np.exp(-frame["x"])),
            weak=rng.random(len(frame)),
            change=frame["x"] + rng.normal(size=len(frame)),
            # The class 'a' first occurs in the first test set, and sorts before the others.
            kind=np.where(
                (frame["day"] >= FIRST_TEST_DAY) & (frame["x"] > 1),
                "a",
                rng.choice(list("bcd"), len(frame)),
            ),
        )
        self.first_options = TIME_SERIES_ROLES | {"label": label} | first_options
        Path("labels").mkdir()

    def freeze(self, name, parent=None, last_day=None, directory="splits"):
        options = {"extends": f"splits/{parent}"}
        if not parent:
            options = self.first_options | {"test_start": str(FIRST_TEST_DAY.date())}
        table = self.frame[self.frame["day"] <= (last_day or LAST_DAYS[name])]
        foldseal.freeze(table, f"{directory}/{name}", test_labels=f"labels/{name}.csv", **options)

    def get_test_rows(self, name):
        keys = pd.read_csv(f"labels/{name}.csv", dtype={"firm": str}, parse_dates=["day"])[KEYS]
        return keys.merge(self.frame)

    def score(self, name, columns=None, directory="splits"):
        """Score the frame's `columns`, keyed by model name, from the files `NAME/MODEL.csv`."""
        rows, paths = self.get_test_rows(name), []
        Path(name).mkdir(exist_ok=True)
        for model, column in (columns or {"strong": "strong"}).items():
            paths.append(f"{name}/{model}.csv")
            rows[KEYS].assign(prediction=rows[column]).to_csv(paths[-1], index=False)
        return foldseal.score(f"{directory}/{name}", paths, test_labels=f"labels/{name}.csv")

    def build(self, get_columns=lambda name: None):
        for parent, name in zip([None, *LAST_DAYS], LAST_DAYS, strict=False):
            self.freeze(name, parent)
            assert self.score(name, get_columns(name))
        return self

    @property
    def test_rows(self):
        return pd.concat(map(self.get_test_rows, LAST_DAYS))


STRONG = [f"{name}/strong.csv" for name in LAST_DAYS]
LABELS = [f"labels/{name}.csv" for name in LAST_DAYS]


def build_command(predictions=STRONG, labels=LABELS, directory="splits/03"):
    return [
        "score",
        directory,
        *predictions,
        "--pool",
        *(f"--test-labels={path}" for path in labels),
    ]


@pytest.fixture
def chain():
    return Chain().build()


def test_pooled_score_equals_one_test_set_of_the_same_rows(chain):
    before = [read_files(Path("splits", name)) for name in LAST_DAYS]
    result = audit(*build_command()).assert_passed()
    evidence, rows = result.evidence, chain.test_rows
    assert [read_files(Path("splits", name)) for name in LAST_DAYS] == before
    assert evidence["metrics"]["auc"] == pytest.approx(
        metrics.roc_auc_score(rows["up"], rows["strong"])
    )
    assert (evidence["scored_rows"], evidence["baseline_metrics"]["auc"]) == (len(rows), 0.5)
    assert [item["path"] for item in evidence["pooled"]] == [f"splits/{name}" for name in LAST_DAYS]
    assert result.audits[0]["headline"].startswith("auc ")
    recorded = [audit("verify", f"splits/{name}").evidence for name in LAST_DAYS]
    (model,) = evidence["models"]
    assert [fold["metrics"] for fold in model["folds"]] == [
        pytest.approx(item["metrics"]) for item in recorded
    ]
    assert evidence["baseline_metrics"]["log_loss"] == pytest.approx(
        sum(item["baseline_metrics"]["log_loss"] * item["scored_rows"] for item in recorded)
        / len(rows)
    )
    chain.freeze("whole", last_day=LAST_DAYS["03"], directory="other")
    expected = chain.score("whole", directory="other").audits[0].evidence
    assert model["interval"] == pytest.approx(expected["models"][0]["interval"])


def test_pool_that_ends_early_names_the_later_scored_generations(chain):
    assert "splits/" not in audit(*build_command()).audits[0]["headline"]
    result = audit(*build_command(STRONG[:2], LABELS[:2], "splits/02")).assert_passed()
    assert "splits/03" in result.audits[0]["headline"]


def test_inputs_may_be_in_any_order_or_concatenated(chain):
    expected = audit(*build_command()).assert_passed().evidence["models"]
    assert (
        audit(*build_command(STRONG[::-1], LABELS[1:] + LABELS[:1])).evidence["models"] == expected
    )
    rows = chain.test_rows.sample(frac=1, random_state=0)
    for predictions in (rows.assign(prediction=rows["strong"]), {"strong": STRONG}):
        report = foldseal.score("splits/03", predictions, test_labels=LABELS, pool=True)
        assert report.audits[0].evidence["models"] == expected


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        (
            lambda table: table.assign(prediction=table["prediction"][::-1].to_numpy()),
            "artifact-conflict",
        ),
        (lambda table: table[1:], "member-mismatch"),
        (lambda table: table.assign(day="soon"), "value-invalid"),
        (lambda table: table.drop(columns="prediction"), "file-unreadable"),
    ],
)
def test_part_that_differs_from_its_record_gives_no_score(chain, edit, rule):
    edit(pd.read_csv(STRONG[1], dtype=str)).to_csv(STRONG[1], index=False)
    result = audit(*build_command())
    assert (result.code, result.rules) == (1, {rule})
    assert "metrics" not in result.evidence


def test_header_only_predictions_are_reported_against_no_generation(chain):
    pd.read_csv(STRONG[0])[:0].to_csv(STRONG[0], index=False)
    (finding,) = foldseal.score("splits/03", STRONG, test_labels=LABELS, pool=True).findings
    assert (finding.rule, finding.file) == ("file-unreadable", STRONG[0])


def test_directory_supplies_the_labels_of_each_generation(chain):
    expected = audit(*build_command()).assert_passed().evidence["models"]
    # Other splits of the same period, which sort before and after its file, and unrelated files.
    for name in ("00", "other"):
        chain.freeze(name, last_day=LAST_DAYS["01"], directory="other")
    shutil.copy(STRONG[0], "labels/predictions.csv")
    Path("labels/notes").mkdir()
    assert audit(*build_command(labels=["labels"])).assert_passed().evidence["models"] == expected
    assert foldseal.score("splits/02", STRONG[:2], test_labels="labels", pool=True)
    shutil.move(LABELS[1], "moved.csv")
    run(*build_command(labels=["labels"])).assert_usage_error("splits/02")
    audit(*build_command(labels=["labels", "moved.csv"])).assert_passed()
    Path(LABELS[0]).unlink()
    result = audit(*build_command(labels=["labels", "moved.csv"]))
    assert result.rules == {"hash-mismatch"}
    assert "metrics" not in result.evidence


def test_directory_of_parquet_files_is_one_table_of_labels(chain):
    labels = pd.read_csv(LABELS[0], dtype=str)
    Path("parts").mkdir()
    for part in range(2):
        labels[part::2].to_parquet(f"parts/{part}.parquet", index=False)
    audit(*build_command(labels=["parts", *LABELS[1:]])).assert_passed()


def test_record_of_a_later_method_gives_no_score(chain):
    generation = Generation.from_directory(ArtifactDirectory(Path("splits/03")))
    record = read_record(generation.directory, generation.contract_sha256)
    Path("splits/03", EVALUATION).unlink()
    Path("splits/03", EVALUATION).write_bytes(replace(record, method=99).to_bytes())
    run(*build_command()).assert_usage_error("splits/03")


def test_edited_labels_or_ancestor_give_no_score(chain):
    original = Path(LABELS[0]).read_bytes()
    labels = pd.read_csv(LABELS[0], dtype={"firm": str})
    labels.assign(up=1 - labels["up"]).to_csv(LABELS[0], index=False)
    assert audit(*build_command()).rules == {"hash-mismatch"}
    Path(LABELS[0]).write_bytes(original)
    with Path("splits/01/project-development-v1.csv").open("a") as stream:
        stream.write("\n")
    result = audit(*build_command())
    assert "hash-mismatch" in result.rules
    assert "metrics" not in result.evidence


def test_incomplete_input_or_inapplicable_option_is_usage_error(chain):
    run(*build_command(STRONG[1:])).assert_usage_error("splits/01")
    run(*build_command(labels=LABELS[1:])).assert_usage_error("--test-labels")
    run(*build_command(labels=[*LABELS, LABELS[0]])).assert_usage_error("--test-labels")
    run(*build_command(labels=[*LABELS[1:], "absent.csv"])).assert_usage_error("absent.csv")
    run("score", "splits/03", STRONG[2], *build_command()[-2:]).assert_usage_error("--pool")
    for option in (["--dry-run"], ["--split", "folds"], ["--each", "01"], ["--sheet", "a"]):
        run(*build_command(), *option).assert_usage_error(option[0])
    run(*build_command(), "--metric", "log_loss").assert_usage_error("log_loss")


@pytest.mark.parametrize(
    "removed", ["splits/01", f"splits/02/{EVALUATION}", f"splits/03/{EVALUATION}"]
)
def test_missing_generation_or_record_gives_no_score(chain, removed):
    shutil.move(removed, "removed")
    result = run(*build_command())
    assert result.code != 0
    assert "auc" not in result.out
    assert not Path(removed).exists()


@pytest.mark.parametrize("labels", [LABELS, LABELS[1:]])
def test_rows_of_an_unscored_generation_are_pooled_once(labels):
    chain = Chain()
    chain.freeze("01")
    for name, parent in (("02", "01"), ("03", "02")):
        chain.freeze(name, parent)
        assert chain.score(name)
    evidence = audit(*build_command(STRONG[1:], labels)).assert_passed().evidence
    assert evidence["scored_rows"] == len(chain.test_rows.drop_duplicates(KEYS))


@pytest.mark.parametrize(
    "get_columns",
    [
        lambda name: {"weak": "weak", "strong": "strong"},
        lambda name: {f"weak-{name}": "weak", f"strong-{name}": "strong"},
        lambda name: {column: column for column in sorted(["weak", "strong"], reverse=name > "01")},
    ],
)
def test_records_determine_which_parts_are_one_model(get_columns):
    rows = Chain().build(get_columns).test_rows
    weak, strong = (sorted(map(str, Path().glob(f"0?/{name}*"))) for name in ("weak", "strong"))
    evidence = audit(*build_command(strong + weak)).assert_passed().evidence
    assert {model["name"]: model["metrics"]["auc"] for model in evidence["models"]} == {
        name: pytest.approx(metrics.roc_auc_score(rows["up"], rows[name]))
        for name in ("weak", "strong")
    }
    assert evidence["best"]["name"] == "strong"
    run(*build_command([strong[0], *weak[1:]])).assert_usage_error(strong[0])
    assert "1 of 2 recorded models" in audit(*build_command(strong)).audits[0]["headline"]


def test_pooled_rank_ic_is_the_mean_over_all_test_times():
    chain = Chain("change", metric="rank_ic").build()
    rows = chain.test_rows
    by_day = rows.groupby("day")[["change", "strong"]].corr("spearman")["change"][:, "strong"]
    evidence = audit(*build_command()).assert_passed().evidence
    assert evidence["metrics"]["rank_ic"] == pytest.approx(by_day.mean())


@pytest.mark.parametrize("hard_class_generations", [[], ["02"]])
def test_classes_may_grow_along_the_chain(hard_class_generations):
    chain, rng, tables = Chain("kind"), np.random.default_rng(0), []
    for parent, name in zip([None, *LAST_DAYS], LAST_DAYS, strict=False):
        chain.freeze(name, parent)
        rows, classes = chain.get_test_rows(name), list("abcd" if parent else "bcd")
        tables.append(
            pd.DataFrame(rng.dirichlet(np.ones(len(classes)), len(rows)), columns=classes)
        )
        columns = tables[-1].add_prefix("prediction_")
        if name in hard_class_generations:
            columns = tables[-1].idxmax(axis=1).to_frame("prediction")
        rows[KEYS].join(columns).to_csv(f"{name}.csv", index=False)
        assert foldseal.score(f"splits/{name}", f"{name}.csv", test_labels=f"labels/{name}.csv")
    result = audit(*build_command([f"{name}.csv" for name in LAST_DAYS])).assert_passed()
    probabilities, y_true = pd.concat(tables)[list("abcd")].fillna(0), chain.test_rows["kind"]
    y_pred = probabilities.idxmax(axis=1)
    assert result.evidence["metrics"] == pytest.approx(
        {
            "error_rate": metrics.zero_one_loss(y_true, y_pred),
            "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred),
            "log_loss": None if hard_class_generations else metrics.log_loss(y_true, probabilities),
        }
    )


@pytest.mark.parametrize(
    ("first", "second"), [("01", "02"), ("02", "01"), ("01", "03"), ("03", "01"), ("03", "02")]
)
def test_unscored_test_rows_are_scored_in_one_generation_only(first, second):
    chain = Chain()
    for parent, name in zip([None, *LAST_DAYS], LAST_DAYS, strict=False):
        chain.freeze(name, parent)
    is_scored = [chain.score(name).ok for name in (first, second)]
    assert sum(is_scored) <= 1
    assert len(list(Path("splits").glob(f"*/{EVALUATION}"))) == sum(is_scored)
    assert first != "03" or is_scored[0]


def test_two_children_of_one_parent_are_not_both_scored():
    chain = Chain()
    chain.freeze("01")
    assert chain.score("01")
    chain.freeze("02", "01")
    chain.freeze("03", "01")
    assert chain.score("02")
    assert [finding.rule for finding in chain.score("03").findings] == ["test-reused"]
    assert not Path("splits/03", EVALUATION).exists()


@pytest.mark.parametrize(
    ("sizes", "expected"), [([60] * 3, 12), ([45] * 4, 4), ([80] + [20] * 5, 9)]
)
def test_blocks_are_not_shorter_than_one_of_four_or_more_generations(sizes, expected):
    times = np.arange(sum(sizes))
    assert build_time_block_units(times, times, 1, sizes).unit_count == expected
