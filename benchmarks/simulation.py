"""Monte Carlo estimates of the error rates of `score`'s model comparison.

python benchmarks/simulation.py [--runs N] [--seed N] [comparison] [pooled] [best]

Each run generates a label that is the sum of two signals and noise, and two equally good models
that each observe one signal. A third model is the second with less noise. On timed data, signals
and noise are sums over the label's span, as returns are, and all ids share a common component.

A pooled score has a model that is refitted for each generation. For the best model's interval,
each run generates 50 models, and selects the one with the best score.
"""

import argparse
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import special

from foldseal.scoring import comparison
from foldseal.scoring.metrics import METRICS, MeanLoss, MetricInput
from foldseal.scoring.standard_errors import (
    TimeStructure,
    VarianceEstimator,
    create_variance_estimator,
)

RUN_COUNT, POOLED_RUN_COUNT, SELECTION_RUN_COUNT = 2000, 4000, 1000
_CANDIDATE_COUNT = 50
# The standard deviation of the error that a refit adds to a model's intercept and slope.
_REFIT_ERROR = 0.2
MAX_FALSE_POSITIVE_RATE, MIN_COVERAGE, MIN_POWER_RATIO = 0.075, 0.92, 0.8
_REGRESSION_METRICS = ("mean_squared_error", "mean_absolute_error", "rank_ic")
_BASELINE_BLOCK_COUNT = 8
# These metrics are undefined for a single row, so the baseline test uses batches of rows.
_BASELINE_BATCH_COUNT = 20
_BATCHED_METRICS = ("average_precision", "balanced_accuracy")


@dataclass(frozen=True)
class Setting:
    """A data-generating process and the metric to evaluate on it.

    `noise_reduction` is the fraction of noise variance that the better model removes.
    """

    name: str
    metric: str
    noise_reduction: float
    # The number of times, groups or independent rows.
    unit_count: int
    rows_per_unit: int = 1
    span: int = 0
    grouped: bool = False
    uneven: bool = False
    fold_count: int = 1
    event_rate: float = 0.3
    # Added to one model and subtracted from the other, so that losses are autocorrelated.
    bias: float = 0
    # If positive, a least-squares model with this many features is fitted on each untimed fold.
    feature_count: int = 0
    # The number of times in each pooled test set. Empty for a single test set.
    generation_sizes: tuple[int, ...] = ()


@dataclass(frozen=True)
class SelectionSetting:
    """A set of candidate models on the data of `setting`, of which the best is selected."""

    setting: Setting
    description: str
    # The weight of the signal in the first and in the last model. With 0, a model is pure noise.
    signal_weights: tuple[float, float] = (1, 1)
    # The correlation between the noise of two models.
    correlation: float = 0


SETTINGS = [
    Setting("300 rows", "mean_squared_error", 0.35, 300),
    Setting("60 rows", "mean_absolute_error", 0.9, 60),
    Setting("400 rows", "auc", 0.8, 400),
    Setting("400 rows", "error_rate", 0.9, 400),
    Setting("600 rows", "balanced_accuracy", 0.9, 600),
    Setting("1,000 rows, 5% events", "auc", 0.9, 1000, event_rate=0.05),
    Setting("1,000 rows, 10% events", "average_precision", 0.9, 1000, event_rate=0.1),
    Setting("30 groups of 20", "log_loss", 0.7, 30, 20, grouped=True),
    Setting("40 uneven groups", "mean_squared_error", 0.6, 40, 15, grouped=True, uneven=True),
    Setting("25 groups of 60", "auc", 0.9, 25, 60, grouped=True),
    Setting("Series of 250, span 1", "mean_squared_error", 0.45, 250, span=1),
    Setting("Series of 1,500, span 20", "mean_absolute_error", 0.8, 1500, span=20),
    Setting("Series of 2,000, span 5", "auc", 0.7, 2000, span=5),
    Setting("Panel 240 by 20, span 20", "mean_squared_error", 0.9, 240, 20, span=20),
    Setting("Series of 240, span 20, biased", "mean_squared_error", 1, 240, span=20, bias=2),
    Setting("Series of 720, span 20, biased", "mean_squared_error", 1, 720, span=20, bias=2),
    Setting("Panel 720 by 15, span 20", "auc", 0.8, 720, 15, span=20),
    Setting("Panel 500 by 10, span 5", "average_precision", 0.6, 500, 10, span=5),
    Setting("Panel 120 by 30, span 5", "rank_ic", 0.5, 120, 30, span=5),
    Setting("5 folds, panel 600 by 10, span 10", "auc", 0.8, 600, 10, span=10, fold_count=5),
    Setting("5 folds, series of 1,000, span 5", "brier_score", 0.8, 1000, span=5, fold_count=5),
    Setting("20 folds, panel 400 by 20, span 10", "rank_ic", 0.5, 400, 20, span=10, fold_count=20),
    Setting(
        "10 folds, 100 rows, 40 columns",
        "mean_squared_error",
        1,
        100,
        fold_count=10,
        feature_count=40,
    ),
    Setting(
        "10 folds, 300 rows, 2 columns",
        "mean_squared_error",
        0.7,
        300,
        fold_count=10,
        feature_count=2,
    ),
]


def _make_pooled_setting(
    name: str, metric: str, sizes: tuple[int, ...], rows_per_unit: int, span: int
) -> Setting:
    return Setting(name, metric, 0.8, sum(sizes), rows_per_unit, span, generation_sizes=sizes)


_YEAR = (21,) * 12
POOLED_SETTINGS = [
    _make_pooled_setting("12 months by 20, span 20", "rank_ic", _YEAR, 20, 20),
    _make_pooled_setting("12 months by 20, span 20", "mean_squared_error", _YEAR, 20, 20),
    _make_pooled_setting("12 months by 10, span 5", "auc", _YEAR, 10, 5),
    _make_pooled_setting("36 months by 1, span 5", "log_loss", 3 * _YEAR, 1, 5),
    _make_pooled_setting("4 quarters by 10, span 5", "mean_absolute_error", (63,) * 4, 10, 5),
    _make_pooled_setting("100 days and 12 months by 5, span 10", "auc", (100, *_YEAR), 5, 10),
]


def _get_setting(name: str, metric: str) -> Setting:
    return next(
        setting
        for setting in SETTINGS + POOLED_SETTINGS
        if (setting.name, setting.metric) == (name, metric)
    )


SELECTION_SETTINGS = [
    SelectionSetting(_get_setting(name, metric), *candidates)
    for name, metric, *candidates in [
        ("400 rows", "auc", "Noise", (0, 0)),
        ("400 rows", "error_rate", "Equal"),
        ("600 rows", "balanced_accuracy", "Equal"),
        ("1,000 rows, 10% events", "average_precision", "Equal"),
        ("300 rows", "mean_squared_error", "Unequal", (0.5, 1)),
        ("30 groups of 20", "log_loss", "Equal"),
        ("40 uneven groups", "mean_squared_error", "Equal"),
        ("Series of 240, span 20, biased", "mean_squared_error", "Equal"),
        ("Series of 1,500, span 20", "mean_absolute_error", "Equal"),
        ("Panel 120 by 30, span 5", "rank_ic", "Correlated 0.8", (1, 1), 0.8),
        ("Series of 2,000, span 5", "auc", "Correlated 0.999", (1, 1), 0.999),
        ("5 folds, series of 1,000, span 5", "brier_score", "Equal"),
        ("10 folds, 300 rows, 2 columns", "mean_squared_error", "Equal"),
        ("12 months by 20, span 20", "rank_ic", "Noise", (0, 0)),
    ]
]


@dataclass(frozen=True)
class SelectionRates:
    """Fractions of the runs for the adjusted and the unadjusted interval, and their width ratio.

    A false positive is an interval that is entirely better than the selected model's true score.
    """

    false_positive_rate: float
    coverage: float
    unadjusted_false_positive_rate: float
    unadjusted_coverage: float
    width_ratio: float


@dataclass(frozen=True)
class Rates:
    """Fractions of the runs. The baseline is a paired t-test on time blocks, groups or rows."""

    false_positive_rate: float
    coverage: float
    difference_coverage: float
    power: float
    baseline_false_positive_rate: float
    baseline_power: float


@dataclass(frozen=True)
class Sample:
    """The labels and predictions of one run."""

    y_true: np.ndarray
    # Predictions of the reference model, an equally good model, and a better model.
    models: list[np.ndarray]
    # Each row's time or group.
    unit_codes: np.ndarray
    # Each model's population score, if it varies between runs.
    true_values: list[float] | None = None


def simulate_setting(setting: Setting, run_count: int, seed: int = 0) -> Rates:
    """Return the error rates of `setting` over `run_count` seeded runs."""
    rng = _create_rng(setting, seed)
    metric = METRICS[setting.metric]
    values, intervals, difference_intervals, p_values, run_true_values = [], [], [], [], []
    for _ in range(run_count):
        sample = (
            _generate_fitted_sample(setting, rng)
            if setting.feature_count
            else _generate_sample(setting, rng)
        )
        estimator, folds = _create_estimator(setting, sample)
        first, equal, better = (
            estimator.estimate_metric(
                metric, (_make_metric_input(sample, model, rows) for rows in folds)
            )
            for model in sample.models
        )
        null_difference, real_difference = (
            comparison.compute_paired_differences([estimate], first, estimator)[0]
            for estimate in (equal, better)
        )
        values.append([first.value, equal.value, better.value])
        run_true_values.append(sample.true_values)
        intervals.append(
            comparison.compute_confidence_interval(metric, first, estimator) or (np.nan, np.nan)
        )
        difference_intervals.append(real_difference.interval or (np.nan, np.nan))
        p_values.append(
            [
                null_difference.p_value,
                real_difference.p_value,
                *_compute_baseline_p_values(setting, sample),
            ]
        )
    # With fixed models, the mean over all runs estimates the true value.
    true_values = (
        np.array(run_true_values)
        if setting.feature_count
        else np.mean(values, axis=0, keepdims=True)
    )
    false_positive_rate, power, baseline_false_positive_rate, baseline_power = np.mean(
        np.array(p_values, float) < 0.05, axis=0
    )
    coverages = (
        _compute_coverage(intervals, true_values[:, 0]),
        _compute_coverage(difference_intervals, true_values[:, 2] - true_values[:, 0]),
    )
    return Rates(
        false_positive_rate, *coverages, power, baseline_false_positive_rate, baseline_power
    )


def simulate_selection(
    selection: SelectionSetting, run_count: int, seed: int = 0
) -> SelectionRates:
    """Return the error rates of the best model's interval over `run_count` seeded runs."""
    setting = selection.setting
    rng, metric = _create_rng(setting, seed), METRICS[setting.metric]
    values, best_indices, adjusted, unadjusted = [], [], [], []
    for _ in range(run_count):
        sample = _generate_candidate_sample(selection, rng)
        estimator, folds = _create_estimator(setting, sample)
        estimates = [
            estimator.estimate_metric(
                metric, (_make_metric_input(sample, model, rows) for rows in folds)
            )
            for model in sample.models
        ]
        best_indices.append(comparison.find_best_model(metric, estimates))
        best = estimates[best_indices[-1]]
        values.append([estimate.value for estimate in estimates])
        adjusted.append(comparison.compute_selected_interval(metric, best, estimates, estimator))
        unadjusted.append(comparison.compute_confidence_interval(metric, best, estimator))
    # The mean over all runs estimates a model's true value, which equal models share.
    model_means = np.mean(values, axis=0)
    if len(set(selection.signal_weights)) == 1:
        model_means[:] = model_means.mean()
    true_values, rates = model_means[best_indices], []
    for intervals in (adjusted, unadjusted):
        pessimistic_losses = metric.to_loss(np.array(intervals)).max(axis=1)
        rates.append(float(np.mean(pessimistic_losses < metric.to_loss(true_values))))
        rates.append(_compute_coverage(intervals, true_values))
    width_ratios = np.ptp(adjusted, axis=1) / np.ptp(unadjusted, axis=1)
    return SelectionRates(*rates, float(np.median(width_ratios)))


def _create_rng(setting: Setting, seed: int) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(f"{setting.name} {setting.metric}".encode(), seed))


def _create_estimator(setting: Setting, sample: Sample) -> tuple[VarianceEstimator, list[slice]]:
    """Return the estimator that `score` uses for `sample`, and the rows of each fold."""
    row_count = len(sample.y_true)
    folds = [slice(*edges) for edges in pairwise(_compute_edges(row_count, setting.fold_count))]
    time_structure = TimeStructure(
        sample.unit_codes, np.arange(setting.unit_count), setting.span, setting.generation_sizes
    )
    estimator = create_variance_estimator(
        folds,
        row_count * (setting.fold_count - 1),
        time_structure if setting.span else None,
        sample.unit_codes if setting.grouped else None,
    )
    return estimator, folds


def _compute_coverage(intervals: list, true_values: np.ndarray) -> float:
    """Return the fraction of `intervals` that contain the true value."""
    low, high = np.transpose(intervals)
    return float(np.mean((low <= true_values) & (true_values <= high)))


def _compute_edges(length: int, part_count: int) -> list[int]:
    """Return the boundaries that divide `length` items into `part_count` near-equal ranges."""
    return [length * part // part_count for part in range(part_count + 1)]


def _make_metric_input(sample: Sample, model: np.ndarray, rows: slice | np.ndarray) -> MetricInput:
    return MetricInput(sample.y_true[rows], model[rows], sample.unit_codes[rows])


def _generate_unit_codes(setting: Setting, rng: np.random.Generator) -> np.ndarray:
    """Generate each row's time or group."""
    unit_sizes = np.full(setting.unit_count, setting.rows_per_unit)
    if setting.uneven:
        unit_sizes = np.ceil(
            setting.rows_per_unit * rng.lognormal(-0.5, 1, setting.unit_count)
        ).astype(int)
    return np.repeat(np.arange(setting.unit_count, dtype=np.uint16), unit_sizes)


def _generate_component(
    setting: Setting, unit_codes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Generate a standard normal value for each row, with the dependence of `setting`."""
    if not setting.span and not setting.grouped:
        return rng.standard_normal(len(unit_codes))
    if setting.grouped:
        common = rng.standard_normal(setting.unit_count)
        individual = rng.standard_normal(len(unit_codes))
    else:
        steps = rng.standard_normal((setting.unit_count + setting.span, setting.rows_per_unit + 1))
        totals = steps.cumsum(axis=0)
        sums = (totals[setting.span :] - totals[: -setting.span]) / setting.span**0.5
        common, individual = sums[:, 0], sums[:, 1:].ravel()
    return 0.3**0.5 * common[unit_codes] + 0.7**0.5 * individual


def _generate_sample(setting: Setting, rng: np.random.Generator) -> Sample:
    """Generate labels and the predictions of three fixed models."""
    unit_codes = _generate_unit_codes(setting, rng)
    signal_1, signal_2, noise, model_noise_1, model_noise_2 = (
        _generate_component(setting, unit_codes, rng) for _ in range(5)
    )
    models = [
        signal_1 + model_noise_1 + setting.bias,
        signal_2 + model_noise_2 - setting.bias,
        signal_2 + (1 - setting.noise_reduction) ** 0.5 * model_noise_2 - setting.bias,
    ]
    return _build_sample(setting, signal_1 + signal_2 + noise, models, unit_codes, rng)


def _generate_candidate_sample(selection: SelectionSetting, rng: np.random.Generator) -> Sample:
    """Generate labels and the predictions of `_CANDIDATE_COUNT` fixed models."""
    setting, correlation = selection.setting, selection.correlation
    unit_codes = _generate_unit_codes(setting, rng)
    generate_component = partial(_generate_component, setting, unit_codes, rng)
    signal, noise, common_noise = (generate_component() for _ in range(3))
    models = [
        weight * signal
        + correlation**0.5 * common_noise
        + (1 - correlation) ** 0.5 * generate_component()
        + setting.bias * (-1) ** index
        for index, weight in enumerate(np.linspace(*selection.signal_weights, _CANDIDATE_COUNT))
    ]
    return _build_sample(setting, signal + 2**0.5 * noise, models, unit_codes, rng)


def _build_sample(
    setting: Setting,
    y_true: np.ndarray,
    models: list[np.ndarray],
    unit_codes: np.ndarray,
    rng: np.random.Generator,
) -> Sample:
    """Add each generation's refit error to `models`, and convert the values for the metric."""
    if sizes := setting.generation_sizes:
        generation_codes = np.repeat(np.arange(len(sizes)), sizes)[unit_codes]
        errors = rng.normal(0, _REFIT_ERROR, (len(models), 2, len(sizes)))[..., generation_codes]
        models = list(errors[:, 0] + (1 + errors[:, 1]) * models)
    if setting.metric in _REGRESSION_METRICS:
        return Sample(y_true, models, unit_codes)
    threshold = 3**0.5 * special.ndtri(1 - setting.event_rate)
    probabilities = [special.ndtr((model - threshold) / 2**0.5) for model in models]
    return Sample((y_true > threshold).astype(np.uint8), probabilities, unit_codes)


def _generate_fitted_sample(setting: Setting, rng: np.random.Generator) -> Sample:
    """Generate labels and the out-of-fold predictions of three least-squares models.

    One feature of each model is a noisy signal, and the others are pure noise.
    """
    row_count = setting.unit_count
    signal_1, signal_2, noise, model_noise_1, model_noise_2 = rng.standard_normal((5, row_count))
    y_true = signal_1 + signal_2 + noise
    models, true_values = [], []
    for signal, noise_term, noise_variance in (
        (signal_1, model_noise_1, 1),
        (signal_2, model_noise_2, 1),
        (signal_2, model_noise_2, 1 - setting.noise_reduction),
    ):
        columns = rng.standard_normal((row_count, setting.feature_count))
        columns[:, 0] = signal + noise_variance**0.5 * noise_term
        predicted, risks = np.empty(row_count), []
        for start, stop in pairwise(_compute_edges(row_count, setting.fold_count)):
            fit = np.r_[:start, stop:row_count]
            slopes = np.linalg.solve(columns[fit].T @ columns[fit], columns[fit].T @ y_true[fit])
            predicted[start:stop] = columns[start:stop] @ slopes
            risks.append(3 - 2 * slopes[0] + noise_variance * slopes[0] ** 2 + slopes @ slopes)
        models.append(predicted)
        true_values.append(float(np.mean(risks)))
    return Sample(y_true, models, np.arange(row_count), true_values)


def _compute_baseline_p_values(setting: Setting, sample: Sample) -> list[float]:
    """Return the paired t-test p-values of the equal and the better model against the first."""
    formula, row_count = METRICS[setting.metric].formula, len(sample.y_true)
    if setting.grouped:
        edges = np.searchsorted(sample.unit_codes, np.arange(setting.unit_count + 1))
    elif setting.span:
        edges = (
            np.array(_compute_edges(setting.unit_count, _BASELINE_BLOCK_COUNT))
            * setting.rows_per_unit
        )
    else:
        edges = np.array(
            _compute_edges(
                row_count,
                _BASELINE_BATCH_COUNT if setting.metric in _BATCHED_METRICS else row_count,
            )
        )

    def compute_part_values(model: np.ndarray) -> np.ndarray:
        if isinstance(formula, MeanLoss):
            losses = formula.loss_function(_make_metric_input(sample, model, slice(None)))
            return np.add.reduceat(losses, edges[:-1]) / np.diff(edges)
        if setting.metric == "auc" and not setting.span:
            return np.add.reduceat(_compute_auc_placements(sample.y_true == 1, model), edges[:-1])
        return np.array(
            [
                formula.compute_value(_make_metric_input(sample, model, slice(*bounds)))
                for bounds in pairwise(edges)
            ]
        )

    first, *others = map(compute_part_values, sample.models)
    p_values = []
    for other in others:
        differences = (other - first)[~np.isnan(other - first)]
        t_statistic = differences.mean() / differences.std(ddof=1) * len(differences) ** 0.5
        p_values.append(2 * special.stdtr(len(differences) - 1, -abs(t_statistic)))
    return p_values


def _compute_auc_placements(is_event: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each row's contribution to the AUC, as in DeLong's test.

    Per-group AUCs cannot be used instead, because they estimate a different metric.
    """
    events, non_events = scores[is_event], scores[~is_event]
    event_placements = np.searchsorted(np.sort(non_events), events) / len(non_events)
    non_event_placements = 1 - np.searchsorted(np.sort(events), non_events) / len(events)
    auc = event_placements.mean()
    contributions = np.empty(len(scores))
    contributions[is_event] = (event_placements - auc) / len(events) + auc / len(scores)
    contributions[~is_event] = (non_event_placements - auc) / len(non_events) + auc / len(scores)
    return contributions


def list_unmet_thresholds(rates: Rates | SelectionRates) -> list[str]:
    """Return the names of the thresholds that `rates` does not meet."""
    unmet = {
        "false alarms": rates.false_positive_rate > MAX_FALSE_POSITIVE_RATE,
        "coverage": rates.coverage < MIN_COVERAGE,
    }
    if isinstance(rates, Rates):
        is_baseline_valid = rates.baseline_false_positive_rate <= MAX_FALSE_POSITIVE_RATE
        unmet["coverage of a difference"] = rates.difference_coverage < MIN_COVERAGE
        unmet["power"] = is_baseline_valid and rates.power < MIN_POWER_RATIO * rates.baseline_power
    return [name for name, is_unmet in unmet.items() if is_unmet]


def _iter_comparison_rows(
    settings: list[Setting], run_count: int, seed: int
) -> Iterator[list[str]]:
    """Yield the header, and the row of each of `settings`."""
    headers = ["Data", "Metric", "False alarms", "Coverage", "Coverage of a difference", "Power"]
    yield [*headers, "Plain test's false alarms", "Plain test's power", "Misses"]
    for setting in settings:
        rates = simulate_setting(setting, run_count, seed)
        percentages = [f"{rate:.1%}" for rate in vars(rates).values()]
        misses = ", ".join(list_unmet_thresholds(rates))
        yield [setting.name, f"`{setting.metric}`", *percentages, misses]


def _iter_selection_rows(run_count: int, seed: int) -> Iterator[list[str]]:
    """Yield the header, and the row of each of `SELECTION_SETTINGS`."""
    headers = ["Data", "Metric", "Models", "False alarms", "Coverage"]
    yield [*headers, "Unadjusted false alarms", "Unadjusted coverage", "Width", "Misses"]
    for selection in SELECTION_SETTINGS:
        rates, setting = simulate_selection(selection, run_count, seed), selection.setting
        *fractions, width_ratio = vars(rates).values()
        yield [
            *(setting.name, f"`{setting.metric}`", selection.description),
            *(f"{fraction:.1%}" for fraction in fractions),
            f"{width_ratio:.2f}",
            ", ".join(list_unmet_thresholds(rates)),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=["comparison", "pooled", "best"])
    parser.add_argument("--runs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    run_count, seed = arguments.runs, arguments.seed
    tables = {
        "comparison": _iter_comparison_rows(SETTINGS, run_count or RUN_COUNT, seed),
        "pooled": _iter_comparison_rows(POOLED_SETTINGS, run_count or POOLED_RUN_COUNT, seed),
        "best": _iter_selection_rows(run_count or SELECTION_RUN_COUNT, seed),
    }
    for name in arguments.tables or tables:
        headers = next(tables[name])
        print("\n| " + " | ".join(headers) + " |\n" + "| --- " * len(headers) + "|")
        for cells in tables[name]:
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
