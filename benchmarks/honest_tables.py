"""Seeded generators of tables without a leak. Each takes a random generator and a row count."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

DATA_TYPES = ("continuous", "integer", "one-hot", "text")
PANEL_ID_COUNT = 10
PANEL_OPTIONS = {"id": "stock", "time": "day", "label_time": "known"}
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprst" for vowel in "aeiou"]
VOCABULARY = np.array([first + second for first in SYLLABLES for second in SYLLABLES])
WORD_FREQUENCIES = 1 / np.arange(3, len(VOCABULARY) + 3)
WORD_CDF = np.cumsum(WORD_FREQUENCIES) / WORD_FREQUENCIES.sum()


@dataclass(frozen=True)
class Table:
    """Columns by name, with the label `y`, and additional keyword arguments of `check`."""

    columns: dict
    options: dict = field(default_factory=dict)

    def assign_columns(self, **columns):
        return replace(self, columns=self.columns | columns)

    def select_rows(self, indices):
        return replace(self, columns={name: data[indices] for name, data in self.columns.items()})


def name_columns(matrix):
    return {f"x{index}": column for index, column in enumerate(matrix.T)}


def encode_one_hot(codes, level_count):
    return np.eye(level_count, dtype=int)[codes].reshape(len(codes), -1)


def sample_texts(rng, row_count, word_count):
    """Return texts of `word_count` words with Zipf frequencies."""
    words = VOCABULARY[np.searchsorted(WORD_CDF, rng.random((row_count, word_count)))]
    return np.array([" ".join(row) for row in words.tolist()], dtype=object)


def sample_labels(rng, signal, positive_rate=0.5, noise=1.0):
    """Return binary labels from the standardized `signal` plus normal noise of scale `noise`."""
    scores = signal / (signal.std() or 1) + noise * rng.normal(size=len(signal))
    return (scores > np.quantile(scores, 1 - positive_rate)).astype(int)


def sample_split(rng, row_count):
    return np.where(rng.permutation(row_count) < row_count // 4, "test", "train")


def make_table(rng, matrix, **label_options):
    """Return a randomly split table of `matrix`, whose label depends on the first column."""
    labels = sample_labels(rng, matrix[:, 0], **label_options)
    return Table(name_columns(matrix) | {"y": labels, "split": sample_split(rng, len(matrix))})


def make_base_table(rng, row_count, data_type, **label_options):
    """Return a randomly split table of independent rows, with features of `data_type`."""
    codes = rng.integers(5, size=(row_count, 8))
    match data_type:
        case "continuous":
            matrix = rng.normal(size=codes.shape).round(6)
        case "integer":
            matrix = codes + 1
        case "one-hot":
            matrix = encode_one_hot(codes, 5)
        case "text":
            table = make_table(rng, codes[:, :1], **label_options)
            return table.assign_columns(x0=sample_texts(rng, row_count, 60))
    return make_table(rng, matrix, **label_options)


def make_measurements(rng, row_count, **label_options):
    """Return a table of integer columns with ranges from about 10 to 500."""
    scales = np.array([30, 3, 12, 10, 100, 7, 50, 11])
    return make_table(
        rng, rng.normal(4 * scales, scales, (row_count, 8)).astype(int), **label_options
    )


def make_survey(rng, row_count):
    """Return correlated five-level answers, with 10% of rows that repeat one answer."""
    latent = rng.normal(size=(row_count, 1)) + rng.normal(size=(row_count, rng.integers(4, 16)))
    answers = np.clip(np.rint(3.5 + latent), 1, 5).astype(int)
    is_constant = rng.random(row_count) < 0.1
    answers[is_constant] = answers[is_constant, :1]
    return make_table(rng, answers)


def make_counts(rng, row_count):
    rates = rng.gamma(1, size=(row_count, 1)) * rng.lognormal(-0.5, size=rng.integers(5, 30))
    return make_table(rng, rng.poisson(rates))


def make_skewed_one_hot(rng, row_count):
    codes = np.minimum(rng.geometric(0.55, (row_count, rng.integers(3, 10))) - 1, 4)
    return make_table(rng, encode_one_hot(codes, 5))


def make_wide(rng, row_count):
    return make_table(rng, rng.normal(size=(row_count, 150)).round(2))


def make_rounded(rng, row_count):
    """Return three to six strongly correlated columns at one decimal."""
    noise = 0.4 * rng.normal(size=(row_count, rng.integers(3, 7)))
    return make_table(rng, (5 + rng.normal(size=(row_count, 1)) + noise).round(1))


def make_skewed_categories(rng, row_count):
    """Return a category with Zipf frequencies and a U-shaped distribution of positive rates."""
    codes = np.minimum(rng.zipf(1.4, row_count), 40)
    labels = rng.random(row_count) < rng.beta(0.5, 1.5, 41)[codes]
    table = make_base_table(rng, row_count, "continuous")
    return table.assign_columns(city=VOCABULARY[codes], y=labels.astype(int))


def make_templates(rng, row_count):
    """Return texts that consist of a common 80-word template and six words of their own."""
    header, footer = sample_texts(rng, 2, 40)
    texts = [f"{header} {body} {footer}" for body in sample_texts(rng, row_count, 6)]
    return make_base_table(rng, row_count, "text").assign_columns(x0=np.array(texts))


def make_paths(rng, row_count):
    """Return unique paths in 20 directories that are independent of the label."""
    directories = rng.integers(20, size=row_count)
    paths = [f"data/batch{code:02}/img_{index:05}.png" for index, code in enumerate(directories)]
    return make_base_table(rng, row_count, "continuous").assign_columns(path=np.array(paths))


def make_grid(rng, row_count):
    """Return a full factorial design in two or three dimensions."""
    dimension_count = rng.integers(2, 4)
    shape = [round(row_count ** (1 / dimension_count))] * dimension_count
    return make_table(rng, np.indices(shape).reshape(dimension_count, -1).T * 0.25, noise=0.3)


def make_rare_positives(rng, row_count):
    """Return three to seven positives, and 30 independent flags that are equally rare."""
    labels = (rng.permutation(row_count) < rng.integers(3, 8)).astype(int)
    flags = rng.random((row_count, 30)) < 5 / row_count
    matrix = np.column_stack([rng.normal(size=(row_count, 4)) + 2 * labels[:, None], flags])
    return make_table(rng, matrix).assign_columns(y=labels)


def make_strong_feature(rng, row_count):
    """Return a table whose first column has an AUC of about 0.99."""
    return make_base_table(rng, row_count, "continuous", noise=0.2)


def make_linear_regression(rng, row_count):
    """Return a label that is the sum of three columns plus noise."""
    matrix = rng.normal(size=(row_count, 8)).round(3)
    labels = matrix[:, :3].sum(axis=1) + 0.2 * rng.normal(size=row_count)
    return make_table(rng, matrix).assign_columns(y=labels.round(3))


def oversample_positives(rng, table, is_source):
    """Append random copies of the positives in `is_source`, until its classes are balanced."""
    labels = table.columns["y"]
    positives = np.flatnonzero(is_source & (labels == 1))
    copies = rng.choice(positives, is_source.sum() - 2 * len(positives))
    return table.select_rows(np.r_[np.arange(len(labels)), copies])


def apply_smote(rng, table, is_source, is_truncated=False):
    """Oversample, and move each new row toward one of its five nearest positive neighbors."""
    names = [name for name in table.columns if name.startswith("x")]
    row_count = len(is_source)
    table = oversample_positives(rng, table, is_source)
    matrix = np.column_stack([table.columns[name] for name in names]).astype(float)
    positives = matrix[np.flatnonzero(is_source & (table.columns["y"][:row_count] == 1))]
    new_rows = matrix[row_count:]
    distances = (positives**2).sum(axis=1) - 2 * new_rows @ positives.T
    ranks = rng.integers(1, 6, len(new_rows))
    neighbors = positives[distances.argsort(axis=1)[np.arange(len(new_rows)), ranks]]
    new_rows += rng.random((len(new_rows), 1)) * (neighbors - new_rows)
    return table.assign_columns(**name_columns(matrix.astype(int) if is_truncated else matrix))


def make_resampled_train(rng, row_count, resample, data_types):
    table = make_base_table(rng, row_count * 2 // 3, rng.choice(data_types), positive_rate=0.2)
    return resample(rng, table, table.columns["split"] == "train")


def make_train_fitted(rng, row_count):
    """Return mean imputation and a target encoding, both fitted on train only."""
    table = make_base_table(rng, row_count, "continuous")
    values, labels = table.columns["x1"], table.columns["y"]
    is_train, is_missing = table.columns["split"] == "train", rng.random(row_count) < 0.15
    codes = rng.integers(12, size=row_count)
    sums, counts = (np.bincount(codes, weights) for weights in (labels * is_train, is_train))
    return table.assign_columns(
        x1=np.where(is_missing, values[is_train & ~is_missing].mean(), values),
        city=VOCABULARY[codes],
        encoded=((sums + 10 * labels[is_train].mean()) / (counts + 10))[codes],
    )


def sample_prices(rng, row_count, data_type="continuous"):
    """Return random walks as a matrix of days by ids."""
    steps = rng.normal(0, 0.02, (row_count // PANEL_ID_COUNT + 20, PANEL_ID_COUNT))
    prices = 1000 * np.exp(steps.cumsum(axis=0))
    return prices.astype(int) if data_type == "integer" else prices.round(4)


def compute_returns(prices, start, stop):
    """Return each day's return from the day at offset `start` to the day at offset `stop`."""
    return np.roll(prices, -stop, axis=0) / np.roll(prices, -start, axis=0) - 1


def make_panel(prices, horizon=1, **matrices):
    """Return a panel with a purged chronological split, and by default the next return as label.

    The first and last 10 days are dropped, because `np.roll` wraps around there.
    """
    matrices = {"price": prices, "y": compute_returns(prices, 0, 1)} | matrices
    days, ids = np.indices(prices[10:-10].shape).reshape(2, -1)
    first_test_day = days.max() * 3 // 4
    dates = np.datetime64("2020-01-01") + days.astype("timedelta64[D]")
    columns = {name: matrix[10:-10].ravel() for name, matrix in matrices.items()} | {
        "stock": VOCABULARY[ids],
        "day": dates,
        "known": dates + np.timedelta64(horizon, "D"),
        "split": np.where(days < first_test_day, "train", "test"),
    }
    is_purged = (days < first_test_day) & (days + horizon >= first_test_day)
    return Table(columns, PANEL_OPTIONS).select_rows(~is_purged)


def make_lagged_panel(rng, row_count):
    prices = sample_prices(rng, row_count)
    return make_panel(prices, **{f"lag{lag}": np.roll(prices, lag, axis=0) for lag in range(1, 9)})


def make_padded_panel(rng, row_count):
    """Return a backward return that equals the lagged label, under a padded horizon."""
    prices = sample_prices(rng, row_count)
    return make_panel(prices, horizon=3, momentum=compute_returns(prices, -1, 0))


def make_interpolated_series(rng, row_count):
    """Return a series with linearly interpolated gaps, split in time order at an observed row."""
    indices, first_test_index = np.arange(row_count), row_count * 3 // 4
    is_boundary = np.isin(indices, [0, first_test_index - 1, first_test_index, row_count - 1])
    observed = np.flatnonzero(is_boundary | (rng.random(row_count) < 0.7))
    walks = rng.normal(size=(6, row_count)).cumsum(axis=1)
    matrix = np.column_stack([np.interp(indices, observed, walk[observed]) for walk in walks])
    split = np.where(indices < first_test_index, "train", "test")
    return make_table(rng, matrix).assign_columns(split=split)


def sample_edges(rng, row_count):
    """Return the two node columns of distinct undirected edges, each in a random direction."""
    edges = rng.choice(np.column_stack(np.triu_indices(150, 1)), row_count, replace=False)
    return VOCABULARY[rng.permuted(edges, axis=1).T]


def make_edge_list(rng, row_count, data_type="continuous"):
    sources, targets = sample_edges(rng, row_count)
    table = make_base_table(rng, row_count, data_type).assign_columns(src=sources, dst=targets)
    return replace(table, options={"id": ["src", "dst"]})


HONEST_GENERATORS = {
    **{
        f"Independent rows, {data_type}": partial(make_base_table, data_type=data_type)
        for data_type in DATA_TYPES
    },
    "Integer measurements": make_measurements,
    "Survey": make_survey,
    "Counts": make_counts,
    "Skewed one-hot columns": make_skewed_one_hot,
    "150 columns at two decimals": make_wide,
    "Correlated columns at one decimal": make_rounded,
    "Categories with skewed labels": make_skewed_categories,
    "Text templates": make_templates,
    "Paths": make_paths,
    "Grid": make_grid,
    "Three to seven positives": make_rare_positives,
    "Strong feature": make_strong_feature,
    "Sum with noise": make_linear_regression,
    "Oversampling of train only": partial(
        make_resampled_train, resample=oversample_positives, data_types=DATA_TYPES
    ),
    "SMOTE of train only": partial(
        make_resampled_train, resample=apply_smote, data_types=DATA_TYPES[:3]
    ),
    "Imputation and encoding fitted on train": make_train_fitted,
    "Panel with lags": make_lagged_panel,
    "Backward return, padded horizon": make_padded_panel,
    "Series with interpolated gaps": make_interpolated_series,
    "Edges in one direction": make_edge_list,
}
