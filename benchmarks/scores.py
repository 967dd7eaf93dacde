"""Benchmarks of `score`: model comparison, grading, and memory at market size."""

import shutil

from timing import (
    AUDIT,
    Job,
    ensure_panel,
    format_ratio,
    make_plan_cleaner,
    make_script_job,
    measure_interleaved,
    measure_job,
    print_row,
    print_table_header,
)

MODEL_COUNT, SUBMISSION_COUNT = 10, 120
# Far below a realistic count, which favours the baseline.
REPLICATE_COUNT = 12


def ensure_predictions(data_directory, size, split, model_count):
    """Return the panel's directory and its predictions' directory, generating them if missing."""
    directory = ensure_panel(data_directory, size)
    output_directory = data_directory / f"{size}-{split}-predictions"
    if split == "folds":
        measure_job(Job([AUDIT, "folds", directory]))
    if not output_directory.exists():
        measure_job(
            make_script_job(
                "generate_predictions.py", directory, output_directory, split, model_count
            )
        )
    return directory, output_directory


def measure_model_comparison(data_directory, size):
    """Compare `score --split folds` with `score_baseline.py`."""
    directory, output_directory = ensure_predictions(data_directory, size, "folds", MODEL_COUNT)
    files = sorted(output_directory.glob("*.csv"))
    score_job = Job([AUDIT, "score", directory, *files, "--split", "folds"])
    baseline_job = make_script_job("score_baseline.py", directory, REPLICATE_COUNT, *files)
    score_run, baseline_run = measure_interleaved([score_job, baseline_job], 3)
    print_row(
        f"{MODEL_COUNT} models on folds",
        size,
        score_run,
        f"Baseline, {REPLICATE_COUNT} replicates: {baseline_run}",
        format_ratio(baseline_run, score_run),
    )
    make_plan_cleaner(directory)()


def make_test_score_jobs(data_directory, size, model_count):
    """Return the jobs that score one model, and `model_count` submissions, on the test split."""
    directory, output_directory = ensure_predictions(data_directory, size, "test", model_count)
    command = [AUDIT, "score", directory, "--test-labels", output_directory / "labels.csv"]
    record_path = directory / "final-evaluation-v1.json"
    report_directory = output_directory / "pages"
    first_path = min((output_directory / "class").glob("*/predictions.csv"))
    single_job = Job([*command, first_path], lambda: record_path.unlink(missing_ok=True))
    batch_command = [
        *command,
        "--each",
        output_directory / "class",
        "--output-dir",
        report_directory,
    ]
    return single_job, Job(
        batch_command, lambda: shutil.rmtree(report_directory, ignore_errors=True)
    )


def measure_grading(data_directory, size):
    """Compare `score --each` on all submissions with `score` on one."""
    jobs = make_test_score_jobs(data_directory, size, SUBMISSION_COUNT)
    single_run, batch_run = measure_interleaved(jobs, 3)
    print_row(
        f"{SUBMISSION_COUNT} submissions",
        size,
        batch_run,
        f"One `score`: {single_run}",
        format_ratio(batch_run, single_run),
    )
    jobs[0].setup()


def measure_memory(data_directory, size):
    """Measure `score` once on the folds and once on the test split."""
    directory, output_directory = ensure_predictions(data_directory, size, "folds", 2)
    folds_job = Job(
        [AUDIT, "score", directory, *sorted(output_directory.glob("*.csv")), "--split", "folds"]
    )
    print_row("2 models on folds", size, *measure_interleaved([folds_job], 1), "", "")
    make_plan_cleaner(directory)()
    single_job, _ = make_test_score_jobs(data_directory, size, 1)
    print_row("1 model on test", size, *measure_interleaved([single_job], 1), "", "")
    single_job.setup()


def benchmark_scores(data_directory, *_):
    print_table_header("Scores", "Job", "Size", "`score`", "Compared with", "Ratio")
    measure_model_comparison(data_directory, "course")
    measure_grading(data_directory, "class")
    measure_memory(data_directory, "market")
