"""Seeded generators of tables with one leak, for a given row count and data type."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from honest_tables import (
    DATA_TYPES,
    VOCABULARY,
    apply_smote,
    compute_returns,
    encode_one_hot,
    make_base_table,
    make_edge_list,
    make_measurements,
    make_panel,
    make_table,
    name_columns,
    oversample_positives,
    sample_prices,
    sample_split,
    sample_texts,
)

NUMERIC_TYPES = DATA_TYPES[:2]


@dataclass(frozen=True)
class Leak:
    """The rule expected to report a leak, its generator, and the data types it applies to."""

    rule: str
    generate_table: Callable
    data_types: tuple = DATA_TYPES


def resplit_table(rng, table):
    """Shuffle the rows of `table` and split them at random."""
    row_count = len(table.columns["y"])
    shuffled = table.select_rows(rng.permutation(row_count))
    return shuffled.assign_columns(split=sample_split(rng, row_count))


def make_subjects(rng, row_count, data_type, template, options=None):
    """Return about five rows for each subject, which determines the label."""
    subjects = rng.integers(row_count // 5, size=row_count)
    values = [template.format(subject=code, row=row) for row, code in enumerate(subjects)]
    table = make_base_table(rng, row_count, data_type)
    table = table.assign_columns(source=np.array(values), y=table.columns["y"][subjects])
    return replace(table, options=options or {})


def make_smote(rng, row_count, data_type):
    row_count = row_count * 2 // 3
    if data_type == "integer":
        table = make_measurements(rng, row_count, positive_rate=0.25)
    else:
        table = make_base_table(rng, row_count, data_type, positive_rate=0.25)
    is_source = np.ones(row_count, bool)
    return resplit_table(rng, apply_smote(rng, table, is_source, data_type == "integer"))


def make_oversampled(rng, row_count, data_type):
    row_count = row_count * 2 // 3
    table = make_base_table(rng, row_count, data_type, positive_rate=0.25)
    return resplit_table(rng, oversample_positives(rng, table, np.ones(row_count, bool)))


def make_copies(rng, row_count, data_type, edit_text=None):
    """Replace a fifth of test with train rows, after applying `edit_text` to their text."""
    table = make_base_table(rng, row_count, data_type)
    split, indices = table.columns["split"], np.arange(row_count)
    targets = indices[split == "test"][::5]
    indices[targets] = rng.choice(indices[split == "train"], len(targets), replace=False)
    table = table.select_rows(indices).assign_columns(split=split)
    if edit_text:
        texts = table.columns["x0"]
        texts[targets] = [edit_text(rng, text) for text in texts[targets]]
    return table


def insert_punctuation(rng, text):
    return " ".join(word + rng.choice(["", "", ",", ".", "!"]) for word in text.split())


def append_words(rng, text):
    """Append three words to a text of 60, so that about 95% of its shingles are shared."""
    return f"{text} {sample_texts(rng, 1, 3)[0]}"


def make_reversed_edges(rng, row_count, data_type):
    """Return each edge in both directions, with equal labels and independent features."""
    edge_count = row_count // 2
    table = make_edge_list(rng, 2 * edge_count, data_type)
    sources, targets, labels = (table.columns[name][:edge_count] for name in ("src", "dst", "y"))
    return table.assign_columns(
        src=np.r_[sources, targets], dst=np.r_[targets, sources], y=np.tile(labels, 2)
    )


def make_sliding_windows(rng, row_count, data_type):
    stride = rng.integers(1, 4)
    series = rng.normal(0, 20, row_count * stride + 24)
    series = series.astype(int) if data_type == "integer" else series.round(4)
    windows = np.lib.stride_tricks.sliding_window_view(series, 24)
    return make_table(rng, windows[::stride][:row_count])


@cache
def create_file_directory():
    """Return a temporary directory, deleted at exit, where `a{n}.bin` equals `b{n}.bin`."""
    directory = tempfile.TemporaryDirectory()
    for index in range(1000):
        for prefix in "ab":
            Path(directory.name, f"{prefix}{index}.bin").write_text(f"content {index}")
    return directory


def make_equal_files(rng, row_count, data_type):
    table = make_base_table(rng, row_count, data_type)
    split = table.columns["split"]
    names = np.array([f"a{index}.bin" for index in range(row_count)])
    sources = rng.choice(np.flatnonzero(split == "train"), 5, replace=False)
    names[np.flatnonzero(split == "test")[:5]] = [f"b{index}.bin" for index in sources]
    paths = np.array([str(Path(create_file_directory().name, name)) for name in names])
    return replace(table.assign_columns(path=paths), options={"file_column": "path"})


def make_derived_label(rng, row_count, data_type, formula):
    if data_type == "one-hot":
        matrix = encode_one_hot(rng.integers(5, size=(row_count, 8)), 5)
        operands = matrix.T[5 * rng.choice(8, 3, replace=False)]
    else:
        matrix = rng.uniform(1, 100, (row_count, 8))
        matrix = matrix.astype(int) if data_type == "integer" else matrix.round(4)
        operands = matrix.T[rng.choice(8, 3, replace=False)]
    return make_table(rng, matrix).assign_columns(y=formula(*operands))


def make_noisy_proxy(rng, row_count, data_type):
    """Return a recoding of the label with 0.5% of each class wrong, which needs 400 rows."""
    table = make_base_table(rng, max(row_count, 400), data_type)
    labels = table.columns["y"]
    codes = labels.copy()
    for label in (0, 1):
        indices = np.flatnonzero(labels == label)
        codes[rng.choice(indices, len(indices) // 200, replace=False)] = 1 - label
    levels = {"continuous": [0.25, 1.75], "integer": [7, 3], "text": ["open", "closed"]}
    return table.assign_columns(status=np.array(levels.get(data_type, [0, 1]))[codes])


def make_label_transform(rng, row_count, data_type, transform):
    prices = sample_prices(rng, row_count, data_type)
    labels = np.roll(prices, -1, axis=0) - prices
    if data_type == "continuous":
        labels = labels / prices
    return make_panel(prices, y=labels, signal=transform(labels))


def compute_daily_ranks(labels):
    return (labels[:, :, None] > labels[:, None, :]).sum(axis=2)


def compute_daily_excess(labels):
    return labels - labels.mean(axis=1, keepdims=True)


def make_class_imputation(rng, row_count, data_type, statistic):
    if data_type == "integer":
        table = make_measurements(rng, row_count)
    else:
        table = make_base_table(rng, row_count, data_type)
    values, labels = table.columns["x0"].astype(float), table.columns["y"]
    is_missing = rng.random(row_count) < 0.2
    for label in (0, 1):
        values[is_missing & (labels == label)] = statistic(values[~is_missing & (labels == label)])
    return table.assign_columns(x0=values)


def make_target_encoding(rng, row_count, data_type, is_leave_one_out):
    """Return a category of 20 levels, stored as `data_type`, and its encoding over all rows."""
    table = make_base_table(rng, row_count, data_type)
    codes, labels = rng.integers(20, size=row_count), table.columns["y"]
    sums, counts = np.bincount(codes, labels)[codes], np.bincount(codes)[codes]
    if is_leave_one_out:
        encoded = np.where(counts > 1, (sums - labels) / np.maximum(counts - 1, 1), labels.mean())
    else:
        weight = rng.choice([1, 5, 10, 20])
        encoded = (sums + weight * labels.mean()) / (counts + weight)
    if data_type == "one-hot":
        indicators = name_columns(encode_one_hot(codes, 20))
        categories = {f"city_{name}": column for name, column in indicators.items()}
    else:
        categories = {"city": codes if data_type == "integer" else VOCABULARY[codes]}
    return table.assign_columns(encoded=encoded, **categories)


def make_forward_feature(rng, row_count, data_type, is_return):
    prices, volumes = (sample_prices(rng, row_count, data_type) for _ in range(2))
    offset = rng.integers(1, 6)
    differences = np.roll(volumes, -offset, axis=0) - volumes
    signal = compute_returns(volumes, 0, offset) if is_return else differences
    return make_panel(prices, volume=volumes, signal=signal)


def make_understated_horizon(rng, row_count, data_type):
    prices = sample_prices(rng, row_count, data_type)
    return make_panel(prices, horizon=1, y=compute_returns(prices, 0, rng.integers(2, 6)))


def define_group_leak(template, **options):
    return Leak("group-undeclared", partial(make_subjects, template=template, options=options))


def define_formula_leak(formula, data_types=NUMERIC_TYPES):
    return Leak("label-proxy", partial(make_derived_label, formula=formula), data_types)


LEAKS = {
    "Subject column": define_group_leak("S{subject:03}"),
    "Subject in an id prefix": define_group_leak("S{subject:03}_{row:04}", id="source"),
    "Subject in a path prefix": define_group_leak("scans/S{subject:03}/{row:04}.png"),
    "SMOTE before the split": Leak("row-interpolated", make_smote, DATA_TYPES[:3]),
    "Oversampling before the split": Leak("row-copied", make_oversampled),
    "A fifth of test copied": Leak("row-copied", make_copies),
    "Text with other punctuation": Leak(
        "row-copied", partial(make_copies, edit_text=insert_punctuation), ("text",)
    ),
    "Text with 95% of shingles shared": Leak(
        "row-copied", partial(make_copies, edit_text=append_words), ("text",)
    ),
    "Reversed id pairs": Leak("row-copied", make_reversed_edges),
    "Sliding windows": Leak("row-copied", make_sliding_windows, NUMERIC_TYPES),
    "Files with equal bytes": Leak("row-copied", make_equal_files),
    "Label is a sum": define_formula_leak(lambda a, b, c: a + b + c, DATA_TYPES[:3]),
    "Label is a difference": define_formula_leak(lambda a, b, _: a - b, DATA_TYPES[:3]),
    "Label is a product": define_formula_leak(lambda a, b, c: a * b * c),
    "Label is a ratio": define_formula_leak(lambda a, b, _: a / b),
    "Label recoded, 0.5% wrong": Leak("label-proxy", make_noisy_proxy),
    "Daily rank of the label": Leak(
        "label-proxy", partial(make_label_transform, transform=compute_daily_ranks), NUMERIC_TYPES
    ),
    "Daily excess of the label": Leak(
        "label-proxy", partial(make_label_transform, transform=compute_daily_excess), NUMERIC_TYPES
    ),
    "Class mean imputation": Leak(
        "fitted-on-held-out", partial(make_class_imputation, statistic=np.mean), NUMERIC_TYPES
    ),
    "Class median imputation": Leak(
        "fitted-on-held-out", partial(make_class_imputation, statistic=np.median), NUMERIC_TYPES
    ),
    "Leave-one-out encoding": Leak(
        "fitted-on-held-out", partial(make_target_encoding, is_leave_one_out=True)
    ),
    "Smoothed target encoding": Leak(
        "fitted-on-held-out", partial(make_target_encoding, is_leave_one_out=False)
    ),
    "Forward difference": Leak(
        "look-ahead", partial(make_forward_feature, is_return=False), NUMERIC_TYPES
    ),
    "Forward return": Leak(
        "look-ahead", partial(make_forward_feature, is_return=True), NUMERIC_TYPES
    ),
    "Label beyond its label time": Leak(
        "label-time-wrong", make_understated_horizon, NUMERIC_TYPES
    ),
}
