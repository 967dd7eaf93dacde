"""Statistical tests of whether label spans, ids or row order predict the labels.

The label is reduced to a few indicators. Each order of keys, group ids or rows is tested against
each indicator, and so are the tokens of ids, such as `benign` in `17/benign/4.png`. A Bonferroni
correction bounds the false positive rate of these permutation tests by `FALSE_ALARM_RATE`.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Ints,
    Mask,
    argsort_keys,
    argsort_stable,
    combine_codes,
    compute_auc,
    count_codes,
    downcast_codes,
    factorize,
    find_run_starts,
    has_duplicates,
)
from foldseal.dataset.dataset import (
    Dataset,
    DictionaryColumn,
    Labels,
    TimeColumns,
    require_not_none,
)
from foldseal.dataset.purge import compute_span_ticks
from foldseal.dataset.schema import TEST, Roles
from foldseal.frozen_dataclass import frozen_dataclass

MIN_INFERENCE_ROWS = 200
LEAKAGE_AUC_THRESHOLD = 0.9
# A rare class with few rows can reach a high AUC by chance.
_MIN_Z_SCORE = 3
_MIN_CLASS_FRACTION = 0.05

FALSE_ALARM_RATE = 1e-4
# With fewer independent rows or groups, even a sorted table may not be significant.
MIN_UNIT_COUNT = 30
# A weaker effect is not reported, however significant. A neighbour's label is one noisy sample of
# the local class rate, so its AUC understates what a smoother recovers.
_MIN_NEIGHBOUR_AUC = 0.6
_MIN_TREND_AUC = 0.7
_MAX_CLASS_COUNT = 16
_QUANTILES = (0.1, 0.5, 0.9)
_REPRESENTATIVE_SEED = 0x6B65_7973
# The maximum number of events, and of non-events, whose ids are tokenized.
_TOKEN_SAMPLE_SIZE = 500
# A run of letters or of digits.
_TOKEN = re.compile(r"[^\W\d_]+|\d+")

# Equal labels are adjacent; the label rises or falls; adjacent labels differ; a token of the id
# occurs with the label.
type OrderPattern = Literal["runs", "trend", "alternation", "token"]


def compute_span_leakage_auc(times: TimeColumns, labels: Labels) -> float | None:
    """Return the AUC of the label spans in `times` as a predictor of `labels`.

    Return None if the AUC does not indicate a leak.
    """
    if len(labels.values) < MIN_INFERENCE_ROWS:
        return None
    spans, span_count = factorize(compute_span_ticks(times))
    if span_count < 2:
        return None
    max_auc = max(
        (
            _compute_significant_auc(spans, span_count, is_event)
            for is_event in _binarize_labels(labels)
        ),
        default=0.5,
    )
    return max_auc if max_auc >= LEAKAGE_AUC_THRESHOLD else None


@frozen_dataclass
class PredictiveOrder:
    """A sort order that predicts the labels."""

    # The columns that the rows are sorted by. Empty for the stored row order.
    columns: tuple[str, ...]
    pattern: OrderPattern
    auc: float


def has_row_ids(dataset: Dataset) -> bool:
    """Return whether the ids of `dataset` identify rows. In a panel they identify series."""
    if not dataset.times:
        return True
    id_count = math.prod(len(column.categories) for column in dataset.ids)
    return (
        bool(dataset.ids)
        and id_count >= dataset.row_count
        and not has_duplicates(dataset.compute_id_codes())
    )


def find_predictive_order(
    dataset: Dataset, roles: Roles, with_row_order: bool = False
) -> PredictiveOrder | None:
    """Return the order that best predicts the labels of `dataset`, or None."""
    if dataset.row_count < 2 or not has_row_ids(dataset):
        return None
    indicators = _build_indicators(require_not_none(dataset.label))
    sort_keys = dict(_generate_sort_keys(dataset, roles, with_row_order))
    ids = dict(zip(roles.ids, dataset.ids, strict=True))
    if dataset.times:
        results = list(_run_timed_row_tests(dataset.times, sort_keys, ids, indicators))
    elif dataset.atomic_clusters:
        results = list(_run_cluster_tests(dataset, roles, sort_keys, ids, indicators))
    else:
        results = [*_run_row_order_tests(sort_keys, indicators), *_run_token_tests(ids, indicators)]
    max_log_p_value = math.log(FALSE_ALARM_RATE / max(len(results), 1))
    min_trend_auc = LEAKAGE_AUC_THRESHOLD if dataset.times else _MIN_TREND_AUC
    orders = [
        PredictiveOrder(columns, pattern, auc)
        for columns, (pattern, auc, log_p_value) in results
        if log_p_value <= max_log_p_value
        and auc >= (min_trend_auc if pattern in ("trend", "token") else _MIN_NEIGHBOUR_AUC)
    ]
    return max(
        orders,
        key=lambda order: (order.pattern != "alternation", order.pattern != "token", order.auc),
        default=None,
    )


def count_independent_units(dataset: Dataset) -> int:
    """Return the number of independent units in `dataset`: atomic clusters, or else rows."""
    clusters = dataset.atomic_clusters
    if clusters is None:
        return dataset.row_count
    return int(np.count_nonzero(count_codes(clusters.codes, len(clusters.categories))))


def has_test_rows_sorted_last(manifest: Dataset) -> bool:
    """Return whether the test rows of `manifest` are last and sorted by key, as in `freeze`."""
    is_test = require_not_none(manifest.split) == TEST
    first_test_row = manifest.row_count - int(np.count_nonzero(is_test))
    if not is_test[first_test_row:].all():
        return False
    test_keys = manifest.select_rows(manifest.get_split_rows(TEST)).compute_key_codes()
    return bool((test_keys[1:] > test_keys[:-1]).all())


def _binarize_labels(labels: Labels) -> list[Mask]:
    """Return a mask for each frequent class, or for the upper half of numeric `labels`."""
    values = labels.values
    if labels.kind == "numeric":
        median = np.partition(values, len(values) // 2)[len(values) // 2]
        return [values > median, values >= median]
    if labels.kind == "binary":
        return [values == 1]
    fractions = np.bincount(values) / len(values)
    return [values == code for code in np.flatnonzero(fractions >= _MIN_CLASS_FRACTION)]


def _compute_significant_auc(spans: Ints, span_count: int, is_event: Mask) -> float:
    """Return the AUC of `spans` as a predictor of `is_event`, or 0.5 if not significant.

    The result is the maximum of AUC and 1 - AUC.
    """
    row_count, event_count = len(spans), int(np.count_nonzero(is_event))
    if event_count in (0, row_count):
        return 0.5
    contingency_table = count_codes(
        downcast_codes(spans, 2 * span_count) * 2 + is_event, 2 * span_count
    ).reshape(span_count, 2)
    row_counts, event_counts = contingency_table.sum(axis=1), contingency_table[:, 1]
    deviation = abs(compute_auc(event_counts, row_counts - event_counts) - 0.5)
    ranks = np.cumsum(row_counts) - (row_counts + row_count) / 2
    variance = float(row_counts @ ranks**2) / (
        row_count * (row_count - 1) * event_count * (row_count - event_count)
    )
    return 0.5 + deviation if deviation**2 >= _MIN_Z_SCORE**2 * variance else 0.5


class _PermutationTestResult(NamedTuple):
    """Effect size and significance of one permutation test."""

    pattern: OrderPattern
    auc: float
    log_p_value: float


type _TestResults = Iterator[tuple[tuple[str, ...], _PermutationTestResult]]


def _build_indicators(labels: Labels) -> list[Mask]:
    """Return masks of the `labels` above each quantile, or in each frequent class."""
    values = labels.values
    if labels.kind == "numeric":
        thresholds = sorted(set(np.quantile(values, _QUANTILES, method="lower").tolist()))
        # Where most values equal the maximum, no row is above a threshold.
        maximum = values.max()
        return [
            values > threshold if threshold < maximum else values == threshold
            for threshold in thresholds
        ]
    counts = count_codes(values, len(labels.class_names))
    codes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    if len(codes) <= 2:
        return [values == codes[-1]]
    indicators = [values == code for code in codes[:_MAX_CLASS_COUNT].tolist()]
    # Small classes are only significant together, as every other class against the rest.
    is_selected = np.zeros(len(counts), bool)
    is_selected[codes[::2]] = True
    return [*indicators, is_selected[values]]


def _run_row_order_tests(
    sort_keys: dict[tuple[str, ...], Ints], indicators: list[Mask]
) -> _TestResults:
    """Yield a runs test and a trend test for each pair of `sort_keys` and `indicators`."""
    for columns, keys in sort_keys.items():
        rows = argsort_keys(keys)
        for indicator in indicators:
            ordered = indicator[rows]
            yield columns, _run_wald_wolfowitz_test(ordered)
            yield columns, _run_mann_whitney_test(ordered)


def _run_cluster_tests(
    dataset: Dataset,
    roles: Roles,
    sort_keys: dict[tuple[str, ...], Ints],
    ids: dict[str, DictionaryColumn],
    indicators: list[Mask],
) -> _TestResults:
    """Yield tests between and within the atomic clusters of `dataset`.

    A cluster is entirely on one side, so equal labels within it do not leak.
    """
    clusters, cluster_count = factorize(require_not_none(dataset.atomic_clusters).codes)
    cluster_sizes = count_codes(clusters, cluster_count)
    starts = np.cumsum(cluster_sizes) - cluster_sizes
    # One random row represents each cluster. Using the first row would sort large clusters first.
    offsets = (
        np.random.RandomState(_REPRESENTATIVE_SEED).random_sample(cluster_count) * cluster_sizes
    )
    sample_rows = argsort_stable(clusters)[starts + offsets.astype(np.int64)]
    groups = dict(zip(roles.groups, dataset.groups, strict=True))
    group_keys = {(name,): group.codes for name, group in groups.items()}
    yield from _run_row_order_tests(
        {columns: keys[sample_rows] for columns, keys in (group_keys | sort_keys).items()},
        [indicator[sample_rows] for indicator in indicators],
    )
    yield from _run_token_tests(
        {
            name: DictionaryColumn(column.codes[sample_rows], column.categories)
            for name, column in (groups | ids).items()
        },
        [indicator[sample_rows] for indicator in indicators],
    )
    for columns, keys in sort_keys.items() if dataset.groups else ():
        rows = argsort_keys(keys)
        ordered_clusters = clusters[rows]
        by_cluster = argsort_stable(ordered_clusters)
        for indicator in indicators:
            ordered = indicator[rows]
            yield columns, _run_mann_whitney_test(ordered[by_cluster], starts)
            yield columns, _run_cross_cluster_test(ordered, ordered_clusters, cluster_sizes)


def _run_timed_row_tests(
    times: TimeColumns,
    sort_keys: dict[tuple[str, ...], Ints],
    ids: dict[str, DictionaryColumn],
    indicators: list[Mask],
) -> _TestResults:
    """Yield trend and token tests for the `indicators` that time does not predict.

    Ids often increase with time, so a trend that time explains is ignored.
    """
    row_counts = count_codes(times.time_codes, len(times.axis))
    orders = {columns: argsort_keys(keys) for columns, keys in sort_keys.items()}
    for indicator in indicators:
        event_counts = count_codes(times.time_codes[indicator], len(times.axis))
        if (
            1 - _MIN_TREND_AUC
            < compute_auc(event_counts, row_counts - event_counts)
            < _MIN_TREND_AUC
        ):
            yield from (
                (columns, _run_mann_whitney_test(indicator[rows]))
                for columns, rows in orders.items()
            )
            yield from _run_token_tests(ids, [indicator])


def _run_token_tests(ids: dict[str, DictionaryColumn], indicators: list[Mask]) -> _TestResults:
    """Run Fisher's exact test on the sampled token of `ids` that best predicts `indicators`."""
    for indicator in indicators:
        events, non_events = _sample_rows(indicator), _sample_rows(~indicator)
        if not len(events) or not len(non_events):
            continue
        for name, column in ids.items():
            # An integer is a single token, which the tests of key order cover.
            if column.integer_categories is not None:
                continue
            event_counts = _count_tokens(column, events)
            counts = event_counts + _count_tokens(column, non_events)
            tables = [(event_counts[token], count) for token, count in counts.items() if count > 1]
            if not tables:
                continue
            difference, hit_count, count = max(
                (abs(hits / len(events) - (total - hits) / len(non_events)), hits, total)
                for hits, total in tables
            )
            log_p = (
                _compute_log_binomial(len(events), hit_count)
                + _compute_log_binomial(len(non_events), count - hit_count)
                - _compute_log_binomial(len(events) + len(non_events), count)
            )
            # Two tails of at most `count + 1` smaller terms, with a Bonferroni correction.
            log_p += math.log(2 * (count + 1) * len(tables))
            yield (name,), _PermutationTestResult("token", _to_auc(difference), log_p)


def _sample_rows(mask: Mask) -> Ints:
    """Return at most `_TOKEN_SAMPLE_SIZE` of the rows at `mask`, with a constant stride."""
    rows = np.flatnonzero(mask)
    return rows[:: max(math.ceil(len(rows) / _TOKEN_SAMPLE_SIZE), 1)]


def _count_tokens(column: DictionaryColumn, rows: Ints) -> Counter[tuple[int | None, str]]:
    """Count the tokens of `column` in `rows`: by index, by negative index, and at any index."""
    counts: Counter[tuple[int | None, str]] = Counter()
    for text in arrow.take(column.categories, column.codes[rows]).to_pylist():
        tokens = _TOKEN.findall(text)
        counts.update(enumerate(tokens))
        counts.update(enumerate(tokens, -len(tokens)))
        counts.update((None, token) for token in set(tokens))
    return counts


def _generate_sort_keys(
    dataset: Dataset, roles: Roles, with_row_order: bool
) -> Iterator[tuple[tuple[str, ...], Ints]]:
    """Yield sort keys for each rotation of `roles.ids`, and row indices if `with_row_order`."""
    names, columns = roles.ids, [(column.codes, len(column.categories)) for column in dataset.ids]
    for shift in range(len(names)):
        yield names[shift:] + names[:shift], combine_codes(columns[shift:] + columns[:shift])[0]
    if with_row_order:
        yield (), np.arange(dataset.row_count, dtype=np.uint32)


def _run_wald_wolfowitz_test(indicator: Mask) -> _PermutationTestResult:
    """Run the Wald-Wolfowitz runs test on `indicator`, whose run count is hypergeometric."""
    row_count, event_count = len(indicator), int(np.count_nonzero(indicator))
    if 2 * event_count > row_count:
        indicator, event_count = ~indicator, row_count - event_count
    if not event_count:
        return _PermutationTestResult("runs", 0.5, 0.0)
    run_count = event_count - int(np.count_nonzero(indicator[1:] & indicator[:-1]))
    gap_count = row_count - event_count + 1
    correlation = 1 - run_count * row_count / (event_count * gap_count)
    log_p = (
        _compute_log_binomial(event_count - 1, run_count - 1)
        + _compute_log_binomial(gap_count, run_count)
        - _compute_log_binomial(row_count, event_count)
    )
    # The distribution is log-concave, so a geometric series bounds its tail.
    if correlation > 0:
        ratio = float(run_count * (run_count - 1))
        ratio /= (event_count - run_count + 1) * (gap_count - run_count + 1)
    else:
        ratio = (event_count - run_count) * (gap_count - run_count) / (run_count * (run_count + 1))
    log_p = log_p + math.log(2 / (1 - ratio)) if ratio < 1 else 0.0
    return _PermutationTestResult(
        "runs" if correlation > 0 else "alternation", _to_auc(correlation), log_p
    )


def _run_cross_cluster_test(
    indicator: Mask, clusters: Ints, cluster_sizes: Ints
) -> _PermutationTestResult:
    """Test whether adjacent rows of different `clusters` have correlated residuals."""
    means = (count_codes(clusters[indicator], len(cluster_sizes)) / cluster_sizes).astype(
        np.float32
    )
    residuals = indicator - means[clusters]
    products = (residuals[1:] * residuals[:-1])[find_run_starts(clusters)[1:]]
    if (total := float(products.sum(dtype=np.float64))) <= 0:
        return _PermutationTestResult("runs", 0.5, 0.0)
    correlation = total / float(np.square(residuals).sum(dtype=np.float64))
    # A self-normalized sum, which a few adjacent events of a rare class cannot make significant.
    log_p = -(total**2) / (2 * float(np.square(products).sum(dtype=np.float64)))
    return _PermutationTestResult("runs", _to_auc(correlation), log_p)


def _run_mann_whitney_test(indicator: Mask, starts: Ints | None = None) -> _PermutationTestResult:
    """Run the Mann-Whitney test on `indicator`, stratified by cluster.

    `starts` holds the first index of each cluster. The p-value bound relies on the U statistic
    being sub-Gaussian.
    """
    cluster_starts = np.zeros(1, np.intp) if starts is None else starts
    events = np.flatnonzero(indicator)
    edges = np.append(cluster_starts, len(indicator))
    cluster_sizes = np.diff(edges).astype(np.float64)
    event_counts = np.diff(np.searchsorted(events, edges))
    pair_counts = event_counts * (cluster_sizes - event_counts)
    if not pair_counts.any():
        return _PermutationTestResult("trend", 0.5, 0.0)
    deviation = abs(float(events.sum() - event_counts @ (cluster_starts + (cluster_sizes - 1) / 2)))
    variance = float(pair_counts @ (cluster_sizes + 1)) / 12
    auc = 0.5 + deviation / float(pair_counts.sum())
    return _PermutationTestResult("trend", auc, math.log(2) - deviation**2 / (2 * variance))


def _to_auc(correlation: float) -> float:
    """Return the AUC of a binary predictor that has `correlation` with the indicator."""
    return min(0.5 + abs(correlation) / 2, 1.0)


def _compute_log_binomial(n: int, k: int) -> float:
    """Return the natural logarithm of the binomial coefficient `n` choose `k`."""
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
